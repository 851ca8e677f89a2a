"""Where tests run in a mixed pool, and what is said when they cannot."""
import json
from pathlib import Path

import pytest

from harness import Device, find_processes, wait_until, write


@pytest.fixture(scope="module")
def pool(start_module_agent):
    gen12 = dict(features="gen12", driver="1.6.100")
    return [start_module_agent(devices=[Device("a0", **gen12), Device("a1", **gen12)]),
            start_module_agent(devices=[Device("b0", features="gen12", driver="1.10.2"),
                                        Device("b1", features="dg2 fp64", driver="1.6.100")])]


def places(run, name):
    return sorted((result["device"] or "", result["status"])
                  for result in run.results if result["test"] == name)


def test_a_test_goes_where_its_needs_are_met(rrun, pool, manifest):
    run = rrun.test(*pool, "--repeat", 3, manifest(
        fp64={"requires": "fp64"}, new={"requires": ["gen12", "driver > 1.9"]},
        not_gen12={"unsupported": "gen12"}, none={"gpus": 0},
        two={"gpus": 2, "requires": "gen12", "command": "cd /dev/standin; test -c a0 -a -c a1"}))
    for name, device in dict(fp64="b1", new="b0", not_gen12="b1", none="").items():
        assert places(run, name) == [(device, "pass")] * 3
    assert places(run, "two") == [("a0,a1", "pass")] * 3


def test_a_hole_in_coverage_is_a_skip_that_the_summary_shows(rrun, pool, manifest):
    run = rrun.test(*pool, "--require", "gen12", manifest(
        runs="true", vulkan={"requires": "vulkan"}, fp64={"requires": "fp64"}, three={"gpus": 3}))
    assert run.statuses == dict(runs="pass", vulkan="skip", fp64="skip", three="skip")
    assert "vulkan" in run.by_test["vulkan"]["reason"]
    assert "hole in coverage: 1 skipped for want of vulkan; gen12, such as vulkan" in run.out


def test_a_run_of_nothing_but_skips_fails_on_request(rrun, pool, manifest):
    tests = manifest(plain={"env": {"ZE_DEBUG": "1"}}, vulkan={"requires": "vulkan"})
    rrun.test(*pool, "--fail-if-nothing-ran", tests)
    for cause in (["--require", "gen21"], ["--pin", "ZE_DEBUG=6"]):
        assert "NOTHING RAN" in rrun.test(*pool, *cause, tests).out
        run = rrun.test(*pool, *cause, "--fail-if-nothing-ran", tests, code=2)
        assert run.statuses == {"plain": "skip", "vulkan": "skip"}


def test_require_sees_the_values_of_vary(rrun, pool, manifest):
    tests = manifest(one={"requires": "gen12 || dg2"})
    assert rrun.test(*pool, "--vary", "A=1", "--require", "A=1", tests).statuses == {"one": "pass"}
    for each in ([], ["--each", "device"]):
        run = rrun.test(*pool, *each, "--vary", "A=1", "--vary", "A=2", "--require", "A=2 && dg2",
                        "--require", "fp64", tests)
        assert {result["vary"]["A"]: (result["status"], result["device"])
                for result in run.results} == {"1": ("skip", None), "2": ("pass", "b1")}
    run = rrun.test(*pool, "--vary", "A=1", "--require", "A=3", tests, code=2)
    assert "--require 'A=3' names a variable of --vary" in run.err
    for unmet in ("BA=1", "A=1 && gen12 && dg2"):
        run = rrun.test(*pool, "--vary", "A=1", "--require", unmet, tests)
        assert "no test ran, and yet the exit code is 0" in run.out


