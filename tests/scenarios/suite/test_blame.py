"""Telling a sick device, and a neighbour's hang, from a test's own failure."""
import pytest

from harness import Device, read_events, wait_until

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
    assert f"{four.url} gpu2 fails everything" in run.out + run.err
    assert sum(result["attempts"] == 2 for result in run.results) >= 3


@pytest.mark.parametrize("options", [["--each", "device"], ["--device", "gpu1", "--device", "gpu2"]])
def test_a_test_is_never_moved_from_where_it_was_asked_for(rrun, four, manifest, options):
    run = rrun.test(four, *options, manifest(many(FAILS_ON_GPU2, 16)), code=1)
    assert {result["status"] for result in run.results if result["device"] == "gpu2"} == {"fail"}
    assert {result["attempts"] for result in run.results} == {1} and not is_quarantined(run)


def test_failures_that_belong_to_one_device_are_not_hidden(rrun, four, manifest):
    run = rrun.test(four, "-j", 4, manifest(many("true", 8, "good"), **many(FAILS_ON_GPU2)), code=1)
    assert {result["attempts"] for result in run.results} == {1} and not is_quarantined(run)
    assert {name for name, status in run.statuses.items() if status == "fail"} == \
        {result["test"] for result in run.results
         if result["device"] == "gpu2" and result["test"].startswith("test")}


def test_failures_that_belong_to_one_kind_are_not_hidden(rrun, start_agent, manifest):
    runner = start_agent(slots=3, devices=[Device("gpu0", driver="2"), Device("gpu1", driver="1"),
                                           Device("gpu2", driver="1")])
    run = rrun.test(runner, manifest(many("test $RRUN_DEVICE = gpu0")), code=1)
    assert {result["attempts"] for result in run.results} == {1} and not is_quarantined(run)


def test_one_test_that_fails_again_and_again_bans_nothing(rrun, four, manifest):
    run = rrun.test(four, "--repeat", 40, manifest(one=FAILS_ON_GPU2), code=1)
    assert {result["attempts"] for result in run.results} == {1} and not is_quarantined(run)


def test_after_a_hang_the_neighbours_run_again_and_the_suspect_alone(rrun, start_agent, manifest,
                                                                     gate, tmp_path):
    runner = start_agent(slots=3, system=gate.folder, devices=[Device("gpu0", shares=3)])
    hangs = f"echo hangs >{gate.folder}/arrivals; exec sleep 600"
    running = rrun.start("test", runner, "--json", "r.jsonl", "--no-evidence", manifest(
        a=gate.command("a"), b=gate.command("b"), hangs={"command": hangs, "timeout": 0.5}))
    assert sorted(gate.arrival()[0] for _ in range(3)) == ["a", "b", "hangs"]
    # The suspect waits for the whole device, and so shows that its first attempt is over.
    wait_until(lambda: "waiting" in rrun("queue", runner).out, "the suspect to be queued again")
    gate.answer(1, 1, 0, 0)
    running.finish(1)
    assert {result["test"]: (result["status"], result["attempts"])
            for result in read_events(tmp_path / "r.jsonl", "result")} == \
        {"a": ("pass", 2), "b": ("pass", 2), "hangs": ("timeout", 2)}
