"""A suite goes on answering its runners while its output is not read, or is enormous."""
import collections
import contextlib
import json
import os
import re
import signal

import pytest

from harness import find_processes, is_alive, read_events, wait_until
from harness.processes import read_proc

LINK_TIMEOUT_S = 3
MANY = 200_000


@pytest.fixture
def full_pipe():
    """The two ends of a pipe that takes no more. It holds only newlines."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writer, b"\n" * 4096)
    os.set_blocking(writer, True)
    with open(reader, "rb") as reading, open(writer, "wb") as writing:
        yield reading, writing


def outlast_link_timeout(rrun, runner):
    """Returns once the runner has given up a frozen call whose --link-timeout is longer."""
    frozen = rrun.start(runner, "--link-timeout", LINK_TIMEOUT_S + 1,
                        "sh", "-c", "echo up; exec sleep 86397")
    frozen.expect("up\n")
    sleeper, = wait_until(lambda: find_processes("86397"))
    frozen.send_signal(signal.SIGSTOP)
    wait_until(lambda: not is_alive(sleeper), "the runner to give up the frozen call")


def start_unread(rrun, full_pipe, *arguments):
    """Starts a suite as under '2>&1 | less'."""
    writing = full_pipe[1]
    running = rrun.start("test", "--link-timeout", LINK_TIMEOUT_S, *arguments,
                         stdout=writing, stderr=writing)
    writing.close()
    return running


def test_a_test_keeps_running_while_nobody_reads(rrun, start_agent, manifest, gate, full_pipe,
                                                 tmp_path):
    runners = {runner.url: runner for runner in
               (start_agent(slots=2, system=gate.folder) for _ in range(2))}
    running = start_unread(rrun, full_pipe, *runners.values(), "--json", "r.jsonl",
                           manifest(waits=gate.command()))
    busy = runners.pop(gate.arrival()[1])
    idle, = runners.values()
    idle.kill()  # so that there is something to say
    outlast_link_timeout(rrun, busy)
    gate.answer(0, 0)
    shown = full_pipe[0].read().decode()
    running.finish()
    result, = read_events(tmp_path / "r.jsonl", "result")
    assert (result["status"], result["attempts"]) == ("pass", 1)
    assert idle.url in shown and busy.url not in shown.replace(f"on {busy.url}", "")


def test_a_listing_keeps_running_while_nobody_reads(rrun, start_agent, compile_c, gate, full_pipe):
    listing = json.dumps('  <testsuite name="Suite">\n    <testcase name="Case"/>\n</testsuites>')

    def binary(name, script):
        compile_c(f"""
            #include <stdio.h>
            #include <stdlib.h>
            const char *help = "This program contains tests written using Google Test";
            int main(void) {{ puts({listing}); return system({json.dumps(script)}) != 0; }}
            """, name)
        return name

    runner = start_agent(slots=3, system=gate.folder)
    running = start_unread(rrun, full_pipe, runner, "--list", binary("one", gate.script("one")),
                           binary("two", gate.script("two")))
    assert {gate.arrival()[0], gate.arrival()[0]} == {"one", "two"}
    gate.answer(0)
    outlast_link_timeout(rrun, runner)
    gate.answer(0, 0)
    shown = full_pipe[0].read().decode()
    running.finish()
    assert sorted(shown.split()) == ["one/Suite.Case", "two/Suite.Case"]


@pytest.mark.unsanitized("it only counts work, of which there is much")
def test_the_time_limit_ends_many_tests_with_few_writes(rrun, agent, manifest, tmp_path):
    with open(tmp_path / "shown", "wb") as shown:
        running = rrun.start("test", agent, "--repeat", MANY, "--time-limit", "1s",
                             manifest(waits="sleep 86396"), stdout=shown)
    wait_until(lambda: not is_alive(running.pid), "its end")
    writes = int(re.search(rb"syscw: (\d+)", read_proc(running.pid, "io"))[1])
    running.finish(125)
    journal, = rrun.home.rglob("journal/*.jsonl")
    results = read_events(journal, "result")
    assert collections.Counter(result["status"] for result in results) == {"lost": MANY}
    assert len({result["repeat"] for result in results}) == MANY
    assert writes < MANY / 10


@pytest.mark.unsanitized("it only counts work, of which there is much")
def test_runners_are_heard_while_many_tests_are_ended(rrun, start_agent, manifest):
    """The results of the waiting tests outgrow what rrun keeps for a reader, so it cannot be done
    with them before the test that ran has ended, however quick it is."""
    runner = start_agent(slots=1)
    running = rrun.start("test", runner, "-q", "--repeat", MANY, "--json", "-",
                         manifest(waits="echo up; exec sleep 86395"))
    wait_until(lambda: any(rrun.home.rglob("*.stdout")), "rrun to know that it runs")
    running.send_signal(signal.SIGINT)
    rrun(runner, "true")  # gets the slot once the test has ended
    events = map(json.loads, running.finish(125).stdout.splitlines())
    attempts = [event["attempts"] for event in events if event["event"] == "result"]
    assert len(attempts) == MANY
    assert attempts.index(1) < MANY * 0.9
