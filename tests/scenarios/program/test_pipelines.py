"""Calls that are joined by pipes run together, however few shares there are."""
import shlex
import subprocess

import pytest

from harness import Device

# More than all buffers between two programs hold, so that the writer cannot end first.
BYTES = 12_000_000
WRITE, COUNT = f"head -c {BYTES} /dev/zero", "wc -c"


@pytest.fixture(scope="module")
def one_share(start_module_agent):
    return start_module_agent(slots=4, devices=[Device("gpu0", shares=1)])


def shell(rrun, line, *options):
    return ["bash", "-o", "pipefail", "-c",
            line.replace("$run", shlex.join(rrun.command(*options)))]


@pytest.mark.parametrize("line", [
    f"$run {WRITE} | $run {COUNT}",
    f"$run {WRITE} | $run cat | cat | $run {COUNT}",
    f"$run --exclusive {WRITE} | $run --exclusive {COUNT}",
    f"($run {WRITE}; true) | timeout 600 $run {COUNT}",
    f"mkfifo pipe; $run {WRITE} > pipe & $run {COUNT} < pipe",
    f"cmp <($run {WRITE}) <($run {WRITE}) && echo {BYTES}",
    f"{WRITE} | tee >($run {COUNT} > /dev/null) | $run {COUNT}",
])
def test_a_pipeline_runs_on_one_share(rrun, one_share, line):
    run = rrun.tool(*shell(rrun, line, one_share))
    assert (run.out, run.err) == (f"{BYTES}\n", "")


def test_three_stages_run_on_two_runners_with_a_slot_each(rrun, start_agent):
    runners = start_agent(slots=1), start_agent(slots=1)
    line = f"$run {WRITE} | $run cat | $run {COUNT}"
    assert rrun.tool(*shell(rrun, line, *runners)).out == f"{BYTES}\n"


def test_calls_that_only_share_a_parent_and_its_pipes_take_turns(rrun, one_share):
    """A call says that it waits after half a second, by when it has searched for partners."""
    line = """{ $run sh -c 'echo first; read line' <&0 &
                until test -e go; do sleep 0.01; done
                $run -n -v echo second; wait; } | cat"""
    calls = rrun.start_tool(*shell(rrun, line, one_share), stdin=subprocess.PIPE)
    calls.expect("first\n")
    (rrun.cwd / "go").touch()
    assert "running on" not in calls.expect("waiting for a free GPU", "stderr")
    assert calls.finish(input=b"\n").out == "first\nsecond\n"


def test_another_identity_does_not_get_the_share(rrun, lab, one_share):
    other = shlex.join(rrun.command(one_share, "--identity", lab.user("bob"), "-n", "-v"))
    line = f"$run sh -c 'echo up; read line' | (read line; {other} echo second)"
    calls = rrun.start_tool(*shell(rrun, line, one_share), stdin=subprocess.PIPE)
    assert "running on" not in calls.expect("waiting for a free GPU", "stderr")
    assert calls.finish(input=b"\n").out == "second\n"
