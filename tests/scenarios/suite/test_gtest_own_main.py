"""GoogleTest binaries whose main() overrules rrun's flags are believed only as far as they show."""
from pathlib import Path

import pytest

from harness import write

pytestmark = pytest.mark.needs("c++", "/usr/include/gtest/gtest.h")

THREE = ["Three.First", "Three.Second", "Three.Third"]


@pytest.fixture(autouse=True)
def binary(compile_c):
    source = Path(__file__).with_name("own_main.cpp").read_text()
    compile_c(source, "own", "-lgtest", "-pthread", compiler="c++")


def by_case(run):
    assert len(run.results) == len(run.statuses)
    return {name.removeprefix("own/"): status for name, status in run.statuses.items()}


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("mode, statuses", [
    ("fail", "pass fail pass"), ("fail,skip,colour", "pass fail skip"),
    ("fail,quiet", "pass fail pass"), ("fail,quiet,always-0", "pass fail pass"),
    ("crash", "pass crash not-run"), ("exit", "pass fail not-run"),
])
def test_a_case_is_not_judged_by_the_others_that_ran(rrun, agent, batch, mode, statuses):
    run = rrun.test(agent, "--batch", batch, "-e", f"MODE=filter,{mode}", "--no-evidence", "own",
                    code=1)
    assert by_case(run) == dict(zip(THREE, statuses.split()))
    assert run.by_test["own/Three.First"]["signal"] is None


def test_a_case_is_not_judged_by_another_that_hangs(rrun, agent):
    run = rrun.test(agent, "-e", "MODE=filter,hang", "--timeout", 1, "--no-evidence",
                    "--filter", "*First", "own")
    assert by_case(run) == {"Three.First": "pass"}


def test_a_batch_passes_over_no_repeat_of_a_case(rrun, agent):
    run = rrun.test(agent, "--batch", 9, "-e", "MODE=repeat", "--exclude", "Three.*", "own", code=1)
    assert by_case(run) == {"Mpi.LeftOut": "pass", "Twice.FailsAgain": "fail"}


def test_a_failure_does_not_wait_for_the_rest_of_its_batch(rrun, agent):
    arguments = [agent, "--batch", 9, "-e", "MODE=fail,slow", "--filter", "Three.*", "own"]
    assert by_case(rrun.test("--fail-fast", *arguments, code=1)) == \
        dict(zip(THREE, ["pass", "fail", "skip"]))
    running = rrun.start("test", *arguments)
    running.expect("own/Three.Second; the verdict is still open")
    running.terminate()
    running.finish(125)


@pytest.mark.needs("ctest")
def test_a_case_that_ctest_names_has_its_own_verdict_too(rrun, agent, tmp_path):
    write(tmp_path / "tree/CTestTestfile.cmake", "".join(
        f"add_test({name} {tmp_path}/own --gtest_filter={name} --gtest_also_run_disabled_tests)\n"
        f"set_tests_properties({name} PROPERTIES\n"
        "    SKIP_REGULAR_EXPRESSION [==[\\[  SKIPPED \\]]==])\n"
        for name in [*THREE, "Mpi.LeftOut", "No.Such"]))
    run = rrun.test(agent, "-e", "MODE=filter,fail,skip", "tree", code=1)
    assert run.statuses == {"Three.First": "pass", "Three.Second": "fail", "Three.Third": "skip",
                            "Mpi.LeftOut": "skip", "No.Such": "skip"}
    run = rrun.test(agent, "--filter", "[MN]*", "tree")
    assert run.statuses == {"Mpi.LeftOut": "pass", "No.Such": "skip"}


@pytest.mark.parametrize("mode, status", [("", "pass"), ("quiet", "pass"), ("fail", "fail"),
                                          ("fail,always-0", "fail"), ("exit", "fail")])
def test_a_binary_that_ignores_its_arguments_is_one_test(rrun, agent, mode, status):
    run = rrun.test(agent, "-e", f"MODE=no-arguments,{mode}", "own", code=int(status == "fail"))
    assert run.statuses == {"own": status}
    assert status == "fail" or run.err == ""


def test_a_filter_says_which_binary_it_could_not_look_into(rrun, agent):
    run = rrun.test(agent, "-e", "MODE=no-arguments", "--filter", "Three.*", "own", code=2)
    assert "own does not list its cases" in run.err


def test_a_plain_listing_is_told_from_other_output(rrun, agent):
    listed = rrun("test", "--list", agent, "-e", "MODE=own-report", "own").out.split()
    assert listed == [f"own/{name}" for name in [*THREE, "Mpi.LeftOut", "Twice.FailsAgain"]]
