"""A home folder that cannot hold an overlay's upper layer. Another overlay stands in for NFS, and
scratch-on-disk for a kernel before 6.6."""
import os
import shutil
from pathlib import Path
from subprocess import PIPE

import pytest

from harness import linux, wait_until, write

pytestmark = pytest.mark.root


def mount_overlay(target, layers, uid):
    for name in ("lower", "upper", "work"):
        (layers / name).mkdir(parents=True)
    os.chown(layers / "upper", uid, -1)
    linux.mount("overlay", target, "overlay", options=",".join(
        f"{name}dir={layers / name}" for name in ("lower", "upper", "work")))


def start_host(start_sshd, disk_at):
    """Of the temporary folders, only `disk_at` has room."""
    def prepare(server):
        mount_overlay(server.home, server.folder / "layers", server.uid)
        disk = server.folder / "disk"
        disk.mkdir()
        os.chown(disk, server.uid, -1)
        linux.mount_tmpfs("/etc")
        linux.bind(server.folder / "passwd", "/etc/passwd")
        write(Path("/etc/rrun/agent.conf"), "[agent]\nscratch-on-disk = yes\n")
        for top in ("/var/tmp", "/tmp"):
            if top == disk_at:
                linux.bind(disk, f"{top}/rrun-{server.uid}")
                disk.chmod(0o700)
            else:
                os.mkdir(f"{top}/rrun-{server.uid}")
                linux.mount_tmpfs(f"{top}/rrun-{server.uid}", f"size=1m,mode=700,uid={server.uid}")

    return start_sshd(has_agent=True, prepare=prepare)


@pytest.mark.parametrize("disk_at", ["/var/tmp", "/tmp"])
def test_scratch_space_moves_to_a_temporary_folder(rrun, start_sshd, tmp_path, disk_at):
    host = start_host(start_sshd, disk_at)
    write(tmp_path / "old/in.txt", "sent\n")
    script = "cat old/in.txt >out.txt && rm -r old && mkdir old && echo made && read go"
    test = rrun.start(*host.options(), "--send=old", "sh", "-c", script, stdin=PIPE)
    test.expect("made")
    assert list((host.folder / "disk/scratch").glob("*/*/upper/**/out.txt"))
    test.finish(0, b"\n")
    assert (tmp_path / "out.txt").read_text() == "sent\n" and os.listdir(tmp_path / "old") == []
    assert host.path(host.home / ".cache/rrun/agent/objects").is_dir()


def test_an_agent_whose_scratch_space_is_cleaned_away_is_replaced(rrun, start_sshd):
    host = start_host(start_sshd, "/var/tmp")
    scratch = host.folder / "disk/scratch"
    rrun(*host.options(), "true")
    wait_until(lambda: shutil.rmtree(scratch, ignore_errors=True) or not scratch.exists(),
               "the scratch space to be gone")
    assert rrun(*host.options(), "echo", "ran").out == "ran\n"


def test_with_no_fit_folder_the_cause_is_named(rrun, start_sshd):
    host = start_host(start_sshd, None)
    said = rrun(*host.options(), "true", code=125).err
    assert f"{host.home}/.cache/rrun/agent cannot hold an overlay" in said
    assert "--state" in said and "5.14" not in said
