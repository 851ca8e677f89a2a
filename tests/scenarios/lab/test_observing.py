"""What a lab's own tools see: doctor, the metrics, and a client in another language."""
import os
import re
import shutil
import sys
import urllib.error
import urllib.request

import pytest
from harness import BUILD, SOURCE, Device, read_events, write

PROMTOOL = shutil.which("promtool", path=f"{BUILD}/servers/usr/bin:{SOURCE}/build/servers/usr/bin:"
                                         f"{os.defpath}")


def findings(result):
    return {event["check"]: event for event in result.events}


def test_doctor_checks_this_machine(rrun):
    found = {event["check"]: event["status"]
             for event in read_events(rrun("doctor", "--json", "-", code=None).out)}
    assert found["namespaces"] == found["seccomp"] == "ok" and {"fuse", "cgroups"} <= found.keys()


def test_doctor_gives_a_remedy_for_each_fault(start_agent, ask):
    runner = start_agent(fuse=False, kernel_log="/nowhere",
                         devices=[Device("gpu0", pci="0000:03:00.0"), Device("gpu1", nodes="/dev/gone")])
    result = ask("doctor", runner, code=1)
    found = findings(result)
    assert {check: found[check]["status"] for check in (
        "namespaces", "fuse", "device gpu0", "device gpu1", "kernel log", "certificates", "clock")} == {
        "namespaces": "ok", "fuse": "warning", "device gpu0": "ok", "device gpu1": "fault",
        "kernel log": "warning", "certificates": "ok", "clock": "ok"}
    assert all(event["remedy"] for event in result.events if event["status"] != "ok")
    assert "/dev/gone is missing" in result.out


def test_doctor_explains_a_host_that_it_cannot_enter(agent, lab, rrun):
    said = rrun("doctor", agent, "--identity", lab.runner(), code=1).out
    assert re.search(r"fault +identity +.* is not a user's\n +make one with", said)
    assert re.search(r"fault +connection", said)


@pytest.fixture
def scrape(start_agent, connect, ask):
    runner = start_agent(metrics="127.0.0.1:0", slots=3,
                         devices=[Device("gpu0", model='The "big" \\ one'), "gpu1"])
    bob = connect(runner, "bob")
    bob.start(script="exit 1").ending()
    bob.start(on=["gpu0"]).until("RUNNING")
    bob.start(on=["gpu0"]).until("WAITING")
    ask("drain", runner, "--device", "gpu1", "--reason", "fan", user="admin")
    base = re.search("metrics at (.*)/metrics", runner.log)[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return lambda path="/metrics": opener.open(base + path).read().decode()


def test_metrics_tell_the_state(scrape):
    assert {'rrun_slots 3', 'rrun_slots_used 1', 'rrun_jobs_ended_total{outcome="failed"} 1',
            'rrun_device_outage{device="gpu1",kind="drained"} 1',
            'rrun_device_outage{device="gpu0",kind="drained"} 0',
            'rrun_user_jobs{user="bob",state="waiting"} 1',
            r'rrun_device_info{device="gpu0",model="The \"big\" \\ one",driver=""} 1',
            } <= set(scrape().splitlines())
    with pytest.raises(urllib.error.HTTPError, match="404"):
        scrape("/other")


@pytest.mark.skipif(not PROMTOOL, reason="promtool is not installed")
def test_promtool_accepts_the_metrics(scrape, rrun):
    rrun.tool(PROMTOOL, "check", "metrics", input=scrape())


def test_the_example_client(agent, schemas, lab, rrun, tmp_path):
    def client(*words, **options):
        return rrun.tool(sys.executable, "-B", SOURCE / "examples/client/client.py",
                         f"{agent.address}:{agent.port}", lab.user(), *words,
                         env={"PYTHONPATH": schemas}, **options)

    assert client("status").out.endswith("of 2 slots in use\n")
    # Both the file and the output are larger than a stream's window.
    script = b'#!/bin/sh\ncat "$0"; echo "$1" >&2; exit 7\n' + os.urandom(3_000_000)
    done = client("run", write(tmp_path / "big", script), "a b", code=7)
    assert (done.stdout == script, done.err) == (True, "a b\n")
