"""Hosts that fail in mid-run. No test is blamed for it, and each still gets exactly one verdict."""
import collections
import os
import signal

import pytest

from harness import linux, read_events, wait_until, write

NAMES = ["a", "b", "c", "d", "e", "f"]


def count_logs(rrun, text):
    return sum(path.is_file() and path.read_text() == text
               for path in rrun.home.glob("**/logs/**/*"))


@pytest.fixture
def start_run(rrun, manifest, gate, tmp_path):
    """Starts a suite of tests that wait at the gate. Its end() gives each test's result."""
    def start(*arguments, names=NAMES):
        seen = collections.Counter()
        running = rrun.start("test", *arguments, "--json", "r.jsonl",
                             manifest({name: gate.command(name) for name in names}))

        def arrival():
            """A test's name and host, once its log shows that rrun too knows of its start."""
            name, host = gate.arrival()
            seen[name, host] += 1
            wait_until(lambda: count_logs(rrun, f"{name} {host} \n") >= seen[name, host], "its log")
            return name, host

        def end(code=0):
            running.finish(code)
            results = read_events(tmp_path / "r.jsonl", "result")
            assert sorted(result["test"] for result in results) == names
            return {result["test"]: result for result in results}
        running.arrival, running.end = arrival, end
        return running
    return start


def outcomes(results):
    return {(result["status"], result["host"]) for result in results.values()}


def test_a_dead_pool_is_lost_at_once(rrun, start_agent, manifest):
    runner = start_agent()
    runner.stop()
    run = rrun.test(runner, "--wait-for-hosts", "1h",
                    manifest(a="true", b={"requires": "vulkan"}, c={"xfail": True}), code=125)
    assert run.statuses == dict.fromkeys("abc", "lost")
    assert runner.url in run.by_test["a"]["reason"]


def test_a_host_that_is_down_at_the_start_is_used_when_it_comes(start_agent, start_run, gate):
    up, late = (start_agent(slots=1, system=gate.folder) for _ in range(2))
    late.stop()
    running = start_run(up, late)
    assert running.arrival()[1] == up.url
    late.start()
    assert running.arrival()[1] == late.url
    gate.answer(*[0] * len(NAMES))
    assert outcomes(running.end()) == {("pass", up.url), ("pass", late.url)}


@pytest.mark.parametrize("fault", ["killed", "frozen", pytest.param("cut off", marks=[
    pytest.mark.root, pytest.mark.needs("nft")])])
def test_a_lost_hosts_tests_go_elsewhere(start_agent, start_run, gate, fault):
    good = start_agent(slots=1, system=gate.folder)
    bad = start_agent(slots=1, system=gate.folder, network=fault == "cut off")
    running = start_run(good, bad, "--link-timeout", 1)
    started = {host: name for name, host in (running.arrival(), running.arrival())}
    {"killed": bad.kill, "frozen": lambda: bad.signal(signal.SIGSTOP),
     "cut off": lambda: bad.network.cut()}[fault]()
    running.expect(f"lost {bad.url}", "stderr")
    gate.answer(*[0] * (len(NAMES) + 1))
    results = running.end()
    assert outcomes(results) == {("pass", good.url)}
    assert results[started[bad.url]]["attempts"] == 2


def test_the_only_host_is_used_again_when_it_returns(start_agent, start_run, gate):
    runner = start_agent(system=gate.folder)
    running = start_run(runner)
    running.arrival()
    runner.kill()
    running.expect(f"lost {runner.url}", "stderr")
    runner.start()
    gate.answer(*[0] * (len(NAMES) + 2))
    assert outcomes(running.end()) == {("pass", runner.url)}


def test_with_no_host_left_the_rest_are_lost(start_agent, start_run, gate):
    runner = start_agent(slots=1, system=gate.folder)
    running = start_run(runner, "--wait-for-hosts", 0.2, "-j", 1, names=["a", "b", "c"])
    gate.answer(1)
    assert [running.arrival()[0], running.arrival()[0]] == ["a", "b"]
    running.expect("FAIL")  # b may start before the end of a is sent
    runner.kill()
    assert [result["status"] for result in running.end(125).values()] == ["fail", "lost", "lost"]


def test_a_failure_stands_if_its_retry_is_lost(start_agent, start_run, gate):
    runner = start_agent(system=gate.folder)
    running = start_run(runner, "--wait-for-hosts", 0.1, "--retries", 1, names=["a"])
    gate.answer(3)
    assert [running.arrival()[0], running.arrival()[0]] == ["a", "a"]
    runner.kill()
    result = running.end(1)["a"]
    assert (result["status"], result["exit_code"]) == ("fail", 3)


def test_a_test_that_takes_down_two_hosts_is_not_given_a_third(start_agent, start_run, gate):
    hosts = {host.url: host for host in (start_agent(system=gate.folder) for _ in range(3))}
    running = start_run(*hosts.values(), names=["killer"])
    for _ in range(2):
        hosts[running.arrival()[1]].kill()
    result = running.end(125)["killer"]
    assert (result["status"], result["attempts"]) == ("lost", 2)
    assert "not given a third" in result["reason"]


@pytest.mark.root
def test_a_host_with_a_full_disk_fails_no_test(rrun, start_agent, agent, manifest, tmp_path):
    def mount_small_disk(runner):
        runner.state.mkdir(exist_ok=True)
        linux.mount_tmpfs(runner.state, f"size=1m,mode=0700,uid={runner.uid}")
    full = start_agent(prepare=mount_small_disk)
    write(tmp_path / "data", os.urandom(2 << 20))
    tests = manifest(dict.fromkeys(NAMES, ["test", "-s", "data"]))
    run = rrun.test(full, agent, tests)
    assert outcomes(run.by_test) == {("pass", agent.url)}
    run = rrun.test(full, "--wait-for-hosts", 0.1, tests, code=125)
    assert run.statuses == dict.fromkeys(NAMES, "lost")
    assert "No space left" in run.by_test["a"]["reason"]
