"""CMake build trees. Wherever ctest can give a verdict itself, rrun's must be the same."""
import xml.etree.ElementTree as xml
from pathlib import Path

import pytest

from harness import find_processes, write


@pytest.fixture
def tree(tmp_path):
    """tree(name=(script, properties), ...) writes a build tree, and gives its name."""
    def make(**tests):
        lines = []
        for name, (script, properties) in tests.items():
            command = f"sh -c [==[{script}]==]" if isinstance(script, str) else " ".join(script)
            lines += [f"add_test({name} {command})",
                      f'set_tests_properties({name} PROPERTIES LABELS "" {properties})']
        return write(tmp_path / "build/CTestTestfile.cmake", "\n".join(lines) + "\n").parent.name
    return make


def verdicts_of_ctest(rrun, folder):
    rrun.tool("ctest", "--output-junit", "ctest.xml", cwd=folder, code=None)
    verdicts = {}
    for case in xml.parse(folder / "ctest.xml").iter("testcase"):
        why = "".join(child.get("message", "") for child in case)
        verdicts[case.get("name")] = {
            "run": "pass", "disabled": "skip", "fail": "timeout" if why == "Timeout" else "fail",
            "notrun": "skip" if why.startswith("SKIP_") else "not-run"}[case.get("status")]
    return verdicts


def test_verdicts_are_ctests(rrun, agents, tree, tmp_path):
    write(tmp_path / "build/sub/data")
    folder = tree(
        passes=("true", ""), fails=("exit 2", ""), no_skip=("exit 77", ""),
        will_fail=("exit 2", "WILL_FAIL ON"), will_not=("true", "WILL_FAIL ON"),
        found=("echo b >&2; exit 1", 'PASS_REGULAR_EXPRESSION "a;b"'),
        not_found=("echo c", "PASS_REGULAR_EXPRESSION a"),
        lines=("echo a; echo b >&2; printf c", "PASS_REGULAR_EXPRESSION [=[^a.b\nc\n$]=]"),
        anchored=("echo a; echo b", "PASS_REGULAR_EXPRESSION ^b"),
        braces=("echo 'd{2} [w]'", r"PASS_REGULAR_EXPRESSION [=[\d{2} [[:]\w]]=]"),
        ranges=("echo a_-", "PASS_REGULAR_EXPRESSION [=[^[a-zA-Z0-9-_]+[]-]]=]"),
        makes=("mkdir made", "FIXTURES_SETUP folder"),
        enters=("test ${PWD##*/} = made",
                f"FIXTURES_REQUIRED folder WORKING_DIRECTORY {tmp_path}/build/made"),
        forbidden=("echo ERROR ok", "FAIL_REGULAR_EXPRESSION ERROR PASS_REGULAR_EXPRESSION ok"),
        inverted=("echo ERROR", "FAIL_REGULAR_EXPRESSION ERROR WILL_FAIL ON"),
        skip_text=("echo no GPU; exit 1", 'SKIP_REGULAR_EXPRESSION "no GPU"'),
        skip_code=("exit 9", "SKIP_RETURN_CODE 9 WILL_FAIL ON"),
        disabled=("exit 1", "DISABLED ON"),
        folder=("test ${PWD##*/} = sub", f"WORKING_DIRECTORY {tmp_path}/build/sub"),
        has_file=("true", "REQUIRED_FILES sub/data"), lacks_file=("true", "REQUIRED_FILES gone"),
        unbuilt=([f"{tmp_path}/build/never_built", "argument"], ""),
        variables=('test "$A|${B-unset}|$C|$D|$E" = "<1>|unset|/x:/y:/z|4|5"',
                   'ENVIRONMENT "A=1;B=2;C=/y;D=4" ENVIRONMENT_MODIFICATION "A=string_append:>;'
                   "A=string_prepend:<;B=unset:;C=path_list_prepend:/x;C=path_list_append:/z;"
                   'D=set:0;D=reset:;E=cmake_list_append:5"'),
        bad_setup=("exit 1", "FIXTURES_SETUP bad"), blocked=("true", "FIXTURES_REQUIRED bad"),
        cleanup=("true", "FIXTURES_CLEANUP bad"), after_failure=("true", "DEPENDS fails"),
        skipped_setup=("exit 9", "FIXTURES_SETUP skipped SKIP_RETURN_CODE 9"),
        unblocked=("true", "FIXTURES_REQUIRED skipped"))
    run = rrun.test(*agents, folder, code=1)
    assert not (tmp_path / folder / "Testing").exists()
    assert run.statuses == verdicts_of_ctest(rrun, tmp_path / folder)
    for name in ("variables", "braces", "lines", "ranges", "enters"):
        assert run.statuses[name] == "pass"
    assert "never_built" in run.by_test["unbuilt"]["reason"]
    assert "bad_setup" in run.by_test["blocked"]["reason"]


