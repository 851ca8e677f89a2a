"""`rrun why` on a kernel's illegal write, and `--core` on a process that holds a GPU."""
import json
import os
import re
import shutil
import struct
from pathlib import Path
from typing import Any

from kit import Host, Unavailable, check, run

SOURCE = """#include <cstdio>
__device__ void store(int *place) { *place = 1; }
__global__ void scatter(int *values) { store(values + threadIdx.x); }
int main(int argc, char **)
{
    int *values = nullptr;
    if (argc > 1)
        cudaMalloc(&values, 4096);
    scatter<<<1, 32>>>(values);
    puts(cudaGetErrorString(cudaDeviceSynchronize()));
    return 1;
}
"""


def explain(*arguments: object) -> dict[str, Any]:
    done = run("rrun", *arguments, "--json", "-", code=None)
    events = map(json.loads, done.stdout.splitlines())
    found = {event["test"]: event for event in events if event["event"] == "why"}
    assert found, f"{arguments} explained nothing:\n{done.stderr[-1500:]}"
    return found


@check
def checker(host: Host) -> str:
    if not (shutil.which("nvcc") and shutil.which("compute-sanitizer")):
        raise Unavailable("nvcc or compute-sanitizer is not installed")
    Path("scatter.cu").write_text(SOURCE)
    run("nvcc", "-lineinfo", "-o", "scatter", "scatter.cu")
    run("nvcc", "-cudart", "shared", "-o", "scatter-plain", "scatter.cu")
    tests = {"lines": ["./scatter"], "no-lines": ["./scatter-plain"], "clean": ["./scatter", "ok"],
             "piped": ["sh", "-c", "./scatter | grep 'no error'"]}
    found = {}
    for name, command in tests.items():
        Path("checker.jsonl").write_text(json.dumps({"name": name, "command": command}) + "\n")
        found[name] = explain("test", *host, "--why", "--why-limit", "7s", "checker.jsonl")[name]
    # With no variable that leads to this side's toolkit, the record leaves the runner's in sight.
    plain = {name: value for name, value in os.environ.items() if "cuda" not in value.lower()}
    plain["PATH"] = f"{Path(str(shutil.which('rrun'))).parent}:{os.defpath}"
    done = run("rrun", *host, "--json", "-", "./scatter", code=1, env=plain)
    job = re.findall(r'"job": ?"(\w+)"', done.stdout)[0]
    [found["from a record"]] = explain("why", *host, f"{job}@{host[1]}", "--why-limit",
                                       "7s").values()
    text = "\n".join(f"{name}: {event['text']}" for name, event in found.items())
    bare = run("compute-sanitizer", "--demangle", "simple", "--show-backtrace", "device",
               "--print-limit", "1", "./scatter", code=None).stdout
    for name, event in found.items():
        places = [(each["kernel"], each["line"]) for each in event["complaints"]]
        wanted = [] if name == "clean" else [("scatter", None if "no-lines" in name else 2)]
        assert places == wanted, f"{name} has {places}\n{text}\nbare:\n{bare}"
    assert "finds nothing" in found["clean"]["text"], text
    return text


@check
def core(host: Host) -> str:
    plain = run("rrun", *host, "./probe", "crash", code=-11)
    done = run("rrun", *host, "--core", "./probe", "crash", code=-11)
    found = list(Path().glob("core.*"))
    assert len(found) == 1 and "lacks" not in done.stderr, done.stderr
    data = found[0].read_bytes()
    assert data.startswith(b"\x7fELF") and b"about to read" in data, done.stderr
    text = f"{len(data) >> 20} MiB in {struct.unpack_from('H', data, 56)[0]} segments, " \
        f"{done.seconds:.2f} s against {plain.seconds:.2f} s without"
    if gdb := shutil.which("gdb"):
        stack = run(gdb, "-nx", "-batch", "-ex", "bt", "./probe", found[0], code=None).stdout
        assert "read_device_pointer" in stack, stack
        text += "; gdb shows the crash"
    found[0].unlink()
    run("rrun", *host, "./probe", "compute")
    return text
