"""Calls that write to the same files at once take turns, and lose nothing."""
import concurrent.futures
import fcntl
import os
import struct
import subprocess

import pytest
from file_tools import contents, fill

from harness import wait_until, write

CALLS = int(os.environ.get("RRUN_APPENDING_CALLS", 48))


@pytest.fixture(scope="module")
def wide_agent(start_module_agent):
    return start_module_agent(slots=32)


def start_waiting(rrun, agent, script, *names):
    """A call that has run the script, and ends when it is given a line."""
    call = rrun.start(agent, "sh", "-c", script + "; echo ready; read line", *names,
                      stdin=subprocess.PIPE)
    call.expect("ready")
    return call


@pytest.mark.parametrize("way", ["named", "on demand", "whole folder"])
def test_appends_add_up(request, rrun, wide_agent, way):
    if way == "on demand":
        request.getfixturevalue("needs_fuse")
    fill(rrun.cwd, {"log": "first\n", "sub/same": ""})
    options = {"named": ["--send=log", "--send=sub/same"], "whole folder": ["--send=."]}

    def call(number):
        script = f"grep -q first log && echo {number} >> log && echo ran >> sub/same"
        return rrun(wide_agent, *options.get(way, []), "sh", "-c", script).err

    with concurrent.futures.ThreadPoolExecutor(32) as pool:
        assert set(pool.map(call, range(CALLS))) == {""}
    found = contents(rrun.cwd)
    first, *lines = found.pop("log").splitlines()
    assert (first, sorted(map(int, lines))) == ("first", list(range(CALLS)))
    assert found == {"sub": None, "sub/same": "ran\n" * CALLS}


def test_a_file_that_others_keep_rewriting_stops_no_call(rrun, wide_agent):
    write(rrun.cwd / "out", "call first\n")

    def call(number):
        rrun(wide_agent, "sh", "-c", f"grep -q call $0 && echo call {number} > $0", "out")

    with concurrent.futures.ThreadPoolExecutor(32) as pool:
        list(pool.map(call, range(CALLS)))
    assert contents(rrun.cwd)["out"] in {f"call {number}\n" for number in range(CALLS)}


@pytest.mark.parametrize("first", ["", "first\n"])
def test_a_program_here_that_has_the_file_open_loses_nothing(rrun, agent, first):
    with open(rrun.cwd / "log", "ab", buffering=0) as log:
        log.write(first.encode())
        rrun(agent, "sh", "-c", "echo one >> $0", "log")
        call = start_waiting(rrun, agent, "echo two >> $0; touch -m -d @1000 .", "log")
        log.write(b"meanwhile\n")
        call.finish(0, b"\n")
        log.write(b"last\n")
    assert contents(rrun.cwd) == {"log": first + "one\nmeanwhile\ntwo\nlast\n"}
    assert rrun.cwd.stat().st_mtime == 1000


def test_appends_add_up_in_a_file_that_must_be_replaced(rrun, agent):
    names = ["large", "linked", "locked"]
    fill(rrun.cwd, dict.fromkeys(names, "first\n"))
    os.link(rrun.cwd / "linked", rrun.cwd / "twin")
    call = start_waiting(rrun, agent, "seq 200000 >> $0; echo test | tee -a $1 >> $2; chmod 400 $2",
                         *names)
    fill(rrun.cwd, dict.fromkeys(names, "first\nhere\n"))
    call.finish(0, b"\n")
    found = contents(rrun.cwd)
    assert found.pop("large").split() == ["first", "here", *map(str, range(1, 200001))]
    assert found == {"linked": "first\nhere\ntest\n", "locked": "first\nhere\ntest\n",
                     "twin": "first\nhere\n"}
    assert (rrun.cwd / "locked").stat().st_mode & 0o777 == 0o400


def test_no_kept_copy_is_replaced(rrun, wide_agent):
    write(rrun.cwd / "out", "first\n")
    calls = [start_waiting(rrun, wide_agent, f"echo {number} > $0", "out") for number in range(12)]
    for call in calls:
        call.stdin.write(b"\n")
    for call in calls:
        call.finish()
    assert sorted(map(int, contents(rrun.cwd).values())) == list(range(12))


def test_only_what_both_sides_appended_is_joined(rrun, agent):
    names = ["both", "rewritten here", "rewritten there", "rewritten alike"]
    fill(rrun.cwd, dict.fromkeys(names, "9\n"))
    call = start_waiting(rrun, agent, 'echo t >> $0; echo t >> "$1"; echo 10 | tee "$2" > "$3"',
                         *names)
    fill(rrun.cwd, dict(zip(names, ["9\nh\n", "8\nh\n", "9\nh\n", "10\n"])))
    call.finish(0, b"\n")
    assert contents(rrun.cwd) == {
        "both": "9\nh\nt\n", "rewritten here": "9\nt\n", "rewritten here.rrun-old": "8\nh\n",
        "rewritten there": "10\n", "rewritten there.rrun-old": "9\nh\n", "rewritten alike": "10\n"}


def test_a_call_waits_for_its_turn_but_not_for_flock(rrun, agent):
    folder = os.open(rrun.cwd, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    write(rrun.cwd / "log", "first\n")
    turn = struct.pack("hhqqi4x", fcntl.F_RDLCK, 0, int.from_bytes(b"rrun", "big"), 1, 0)
    fcntl.fcntl(folder, fcntl.F_OFD_SETLK, turn)
    call = rrun.start(agent, "sh", "-c", "echo test >> $0", "log")
    [waiting] = wait_until(lambda: list(rrun.cwd.glob(".rrun-tmp-*")), "the file to arrive")
    # Another call neither sees that file nor takes it for a dead call's.
    assert rrun(agent, "--send=.", "ls", "-A").out == "log\n" and waiting.exists()
    with open(rrun.cwd / "log", "a") as log:
        log.write("here\n")
    fcntl.fcntl(folder, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_UNLCK, 0, 0, 0, 0))
    call.finish()
    os.close(folder)
    assert contents(rrun.cwd) == {"log": "first\nhere\ntest\n"}
