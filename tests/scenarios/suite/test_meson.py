"""Meson build folders. rrun's verdicts must be those of `meson test`."""
import json
from pathlib import Path

import pytest
from harness import write

pytestmark = pytest.mark.needs("meson", "ninja")
STATUSES = {"OK": "pass", "FAIL": "fail", "ERROR": "fail", "SKIP": "skip", "TIMEOUT": "timeout",
            "EXPECTEDFAIL": "xfail", "UNEXPECTEDPASS": "xpass"}
TAP = {
    "plain": "1..2|ok 1|ok 2 - two", "late": "ok|ok|1..2", "no_plan": "ok 1", "silent": "",
    "fails": "1..2|ok 1|not ok 2 - two", "few": "1..3|ok 1|ok 2", "many": "1..1|ok|ok",
    "todo": "1..1|not ok 1 # TODO later", "done": "1..1|ok 1 # todo", "todos": "not ok # todos",
    "skips": "1..2|ok 1 # SKIP|ok 2 #skipped: no GPU", "some_skip": "ok # skip|ok",
    "skip_all": "1..0 # SKIP no GPU", "bad_skip": "not ok # SKIP", "skip_plan": "1..1 # skip|ok",
    "bails": "1..2|ok 1|Bail out! no device", "order": "1..2|ok 2|ok 1", "twice": "ok 1|ok 1",
    "plans": "1..1|ok|1..1", "after": "ok|1..2|ok", "noise": "hello|# note||okay|1..1",
    "yaml": "TAP version 13|1..1|ok|  ---|  not ok|  ...", "nested": "1..1|    not ok 1|ok 1",
    "open_yaml": "TAP version 13|ok|  ---|  a: b", "cut_yaml": "TAP version 13|ok|  ---|ok",
    "old_yaml": "ok|  ---|ok", "version": "ok|TAP version 13", "crlf": "1..1\r|ok 1\r",
}
RUST = {
    "plain": "running 2 tests|test a::b ... ok|test c ... ignored|test result: ok. 1 passed",
    "fails": "test a ... ok|test b ... FAILED", "skips": "test a ... ignored", "none": "",
    "odd": "test a ... bench",
}


def set_up(rrun, folder, text, languages=""):
    write(folder / "meson.build", f"project('gpu'{languages})\nsh = find_program('sh')\n{text}")
    rrun.tool("meson", "setup", "build")


def shell_test(name, script, more=""):
    return f"test('{name}', sh, args: ['-c', '''{script}'''], {more})\n"


def verdicts_of_meson(rrun, folder):
    rrun.tool("meson", "test", "-C", "build", "--no-rebuild", "--num-processes", "4", code=None)
    [log] = (folder / "build/meson-logs").glob("testlog*.json")
    results = [json.loads(line) for line in log.read_text().splitlines()]
    return {each["name"].split(" / ")[-1].split(":")[-1]: STATUSES[each["result"]]
            for each in results}


def test_verdicts_are_mesons(rrun, agents, tmp_path):
    text = shell_test("slow", "sleep 600", "timeout: 1, should_fail: true")
    for expected, suffix in (("false", ""), ("true", " should fail")):
        for code in ("exit 0", "exit 1", "exit 77", "exit 99", "kill -SEGV $$"):
            text += shell_test(f"{code}{suffix}", code, f"should_fail: {expected}")
        for protocol, outputs in (("tap", TAP), ("rust", RUST)):
            for name, output in list(outputs.items())[:7 if suffix else None]:
                path = write(tmp_path / f"{protocol}-{name}", output.replace("|", "\n") + "\n")
                text += shell_test(path.name + suffix, f"cat {path}; echo not ok >&2",
                                   f"protocol: '{protocol}', should_fail: {expected}")
        for line, code in (("ok", 1), ("not ok", 1), ("ok", 77)):
            text += shell_test(f"{line} then {code}{suffix}", f"echo {line}; exit {code}",
                               f"protocol: 'tap', should_fail: {expected}")
    text += shell_test("gtest", "test $0 = --gtest_output=xml:gtest.xml", "protocol: 'gtest'")
    text += shell_test("piglit", """echo 'PIGLIT: {"result": "fail"}' """)
    set_up(rrun, tmp_path, text)
    run = rrun.test(*agents, "--no-evidence", "build", code=1)
    statuses = {name: result["status"] for name, result in run.by_test.items()}
    assert statuses["kill -SEGV $$"] == "crash"
    assert {**statuses, "kill -SEGV $$": "fail"} == verdicts_of_meson(rrun, tmp_path)
    assert run.by_test["tap-fails"]["reason"] == "not ok 2 - two"


def test_an_end_that_meson_overlooks_is_no_pass(rrun, agent, tmp_path):
    set_up(rrun, tmp_path,
           shell_test("aborts", "echo test a ... ok; kill -ABRT $$", "protocol: 'rust'")
           + shell_test("exits", "exit 101", "protocol: 'rust'")
           + shell_test("bails", "echo 1..2; echo Bail out! no GPU", "protocol: 'tap'"))
    run = rrun.test(agent, "build", code=1)
    assert {name: result["status"] for name, result in run.by_test.items()} == {
        "aborts": "crash", "exits": "fail", "bails": "fail"}


