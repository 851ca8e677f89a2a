"""Raw logs, and what people see while and after a suite runs."""
import fcntl
import os
import re
from pathlib import Path

import pytest

from harness import linux, program, read_events, wait_until


def test_a_long_log_keeps_head_and_tail(rrun, agent, manifest):
    manifest({"floods": "seq 200000; echo the line that matters; exit 1", "silent": "true"})
    run = rrun.test(agent, "--log-limit", "64K", "tests.jsonl", code=1)
    whole = "".join(f"{i}\n" for i in range(1, 200001)) + "the line that matters\n"
    dropped, result = len(whole) - 65536, run.by_test["floods"]
    log = Path(result["stdout"])
    assert log.read_text() == (f"{whole[:32768]}\n[rrun: {dropped} bytes dropped here]\n"
                               f"{whole[-32768:]}")
    assert result["stdout_dropped_bytes"] == dropped and list(log.parent.iterdir()) == [log]
    assert re.search(r"(?s)\| 1\n.*dropped from the log.*\| the line that matters\n", run.out)


def all_that_is_stored(rrun):
    """The names and contents of the files in the working folder and of rrun's state."""
    paths = [*rrun.cwd.rglob("*"), *(rrun.home / ".local").rglob("*")]
    return b"".join(bytes(path) + path.read_bytes() for path in paths if path.is_file())


def test_a_secret_that_a_test_prints_is_masked(rrun, agent, manifest):
    manifest({"leaks": 'echo "token $TOKEN."; printf sesame >&2; exit 1'})
    run = rrun.test(agent, "--secret", "TOKEN", "--junit", "junit.xml", "--html", "report.html",
                    "tests.jsonl", env={"TOKEN": "sesame-1234"}, code=1)
    result = run.results[0]
    assert Path(result["stdout"]).read_text() == "token <secret>.\n"
    assert Path(result["stderr"]).read_text() == "sesame"
    assert b"sesame-1234" not in run.stdout + all_that_is_stored(rrun)


@pytest.mark.parametrize("secret", ["sesame-1234", "ses'ame-1234"])
def test_a_secret_among_the_arguments_is_masked(rrun, agent, secret):
    run = rrun(agent, "--secret", "TOKEN", "--json", "events", "--junit", "junit.xml",
               "sh", "-c", 'echo "$0"', f"key={secret}", env={"TOKEN": secret})
    assert run.out == f"key={secret}\n"
    stored = all_that_is_stored(rrun)
    assert b"key=<secret>" in stored and b"ame-1234" not in stored


def test_a_reason_that_is_cut_holds_no_part_of_a_secret(rrun, agent, manifest):
    manifest({"cut": r'echo "PIGLIT: {\"result\": \"is $TOKEN\"}"',
              "whole": 'echo \'PIGLIT: {"result": "pass"}\''})
    run = rrun.test(agent, "--secret", "TOKEN", "tests.jsonl",
                    env={"TOKEN": "password-of-the-lab"}, code=1)
    assert run.statuses == {"cut": "fail", "whole": "pass"}
    assert run.by_test["cut"]["reason"] == "piglit's result is is <secret>"
    assert b"password-" not in run.stdout + all_that_is_stored(rrun)


def test_a_secret_cannot_change_a_verdict(rrun, agent, manifest):
    manifest({"a": "true", "compass": "exit 1"})
    run = rrun.test(agent, "--secret", "TOKEN", "tests.jsonl", env={"TOKEN": "pass"}, code=1)
    assert run.statuses == {"a": "pass", "com<secret>": "fail"}
    rrun("test", agent, "--rerun-failed", "tests.jsonl", code=2)


def test_a_ci_log_has_a_line_for_each_result_then_the_failures(mixed):
    # On a busy machine, a failure that is retried gets a line of its own first.
    lines = [line for line in mixed.out.splitlines() if not line.endswith("is still open")]
    total = len(mixed.results)
    assert [int(match[1]) for line in lines if (match := re.match(r"\[ *(\d+)/\d+\] ", line))] \
        == list(range(1, total + 1))
    assert re.search(r"--- FAIL +math/fails-on-one.*\n  on: .*/gpu0, driver 1.5.100.*\n"
                     r"  reason: exit code 1\n  stdout: .*\n  \| on gpu0\n  stderr: .*\n  \| why\n"
                     r"  repro: rrun repro -H tls://", mixed.out)
    assert any(line.startswith("!! ") and "vulkan" in line for line in lines)
    assert re.match(f"FAILED: {total} tests in .*: 3 pass, 2 xfail, ", lines[-1])


