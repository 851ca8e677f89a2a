"""Holds an agent in the middle of its disk work for as long as a scenario likes.

The agent's state folder is a tmpfs of its own, on which fanotify asks before each open and read.
"""
import ctypes
import errno
import os
import re
import select
import struct
import threading

import pytest

from harness import linux, wait_until

OPEN, READ = 0x10000, 0x20000  # FAN_OPEN_PERM and FAN_ACCESS_PERM. Listing a folder is a read.
FAN_CLOEXEC, FAN_CLASS_CONTENT, FAN_MARK_ADD, FAN_MARK_FILESYSTEM = 1, 4, 1, 0x100
FAN_ONDIR, FAN_ALLOW = 0x40000000, 1
EVENT = struct.Struct("=8xQii")  # of struct fanotify_event_metadata: the mask, fd and pid


def mount_state(size):
    """Gives the `prepare` function of an agent that is to have a gate."""
    def prepare(agent):
        agent.state.mkdir()
        linux.mount_tmpfs(agent.state, f"mode=0777,size={size}")
    return prepare


class DiskGate:
    def __init__(self, agent):
        self.state = f"/proc/{agent.pid}/root{agent.state}"
        self._pid, self._rule, self._held = agent.pid, None, None
        try:
            self._fd = linux.call("fanotify_init", FAN_CLOEXEC | FAN_CLASS_CONTENT,
                                  os.O_RDONLY | os.O_CLOEXEC)
            linux.call("fanotify_mark", self._fd, FAN_MARK_ADD | FAN_MARK_FILESYSTEM,
                       ctypes.c_uint64(OPEN | READ | FAN_ONDIR), -1, os.fsencode(self.state))
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.EINVAL, errno.EPERM):
                raise
            pytest.skip(f"fanotify's permission events cannot be had: {error}")
        self._closing = os.eventfd(0)
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def _allow(self, fd):
        try:
            os.write(self._fd, struct.pack("=iI", fd, FAN_ALLOW))
        except FileNotFoundError:  # the one who asked was killed
            pass
        os.close(fd)

    def _serve(self):
        while self._closing not in select.select([self._fd, self._closing], [], [])[0]:
            for mask, fd, pid in EVENT.iter_unpack(os.read(self._fd, EVENT.size * 64)):
                rule = self._rule
                if pid == self._pid and rule and rule(mask, os.readlink(f"/proc/self/fd/{fd}")):
                    self._rule, self._held = None, fd
                else:
                    self._allow(fd)

    def hold_next(self, action, pattern, after=0):
        """Holds one OPEN or READ of a path that has the pattern, once `after` such have passed."""
        turns = iter(range(after, -1, -1))
        self._rule = lambda mask, path: (mask & action and re.search(pattern, path)
                                         and next(turns) == 0)

    def wait(self):
        wait_until(lambda: self._held is not None, "the agent to reach the gate")

    def release(self):
        held, self._held = self._held, None
        self._allow(held)

    def used_bytes(self):
        space = os.statvfs(self.state)
        return (space.f_blocks - space.f_bfree) * space.f_frsize

    def close(self):
        os.eventfd_write(self._closing, 1)
        self._thread.join()
        if self._held is not None:
            self.release()
        os.close(self._fd)
        os.close(self._closing)
