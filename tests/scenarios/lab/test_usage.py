"""A daemon's ledger, rrun usage, and the daemon's log."""
import datetime
import importlib
import os
import re
import time

import pytest
from harness import Device, wait_until

HOUR_MS, DAY_MS = 3_600_000, 86_400_000


@pytest.fixture
def messages(schemas):
    return importlib.import_module("lab_pb2")


@pytest.fixture
def usage(ask):
    def by_device_and_user(runner, *options):
        events = ask("usage", runner, *options).events
        return {(event["device"], event["user"]): event for event in events}
    return by_device_and_user


def restart_with(runner, content):
    runner.stop()
    (runner.state / "ledger").write_bytes(content)
    os.chown(runner.state / "ledger", runner.uid, -1)
    runner.start()


def test_who_ran_and_waited_where_outlives_the_daemon(start_agent, connect, usage, ask):
    runner = start_agent(slots=4, devices=[Device("gpu0"), Device("gpu1", shares=2)])
    ann, bob = connect(runner, "ann"), connect(runner, "bob")
    no_gpu = importlib.import_module("job_pb2").Placement(gpus=0)
    began = time.monotonic()
    first = ann.start(on=["gpu0"]).until("RUNNING")
    half = ann.start(on=["gpu1"]).until("RUNNING")
    second = bob.start(on=["gpu0"]).until("WAITING")
    from_waiting = time.monotonic()
    # A job counts while it runs, and once only.
    wait_until(lambda: usage(runner)["gpu1", "ann"]["busy_s"] > 0.2, "the jobs to have run")
    least_s = time.monotonic() - from_waiting
    for job in first, half, second, bob.start(placement=no_gpu):
        job.finish()
    most_s = time.monotonic() - began

    before = usage(runner)
    assert {key: event["jobs"] for key, event in before.items()} == {
        ("gpu0", "ann"): 1, ("gpu1", "ann"): 1, ("gpu0", "bob"): 1, (None, "bob"): 1}
    whole, shared, late = before["gpu0", "ann"], before["gpu1", "ann"], before["gpu0", "bob"]
    assert least_s - 0.01 <= whole["busy_s"] == whole["device_s"] <= most_s
    assert shared["device_s"] == pytest.approx(shared["busy_s"] / 2, rel=0.1)
    assert least_s - 0.01 <= late["waited_s"] == late["longest_wait_s"] <= most_s
    runner.stop()
    runner.start()
    assert usage(runner) == before
    table = ask("usage", runner).out
    assert re.search(r"^bob +1 .*/gpu0$", table, re.M) and re.search(r"^bob +2 ", table, re.M)


def test_a_programs_wait_for_a_free_host_counts(start_agent, connect, usage, ask, rrun):
    runners = [start_agent(slots=1) for _ in range(2)]
    jobs = [connect(runner, "bob").start().until("RUNNING") for runner in runners]
    call = rrun.start(*runners, "--keep", 0, "true")

    def age_s():
        return max([0, *(event["age_s"] for event in ask("queue", runners[0]).events
                         if event["event"] == "job" and event["state"] == "waiting")])
    wait_until(lambda: age_s() > 0.2, "the program to have waited")
    jobs[0].finish()
    call.finish()
    assert usage(runners[0])[None, "alice"]["waited_s"] >= 0.19
    assert (None, "alice") not in usage(runners[1])


def test_a_reservation_counts_through_a_crash_until_its_release(start_agent, usage, ask):
    runner = start_agent(devices=["gpu0", "gpu1"])
    began = time.time()
    ask("reserve", runner, "--for", "1h", user="bob")
    reserved = time.time()
    wait_until((runner.state / "ledger").exists, "the ledger to be saved")
    runner.kill()
    runner.start()
    least_s = time.time() - reserved
    ask("release", runner, user="bob")
    after = usage(runner)
    assert after.keys() == {("gpu0", "bob"), ("gpu1", "bob")}
    assert least_s - 0.01 <= after["gpu1", "bob"]["reserved_s"] <= time.time() - began
    assert usage(runner) == after