def test_crashes_with_the_same_top_frames_read_as_one(rrun, agent, manifest):
    manifest({**{f"same{i}": [program("mishap"), "segv"] for i in range(6)},
              "other": [program("mishap"), "aborts"]})
    run = rrun.test(agent, "tests.jsonl", code=1)
    assert re.findall(r"(\d+) tests crashed alike: (\w+ in \w+)", run.out) == [
        ("6", "SIGSEGV in write_wild")]
    assert run.out.count("#0  write_wild") == 3 and run.out.count("died by SIGABRT") == 1
    assert all(run.out.count(result["repro"]) == 1 for result in run.results)
    assert rrun("show", "-v").out.count("#0  write_wild") == 6


def test_a_terminal_has_one_line_of_progress(rrun, agent, manifest):
    manifest({"passes": "true", "fails": "exit 1", "waits": "sleep 600"})
    terminal = rrun.terminal("test", agent, "tests.jsonl")
    terminal.expect("1 running, 1 pass, 1 fail\x1b[K")
    terminal.resize(24, 12)
    terminal.expect("\r[2/3] ")
    terminal.type("\x03")
    text = terminal.finish(code=None)
    # What is left on the screen: each line as its last drawing has it.
    screen = [re.sub(r"\x1b\[[0-9;]*[mK]", "", line.split("\r")[-1]) for line in text.split("\r\n")]
    assert not any("running" in line or "passes" in line for line in screen)
    assert any(re.match(r"\[./3\] FAIL +fails on", line) for line in screen)
    assert screen[-2].startswith("INCOMPLETE: 3 tests")


def test_tests_go_on_while_nobody_reads_the_log(rrun, agent, manifest, tmp_path):
    manifest({f"{i}{'x' * 2000}": "true" for i in range(10)})
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    running = rrun.start("test", agent, "--json", "events", "tests.jsonl", stdout=writer)
    os.close(writer)
    wait_until(lambda: read_events(tmp_path / "events", "end"), "the last test")
    with open(reader) as log:
        assert log.read().count("] PASS") == 10
    running.finish(0)


def test_a_dead_pool_is_summed_up(rrun, manifest):
    manifest({f"test{i}": "true" for i in range(200)})
    run = rrun.test("-H", "exec:false", "tests.jsonl", code=125)
    assert len(run.results) == 200 and len(run.out.splitlines()) < 25
    assert "and 199 more" in run.out and run.out.splitlines()[-1].startswith("INCOMPLETE")


def test_a_run_of_skips_does_not_read_as_a_pass(rrun, agent, manifest):
    manifest({"passes": "true"})
    run = rrun("test", agent, "--require", "mistyped", "tests.jsonl",
               env={"GITHUB_ACTIONS": "true"})
    assert run.out.splitlines()[-1].startswith("NOTHING RAN: 1 test")
    assert "::warning title=rrun::NOTHING RAN" in run.out


def test_tests_that_were_left_are_summed_up(rrun, agent, manifest):
    manifest({f"test{i}": "exit 1" for i in range(50)})
    run = rrun.test(agent, "-j1", "--fail-fast", "tests.jsonl", code=1)
    assert sum("left" in result for result in run.results) == 49
    assert len(run.out.splitlines()) < 20 and "and 48 more" in run.out


@pytest.mark.root
def test_a_full_disk_costs_neither_verdicts_nor_reports(rrun, agent, manifest, tmp_path):
    manifest({"floods": "seq 100000", **{f"test{i}": "true" for i in range(20)}, "last": "exit 1"})
    (tmp_path / "home/runs").mkdir(parents=True)

    def shrink_disk():
        linux.enter_mount_namespace()
        linux.mount_tmpfs(tmp_path / "home/runs", "size=16k")
    run = rrun.test(agent, "--home", "home", "-j1", "--junit", "junit.xml", "tests.jsonl", code=1,
                    preexec_fn=shrink_disk)
    assert "cannot store the rest of this run" in run.err and "21 pass, 1 fail" in run.out
    assert "could not all be stored" in run.by_test["floods"]["notes"][0]
    assert (tmp_path / "junit.xml").read_text().count("<testcase") == 22


def test_logs_go_elsewhere_if_home_cannot_take_them(rrun, agent, manifest, tmp_path):
    manifest({"fails": "echo kept; exit 1"})
    (tmp_path / "home").mkdir()
    (tmp_path / "home/runs").touch()
    run = rrun.test(agent, "--home", "home", "tests.jsonl", env={"TMPDIR": tmp_path}, code=1)
    assert "cannot store this run in" in run.err and "| kept" in run.out


@pytest.mark.parametrize("words", [["true"], ["test", "tests.jsonl"]], ids=["program", "suite"])
def test_a_call_that_cannot_add_to_its_named_run_fails(rrun, agent, manifest, tmp_path, words):
    manifest({"passes": "true"})
    (tmp_path / "home").mkdir()
    (tmp_path / "home/runs").touch()
    run = rrun(*words[:-1], agent, "-q", "--home", "home", "--run", "job-7", words[-1],
               env={"TMPDIR": tmp_path}, code=125)
    assert "the run job-7 will lack these results" in run.err
