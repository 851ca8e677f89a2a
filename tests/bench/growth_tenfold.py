"""The row that takes each dimension of a job to ten times a usual size.

It measures CPU time, so it needs no idle machine. What a test itself uses is not counted.
"""
import contextlib
import ctypes
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import namedtuple
from pathlib import Path

from harness import Agent, write
from harness.build import compile_c
from image_tools import make_layout, make_root, make_tar
from wire_format import ledger_of

from .table import Figure, line

# Ten, and room for sorting and for caches that the larger job outgrows.
RATIO_MAX = 15

GOOGLETEST = """
    #include <gtest/gtest.h>
    struct Case : testing::Test { void TestBody() override {} };
    int main(int argc, char **argv) {
        for (int i = atoi(getenv("CASES")); i--;)
            testing::RegisterTest("Suite", ("Case" + std::to_string(i)).c_str(), nullptr, nullptr,
                                  __FILE__, __LINE__, [] { return new Case; });
        testing::InitGoogleTest(&argc, argv);
        return RUN_ALL_TESTS();
    }
    """

Cost = namedtuple("Cost", "cpu_s peak_bytes")


class Job:
    """One size of one dimension, with a folder and a user of its own."""

    def __init__(self, bed, folder, count):
        folder.mkdir()
        self.bed, self.folder, self.count, self.user = bed, folder, count, bed.new_user()

    def lines(self, name, make_line):
        return write(self.folder / name, "".join(f"{make_line(n)}\n" for n in range(self.count)))

    def files(self, folder):
        return [write(folder / f"file{n}", f"{n}\n".encode()) for n in range(self.count)]

    def call(self, *arguments, code=0):
        """The controller's Cost. GNU time has a small heap, and a child's peak memory starts at
        its parent's. Its clock is too coarse, though."""
        peak, output = self.user.home / "peak", self.user.home / "output"
        with open(output, "wb") as log:
            process = subprocess.Popen(
                ["/usr/bin/time", "-qo", peak, "-f", "%M", *self.user.command(*arguments)],
                cwd=self.folder, env=self.user.env, stdin=subprocess.DEVNULL, stdout=log,
                stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        self.output = output.read_text(errors="replace")
        assert process.returncode == code, f"exit {process.returncode}: {self.output[-2000:]}"
        return Cost(usage.ru_utime + usage.ru_stime, int(peak.read_text()) * 1024)

    def new_agent(self):
        return contextlib.closing(Agent(self.bed.lab))

    def beside(self, runner, command, *arguments, code=0, link=None):
        """The Costs of the controller, which has no keeper, and of all of the agent's threads."""
        clock = ctypes.c_int()
        assert ctypes.CDLL(None).clock_getcpuclockid(runner.pid, ctypes.byref(clock)) == 0
        before = time.clock_gettime(clock.value)
        ours = self.call(*command, *link or [runner], "--keep", 0, *arguments, code=code)
        status = Path(f"/proc/{runner.pid}/status").read_text()
        peak_bytes = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024
        return {"rrun": ours,
                "the agent": Cost(time.clock_gettime(clock.value) - before, peak_bytes)}

    def on_agent(self, command, *arguments, code=0):
        with self.new_agent() as runner:
            return self.beside(runner.start(), command, *arguments, code=code)

    def suite(self, *arguments, ending, code=0):
        costs = self.on_agent(["test"], *arguments, code=code)
        assert f" {ending}" in self.output.replace(",", ""), self.output[-2000:]
        return costs


def failing_tests(job):
    """tests of a manifest, which print and fail"""
    tests = job.lines("tests.jsonl", lambda n: json.dumps(
        {"name": f"group{n % 20}/test{n}", "command": ["sh", "-c", f"echo {n} is wrong; exit 1"]}))
    costs = job.suite(tests, ending=f"{job.count} fail", code=1)
    for kind in ("--json", "--junit", "--html"):
        costs[f"rrun report {kind}"] = min(job.call("report", kind, "-") for _ in range(3))
    return costs


def googletest_cases(job):
    """GoogleTest cases, in batches of 200"""
    cases = compile_c(GOOGLETEST, job.folder / "cases", ["-lgtest"], "c++")
    return job.suite(cases, "-e", f"CASES={job.count}", "--batch", 200, ending=f"{job.count} pass")


def ctest_tests(job):
    """ctest tests that share a fixture and write a file each"""
    job.lines("CTestTestfile.cmake", lambda n: (
        f'add_test(test{n} sh -c "echo >file{n}")\n'
        f"set_tests_properties(test{n} PROPERTIES FIXTURES_{'REQUIRED' if n else 'SETUP'} data)"))
    return job.suite(".", ending=f"{job.count} pass")


def expectations(job):
    """skipped tests with a rule each, half of them globs"""
    tests = job.lines("tests.jsonl", lambda n: json.dumps(
        {"name": f"test{n}/case", "command": ["true"]}))
    rules = job.lines("rules", lambda n: f"skip test{n}/{'*' if n % 2 else 'case'}")
    return {"rrun": job.suite(tests, "--expect", rules, ending=f"{job.count} skip")["rrun"]}


def matrix_cells(job):
    """values of --vary"""
    return job.suite(job.bed.trivial, *(f"--vary=VALUE={n}" for n in range(job.count)),
                     ending=f"{job.count} pass")


def sent_files(job):
    """files in a folder of --send"""
    job.files(job.folder / "data")
    return job.on_agent([], "--send", "data", job.bed.trivial)


def named_files(job):
    """files that arguments name, outside the working folder"""
    return job.on_agent([], job.bed.trivial, *job.files(job.folder.with_suffix(".data")))


def listed_files(job):
    """files in a folder that a test lists on demand"""
    job.files(job.folder / "data")
    costs = job.on_agent([], "sh", "-c", "ls data | wc -l")
    assert job.output == f"{job.count}\n", job.output
    return costs


def written_files(job):
    """written files"""
    costs = job.on_agent([], "sh", "-c", f"for n in $(seq {job.count}); do echo $n >file$n; done")
    assert len(os.listdir(job.folder)) == job.count
    return costs


def output(job):
    """MiB of a test's output"""
    tests = write(job.folder / "tests.txt",
                  f"sh -c 'yes a line of what a test has to say | head -c {job.count}M'")
    return job.suite(tests, ending="1 pass")


def stored_runs(job):
    """stored runs"""
    job.suite(job.bed.trivial, ending="1 pass")
    [run] = job.user.home.glob(".local/state/rrun/runs/*")
    for number in range(1, job.count):
        shutil.copytree(run, run.with_name(f"copy{number}"))
    return {"rrun runs": job.call("runs"),
            "one more run": job.suite(job.bed.trivial, ending="1 pass")["rrun"]}


def image_files(job):
    """files in an image's ten layers, unpacked for one program"""
    layers = [make_tar({f"opt/{n // 100}/file{n}": f"{n}\n" for n in range(first, job.count, 10)})
              for first in range(10)]
    base = make_tar(root=make_root(job.folder.with_suffix(".root")))
    image = make_layout(job.folder.with_suffix(".image"), [base, *layers])
    costs = job.on_agent([], "--image", image, "cat", f"/opt/{(job.count - 1) // 100}/"
                         f"file{job.count - 1}")
    assert job.output == f"{job.count - 1}\n", job.output
    return costs


def delta(job):
    """MiB of a file that has changed in each MiB, as a delta"""
    parts = [os.urandom(2 ** 20) for _ in range(job.count)]
    with job.new_agent() as runner:
        write(job.folder / "large", b"".join(parts))
        # No copy is kept of what a fast link has carried.
        slow = job.bed.tls(job.bed.relay(runner.start().port, mbit=400))
        job.beside(runner, [], job.bed.trivial, "large", link=slow)
        assert list(job.user.home.glob(".cache/rrun/versions-1/*"))
        write(job.folder / "large", b"new".join([b"", *parts]))
        return job.beside(runner, [], job.bed.trivial, "large")


def listed_tests(job):
    """pytest tests, listed"""
    write(job.folder / "test_many.py", f"""
        import pytest
        @pytest.mark.parametrize("n", range({job.count}))
        def test_one(n): pass
        """)
    costs = job.on_agent(["test"], "--pytest", f"{sys.executable} -m pytest", "--list", "pytest:.")
    assert job.output.count("::test_one[") == job.count, job.output[-2000:]
    return costs


def cached_kernels(job):
    """files of a kernel cache, added by one test and given to the next"""
    script = (f"mkdir -p ~/.cache/pocl; cd ~/.cache/pocl; ls | wc -l; test -e 1 || "
              f"for n in $(seq {job.count}); do echo $n >$n; done")
    with job.new_agent() as runner:
        costs = [job.beside(each, [], "--jit-cache", "sh", "-c", script)["the agent"]
                 for each in [runner.start()] * 2]
    assert job.output == f"{job.count}\n", job.output
    return {"the agent": Cost(sum(cost.cpu_s for cost in costs), costs[1].peak_bytes)}


def ledger_rows(job):
    """rows of a ledger, for rrun usage --html"""
    with job.new_agent() as runner:
        runner.start().stop()
        os.chown(write(runner.state / "ledger", ledger_of(job.count, time.time())), runner.uid, -1)
        costs = job.beside(runner.start(), ["usage"], "--since", "9999d", "--html", "usage.html")
    assert re.search(rf"(?m)^user0 +{(job.count + 9) // 10} ", job.output), job.output
    return costs


USUAL_SIZES = {failing_tests: 500, googletest_cases: 1000, ctest_tests: 300, expectations: 2000,
               matrix_cells: 400, sent_files: 2000, named_files: 1000, listed_files: 2000,
               written_files: 2000, output: 50, stored_runs: 200, image_files: 5000, delta: 30,
               listed_tests: 2000, cached_kernels: 1000, ledger_rows: 4000}


def show(cost):
    return f"{Figure([cost.cpu_s])}, {Figure([cost.peak_bytes], 'MiB')}"


def tenfold(bed):
    """CPU time and peak memory at ten times a usual size"""
    for dimension, size in USUAL_SIZES.items():
        count = bed.scaled(size)
        usual, large = (dimension(Job(bed, bed.folder / f"{dimension.__name__}{each}", each))
                        for each in (count, count * 10))
        for part in usual:
            ratios = [more / less for more, less in zip(large[part], usual[part])]
            yield line(f"{count * 10:,} {dimension.__doc__}: {part}", show(large[part]),
                       f"{count:,}: {show(usual[part])}", "{:.1f}, {:.1f}".format(*ratios),
                       f"≤ {RATIO_MAX}", max(ratios) <= RATIO_MAX)


ROWS = [tenfold]
