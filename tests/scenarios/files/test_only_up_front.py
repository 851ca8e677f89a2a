"""A runner with neither FUSE nor ptrace cannot fetch on demand. It says so once, and failures name
what they missed."""
from file_tools import fill

from harness import write


def test_it_is_said_once(rrun, plain_agent):
    write(rrun.cwd / "tests.txt", "true 1\ntrue 2\n")
    assert rrun.test(plain_agent, "tests.txt").err.count("cannot fetch files on demand") == 1
    assert rrun(plain_agent, "true").err == ""
    assert "/dev/fuse" in rrun(plain_agent, "-v", "true").err


def test_a_missed_file_is_named_from_the_output(rrun, plain_agent):
    fill(rrun.cwd, {"data/in put.txt": "", "data/other.txt": ""})
    run = rrun(plain_agent, "sh", "-c", "cat 'data/in put.txt' data/absent.txt", code=1)
    missed = [line for line in run.err.splitlines() if "may have missed" in line]
    assert len(missed) == 1 and f"{rrun.cwd}/data/in put.txt" in missed[0] and "--send" in missed[0]
    assert "missed" not in rrun(plain_agent, "sh", "-c", "echo data/other.txt").err
