"""Checks, the kernel log, quarantines and resets, on stand-in devices."""
import os
import signal

import pytest
from harness import Device, wait_until, write
from harness.unkillable import Unkillable

FALLEN = "3,901,5000,-;NVRM: Xid (PCI:0000:03:00): 79, GPU has fallen off the bus.\n"
HUNG = "6,902,5000,-;i915 0000:03:00.0: [drm] GPU HANG: ecode 12:1:85dffffb, in test [7]\n"


@pytest.fixture
def bench(lab):
    """Where the hooks leave a trail. A file there that is named like a device fails its check."""
    folder = lab.new_folder("bench-")
    folder.chmod(0o777)
    write(folder / "trail", mode=0o666)
    os.mkfifo(folder / "kmsg")
    (folder / "kmsg").chmod(0o666)
    return folder


def check(bench):
    return (f"cd {bench}; echo check $RRUN_DEVICE >>trail; "
            "if cat $RRUN_DEVICE 2>/dev/null; then exit 3; fi")


def trail(bench):
    return (bench / "trail").read_text().splitlines()


def test_a_device_that_fails_its_check_gets_no_tests(start_agent, bench, ask, rrun, tmp_path):
    write(bench / "gpu2", "starting\nno device found\n")
    runner = start_agent(slots=4, devices=["gpu0", "gpu1", "gpu2", "gpu3"], check=check(bench))
    write(tmp_path / "tests.txt",
          "".join(f"sh -c 'test $RRUN_DEVICE != gpu2' {number}\n" for number in range(12)))
    run = rrun.test(runner, "tests.txt")
    assert {(result["status"], result["host"]) for result in run.results} == {("pass", runner.url)}
    assert {result["device"] for result in run.results} <= {"gpu0", "gpu1", "gpu3"}

    sick = ask("hosts", runner).devices["gpu2"]
    assert (sick["state"], sick["reason"]) == (
        "quarantined", "its check exited with 3: no device found")
    assert "no device found" in rrun(runner, "--device", "gpu2", "true", code=125).err
    assert "still out of service" in ask("resume", runner, "--device", "gpu2", user="admin",
                                         code=1).err
    (bench / "gpu2").unlink()
    assert ask("resume", runner, user="admin").devices["gpu2"]["state"] == "ready"


def test_checks_repeat_and_a_passing_one_lifts_the_quarantine(start_agent, bench, connect):
    alice = connect(start_agent(devices=[Device("gpu0", shares=2, check=check(bench))],
                                check_interval="20ms"))
    running = alice.start().until("RUNNING")
    write(bench / "gpu0", "ECC errors")
    assert alice.until_outages(1) == ["gpu0 is quarantined: its check exited with 3: ECC errors"]
    assert running.finish().exit.disturbed
    (bench / "gpu0").unlink()
    alice.until_outages(0)
    assert not alice.start().finish().exit.disturbed


def test_a_check_that_hangs_has_failed(start_agent, connect):
    alice = connect(start_agent(devices=[Device("gpu0", check="sleep 600")], check_timeout="50ms"))
    job = alice.start()
    assert job.ending() == "UNAVAILABLE" and b"did not end within 0.05 s" in job.exit.reason


def test_a_hang_disturbs_its_neighbours_and_is_followed_by_a_check(start_agent, bench, connect):
    alice = connect(start_agent(slots=4, devices=[Device("gpu0", shares=2, check=check(bench)),
                                                  "gpu1"]))
    neighbour, stranger = (alice.start(on=[id]).until("RUNNING") for id in ("gpu0", "gpu1"))
    suspect = alice.start(on=["gpu0"], timeout_ms=20)
    later = alice.start(on=["gpu0"])
    assert suspect.ending() == "TIMEOUT"
    assert suspect.exit.had_company and not suspect.exit.disturbed
    later.until("RUNNING")
    assert trail(bench) == ["check gpu0"] * 2
    assert [job.finish().exit.disturbed for job in (neighbour, stranger, later)] == [
        True, False, False]


