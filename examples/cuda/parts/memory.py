"""Packing by GPU memory: 60 tests of 0.5 to 60 GiB beside ctest, and the peaks that rrun sees."""
import json
import random
import shutil
import statistics
from pathlib import Path
from typing import Any

from kit import Host, Unavailable, check, run, runner, suite_results

MIB = 1 << 20
SHARES = 16
WORK_MS = 250
SOURCE = r"""
// allocate MIB MS [quiet]: fills that much of the GPU's memory, and keeps it for that long.
#include <cstdio>
#include <cstdlib>
#include <unistd.h>

int main(int argc, char **argv)
{
    size_t size = strtoull(argv[1], nullptr, 10) << 20;
    char *memory, last = 0;
    cudaError_t status = cudaMalloc(&memory, size);
    if (status == cudaSuccess)
        status = cudaMemset(memory, 7, size);
    if (status == cudaSuccess)
        status = cudaMemcpy(&last, memory + size - 1, 1, cudaMemcpyDefault);
    if (status != cudaSuccess) {
        if (argc < 4)
            fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(status));
        return 1;
    }
    usleep(atoi(argv[2]) * 1000);
    return cudaFree(memory) != cudaSuccess || last != 7;
}
"""


def write_tree(name: str, tests: dict[str, str]) -> Path:
    folder = Path(name).resolve()
    folder.mkdir()
    (folder / "CTestTestfile.cmake").write_text("".join(
        f"add_test({test} {Path.cwd()}/allocate {words})\n" for test, words in tests.items()))
    return folder


def sum_up(results: dict[str, Any]) -> str:
    failed = {name: result for name, result in results.items() if result["status"] != "pass"}
    again = sum(result["attempts"] > 1 for result in results.values())
    notes = {note for result in results.values() for note in result.get("notes") or []}
    return f"{len(failed)} false failures, {again} ran again alone" \
        + "".join(f"\nFAILED {json.dumps(result)[:900]}" for result in list(failed.values())[:3]) \
        + "".join(f"\nnote: {note}" for note in sorted(notes)[:5])


def compare_peaks(results: dict[str, Any], sizes: dict[str, int]) -> str:
    over = {name: results[name].get("gpu_memory_bytes", 0) // MIB - size
            for name, size in sizes.items()}
    missed = {name: more for name, more in over.items() if more < 0}
    return f"peak less allocation, MiB: median {statistics.median(over.values()):.0f}, " \
        f"{min(over.values())} to {max(over.values())}; missed {len(missed)} of {len(over)} " \
        f"{list(missed)[:8]}"


def measuring_cost(measured: Host) -> str:
    Path("../unmeasured.conf").write_text("[device gpu0]\nmemory = no\n")
    small = write_tree("small-tests", {f"small{i}": "1 0" for i in range(16)})
    with runner("unmeasured", "--config", str(Path("../unmeasured.conf").resolve()),
                shares=SHARES) as unmeasured:
        times = [[suite_results(host, small, "-j", 4, code=0)[1]
                  for host in (measured, unmeasured)] for _ in range(2)]
    return "16 trivial tests, s with and without measuring: " + "; ".join(
        f"{with_it:.2f}, {without:.2f}" for with_it, without in times)


@check
def gpu_memory(_: Host) -> str:
    if not shutil.which("nvcc"):
        raise Unavailable("nvcc is not installed")
    Path("allocate.cu").write_text(SOURCE)
    run("nvcc", "-o", "allocate", "allocate.cu")
    mibs = [round(512 * 120 ** (i / 59)) for i in range(60)]
    random.Random(1).shuffle(mibs)
    sizes = {f"t{i}-{mib}M": mib for i, mib in enumerate(mibs)}
    # Every third one fails without a word.
    tree = write_tree("memory-tests", {name: f"{mib} {WORK_MS} {'' if i % 3 else 'quiet'}"
                                       for i, (name, mib) in enumerate(sizes.items())})
    brief = {f"brief-{mib}M": mib for mib in (512, 2048, 8192, 30720)}
    with runner("packing", shares=SHARES) as host:
        [device] = json.loads(run("rrun", "hosts", *host, "--json", "-").stdout)["devices"]
        assert device["memory_bytes"], f"its memory was not found: {device}"
        total = device["memory_bytes"] // MIB
        if total < 62 << 10:
            raise Unavailable(f"the GPU has only {total} MiB")
        lines = [f"the GPU has {total} MiB; {SHARES} shares; each test keeps its memory for "
                 f"{WORK_MS} ms"]
        runs = [suite_results(host, tree, code=None) for _ in range(2)]
        for title, (results, seconds) in zip(("no history", "with history"), runs):
            lines += [f"{title}: {seconds:.1f} s, {sum_up(results)}", compare_peaks(results, sizes)]
        results, _seconds = suite_results(
            host, write_tree("brief-tests", {name: f"{mib} 0" for name, mib in brief.items()}),
            code=None)
        lines += [f"freed at once: {compare_peaks(results, brief)}", measuring_cost(host)]
    largest = sorted(mibs, reverse=True)
    safe = max(jobs for jobs in range(1, 61) if sum(largest[:jobs]) <= total)
    peer = run("ctest", "--test-dir", tree, f"-j{safe}").seconds
    lines.append(f"ctest -j{safe}, the most at which any tests fit together: {peer:.1f} s; rrun is "
                 f"{peer / runs[1][1]:.2f} times as fast, {peer / runs[0][1]:.2f} with no history")
    text = "\n".join(lines)
    assert "FAILED" not in text and peer / runs[1][1] >= 1.5, text
    return text
