"""rrun bisect finds the first version with which a program fails."""
import os
import signal

import pytest
from gpu_lab import job_of, repro_words
from harness import Device, find_processes, read_events, wait_until, write


def values(count):
    return [f"--vary=V={number}" for number in range(count)]


def bisect(rrun, *arguments, code, **options):
    run = rrun("bisect", "--json", "-", *arguments, code=code, **options)
    [run.event], run.results = read_events(run.out, "bisect"), read_events(run.out, "result")
    run.answer = run.event["finding"], run.event["last_good"], run.event["first_bad"]
    assert run.event["runs"] == len(run.results) == sum(
        version["runs"] for version in run.event["versions"])
    return run


def test_it_names_the_first_bad_value_and_a_job_that_shows_it(rrun, agent):
    run = bisect(rrun, agent, *values(32), "sh", "-c", "[ $V -lt 21 ] || exit 3", code=0)
    assert run.answer == ("found", "V=20", "V=21") and run.event["candidates"] == ["V=21"]
    assert run.event["certainty"] >= 0.998 and run.event["runs"] < 45
    seen = {(int(result["vary"]["V"]), result["status"]) for result in run.results}
    assert {(0, "pass"), (20, "pass"), (21, "fail"), (31, "fail")} <= seen
    assert "first bad: V=21" in run.err and "% sure" in run.err
    rrun(*repro_words(run.err), code=3)


def test_a_version_may_leave_the_variable_unset_and_other_variables_stay(rrun, agent):
    run = bisect(rrun, agent, "--vary", "W=x", "--vary", "V", "--vary", "V=", "--vary", "V=\x1b[2J",
                 "sh", "-c", '[ "$W${V+set}" = x ]', code=0)
    assert run.answer == ("found", "V", "V=") and "\x1b" not in run.err


@pytest.mark.parametrize("script, finding, said", [
    ("false", "oldest-fails", "the oldest, V=0, fails too"),
    ("true", "never-fails", "the newest, V=7, never failed in 6 runs"),
    ("[ $V -gt 3 ]", "never-fails", "give the versions oldest first"),
    ("[ $V = 7 ] && exit 77; true", "never-fails", "the newest that runs, V=6"),
])
def test_both_ends_are_checked(rrun, agent, script, finding, said):
    run = bisect(rrun, agent, "-n", 6, *values(8), "sh", "-c", script, code=1)
    assert run.answer == (finding, None, None) and said in run.err


def test_too_few_runs_name_no_version(rrun, agent):
    run = bisect(rrun, agent, "-n", 2, *values(8), "sh", "-c", "[ $V -lt 4 ]", code=1)
    assert run.answer == ("unsure", None, None) and "a larger -n" in run.err


@pytest.mark.parametrize("broken", ["exit 77", "exit 125", "./missing", "exit 1"])
def test_versions_that_cannot_run_are_stepped_over(rrun, agent, broken):
    script = f"case $V in 0|[5-9]|15) {broken}; exit;; esac; [ $V -lt 12 ] || kill -SEGV $$"
    run = bisect(rrun, agent, "--no-evidence", *values(15 if broken == "exit 1" else 16),
                 "sh", "-c", script, code=0)
    assert run.answer == ("found", "V=11", "V=12")


def test_versions_that_cannot_run_at_the_boundary_leave_a_range(rrun, agent):
    run = bisect(rrun, agent, *values(8), "sh", "-c",
                 "case $V in 3|4) exit 77;; esac; [ $V -lt 4 ]", code=1)
    assert run.answer == ("range", "V=2", None) and run.event["candidates"] == ["V=3", "V=4", "V=5"]
    assert "cannot run: exit code 77" in run.err


def test_a_program_that_never_runs_is_no_answer(rrun, agent):
    run = bisect(rrun, agent, *values(3), "./missing", code=125)
    assert run.answer == ("nothing-runs", None, None) and "missing not found" in run.err


@pytest.mark.parametrize("command, code, said", [
    ("bisect", 0, "first bad: V=2"), ("hunt", 1, "1 failed on a device that another job may have")])
