"""What a runner keeps of its jobs, for how long, and what it does with a damaged record."""
import contextlib
import os
import shutil
from pathlib import Path

from gpu_lab import job_of
from harness import wait_until, write

MB = 1024 * 1024


def run_with_data(rrun, runner, code, size=MB):
    """A job that needs a file which no other job has."""
    write(rrun.cwd / "data", os.urandom(size))
    return job_of(rrun, runner, "sh", "-c", f"wc -c < $0; exit {code}", "data", code=code)


def size_of(folder):
    total = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):  # the runner prunes in the background
            total += path.stat().st_size if path.is_file() else 0
    return total


def wait_for_pruning(folder, most_bytes):
    wait_until(lambda: size_of(folder) <= most_bytes, "the records to be pruned")


def test_a_failures_files_outlast_the_cache_and_a_passs_do_not(rrun, start_agent):
    runner = start_agent(cache_size="1M")
    failed, passed = run_with_data(rrun, runner, 1), run_with_data(rrun, runner, 0)
    runner.stop()
    runner.start()
    assert rrun("repro", failed, code=1).out == f"{MB}\n"
    assert f"no longer has {rrun.cwd}/data" in rrun("repro", passed, code=125).err
    assert f"input {rrun.cwd}/data\n" in rrun("diff", passed, failed).out

    runner.stop()
    shutil.rmtree(runner.state / "objects")
    runner.start()
    assert rrun("repro", failed, code=1).out == f"{MB}\n"


def test_a_test_that_fails_with_exit_code_0_keeps_its_files(rrun, start_agent, tmp_path):
    runner = start_agent(cache_size="1K")
    write(tmp_path / "piglit", """#!/bin/sh\necho 'PIGLIT: {"result": "fail" }'\n""")
    result = rrun.test(runner, "./piglit", code=1).results[0]
    wait_until((runner.state / "records/failed" / result["job"]).exists, "the record to be kept")
    runner.stop()
    runner.start()
    assert "PIGLIT" in rrun("repro", runner, result["job"]).out


def test_the_oldest_failures_go_when_the_room_is_used_up(rrun, start_agent):
    runner = start_agent(records_size="4M")
    jobs = [run_with_data(rrun, runner, 1) for _ in range(6)]
    wait_for_pruning(runner.state / "records", 4 * MB)
    assert size_of(runner.state / "records") > 2 * MB
    assert "keeps records for 14 d, up to 4 MiB" in rrun("repro", jobs[0], code=125).err
    assert rrun("repro", jobs[-2], code=1).out == f"{MB}\n"

    run_with_data(rrun, runner, 1, size=5 * MB)
    wait_for_pruning(runner.state / "records", 4 * MB)
    rrun("show", jobs[-1])


def test_passes_stay_within_their_room_and_push_no_failure_out(rrun, start_agent):
    runner = start_agent(records_size="1M")
    failed = run_with_data(rrun, runner, 1, size=1000)
    results = rrun.test(runner, "--repeat", 60, "-e", f"FILL={'x' * 2000}", "/bin/true").results
    wait_for_pruning(runner.state / "records/passed", MB // 16 + 8192)
    rrun("show", runner, results[0]["job"], code=2)
    rrun("show", runner, results[-1]["job"])
    rrun("repro", failed, code=1)


def test_records_expire_and_their_files_are_let_go(rrun, start_agent):
    runner = start_agent(records_time="1s")
    job = run_with_data(rrun, runner, 1)
    wait_until(lambda: rrun("show", job, code=None).code == 2, "the record to expire")

    def is_pruned():
        (runner.state / "records/growth").unlink(missing_ok=True)
        job_of(rrun, runner, "false", code=1)
        return size_of(runner.state / "records") < MB
    wait_until(is_pruned, "its files to go")


def test_a_runner_can_keep_no_records(rrun, start_agent):
    runner = start_agent(records_size="0")
    result = rrun.test(runner, "/bin/false", code=1).results[0]
    assert result["repro"] is None
    assert "keeps no records" in rrun("repro", runner, result["job"], code=125).err
    assert not (runner.state / "records").exists()


def test_a_torn_write_costs_only_its_own_record(rrun, start_agent):
    runner = start_agent()
    before, torn = job_of(rrun, runner, "true"), job_of(rrun, runner, "true")
    log = max((runner.state / "records/passed").iterdir())
    os.truncate(log, log.stat().st_size - 10)
    after = job_of(rrun, runner, "true")
    assert "no record of job" in rrun("repro", torn, code=125).err
    rrun("repro", before)
    rrun("repro", after)


def test_a_newer_record_is_refused_and_left_alone(rrun, start_agent):
    runner = start_agent()
    job = job_of(rrun, runner, "false", code=1)
    path = runner.state / "records/failed" / job[:12]
    newer = path.read_bytes()[:24] + b"\2" + path.read_bytes()[25:]
    path.write_bytes(newer)
    assert "newer rrun-agent" in rrun("repro", job, code=125).err
    assert path.read_bytes() == newer


def test_records_of_the_first_format_are_still_read(rrun, start_agent):
    runner = start_agent(records_time="36500d")
    records = shutil.copytree(Path(__file__).with_name("records-1"), runner.state / "records")
    os.chown(records, runner.uid, -1)
    again = rrun("repro", runner, "00000000000f", code=3)
    assert again.out == "hello\n" and "kernel: 6.1.0 -> " in again.err
    assert rrun("diff", runner, "00000000000a", "00000000000f").out.endswith(
        "variable CODE\n  - 0  (-e)\n  + 3  (-e)\n")
