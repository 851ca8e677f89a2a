"""One agent and many controllers: shares, turns, probes, and what `queue` shows of them."""
import signal

import pytest
from harness import Device, wait_until, write


def order_of_turns(watcher, first, waiting):
    """Lets the jobs of a one-slot agent run, and gives their names in the order that they ran."""
    names = []
    first.finish()
    while waiting:
        running = wait_until(lambda: [job.name.decode() for job in watcher.request("QUEUE").jobs
                                      if job.running and job.name.decode() in waiting])
        names += running
        waiting.pop(running[0]).finish()
    return " ".join(names)


def line_up(puppet, names, **fields):
    return {name: puppet.start(name, **fields).until("WAITING") for name in names.split()}


@pytest.fixture(scope="module")
def one_slot(start_module_agent):
    return start_module_agent(slots=1)


def test_users_take_turns(one_slot, connect):
    alice, bob = connect(one_slot), connect(one_slot, "bob")
    first = alice.start().until("RUNNING")
    waiting = line_up(alice, "a1 a2 a3", in_suite=True) | line_up(bob, "b1 b2", in_suite=True)
    assert order_of_turns(alice, first, waiting) == "b1 a1 b2 a2 a3"


def test_priority_goes_first_and_then_a_single_program(one_slot, connect):
    alice, bob = connect(one_slot), connect(one_slot, "bob")
    first = bob.start().until("RUNNING")
    waiting = (line_up(alice, "low", priority=-1) | line_up(alice, "s1 s2", in_suite=True)
               | line_up(bob, "single") | line_up(bob, "high", in_suite=True, priority=1))
    assert order_of_turns(alice, first, waiting) == "high single s1 s2 low"


def test_a_low_priority_ages(start_agent, connect):
    runner = start_agent(slots=1, ageing="1ms")
    alice, bob = connect(runner), connect(runner, "bob")
    first = alice.start().until("RUNNING")
    waiting = line_up(bob, "low") | line_up(alice, "h1 h2 h3 h4 h5", priority=2)
    assert order_of_turns(alice, first, waiting) == "h1 h2 low h3 h4 h5"


def test_only_an_admin_goes_over_the_highest_priority(one_slot, rrun, lab):
    rrun(one_slot, "--priority", 10, "true")
    assert "limit of 10" in rrun(one_slot, "--priority", 11, "true", code=125).err
    rrun(one_slot, "--identity", lab.admin(), "--priority", 11, "true")


def test_a_probe_leaves_its_turn_to_a_job(one_slot, connect):
    alice, bob = connect(one_slot), connect(one_slot, "bob")
    first = bob.start().until("RUNNING")
    probe, second_probe = (alice.start(probe=True).until("WAITING") for _ in range(2))
    rival = bob.start("rival").until("WAITING")
    first.finish()
    probe.until("FREE")
    assert bob.request("STATUS").slots_used == 1 and rival.state == "WAITING"

    heir = alice.start(in_place_of=probe.number).until("RUNNING")
    assert probe.ending() == "CANCELLED" and second_probe.state == "WAITING"
    heir.finish()
    rival.finish()
    second_probe.until("FREE")


def test_an_exclusive_job_is_not_overtaken(start_agent, connect):
    alice = connect(start_agent(slots=4, devices=[Device("gpu0", shares=2)]))
    first = alice.start().until("RUNNING")
    exclusive = alice.start(exclusive=True).until("WAITING")
    later = alice.start().until("WAITING")
    first.finish()
    exclusive.until("RUNNING")
    assert alice.request("STATUS").devices[0].shares_used == 2 and later.state == "WAITING"
    assert not exclusive.finish().exit.had_company
    later.finish()


def test_agents_keep_each_other_off_a_device_and_take_turns(start_agent, connect, lab):
    node = write(lab.new_folder("node-") / "gpu", mode=0o666)
    config = f"[device gpu0]\nnodes = {node}\nshares = 2\n"
    one, other = (connect(start_agent(config=config)) for _ in range(2))
    holder = one.start().until("RUNNING")
    outsider = other.start().until("WAITING")
    one.start().finish()
    assert other.request("STATUS").slots_used == 0
    successor = one.start(exclusive=True).until("WAITING")
    holder.finish()
    outsider.until("RUNNING")
    assert one.request("STATUS").slots_used == 0
    outsider.finish()
    successor.finish()


