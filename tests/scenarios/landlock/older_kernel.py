"""Makes an agent believe that the kernel has an older Landlock, so that it uses no more of it."""
import ctypes
import fcntl
import os
import struct

from harness import linux

CREATE_RULESET, ASK_VERSION = 444, 1
SECCOMP = {"x86_64": 317, "aarch64": 277}[os.uname().machine]
RECEIVE, SEND = 0xc0502100, 0xc0182101


def kernels_version():
    try:
        return linux.call("syscall", CREATE_RULESET, None, 0, ASK_VERSION)
    except OSError:
        return 0


def pretend(version):
    """For an agent's `prepare`. A helper answers the agent's one question, and ends. A version
    below zero is an errno."""
    load, equals, give, notify, allow = 0x20, 0x15, 0x06, 0x7fc00000, 0x7fff0000
    steps = [(load, 0, 0, 0), (equals, 0, 3, CREATE_RULESET), (load, 0, 0, 32),
             (equals, 0, 1, ASK_VERSION), (give, 0, 0, notify), (give, 0, 0, allow)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    no_new_privileges, set_filter, new_listener = 38, 1, 8
    linux.call("prctl", no_new_privileges, 1, 0, 0, 0)
    listener = linux.call("syscall", SECCOMP, set_filter, new_listener,
                          struct.pack("HP", len(steps), ctypes.addressof(code)))
    if os.fork() == 0:
        try:
            os.dup2(listener, 0)
            os.closerange(1, 1 << 20)
            question = fcntl.ioctl(0, RECEIVE - (1 << 32), bytes(80))
            answer = question[:8] + struct.pack("qiI", max(version, 0), min(version, 0), 0)
            fcntl.ioctl(0, SEND - (1 << 32), answer)
        finally:
            os._exit(0)
    os.close(listener)
