"""A link that is slow to take a test's output costs the test nothing."""
import json
import os
import sys
from pathlib import Path

import pytest

from harness import AGENT, write

MB = 1000000
SLOW_PIPE = Path(__file__).with_name("slow_pipe.py")


@pytest.fixture
def link(tmp_path):
    """The options for a runner behind a link of 100 Mbit/s."""
    return ["--keep=0", "-H", f"exec:{AGENT} stdio --slots 4 | "
            f"{sys.executable} {SLOW_PIPE} {12 * MB} {tmp_path}/travelled"]


def manifest(tmp_path, **scripts):
    return write(tmp_path / "tests.jsonl", "".join(
        json.dumps({"name": name, "command": ["sh", "-c", script]}) + "\n"
        for name, script in scripts.items()))


def test_what_the_log_drops_need_not_travel(rrun, link, tmp_path):
    run = rrun.test(*link, "--timeout=8", "--log-limit=1M", manifest(tmp_path, seq="seq 20000000"))
    printed, half = rrun.tool("seq", "20000000").stdout, 2 ** 19
    result, dropped = run.by_test["seq"], len(printed) - 2 * half
    assert result["stdout_dropped_bytes"] == dropped
    assert Path(result["stdout"]).read_bytes() == (
        printed[:half] + b"\n[rrun: %d bytes dropped here]\n" % dropped + printed[-half:])
    assert int((tmp_path / "travelled").read_text()) < len(printed) * 2 / 3


def test_a_flood_hides_no_piglit_result_and_escapes_no_timeout(rrun, link, tmp_path):
    flood = f"yes | head -c {20 * MB}"
    tests = manifest(tmp_path, piglit=f"""{flood}; echo 'PIGLIT: {{"result": "fail"}}'; {flood}""")
    run = rrun.test(*link, "--log-limit=64K", tests, code=1)
    assert run.statuses == {"piglit": "fail"}
    run = rrun.test(*link, "--log-limit=64K", "--timeout=0.3",
                    manifest(tmp_path, out="yes", errors="yes >&2"), code=1)
    assert run.statuses == {"out": "timeout", "errors": "timeout"}


def test_the_clock_stops_for_output_that_must_all_travel(rrun, link, tmp_path):
    flood = f"yes $(seq -s, 200) | head -c {15 * MB}"
    write(tmp_path / "build/CTestTestfile.cmake",
          f"add_test(middle sh -c [[{flood}; echo needle; {flood}]])\n"
          "set_tests_properties(middle PROPERTIES PASS_REGULAR_EXPRESSION needle TIMEOUT 2)\n")
    suite = rrun.start("test", *link, "--log-limit=64K", "build")
    with open(tmp_path / "out", "wb") as out:
        rrun(*link, "--timeout=2", "sh", "-c", f"{flood}; {flood}", stdout=out)
    assert (tmp_path / "out").stat().st_size == 30 * MB
    suite.finish()


def test_no_gap_cuts_a_secret(rrun, link, tmp_path):
    tests = manifest(tmp_path, leaks=f"yes $KEY | head -n {6 * MB // 1001}")
    run = rrun.test(*link, "--log-limit=1K", "--secret=KEY", tests, env={"KEY": "z" * 1000})
    result = run.by_test["leaks"]
    assert b"z" not in Path(result["stdout"]).read_bytes()
    assert result["stdout_dropped_bytes"] == 6 * MB // 1001 * len("<secret>\n") - 1024


def test_a_slow_reader_counts_against_a_program_as_it_does_bare(rrun, agent, lab, tmp_path):
    unread, output = os.pipe()
    call = rrun.start(agent, "--timeout=0.3", "sh", "-c",
                      "trap 'echo late >&2; exit' TERM; yes & wait", stdout=output)
    os.close(output)
    call.expect("late", "stderr")
    with open(unread, "rb") as reader:
        assert len(reader.read()) < 8 * MB
    call.finish(124)


def test_a_program_that_prints_for_ever_times_out(rrun):
    with open(os.devnull, "wb") as nowhere:
        rrun("--timeout=0.2", "yes", stdout=nowhere, code=124)
