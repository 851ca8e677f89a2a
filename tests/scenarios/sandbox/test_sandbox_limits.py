"""Limits, and the end of every process of a test."""
import fcntl
import hashlib
import os
import signal
import uuid
from pathlib import Path
from subprocess import PIPE

import pytest

from harness import find_processes, is_alive, linux, program, wait_until
from harness.processes import children

ATTEMPT = program("attempt")


@pytest.fixture(params=["full", "landlock", "no-namespaces"])
def level(request, lenient):
    return [lenient, "--sandbox", request.param]


@pytest.fixture
def seconds():
    """An argument for sleep that no other process has."""
    return f"600.{uuid.uuid4().int % 10 ** 9}"


def test_a_stray_process_is_noted_and_killed(rrun, level, seconds):
    run = rrun(*level, "sh", "-c", f"setsid sleep {seconds} & echo ok")
    assert run.out == "ok\n"
    assert "killed 1 stray process" in run.err
    assert not find_processes(seconds)


def test_a_timeout_sends_sigterm_first(rrun, level):
    script = "trap 'sleep 0.1; echo cleaned up; exit 0' TERM; echo started; sleep 600 & wait"
    wrapper = ["sh", "-c", 'sh -c "$0"; echo not reached']
    run = rrun(*level, "--timeout", "1", *wrapper, script, code=124)
    assert run.out == "started\ncleaned up\n"


def test_a_timeout_ends_a_test_that_ignores_sigterm(rrun, agent, seconds):
    script = f"trap '' TERM; echo started; exec sleep {seconds}"
    run = rrun(agent, "--timeout", "1", "sh", "-c", script, code=124)
    assert run.out == "started\n"
    assert "timed out" in run.err
    assert not find_processes(seconds)


@pytest.mark.parametrize("level", ["full", "off"])
def test_a_killed_agent_leaves_no_process_or_scratch_folder(rrun, start_agent, level, seconds):
    runner = start_agent(allow="off")
    run = rrun.start(runner, "--sandbox", level, "sh", "-c",
                     f'setsid sleep {seconds} & echo "$TMPDIR"; wait')
    scratch = Path(run.expect("\n").strip())
    [pid] = wait_until(lambda: find_processes(seconds), "the stray")
    runner.kill()
    run.finish(125)
    wait_until(lambda: not is_alive(pid), "the stray's end")
    wait_until(lambda: level == "full" or not scratch.exists(), "the scratch folder's removal")


def test_memory_is_limited_by_use_and_not_by_address_space(rrun, attempt, level):
    assert attempt([*level, "--memory", "64M"], "reserve=1000000", "use=8") == ["ok", "ok"]
    run = rrun(*level, "--memory", "64M", ATTEMPT, "use=128", "hang", code=None)
    assert run.code != 0
    assert "memory limit of 64 MiB" in run.err


def test_a_test_that_keeps_forking_harms_no_neighbour(rrun, attempt, runner):
    forker = rrun.start(runner, "--processes", "20", ATTEMPT, "forks", "wait", stdin=PIPE)
    forker.expect("forks EAGAIN")
    assert attempt([runner], "forks") == ["ok"]
    assert "killed 19 stray processes" in forker.finish(input=b"x").err


def test_a_fork_bomb_stays_within_its_limit_and_ends_whole(rrun, agent):
    marker = f"doubling={uuid.uuid4().hex}"
    bomb = rrun.start(agent, "--processes", "30", ATTEMPT, marker)
    wait_until(lambda: len(find_processes(marker, below=agent.pid)) >= 30, "the limit")
    assert rrun(agent, "echo", "ran").out == "ran\n"
    assert len(find_processes(marker, below=agent.pid)) == 30
    bomb.send_signal(signal.SIGTERM)
    bomb.finish(-signal.SIGTERM)
    assert not find_processes(marker)


def test_without_namespaces_too_many_processes_end_the_test(rrun, lenient):
    run = rrun(lenient, "--sandbox", "no-namespaces", "--processes", "20", ATTEMPT, "forks", "hang",
               code=-signal.SIGKILL)
    assert "over 20 processes" in run.err


@pytest.mark.scratch_in_memory
def test_a_full_scratch_space_harms_no_neighbour(rrun, runner):
    fill = "head -c 2M /dev/zero >/dev/shm/a; head -c 9M /dev/zero >/tmp/b || echo full; read x"
    filler = rrun.start(runner, "--scratch", "4M", "sh", "-c", fill, stdin=PIPE)
    filler.expect("full")
    rrun(runner, "--scratch", "4M", "sh", "-c", "head -c 3M /dev/zero >/tmp/b")
    assert "filled its scratch space of 4 MiB" in filler.finish(input=b"\n").err


@pytest.mark.scratch_in_memory
def test_empty_files_count_against_the_scratch_space(rrun, agent):
    run = rrun(agent, "--scratch", "1M", "sh", "-c", "cd /tmp; seq 2000 | xargs touch", code=123)
    assert "No space left on device" in run.err
    assert "filled its scratch space" in run.err