def test_a_crash_or_a_timeout_is_never_what_will_fail_means(rrun, agent, tree):
    run = rrun.test(agent, "--timeout", "1h", tree(
        crash=("kill -ABRT $$", "WILL_FAIL ON"), hang=("sleep 600", "WILL_FAIL ON TIMEOUT 0.2"),
        cycle=("true", "DEPENDS back"), back=("true", "DEPENDS cycle")), code=1)
    assert run.statuses == dict(crash="crash", hang="timeout", cycle="not-run", back="not-run")


def test_an_expression_sees_the_middle_of_a_long_output(rrun, agent, tree):
    flood = "yes 0123456789012345678901234567890123456789 | head -c 10000000"
    run = rrun.test(agent, tree(long=(f"{flood}; echo ERROR; {flood}",
                                      "FAIL_REGULAR_EXPRESSION ERROR")), code=1)
    assert run.statuses == {"long": "fail"}


@pytest.mark.parametrize("options", [[], ["--discard"]])
def test_linked_tests_see_each_others_files(rrun, agents, tree, tmp_path, options):
    folder = tree(
        cleanup=("test -e used && rm db", "FIXTURES_CLEANUP db"),
        user=("test $(cat db) = $V && touch used", "FIXTURES_REQUIRED db REQUIRED_FILES db"),
        built=([f"{tmp_path}/build/tool", "word"], "FIXTURES_REQUIRED db"),
        setup=(r"echo $V >db; printf '#!/bin/sh\ntest $1 = word' >tool; chmod +x tool",
               "FIXTURES_SETUP db"),
        last=("test -e used -a ! -e db", "DEPENDS cleanup"), stranger=("test ! -e db", ""))
    run = rrun.test(*agents, "--vary", "V=1", "--vary", "V=2", *options, folder)
    assert [result["status"] for result in run.results] == ["pass"] * 12


def test_a_selected_test_brings_its_fixtures(rrun, tree):
    folder = tree(setup=("true", "FIXTURES_SETUP f"), other=("true", "LABELS gpu"),
                  user=("true", "FIXTURES_REQUIRED f"), cleanup=("true", "FIXTURES_CLEANUP f"))

    def listed(*options):
        return rrun("test", "--list", *options, folder).out.split()
    assert listed("--filter", "user") == listed("--shard", "1/2") == ["setup", "user", "cleanup"]
    assert listed("--label", "gpu") == listed("--shard", "2/2") == ["other"]


def test_locks_and_serial_tests_hold_across_hosts(rrun, start_agent, tree, gate):
    hosts = [start_agent(system=gate.folder) for _ in range(2)]
    properties = {"serial": "RUN_SERIAL ON", "a": "RESOURCE_LOCK x", "b": 'RESOURCE_LOCK "y;x"',
                  "c": "RESOURCE_LOCK x"}
    running = rrun.start("test", *hosts, tree(**{name: (gate.script(name), text)
                                                 for name, text in properties.items()}))
    for name in ["a", "b", "c", "serial"]:
        assert gate.arrival()[0] == name
        assert [other for other in properties if find_processes(gate.script(other))] == [name]
        gate.answer(0)
    running.finish()


def test_a_property_that_is_not_honoured_is_named(rrun, agent, tree):
    run = rrun.test(agent, tree(wide=("echo ran", 'PROCESSORS 4 TIMEOUT_AFTER_MATCH "3;x"')))
    for name in ("PROCESSORS", "TIMEOUT_AFTER_MATCH"):
        assert f"{name} is not honoured" in run.out + run.err
    assert Path(run.by_test["wide"]["stdout"]).read_text() == "ran\n"


def test_the_trees_own_settings_are_followed_or_named(rrun, agent, tree, tmp_path):
    write(tmp_path / "build/DartConfiguration.tcl", "# settings\nTimeOut: 0.1\n")
    write(tmp_path / "build/CTestCustom.cmake", "set(CTEST_CUSTOM_PRE_TEST true)")
    folder = tree(plain=("sleep $PAUSE", ""), own=("sleep 0.4", "TIMEOUT 600"))
    run = rrun.test(agent, "--no-evidence", "-e", "PAUSE=600", folder, code=1)
    assert run.statuses == {"plain": "timeout", "own": "pass"}
    assert "CTEST_CUSTOM_PRE_TEST is not honoured" in run.out
    rrun.test(agent, "--timeout", 600, "-e", "PAUSE=0.3", "--filter", "plain", folder)


def test_what_ctest_is_told_to_ignore_is_left_out(rrun, tree, tmp_path):
    write(tmp_path / "build/CTestCustom.cmake", "set(CTEST_CUSTOM_TESTS_IGNORE ignored)")
    assert rrun("test", "--list", tree(kept=("true", ""), ignored=("true", ""))).out == "kept\n"


def test_a_tree_with_several_configurations_needs_one_chosen(rrun, agent, tmp_path):
    write(tmp_path / "CTestTestfile.cmake", """
        if(CTEST_CONFIGURATION_TYPE MATCHES Release)
          add_test(one true)
        else()
          add_test(one NOT_AVAILABLE)
        endif()
        """)
    assert "--build-config" in rrun.test(agent, ".", code=1).by_test["one"]["reason"]
    assert rrun.test(agent, "-C", "Release", ".").statuses == {"one": "pass"}
