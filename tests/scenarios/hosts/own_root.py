"""A machine whose root is nobody on the real one, so that nothing run as that root can change it.

It is a user namespace with its own /etc, /dev and /usr/local/bin. Its sudo is a stand-in that does
become that root, and its user.max_user_namespaces is the kernel's own for the namespace.
"""
import os
import shutil
import stat
from pathlib import Path

from harness import linux, write
from harness.agents import SHARED_NODES, UNPRIVILEGED_UID

OUTER_ROOT, RENDER_GID = 62000, 62001
TOOLS = Path("/usr/local/bin")
SUDO = """[ "$1" != -n ] || shift
id=0; [ "$1" != -u ] || { id=$(id -u "$2"); shift 2; }
exec become --reuid $id --regid $id --clear-groups env SUDO_USER=tester "$@"
"""


def stand_in(name, text):
    write(TOOLS / name, f"#!/bin/sh\n{text}\n", 0o755)


def make_node(path, device, mode, gid=OUTER_ROOT):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    os.mknod(path, stat.S_IFCHR, device)
    os.chown(path, OUTER_ROOT, gid)
    os.chmod(path, mode)


def _make_folders(etc):
    outer = f"/proc/self/fd/{os.open('/dev', os.O_PATH)}"
    linux.mount_tmpfs("/dev")
    for name in SHARED_NODES:
        if os.path.exists(f"{outer}/{name}"):
            linux.bind(f"{outer}/{name}", f"/dev/{name}")
    os.mkdir("/dev/shm")
    if os.path.exists(f"{outer}/fuse"):
        make_node("/dev/fuse", os.stat(f"{outer}/fuse").st_rdev, 0o600)
    for folder in ("sysctl.d", "apparmor.d", "udev/rules.d"):
        (etc / folder).mkdir(parents=True, exist_ok=True)
    uid = UNPRIVILEGED_UID
    write(etc / "passwd", f"root:*:0:0::/root:/bin/sh\ntester:*:{uid}:{uid}::{etc.parent}/home:"
                          "/bin/sh\n")
    write(etc / "group", f"root:x:0:\ntester:x:{uid}:\nrender:x:{RENDER_GID}:\n")
    for path in (etc, *etc.rglob("*")):
        os.chown(path, OUTER_ROOT, OUTER_ROOT)
    linux.bind(etc, "/etc")
    if not os.path.ismount(TOOLS):
        linux.mount_tmpfs(TOOLS)
    os.chown(shutil.copy("/usr/bin/setpriv", TOOLS / "become"), OUTER_ROOT, OUTER_ROOT)
    os.chmod(TOOLS / "become", 0o4755)
    stand_in("sudo", SUDO)


def _enter_user_namespace():
    ids = f"0 {OUTER_ROOT} 1\n" + "".join(
        f"{each} {each} 1\n" for each in (UNPRIVILEGED_UID, RENDER_GID, 65534))
    entered, tell = os.pipe()
    if (helper := os.fork()) == 0:
        try:
            os.read(entered, 1)
            for name in ("uid_map", "gid_map"):
                Path(f"/proc/{os.getppid()}/{name}").write_text(ids)
        finally:
            os._exit(0)
    linux.call("unshare", linux.CLONE_NEWUSER)
    os.write(tell, b".")
    os.waitpid(helper, 0)
    linux.become(0)


def enter(folder, locked=True, prepare=lambda: None):
    """For real root, in a mount namespace of its own. `folder`/etc becomes /etc."""
    _make_folders(folder / "etc")
    prepare()
    _enter_user_namespace()
    if locked:
        Path("/proc/sys/user/max_user_namespaces").write_text("0")
