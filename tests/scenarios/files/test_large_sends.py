"""A large sent folder is one layer that tests share, and that is watched instead of checked."""
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from file_tools import contents, fill, unique

from harness import write


@pytest.fixture
def data(rrun):
    return fill(rrun.cwd / "data", {f"{n % 3}/{n}": unique() for n in range(300)})


def layers_with_data(rrun, runner):
    return list(runner.state.glob(f"work/*/trees/*{rrun.cwd}/data/0/3"))


def test_tests_share_it_and_their_records_have_it(rrun, start_agent, data):
    runner = start_agent(fuse=False, ptrace=False)
    for number in range(4):
        write(rrun.cwd / f"tests/{number}", f"#!/bin/sh\ncat data/*/*; exit {number // 3}\n")
    run = rrun.test(runner, "--send=data", "tests", code=1)
    assert len(layers_with_data(rrun, runner)) == 1
    passes = b"".join(path.read_bytes() for path in (runner.state / "records/passed").iterdir())
    assert passes.count(hashlib.sha256((data / "0/3").read_bytes()).digest()) == 1
    expected = rrun.tool("tests/0").out
    shutil.rmtree(data)
    for name, result in run.by_test.items():
        assert Path(result["stdout"]).read_text() == expected
        assert rrun("repro", runner, result["job"], code=int(name) // 3).out == expected


def test_changes_to_it_come_back(rrun, agent, data, outside):
    script = "rm -r data/0; mv data/1 data/one; echo more >> $0; : >> data/2/5"
    shutil.copytree(data, outside / "data")
    rrun.tool("sh", "-c", script, "data/2/2", cwd=outside)
    assert rrun(agent, "--send=data", "sh", "-c", script, "data/2/2").err == ""
    assert contents(rrun.cwd) == contents(outside)


def test_a_copy_outside_it_is_another_file(rrun, start_agent, data):
    runner = start_agent(fuse=False, ptrace=False)
    shutil.copy2(data / "0/0", rrun.cwd / "copy")
    for _ in ("cached", "evicted"):
        rrun(runner, "--send=data", "sh", "-c", "cmp $0 data/0/0 && ! test $0 -ef data/0/0", "copy")
        for path in (runner.state / "objects").iterdir():
            path.unlink()
        os.utime(rrun.cwd)


@pytest.mark.root
@pytest.mark.parametrize("runner_has_folder", [False, True])
def test_it_may_lie_in_a_system_folder(rrun, start_agent, data, outside, runner_has_folder):
    def make_opt(agent):
        write(agent.folder / "opt" / ("data" if runner_has_folder else "other") / "theirs")
        subprocess.run(["mount", "--bind", agent.folder / "opt", "/opt"], check=True)

    runner = start_agent(fuse=False, ptrace=False, prepare=make_opt)
    command = " ".join(rrun.command(runner, "--send=/opt/data", "sh", "-c", "'cat /opt/data/?/*'"))
    run = rrun.tool("unshare", "-m", "sh", "-c", f"mount --bind {rrun.cwd} /opt && {command}",
                    cwd=outside)
    assert run.out == rrun.tool("sh", "-c", "cat data/?/*").out


@pytest.mark.parametrize("harm", ["write", "write through another link", "delete"])
def test_no_verdict_comes_from_it_once_it_is_damaged(rrun, start_agent, data, harm):
    runner = start_agent(fuse=False, ptrace=False)
    holder = rrun.start(runner, "--send=data", "sh", "-c", "echo ready; read line; cat data/0/3",
                        stdin=subprocess.PIPE)
    holder.expect("ready\n")
    for _ in range(2):
        rrun(runner, "--send=data", "true")
    watches = "".join(path.read_text() for path in Path(f"/proc/{runner.pid}/fdinfo").iterdir())
    assert watches.count("inotify wd:") > 300
    [linked] = layers_with_data(rrun, runner)
    os.link(linked, runner.folder / "another")
    if harm == "delete":
        linked.unlink()
    else:
        (linked if harm == "write" else runner.folder / "another").write_text("wrong")
    assert "damaged in the runner's cache" in holder.finish(125, b"\n").err
    assert rrun(runner, "--send=data", "sh", "-c", "cat data/0/3").out == (data / "0/3").read_text()


def test_it_need_not_have_a_file(rrun, agent):
    for number in range(300):
        (rrun.home / f"empty/{number}").mkdir(parents=True)
    assert len(rrun(agent, "--send=empty", "ls", "empty", cwd=rrun.home).out.split()) == 300


def test_a_record_has_the_folders_that_the_test_saw(rrun, agent, data):
    write(rrun.cwd / "list.txt", "sh -c 'stat -c %Y .; exit 1'\n")
    os.utime(rrun.cwd, (1e9, 1e9))
    [result] = rrun.test(agent, "--send=data", "list.txt", code=1).results
    assert rrun("repro", agent, result["job"], code=1).out == Path(result["stdout"]).read_text()