def test_a_host_with_no_gpu_among_others_is_named_once(rrun, agent, pool, manifest):
    def notices(*options, **keys):
        run = rrun.test(pool[0], agent, "--repeat", 12, *options, manifest(one=keys))
        on_cpu = any(result["host"] == agent.url for result in run.results)
        return on_cpu, [event["text"] for event in run.events if event["event"] == "notice"]

    on_cpu, (notice,) = wait_until(lambda: (seen := notices())[1] and seen, "both to answer")
    assert on_cpu and notice.startswith(f"{agent.url} has no GPU") and "--require gpu" in notice
    assert notices("--require", "gpu") == (False, [])
    assert notices("--require", "!gpu") == notices("--each", "host") == (True, [])
    assert notices(gpus=0)[1] == []


def test_a_device_that_no_host_has_is_misuse(rrun, pool, manifest):
    run = rrun.test(*pool, "--device", "a0,gpu7", manifest(one="true"), code=2)
    assert "no host has the device gpu7" in run.err and run.results == []


def test_what_a_silent_host_might_have_run_is_lost(rrun, pool, manifest):
    run = rrun.test(*pool, "-H", "exec:false", "--wait-for-hosts", 0.1,
                    manifest(runs="true", vulkan={"requires": "vulkan"}), code=125)
    assert run.statuses == {"runs": "pass", "vulkan": "lost"}


@pytest.mark.parametrize("each", ["kind", "host", "device"])
def test_a_silent_host_leaves_a_lost_cell(rrun, pool, manifest, each):
    run = rrun.test(pool[0], "-H", "exec:false", "--wait-for-hosts", 0.1, "--each", each,
                    manifest(one="true"), code=125)
    assert [result["status"] for result in run.results].count("lost") == 1


def test_what_a_drained_device_might_have_run_is_lost(rrun, lab, start_agent, manifest):
    runner = start_agent(devices=["gpu0", Device("gpu1", features="fp64")])
    rrun("drain", runner, "--identity", lab.admin(), "--device", "gpu1", "--reason", "new fan")
    run = rrun.test(runner, "--wait-for-hosts", 0.1,
                    manifest(runs="true", fp64={"requires": "fp64"}), code=125)
    assert run.statuses == {"runs": "pass", "fp64": "lost"}
    assert "new fan" in run.by_test["fp64"]["reason"]


def test_each_makes_a_cell_of_every_kind_host_or_device(rrun, pool, manifest):
    tests = manifest(one="true", fp64={"requires": "fp64"})
    run = rrun.test(*pool, "--each", "device", tests)
    assert places(run, "one") == [(device, "pass") for device in ("a0", "a1", "b0", "b1")]
    assert places(run, "fp64") == [("", "skip")] * 3 + [("b1", "pass")]
    run = rrun.test(*pool, "--each", "kind", tests)
    assert [device.replace("a1", "a0") for device, _ in places(run, "one")] == ["a0", "b0", "b1"]
    run = rrun.test(*pool, "--each", "host", tests)
    assert [device[0] for device, _ in places(run, "one")] == ["a", "b"]
    run = rrun.test(*pool, "--each", "kind", "--require", "dg2", tests)
    assert places(run, "one") == places(run, "fp64") == [("b1", "pass")]


def test_a_test_with_no_gpu_or_several_still_runs_in_a_matrix(rrun, pool, manifest):
    tests = manifest(none={"gpus": 0}, two={"gpus": 2})
    for each, cells in [("kind", 1), ("device", 2)]:
        run = rrun.test(pool[0], "--each", each, tests)
        assert [result["status"] for result in run.results] == ["pass"] * 2 * cells
    run = rrun.test(pool[0], "--each", "device", "--gpus", 2, manifest(one="true"))
    assert places(run, "one") == [("a0,a1", "pass")] * 2


def test_vary_combines_every_value_of_every_name(rrun, pool, manifest):
    run = rrun.test(*pool, "--each", "host", "--vary", "A=1", "--vary", "B=x;y", "--vary", "A=2",
                    "--vary", "B", "-e", "B=mine", manifest(one='printf "$A ${B-unset}"'))
    assert sorted((Path(result["stdout"]).read_text(), result["vary"]["A"], result["host"])
                  for result in run.results) == \
        sorted((f"{a} {b}", a, host.url) for a in "12" for b in ("x;y", "unset") for host in pool)


