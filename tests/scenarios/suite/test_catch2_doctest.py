"""Catch2 and doctest binaries, with --cases. CATCH2_PREFIX names a Catch2 besides the system's."""
import json
import os
import re
import shlex
from pathlib import Path

import pytest

pytestmark = pytest.mark.needs("c++")

PREFIX = Path(os.environ.get("CATCH2_PREFIX", "/usr"))
HAS_CATCH2_3 = (PREFIX / "include/catch2/catch_session.hpp").exists()
CATCH2_FLAGS = [f"-isystem{PREFIX}/include", f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib"] \
    if "CATCH2_PREFIX" in os.environ else []


@pytest.fixture(autouse=True, params=[
    pytest.param("Catch2", marks=[pytest.mark.needs(PREFIX / "include/catch2"),
                                  pytest.mark.unsanitized("Catch2 is slow to compile twice")]),
    pytest.param("doctest", marks=pytest.mark.needs("/usr/include/doctest"))])
def framework(request, compile_c):
    flags = ["-DDOCTEST"] if request.param == "doctest" else \
        CATCH2_FLAGS + ["-lCatch2"] * HAS_CATCH2_3
    compile_c(Path(__file__).with_name("xml_cases.cpp").read_text(), "t", "-g0", *flags,
              compiler="c++")
    return request.param


@pytest.fixture
def cases(rrun, agent):
    def run(*options, code=1):
        done = rrun.test(agent, "--cases", "--no-evidence", *options, "t", code=code)
        assert len(done.results) == len(done.statuses)
        return {result["test"].removeprefix("t/"): result for result in done.results}
    return run


def statuses(results):
    return {name.split(": ")[-1]: result["status"] for name, result in results.items()}


def log_of(result):
    return Path(result["stdout"]).read_text(errors="replace")


@pytest.mark.parametrize("batch", [1, 50])
def test_a_name_may_hold_anything(cases, framework, batch):
    results = cases("--batch", batch, "--exclude", "*: *", "--exclude", "skips")
    assert {name: status for name, status in statuses(results).items() if status != "pass"} == {
        "letters": "fail", "what": "fail",
        **({"a star is hidden": "skip"} if framework == "doctest" else {})}
    passed = [result for result in results.values() if result["status"] == "pass"]
    lines = {line for result in passed for line in re.findall(r"ran on line \d+", log_of(result))}
    assert len(passed) == len(lines) == 17, json.dumps(list(results))
    assert {"a, b", "back\\slash\\", "\"quoted\" <&> 'x'", "line\nend\tand @tab"} < set(results)


@pytest.mark.parametrize("batch", [1, 50])
def test_each_case_has_its_own_verdict_and_log(cases, batch):
    results = cases("--batch", batch, "--filter", "do: *")
    assert statuses(results) == {
        "pass": "pass", "fail": "fail", "crash": "crash", "throw": "fail", "exit": "fail",
        "may fail": "xfail", "should fail": "xfail", "should have failed": "xpass", "twin": "fail"}
    assert results["do: crash"]["signal"] == "SIGSEGV"
    assert "<b>pid " in log_of(results["do: pass"]) and "thrown" in log_of(results["do: throw"])
    log = log_of(results["do: fail"])
    assert "FAILED CHECK, in inner\n  two < 1\n  with values: 2 <" in log
    assert "some context" in log and "said <this>" in log and "pid" not in log


def test_the_repro_line_runs_one_case_of_a_batch(rrun, agent, cases):
    results = cases("--batch", 9, "--filter", "do: pass", "--filter", "do: fail")
    assert results["do: pass"]["job"] == results["do: fail"]["job"]
    again = rrun("repro", agent, *shlex.split(results["do: fail"]["repro"])[4:], code=None)
    assert again.code and "CHECK( two < 1 )" in again.out and "pid" not in again.out


def test_what_a_case_or_its_child_prints_is_no_verdict(cases):
    assert statuses(cases("--batch", 9, "--filter", "forge: *")) == {"fail": "fail", "fork": "pass"}


def test_a_hang_is_pinned_on_its_case(cases):
    results = cases("--batch", 9, "--timeout", 0.5, "--filter", "hang: *")
    assert statuses(results) == {"before": "pass", "for ever": "timeout", "then": "pass"}


def test_a_skip_has_its_reason(cases, framework):
    if framework != "Catch2" or not HAS_CATCH2_3:
        pytest.skip("only Catch2 3 skips at run time")
    result = cases("--filter", "skips", code=0)["skips"]
    assert (result["status"], result["reason"]) == ("skip", "no such device")


def test_a_binary_is_one_test_unless_it_is_asked_for_cases_and_lists_them(rrun, agent, framework):
    run = rrun.test(agent, "-e", "IGNORE_ARGUMENTS=1", "t")
    assert run.statuses == {"t": "pass"} and f"t ({framework})" in run.err and "--cases" in run.err
    assert rrun.test(agent, "--cases", "-e", "IGNORE_ARGUMENTS=1", "t").statuses == {"t": "pass"}
