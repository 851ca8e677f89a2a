"""Retries, and the rules that need no device."""
from pathlib import Path

import pytest

from harness import Device, write


@pytest.fixture
def runner(start_agent, gate):
    return start_agent(system=gate.folder)


def test_a_pass_after_a_failure_is_flaky_and_keeps_both(rrun, runner, manifest, gate):
    tests = manifest(unsure=f"(echo attempt $({gate.script()}); ({gate.script()}))",
                     broken="false", skips="exit 77")
    gate.answer(0, 3, 0, 0)
    run = rrun.test(runner, "--retries", 2, tests, code=1)
    assert {name: (result["status"], result["attempts"]) for name, result in run.by_test.items()} \
        == {"unsure": ("flaky", 2), "broken": ("fail", 3), "skips": ("skip", 1)}
    logs = [path for path in rrun.home.rglob("*")
            if path.is_file() and path.read_bytes() == b"attempt\n"]
    assert len(logs) == 2 and Path(run.by_test["unsure"]["stdout"]) in logs


def test_flaky_fails_the_run_on_request_unless_a_rule_expects_it(rrun, runner, manifest, gate,
                                                                 tmp_path):
    tests = manifest(unsure=gate.command())
    write(tmp_path / "rules", "flaky unsure")
    for options, code in [(["--retries", 1], 0), (["--retries", 1, "--fail-on-flaky"], 1),
                          (["--expect", "rules", "--fail-on-flaky"], 0)]:
        gate.answer(1, 0)
        assert rrun.test(runner, *options, tests, code=code).statuses == {"unsure": "flaky"}
    gate.answer(1, 1, 1)
    assert rrun.test(runner, "--expect", "rules", tests, code=1).statuses == {"unsure": "fail"}


def test_a_retry_stays_on_the_kind_of_device_that_failed(rrun, start_agent, manifest):
    runner = start_agent(devices=[Device("old", driver="1"), Device("new", driver="2")])
    run = rrun.test(runner, "--retries", 3, "--repeat", 8,
                    manifest(one="test $RRUN_DEVICE = new"), code=1)
    assert {(result["device"], result["status"]) for result in run.results} == \
        {("new", "pass"), ("old", "fail")}


def test_an_abort_at_exit_is_a_crash_with_its_streams_apart(rrun, agent, compile_c):
    compile_c(r"""
        #include <stdio.h>
        #include <stdlib.h>
        static void teardown(void) { fputs("driver: abort\n", stderr); abort(); }
        int main(void) { atexit(teardown); puts("Test passed"); return fflush(stdout); }
        """, "aborts")
    result, = rrun.test(agent, "aborts", code=1).results
    assert (result["status"], result["signal"]) == ("crash", "SIGABRT")
    assert Path(result["stdout"]).read_text() == "Test passed\n"
    assert Path(result["stderr"]).read_text() == "driver: abort\n"


def test_xfail_does_not_excuse_a_test_that_cannot_start(rrun, agent, manifest, tmp_path):
    write(tmp_path / "rules", "xfail *")
    run = rrun.test(agent, "--expect", "rules", "--retries", 2,
                    manifest(fails="false", missing=["./absent"], skips="exit 77"), code=1)
    assert run.statuses == {"fails": "xfail", "missing": "not-run", "skips": "skip"}
    assert run.by_test["fails"]["attempts"] == 1


def test_only_rules_that_name_no_test_at_all_are_reported(rrun, agent, manifest, tmp_path):
    write(tmp_path / "rules", "xfail renamed/*\nxfail filtered\nskip kept if vulkan\n")
    run = rrun.test(agent, "--expect", "rules", "--filter", "kept",
                    manifest(kept="true", filtered="false"))
    said = run.out + run.err
    assert "renamed/*  (rules:1)" in said and "rules:2" not in said and "rules:3" not in said
