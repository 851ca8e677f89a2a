"""The demo and the benchmarks keep working."""
import sys

import pytest

from harness import BUILD, SOURCE, program, write


@pytest.mark.needs("/usr/include/CL/cl.h", "/etc/OpenCL/vendors")
@pytest.mark.unsanitized("nearly all of its time goes to PoCL's compiler")
def test_the_demo_shows_passes_a_failure_and_a_crash(rrun, tmp_path):
    rrun.tool("cmake", "-S", SOURCE / "examples/demo", "-B", "demo", "-G", "Ninja")
    rrun.tool("cmake", "--build", "demo")
    run = rrun.tool(SOURCE / "examples/demo/run", "demo", timeout=300)
    shown = run.out + run.err
    for part in ("the sum is 705082704", "SIGSEGV", "reading the results back",
                 "needs only MALLOC_PERTURB_", "are intended"):
        assert part in shown
    assert "isolates less" not in shown
    assert (tmp_path / "demo/report.html").exists()


@pytest.mark.root
@pytest.mark.needs("rsync", "zstd", "/usr/bin/time")
@pytest.mark.unsanitized("benchmarks measure the optimised build")
def test_every_benchmark_row_can_be_measured(rrun):
    out = rrun.tool(sys.executable, "-B", "-m", "bench", "--smoke", cwd=SOURCE / "tests",
                    env={"RRUN_BUILD": BUILD}, timeout=600).out
    for peer in ("ctest", "lit", "ControlMaster", "rsync -az", "lower bound", "descriptors",
                 "longest stall"):
        assert peer in out


def test_the_benchmark_sees_a_stall_and_takes_no_wait_for_one(rrun, tmp_path):
    log = write(tmp_path / "log")
    loop = ("import select, time; poll = select.epoll().poll; began = time.monotonic(); "
            "poll(0); time.sleep(0.2); poll(0.5); poll(0); print(time.monotonic() - began)")
    whole_s = float(rrun.tool(program("loop_watch"), log, "own", sys.executable, "-c", loop).out)
    assert 0.2 <= int(log.read_text().split()[-2]) / 1e6 <= whole_s - 0.5
