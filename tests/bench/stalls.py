"""The row about how long an event loop can keep its other work waiting."""
import contextlib
import os
import shlex
import shutil
import threading
import time

from harness import SOURCE, wait_until, write
from harness.build import compile_c

from .table import Figure, line

TARGET_S, TICK_S, BLOCK_BYTES, FOLDERS = 0.05, 0.005, 4096, 200


def longest_stalls(log):
    """Each loop's longest stall in seconds, from the log of tests/programs/loop_watch.c."""
    longest = {}
    for entry in log.read_text().splitlines():
        microseconds, _, argument = entry.partition(" ")
        name = {"serve": "agent", "keeper": "keeper"}.get(argument, "controller")
        longest[name] = max(longest.get(name, 0), int(microseconds) / 1e6)
    return longest


class Pauses:
    """Times a loop that does nothing, at real-time priority: a virtual machine can stand still."""

    def __init__(self):
        self.longest_s, self.is_over = 0, threading.Event()
        self.thread = threading.Thread(target=self.watch, daemon=True)
        self.thread.start()

    def watch(self):
        with contextlib.suppress(PermissionError):
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        last = time.monotonic()
        while not self.is_over.wait(TICK_S):
            now = time.monotonic()
            self.longest_s, last = max(self.longest_s, now - last - TICK_S), now

    def end(self):
        self.is_over.set()
        self.thread.join()
        return Figure([self.longest_s], "ms")


def stalls(bed):
    """each loop's longest stall under 100,000 files, a 5 GB copy and eviction"""
    count, size = bed.scaled(100_000), bed.scaled(5_000_000_000)
    assert shutil.disk_usage(bed.lab.folder).free > 2.5 * size, \
        f"it needs {2.5 * size / 1e9:.0f} GB free in {bed.lab.folder.parent}"
    for number in range(count):
        write(bed.folder / f"tree/{number % FOLDERS}/{number}", str(number))
    os.truncate(write(bed.folder / "big"), size)
    os.sync()

    log = write(bed.lab.folder / "stalls", mode=0o666)
    watch = compile_c((SOURCE / "tests/programs/loop_watch.c").read_text(),
                      bed.lab.folder / "loop_watch")
    watched = shlex.join(map(str, [watch, log, "own", bed.lab.agent_program]))
    bed.lab.agent_program = write(bed.lab.folder / "watched", f'#!/bin/sh\nexec {watched} "$@"\n')
    # Everything fits but the big file's second copy.
    runner = bed.agent(cache_size=count * BLOCK_BYTES + size * 3 // 2)

    def send(path):
        bed.run(watch, log, "all", "rrun", *bed.tls(runner.port), "--link-timeout", "10m",
                "--send", path, bed.trivial)

    def has_evicted():
        time.sleep(bed.scale)  # listing a large cache without a pause would take a core
        return len(os.listdir(runner.state / "objects")) < 10

    pauses = Pauses()
    send("tree")
    send("big")
    os.utime(bed.folder / "big", (1, 1))  # the same bytes with another mtime are a copy
    send("big")
    wait_until(has_evicted, "the cache to evict", timeout=600)
    send(bed.trivial)  # a stall is logged at its end, which this call waits for

    longest, idle = longest_stalls(log), pauses.end()
    work = f"{count:,} files are sent, {size / 1e9:g} GB is copied and the cache evicts"
    for name in ("agent", "controller", "keeper"):
        assert name in longest, f"the {name}'s loop was not seen"
        yield line(f"The {name}'s longest stall while {work}", Figure([longest[name]], "ms"),
                   f"a loop that does nothing: {idle}",
                   target=f"≤ {TARGET_S * 1000:.0f} ms", met=longest[name] <= TARGET_S)


ROWS = [stalls]
