"""Rows about sending files, beside rsync."""
import os
import shlex
import shutil
from pathlib import Path

from .relinks import nearby, relink
from .table import beside, take_turns, timed

FILE_MAX_BYTES = 1_000_000


def copy_binaries(bed):
    """Fills tree/ with this machine's own programs and libraries. Gives its description."""
    wanted, size, inodes = bed.scaled(200_000_000), 0, set()
    for path in sorted([*Path("/usr/bin").iterdir(), *Path("/usr/lib").rglob("*")]):
        if size >= wanted:
            break
        info = path.lstat()
        if path.is_symlink() or not path.is_file() or info.st_size > FILE_MAX_BYTES \
                or info.st_ino in inodes or not os.access(path, os.R_OK):
            continue
        with open(path, "rb") as file:
            if file.read(4) != b"\x7fELF":
                continue
        copy = bed.folder / "tree" / path.relative_to("/usr")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, copy)
        size += info.st_size
        inodes.add(info.st_ino)
    return f"{size / 1e6:.0f} MB in {len(inodes):,} binaries"


def rsync(bed, flags, target, port=None):
    return ["rsync", flags, "-e", shlex.join(map(str, bed.ssh(port))), "tree/", f"runner:{target}"]


def measure_cold(bed, rounds, link, link_name):
    tree, ssh_port = copy_binaries(bed), link(bed.sshd.port)

    def ours():
        """With a new user and a new agent, nothing is hashed, cached or connected yet."""
        runner, user = bed.agent(), bed.new_user()
        command = ["rrun", *bed.tls(link(runner.port)), "--send", "tree", bed.trivial]
        os.sync()
        seconds = timed(bed.run, *command, user=user)()
        runner.stop()
        return seconds

    def peer(flags):
        def contender():
            os.sync()
            return timed(bed.run, *rsync(bed, flags, bed.runner_folder(), ssh_port))()
        return contender

    figure, *peers = take_turns(bed.rounds(rounds), ours, peer("-a"), peer("-az"), warm_up=False)
    worse, better = sorted(zip(("rsync -a", "rsync -az"), peers), key=lambda pair: -pair[1].median)
    yield beside(f"{tree}, cold, {link_name}", figure, *better, 1)
    yield beside("The same", figure, *worse)


def cold(bed):
    """200 MB of binaries to an empty cache, on loopback"""
    return measure_cold(bed, 5, lambda port: port, "on loopback")


def slow(bed):
    """the same at 100 Mbit/s"""
    return measure_cold(bed, 3, lambda port: bed.relay(port, mbit=100), "at 100 Mbit/s")


def unchanged(bed):
    """the same tree when the runner has it"""
    tree = copy_binaries(bed)
    ours, peer = take_turns(
        bed.rounds(20),
        timed(bed.run, "rrun", *bed.tls(bed.agent().port), "--send", "tree", bed.trivial),
        timed(bed.run, *rsync(bed, "-a", bed.runner_folder())))
    yield beside(f"{tree}, unchanged", ours, "rsync -a on a new connection", peer, 0.2)


ROWS = [cold, slow, unchanged, relink, nearby]
