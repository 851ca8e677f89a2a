"""System calls that Python lacks, for namespaces and mounts."""
import ctypes
import os
import re
import struct
from pathlib import Path

CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWNET = 0x20000, 0x10000000, 0x40000000
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
IS_ROOT = os.geteuid() == 0
VERSION = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))

_libc = ctypes.CDLL(None, use_errno=True)


def call(name, *arguments):
    if (result := getattr(_libc, name)(*arguments)) < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}{arguments}: {os.strerror(code)}")
    return result


def mount(source, target, kind="", flags=0, options=""):
    call("mount", os.fsencode(source), os.fsencode(target), kind.encode(), ctypes.c_ulong(flags),
         options.encode())


def mount_tmpfs(target, options="mode=0755"):
    mount("tmpfs", target, "tmpfs", options=options)


def bind(source, target):
    """Shows source at target, which is made if it is missing."""
    target = Path(target)
    if os.path.isdir(source):
        target.mkdir(parents=True, exist_ok=True)
    elif not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.touch()
    mount(source, target, flags=MS_BIND | MS_REC)


def enter_mount_namespace():
    """Gives this process mounts of its own. An ordinary user needs a user namespace for that."""
    uid, gid = os.geteuid(), os.getegid()
    call("unshare", CLONE_NEWNS | (0 if IS_ROOT else CLONE_NEWUSER))
    if not IS_ROOT:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    mount("none", "/", flags=MS_REC | MS_PRIVATE)


def become(uid, groups=()):
    os.setgroups(groups)
    os.setresgid(uid, uid, uid)
    os.setresuid(uid, uid, uid)


def deny_calls(*names):
    """Makes them fail with EPERM from now on, as a container's seccomp profile does."""
    resolve = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name
    load_number, equals, give, denied, allowed = 0x20, 0x15, 0x06, 0x50001, 0x7fff0000
    steps = [(load_number, 0, 0, 0)]
    for name in names:
        steps += [(equals, 0, 1, resolve(name.encode())), (give, 0, 0, denied)]
    steps.append((give, 0, 0, allowed))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    no_new_privileges, set_seccomp, by_filter = 38, 22, 2
    call("prctl", no_new_privileges, 1, 0, 0, 0)
    call("prctl", set_seccomp, by_filter, struct.pack("HP", len(steps), ctypes.addressof(code)))
