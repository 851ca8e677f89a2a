"""--jit-cache with the caches of CUDA, Triton and CuPy, beside bare runs that are warm too."""
import importlib.util
import shutil
import sys
from pathlib import Path

from kit import Host, Unavailable, check, compare, interleave, run, suite_results

# Built with no machine code, so that the driver has to compile it. It prints what loading took.
PTX_PROGRAM = r"""
#include <chrono>
#include <cstdio>

template <int N> __global__ void mix(unsigned *out)
{
    unsigned x = threadIdx.x + SEED;
#pragma unroll
    for (int i = 0; i < 600; i++)
        x = (x ^ x >> (i % 13 + 1)) * (2 * (i + N) + 1) + out[(i + x) % 32];
    out[32 + threadIdx.x] = x;
}

template <int N> void launch(unsigned *out)
{
    mix<N><<<1, 32>>>(out);
    if constexpr (N > 0)
        launch<N - 1>(out);
}

int main()
{
    unsigned *out, result = 0;
    if (cudaMalloc(&out, 256) || cudaMemset(out, 0, 256))
        return 1;
    auto start = std::chrono::steady_clock::now();
    launch<5>(out);
    if (cudaGetLastError() || cudaMemcpy(&result, out + 33, 4, cudaMemcpyDeviceToHost))
        return 2;
    std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
    printf("%u\n", result);
    fprintf(stderr, "%.0f\n", taken.count());
}
"""
TRITON_PROGRAM = """
import torch
import triton
import triton.language as tl

@triton.jit
def double(values, size: tl.constexpr):
    places = values + tl.arange(0, size)
    tl.store(places, tl.load(places) * 2)

values = torch.ones(1024, device="cuda")
for size in (64, 128, 256, 512, 1024):
    double[(1,)](values, size)
print(int(values.sum()))
"""
CUPY_PROGRAM = """
import cupy

values = cupy.arange(1000, dtype=cupy.float64)
print(int((cupy.sin(values) ** 2 + cupy.cos(values) ** 2).round().sum()))
"""
LIST_HOME = ["sh", "-c", "cd; find . -type f -printf '%s %p\\n' | head -12"]


def second_run(host: Host, name: str, rounds: int, *command: object) -> str:
    home = Path(f"../home-of-{name}").resolve()
    home.mkdir()
    ours = ["rrun", *host, "--jit-cache", *command]
    first = run(*ours)
    warm, bare = interleave(rounds, ours, ["env", f"HOME={home}", *command])
    cold = run("rrun", *host, *command)
    assert {done.stdout for done in (first, cold, *warm)} == {bare[0].stdout}, (first, warm, bare)
    results = suite_results(host, "--jit-cache", write_list(command), code=0)[0]
    assert all(result.get("warm") for result in results.values()), results
    return "\n".join([
        compare(f"{name}, second run, ms", *([done.seconds * 1000 for done in runs]
                                             for runs in (warm, bare))),
        f"first run {first.seconds * 1000:.0f} ms; without the option {cold.seconds * 1000:.0f} ms",
        f"stderr: first {first.stderr[-300:]!r}, warm {warm[0].stderr[-300:]!r}, "
        f"bare {bare[0].stderr[-300:]!r}"])


def write_list(*commands: tuple[object, ...]) -> Path:
    path = Path("jit-tests.txt")
    path.write_text("".join(" ".join(map(str, command)) + "\n" for command in commands))
    return path


@check
def jit_ptx(host: Host) -> str:
    nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if not nvcc:
        raise Unavailable("nvcc is not installed")
    Path("ptx.cu").write_text(PTX_PROGRAM)
    programs = [f"./ptx{seed}" for seed in range(4)]
    for seed, program in enumerate(programs):
        run(nvcc, "-std=c++17", "-gencode", "arch=compute_80,code=compute_80", f"-DSEED={seed}",
            "-o", program, "ptx.cu")
    lines = [second_run(host, "PTX", 15, programs[0])]

    # These add to one cache at once, and each brings its own version of CUDA's index.
    tests = write_list(*((program,) for program in programs[1:]))
    hint = run("rrun", "test", *host, tests).stderr
    assert "CUDA compiled kernels from scratch" in hint, hint
    for label in ("three at once", "again"):
        results = suite_results(host, "--jit-cache", tests, code=0)[0].values()
        lines.append(f"{label}: " + ", ".join(
            f"{result['duration_s'] * 1000:.0f} ms ({Path(result['stderr']).read_text().strip()} "
            "to load)" for result in results))
    return "\n".join([*lines, "kept:", run("rrun", *host, "--jit-cache", *LIST_HOME).stdout])


def in_python(host: Host, module: str, source: str, rounds: int) -> str:
    if not importlib.util.find_spec(module):
        raise Unavailable(f"this Python has no {module}")
    Path(f"use_{module}.py").write_text(source)
    return second_run(host, module, rounds, sys.executable, f"use_{module}.py")


@check
def jit_triton(host: Host) -> str:
    return in_python(host, "triton", TRITON_PROGRAM, 3)


@check
def jit_cupy(host: Host) -> str:
    return in_python(host, "cupy", CUPY_PROGRAM, 5)
