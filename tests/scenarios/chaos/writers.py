"""Calls that move the user's only copies about, large ones too, and append to one shared log."""
import collections
import os
import select
import shutil
import zlib

from harness import linux, write
from workload import MARKER

WEIGHTS_OF_SIZES = {300_000: 20, 2_000_000: 10, 9_000_000: 2, 30_000_000: 1}
# A backup, a swap, and a file moved into a folder of its own name. Printing comes last, so that it
# tells when the write-back begins.
SCRIPT = """#!/bin/sh -e
echo "$2" >> shared.log
cd "$2"
mv large large.bak; echo new > large
mv a t; mv b a; mv t b
mv own t; mkdir own; mv t own/own
echo "$2"
"""
MOVED_TO = {"large": "large.bak", "a": "b", "b": "a", "own": "own/own"}
IN_NAMES_CHANGED = 0x3c0  # inotify: moved from, moved to, created and deleted


def checksums(folder):
    return {str(path.relative_to(folder)): zlib.crc32(path.read_bytes())
            for path in folder.rglob("*") if path.is_file()}


class Writer:
    def __init__(self, rrun, options, name, large, is_sent):
        self.name, self.folder, self.was_cut = name, rrun.cwd / name, False
        for small in ("a", "b", "own"):
            write(self.folder / small, f"{small} of {name}")
        (self.folder / "large").write_bytes(large)
        self.before = checksums(self.folder)
        self.call = rrun.start(*options, *[f"--send={name}"] * is_sent, "./move.sh", MARKER, name)

    def await_write_back(self, timeout_s):
        """Gives false if the call is held up by another fault."""
        return bool(select.select([self.call.stdout], [], [], timeout_s)[0])

    def await_changes(self, count):
        """Waits until so many names in its folder have changed, or it has ended."""
        with open(linux.call("inotify_init1", os.O_CLOEXEC), "rb", buffering=0) as watch, \
                open(os.pidfd_open(self.call.pid)) as ended:
            linux.call("inotify_add_watch", watch.fileno(), bytes(self.folder), IN_NAMES_CHANGED)
            while count > 0 and watch in select.select([watch, ended], [], [], 1)[0]:
                count -= len(watch.read(48)) > 0  # room for one event

    def check(self):
        """Gives how it went."""
        result = self.call.finish(code=None)
        self.call.close()
        found = checksums(self.folder)
        shown = {name: sum for name, sum in found.items() if ".rrun-tmp-" not in name}
        after = {"large": zlib.crc32(b"new\n"),
                 **{MOVED_TO[name]: sum for name, sum in self.before.items()}}
        if result.code == 0:
            assert (result.out, found) == (f"{self.name}\n", after), result
            return "right"
        if result.code == 125:
            assert "\nrrun: " in f"\n{result.err}", result
        else:
            assert self.was_cut and result.code < 0, result
        assert set(self.before.values()) <= set(shown.values()) <= set(after.values()), \
            (result, self.before, found)
        assert {"large", "a", "b"} <= set(shown), (result, found)
        return "cut with nothing changed" if shown == self.before else "cut while applying"


class Writers:
    def __init__(self, rrun, random):
        self.rrun, self.random, self.started, self.count = rrun, random, [], 0
        self.larges = [random.randbytes(size) for size in WEIGHTS_OF_SIZES]
        self.log = write(rrun.cwd / "shared.log", "first\n")
        write(rrun.cwd / "move.sh", SCRIPT)

    def start(self, options, is_largest=False):
        self.count += 1
        [large] = self.larges[-1:] if is_largest else \
            self.random.choices(self.larges, weights=WEIGHTS_OF_SIZES.values())
        self.started.append(Writer(self.rrun, options, f"writer-{self.count}", large,
                                   is_sent=self.random.random() < 0.5))
        return self.started[-1]

    def are_busy(self):
        return any(writer.call.poll() is None for writer in self.started)

    def check(self):
        """Waits for all, and gives how each went."""
        endings = {writer.name: writer.check() for writer in self.started}
        first, *lines = self.log.read_text().splitlines()
        assert first == "first" and len(set(lines)) == len(lines)
        assert {name for name in endings if endings[name] == "right"} <= set(lines) <= set(endings)
        return collections.Counter(f"write-backs {ending}" for ending in endings.values())

    def check_and_clear_folders(self):
        """After a later call, which removes what killed ones left."""
        assert not list(self.rrun.cwd.rglob(".rrun-*"))
        for writer in self.started:
            shutil.rmtree(writer.folder)
        for path in self.rrun.cwd.glob("shared.log.rrun-old*"):
            assert self.log.read_text().startswith(path.read_text())
            path.unlink()
        write(self.log, "first\n")
        self.started = []
