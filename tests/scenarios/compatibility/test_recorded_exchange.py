"""Every later rrun and agent must get on with both sides of each released protocol version."""
import shlex
import subprocess
import sys
from pathlib import Path

import exchange
import pytest
from harness import AGENT, write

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
        assert b"".join(frame.payload for frame in came if frame.kind == stream) == text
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
