"""Which tests a run takes, how often, and when it stops."""
import signal
from pathlib import Path

import pytest

from harness import find_processes, read_events, wait_until


def test_list_prints_the_selected_names_and_needs_no_host(rrun, manifest):
    tests = manifest({"usm/copy": "", "usm/fill[2]": {"labels": ["slow"]}, "image/read": ""})

    def listed(*options):
        return rrun("test", "--list", "-H", "exec:false", *options, tests).out.split()
    assert listed() == ["usm/copy", "usm/fill[2]", "image/read"]
    assert listed("--filter", "*/read", "--filter", "usm/fill[2]") == ["usm/fill[2]", "image/read"]
    assert listed("--filter", "usm/*", "--exclude", "*copy") == ["usm/fill[2]"]
    assert listed("--label", "slow") == ["usm/fill[2]"]
    assert listed("--exclude-label", "sl*") == ["usm/copy", "image/read"]
    assert [listed("--shard", f"{part}/4") for part in range(1, 5)] == \
        [["usm/copy"], ["usm/fill[2]"], ["image/read"], []]


def test_list_gives_json_and_notices_a_full_disk(rrun, manifest):
    tests = manifest({"two\nlines": "true"})
    assert rrun("test", "--list", tests).out == "two\\x0alines\n"
    events = read_events(rrun("test", "--list", "--json", "-", tests).out, "test")
    assert [event["test"] for event in events] == ["two\nlines"]
    with open("/dev/full", "w") as full:
        assert "No space left" in rrun("test", "--list", tests, stdout=full, code=125).err


def test_each_repeat_has_a_result(rrun, agent, manifest):
    run = rrun.test(agent, "--repeat", 3, manifest(a="true", b="false"), code=1)
    assert sorted((result["test"], result["status"]) for result in run.results) == \
        [("a", "pass")] * 3 + [("b", "fail")] * 3


def test_jobs_limits_all_hosts_together(rrun, start_agent, manifest, gate):
    hosts = [start_agent(system=gate.folder) for _ in range(2)]
    running = rrun.start("test", *hosts, "-j", 1, manifest({n: gate.command(n) for n in "abc"}))
    for name in "abc":
        assert gate.arrival()[0] == name
        assert [other for other in "abc" if find_processes(gate.script(other))] == [name]
        gate.answer(0)
    running.finish()


def test_fail_fast_leaves_the_rest_for_rerun_failed(rrun, agent, manifest):
    tests = manifest(a="true", b="test $FIXED", c="true", d="true")
    run = rrun.test(agent, "-j", 1, "--fail-fast", tests, code=1)
    assert run.statuses == {"a": "pass", "b": "fail", "c": "skip", "d": "skip"}
    run = rrun.test(agent, "--rerun-failed", "-e", "FIXED=1", tests)
    assert run.statuses == {"b": "pass", "c": "pass", "d": "pass"}
    assert rrun.test(agent, "--rerun-failed", tests).results == []


def test_max_failures_stops_after_that_many(rrun, agent, manifest):
    run = rrun.test(agent, "-j", 1, "--max-failures", 2, manifest(dict.fromkeys("abc", "false")),
                    code=1)
    assert run.statuses == {"a": "fail", "b": "fail", "c": "skip"}


def test_the_time_limit_ends_the_whole_run(rrun, agent, manifest):
    run = rrun.test(agent, "--time-limit", 0.2, manifest(dict.fromkeys("abc", "sleep 600")),
                    code=125)
    assert run.statuses == dict.fromkeys("abc", "lost")
    assert "--time-limit" in run.by_test["c"]["reason"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_tests_and_keeps_the_reports(rrun, agent, manifest, tmp_path, number):
    tests = manifest(done="true", cut="echo partial; exec sleep 6001", left="true")
    runs_before = agent.log.count("runs cut")
    running = rrun.start("test", agent, "-j", 1, "--json", "r.jsonl", "--junit", "r.xml", tests)
    wait_until(lambda: find_processes("6001") and agent.log.count("runs cut") > runs_before,
               "the second test to run")
    running.send_signal(number)
    running.finish(125)
    results = {result["test"]: result for result in read_events(tmp_path / "r.jsonl", "result")}
    assert {name: result["status"] for name, result in results.items()} == \
        {"done": "pass", "cut": "lost", "left": "lost"}
    assert Path(results["cut"]["stdout"]).read_text() == "partial\n"
    assert number.name in results["left"]["reason"]
    assert 'name="left"' in (tmp_path / "r.xml").read_text()
    assert not find_processes("6001")


def test_a_signal_before_any_host_answers_is_not_green(rrun, manifest, tmp_path):
    running = rrun.start("test", "-H", "exec:sleep 6002", "--each", "kind", "--json", "r.jsonl",
                         "--keep", 0, manifest(a="true"))
    wait_until(lambda: find_processes("6002"), "the host's command to run")
    running.send_signal(signal.SIGTERM)
    running.finish(125)
    assert [result["status"] for result in read_events(tmp_path / "r.jsonl", "result")] == ["lost"]
