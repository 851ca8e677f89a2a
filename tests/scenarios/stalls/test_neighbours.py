"""One user's disk work or slow link never holds another user's test up.

The work is held at a gate, which stands for a file or a tree of any size.
"""
import contextlib
import hashlib
import os
import sys
from subprocess import PIPE

import pytest

from disk_gate import OPEN, READ, DiskGate, mount_state
from harness import SOURCE, descendants, wait_until, write
from harness.processes import read_proc

pytestmark = pytest.mark.root

# More than a pipe holds, so the test cannot end unless the agent reads.
OUTPUT_BYTES = 600_000
PRINT = f"head -c {OUTPUT_BYTES} /dev/zero; echo end"


class Neighbour:
    """A second user of an agent that has a gate."""

    def __init__(self, runner, gate, user):
        self.runner, self.gate, self.user = runner, gate, user
        self.options = [runner, "--identity", user.lab.user("bob")]

    def run(self, script):
        return self.user(*self.options, "sh", "-c", script).out

    @contextlib.contextmanager
    def goes_on(self, action, pattern, after=0, can_start=False):
        """Holds the work that the body starts, and sees that a running test's output still flows.

        With can_start, a whole new test must also run meanwhile. That is asked where the held step
        is a single long one, and not where it is one of many short ones that take turns.
        """
        call = self.user.start(*self.options, "sh", "-c", f"echo up; read go; {PRINT}", stdin=PIPE)
        call.expect("up\n")
        self.gate.hold_next(action, pattern, after)
        yield
        self.gate.wait()
        call.stdin.write(b"go\n")
        call.expect("end\n")
        if can_start:
            assert len(self.run(PRINT)) == OUTPUT_BYTES + len("end\n")
        self.gate.release()
        assert call.finish(0).stdout == b"up\n" + bytes(OUTPUT_BYTES) + b"end\n"


@pytest.fixture
def start_lab(start_agent, new_user, tmp_path_factory):
    """Gives an agent, and a Neighbour on it."""
    with contextlib.ExitStack() as stack:
        def start(disk="4g", **keys):
            runner = start_agent(slots=3, prepare=mount_state(disk), **keys)
            gate = stack.enter_context(contextlib.closing(DiskGate(runner)))
            return runner, Neighbour(runner, gate, new_user(tmp_path_factory.mktemp("bob")))
        yield start


def write_input(folder, size=20_000_000):
    content = os.urandom(size)
    write(folder / "input", content)
    return hashlib.sha256(content).hexdigest()


def write_tree(folder, count, size=100):
    for number in range(count):
        write(folder / f"tree/branch{number % 10}/{number}", os.urandom(size))


def test_while_a_touched_input_is_copied(rrun, start_lab, tmp_path):
    runner, neighbour = start_lab()
    digest = write_input(tmp_path)
    rrun(runner, "sha256sum", "input")
    os.utime(tmp_path / "input", (1, 1))
    with neighbour.goes_on(READ, digest, can_start=True):
        call = rrun.start(runner, "sha256sum", "input")
    assert call.finish(0).out.startswith(digest)


def test_while_many_files_arrive(rrun, start_lab, tmp_path):
    runner, neighbour = start_lab()
    write_tree(tmp_path, 400)
    with neighbour.goes_on(OPEN, "", after=200):
        call = rrun.start(runner, "--send", "tree", "sh", "-c", "cat tree/*/* | wc -c")
    assert call.finish(0).out == "40000\n"


def test_while_a_failed_test_with_many_files_is_recorded(rrun, start_lab, tmp_path):
    runner, neighbour = start_lab()
    write_tree(tmp_path, 400)
    with neighbour.goes_on(OPEN, "/state/records/."):
        call = rrun.start(runner, "--send", "tree", "sh", "-c", "exit 3")
    call.finish(3)


