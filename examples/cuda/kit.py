"""What the checks on a real GPU share. Each runs in the kit's folder of tests."""
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

NOBODY = 65534
Host = list[str]  # rrun's options for a runner
CHECKS: dict[str, Callable[[Host], str]] = {}


class Unavailable(Exception):
    """This machine lacks what a check needs."""


@dataclass
class Done:
    returncode: int
    stdout: str
    stderr: str
    seconds: float


def check(function: Callable[[Host], str]) -> None:
    """Adds a check, which asserts what must hold and returns what it measured."""
    CHECKS[function.__name__.replace("_", "-")] = function


def run(*command: object, code: int | None = 0, **options: Any) -> Done:
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True,
                          text=True, errors="replace", timeout=300, **options)
    assert code in (None, done.returncode), \
        f"{done.args} ended with {done.returncode}\n{done.stdout[-600:]}{done.stderr[-1200:]}"
    return Done(done.returncode, done.stdout, done.stderr, time.perf_counter() - start)


@contextlib.contextmanager
def runner(name: str, *options: str, shares: int = 4, **user: Any) -> Iterator[Host]:
    """Starts an agent that finds the GPU itself."""
    folder = Path(f"../{name}").resolve()
    folder.mkdir()
    identity = shutil.copy("../runner.pem", folder)
    for path in (folder, identity):
        os.chown(path, user.get("user", -1), -1)
    # As a service would be, it is started with none of this shell's variables.
    with open(folder / "log", "w") as log, subprocess.Popen(
            [str(shutil.which("rrun-agent")), "serve", "--listen", "127.0.0.1:0", "--identity",
             identity, "--state", folder / "state", "--shares", str(shares), *options],
            stdout=subprocess.PIPE, stderr=log, text=True, env={"PATH": os.defpath},
            **user) as agent:
        try:
            assert agent.stdout
            ready = agent.stdout.readline()
            assert ready, (folder / "log").read_text()
            yield ["-H", "tls://" + ready.split()[-1]]
        finally:
            agent.terminate()


def interleave(rounds: int, *commands: Sequence[object]) -> list[list[Done]]:
    """Runs the commands in turns, after one round to warm up. Gives each one's runs."""
    runs: list[list[Done]] = [[] for _ in commands]
    for number in range(rounds + 1):
        for index in sorted(range(len(commands)), reverse=number % 2 == 1):
            runs[index].append(run(*commands[index]))
    return [each[1:] for each in runs]


def compare(name: str, ours: Sequence[float], bare: Sequence[float]) -> str:
    def spread(values: Sequence[float]) -> str:
        return f"{statistics.median(values):.1f} ({min(values):.1f}-{max(values):.1f})"
    change = statistics.median(ours) / statistics.median(bare) - 1
    return f"{name}: rrun {spread(ours)}, bare {spread(bare)}, {change:+.2%}, n={len(ours)}"


def suite_results(host: Host, *arguments: object,
                  code: int | None = 1) -> tuple[dict[str, Any], float]:
    """Each test's result by its name, and the run's seconds."""
    done = run("rrun", "test", *host, "--json", "-", *arguments, code=code)
    events = map(json.loads, done.stdout.splitlines())
    return {event["test"]: event for event in events if event["event"] == "result"}, done.seconds
