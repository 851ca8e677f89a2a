"""Ends that are not the test's own must not pass for its verdict."""
import os
import signal

from harness import find_processes, wait_until


def test_a_supervisor_that_terminates_the_agent_and_its_tests(rrun, start_agent):
    runner = start_agent()
    call = rrun.start(runner, "sh", "-c", "echo up; exec sleep 7654")
    call.expect("up")
    [test] = wait_until(lambda: find_processes("7654", runner.pid), "the test")
    runner.signal(signal.SIGTERM)
    wait_until(lambda: "stopping" in runner.log, "the agent to take the signal")
    os.kill(test, signal.SIGTERM)
    assert "while the agent was being stopped" in call.finish(125).err


def test_a_bad_option_before_the_fault_log_reaches_it(rrun, tmp_path):
    rrun("--timeout", "soon", "--fault-log", "faults", "true", code=125)
    assert "soon" in (tmp_path / "faults").read_text()
