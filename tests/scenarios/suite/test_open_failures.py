"""A failure that waits for other tests, which might show that it is not the test's doing."""
import pytest

from harness import Device, read_events

LAYOUTS = {"two devices": ["gpu0", "gpu1"], "one shared device": [Device("gpu0", shares=2)]}


@pytest.fixture(params=LAYOUTS)
def start(request, rrun, start_agent, gate, manifest):
    """Starts a test that waits at the gate, and one that fails while that runs."""
    runner = start_agent(slots=2, system=gate.folder, devices=LAYOUTS[request.param])

    def run(*options):
        running = rrun.start("test", runner, "--json", "r.jsonl", *options,
                             manifest(a=gate.command("a"), b=gate.command("b")))
        assert {gate.arrival()[0], gate.arrival()[0]} == {"a", "b"}
        gate.answer(1)
        return running
    return run


def statuses(tmp_path, kind):
    return sorted(event["status"] for event in read_events(tmp_path / "r.jsonl", kind))


def test_it_shows_before_its_verdict(start, gate, tmp_path):
    running = start()
    running.expect("exit code 1; the verdict is still open")
    gate.answer(0)
    running.finish(1)
    assert (statuses(tmp_path, "open"), statuses(tmp_path, "result")) == \
        (["fail"], ["fail", "pass"])


def test_fail_fast_does_not_wait(start, tmp_path):
    start("--fail-fast").finish(1)
    assert statuses(tmp_path, "result") == ["fail", "skip"]


def test_nor_does_it_wait_with_a_retry(rrun, start_agent, manifest):
    run = rrun.test(start_agent(slots=2, devices=["gpu0", "gpu1"]), "--fail-fast", "--retries", 1,
                    manifest(slow="sleep 600", bad="false"), code=1)
    assert run.statuses == {"slow": "skip", "bad": "fail"} and run.by_test["bad"]["attempts"] == 2
