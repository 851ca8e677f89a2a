"""rrun hunt measures how often a program fails, and where."""
import re
import signal
from pathlib import Path

import pytest
from gpu_lab import job_of, repro_words, start_gpu_runner
from harness import find_processes, read_events, wait_until, write

BINDLESS = ["--profile", "bindless"]


def hunt(rrun, *arguments, code):
    run = rrun("hunt", "--json", "-", *arguments, code=code)
    run.cells, run.results = read_events(run.out, "cell"), read_events(run.out, "result")
    return run


def test_it_finds_the_runner_where_a_test_fails_now_and_then(rrun, good, bad, usm_copy):
    run = hunt(rrun, good, bad, *BINDLESS, "-e", "DRIVER_RACE=50", "-n", 50, "--", usm_copy, code=1)
    clean, flaky = run.cells
    failures = [result for result in run.results if result["status"] != "pass"]
    assert (clean["host"], clean["runs"], clean["failures"], clean["rate_low"]) == (good.url, 50, 0,
                                                                                    0)
    assert clean["rate_high"] == pytest.approx(1 - 0.025 ** (1 / 50), abs=1e-5)
    assert (flaky["host"], flaky["runs"], flaky["failures"]) == (bad.url, 50, len(failures))
    assert 0 < flaky["rate_low"] < len(failures) / 50 < flaky["rate_high"] < 1
    assert re.search(rf"{good.url}/gpu0 +50 +0 +0% +0% to 7.1%\n", run.err)
    assert f"{bad.url}/gpu0 fails more often than {good.url}/gpu0" in run.err
    assert f"{len(failures)} runs: SIGSEGV in libstandin_driver" in run.err
    rrun(*repro_words(run.err), "-e", "DRIVER_RACE=100", code=-signal.SIGSEGV)


def test_cells_are_devices_and_variables(rrun, start_agent):
    runner = start_agent(devices=["gpu0", "gpu1"])
    run = hunt(rrun, runner, "--vary", "A=1", "--vary", "A", "-n", 6,
               "sh", "-c", 'echo on $RRUN_DEVICE; [ "$RRUN_DEVICE$A" != gpu11 ]', code=1)
    assert [(cell["device"], cell["vary"], cell["runs"],
             cell["failures"]) for cell in run.cells] == [
        ("gpu0", {"A": "1"}, 6, 0), ("gpu0", {"A": None}, 6, 0),
        ("gpu1", {"A": "1"}, 6, 6), ("gpu1", {"A": None}, 6, 0)]
    assert run.err.count("gpu1 A=1 fails more often") == 2
    logs = [Path(each["stdout"]).read_text() for each in run.results if each["status"] == "fail"]
    assert logs == ["on gpu1\n"] * 6


def test_too_few_runs_prove_nothing(rrun, agent):
    run = rrun("hunt", agent, "--vary", "A=1", "--vary", "A=0", "-n", 3, "sh", "-c", "exit $A",
               code=1)
    assert "no difference between cells is more than chance" in run.out


def test_a_recorded_job_is_hunted_without_its_checkout(rrun, colleague, start_agent, lab, bad,
                                                       usm_copy):
    job = job_of(rrun, bad, *BINDLESS, usm_copy, code=-signal.SIGSEGV)
    run = hunt(colleague, "--vary", "UseBindlessMode=0", "--vary", "UseBindlessMode=1", "-n", 3,
               job, code=1)
    assert [(cell["host"], cell["failures"]) for cell in run.cells] == [(bad.url, 0), (bad.url, 3)]
    fresh = start_gpu_runner(start_agent, lab)
    run = hunt(colleague, "-H", fresh.url, "-H", bad.url, "-n", 3, job, code=1)
    assert [(cell["runs"], cell["failures"]) for cell in run.cells] == [(3, 0), (3, 3)]


def test_it_can_stop_at_the_first_failure(rrun, bad, usm_copy):
    run = hunt(rrun, bad, *BINDLESS, "-e", "DRIVER_RACE=30", "-n", 100000, "--until-failure",
               usm_copy, code=1)
    assert 1 <= run.cells[0]["failures"] <= 4 and run.cells[0]["runs"] < 200


def test_every_run_shares_its_device_with_the_load(rrun, good, tmp_path):
    write(tmp_path / "stress", "#!/bin/sh\n: > litter\nexec sleep 86401\n")
    run = hunt(rrun, good, "--load", "./stress", "-n", 4, "true", code=0)
    alone = job_of(rrun, good, "--exclusive", "true")
    for result in run.results:
        assert "shared its device\n  - no\n  + yes" in rrun("diff", alone,
                                                            f"{result['job']}@{good.url}").out
    assert len(run.results) == 4 and not (tmp_path / "litter").exists()
    assert not find_processes("86401")


def test_a_load_that_cannot_run_is_no_clean_hunt(rrun, agent, start_agent):
    assert "--load failed" in rrun("hunt", agent, "--load", "./missing", "true", code=125).err
    assert "no slot" in rrun("hunt", start_agent(slots=1), "--load", "true", "true", code=125).err


def test_what_did_not_run_is_not_counted_as_a_pass(rrun, agent):
    assert "missing not found" in rrun("hunt", agent, "./missing", code=125).err
    assert "5 skipped themselves" in rrun("hunt", agent, "-n", 5, "sh", "-c", "exit 77",
                                          code=125).out


def test_a_host_that_is_down_keeps_its_cell(rrun, agent, start_agent):
    down = start_agent()
    down.stop()
    run = hunt(rrun, agent, down, "--wait-for-hosts", 0, "-n", 3, "true", code=125)
    assert [(cell["host"], cell["runs"]) for cell in run.cells] == [(agent.url, 3), (down.url, 0)]


def test_an_interrupted_hunt_reports_what_it_has(rrun, agent, tmp_path):
    started = rrun.start("hunt", agent, "--json", "events", "-n", 1000000, "false")
    wait_until(lambda: read_events(tmp_path / "events", "result"), "a result")
    started.send_signal(signal.SIGINT)
    assert re.search(r" (\d+) +\1 +100%", started.finish(125).out)


@pytest.mark.parametrize("words, message", [
    ([], "name a program"),
    (["-n", "0", "true"], "--runs"),
    (["--load", "a | b", "true"], "--load"),
    (["--load", "true", "--exclusive", "true"], "--exclusive"),
    (["--pin", "A=1", "--vary", "A=2", "true"], "pin conflict"),
])
def test_misuse_is_named(rrun, words, message):
    assert message in rrun("hunt", *words, code=2).err