@pytest.mark.parametrize("level", ["full", "off"])
def test_scratch_space_on_disk_is_limited_and_removed(rrun, start_agent, level):
    runner = start_agent(scratch_on_disk="yes", allow="off")
    options = [runner, "--sandbox", level, "--scratch", "4M", "sh", "-c"]
    deep = 'cd "$TMPDIR"; mkdir -p $(yes d/ | head -200 | tr -d "\\n"); chmod 0 d/d d'
    rrun(*options, deep)
    run = rrun(*options, 'head -c 9M /dev/zero >"$TMPDIR/big"; sleep 600', code=-signal.SIGKILL)
    assert "outgrowing its scratch space of 4 MiB" in run.err
    wait_until(lambda: not list(runner.state.glob("work/*/scratch/[0-9a-f]*")), "the clean-up")


@pytest.mark.parametrize("level", ["full", "off"])
def test_a_full_disk_is_the_runners_fault(rrun, start_agent, level):
    def mount_small_disk(agent):
        agent.state.mkdir()
        linux.mount_tmpfs(agent.state, "mode=0777,size=20m")

    runner = start_agent(scratch_on_disk="yes", allow="off", prepare=mount_small_disk)
    options = [runner, "--sandbox", level, "sh", "-c"]
    rrun(*options, "exit 3", code=3)
    run = rrun(*options, 'head -c 30M /dev/zero >"$TMPDIR/big"', code=125)
    assert "the runner's disk became full" in run.err


def test_a_flood_that_nobody_reads_harms_no_neighbour(rrun, runner):
    flood = rrun.start(runner, "yes")
    flood.expect("y\n")
    assert rrun(runner, "echo", "ran").out == "ran\n"
    flood.stdout.close()
    assert flood.wait(60) == -signal.SIGPIPE


def test_a_flood_of_denied_calls_gives_one_note(rrun, agent):
    run = rrun(agent, "sh", "-c", '"$0" "$@"; false', ATTEMPT, *["mount"] * 2000, code=1)
    assert run.err.count("denied the system call") == 1


@pytest.fixture
def built_ahead(rrun, start_agent):
    """An agent with its one slot taken, the call that holds it, and one that waits for it."""
    runner = start_agent(slots=1)
    holder = rrun.start(runner, "sh", "-c", "echo up; read line", stdin=PIPE)
    holder.expect("up\n")
    waiter = rrun.start(runner, "--keep", 0, "sh", "-c", "echo ran >>runs; cat runs")
    # One that stands by has no session of its own yet.
    wait_until(lambda: sum(os.getsid(pid) == pid for pid in inits(runner)) == 2,
               "a running and a waiting init")
    return runner, holder, waiter


def inits(runner):
    return find_processes("spawner", below=runner.pid)[1:]


@pytest.mark.scratch_in_memory
def test_a_sandbox_that_dies_while_it_waits_is_not_the_tests_fault(built_ahead):
    runner, holder, waiter = built_ahead
    os.kill(inits(runner)[1], signal.SIGKILL)
    holder.send_signal(signal.SIGTERM)
    assert waiter.finish(0).out == "ran\n"


@pytest.mark.scratch_in_memory
def test_a_waiting_sandbox_goes_with_its_caller(built_ahead):
    runner, holder, waiter = built_ahead
    waiting = inits(runner)[1]
    waiter.kill()
    wait_until(lambda: not is_alive(waiting), "the waiting init's end")
    assert holder.poll() is None


@pytest.mark.parametrize("on_disk", ["yes", "no"])
def test_a_large_scratch_space_is_removed_too(rrun, start_agent, on_disk):
    runner = start_agent(scratch_on_disk=on_disk)
    rrun(runner, "sh", "-c", "cd /var/tmp; mkdir d; cd d; seq 1000 | xargs touch; chmod 0 .")
    wait_until(lambda: not list(runner.state.glob("work/*/scratch/[0-9a-f]*")), "the clean-up")
    wait_until(lambda: len(children(runner.pid)) == 1, "only the spawner to be left")


@pytest.mark.root
@pytest.mark.parametrize("options", [[], ["--no-evidence"]])
def test_a_kill_before_the_program_has_started_is_not_its_crash(rrun, start_agent, options):
    """A lease on the cached program holds the new process inside execve()."""
    runner = start_agent()
    rrun(runner, "--keep", 0, ATTEMPT)
    [cached] = runner.state.glob(f"objects/{hashlib.sha256(ATTEMPT.read_bytes()).hexdigest()}-*")
    wait_until(lambda: len(inits(runner)) == 1, "only the standby to be left")
    with open(cached) as leased:
        fcntl.fcntl(leased, fcntl.F_SETSIG, signal.SIGWINCH)
        fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        call = rrun.start(runner, "-v", *options, ATTEMPT)
        wait_until(lambda: fcntl.fcntl(leased, fcntl.F_GETLEASE) != fcntl.F_WRLCK, "the exec")
        [child] = [child for init in inits(runner) for child in children(init)]
        os.kill(child, signal.SIGKILL)
        call.expect("before it had started", "stderr")
    call.finish(0)
