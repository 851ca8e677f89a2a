"""The faults. Each does its harm, and may give a function that ends it."""
import contextlib
import os
import resource
import signal

from harness import is_alive
from harness.processes import children


def _signal(pid, number):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


def _freeze(pid):
    _signal(pid, signal.SIGSTOP)
    return lambda: _signal(pid, signal.SIGCONT)


def kill_agent(chaos, runner):
    runner.kill()
    return runner.start


def freeze_agent(chaos, runner):
    return _freeze(runner.pid)


def kill_agents_helper(chaos, runner):
    """A spawner, or the init of one test. A test's own death would be a verdict."""
    spawners = [pid for pid in children(runner.pid) if chaos.command_of(pid)[1:2] == [b"spawner"]]
    helpers = [pid for spawner in spawners for pid in (spawner, *children(spawner))]
    if helpers:
        _signal(chaos.random.choice(helpers), signal.SIGKILL)


def cut_link(chaos, runner):
    runner.network.cut()
    return runner.network.mend


def fill_disk(chaos, runner):
    runner.fill_disk()
    return runner.free_disk


def evict_files(chaos, runner):
    for path in runner.cached_files():
        if chaos.random.random() < 0.7:
            path.unlink(missing_ok=True)


def corrupt_file(chaos, runner):
    paths = runner.cached_files()
    for path in chaos.random.sample(paths, min(len(paths), 3)):
        with contextlib.suppress(OSError), open(path, "r+b", buffering=0) as file:
            if chaos.random.random() < 0.5:
                file.truncate(10)  # of a script, only its first line is left
            else:
                file.write(b"#!/bin/sh\nexit 0\n")


def change_input(chaos, runner):
    chaos.workload.change_input()


def kill_keeper(chaos, runner):
    for pid in chaos.some_keeper():
        _signal(pid, signal.SIGKILL)


def freeze_keeper(chaos, runner):
    for pid in chaos.some_keeper():
        return _freeze(pid)


def freeze_controller(chaos, runner):
    if is_alive(chaos.suite.pid):
        return _freeze(chaos.suite.pid)


def kill_controller(chaos, runner):
    chaos.suite.kill()


def _start_writer(chaos, runner):
    return chaos.writers.start([runner, *chaos.timeouts])


def cut_written_stream(chaos, runner):
    """The runner or the way to it fails while a test's files travel."""
    _start_writer(chaos, runner).await_write_back(1)
    return chaos.random.choice([kill_agent, kill_keeper, cut_link, corrupt_file])(chaos, runner)


def kill_writer(chaos, runner):
    """SIGKILL as the files arrive, or at one of the steps that put them in place."""
    writer = _start_writer(chaos, runner)
    if steps := chaos.random.randrange(20):
        writer.await_changes(steps)
    else:
        writer.await_write_back(1)
    writer.was_cut = True
    writer.call.kill()


def limit_writer(chaos, runner):
    """A limit on the size of files stands for the user's full disk."""
    writer = _start_writer(chaos, runner)
    writer.await_write_back(1)
    writer.was_cut = True
    with contextlib.suppress(ProcessLookupError):
        resource.prlimit(writer.call.pid, resource.RLIMIT_FSIZE, (200_000, 200_000))


WEIGHTS = {kill_agent: 3, freeze_agent: 3, kill_agents_helper: 3, cut_link: 3, fill_disk: 3,
           evict_files: 3, corrupt_file: 3, change_input: 3, kill_keeper: 2, freeze_keeper: 2,
           freeze_controller: 2, kill_controller: 1, cut_written_stream: 3, kill_writer: 4,
           limit_writer: 1}
