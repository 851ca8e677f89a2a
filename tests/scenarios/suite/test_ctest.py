"""CMake build trees. Wherever ctest can give a verdict itself, rrun's must be the same."""
import json
import os
import random
import xml.etree.ElementTree as xml
from pathlib import Path

import pytest

from harness import Device, find_processes, read_events, write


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


def verdicts_of_ctest(rrun, folder, *options):
    said = rrun.tool("ctest", *options, "--output-junit", "ctest.xml", cwd=folder, code=None).out
    verdicts = {}
    for case in xml.parse(folder / "ctest.xml").iter("testcase"):
        why = "".join(child.get("message", "") for child in case)
        timed_out = f" - {case.get('name')} (Timeout)" in said
        verdicts[case.get("name")] = {
            "run": "pass", "disabled": "skip", "fail": "timeout" if timed_out else "fail",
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
        nul=(r"printf 'a\0b\r\r\n'", "PASS_REGULAR_EXPRESSION [=[^a\nb\n$]=]"),
        tag=("echo '<CTestDetails>ERROR</CTestDetails>'", "FAIL_REGULAR_EXPRESSION ERROR"),
        invalid=("echo '*** Error'", 'FAIL_REGULAR_EXPRESSION "*** Error"'),
        unmatchable=("echo 'a)'", 'PASS_REGULAR_EXPRESSION "a)"'),
        knows=('test "$CTEST_INTERACTIVE_DEBUG_MODE $CMAKE_CONFIG_TYPE" = "1 Debug"', ""),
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
    run = rrun.test(*agents, "-C", "Debug", folder, code=1)
    assert not (tmp_path / folder / "Testing").exists()
    assert run.statuses == verdicts_of_ctest(rrun, tmp_path / folder, "-C", "Debug")
    assert "invalid: '*** Error' is not a regular expression" in run.out
    for name in ("variables", "braces", "lines", "ranges", "enters", "nul", "tag", "knows"):
        assert run.statuses[name] == "pass"
    assert "never_built" in run.by_test["unbuilt"]["reason"]
    assert "bad_setup" in run.by_test["blocked"]["reason"]


def test_random_expressions_match_as_in_ctest(rrun, agent, tree, tmp_path):
    draw = random.Random(int(os.environ.get("RRUN_EXPRESSION_SEED", 1)))
    parts = [*"aabb.^$*+?|()\n", "(a|b)", "(ab)", "(|a)", ".*", "[^a]", "[a-b]", "\\."]

    def text(choices, most):
        return "".join(draw.choices(choices, k=draw.randint(1, most)))
    folder = tree(**{
        f"t{number}": (["printf", f'"{text("aab." + chr(10), 5)}"'],
                       f'PASS_REGULAR_EXPRESSION [=[\n{text(parts, 5)}]=]')
        for number in range(int(os.environ.get("RRUN_EXPRESSIONS", 120)))})
    statuses = rrun.test(agent, folder, code=1).statuses
    assert statuses == verdicts_of_ctest(rrun, tmp_path / folder)
    assert set(statuses.values()) == {"pass", "fail"}


def test_a_match_starts_a_new_timeout(rrun, agent, tree, tmp_path):
    folder = tree(shorter=("echo go; sleep 600", 'TIMEOUT 600 TIMEOUT_AFTER_MATCH "0.2;go"'),
                  longer=("echo go; sleep 1.7", 'TIMEOUT 1.5 TIMEOUT_AFTER_MATCH "600;go"'),
                  unmatched=("echo no; sleep 600", 'TIMEOUT 0.2 TIMEOUT_AFTER_MATCH "600;go"'))
    run = rrun.test(agent, folder, code=1)
    assert run.statuses == dict(shorter="timeout", longer="pass", unmatched="timeout")
    assert run.statuses == verdicts_of_ctest(rrun, tmp_path / folder, "-j3")
    assert "TIMEOUT_AFTER_MATCH" in run.by_test["shorter"]["reason"]
    assert "nanosleep" in run.by_test["shorter"]["evidence"]


def test_resource_groups_get_their_devices(rrun, start_agent, tree, tmp_path):
    runner = start_agent(devices=["gpu0", "gpu1"])
    write(tmp_path / "two.json", json.dumps({"version": {"major": 1, "minor": 0}, "local": [
        {"gpus": [{"id": "0", "slots": 3}, {"id": "1", "slots": 3}]}]}))
    folder = tree(two=("env | grep ^CTEST_RES | sort", 'RESOURCE_GROUPS "2,gpus:3"'))
    result, = rrun.test(runner, folder).results
    told = rrun.tool("ctest", "-V", "--resource-spec-file", tmp_path / "two.json",
                     cwd=tmp_path / folder).out.splitlines()
    assert result["device"] == "gpu0,gpu1"
    assert Path(result["stdout"]).read_text().split() == \
        [line[3:] for line in told if line.startswith("1: CTEST_RES")] != []
    result, = rrun.test(runner, "--gpus", 1, folder).results
    assert Path(result["stdout"]).read_text().count("=id:0,slots:3") == 2


def test_a_modification_starts_from_the_varied_value(rrun, agent, tree):
    run = rrun.test(agent, "-e", "V=e", "--vary", "V=a", "--vary", "V",
                    tree(one=("printf $V", "ENVIRONMENT_MODIFICATION V=path_list_prepend:x")))
    assert {Path(result["stdout"]).read_text() for result in run.results} == {"x:a", "x"}


def test_a_fixtures_users_see_each_others_files_only_under_a_lock(rrun, agent, tree):
    def user(name, properties=""):
        return f"ls *.log; touch {name}.log", f"FIXTURES_REQUIRED f {properties}"
    run = rrun.test(agent, "-j", 1, tree(
        setup=("touch setup.log", "FIXTURES_SETUP f"), a=user("a"), b=user("b"), c=user("c"),
        d=user("d", "RESOURCE_LOCK x"), e=user("e", "RESOURCE_LOCK x"),
        cleanup=("ls *.log", "FIXTURES_CLEANUP f")))
    seen = {name: Path(run.by_test[name]["stdout"]).read_text().split()
            for name in [*"abce", "cleanup"]}
    assert seen["a"] == seen["b"] == seen["c"] == ["setup.log"]
    assert "d.log" in seen["e"] and len(seen["cleanup"]) == 6


def test_a_crash_or_a_timeout_is_never_what_will_fail_means(rrun, agent, tree):
    run = rrun.test(agent, "--timeout", "1h", tree(
        crash=("kill -ABRT $$", "WILL_FAIL ON"), hang=("sleep 600", "WILL_FAIL ON TIMEOUT 0.2"),
        cycle=("true", "DEPENDS back"), back=("true", "DEPENDS cycle")), code=1)
    assert run.statuses == dict(crash="crash", hang="timeout", cycle="not-run", back="not-run")


def test_an_expression_sees_the_middle_of_a_long_output(rrun, agent, tree):
    flood = "yes 0123456789012345678901234567890123456789 | head -c 10000000"
    run = rrun.test(agent, tree(long=(f"{flood}; echo ERROR; {flood}",
                                      "FAIL_REGULAR_EXPRESSION ^0.*ERROR.*9")), code=1)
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


def test_a_required_file_that_a_setup_deleted_is_missing(rrun, agent, tree, tmp_path):
    names = ["a", "b", "b-1", "c", "d.x", "d/e", "d/f", "m" * 200, "y", "z", "é"]
    kept = ["b", "y"]
    for name in names:
        write(tmp_path / "build/data" / name)
    users = {f"t{number}": ("true", f"FIXTURES_REQUIRED f REQUIRED_FILES data/{name}")
             for number, name in enumerate(names)}
    setup = "cd data; rm -r d " + " ".join(set(names) - {*kept, "d/e", "d/f"})
    run = rrun.test(agent, tree(setup=(setup, "FIXTURES_SETUP f"), **users), code=None)
    assert [run.statuses[user] for user in users] == ["pass" if name in kept else "not-run"
                                                      for name in names]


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


@pytest.mark.parametrize("devices", [[], [Device("gpu0", shares=4)]])
def test_processors_count_against_the_hosts_slots(rrun, start_agent, tree, gate, devices):
    host = start_agent(system=gate.folder, slots=3, devices=devices)
    wanted = {"a": 2, "b": 2, "huge": 64}
    running = rrun.start("test", host, tree(**{name: (gate.script(name), f"PROCESSORS {count}")
                                               for name, count in wanted.items()}))
    for _ in wanted:
        name = gate.arrival()[0]
        [event] = read_events(rrun("hosts", host, "--json", "-").out, "host")
        assert event["slots_used"] == min(wanted[name], 3)
        gate.answer(0)
    assert "PROCESSORS" not in running.finish().out


def test_a_property_that_is_not_honoured_is_named(rrun, agent, tree):
    run = rrun.test(agent, tree(wide=("echo ran", "COST 4 RESOURCE_GROUPS chips:1")))
    for name in ("COST", "RESOURCE_GROUPS"):
        assert f"{name} is not honoured" in run.out + run.err
    assert Path(run.by_test["wide"]["stdout"]).read_text() == "ran\n"


def test_bytes_that_the_listing_garbles_are_named(rrun, agent, tmp_path):
    write(tmp_path / "CTestTestfile.cmake", b"add_test(one true caf\xe9)\n")
    assert "not UTF-8" in rrun.test(agent, ".").out


@pytest.mark.parametrize("settings, custom", [("DartConfiguration.tcl", "CTestCustom.cmake"),
                                              ("CTestConfiguration.ini", "CTestCustom.ctest")])
def test_the_trees_own_settings_are_followed_or_named(rrun, agent, tree, tmp_path, settings,
                                                      custom):
    write(tmp_path / "build" / settings, "TimeOut: 0.1\n")
    write(tmp_path / "build" / custom, "set(CTEST_CUSTOM_PRE_TEST true)")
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