def test_while_a_file_that_was_opened_for_writing_is_compared(rrun, start_lab, tmp_path):
    runner, neighbour = start_lab(scratch_on_disk="yes")
    write_input(tmp_path)
    before = (tmp_path / "input").stat()
    with neighbour.goes_on(READ, "/input$", can_start=True):
        call = rrun.start(runner, "--send", "input", "sh", "-c", ": >>input")
    call.finish(0)
    assert (tmp_path / "input").stat().st_ino == before.st_ino, "an unchanged file came back"


@pytest.mark.parametrize("listed", ["/objects$", "/branch3$"], ids=["files", "trees"])
def test_while_the_cache_evicts(rrun, start_lab, tmp_path, listed):
    runner, neighbour = start_lab(cache_size="8M")
    write_tree(tmp_path, 100, size=50_000)
    rrun(runner, "--send", "tree", "true")
    write_tree(tmp_path, 100, size=50_000)
    with neighbour.goes_on(READ, listed):
        call = rrun.start(runner, "--send", "tree", "true")
    call.finish(0)
    wait_until(lambda: neighbour.gate.used_bytes() < 8 * 2 ** 20, "the eviction")


@pytest.mark.parametrize("level", ["full", "off"])
def test_while_scratch_space_is_removed(rrun, start_lab, level):
    runner, neighbour = start_lab(scratch_on_disk="yes", allow="off")
    with neighbour.goes_on(READ, "/litter$", can_start=True):
        call = rrun.start(runner, "--sandbox", level, "--discard", "sh", "-c",
                          'mkdir "$TMPDIR/litter"')
    call.finish(0)


def test_on_a_nearly_full_disk_a_test_waits_for_the_room_of_the_last(rrun, start_lab):
    runner, neighbour = start_lab(disk="20m", scratch_on_disk="yes")
    fill = 'mkdir "$TMPDIR/litter"; head -c 15M /dev/zero >"$TMPDIR/litter/big"'
    neighbour.gate.hold_next(READ, "/litter$")
    rrun(runner, "--discard", "sh", "-c", fill)
    neighbour.gate.wait()
    call = rrun.start(runner, "--discard", "sh", "-c", fill)

    def an_init_reads_a_pipe():
        """Or the call has ended, which is the failure."""
        return call.poll() is not None or any(
            b"pipe_read" in read_proc(pid, "wchan") for pid in descendants(runner.pid))

    wait_until(an_init_reads_a_pipe, "the sandbox to wait")
    neighbour.gate.release()
    call.finish(0)


def test_a_slow_upload_does_not_hold_up_another_user_of_the_file(rrun, start_lab, tmp_path):
    runner, neighbour = start_lab()
    digest = write_input(tmp_path, 40_000_000)
    os.link(tmp_path / "input", neighbour.user.cwd / "input")
    # At 1 Mbit/s the upload would take over five minutes.
    relay = rrun.start_tool(sys.executable, SOURCE / "tests/bench/relay.py", str(runner.port), "0",
                            "1")
    port = int(relay.expect("\n"))
    rrun.start("-H", f"tls://127.0.0.1:{port}", "--identity", rrun.lab.user(), "--keep", 0,
               "sha256sum", "input")
    wait_until(lambda: neighbour.gate.used_bytes() > 100_000, "the upload to begin")
    assert neighbour.user(*neighbour.options, "sha256sum", "input").out.startswith(digest)


def test_a_job_is_recorded_though_its_caller_left_during_that_work(rrun, start_lab):
    runner, neighbour = start_lab()
    call = rrun.start(runner, "--keep=0", "sh", "-c", "echo up; read go; exit 3", stdin=PIPE)
    call.expect("up\n")
    neighbour.gate.hold_next(OPEN, r"/trees/\d+$")
    call.stdin.write(b"go\n")
    neighbour.gate.wait()
    call.close()
    assert neighbour.run("echo later") == "later\n"  # so the agent has seen the hang-up
    neighbour.gate.release()
    wait_until(lambda: os.listdir(f"{neighbour.gate.state}/records/failed"), "the record")