def test_wide_and_exclusive_tests_neither_starve_nor_share(rrun, start_agent, manifest, gate):
    runner = start_agent(slots=4, system=gate.folder,
                         devices=[Device("gpu0", shares=2), Device("gpu1", shares=2)])
    tests = {f"small{number}": gate.command(f"small{number}") for number in range(24)}
    whole = {"command": gate.command("whole"), "gpus": 2, "exclusive": True}
    running = rrun.start("test", runner, manifest(
        [*list(tests.items())[:4], ("whole", whole), *list(tests.items())[4:]]))
    order = []
    for _ in range(25):
        order.append(gate.arrival()[0])
        if order[-1] == "whole":
            assert not any(find_processes(gate.script(name)) for name in tests)
        gate.answer(0)
    running.finish()
    assert order.index("whole") < 16


def test_the_longest_test_goes_first_once_history_knows_it(rrun, agent, manifest):
    tests = manifest(quick="true", long="sleep $PAUSE", quick_too="true")
    rrun.test(agent, "-e", "PAUSE=0.3", tests)
    assert rrun.test(agent, "-j", 1, "-e", "PAUSE=0", tests).results[0]["test"] == "long"


class TestExpectations:
    @pytest.fixture
    def tests(self, manifest):
        return manifest({"bindless/old driver": "test $RRUN_DEVICE = b0 -o $RRUN_DEVICE = b1",
                         "bindless/gen12": "test $RRUN_DEVICE = b1", "plain": "true"})

    def test_rules_go_by_device_and_driver(self, rrun, pool, tests, tmp_path):
        write(tmp_path / "rules", """
            xfail 'bindless/old driver' if gen12 && driver < 1.9   # fixed in 1.9
            xfail bindless/gen*         if gen12
            skip  plain                 if !fp64                   # needs doubles
            """)
        run = rrun.test(*pool, "--each", "device", "--expect", "rules", tests)
        assert places(run, "bindless/old driver") == \
            [("a0", "xfail"), ("a1", "xfail"), ("b0", "pass"), ("b1", "pass")]
        assert places(run, "plain") == [("", "skip")] * 3 + [("b1", "pass")]
        reasons = json.dumps([result["reason"] for result in run.results])
        assert "rules:1: fixed in 1.9" in reasons and "rules:3: needs doubles" in reasons
        assert "coverage" not in run.out + run.err

    def test_a_skip_rule_sends_a_test_to_another_device(self, rrun, pool, tests, tmp_path):
        write(tmp_path / "rules", "skip * if gen12")
        run = rrun.test(*pool, "--expect", "rules", tests)
        assert {result["device"] for result in run.results} == {"b1"}

    def test_an_unexpected_pass_says_where(self, rrun, pool, manifest):
        tests = manifest(one={"command": "test $RRUN_DEVICE = b1", "xfail": True})
        run = rrun.test(*pool, "--each", "kind", tests, code=1)
        assert [status for _, status in places(run, "one")] == ["xfail", "xfail", "xpass"]
        reason, = [result["reason"] for result in run.results if result["status"] == "xpass"]
        assert f"{pool[1].url}/b1" in reason and "dg2" in reason and "tests.jsonl:1" in reason

    def test_a_baseline_makes_the_same_run_green(self, rrun, pool, manifest, tmp_path):
        tests = manifest({"old": "test $RRUN_DEVICE = b0", "it's [all] *": "kill -ABRT $$",
                          "it's a b": "true", "varied": "test $RRUN_DEVICE$V != b12"})
        matrix = [*pool, "--each", "kind", "--vary", "V=1", "--vary", "V=2", "--no-evidence"]
        failed = rrun.test(*matrix, "--write-expect", "rules", tests, code=1)
        run = rrun.test(*matrix, "--expect", "rules", tests)
        assert [result["status"] for result in run.results].count("xfail") == \
            sum(result["status"] != "pass" for result in failed.results) == 11
        assert (tmp_path / "rules").read_text().count("[all") == 1
