"""A real process that SIGKILL does not remove, as when it is stuck in a GPU driver.

    with Unkillable() as stuck:
        run = rrun.start(agent, "--timeout", "1", *stuck.command)
        stuck.hold()
        run.finish(124)     # about eight seconds: the timeout, and the wait after SIGKILL
    # now it goes
"""
import ctypes
import os
import signal
import uuid
from pathlib import Path

from . import linux
from .build import program
from .processes import find_processes, wait_until

PTRACE_CONT, PTRACE_SEIZE, PTRACE_O_TRACEEXIT = 7, 0x4206, 0x40


class Unkillable:
    """Traces a process of the test, and keeps it stopped on its way out."""

    def __init__(self):
        self.command = [program("mishap"), "hangs_with_untraced_child", uuid.uuid4().hex]
        self.pid = None

    def _find(self):
        for pid in find_processes(self.command[-1]):
            if Path(f"/proc/{pid}/comm").read_text() == "untraced\n":
                return pid
        return None

    def _ptrace(self, request, data):
        linux.call("ptrace", request, self.pid, None, ctypes.c_long(data))

    def hold(self):
        """Waits until the command runs. From then on it survives SIGKILL."""
        self.pid = wait_until(self._find, "the test to start")
        self._ptrace(PTRACE_SEIZE, PTRACE_O_TRACEEXIT)

    def release(self):
        if self.pid:
            os.kill(self.pid, signal.SIGKILL)
            while os.WIFSTOPPED(os.waitpid(self.pid, 0)[1]):
                self._ptrace(PTRACE_CONT, 0)
            self.pid = None

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.release()
