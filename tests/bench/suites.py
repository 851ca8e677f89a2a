"""Rows about whole suites: overhead, scheduling, scale and leaks."""
import json
import random
import re
import shutil
import subprocess
import shlex
import sys
import time
from pathlib import Path

from harness import descendants, wait_until, write
from harness.build import LIT

from .table import Figure, beside, line, take_turns, timed

MIB = 2 ** 20


def manifest(bed, commands):
    return write(bed.folder / f"{len(commands)}.jsonl", "".join(
        json.dumps({"name": f"test{number}", "command": list(map(str, command))}) + "\n"
        for number, command in enumerate(commands)))


def trivial_manifest(bed, count):
    """Each test has an argument of its own, as GoogleTest's cases do."""
    return manifest(bed, [[bed.trivial, number] for number in range(count)])


def write_lit_suite(bed, count):
    write(bed.folder / "lit/lit.cfg", """
        import lit.formats
        config.name, config.suffixes, config.test_format = "b", [".test"], lit.formats.ShTest()
        """)
    for number in range(count):
        write(bed.folder / f"lit/{number}.test", f"RUN: {bed.trivial} {number}\n")


def suite(bed):
    """2,000 trivial tests, beside ctest and lit"""
    count, host = bed.scaled(2000), bed.tls(bed.agent().port)
    write(bed.folder / "ctest/CTestTestfile.cmake", "".join(
        f"add_test(test{number} {bed.trivial} {number})\n" for number in range(count)))
    write_lit_suite(bed, count)
    ours, ctest, local_lit = take_turns(
        bed.rounds(5), timed(bed.run, "rrun", "test", *host, trivial_manifest(bed, count)),
        timed(bed.run, "ctest", "--test-dir", "ctest", "-j2"),
        timed(bed.run, sys.executable, "-B", LIT, "-j2", "lit"))
    yield beside(f"{count:,} trivial tests, 2 slots, over TLS", ours, "local ctest -j2", ctest,
                 0.85)
    yield beside("The same", ours, "local lit -j2", local_lit)


def rust(bed):
    """2,000 Rust cases, beside cargo-nextest"""
    count = bed.scaled(2000)
    work = f"{count:,} Rust cases with --batch auto, 2 slots, over TLS"
    if not shutil.which("cargo"):
        yield line(work, "not measured: cargo is not installed")
        return
    write(bed.folder / "Cargo.toml", '[package]\nname = "cases"\nversion = "0.0.0"\n')
    write(bed.folder / "src/lib.rs", "".join(f"#[test] fn case{n}() {{}}\n" for n in range(count)))

    def run_here(*command):
        """In the caller's own environment, where rustup finds its toolchain."""
        done = subprocess.run(command, cwd=bed.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-2000:]
        return done.stdout

    built = run_here("cargo", "test", "--offline", "--lib", "--no-run", "--message-format=json")
    [binary] = filter(None, (json.loads(text).get("executable") for text in built.splitlines()))
    ours = timed(bed.run, "rrun", "test", *bed.tls(bed.agent().port), "--cases", "--batch", "auto",
                 binary)
    if not shutil.which("cargo-nextest"):
        yield line(work, *take_turns(bed.rounds(5), ours), "cargo-nextest is not installed")
        return
    # With these two files nextest calls no cargo, so neither side's time has a build in it.
    write(bed.folder / "cargo.json", run_here("cargo", "metadata", "--format-version=1"))
    write(bed.folder / "binaries.json", run_here(
        "cargo", "nextest", "list", "--list-type=binaries-only", "--message-format=json"))
    ours, nextest = take_turns(bed.rounds(5), ours, timed(
        run_here, "cargo-nextest", "nextest", "run", "-j2", "--cargo-metadata=cargo.json",
        "--binaries-metadata=binaries.json"))
    yield beside(work, ours, "local cargo-nextest -j2", nextest, 0.2)