def test_old_hours_become_days_and_the_oldest_go(start_agent, usage, messages):
    runner = start_agent(devices=["gpu0"])
    today = int(time.time() * 1000) // DAY_MS * DAY_MS

    def row(start, user):
        return messages.Usage(start_ms=start, length_ms=HOUR_MS, device=b"gpu0", user=user, jobs=1)
    ledger = messages.Ledger(format=1, time_ms=today - 20 * DAY_MS, rows=[
        *(row(today - 11 * DAY_MS + hour * HOUR_MS, b"ann") for hour in range(24)),
        *(row(today - 2 * DAY_MS + hour * HOUR_MS, b"ann") for hour in range(5))])
    # It ran out while the daemon was down.
    ledger.reservations.add(device=b"gpu0", user=b"bob", until_ms=today - 19 * DAY_MS + HOUR_MS)
    restart_with(runner, ledger.SerializeToString())
    month = usage(runner)
    assert (month["gpu0", "ann"]["jobs"], month["gpu0", "bob"]["reserved_s"]) == (29, 25 * 3600)
    assert [event["jobs"] for event in usage(runner, "--since", "7d").values()] == [5]

    del ledger.rows[:], ledger.reservations[:]
    ledger.rows.extend(row(today - (10 + i) * DAY_MS, user) for i in range(10000)
                       for user in (b"a" * 64, b"b" * 64, b"c" * 64, b"d" * 64))
    ledger.reservations.add(device=b"gpu0", user=b"bob", until_ms=today - 19 * DAY_MS)
    restart_with(runner, ledger.SerializeToString())
    everything = usage(runner, "--since", "20000d")
    assert sum(event["jobs"] for event in everything.values()) == 39999
    assert everything["gpu0", "bob"]["reserved_s"] == 24 * 3600


@pytest.mark.parametrize("content, message, kept_as", [
    (b"", "was damaged", "ledger.broken"),
    (b"\x08\x01\x1a\x7fcut short", "was damaged", "ledger.broken"),
    (b"\x08\x02", "from a newer rrun-agent", "ledger")], ids=["empty", "cut", "newer"])
def test_a_ledger_that_cannot_be_read_is_named_and_kept(start_agent, connect, ask, content,
                                                        message, kept_as):
    runner = start_agent()
    restart_with(runner, content)
    connect(runner, "bob").start().finish()
    result = ask("usage", runner)
    assert message in result.err and [event["jobs"] for event in result.events] == [1]
    runner.stop()
    assert runner.log.count(message) == 1 and (runner.state / kept_as).read_bytes() == content


def test_hosts_that_give_no_ledger(start_agent, ask, rrun):
    runner = start_agent()
    assert "Nobody used or reserved this host in the last 30 d" in ask("usage", runner).out
    assert "runs no daemon" in rrun("usage", "--keep", 0, code=1).err
    runner.stop()
    assert "cannot reach" in ask("usage", runner, code=125).err
    assert not (runner.state / "ledger").exists()
    assert "is not a time" in rrun("usage", "--since", "monday", code=2).err


def test_the_log_has_times_and_each_jobs_end(start_agent, connect):
    runner = start_agent(env={"TZ": "JST-9"})
    bob = connect(runner, "bob")
    for name, script, timeout_ms in (("a", "exit 3", 0), ("b\nforged", "kill -SEGV $$", 0),
                                     ("c", "cat", 50)):
        bob.start(name, script, timeout_ms=timeout_ms).ending()
    bob.start("d").until("RUNNING")
    bob.close()
    wait_until(lambda: "'s d ended" in runner.log, "the last job's end")
    assert re.findall(r"job (\w+): bob runs", runner.log) == re.findall(r"job (\w+): bob's",
                                                                        runner.log)
    assert re.findall(r"bob's (.*) \(ran [\d.]+ s, waited [\d.]+ s\)\n", runner.log) == [
        "a ended: exit code 3", "b forged ended: killed by SIGSEGV",
        "c ended: timed out after 0.05 s", "d ended: cancelled"]
    for line in runner.log.splitlines():
        stamp = datetime.datetime.strptime(line.split()[0], "%Y-%m-%dT%H:%M:%S.%f%z")
        assert abs(time.time() - stamp.timestamp()) < 3600
