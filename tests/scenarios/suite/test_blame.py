"""Telling a sick device, and a neighbour's hang, from a test's own failure."""
import os

import pytest

from harness import Device, find_processes, read_events, wait_until

FAILS_ON_GPU2 = "test $RRUN_DEVICE != gpu2"


@pytest.fixture(scope="module")
def four(start_module_agent):
    return start_module_agent(slots=4, devices=[f"gpu{number}" for number in range(4)])


def many(script, count=40, prefix="test"):
    return {f"{prefix}{number}": script for number in range(count)}


def is_quarantined(run):
    return "DEVICE QUARANTINED" in run.out + run.err


def test_a_device_that_fails_everything_is_taken_out_of_the_run(rrun, four, manifest):
    run = rrun.test(four, manifest(many(FAILS_ON_GPU2, 80), broken="false"), code=1)
    assert len(run.results) == 81
    assert {name for name, status in run.statuses.items() if status != "pass"} == {"broken"}
    assert {(result["host"], result["device"]) for result in run.results} == \
        {(four.url, device) for device in ("gpu0", "gpu1", "gpu3")}
    assert f"{four.url}/gpu2 fails everything" in run.out + run.err
    assert sum(result["attempts"] == 2 for result in run.results) >= 3


@pytest.mark.parametrize("options", [["--each", "device"], ["--device", "gpu1,gpu2"]])
def test_a_test_is_never_moved_from_where_it_was_asked_for(rrun, four, manifest, options):
    run = rrun.test(four, *options, manifest(many(FAILS_ON_GPU2, 16)), code=1)
    assert {result["status"] for result in run.results if result["device"] == "gpu2"} == {"fail"}
    assert {result["attempts"] for result in run.results} == {1} and not is_quarantined(run)


@pytest.mark.parametrize("order", [1, -1], ids=["good-first", "good-last"])
def test_failures_that_belong_to_one_device_are_not_hidden(rrun, four, manifest, order):
    tests = [*many("true", 8, "good").items(), *many(FAILS_ON_GPU2, 80).items()]
    run = rrun.test(four, manifest(tests[::order]), code=1)
    assert {result["attempts"] for result in run.results} == {1} and not is_quarantined(run)
    assert {name for name, status in run.statuses.items() if status == "fail"} == \
        {result["test"] for result in run.results
         if result["device"] == "gpu2" and result["test"].startswith("test")}


def test_failures_that_belong_to_one_kind_are_not_hidden(rrun, start_agent, manifest):
    runner = start_agent(slots=3, devices=[Device("gpu0", driver="2"), Device("gpu1", driver="1"),
                                           Device("gpu2", driver="1")])
    run = rrun.test(runner, manifest(many("test $RRUN_DEVICE = gpu0")), code=1)
    assert {result["attempts"] for result in run.results} == {1} and not is_quarantined(run)


@pytest.mark.parametrize("last, named", [("false", True), ("true", False)])
def test_the_only_device_of_its_kind_is_named_if_it_ends_in_failures(rrun, start_agent, manifest,
                                                                     last, named):
    runner = start_agent(devices=["gpu0"])
    run = rrun.test(runner, manifest({"first": "true", **many("false", 6), "last": last}), code=1)
    assert (f"the last tests on {runner.url}/gpu0 all failed" in run.out) == named


def test_one_test_that_fails_again_and_again_bans_nothing(rrun, four, manifest):
    run = rrun.test(four, "--repeat", 40, manifest(one=FAILS_ON_GPU2), code=1)
    assert {result["attempts"] for result in run.results} == {1} and not is_quarantined(run)


class TestHangs:
    @pytest.fixture
    def run(self, rrun, start_agent, gate, tmp_path, manifest):
        """Starts tests that share one device and wait at the gate, with these timeouts."""
        runner = start_agent(slots=3, system=gate.folder, devices=[Device("gpu0", shares=3)])

        def start(**timeouts):
            tests = {name: {"command": gate.command(name), "timeout": timeout}
                     for name, timeout in timeouts.items()}
            if "hangs" in tests:
                tests["hangs"]["command"] = \
                    ["sh", "-c", f"echo hangs >{gate.folder}/arrivals; sleep 600; true", "hanging"]
            running = rrun.start("test", runner, "--json", "r.jsonl", "--no-evidence",
                                 manifest(tests))
            assert {gate.arrival()[0] for _ in tests} == set(tests)

            def end(code):
                running.finish(code)
                return {result["test"]: (result["status"], result["attempts"])
                        for result in read_events(tmp_path / "r.jsonl", "result")}
            return end
        return start

    def test_the_neighbours_run_again_and_the_suspect_alone(self, run, gate):
        end = run(a=600, b=600, hangs=1)
        gate.answer(1)
        wait_until(lambda: not find_processes("hanging"), "the first attempt to time out")
        gate.answer(1)
        for _ in range(3):
            name = gate.arrival()[0]
            assert [other for other in "ab" if find_processes(gate.script(other))] == \
                ([] if name == "hangs" else [name])
            if name != "hangs":
                gate.answer(0)
        assert end(1) == {"a": ("pass", 2), "b": ("pass", 2), "hangs": ("timeout", 2)}

    def test_a_failure_stands_once_its_neighbours_end_well(self, run, gate):
        end = run(a=600, b=600)
        gate.answer(1, 0)
        assert sorted(end(1).values()) == [("fail", 1), ("pass", 1)]

    def test_a_neighbour_that_times_out_first_is_not_blamed(self, run, gate):
        end = run(victim=0.8, hangs=1)
        while gate.arrival()[0] != "victim":
            pass
        gate.answer(0)
        assert end(1) == {"victim": ("pass", 2), "hangs": ("timeout", 2)}

    def test_a_hang_that_does_not_come_back_alone_is_flaky(self, run, gate):
        end = run(unsure=1, other=600)
        wait_until(lambda: not find_processes(gate.script("unsure")), "it to time out")
        gate.answer(0, 0)
        assert end(0) == {"unsure": ("flaky", 2), "other": ("pass", 1)}


def test_a_failure_that_is_put_down_to_memory_is_named_everywhere(rrun, start_agent, manifest,
                                                                  gate, tmp_path):
    runner = start_agent(system=gate.folder, devices=[Device("gpu0", shares=2)])
    neighbour = rrun.start(runner, *gate.command("neighbour"))
    gate.arrival()
    os.mkfifo(gate.folder / "code")
    os.chmod(gate.folder / "code", 0o666)
    tests = manifest(big=f"echo out of memory; read code < {gate.folder}/code; exit $code")
    suite = rrun.start("test", runner, "--json", "events", "--junit", "junit.xml",
                       "--html", "report.html", tests)
    (gate.folder / "code").write_text("1\n")
    gate.answer(0)
    neighbour.finish()
    wait_until(lambda: runner.log.count(" runs ") == 3, "the attempt alone")
    (gate.folder / "code").write_text("0\n")
    said = "it said that memory ran out, which could not be measured"
    assert said in suite.finish().out
    result, = read_events(tmp_path / "events", "result")
    assert result["status"] == "pass" and result["reason"].endswith(said)
    assert [each["kind"] for each in read_events(tmp_path / "events", "notice")] == ["memory"]
    for report in ("junit.xml", "report.html"):
        assert said in (tmp_path / report).read_text()
