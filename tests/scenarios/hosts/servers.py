"""What the private servers share. ./dev unpacks them, since installing would enable services."""
import os
import shutil
import signal
import socket
from pathlib import Path

from harness import SOURCE, linux
from harness.agents import hide_controller_files
from harness.build import SANITIZER_FOLDER

UNPACKED = Path(os.environ.get("RRUN_TEST_SERVERS", SOURCE / "build/servers"))


def find_server(*names):
    """The first of these programs that is unpacked or installed, or None."""
    folders = f"{UNPACKED}/usr/sbin:{UNPACKED}/usr/bin:/usr/sbin:/usr/bin"
    return next(filter(None, (shutil.which(name, path=folders) for name in names)), None)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def enter_own_machine(*shared):
    """Hides the controller's files and every temporary folder, except for those named."""
    hide_controller_files()
    kept = {path: os.open(path, os.O_PATH) for path in (*shared, SANITIZER_FOLDER)
            if path and os.path.exists(path)}
    linux.mount_tmpfs("/var/tmp", "mode=1777")
    linux.mount_tmpfs("/dev/shm", "mode=1777")
    for path, fd in kept.items():
        linux.bind(f"/proc/self/fd/{fd}", path)


def hide_opencl():
    """Each agent with a new cache would spend a while on asking the driver for its version."""
    if os.path.isdir("/etc/OpenCL"):
        linux.mount_tmpfs("/etc/OpenCL")


def end_with_parent():
    linux.call("prctl", linux.PR_SET_PDEATHSIG, int(signal.SIGKILL))
