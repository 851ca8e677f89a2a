"""A private OpenSSH server, with one user who cannot see the controller's files."""
import os
import shutil
import stat
import subprocess
from pathlib import Path

from harness import Process, linux, wait_until
from harness.agents import UNPRIVILEGED_UID
from servers import UNPACKED, end_with_parent, enter_own_machine, find_server, free_port

USER = "tester"


def make_key(path, kind="ed25519", passphrase=""):
    """A new key pair. Returns the public key as 'TYPE BASE64'."""
    size = ["-b", "2048"] if kind == "rsa" else []
    subprocess.run(["ssh-keygen", "-q", "-t", kind, *size, "-a", "1", "-N", passphrase, "-C", "",
                    "-f", path], check=True)
    return public_key(path)


def public_key(path):
    return Path(f"{path}.pub").read_text().strip()


class Sshd:
    """The folder must lie outside /tmp and the checkout.

    config: more lines for sshd_config, which win over the usual ones; or a function of the
        server that gives them.
    prepare: a function that is called with the server in its mount namespace, before it starts.
    """

    def __init__(self, folder, config="", host_keys=("ed25519", "ecdsa"), prepare=None):
        self.folder, self.prepare, self.port = folder, prepare, free_port()
        self.uid = UNPRIVILEGED_UID if linux.IS_ROOT else os.geteuid()
        self.home, self.key = folder / "home", folder / "id"
        self.known_hosts, self.ssh_config = folder / "known_hosts", folder / "ssh_config"
        self.name = f"[127.0.0.1]:{self.port}"
        self.address = f"{USER}@127.0.0.1:{self.port}"
        self.home.mkdir()
        self.host_keys = {kind: make_key(folder / f"host_{kind}", kind) for kind in host_keys}
        self.known_hosts.write_text(f"{self.name} {self.host_keys[host_keys[0]]}\n")
        self.ssh_config.write_text("")
        self.authorize(make_key(self.key))
        self.set_account()
        config = config(self) if callable(config) else config
        shutil.copy(find_server("sshd"), folder)
        for helper, keyword in (("sshd-session", "SshdSessionPath"), ("sshd-auth", "SshdAuthPath")):
            for path in UNPACKED.glob(f"usr/lib/openssh/{helper}"):  # from OpenSSH 9.8 on
                config += f"\n{keyword} {shutil.copy(path, folder)}"
        (folder / "sshd_config").write_text(
            f"{config}\nListenAddress 127.0.0.1:{self.port}\nPidFile none\nUsePAM no\n"
            f"StrictModes no\nAuthorizedKeysFile {folder}/authorized_keys\n"
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\n"
            + "".join(f"HostKey {folder}/host_{kind}\n" for kind in host_keys))
        for path in (self.home, *folder.glob("host_*")):
            os.chown(path, self.uid, -1)
        with open(folder / "log", "wb") as log:
            self.process = Process([folder / "sshd", "-D", "-e", "-f", folder / "sshd_config"],
                                   env={}, cwd="/", stderr=log, preexec_fn=self._enter)
        wait_until(lambda: "listening" in self.log or self.process.poll() is not None, "sshd")
        assert self.process.poll() is None, self.log

    def _enter(self):
        enter_own_machine(self.folder)
        linux.bind(self.folder / "passwd", "/etc/passwd")
        if linux.IS_ROOT and os.path.exists("/dev/fuse"):  # which the machine may keep for root
            os.mknod("/dev/shm/fuse", stat.S_IFCHR | 0o600, os.stat("/dev/fuse").st_rdev)
            os.chown("/dev/shm/fuse", self.uid, -1)
            linux.bind("/dev/shm/fuse", "/dev/fuse")
        if self.prepare:
            self.prepare(self)
        if self.uid != os.geteuid():
            linux.become(self.uid)
        end_with_parent()

    def set_account(self, shell="/bin/sh", password_hash="*"):
        gid = self.uid if linux.IS_ROOT else os.getegid()
        (self.folder / "passwd").write_text(
            f"root:*:0:0::/root:/bin/sh\n"
            f"{USER}:{password_hash}:{self.uid}:{gid}::{self.home}:{shell}\n")

    def authorize(self, line):
        with open(self.folder / "authorized_keys", "a") as keys:
            keys.write(f"{line}\n")

    def options(self, client=None, **changes):
        """rrun's options for this server. A keyword replaces one, or with None leaves it out."""
        values = {"host": self.address, "ssh_key": self.key, "known_hosts": self.known_hosts,
                  "ssh_config": self.ssh_config, "ssh_client": client, **changes}
        return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()
                if value is not None]

    def path(self, inner):
        """Where the controller finds one of the server's files."""
        return Path(f"/proc/{self.process.pid}/root{inner}")

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    @property
    def logins(self):
        return self.log.count("Accepted ")

    def close(self):
        self.process.close()
