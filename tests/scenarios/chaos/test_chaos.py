"""Seeded faults on real processes, while a suite, launcher calls and write-backs run.

RRUN_CHAOS_FAULTS and RRUN_CHAOS_SEED choose a longer or another run; -s shows its figures.
"""
import collections
import contextlib
import os
import random
import sqlite3
import subprocess
import time
from pathlib import Path

import pytest
from faults import WEIGHTS
from harness import find_processes, read_events, wait_until
from harness.processes import children
from runners import Runner
from workload import EXIT_CODES, MARKER, Workload
from writers import Writers

FAULTS = int(os.environ.get("RRUN_CHAOS_FAULTS", 30))
SEED = int(os.environ.get("RRUN_CHAOS_SEED", 1))
TESTS_PER_ROUND = 120
LINK_TIMEOUT_S = 1


class Chaos:
    def __init__(self, rrun, runners):
        self.rrun, self.runners, self.random = rrun, runners, random.Random(SEED)
        self.workload = Workload(rrun.cwd, self.random)
        self.writers = Writers(rrun, self.random)
        self.timeouts = ["--link-timeout", LINK_TIMEOUT_S, "--connect-timeout", 3]
        self.options = [*runners, *self.timeouts]
        self.faults, self.verdicts = collections.Counter(), collections.Counter()
        self.harmed, self.calls, self.suite, self.story = {}, [], None, []

    @staticmethod
    def command_of(pid):
        with contextlib.suppress(OSError):
            return Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
        return []

    def some_keeper(self):
        keepers = [pid for pid in children(os.getpid()) if self.command_of(pid)[1:2] == [b"keeper"]]
        return self.random.sample(keepers, min(len(keepers), 1))

    def strike(self):
        """Each runner suffers one lasting fault at a time, some for longer than a link waits."""
        if sound := [runner for runner in self.runners if runner not in self.harmed]:
            runner = self.random.choice(sound)
            [fault] = self.random.choices(list(WEIGHTS), weights=list(WEIGHTS.values()))
            self.faults[fault.__name__] += 1
            self.story.append((time.time(), fault.__name__, runner.url))
            lasts_s = self.random.choice([0.02, 0.05, 0.05, 0.1, 0.2, 1.6 * LINK_TIMEOUT_S])
            if remedy := fault(self, runner):
                self.harmed[runner] = (time.monotonic() + lasts_s, remedy)

    def heal(self, until):
        for runner, (end, remedy) in list(self.harmed.items()):
            if end <= until:
                del self.harmed[runner]
                remedy()

    def keep_calling(self):
        if sum(call.poll() is None for call, _, _ in self.calls) < 2:
            name, verdict = f"call-{len(self.calls)}", self.workload.pick_verdict()
            command = self.workload.command(name, verdict)
            self.calls.append((self.rrun.start(*self.options, *command), name, verdict))
        if not self.writers.are_busy():
            self.writers.start(self.options)

    def check_calls(self):
        for call, name, verdict in self.calls:
            result = call.finish(code=None)
            call.close()
            if result.code == 125:
                assert "\nrrun: " in f"\n{result.err}", result
            else:
                assert (result.code, result.out) == (EXIT_CODES[verdict], f"{name}\n"), result
            self.verdicts["lost calls" if result.code == 125 else "right calls"] += 1
        self.calls = []
        self.verdicts += self.writers.check()

    def explain(self, result):
        errors = Path(result["stderr"]).read_text() if result.get("stderr") else ""
        return "\n".join(map(str, [result, errors, *self.story[-12:]]))

    def check_suite(self, right, results, code):
        names = [result["test"] for result in results]
        assert len(set(names)) == len(names)
        for result in results:
            assert result["status"] in (right[result["test"]], "lost"), self.explain(result)
            if result["status"] != "lost":
                assert Path(result["stdout"]).read_text() == result["test"] + "\n", result
            self.verdicts["lost" if result["status"] == "lost" else "right"] += 1
        if code != -9:
            statuses = {result["status"] for result in results}
            assert set(names) == set(right)
            assert code == (125 if "lost" in statuses else 1 if statuses & {"fail", "crash"} else 0)

    def play_round(self, with_faults):
        right, events = self.workload.write_manifest(TESTS_PER_ROUND), self.rrun.home / "events"
        events.unlink(missing_ok=True)
        self.suite = self.rrun.start("test", *self.options, "--json", events, "tests.jsonl",
                                     stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while with_faults and self.faults.total() < FAULTS and self.suite.poll() is None:
            self.keep_calling()
            self.heal(time.monotonic())
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.suite.wait(self.random.uniform(0.005, 0.08))
            if self.suite.poll() is None:
                self.strike()
        self.heal(float("inf"))
        code = self.suite.finish(code=None, timeout=180).code
        self.check_suite(right, read_events(events, "result"), code)
        self.check_calls()

    def check_nothing_is_left(self, mount_counts):
        wait_until(lambda: not find_processes(MARKER), "the tests to be gone")
        for runner in self.runners:
            wait_until(lambda: len(runner.helpers()) <= 2, "only a spawner and a standby")
            assert runner.mount_count() == mount_counts[runner]
            self.rrun(runner, "--keep", 0, "--gpus", 2, "--exclusive", "true")
        self.writers.check_and_clear_folders()


@pytest.fixture
def runners(lab):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(contextlib.closing(Runner(lab, root))).start()
               for root in (False, True, False)]


@pytest.mark.root
def test_no_verdict_is_wrong_and_no_file_is_lost(rrun, runners):
    chaos = Chaos(rrun, runners)
    mount_counts = {runner: runner.mount_count() for runner in runners}
    while chaos.faults.total() < FAULTS:
        chaos.play_round(with_faults=True)
        chaos.check_nothing_is_left(mount_counts)
    print(f"\nseed {SEED}: {dict(chaos.faults)}\n{dict(chaos.verdicts)}")

    chaos.options = runners
    chaos.verdicts.clear()
    for runner in runners:
        chaos.writers.start([runner], is_largest=True)
    chaos.play_round(with_faults=False)
    assert chaos.verdicts == {"right": TESTS_PER_ROUND, "write-backs right": len(runners)}
    assert read_events(rrun("runs", "--json", "-").out)
    [history] = rrun.home.glob(".local/state/rrun/*.sqlite")
    with contextlib.closing(sqlite3.connect(history)) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
