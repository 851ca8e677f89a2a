"""Agents whose disks are small, and outlive them."""
import os
import shutil
from pathlib import Path

from harness import Agent, Device, Process, descendants, linux

DISK_SIZE = "256m"


class Runner(Agent):
    """Its state is on a tmpfs, in a mount namespace that another process holds open."""

    def __init__(self, lab, root):
        super().__init__(lab, root=root, network=True, slots=3,
                         devices=[Device("gpu0", shares=2), Device("gpu1", shares=1)])
        self.state.mkdir()
        self.holder = Process(["sleep", "infinity"], preexec_fn=self._mount_disk)
        self.disk = Path(f"/proc/{self.holder.pid}/root{self.state}")

    def _mount_disk(self):
        linux.enter_mount_namespace()
        linux.mount_tmpfs(self.state, f"mode=0700,uid={self.uid},size={DISK_SIZE}")

    def _enter_runner(self):
        with open(f"/proc/{self.holder.pid}/ns/mnt") as namespace:
            linux.call("setns", namespace.fileno(), linux.CLONE_NEWNS)
        os.chdir(self.folder)
        super()._enter_runner()

    def fill_disk(self):
        with open(self.disk / "filler", "wb") as filler:
            try:
                os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(self.disk).free)
            except OSError:  # the agent was writing too
                pass

    def free_disk(self):
        (self.disk / "filler").unlink()

    def cached_files(self):
        return sorted(path for path in (self.disk / "objects").iterdir() if "-" in path.name)

    def helpers(self):
        return descendants(self.pid)

    def mount_count(self):
        return len(Path(f"/proc/{self.pid}/mountinfo").read_text().splitlines())

    def close(self):
        try:
            super().close()
        finally:
            self.holder.close()