def test_queue_shows_and_cancels(one_slot, connect, ask, rrun, lab):
    running = rrun.start(one_slot, "sh", "-c", "echo up; exec sleep 600")
    running.expect("up")
    bob = connect(one_slot, "bob")
    waiting = bob.start("bad\x1bname", priority=3).until("WAITING")

    shown = ask("queue", one_slot)
    jobs = [event for event in shown.events if event["event"] == "job"]
    assert [(job["user"], job["state"], job["priority"]) for job in jobs] == [
        ("alice", "running", 0), ("bob", "waiting", 3)]
    assert jobs[1]["test"] == "bad\x1bname" and r"bad\x1bname" in shown.out
    assert {"user": "bob", "running": 0, "waiting": 1} in shown.host["users"]

    assert "only an admin" in ask("queue", one_slot, "--cancel", jobs[1]["ticket"], code=1).err
    ask("queue", one_slot, "--cancel", jobs[1]["ticket"], user="bob")
    assert waiting.ending() == "CANCELLED"
    ask("queue", one_slot, "--cancel", jobs[0]["ticket"], "--reason", "too long", user="admin")
    assert "ended by admin: too long" in running.finish(125).err
    assert "no job has" in ask("queue", one_slot, "--cancel", 10**6, code=1).err


def test_twenty_controllers_never_exceed_the_shares(start_agent, new_user, lab, tmp_path):
    """Each test takes one of as many locks as its device has shares, and fails if none is free."""
    folder = lab.new_folder("locks-")
    runners = [start_agent(slots=8, system=folder, features=name,
                           devices=[Device(f"{name}0", shares=2), Device(f"{name}1")])
               for name in "ab"]
    for lock in "a0.1 a0.2 a1.1 b0.1 b0.2 b1.1".split():
        write(folder / lock)
    write(tmp_path / "share", f"""
        #!/bin/sh
        for lock in {folder}/$RRUN_DEVICE.*; do flock -n $lock sleep 0.03 && exit; done
        exit 1
        """)
    write(tmp_path / "tests.txt", "".join(f"./share {number}\n" for number in range(5)))
    controllers = [
        new_user().start("test", *runners, "--identity", lab.user(name), "--keep", 0, "--json", "-",
                         "tests.txt")
        for name in ["alice", "bob", "carol", "dave"] * 5]
    outputs = [controller.finish().out for controller in controllers]
    assert [output.count('"status":"pass"') for output in outputs] == [5] * 20
    assert all(f'"device":"{id}"' in "".join(outputs) for id in ("a0", "a1", "b0", "b1"))


def test_sigterm_lets_running_tests_finish(start_agent, connect):
    runner = start_agent(slots=1)
    alice = connect(runner)
    running, waiting = alice.start().until("RUNNING"), alice.start().until("WAITING")
    runner.signal(signal.SIGTERM)
    assert waiting.ending() == "UNAVAILABLE" and alice.outages == ["the host is shutting down"]
    running.finish()
    alice.close()
    runner.process.finish(0)


def test_a_second_sigterm_does_not_wait(start_agent, connect):
    runner = start_agent()
    alice = connect(runner)
    running = alice.start().until("RUNNING")
    runner.signal(signal.SIGTERM)
    alice.until_outages(1)
    runner.signal(signal.SIGTERM)
    with pytest.raises(ConnectionError, match="the agent is stopping"):
        running.ending()
    runner.process.finish(0)


def test_sighup_reloads_the_config_under_running_tests(start_agent, connect):
    runner = start_agent(slots=1, config="[env]\nSHADE = old\n")
    alice = connect(runner)
    running = alice.start(script="cat; echo $SHADE").until("RUNNING")
    waiting = alice.start(script="echo $SHADE").until("WAITING")

    runner.config.write_text("[agent]\nslot = 2\n")
    runner.signal(signal.SIGHUP)
    wait_until(lambda: "the old config stays in use" in runner.log)
    assert "agent.conf:2: unknown setting slot; did you mean slots?" in runner.log

    runner.config.write_text("[agent]\nslots = 2\ndiscover = no\nhide = /opt\n[env]\nSHADE = new\n")
    runner.signal(signal.SIGHUP)
    assert (waiting.ending(), waiting.output) == ("ENDED", b"old\n")
    later = alice.start(script="echo $SHADE")
    assert (later.ending(), later.output, alice.hello.slots) == ("ENDED", b"new\n", 2)
    assert running.finish().output == b"old\n"
    assert "reloaded the config; only a restart changes hide\n" in runner.log


def test_devices_behind_one_node_do_not_lock_each_other_out(rrun, start_agent):
    runner = start_agent(devices=[Device("tile0"), Device("tile1", nodes="/dev/standin/tile0")])
    assert rrun(runner, "--gpus", 2, "printenv", "RRUN_DEVICE").out == "tile0,tile1\n"


def test_a_busy_agent_leaves_another_a_turn_at_the_gpu(rrun, start_agent):
    device = Device("gpu0", shares=2, nodes=write(rrun.lab.new_folder("node-") / "gpu", mode=0o666))
    device.keys["nodes"].parent.chmod(0o755)
    busy, other = start_agent(devices=[device]), start_agent(devices=[device])
    write(rrun.cwd / "tests.txt", "sleep 0.13\nsleep 0.29\n")
    suite = rrun.start("test", busy, "--repeat", 5000, "tests.txt")
    suite.expect("PASS")
    rrun(other, "true")
    assert suite.poll() is None
