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


def statuses(events):
    return {event["check"]: event["status"] for event in events}


def test_doctor_checks_this_machine(rrun):
    found = statuses(read_events(rrun("doctor", "--json", "-", code=None).out))
    assert found["namespaces"] == found["seccomp"] == "ok" and {"fuse", "cgroups"} <= found.keys()


def test_doctor_gives_a_remedy_for_each_fault(start_agent, ask):
    devices = [Device("gpu0", pci="0000:03:00.0"), Device("gpu1", nodes="/dev/gone")]
    runner = start_agent(fuse=False, ptrace=False, kernel_log="/nowhere", devices=devices)
    result = ask("doctor", runner, code=1)
    assert statuses(result.events).items() >= {
        "namespaces": "ok", "fuse": "warning", "device gpu0": "ok", "device gpu1": "fault",
        "kernel log": "warning", "certificates": "ok", "clock": "ok"}.items()
    assert all(event["remedy"] for event in result.events if event["status"] != "ok")
    assert "/dev/gone is missing" in result.out


def test_doctor_warns_of_an_identity_among_the_files_that_tests_see(start_agent, lab, ask):
    assert statuses(ask("doctor", start_agent(system=lab.folder)).events)["key"] == "warning"


def test_doctor_explains_a_host_that_it_cannot_enter(agent, lab, rrun):
    said = rrun("doctor", agent, "--identity", lab.runner(), code=1).out
    assert re.search(r"fault +identity +.* is not a user's\n +make one with", said)
    assert re.search(r"fault +connection", said)


@pytest.mark.needs("unshare")
def test_doctor_finds_that_namespaces_are_denied(rrun):
    confined = ("unshare", "--map-user=1000", "--map-group=1000", "--keep-caps", "sh", "-c",
                'echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"', "sh",
                "setpriv", "--inh-caps=-all", "--ambient-caps=-all")
    events = read_events(rrun.tool(*confined, *rrun.command("doctor", "--json", "-", "--keep", 0),
                                   code=1).out)
    assert statuses(events).items() >= {"namespaces": "fault", "seccomp": "ok"}.items()
    assert all(event["remedy"] for event in events if event["status"] == "fault")


def test_doctor_notices_a_wrong_clock(rrun, schemas, tmp_path):
    write(tmp_path / "slow_agent.py", """
        import struct, sys, time, lab_pb2, rrun_pb2
        def send(kind, message):
            data = message.SerializeToString()
            sys.stdout.buffer.write(struct.pack("!III", kind << 24 | len(data), 0, 1) + data)
        sys.stdout.buffer.write(b"\\nrrun-agent speaks\\n")
        send(rrun_pb2.HELLO, rrun_pb2.Hello(protocol=1, oldest_protocol=1))
        send(rrun_pb2.LAB_REPLY, lab_pb2.LabReply(time_ms=int(time.time() - 12600) * 1000))
        sys.stdout.flush()
        sys.stdin.buffer.read()
        """)
    said = rrun("doctor", "-H", f"exec:{sys.executable} -B slow_agent.py", "--keep", 0,
                env={"PYTHONPATH": schemas}).out
    assert re.search(r"warning +clock +it is 3 h (29|30|31) min behind", said)


@pytest.fixture
def scrape(start_agent, connect, ask):
    runner = start_agent(metrics="127.0.0.1:0", slots=3,
                         devices=[Device("gpu0", model='The "big" \\ one'), "gpu1"])
    bob = connect(runner, "bob")
    for script in "exit 1", "kill -KILL $$", "exit 77", "exit 0":
        bob.start(script=script).ending()
    bob.start(on=["gpu0"]).until("RUNNING")
    bob.start(on=["gpu0"]).until("WAITING")
    ask("drain", runner, "--device", "gpu1", "--reason", "fan", user="admin")
    base = re.search("metrics at (.*)/metrics", runner.log)[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return lambda path="/metrics": opener.open(base + path).read().decode()


def test_metrics_tell_the_state(scrape):
    assert {'rrun_slots 3', 'rrun_slots_used 1',
            'rrun_device_outage{device="gpu1",kind="drained"} 1',
            'rrun_device_outage{device="gpu0",kind="drained"} 0',
            'rrun_user_jobs{user="bob",state="waiting"} 1',
            r'rrun_device_info{device="gpu0",model="The \"big\" \\ one",driver=""} 1',
            } <= set(scrape().splitlines())
    with pytest.raises(urllib.error.HTTPError, match="404"):
        scrape("/other")


def test_a_skip_is_no_failure_in_the_metrics(scrape):
    assert dict(re.findall(r'rrun_jobs_ended_total{outcome="(.*)"} (.*)', scrape())) == {
        "passed": "1", "skipped": "1", "failed": "2", "timeout": "0", "oom": "0", "error": "0"}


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
