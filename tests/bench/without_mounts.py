"""The row about runners with neither namespaces nor FUSE."""
import os
import re
import subprocess
import sys
from pathlib import Path

from harness import BUILD, linux
from sshd import Sshd

from .table import beside, line, take_turns, timed

GOOGLETEST_SOURCES = Path("/usr/src/googletest")
GOOGLETEST = Path(os.environ.get("RRUN_BENCH_GOOGLETEST", BUILD / "googletest"))
CONDA = os.environ.get("RRUN_BENCH_CONDA")
PYTEST_ARGUMENTS = "--pyargs networkx.readwrite toolz"


def lock_down(server):
    linux.bind("/dev/null", "/dev/fuse")
    linux.deny_calls("unshare")


def googletest(bed):
    """Each of these gives rrun's arguments for a suite, and how many of its tests pass bare."""
    options = ["-Dgtest_build_tests=ON", "-Dgtest_build_samples=ON", "-DBUILD_GMOCK=OFF",
               f"-DPython_EXECUTABLE={sys.executable}"]
    for command in (["cmake", "-G", "Ninja", "-S", GOOGLETEST_SOURCES, "-B", GOOGLETEST, *options],
                    ["ninja", "-C", GOOGLETEST]):
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    said = bed.user.tool("ctest", "--test-dir", GOOGLETEST, "-j2", timeout=1800).out
    return [GOOGLETEST], said.count("Passed")


def conda(bed):
    said = bed.user.tool(f"{CONDA}/bin/pytest", "-q", *PYTEST_ARGUMENTS.split(), timeout=1800).out
    return (["--pytest", f"{CONDA}/bin/pytest", f"pytest:{PYTEST_ARGUMENTS}"],
            int(re.findall(r"(\d+) passed", said)[-1]))


def paths(bed):
    """GoogleTest and pytest over SSH with no namespaces and no FUSE, beside the full sandbox"""
    locked = bed._own(Sshd(bed.lab.new_folder("sshd-"), prepare=lock_down))
    hosts = [[*locked.options(), "--sandbox=landlock"], bed.sshd.options()]
    suites = [("GoogleTest's ctest tests", googletest, GOOGLETEST_SOURCES.exists(),
               "Debian's googletest is not installed"),
              ("pytest tests in a conda environment", conda, CONDA,
               "RRUN_BENCH_CONDA names no environment with pytest, networkx and toolz")]
    for name, make, is_there, why in suites:
        if bed.scale < 1 or not is_there:
            yield line(name, f"not measured: {why if bed.scale >= 1 else 'it has one size'}")
            continue
        arguments, passes = make(bed)
        for host in hosts:
            results = bed.user.test(*host, *arguments, timeout=1800).results
            assert sum(each["status"] == "pass" for each in results) == passes
        ours, full = take_turns(
            bed.rounds(3), *(timed(bed.run, "rrun", "test", *host, *arguments) for host in hosts))
        yield beside(f"{passes:,} {name}, over SSH with no namespaces and no FUSE, warm", ours,
                     "in the full sandbox", full, 1.3)


ROWS = [paths]