def test_a_neighbours_hang_makes_no_version_bad(rrun, start_agent, lab, command, code, said):
    folder = lab.new_folder("gates-")
    for name in ("once", "gate"):
        os.mkfifo(folder / name)
        (folder / name).chmod(0o666)
    runner = start_agent(devices=[Device("gpu0", shares=2)], slots=2, system=folder)
    script = (f"[ $V = 0 ] && dd if={folder}/once iflag=nonblock bs=1 count=1 | grep x && "
              f"cat {folder}/gate && exit 1; [ $V -lt 2 ]")
    with open(folder / "once", "r+b", buffering=0) as once:
        once.write(b"x")
        search = rrun.start(command, runner, "-j", 1, *["-n", 1] * (command == "hunt"), *values(3),
                            "sh", "-c", script)
        with open(folder / "gate", "w"):
            rrun(runner, "--timeout", "0.05", "--no-evidence", "sleep", "600", code=124)
        run = search.finish(code)
    assert said in run.out + run.err


def test_passes_count_only_on_devices_that_show_the_failure(rrun, start_agent):
    runner = start_agent(devices=["gpu0", "gpu1", "gpu2"], slots=3)
    run = bisect(rrun, runner, *values(16), "sh", "-c",
                 "[ $RRUN_DEVICE = gpu0 ] || [ $V -lt 5 ]", code=0)
    assert run.answer == ("found", "V=4", "V=5")
    assert f"the failure did not show on {runner.url}/gpu0," in run.err
    assert {result["vary"]["V"] for result in run.results if result["device"] == "gpu0"} == {"15"}


def test_several_versions_run_at_once_and_a_signal_ends_the_search(rrun, start_agent):
    runner = start_agent(devices=["gpu0", "gpu1", "gpu2"], slots=3)
    search = rrun.start("bisect", runner, "--json", "events", *values(32), "sh", "-c",
                        "[ $V = 31 ] && exit 1; [ $V = 0 ] || exec sleep 8650$V")
    wait_until(lambda: sum(bool(find_processes(f"8650{each}")) for each in range(32)) == 3,
               "three versions to run at once")
    search.send_signal(signal.SIGINT)
    assert "no answer: V=31 fails, but" in search.finish(code=125).out


def test_a_device_that_is_busy_does_not_hold_the_answer_up(rrun, start_agent):
    runner = start_agent(devices=["gpu0", "gpu1"])
    other = rrun.start(runner, "--device", "gpu0", "sh", "-c", "echo on; exec sleep 86501")
    other.expect("on")
    run = bisect(rrun, runner, *values(4), "sh", "-c", "[ $V -lt 2 ]", code=0)
    assert run.answer == ("found", "V=1", "V=2")
    other.terminate()
    other.finish(code=None)


def test_the_other_hosts_finish_when_one_is_lost(rrun, agent, start_agent):
    gone = start_agent()
    gone.stop()
    run = bisect(rrun, gone, agent, "--wait-for-hosts", "0", *values(4), "sh", "-c", "[ $V -lt 2 ]",
                 code=0)
    assert run.answer == ("found", "V=1", "V=2")
    assert "giving up" in bisect(rrun, gone, "--wait-for-hosts", "0", *values(4), "true",
                                 code=125).err


def test_a_recorded_job_is_bisected_without_its_checkout(rrun, colleague, agent, tmp_path):
    write(tmp_path / "check", "#!/bin/sh\n[ $V -lt 3 ]\n")
    job = job_of(rrun, agent, "-e", "V=9", "./check", code=1)
    (tmp_path / "check").unlink()
    assert bisect(colleague, *values(6), job, code=0).answer == ("found", "V=2", "V=3")


@pytest.mark.parametrize("arguments, said", [
    (["--vary", "V=1", "V=2", "V=3", "true"], "--vary=LEVEL={1..9}"),
    ([*values(2), "--vary", "W=1", "--vary", "W=2", "true"], "one thing at a time"),
    ([*values(2), *values(1), "true"], "'V=0' is given twice"),
    (values(2), "name a program"),
    ([*values(2), "--pin", "V=1", "true"], "V"),
])
def test_misuse_is_named(rrun, arguments, said):
    assert said in rrun("bisect", *arguments, code=2).err
