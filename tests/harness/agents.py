"""TLS agents that, like real runners, cannot see the controller's files."""
import os
import shutil
import signal
import stat
import textwrap
from pathlib import Path

from . import linux
from .build import BUILD, SOURCE
from .network import Network
from .processes import PATIENCE_S, Process, thaw

UNPRIVILEGED_UID = 61000
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
SHARED_NODES = ["null", "zero", "full", "random", "urandom", "tty", "pts"]


def hide_controller_files():
    """Enters a mount namespace with an empty /tmp, checkout and build. For a preexec_fn."""
    linux.enter_mount_namespace()
    linux.mount_tmpfs("/tmp", "mode=1777")
    for folder in (SOURCE, BUILD):
        if folder.exists():
            linux.mount_tmpfs(folder)


def _ini_section(title, keys):
    lines = [f"{key.replace('_', '-')} = {value}\n" for key, value in keys.items()]
    return f"[{title}]\n{''.join(lines)}"


class Device:
    """A stand-in GPU, with a node that acts like /dev/null. Keys go to its [device] section."""

    def __init__(self, id, mode=0o666, group=0, **keys):
        self.id, self.mode, self.group, self.node = id, mode, group, f"/dev/standin/{id}"
        self.keys = {"nodes": self.node, **keys}

    def make_node(self):
        os.makedirs(os.path.dirname(self.node), exist_ok=True)
        os.mknod(self.node, stat.S_IFCHR, os.makedev(1, 3))
        os.chown(self.node, 0, self.group)
        os.chmod(self.node, self.mode)


class Agent:
    """One 'rrun-agent serve'. Keywords beyond those named go to the [agent] section.

    root: run as root and not as an unprivileged user, who is in the given groups.
    devices: Device objects, or just their ids.
    config: more text for the config file.
    network: give it a network namespace, which is then self.network.
    fuse: whether it has a /dev/fuse.
    ptrace: whether it may use that. With neither, it has no files on demand.
    prepare: a function that is called with the agent in its mount namespace, just before it starts.
    """

    def __init__(self, lab, root=False, groups=(), devices=(), config="", network=False, fuse=True,
                 ptrace=True, identity=None, prepare=None, env=(), **keys):
        self.lab, self.groups, self.fuse, self.prepare = lab, groups, fuse, prepare
        self.ptrace = ptrace
        self.uid = UNPRIVILEGED_UID if linux.IS_ROOT and not root else os.geteuid()
        self.devices = [Device(each) if isinstance(each, str) else each for each in devices]
        self.network = Network() if network else None
        self.address, self.port = self.network.address if network else "127.0.0.1", 0
        self.process = None

        self.folder = lab.new_folder("runner-")
        self.state, self.config = self.folder / "state", self.folder / "agent.conf"
        self.identity = Path(shutil.copy(identity or lab.runner(), self.folder / "identity.pem"))
        self.env = {"PATH": SYSTEM_PATH, "HOME": str(self.folder), **dict(env)}
        if not ptrace:
            self.env["LSAN_OPTIONS"] = "detect_leaks=0"  # its search needs ptrace
        self.config.write_text(
            _ini_section("agent", {"slots": 2, "discover": "no", **keys})
            + "".join(_ini_section(f"device {each.id}", each.keys) for each in self.devices)
            + textwrap.dedent(config))
        for path in (self.folder, self.identity):
            os.chown(path, self.uid, -1)

    @property
    def url(self):
        return f"tls://{self.address}:{self.port}"

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def _make_dev(self):
        outer = f"/proc/self/fd/{os.open('/dev', os.O_PATH)}"
        linux.mount_tmpfs("/dev")
        for name in SHARED_NODES:
            if os.path.exists(f"{outer}/{name}"):
                linux.bind(f"{outer}/{name}", f"/dev/{name}")
        if self.fuse and os.path.exists(f"{outer}/fuse"):
            self._make_fuse_node(f"{outer}/fuse")
        os.symlink("pts/ptmx", "/dev/ptmx")
        os.symlink("/proc/self/fd", "/dev/fd")
        os.mkdir("/dev/shm")
        os.chmod("/dev/shm", 0o1777)
        for device in self.devices:
            device.make_node()

    def _make_fuse_node(self, machine_node):
        """The node is the agent's own, so a root agent's is closed to everyone else."""
        if not linux.IS_ROOT:
            return linux.bind(machine_node, "/dev/fuse")
        os.mknod("/dev/fuse", stat.S_IFCHR | 0o600, os.stat(machine_node).st_rdev)
        os.chown("/dev/fuse", self.uid, -1)

    def _enter_runner(self):
        os.umask(0o022)
        if self.network:
            self.network.enter()
        hide_controller_files()
        self._make_dev()
        if self.prepare:
            self.prepare(self)
        if self.uid != os.geteuid():
            linux.become(self.uid, self.groups)
        if not self.ptrace:
            linux.deny_calls("ptrace")
        linux.call("prctl", linux.PR_SET_PDEATHSIG, int(signal.SIGKILL))

    def start(self):
        """Starts it, or starts it again on the same port, and waits until it listens."""
        with open(self.folder / "log", "ab") as log:
            self.process = Process(
                [self.lab.agent_program, "serve", "--listen", f"{self.address}:{self.port}",
                 "--identity", self.identity, "--state", self.state, "--config", self.config],
                env=self.env, cwd=self.folder, stderr=log, preexec_fn=self._enter_runner)
        self.lab.agent_pids.add(self.pid)
        try:
            self.port = int(self.process.expect("\n").rpartition(":")[2])
        except AssertionError as failure:
            raise AssertionError(f"the agent did not start: {failure}\n{self.log}") from None
        return self

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        self.process.close()
        self.process = None

    def stop(self):
        """Ends it and its tests at once. It must exit with 0."""
        process, self.process = self.process, None
        try:
            thaw(process.pid)
            process.send_signal(signal.SIGINT)
            code = process.wait(PATIENCE_S)
        finally:
            process.close()
        assert code == 0, f"the agent ended with {code}:\n{self.log}"

    def close(self):
        try:
            if self.process and self.port:
                self.stop()
        finally:
            if self.network:
                self.network.close()
