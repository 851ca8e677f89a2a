"""Rows about tests that compile kernels."""
from pathlib import Path

from harness import write

from .table import beside, line, take_turns, timed

PIGLIT = sorted(str(path) for kind in ("api", "custom")
                for path in Path("/usr/lib").glob(f"*/piglit/bin/cl-{kind}-*"))


def kernels(bed):
    """The second run of piglit on PoCL with --jit-cache, beside a warm bare run"""
    work = "Second run of piglit on PoCL"
    if not PIGLIT or not Path("/etc/OpenCL/vendors/pocl.icd").exists():
        yield line(work, "not measured: piglit or PoCL is not installed")
        return
    # A test that does not pass adds nothing to the cache, and so compiles on every run.
    tests = [test for test in PIGLIT[:bed.scaled(len(PIGLIT), 2)]
             if '"result": "pass"' in bed.user.tool(test, code=None).out]
    write(bed.folder / "CTestTestfile.cmake",
          "".join(f"add_test({Path(test).name} {test})\n" for test in tests))
    write(bed.folder / "tests.txt", "\n".join(tests))
    command = ["rrun", "test", *bed.tls(bed.agent().port), "tests.txt"]
    warm, bare = take_turns(bed.rounds(9), timed(bed.run, *command, "--jit-cache"),
                            timed(bed.run, "ctest", "-j2"))
    yield beside(f"{work}: {len(tests)} passing tests, 2 slots, over TLS", warm, "local ctest -j2",
                 bare, 1.05)
    [cold] = take_turns(1, timed(bed.run, *command), warm_up=False)
    yield beside("The same without --jit-cache", cold, "local ctest -j2", bare)


ROWS = [kernels]