def test_a_hang_in_the_kernel_log_disturbs_only_those_who_share(start_agent, bench, connect):
    alice = connect(start_agent(devices=[Device("gpu0", shares=2, pci="0000:03:00.0")],
                                kernel_log=bench / "kmsg"))
    alone = alice.start().until("RUNNING")
    (bench / "kmsg").write_text(HUNG)
    assert not alone.finish().exit.disturbed
    both = [alice.start().until("RUNNING") for _ in range(2)]
    (bench / "kmsg").write_text(HUNG)
    assert all(job.finish().exit.disturbed for job in both) and not alice.outages


def test_a_fatal_error_leads_to_a_reset_once_the_device_is_idle(start_agent, bench, connect):
    reset = f"cd {bench}; echo reset $RRUN_DEVICE_PCI >>trail; echo '{FALLEN.strip()}' >kmsg"
    alice = connect(start_agent(
        devices=[Device("gpu0", pci="0000:03:00.0", check=check(bench), reset=reset),
                 Device("gpu1", pci="0000:04:00.0")], kernel_log=bench / "kmsg"))
    running = alice.start(on=["gpu0"]).until("RUNNING")
    (bench / "kmsg").write_text(FALLEN)
    assert "gpu0 is quarantined: the kernel says: NVRM: Xid" in alice.until_outages(1)[0]
    assert alice.start().finish().devices == ["gpu1"] and trail(bench) == ["check gpu0"]
    assert running.finish().exit.disturbed
    alice.until_outages(0)
    alice.start(on=["gpu0"]).finish()
    assert trail(bench) == ["check gpu0", "reset 0000:03:00.0", "check gpu0"]


def test_without_hooks_only_an_admin_lifts_a_quarantine(start_agent, bench, ask):
    runner = start_agent(devices=[Device("gpu0", pci="0000:03:00.0")], kernel_log=bench / "kmsg")
    (bench / "kmsg").write_text(FALLEN.replace("3,", "11,", 1))  # as if a process had logged it
    assert ask("hosts", runner).devices["gpu0"]["state"] == "ready"
    (bench / "kmsg").write_text(FALLEN)
    wait_until(lambda: "quarantined" in runner.log)
    runner.stop()
    assert ask("resume", runner.start(), user="admin").devices["gpu0"]["state"] == "quarantined"
    resumed = ask("resume", runner, "--device", "gpu0", user="admin")
    assert resumed.devices["gpu0"]["state"] == "ready"


def test_a_failed_reset_is_the_new_reason(start_agent, ask):
    runner = start_agent(devices=["gpu0"], check="false", reset="echo need root >&2; exit 1")
    wait_until(lambda: ask("hosts", runner).devices["gpu0"]["reason"]
               == "its reset hook exited with 1: need root")


def test_an_unkillable_process_quarantines_its_device_until_it_is_gone(start_agent, bench, connect,
                                                                       rrun):
    runner = start_agent(slots=1, devices=[Device("gpu0", reset=f"echo reset >>{bench}/trail"),
                                           "gpu1"])
    bob = connect(runner, "bob")
    with Unkillable() as stuck:
        run = rrun.start(runner, "--device", "gpu0", "sh", "-c", 'echo up; exec "$@"', "sh",
                         *stuck.command)
        run.expect("up")  # rrun passes a signal on only once it knows that the program runs
        stuck.hold()
        waiting = bob.start().until("WAITING")
        run.send_signal(signal.SIGTERM)
        assert "survived SIGKILL" in run.finish(-signal.SIGTERM).err
        assert waiting.ending() == "UNAVAILABLE"
        assert bob.outages[0].startswith("gpu0 is quarantined: a process of alice's")
        assert bob.outages[1].endswith("hold all of its slots")
        wait_until(lambda: trail(bench) == ["reset"])
        assert [job.stuck for job in bob.request("QUEUE").jobs] == [True] and len(bob.outages) == 2
    bob.until_outages(0)
    bob.start(on=["gpu0"]).finish()
