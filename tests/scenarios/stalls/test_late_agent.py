"""A timeout is judged by when the test ended, however late the agent learns of it."""
import contextlib
import fcntl
import hashlib
import os
import signal
import time
from pathlib import Path

import pytest

from harness import find_processes, wait_until
from harness.processes import children, read_proc

SLEEPER = r"""
    #include <signal.h>
    #include <stdlib.h>
    #include <unistd.h>
    static void leave(int number) { _exit(0); }
    int main(int count, char **words)
    {
        signal(SIGUSR1, leave);
        write(1, "up\n", 3);
        sleep(atoi(words[1]));
    }
"""


@contextlib.contextmanager
def standing_still(runner):
    runner.signal(signal.SIGSTOP)
    wait_until(lambda: b") T " in read_proc(runner.pid, "stat"), "the agent to stop")
    yield
    runner.signal(signal.SIGCONT)


def wait_until_reaped(pids):
    wait_until(lambda: not any(Path(f"/proc/{pid}").exists() for pid in pids), "the test's end")


def test_a_test_that_ended_in_time_passes(rrun, start_agent, compile_c):
    runner, sleeper = start_agent(), compile_c(SLEEPER, "sleeper")

    def ends_in_time(timeout_s):
        began = time.monotonic()
        call = rrun.start(runner, "--timeout", f"{timeout_s}s", "--link-timeout", "10m", sleeper,
                          "600")
        call.expect("up\n")
        surely_due = time.monotonic() + timeout_s + 0.1
        with standing_still(runner):
            pids = find_processes("600", below=runner.pid)
            for pid in pids:
                os.kill(pid, signal.SIGUSR1)
            wait_until_reaped(pids)
            in_time = time.monotonic() - began < timeout_s / 2
            wait_until(lambda: time.monotonic() > surely_due, "the time to be up")
        call.finish(0 if in_time else None)
        return in_time

    # A machine that is too slow to end the test in time gets more of it.
    assert any(map(ends_in_time, (1, 4, 16)))


@pytest.mark.root
def test_a_test_that_ended_late_has_timed_out(rrun, start_agent, compile_c):
    """A lease on the cached program holds the test inside execve() until the agent has stopped."""
    runner, sleeper = start_agent(), compile_c(SLEEPER, "sleeper")
    rrun(runner, "--keep", 0, sleeper, "0")
    [cached] = runner.state.glob(f"objects/{hashlib.sha256(sleeper.read_bytes()).hexdigest()}-*")

    with open(cached) as leased:
        def take_lease():
            with contextlib.suppress(BlockingIOError):  # the first run still has the file open
                return fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_WRLCK) == 0

        fcntl.fcntl(leased, fcntl.F_SETSIG, signal.SIGWINCH)
        wait_until(take_lease, "the lease")
        call = rrun.start(runner, "--timeout", "0.6s", "--link-timeout", "10m", sleeper, "2")
        wait_until(lambda: fcntl.fcntl(leased, fcntl.F_GETLEASE) != fcntl.F_WRLCK, "the exec")
        [test] = [test for spawner in children(runner.pid) for init in children(spawner)
                  for test in children(init)]
        with standing_still(runner):
            leased.close()
            wait_until_reaped([test])
    assert "timed out" in call.finish(124).err
