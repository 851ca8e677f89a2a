"""Starting processes, waiting for what they do, and ending those that a scenario leaves."""
import contextlib
import os
import select
import signal
import subprocess
import time
from pathlib import Path

# Only a failing test waits this long, so it can suit the slowest machine.
PATIENCE_S = float(os.environ.get("RRUN_TEST_PATIENCE", 60))


def wait_until(condition, what="the condition", timeout=PATIENCE_S):
    """Polls until condition() is true, and returns its value."""
    deadline, pause = time.monotonic() + timeout, 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def read_until(fd, wanted, seen):
    """Reads from fd into the bytearray seen until that holds wanted. Returns where it ends."""
    wanted = wanted.encode() if isinstance(wanted, str) else wanted
    deadline = time.monotonic() + PATIENCE_S
    while wanted not in seen:
        ready, _, _ = select.select([fd], [], [], max(deadline - time.monotonic(), 0))
        assert ready, f"waited {PATIENCE_S} s for {wanted!r}, and got {bytes(seen)!r}"
        data = b""
        with contextlib.suppress(OSError):  # a terminal ends with EIO
            data = os.read(fd, 65536)
        assert data, f"the output ended without {wanted!r}: {bytes(seen)!r}"
        seen += data
    return seen.index(wanted) + len(wanted)


class Result:
    """How a process ended. A code below zero is a signal."""

    def __init__(self, command, code, stdout, stderr):
        self.command, self.code, self.stdout, self.stderr = command, code, stdout, stderr
        self.out, self.err = stdout.decode(errors="replace"), stderr.decode(errors="replace")

    def __repr__(self):
        return (f"{' '.join(map(os.fsdecode, self.command))[:2000]}\nended with {self.code}\n"
                f"stdout: {self.out[-4000:]}\nstderr: {self.err[-4000:]}")


class Process(subprocess.Popen):
    """A Popen in its own session, with no input and both outputs piped unless told otherwise."""

    def __init__(self, command, **options):
        self.seen = {"stdout": bytearray(), "stderr": bytearray()}
        defaults = dict(stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                        bufsize=0, start_new_session=True)
        super().__init__(command, **{**defaults, **options})

    def expect(self, wanted, stream="stdout"):
        """Waits until the stream has shown this. Returns all its text so far."""
        read_until(getattr(self, stream).fileno(), wanted, self.seen[stream])
        return self.seen[stream].decode(errors="replace")

    def finish(self, code=0, input=None, timeout=PATIENCE_S):
        """Waits for the end, and checks the exit code unless that is None."""
        if self.stdin and self.stdin.closed:
            self.stdin = None
        try:
            stdout, stderr = self.communicate(input, timeout)
        except subprocess.TimeoutExpired as late:
            self.kill()
            raise AssertionError(f"no end after {timeout} s: "
                                 f"{self._result(late.stdout, late.stderr)}") from None
        result = self._result(stdout, stderr)
        assert code is None or result.code == code, f"expected {code}: {result}"
        return result

    def _result(self, stdout, stderr):
        return Result(self.args, self.returncode, bytes(self.seen["stdout"]) + (stdout or b""),
                      bytes(self.seen["stderr"]) + (stderr or b""))

    def close(self):
        if self.poll() is None:
            os.killpg(self.pid, signal.SIGKILL)
            self.wait()
        for stream in filter(None, (self.stdin, self.stdout, self.stderr)):
            stream.close()


def read_proc(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def _state(pid):
    return read_proc(pid, "stat").rpartition(b") ")[2][:1]


def is_alive(pid):
    """Whether the process exists and is no zombie."""
    return _state(pid) not in (b"", b"Z", b"X")


def thaw(pid):
    """Lets a stopped process go on. Any other may be exiting by itself, and a SIGCONT would cancel
    the stop that LeakSanitizer then waits for while it holds the other threads still."""
    if _state(pid) == b"T":
        os.kill(pid, signal.SIGCONT)


def children(pid):
    try:
        tasks = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(child) for task in tasks
            for child in read_proc(pid, f"task/{task}/children").split()]


def descendants(pid):
    return [each for child in children(pid) for each in (child, *descendants(child))]


def find_processes(word, below=None):
    """The live processes that stem from this pytest, or from below, and have this argument."""
    return [pid for pid in descendants(below or os.getpid())
            if os.fsencode(word) in read_proc(pid, "cmdline").split(b"\0")]


def end_children(chosen):
    """Ends and reaps the chosen children. pytest is a subreaper, so orphans are among them.

    Returns the command lines of those that SIGTERM did not end.
    """
    stubborn = []
    while pids := [pid for pid in children(os.getpid()) if chosen(pid)]:
        for pid in pids:
            thaw(pid)
            os.kill(pid, signal.SIGTERM)
        for pid in pids:
            with open(os.pidfd_open(pid)) as ended:
                if not select.select([ended], [], [], PATIENCE_S / 4)[0]:
                    stubborn.append(read_proc(pid, "cmdline"))
                    os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    return stubborn


def is_ours(pid):
    """Whether this is rrun, a keeper, an agent or one of an agent's helpers."""
    return os.path.basename(read_proc(pid, "cmdline").split(b"\0")[0]).startswith(b"rrun")