def test_a_long_line_of_tap_shows_no_part_of_a_secret(rrun, agent, tmp_path):
    set_up(rrun, tmp_path, shell_test("t", f"echo not ok {'x' * 180} $TOKEN", "protocol: 'tap'"))
    run = rrun.test(agent, "--secret", "TOKEN", "build", env={"TOKEN": "sesame-" * 9}, code=1)
    assert "x <secret>" in run.results[0]["reason"] and "sesame" not in run.out


def test_a_test_gets_its_arguments_variables_and_folder(rrun, agent, tmp_path):
    write(tmp_path / "data/input", "from the source\n")
    write(tmp_path / "part.c", "int part(void) { return 0; }\n")
    write(tmp_path / "main.c", "int part(void); int main(void) { return part(); }\n")
    set_up(rrun, tmp_path, """
        built = executable('built', 'main.c', link_with: shared_library('part', 'part.c'))
        test('built', built)
        test('never built', executable('never', 'main.c', build_by_default: false))
        executable('no_test', 'main.c', 'part.c')
        env = environment({'SET': 'caf\u00e9'})
        env.append('FLAGS', '-b', separator: ' ')
        env.prepend('LIST', 'a')
        env.prepend('NEW', 'n')
        test('shows', sh, env: env, workdir: meson.current_source_dir() / 'data', args: ['-c',
             'cat input "$1"; echo "$0|$SET|$FLAGS|$LIST|$NEW|$SETUP|$MALLOC_PERTURB_"',
             'two words', files('main.c')])
        test('left out', sh, args: ['-c', 'false'], suite: 'slow')
        add_test_setup('usual', env: ['SETUP=s'], exclude_suites: 'slow', is_default: true)
        """, ", 'c'")
    rrun.tool("ninja", "-C", "build", "built", "no_test")
    run = rrun.test(agent, "-e", "FLAGS=-a", "--pin", "MALLOC_PERTURB_=0", "build",
                    env={"LIST": "z", "SET": "mine"}, code=1)
    assert {name: result["status"] for name, result in run.by_test.items()} == {
        "built": "pass", "never built": "not-run", "shows": "pass"}
    assert "build/never" in run.by_test["never built"]["reason"]
    assert Path(run.by_test["shows"]["stdout"]).read_text() == "from the source\n" + (
        tmp_path / "main.c").read_text() + "two words|caf\u00e9|-a -b|a:z|n|s|0\n"


def test_suites_are_labels_and_tell_tests_of_one_name_apart(rrun, tmp_path):
    set_up(rrun, tmp_path, shell_test("copy", "true", "suite: 'usm'")
           + shell_test("copy", "true", "suite: ['image', 'slow']")
           + shell_test("fill", "true", "suite: 'usm'"))
    copy, fill = rrun("test", "--list", "--label", "usm", "build").out.splitlines()
    assert fill == "fill" and "usm" in copy and "copy" in copy
    assert copy in rrun.tool("meson", "test", "-C", "build", "--list").out.splitlines()
    [other] = rrun("test", "--list", "--label", "gpu:slow", "build").out.splitlines()
    assert "image+slow" in other


def test_serial_tests_keep_their_order_and_hand_their_files_on(rrun, agents, tmp_path):
    serial = "is_parallel: false, priority: "
    set_up(rrun, tmp_path, shell_test("last", "cat a b", serial + "-1")
           + shell_test("a", "cat made >a") + shell_test("b", "cat made >b")
           + shell_test("first", "echo 1 >made", serial + "5")
           + shell_test("second", "echo 2 >>made", serial + "5"))
    run = rrun.test(*agents, "build")
    assert Path(run.by_test["last"]["stdout"]).read_text() == "1\n2\n1\n2\n"


def test_a_folder_that_meson_cannot_read_is_no_pass(rrun, tmp_path):
    set_up(rrun, tmp_path, "")
    write(tmp_path / "build/helper", "#!/bin/sh\n")
    assert "holds no test" in rrun("test", "build", code=2).err
    assert "meson" in rrun("test", "build", env={"PATH": "/nonexistent"}, code=2).err
    (tmp_path / "build/meson-private/meson_test_setup.dat").write_text("damaged")
    assert "Meson cannot list the tests of build" in rrun("test", "build", code=2).err


def test_a_folder_below_the_build_folder_gets_a_notice(rrun, tmp_path):
    (tmp_path / "build/meson-private").mkdir(parents=True)
    write(tmp_path / "build/tests/gpu/check", "#!/bin/sh\n").chmod(0o755)
    run = rrun("test", "--list", "build/tests/gpu")
    assert run.out == "check\n" and f"for Meson's tests give {tmp_path}/build," in run.err
