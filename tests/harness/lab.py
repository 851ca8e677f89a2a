"""A lab: a CA, its identities, and a folder that runners can see."""
import shutil
import tempfile
from functools import cached_property
from pathlib import Path

from .build import AGENT, RRUN
from .network import runner_addresses
from .processes import Process


class Lab:
    def __init__(self):
        # Runners have a /tmp of their own, but share /var/tmp.
        self.folder = Path(tempfile.mkdtemp(prefix="rrun-lab-", dir="/var/tmp"))
        self.folder.chmod(0o755)
        self.agent_pids = set()

    def _pki(self, *arguments):
        Process([RRUN, "pki", *arguments], env={"HOME": str(self.folder)}, cwd=self.folder).finish()

    @cached_property
    def ca(self):
        self._pki("init", self.folder / "ca")
        return self.folder / "ca"

    def issue(self, name, *options):
        """The identity that 'rrun pki issue' makes with these options, kept under this name."""
        path = self.folder / f"{name}.pem"
        if not path.exists():
            self._pki("issue", self.ca, *options, "-o", path)
        return path

    def user(self, name="alice"):
        return self.issue(name, "--user", name)

    def admin(self, name="admin"):
        return self.issue(name, "--user", name, "--admin")

    def runner(self):
        names = ["localhost", "127.0.0.1", *runner_addresses()]
        return self.issue("runner", *(word for name in names for word in ("--host", name)))

    @cached_property
    def agent_program(self):
        """A copy of rrun-agent that any user on a runner can start."""
        return Path(shutil.copy(AGENT, self.folder))

    def new_folder(self, prefix):
        folder = Path(tempfile.mkdtemp(prefix=prefix, dir=self.folder))
        folder.chmod(0o755)
        return folder

    def close(self):
        # An overlay's work folder has no permissions at all, which stops an ordinary user.
        Process(["chmod", "-R", "u+rwX", self.folder]).finish(None)
        shutil.rmtree(self.folder, ignore_errors=True)
