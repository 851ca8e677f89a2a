"""Rows about cases that share processes."""
import itertools
import shutil
import subprocess
import sys

from harness import write
from harness.build import LIT

from .suites import write_lit_suite
from .table import beside, line, take_turns, timed

PYTEST = [sys.executable, "-m", "pytest"]


def pytest_suite(bed, count):
    """Each of these gives rrun's arguments for that many trivial cases."""
    for first in range(0, count, 50):
        write(bed.folder / f"python/test_{first}.py", "".join(
            f"def test_{number}(): pass\n" for number in range(first, min(first + 50, count))))
    return ["--pytest", " ".join(PYTEST), "pytest:python"]


def lit_suite(bed, count):
    write_lit_suite(bed, count)
    return ["--lit", f"{sys.executable} {LIT}", "lit:lit"]


def rust_suite(bed, count):
    write(bed.folder / "cases.rs", "".join(f"#[test] fn case_{n}() {{}}\n" for n in range(count)))
    # In the caller's own environment, where rustup finds its toolchain.
    assert subprocess.call(["rustc", "--test", "cases.rs"], cwd=bed.folder) == 0
    return ["--cases", "./cases"]


def pytest(bed):
    """2,000 trivial pytest tests, beside pytest-xdist"""
    count, host = bed.scaled(2000), bed.tls(bed.agent().port)
    ours, xdist = take_turns(
        bed.rounds(5), timed(bed.run, "rrun", "test", *host, *pytest_suite(bed, count)),
        timed(bed.run, *PYTEST, "-q", "-n", "2", "python"), warm_up=count > 100)
    yield beside(f"{count:,} trivial pytest tests, 2 slots, over TLS", ours, "local pytest -n 2",
                 xdist, 1)


def batches(bed):
    """--batch auto beside fixed sizes, for pytest, lit and Rust"""
    count, host, numbers = bed.scaled(2000), bed.tls(bed.agent().port), itertools.count()
    sizes = [count // parts for parts in (2, 4, 10)[:bed.rounds(3)]]
    for name, make in (("pytest", pytest_suite), ("lit", lit_suite), ("Rust", rust_suite)):
        if make is rust_suite and not shutil.which("rustc"):
            yield line("Rust cases with --batch auto", "not measured: rustc is not installed")
            continue
        command = ["rrun", "test", *host, *make(bed, count), "--batch"]
        first, auto, *fixed = take_turns(
            bed.rounds(3), timed(lambda: bed.run(*command, "auto", "--history", next(numbers))),
            *(timed(bed.run, *command, size) for size in ("auto", *sizes)), warm_up=count > 100)
        best, size = min(zip(fixed, sizes), key=lambda pair: pair[0].median)
        yield beside(f"{count:,} trivial {name} cases with --batch auto", auto,
                     f"the best of {len(sizes)} sizes, {size}", best, 1.2)
        yield beside("The same, with no history", first, f"--batch {size}", best, 1.2)


ROWS = [pytest, batches]
