"""Every later rrun and agent must read what release 0.1.0 has stored."""
import os

import pytest
from stored_samples import copy_sample, events, restore_state

from harness import Device, read_events, write


@pytest.fixture
def sample(tmp_path):
    return copy_sample("1", tmp_path)


def test_a_run(rrun, sample):
    (run,) = events(rrun, sample, "runs")
    assert (run["run"], run["verdict"]) == ("sample", "failed")
    assert {status: count for status, count in run["counts"].items() if count} == {
        "pass": 1, "fail": 1, "skip": 1}
    text = rrun("show", "--home", sample / "home", "fails").out
    assert text.count("| checking 3 with ZE_DEBUG=1") == 2 and "ZE_DEBUG=1  (--pin)" in text


def test_the_history_is_read_and_added_to(rrun, sample, tmp_path):
    write(tmp_path / "rrun.conf", "[host runner]\naddress = local\n")
    write(tmp_path / "tests.jsonl", '{"name": "fails", "command": ["true"]}\n')
    rrun("test", "-H", "runner", "--history", sample / "home/history.sqlite", "tests.jsonl")
    (rate,) = events(rrun, sample, "runs", "--rates")
    assert (rate["test"], rate["host"], rate["recent"]) == ("fails", "runner", "FF.")


@pytest.fixture
def runner(start_agent, sample):
    devices = [Device(f"gpu{i}", driver="1.6.33276") for i in range(3)]
    return restore_state(start_agent(devices=devices), sample)


def test_a_runners_holds_and_records(rrun, sample, runner):
    runner.start()
    (host,) = read_events(rrun("hosts", runner, "--json", "-", code=None).out, "host")
    assert [device["state"] for device in host["devices"]] == ["ready", "drained", "reserved"]

    jobs = {result["test"]: result["job"]
            for result in events(rrun, sample, "report", kind="result")}
    assert rrun("repro", runner, jobs["fails"], code=3).out == "checking 3 with ZE_DEBUG=1\n"
    assert "./check 0" in rrun("diff", runner, jobs["passes"], jobs["fails"], code=None).out


def test_a_newer_state_is_refused_without_damage(rrun, runner):
    def contents():
        return {path: path.read_bytes() for path in runner.state.rglob("*") if path.is_file()}
    (runner.state / "format").write_text("999\n")
    before = contents()
    run = rrun.tool("rrun-agent", "stdio", "--state", runner.state, input="", code=1,
                    user=runner.uid if os.geteuid() == 0 else None)
    assert "format 999" in run.err and contents() == before
