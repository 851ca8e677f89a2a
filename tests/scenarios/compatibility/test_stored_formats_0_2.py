"""Every later rrun and agent must read what release 0.2.0 has stored."""
import contextlib
import platform
import sqlite3

import pytest
from stored_samples import copy_sample, events, restore_state

from harness import AGENT, read_events, write

COMMIT = "4be1c07d52a9e3f8016b7c4d9e2a5f3081c6b7d4"
PATHS = ("folder", "stdout", "stderr", "core")  # which move with the run's folder


@pytest.fixture
def sample(tmp_path):
    return copy_sample("0.2.0", tmp_path)


def test_every_event_and_field_of_a_run_is_given_back(rrun, sample):
    stored = [event for journal in sorted(sample.glob("home/runs/sample/journal/*"))
              for event in read_events(journal)]
    assert {event["event"] for event in stored} == {
        "start", "setup", "open", "result", "notice", "why", "end"}
    for old, new in zip(stored, events(rrun, sample, "report"), strict=True):
        assert {key: new[key] for key in old if key not in PATHS} == {
            key: old[key] for key in old if key not in PATHS}

    (run,) = events(rrun, sample, "runs")
    assert (run["commit"], run["verdict"], sum(run["counts"].values())) == (COMMIT, "failed", 8)
    for report in (["show"], ["report", "--junit", "-"], ["report", "--html", "-"]):
        text = rrun(*report, "--home", sample / "home").out
        assert "fails beside hog on one GPU: 10 of 10, against 0 of 10 alone" in text
        assert "driver: 1.6.33578, Intel Level Zero, from driver" in text


def test_the_history_is_read_and_added_to(rrun, sample, tmp_path):
    path = sample / "home/history.sqlite"
    with contextlib.closing(sqlite3.connect(path)) as db, db:  # or its rows expire one day
        for table in ("durations", "outcomes", "suites", "runs", "tracks", "days", "gpu_memory"):
            db.execute(f"UPDATE {table} SET day = unixepoch() / 86400")
    write(tmp_path / "rrun.conf", "[host other]\naddress = local\n")
    write(tmp_path / "tests.jsonl", '{"name": "hog", "command": ["false"]}\n')
    rrun("test", "-H", "other", "--gpus", 0, "--history", path, "tests.jsonl", code=1)

    broken = {trend["test"]: trend for trend in events(rrun, sample, "trends")}
    assert sorted(broken) == ["confined", "hog", "layered", "victim", "warm"]
    assert broken["layered"]["first_failure"] == {
        "run": "sample", "commit": COMMIT, "time": 1798731202.631, "job": "06dc5faf74af",
        "host": "runner", "driver": "1.6.33578", "status": "crash",
        "reason": "SIGSEGV in crash+0x4001e2"}
    with contextlib.closing(sqlite3.connect(path)) as db:
        assert dict(db.execute("SELECT test, bytes FROM gpu_memory"))["large"] == 3 * 2 ** 30
    assert [rate["recent"] for rate in events(rrun, sample, "runs", "--rates")
            if rate["test"] == "hog"] == [".F"]


def test_the_configs_of_an_install_are_read(rrun, sample, agent, lab, tmp_path):
    """The host's section asks for a level that the shared agent does not allow."""
    write(tmp_path / "own.conf", (sample / "installed/rrun.conf").read_text()
          .replace("tls://127.0.0.1:43511", agent.url)
          .replace("/tmp/sample/home/identity.pem", str(lab.user())))
    assert "landlock" in rrun("-H", "gpu-7", "--config", "own.conf", "true", code=125).err
    host = f"exec:{AGENT} stdio --socket no --config {sample}/installed/agent.conf"
    assert rrun("--keep", 0, "-H", host, "echo", "ran").out == "ran\n"


@pytest.fixture
def runner(start_agent, lab, sample):
    """The sample's runner had one whole card, and one with two tiles."""
    machine = lab.new_folder("machine-")
    for number, tiles in enumerate([[], ["tile0/id", "tile1/id"]]):
        card = machine / f"sys/bus/pci/devices/0000:0{number}:00.0"
        for name, text in {"vendor": "0x8086", "device": "0x0bd5", "class": "0x038000",
                           f"drm/renderD{128 + number}/dev": "",
                           **dict.fromkeys(tiles, "")}.items():
            write(card / name, f"{text}\n")
        write(machine / f"dev/dri/renderD{128 + number}", "", 0o666)
    agent = start_agent(discover=machine, kernel_log="no", allow="landlock, io_uring")
    return restore_state(agent, sample).start()


def test_a_runners_holds_ledger_and_records(rrun, runner):
    (host,) = read_events(rrun("hosts", runner, "--json", "-", code=None).out, "host")
    assert {device["id"]: device["state"] for device in host["devices"]} == {
        "gpu0": "ready", "gpu1": "drained", "gpu1.1": "ready"}
    usage = read_events(rrun("usage", runner, "--since", "36500d", "--json", "-").out)
    assert [(row["user"], row["jobs"], row["busy_s"], row["device_s"], row["reserved_s"])
            for row in usage] == [("admin", 0, 0, 0, 1.02), ("alice", 7, 1.358, 0.34, 0)]

    for job, lines in {
            "a1bade01f162": ["kernel cache: warm", "isolation: full, with io_uring",
                             "  06e1b1abcc85 from 0.012 s to 0.056 s: large"],
            "22631ef8b4c9": ["  pass from 0.000 s to 0.706 s: cases/Gpu.Hog"],
            "1044e2751a3c": ["isolation: landlock"],
            "06dc5faf74af": ["image: image", "  FROM_IMAGE=1  (the image)",
                             "driver: 1.6.33578, Intel Level Zero, from driver"]}.items():
        assert set(lines) <= set(rrun("show", runner, job).out.splitlines())
    assert "kernel cache is gone" in rrun("repro", runner, "a1bade01f162", code=3).err


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the recorded program is for x86-64")
def test_a_job_runs_again_with_its_image_and_driver(rrun, runner, needs_fuse):
    assert rrun("repro", runner, "06dc5faf74af", code=-11).out == "image\ndriver\n"
