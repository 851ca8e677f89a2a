"""The rows about deltas, beside rsync and zstd."""
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from harness import wait_until, write

from .table import Figure, beside, take_turns, timed

SOURCE = """#include <cstdio>
int main(int count, char **) {{
    {line}
}}"""


def link_twice(bed):
    """A program with LLVM's and clang's static libraries, before and after one new line."""
    libraries = sorted([*Path("/usr/lib/llvm-14/lib").glob("libLLVM*.a"),
                        *Path("/usr/lib/llvm-14/lib").glob("libclang*.a")])
    linker = ["-fuse-ld=lld"]
    if bed.scale < 0.1:
        libraries, linker = list(Path("/usr/lib").glob("*/libcrypto.a")), []
    assert libraries, "llvm-14-dev and libclang-14-dev are not installed"
    for name, line in (("old", ""), ("new", r'std::printf("%d arguments\n", count);')):
        write(bed.folder / "main.cpp", SOURCE.format(line=line))
        bed.run("g++", "main.cpp", "-o", name, *linker, "-rdynamic", "-Wl,--whole-archive",
                *libraries, "-Wl,--no-whole-archive,--allow-multiple-definition",
                "-Wl,--unresolved-symbols=ignore-all")
    return f"A program of {(bed.folder / 'new').stat().st_size / 1e6:.0f} MB"


def put_in_place(bed, version):
    (bed.folder / "program").unlink(missing_ok=True)
    shutil.copy(bed.folder / version, bed.folder / "program")
    os.sync()


def send_both(bed, links, *options):
    """Gives the seconds of the first and the second send, each through its own link."""
    runner, user, seconds = bed.agent(), bed.new_user(), []
    for version, link in zip(("old", "new"), links):
        port = link(runner.port)
        put_in_place(bed, version)
        seconds.append(timed(bed.run, "rrun", *bed.tls(port), "--keep=0", *options, "--send",
                             "program", bed.trivial, user=user)())
    runner.stop()
    for folder in (runner.state, user.home):
        shutil.rmtree(folder)
    return seconds


def relink(bed):
    """a 200 MB program after a one-line change, at 100 Mbit/s"""
    program, counts, sizes = link_twice(bed), bed.folder / "counts", []
    ssh_port = bed.relay(bed.sshd.port, mbit=100)

    def ours():
        write(counts)
        seconds = send_both(bed, [lambda port: bed.relay(port, mbit=400),
                                  lambda port: bed.relay(port, mbit=100, counts=counts)])[1]
        wait_until(counts.read_text, "the relay's count")
        sizes.append(int(counts.read_text()))
        return seconds

    def peer(flags):
        def contender():
            target = bed.runner_folder()
            for version, port in (("old", None), ("new", ssh_port)):
                put_in_place(bed, version)
                seconds = timed(bed.run, "rsync", flags, "--ignore-times", "-e",
                                shlex.join(map(str, bed.ssh(port))), "program",
                                f"runner:{target}")()
            target.unlink()
            return seconds
        return contender

    figure, *peers = take_turns(bed.rounds(3), ours, peer("-a"), peer("-az"), warm_up=False)
    better = min(zip(("rsync -a", "rsync -az"), peers), key=lambda pair: pair[1].median)
    yield beside(f"{program}, relinked, at 100 Mbit/s", figure, *better, 0.5)
    patch = subprocess.check_output(["zstd", "-qq", "-c", "--patch-from=old", "new"],
                                    cwd=bed.folder)
    yield beside("Its bytes on the wire", Figure(sizes, "MiB"), "zstd --patch-from",
                 Figure([len(patch)], "MiB"), 1.5)


def nearby(bed):
    """the same on loopback, where deltas must cost nothing"""
    program, runs = link_twice(bed), {"--delta-cache=4G": [], "--delta-cache=0": []}
    for _ in range(bed.rounds(5)):
        for option, seconds in runs.items():
            seconds.append(send_both(bed, [lambda port: port] * 2, option))
    (first, second), (plain_first, plain_second) = (map(Figure, zip(*each))
                                                    for each in runs.values())
    yield beside(f"{program}, relinked, on loopback", second, "--delta-cache=0", plain_second, 1)
    yield beside("Its first send", first, "--delta-cache=0", plain_first)
