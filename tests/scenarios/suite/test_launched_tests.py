"""Suites whose tests have rrun for their launcher."""
import pytest

from harness import read_events, write


@pytest.mark.needs("cmake", "ctest", "cc")
def test_a_tree_whose_emulator_is_rrun(rrun, agent, tmp_path):
    write(tmp_path / "main.c", "int main(int argc, char **argv) { return argc > 1; }")
    write(tmp_path / "CMakeLists.txt", """
        cmake_minimum_required(VERSION 3.20)
        project(p C)
        enable_testing()
        add_executable(t main.c)
        add_test(NAME good COMMAND t)
        add_test(NAME bad COMMAND t --timeout)""")
    launcher = ";".join(map(str, rrun.command(agent, "--inherit-env")))
    rrun.tool("cmake", "-B", "build", "-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_C_COMPILER_WORKS=ON",
              f"-DCMAKE_CROSSCOMPILING_EMULATOR={launcher}")
    rrun.tool("cmake", "--build", "build")
    assert "rrun" in (tmp_path / "build/CTestTestfile.cmake").read_text()
    run = rrun.test(agent, "build", code=1)
    assert {name: result["exit_code"] for name, result in run.by_test.items()} == \
        {"good": 0, "bad": 1}
    assert run.err == ""


def test_the_launchers_options_become_the_tests(rrun, agent, manifest):
    run = rrun.test(agent, manifest(
        variables=["env", "A=1", "B=0", "rrun", "--pool", "gpu", "-qe", "B=2", "-eA", "--env=MINE",
                   "--", "sh", "-c", "test $A$B$MINE = 123"],
        slow=["rrun", "--timeout", "0.1", "sleep", "600"],
        choosy=["/opt/bin/rrun", "--require", "absent", "false"],
        argument=["test", "rrun", "=", "rrun"]), "--no-evidence", env={"MINE": 3, "A": 9}, code=1)
    assert run.statuses == {"variables": "pass", "slow": "timeout", "choosy": "skip",
                            "argument": "pass"}


def test_an_option_that_no_test_can_have_is_named_once(rrun, agent, tmp_path):
    write(tmp_path / "t.txt", "rrun --pin A=1 true\nrrun --pin A=1 true again\n")
    assert rrun.test(agent, "t.txt").err.count("without the --pin") == 1
    assert rrun.test(agent, "--pin", "A=1", "t.txt").err == ""


def test_a_pin_conflict_is_a_skip_for_one_program_too(rrun, agent, tmp_path):
    options = [agent, "--pin", "A=1", "--on-pin-conflict", "skip"]
    rrun(*options, "--json", "r.jsonl", "env", "A=2", "true", code=77)
    alone, = read_events(tmp_path / "r.jsonl", "result")
    in_suite, = rrun.test(*options, write(tmp_path / "t.txt", "A=2 true")).results
    assert alone["status"] == in_suite["status"] == "skip"