def lit(bed):
    """2,000 trivial lit tests, beside local lit and fixed sizes of batch"""
    count, command = bed.scaled(2000), [sys.executable, "-B", LIT]
    write_lit_suite(bed, count)
    test = ["rrun", "test", *bed.tls(bed.agent().port), "--lit", shlex.join(map(str, command))]
    sizes = [max(count // parts, 1) for parts in (2, 8)]
    ours, local, *fixed = take_turns(
        bed.rounds(5), timed(bed.run, *test, "lit:lit"), timed(bed.run, *command, "-j2", "lit"),
        *(timed(bed.run, *test, "--batch", size, "lit:lit") for size in sizes))
    work = f"{count:,} trivial lit tests, 2 slots, over TLS"
    yield beside(work, ours, "local lit -j2", local, 1.2)
    best, size = min(zip(fixed, sizes), key=lambda each: each[0].median)
    yield beside("The same", ours, f"--batch {size}", best, 1.2)


def schedule(bed):
    """200 tests of mixed lengths on 16 slots, with history"""
    draw, shrink = random.Random(1), bed.scale ** 0.75
    # Many short tests and a few long ones, in no order.
    lengths = [0.4, 10, *(0.4 * 25 ** draw.random() ** 2 for _ in range(198))]
    lengths = [round(length * shrink, 3) for length in draw.sample(lengths, len(lengths))]
    tests = manifest(bed, [["sleep", length] for length in lengths])
    [ours] = take_turns(bed.rounds(3),
                        timed(bed.run, "rrun", "test", *bed.tls(bed.agent(16).port), tests))
    yield beside(f"200 tests of {min(lengths)} to {max(lengths)} s on 16 slots, with history", ours,
                 "lower bound", Figure([max(max(lengths), sum(lengths) / 16)]), 1.05)


def latency(bed):
    """2,000 tests of 50 ms on 8 slots, 30 ms away"""
    count, port = bed.scaled(2000), bed.relay(bed.agent(8).port, round_trip_ms=30)
    tests = manifest(bed, [["sleep", "0.05"]] * count)
    [ours] = take_turns(bed.rounds(3), timed(bed.run, "rrun", "test", *bed.tls(port), tests))
    ideal = Figure([count * 0.05 / 8])
    busy = ideal.median / ours.median
    yield line(f"{count:,} tests of 50 ms on 8 slots, 30 ms of round trip", ours,
               f"slots never idle: {ideal}", f"{busy:.1%} busy", "≥ 90%", busy >= 0.9)


def scale(bed):
    """the controller with 100,000 tests on 200 agents"""
    runners = [bed.agent() for _ in range(bed.scaled(200, least=10))]

    def measure(count, hosts):
        """With no keeper, the one process is the whole controller. GNU time has a small heap, and
        a child's peak memory starts at its parent's."""
        user = bed.new_user()
        bed.run("/usr/bin/time", "-o", "usage", "-f", "%M %U %S",
                *user.command("test", "--keep", "0", *hosts, trivial_manifest(bed, count)),
                user=user)
        peak_kib, *cpu_s = map(float, (bed.folder / "usage").read_text().split())
        return Figure([peak_kib * 1024], "MiB"), Figure([max(sum(cpu_s), 0.01) / count])

    count, few = bed.scaled(100_000), runners[:len(runners) // 10]
    _, small_cpu = measure(count // 10, few)
    memory, cpu = measure(count, runners)
    work = f"{count:,} tests on {len(runners)} agents"
    yield line(f"{work}: the controller's peak memory", memory, target="< 200 MiB",
               met=memory.median < 200 * MIB)
    yield beside(f"{work}: its CPU time per test", cpu, f"{count // 10:,} on {len(few)}",
                 small_cpu, 1.5)


def total(runner, name, pattern):
    """Adds up a figure of /proc/PID/NAME over the agent and its helpers."""
    return sum(int(number) for pid in (runner.pid, *descendants(runner.pid))
               for number in re.findall(pattern, Path(f"/proc/{pid}/{name}").read_text()))


def footprint(runner):
    """Waits until the agent has been still for a second, and gives what it then holds."""
    def is_still():
        try:
            return wakeups(runner, 1) == 0
        except OSError:  # a helper ended meanwhile
            return False
    wait_until(is_still, "the agent to become idle", timeout=300)
    folders = [Path(f"/proc/{pid}") for pid in (runner.pid, *descendants(runner.pid))]
    return (total(runner, "status", r"VmRSS:\s*(\d+)") * 1024,
            sum(len(list((folder / "fd").iterdir())) for folder in folders),
            sum((folder / "mountinfo").read_text().count("\n") for folder in folders))


def wakeups(runner, seconds):
    before = total(runner, "status", r"ctxt_switches:\s*(\d+)")
    time.sleep(seconds)
    return total(runner, "status", r"ctxt_switches:\s*(\d+)") - before


def idle(bed):
    """an idle agent's memory and wake-ups"""
    runner, seconds = bed.agent(), bed.scaled(30)
    bed.run("rrun", *bed.tls(runner.port), "--keep", "0", bed.trivial)
    memory, count = footprint(runner)[0], wakeups(runner, seconds)
    yield line("An idle agent and its helpers: resident memory", Figure([memory], "MiB"),
               target="< 15 MiB", met=memory < 15 * MIB)
    yield line(f"Their wake-ups in {seconds} s", count, target="0", met=count == 0)


def growth(bed):
    """what an agent holds after 100,000 tests"""
    runner, count = bed.agent(), bed.scaled(100_000)

    def after(tests):
        bed.run("rrun", "test", *bed.tls(runner.port), "--keep", "0", trivial_manifest(bed, tests))
        return footprint(runner)

    first, last = after(count // 10), after(count)
    for name, unit, slack, early, late in zip(
            ("memory", "descriptors", "mounts"), ("MiB", "", ""), (1.05, 1, 1), first, last):
        yield beside(f"An agent after {count:,} more tests: {name}", Figure([late], unit),
                     f"after {count // 10:,}", Figure([early], unit), slack)


ROWS = [suite, lit, rust, schedule, latency, scale, idle, growth]
