"""Launcher calls stop using a runner or device that fails every program, but hide no failure."""
import subprocess

import pytest

from harness import Device

STREAK = 5
TEST = ["sh", "-c", 'test -z "$SICK"']


@pytest.fixture(scope="module")
def sick(start_module_agent):
    return start_module_agent(slots=1, config="[env]\nSICK = 1\n")


@pytest.fixture(scope="module")
def healthy(start_module_agent):
    return start_module_agent(slots=1)


def occupy(rrun, *options):
    holder = rrun.start(*options, "sh", "-c", "echo up; cat", stdin=subprocess.PIPE)
    holder.expect("up\n")
    return holder


def fail_a_streak(rrun, *arguments, code=1):
    """Gives what the last call said. The others must be silent about it."""
    *first, last = (rrun(*arguments, str(i), code=code).err for i in range(STREAK))
    assert "avoid" not in "".join(first)
    return last


def finish_after_waiting(rrun, holder, *arguments):
    call = rrun.start("-v", *arguments)
    call.expect("waiting for a free", "stderr")
    holder.finish()
    call.finish()


def test_forty_calls_leave_a_sick_runner(rrun, sick, healthy):
    """The healthy runner's tests take a while, as real ones do."""
    call = rrun.command(sick, healthy, "sh", "-c", 'test -z "$SICK" && sleep 0.02 && echo passed')
    run = rrun.tool("xargs", "-P4", "-n1", *call, input="a\n" * 40, code=123)
    assert run.out.count("passed") >= 30
    assert "all failed, so calls avoid it" in run.err


def test_a_call_waits_for_the_healthy_runner_unless_it_names_the_sick_one(rrun, sick, healthy):
    holder = occupy(rrun, healthy)
    assert "calls avoid it" in fail_a_streak(rrun, sick, healthy, *TEST)
    rrun(sick, *TEST, code=1)
    finish_after_waiting(rrun, holder, sick, healthy, *TEST)


def test_a_pass_ends_the_avoidance(rrun, sick, healthy):
    occupy(rrun, healthy)
    fail_a_streak(rrun, sick, healthy, *TEST)
    rrun(sick, "true")
    rrun(sick, healthy, *TEST, code=1)


def test_a_broken_build_leaves_the_pool_whole(rrun, sick, healthy):
    for busy in (healthy, sick):
        holder = occupy(rrun, busy)
        fail_a_streak(rrun, sick, healthy, "false", busy.url)
        holder.kill()
    occupy(rrun, healthy)
    rrun(sick, healthy, "true")


def test_a_damaged_file_of_streaks_changes_nothing(rrun, sick, healthy):
    occupy(rrun, healthy)
    rrun(sick, healthy, *TEST, code=1)
    (rrun.home / ".cache/rrun/streaks-1").write_bytes(b"\xff" * 333)
    assert "calls avoid it" in fail_a_streak(rrun, sick, healthy, *TEST)


def test_a_sick_device_is_avoided(rrun, start_agent):
    runner = start_agent(devices=[Device("gpu0", shares=1), Device("gpu1", shares=1)])
    test = ["test", "!", "-e", "/dev/standin/gpu0", "-a"]
    holder = occupy(rrun, runner, "--device", "gpu1")
    assert "gpu0 all failed" in fail_a_streak(rrun, runner, "--", *test)
    finish_after_waiting(rrun, holder, runner, "--", *test, "last")


def test_a_failure_on_the_only_device_of_a_kind_is_not_hidden(rrun, start_agent):
    runner = start_agent(devices=[Device("gpu0", shares=1, model="old"),
                                  Device("gpu1", shares=1, model="new")])
    occupy(rrun, runner, "--device", "gpu1")
    assert fail_a_streak(rrun, runner, "false") == ""
    rrun(runner, "false", code=1)


def test_a_runner_that_cannot_start_anything_is_avoided(rrun, start_agent):
    runners = [start_agent(devices=[Device("gpu0", shares=1), Device("gpu1", shares=1)], slots=1)
               for _ in range(2)]
    holder = occupy(rrun, runners[1])
    assert "calls avoid it" in fail_a_streak(rrun, *runners, "not-installed", code=127)
    finish_after_waiting(rrun, holder, *runners, "true")
