"""Every later rrun and agent must get on with both sides of each released protocol version."""
import hashlib
import os
import platform
import shlex
import subprocess
import sys
from pathlib import Path

import exchange
import pytest
from harness import AGENT, BUILD, SOURCE, linux, wait_until, write

RECORDINGS = sorted(Path(__file__).parent.glob("protocol-*.frames"))
GREET = """#!/bin/sh
read -r name
echo "hello, $name"
echo "$ZE_DEBUG" >&2
exit 3
"""
each_version = pytest.mark.parametrize("recording", RECORDINGS, ids=lambda path: path.stem)


@each_version
def test_the_agent_serves_a_released_controller(rrun, recording):
    agent = rrun.start_tool(AGENT, "stdio", stdin=subprocess.PIPE)
    came = exchange.play(exchange.load(recording), ">", agent.stdout.fileno(), agent.stdin.fileno())
    for stream, text in ((exchange.STDOUT, b"hello, world\n"), (exchange.STDERR, b"6\n")):
        assert exchange.stream(came, stream) == text
    ended_with_3 = bytes([0x08, 1, 0x10, 0x80, 6])  # outcome = ENDED, wait_status = 3 << 8
    assert came[-1].payload.startswith(ended_with_3)
    agent.finish()


@each_version
def test_rrun_drives_a_released_agent(rrun, recording, tmp_path):
    write(tmp_path / "greet", GREET)
    agent = shlex.join([sys.executable, exchange.__file__, "play", str(recording)])
    run = rrun("--keep", 0, "-H", f"exec:{agent}", "./greet", input="world\n", code=3)
    assert (run.out, run.err) == ("hello, world\n", "6\n")


def test_a_level_that_a_released_agent_lacks_is_asked_for_and_refused(rrun, tmp_path):
    # What the released agent answers to a level that it does not know.
    refusal = b"\x08\x07\x1aDthis agent does not know the isolation that was asked for\nupgrade it"
    opening = [line for line in RECORDINGS[0].read_text().splitlines()
               if int(line.split()[1]) in (exchange.HELLO, exchange.GREETING, exchange.START)]
    write(tmp_path / "played", "\n".join([*opening, f"< {exchange.EXIT} 1 {refusal.hex()}\n"]))
    tool = [sys.executable, exchange.__file__]
    agent = shlex.join([*tool, "record", "heard", *tool, "play", "played"])
    run = rrun("--keep", 0, "-H", f"exec:{agent}", "--sandbox=landlock", "true", code=125)
    assert "does not know the isolation" in run.err and "upgrade it" in run.err
    [start] = [frame for frame in exchange.load(tmp_path / "heard") if frame.kind == exchange.START]
    assert bytes([10 << 3, 3]) in start.payload  # isolation = LANDLOCK


# What 0.2.0 added to protocol 1. The recording is of this call, in the folder /mnt:
#
#     rrun test --jit-cache --allow-call io_uring --core --driver driver --collect out tests.txt
#
# Its one test, './greet large', prints data/name, the driver's file 'which' and the checksum of
# 'large', which comes as a delta against BASE. It writes the file 'out' and a kernel.
ABILITIES = Path(__file__).with_name("abilities-0.2.0.frames")
BASE = b"".join(b"%d\n" % number for number in range(1, 200_001))
PRINTED = b"world\ndriver\n1435518364 1288899\n"


def test_the_agent_has_the_abilities_of_0_2_0(rrun, tmp_path, needs_fuse):
    recorded, state = exchange.load(ABILITIES), rrun.home / "state"
    command = [str(AGENT), "stdio", "--state", str(state), "--socket", "no"]
    rrun("-H", f"exec:{shlex.join(command)}", "true", write(tmp_path / "large", BASE))
    wait_until(lambda: any(state.glob(f"objects/{hashlib.sha256(BASE).hexdigest()}*"))
               and any(state.glob("senders*/*")), "the delta's base")

    agent = rrun.start_tool(*command, stdin=subprocess.PIPE)
    came = exchange.serve(recorded, agent.stdout.fileno(), agent.stdin.fileno())
    agent.finish()
    hello, ending = exchange.fields(came[0].payload), exchange.fields(came[-1].payload)
    assert set(hello[4]) >= set(exchange.fields(recorded[0].payload)[4])  # abilities
    assert exchange.stream(came, exchange.STDOUT) == PRINTED
    written = exchange.stream(came, exchange.WRITTEN)
    size = int.from_bytes(written[:4], "big")
    assert exchange.fields(written[4:4 + size])[1] == [b"/mnt/out"]
    assert written[4 + size:] == b"written\n"
    assert (ending[1], ending[51]) == ([1], [1])  # outcome = ENDED, awaits_verdict


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the recorded driver is for x86-64")
@pytest.mark.skipif(any(path.is_relative_to("/mnt") for path in (SOURCE, BUILD)),
                    reason="the recorded folder would hide the checkout")
def test_rrun_uses_the_abilities_of_0_2_0(rrun, tmp_path):
    recorded = exchange.load(ABILITIES)
    greet, library, *_ = (frame.payload for frame in recorded if frame.kind == exchange.CONTENT)
    write(tmp_path / "greet", greet, 0o755)
    write(tmp_path / "driver/lib/libze_intel_gpu.so.1", library)
    write(tmp_path / "tests.txt", "./greet\n")

    def enter_recorded_folder():
        linux.enter_mount_namespace()
        linux.bind(tmp_path, "/mnt")
        os.chdir("/mnt")

    tool = [sys.executable, exchange.__file__]
    agent = shlex.join([*tool, "record", str(rrun.home / "heard"), *tool, "play", str(ABILITIES)])
    host = f"exec:trap '' TERM; {agent}"  # so that it reads what rrun sent just before it ended
    [result] = rrun.test("--keep", 0, "-H", host, "--jit-cache", "--allow-call", "io_uring",
                         "--core", "--driver", "driver", "--collect", "out", "tests.txt",
                         preexec_fn=enter_recorded_folder).results
    assert (result["status"], result["driver"]) == ("pass", "1.6.33578")
    assert Path(result["stdout"]).read_bytes() == PRINTED
    assert (tmp_path / "out").read_text() == "written\n"

    verdict = exchange.stream(recorded, exchange.VERDICT)
    wait_until(lambda: verdict.hex() in (rrun.home / "heard").read_text(), "the verdict")
    now, then = (exchange.fields(exchange.stream(frames, exchange.START))
                 for frames in (exchange.load(rrun.home / "heard"), recorded))
    assert set(now[1]) == set(then[1])  # needs
    for number in (26, 50, 105):  # allowed_calls, jit_cache, core
        assert now[number] == then[number]
