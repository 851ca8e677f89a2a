"""What one row is measured on. All of it goes when the row ends."""
import contextlib
import secrets
import subprocess
import sys
import tempfile
from functools import cached_property
from pathlib import Path

from harness import Agent, Rrun, wait_until
from harness.build import compile_c
from harness.lab import Lab
from sshd import USER, Sshd


class Bed:
    def __init__(self, stack, scale):
        self.stack, self.scale = stack, scale
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rrun-bench-")))
        self.lab = self._own(Lab())
        self.user = self.new_user()

    def _own(self, thing):
        return self.stack.enter_context(contextlib.closing(thing))

    def scaled(self, count, least=1):
        return max(round(count * self.scale), least)

    def rounds(self, count):
        return max(round(count * self.scale ** 0.5), 1)

    def new_user(self):
        user = Rrun(self.lab, self.folder)
        self.stack.callback(user.remove_home)
        return self._own(user)

    def agent(self, slots=2, **keys):
        return self._own(Agent(self.lab, slots=slots, **keys)).start()

    def tls(self, port):
        """rrun's options for an agent, or for a relay to one."""
        return ["-H", f"tls://127.0.0.1:{port}", "--identity", self.lab.user()]

    def relay(self, port, round_trip_ms=0, mbit=10_000, counts=None):
        script = Path(__file__).with_name("relay.py")
        return int(self.user.start_tool(sys.executable, script, *map(str, (
            port, round_trip_ms, mbit, *([counts] if counts else []))), stderr=None).expect("\n"))

    @cached_property
    def sshd(self):
        return self._own(Sshd(self.lab.new_folder("sshd-")))

    def ssh(self, port=None):
        """The system's ssh, up to the host's name, for the sshd or a relay to it."""
        return ["ssh", "-F", self.sshd.ssh_config, "-i", self.sshd.key, "-l", USER,
                "-p", port or self.sshd.port, "-oHostName=127.0.0.1", "-oCheckHostIP=no",
                f"-oHostKeyAlias={self.sshd.name}", f"-oUserKnownHostsFile={self.sshd.known_hosts}"]

    def ssh_master(self):
        """The same, through a connection that stays open."""
        socket = self.folder / "master"
        self.user.start_tool(*map(str, self.ssh()), "-MNS", socket, "runner")
        wait_until(socket.exists, "ssh's master connection")
        return [*self.ssh(), "-S", socket]

    def runner_folder(self):
        """A path that the sshd's user can make, and that is not there yet."""
        return self.sshd.home / secrets.token_hex(4)

    @cached_property
    def trivial(self):
        return compile_c("int main(void) { return 0; }", self.folder / "trivial")

    def run(self, *command, user=None):
        """Runs a command, which must succeed, with its stdout dropped."""
        user = user or self.user
        with tempfile.TemporaryFile() as errors:
            code = subprocess.call(list(map(str, command)), cwd=user.cwd, env=user.env,
                                   stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
                                   stderr=errors)
            errors.seek(0)
            assert code == 0, \
                f"{command} ended with {code}: {errors.read()[-2000:].decode(errors='replace')}"
