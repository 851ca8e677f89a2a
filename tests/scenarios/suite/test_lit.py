"""lit suites as a source, with the real lit. RRUN_TEST_LIT names another version's command."""
import compileall
import json
import os
import re
import shlex
import shutil
import sys

import pytest

from harness import Device, read_events, wait_until, write
from harness.build import LIT

TOOLS = (LIT.parent / "../../../bin").resolve()
pytestmark = pytest.mark.needs(LIT, TOOLS / "FileCheck")

# Like the SYCL suite's, it probes the device as it loads, and has a format of its own that changes
# the configuration and judges XFAIL itself. A run-only mode uses bash in place of lit's own shell.
CONFIG = """
    import os, site, subprocess
    site.addsitedir(os.path.dirname(__file__))
    import gpu_format
    config.name, config.suffixes = "GPU", [".test"]
    config.test_format = gpu_format.Format(lit_config.params.get("shell") == "bash")
    config.environment["PATH"] = "%s:/usr/bin:/bin"
    probe = subprocess.check_output("echo device-$RRUN_DEVICE", shell=True, env=config.environment)
    config.available_features.add(probe.decode().strip())
    config.substitutions.append(("%%{run}", "env ONEAPI_DEVICE_SELECTOR=level_zero:gpu"))
    print("the configuration was loaded", flush=True)
    """ % TOOLS
FORMAT = """
    import lit.formats, lit.Test
    class Format(lit.formats.ShTest):
        def execute(self, test, lit_config):
            assert "seen" not in test.config.available_features
            test.config.available_features.add("seen")
            result = super().execute(test, lit_config)
            if test.isExpectedToFail() and result.code is lit.Test.FAIL:
                result.code = lit.Test.XFAIL
            return result
    def group_of(test):
        return "memory" if "big" in test.getFullName() else None
    """
STATUS_OF = {"PASS": "pass", "FLAKYPASS": "pass", "FAIL": "fail", "UNRESOLVED": "fail",
             "XFAIL": "xfail", "XPASS": "xpass", "UNSUPPORTED": "skip"}
both_shells = pytest.mark.parametrize("shell", ["lit", "bash"])


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """A copy, which the runners do not have. Its compiled files halve the time of each start."""
    folder = tmp_path_factory.mktemp("lit")
    compileall.compile_dir(shutil.copytree(LIT.parent / "lit", folder / "lit"), quiet=2)
    return os.environ.get("RRUN_TEST_LIT", f"{sys.executable} {shutil.copy(LIT, folder)}")


@pytest.fixture
def suite(tmp_path):
    def make(tests, config="", folder="suite"):
        write(tmp_path / folder / "lit.cfg", CONFIG + config)
        write(tmp_path / folder / "gpu_format.py", FORMAT)
        for name, text in tests.items():
            write(tmp_path / folder / (name if "." in name else f"{name}.test"), text)
    return make


@pytest.fixture
def lit(rrun, command):
    """Runs the suite. `results` and `statuses` go by the file's name without its ending."""
    def run(*options, arguments="suite", shell="lit", **named):
        done = rrun.test("--lit", command, *options, f"lit:-Dshell={shell} {arguments}", **named)
        done.by_test = {short(result): result for result in done.results}
        done.statuses = {name: result["status"] for name, result in done.by_test.items()}
        return done
    return run


@pytest.fixture(scope="module")
def mixed_pool(start_module_agent):
    return [start_module_agent(devices=[Device(kind, model=kind, features=f"gpu-{kind}")],
                               config=f"[env]\nMACHINE = {kind}\n[pins]\nLAB_PIN = 1\n")
            for kind in ("gen12", "dg2")]


def short(result):
    return result["test"].partition(" :: ")[2].replace(".test", "")


def output_of(result):
    with open(result["stdout"]) as log:
        return log.read()


def evidence_of(result):
    return result.get("evidence", "")


def repro(rrun, result, *options, code=0):
    return rrun("repro", "--identity", rrun.lab.user(), *options, *shlex.split(result["repro"])[2:],
                code=code)


@both_shells
def test_each_verdict_is_lits_own(rrun, lit, command, suite, agents, tmp_path, shell):
    suite({
        "passes": "RUN: echo hello > %t\nRUN: FileCheck %s < %t\nCHECK: hello\n",
        "fails": "RUN: true\nRUN: sh -c 'echo wrong answer; exit 3'\n",
        "exits-77": "RUN: sh -c 'exit 77'\n",
        "expected": "XFAIL: *\nRUN: false\n",
        "unexpected": "XFAIL: *\nRUN: true\n",
        "by-option": "RUN: false\n",
        "unsupported": "REQUIRES: vulkan\nRUN: false\n",
        "empty": "nothing to run\n",
        "second-try": "ALLOW_RETRIES: 1\nRUN: sh -c 'test -e %t || ! touch %t'\n",
        "removes-its-program": "RUN: cp /bin/false %t\nRUN: not %t\nRUN: rm %t\n",
        "local/lit.local.cfg": "config.available_features.add('vulkan')\n",
        "local/supported": "REQUIRES: vulkan\nRUN: true\n",
        "local/größe, 'quoted' *": "RUN: true\n",
        "nested/lit.cfg": "import lit.formats\nconfig.name, config.suffixes = 'inner', ['.sh']\n"
                          "config.test_format = lit.formats.ShTest()\n",
        "nested/own.sh": "RUN: true\n",
        "left-out": "RUN: false\n",
    })
    arguments = "--xfail by-option.test --filter-out left-out suite"
    run = lit(*agents, "--batch", 8, arguments=arguments, shell=shell, code=1)
    assert not list(tmp_path.glob("suite/**/Output"))
    bare = rrun.tool(*shlex.split(f"{command} -Dshell={shell} {arguments}"), code=1)
    verdicts = {name: STATUS_OF[code]
                for code, name in re.findall(r"^(\w+): (.*) \(\d+ of 13", bare.out, re.M)}
    assert len(verdicts) == 13
    assert {result["test"]: result["status"] for result in run.results} == verdicts
    assert run.by_test["fails"]["reason"] == "exit code 3 at line 2"
    assert "wrong answer" in output_of(run.by_test["fails"])
    assert "vulkan" in run.by_test["unsupported"]["reason"]
    assert "has no 'RUN:' line" in run.by_test["empty"]["reason"]


def test_a_batch_loads_the_configuration_once(lit, suite, agent):
    suite({f"{folder}/{number}": "RUN: true\n" for folder in "ab" for number in range(3)})
    run = lit(agent, "--batch", 6)
    assert len({result["job"] for result in run.results}) == 1
    assert sum(output_of(result).count("was loaded") for result in run.results) == 1


def test_lits_shards_and_two_builds_of_one_suite(lit, suite, agent):
    suite({"a": "RUN: true\n", "b": "RUN: true\n"}, folder="one")
    suite({"a": "RUN: false\n", "c": "RUN: true\n"}, folder="two")
    assert lit(agent, "--batch", 4, arguments="one two", code=1).statuses == {
        "a (1)": "pass", "a (2)": "fail", "b": "pass", "c": "pass"}
    assert lit(agent, arguments="--num-shards 2 --run-shard 2 one").statuses == {"b": "pass"}


def test_a_build_tree_outside_the_project_and_its_llvm_lit(rrun, command, suite, agent, tmp_path):
    """Its built-in parameters lead from the source's configuration to the build tree's."""
    suite({"tool": "RUN: %tool\n"}, folder="source/test")
    write(tmp_path / "source/CMakeLists.txt", "")
    write(tmp_path / "build/CMakeCache.txt", f"CMAKE_HOME_DIRECTORY:INTERNAL={tmp_path}/source\n")
    write(tmp_path / "build/bin/tool", "#!/bin/sh\n").chmod(0o755)
    write(tmp_path / "build/test/lit.site.cfg", f"""
        lit_config.load_config(config, "{tmp_path}/source/test/lit.cfg")
        config.test_source_root = "{tmp_path}/source/test"
        config.substitutions.append(("%tool", "{tmp_path}/build/bin/tool"))
        """)
    write(tmp_path / "build/bin/llvm-lit", f"""\
        #!{sys.executable} -B
        import sys
        sys.path.insert(0, "{LIT.parent}")
        from lit.main import main
        main({{"config_map": {{"{tmp_path}/source/test/lit.cfg":
                              "{tmp_path}/build/test/lit.site.cfg"}}}})
        """).chmod(0o755)
    elsewhere = write(tmp_path / "elsewhere/rrun.conf", "").parent
    for options, path in ((["--lit", command, "lit:../build/test"], "/usr/bin:/bin"),
                          (["lit:../source/test"], f"{tmp_path}/build/bin:/bin")):
        run = rrun.test(agent, *options, cwd=elsewhere, env={"PATH": path})
        assert run.statuses == {"GPU :: tool.test": "pass"}


def test_a_lit_that_pip_installed_for_the_user(rrun, suite, agent, tmp_path):
    suite({"a": "RUN: true\n"}, folder="project")
    home, version = tmp_path / "me", "python%d.%d" % sys.version_info[:2]
    shutil.copytree(LIT.parent / "lit", home / f".local/lib/{version}/site-packages/lit")
    write(home / ".local/bin/lit",
          f"#!{sys.executable}\nfrom lit.main import main\nmain()\n").chmod(0o755)
    run = rrun("test", agent, "--home", rrun.home, "--list", "lit:.", cwd=tmp_path / "project",
               env={"HOME": str(home), "PATH": f"{home}/.local/bin:/usr/bin:/bin"})
    assert run.out == "GPU :: a.test\n"


def test_mistakes_are_named(rrun, lit, command, suite, agent):
    suite({"a": "RUN: true\n"})
    assert "unrecognized arguments: --prama" in lit(agent, arguments="--prama suite", code=2).err
    assert "--lit build/bin/llvm-lit" in rrun("test", agent, "lit:suite", code=2,
                                              env={"PATH": "/nowhere"}).err
    assert "does not act as lit" in rrun("test", agent, "--lit", "true", "lit:suite", code=2).err
    run = rrun("test", agent, "--lit", command, "lit:suite/a.test suite/b.test")
    assert "lit warns: input 'suite/b.test' contained no tests" in run.out + run.err
    suite({}, config="lit_config.fatal('no device found')")
    run = rrun("test", agent, "--lit", command, "lit:--xunit-xml-output r.xml suite", code=1)
    assert "no device found" in run.out + run.err
    assert "--xunit-xml-output has no effect here; use rrun's --junit" in run.out + run.err


@both_shells
def test_a_binary_that_was_never_built_is_not_run(lit, suite, agent, compile_c, tmp_path, shell):
    compile_c("int gone;", "libgone.so", "-shared")
    compile_c("extern int gone; int main() { return gone; }", "suite/linked", f"-L{tmp_path}",
              "-lgone")
    lines = {"plain": "%{run} %t.out", "negated": "not %{run} %t.out",
             "crashing": "not --crash %t.out", "piped": "%{run} %t.out 2>&1 | FileCheck %s",
             "tool": "llvm-never-built", "library": "%S/linked"}
    suite({**{name: f"XFAIL: *\nRUN: {line}\nCHECK: ok\n" for name, line in lines.items()},
           "not-reached": "XFAIL: *\nRUN: false\nRUN: %{run} %t.out\n"})
    run = lit(agent, "--batch", 8, "--retries", 1, shell=shell, code=1)
    assert run.statuses == {**dict.fromkeys(lines, "not-run"), "not-reached": "xfail"}
    for name in lines:
        missing = {"tool": "llvm-never-built", "library": "libgone.so"}.get(
            name, f"{tmp_path}/suite/Output/{name}.test.tmp.out")
        assert missing in run.by_test[name]["reason"]
        assert run.by_test[name]["attempts"] == 1


@both_shells
def test_a_silent_crash_has_its_stack_and_no_other(rrun, lit, suite, agent, compile_c, shell):
    compile_c("""
        __attribute__((noinline)) void on_purpose(void) { *(volatile int *)0 = 0; }
        __attribute__((noinline)) void in_driver(void) { *(volatile int *)16 = 0; }
        int main(int argc, char **argv) { argc > 1 ? on_purpose() : in_driver(); }
        """, "suite/crash")
    suite({"a-meant": "RUN: not --crash %S/crash meant\nRUN: echo first test ran\n",
           "b-fails": "RUN: false\n",
           "c-meant": "RUN: not --crash %S/crash meant\nRUN: echo third test ran\n",
           "d-crashes": "RUN: %{run} %S/crash | FileCheck %s\nCHECK: ok\n",
           "e-after": "RUN: true\n"})
    run = lit(agent, "--batch", 5, shell=shell, code=1)
    assert list(dict(sorted(run.statuses.items())).values()) == ["pass", "fail"] * 2 + ["pass"]
    assert "in_driver" in evidence_of(run.by_test["d-crashes"])
    assert "on_purpose" not in evidence_of(run.by_test["d-crashes"])
    assert "on_purpose" not in evidence_of(run.by_test["b-fails"])

    again = repro(rrun, run.by_test["d-crashes"], code=1)
    assert "FAIL: GPU :: d-crashes.test" in again.out and "third test ran" not in again.out
    assert "in_driver" in again.err


def test_a_failure_on_one_machine_is_found_there(rrun, lit, suite, mixed_pool):
    suite({"picky": "RUN: sh -c 'test $MACHINE = gen12'\n", "any": "RUN: true\n"})
    run = lit(*mixed_pool, "--each", "kind", "--batch", 1, code=1)
    picky = {result["device"]: result for result in run.results if short(result) == "picky"}
    assert (picky["gen12"]["status"], picky["dg2"]["status"]) == ("pass", "fail")
    repro(rrun, picky["dg2"], code=1)
    repro(rrun, picky["dg2"], "-e", "MACHINE=gen12")
    jobs = [f"{picky[kind]['job']}@{picky[kind]['host']}" for kind in ("gen12", "dg2")]
    assert "variable MACHINE" in rrun("diff", "--identity", rrun.lab.user(), "--minimize",
                                      "-n", 1, *jobs).out


def test_a_job_that_was_fed_its_tests_never_passes_on_none(rrun, lit, suite, agent):
    suite({f"{number}": "RUN: false\n" for number in range(3)})
    results = lit(agent, code=1).results
    fed = wait_until(lambda: [each for each in results
                              if f"{each['job']}: alice runs lit:" in agent.log])[0]
    identity, job = ("--identity", rrun.lab.user()), f"{fed['job']}@{agent.url}"
    assert "record names none" in rrun("repro", *identity, job, code=None).err
    assert "record names none" in rrun("hunt", *identity, job, code=None).err
    words = shlex.split(fed["repro"])
    hunt = rrun("hunt", *identity, "-n", 2, job, *words[words.index("--"):], code=1)
    assert re.search(r" 2 +2 +100%", hunt.out)


def test_a_drivers_crash_is_named_and_the_next_driver_is_tried(lit, suite, agent, compile_c,
                                                               tmp_path):
    options = []
    for version, body in (("1.6.100", "*(volatile int *)16 = 0;"), ("1.6.200", "")):
        driver = compile_c(f"int submit(void) {{ {body} return 0; }}",
                           f"{version}/lib/libze_intel_gpu.so.{version}", "-shared", "-fPIC")
        driver.with_name("libze_intel_gpu.so.1").symlink_to(driver.name)
        options += ["--driver", version]
    compile_c("""
        #include <dlfcn.h>
        int main(void) {
            return ((int (*)(void))dlsym(dlopen("libze_intel_gpu.so.1", RTLD_NOW), "submit"))();
        }""", "suite/copy")
    suite({"copy": "RUN: %{run} %S/copy\n"}, config="config.environment['LD_LIBRARY_PATH'] = '/x'")
    old, new = sorted(lit(agent, *options, code=1).results, key=lambda each: each["driver"])
    assert [(each["driver"], each["status"]) for each in (old, new)] == [
        ("1.6.100", "fail"), ("1.6.200", "pass")]
    assert old["reason"] == "killed by SIGSEGV at line 1"
    assert "submit (libze_intel_gpu.so.1.6.100" in evidence_of(old)
    write(tmp_path / "rules", "xfail '* :: copy.test' if driver < 1.6.200\n")
    assert sorted(each["status"] for each in lit(agent, *options, "--expect", "rules").results) == [
        "pass", "xfail"]


def test_each_kind_has_its_own_features_and_expectations(lit, suite, mixed_pool, tmp_path):
    on_gen12 = "RUN: sh -c 'test $RRUN_DEVICE = gen12'\n"
    suite({"everywhere": "XFAIL: *\n" + on_gen12, "narrow": "XFAIL: device-dg2\n" + on_gen12,
           "needs": "REQUIRES: device-gen12\n" + on_gen12, "ruled": on_gen12})
    write(tmp_path / "rules", "xfail 'GPU :: ruled.test' if gpu-dg2\n")
    run = lit(*mixed_pool, "--each", "kind", "--batch", 4, "--expect", "rules", code=1)
    assert {(short(result), result["device"]): result["status"] for result in run.results} == {
        ("everywhere", "gen12"): "xpass", ("everywhere", "dg2"): "xfail",
        ("narrow", "gen12"): "pass", ("narrow", "dg2"): "xfail",
        ("needs", "gen12"): "pass", ("needs", "dg2"): "skip",
        ("ruled", "gen12"): "pass", ("ruled", "dg2"): "xfail"}
    assert "gpu-gen12" in next(each["reason"] for each in run.results if each["status"] == "xpass")


def test_the_runs_variables_reach_the_commands(lit, suite, mixed_pool):
    show = "RUN: sh -c 'echo got $PINNED,$GIVEN,$VARIED,$MACHINE,$LAB_PIN,$SYCL_MINE'\n"
    suite({"plain": show, "cleared/show": show, "own/show": show,
           "cleared/lit.local.cfg": "config.environment = {'PATH': '/usr/bin:/bin'}\n",
           "own/lit.local.cfg": "config.environment['GIVEN'] = 'own'\n"})
    run = lit(mixed_pool[0], "--batch", 3, "--pin", "PINNED=p", "-e", "GIVEN=a b",
              "--vary", "VARIED=v", env={"SYCL_MINE": "cleared by lit"})
    assert {name: re.findall(r"got (p.*)", output_of(result))[0]
            for name, result in run.by_test.items()} == {
        "plain": "p,a b,v,gen12,1,", "cleared/show": "p,a b,v,gen12,1,",
        "own/show": "p,own,v,gen12,1,"}


SHOW = "/bin/sh -c 'echo got:${ZE_DEBUG-none},${UR_L0_DEBUG-none},${NEO_UseBindlessMode-none}.'"
PINS = ["--profile", "ze-debug", "--profile", "bindless", "--batch", 20]
# Each RUN line, and what it gets if it wins.
CONFLICTS = {"env": (f"env ZE_DEBUG=4 %{{run}} {SHOW}", "4,none,none"),
             "negated": (f"not not env 'ZE_DEBUG=4' {SHOW}", "4,none,none"),
             "export": (f"export ZE_DEBUG=4\nRUN: {SHOW}", "4,none,none"),
             "unset": (f"env -u UR_L0_DEBUG {SHOW}", "1,none,none"),
             "stronger": (f"%{{run}} NEO_UseBindlessMode=0 {SHOW}", "1,1,0"),
             "inner": ("sh -c 'ZE_DEBUG=4 sh %S/show.sh'", "4,none,none"),
             "local/config": (SHOW, "4,none,none")}
AGREEING = {"same": f"RUN: env ZE_DEBUG=1 {SHOW}\n", "text": "RUN: echo env ZE_DEBUG=4\n"}


@pytest.fixture
def conflicts(suite):
    suite({**{name: f"RUN: {line}\n" for name, (line, _) in CONFLICTS.items()}, **AGREEING,
           "show.sh": SHOW, "local/lit.local.cfg": "config.environment['ZE_DEBUG'] = '4'\n"})


def values_of(run):
    return {name: re.findall(r"got:([\w,]+)\.", output_of(run.by_test[name]))[0]
            for name in CONFLICTS}


def test_a_run_line_that_conflicts_with_a_pin_is_skipped(lit, suite, conflicts, mixed_pool):
    suite({"behind-not": "RUN: not env ZE_DEBUG=4 true\n", "lab": "RUN: env LAB_PIN=2 true\n",
           "cleared": "XFAIL: *\nRUN: true\nRUN: env -i /bin/false\n"})
    run = lit(mixed_pool[0], *PINS, shell="bash")
    assert run.statuses == {**dict.fromkeys([*CONFLICTS, "behind-not", "lab", "cleared"], "skip"),
                            **dict.fromkeys(AGREEING, "pass")}
    assert ("pin conflict: ZE_DEBUG=4 (from the RUN at line 1) differs from the pin ZE_DEBUG=1 "
            "(from --profile ze-debug)") in run.by_test["env"]["reason"]
    assert "overrides the pin UseBindlessMode=1" in run.by_test["stronger"]["reason"]
    assert "[pins]" in run.by_test["lab"]["reason"]


@both_shells
def test_the_pin_or_the_test_can_win(lit, conflicts, agent, shell):
    run = lit(agent, *PINS, "--on-pin-conflict", "pin", shell=shell)
    assert values_of(run) == dict.fromkeys(CONFLICTS, "1,1,none")
    run = lit(agent, *PINS, "--on-pin-conflict", "test", shell=shell)
    assert values_of(run) == {name: value for name, (_, value) in CONFLICTS.items()}


def test_a_conflict_can_fail_the_run(lit, conflicts, agent):
    run = lit(agent, *PINS, "--on-pin-conflict", "error", code=1)
    assert run.statuses == {**dict.fromkeys(CONFLICTS, "not-run"),
                            **dict.fromkeys(AGREEING, "pass")}


def test_lits_time_limit_holds_and_leaves_the_output(lit, suite, agent):
    suite({"hangs": "XFAIL: *\nRUN: echo first line\nRUN: sh -c 'echo so far; exec sleep 600'\n"},
          config="lit_config.maxIndividualTestTime = 2")
    result = lit(agent, code=1).by_test["hangs"]
    assert result["status"] == "timeout" and "sleep" in evidence_of(result)
    assert re.search(r"(?s)\nfirst line\n.*\nso far\n", output_of(result))


@pytest.fixture
def gated(rrun, command, suite, gate, tmp_path):
    """Starts a suite whose tests wait at the gate. Its end() gives each test's result."""
    def start(*options, names, config=""):
        suite({name: f"RUN: sh -c '{gate.script(name)}'\n" for name in names}, config)
        running = rrun.start("test", *options, "--lit", command, "--json", "r.jsonl", "lit:suite")

        def end():
            running.finish(0)
            return {short(each): each for each in read_events(tmp_path / "r.jsonl", "result")}
        running.end = end
        return running
    return start


def test_a_parallelism_group_holds_across_runners(start_agent, gate, gated):
    runners = [start_agent(system=gate.folder) for _ in range(2)]
    running = gated(*runners, "--batch", 1, names=["big1", "big2", "big3", "small1", "small2"],
                    config="""
    lit_config.parallelism_groups["memory"] = 1
    config.parallelism_group = gpu_format.group_of
    """)
    # Were all of the group let through, there would be no slot for the last test.
    assert sorted(gate.arrival()[0] for _ in range(3)) == ["big1", "small1", "small2"]
    gate.answer(*[0] * 5)
    assert [result["status"] for result in running.end().values()] == ["pass"] * 5


def test_a_batch_moves_when_its_runner_dies_and_a_failure_is_retried(start_agent, gate, gated):
    runners = {each.url: each for each in (start_agent(system=gate.folder) for _ in range(2))}
    running = gated(*runners.values(), "--batch", 2, "--retries", 1, names=["a", "b"])
    runners.pop(gate.arrival()[1]).kill()
    assert gate.arrival()[:2] == ["a", *runners]
    gate.answer(1, 0, 0)
    assert {name: (each["status"], each["host"]) for name, each in running.end().items()} == {
        "a": ("flaky", *runners), "b": ("pass", *runners)}


def test_a_line_that_cannot_be_parsed_is_the_reason(lit, suite, agent):
    suite({"a": "RUN: true &\n"})
    assert "shell parser error" in lit(agent, code=1).by_test["a"]["reason"]


def test_the_googletest_format_with_a_failure_and_a_broken_binary(lit, agent, tmp_path):
    write(tmp_path / "suite/lit.cfg", """
        import lit.formats
        config.name, config.test_format = "Unit", lit.formats.GoogleTest(".", "Tests")
        """)

    def reporting(summary="[  PASSED  ] 1 test.", **fields):
        case = {"name": "b", "result": "COMPLETED", "time": "0s", **fields}
        report = json.dumps({"testsuites": [{"name": "A", "testsuite": [case]}]})
        return f"""
            case $1 in --gtest_list_tests) printf 'A.\\n  b\\n'; exit; esac
            test -z "$GTEST_OUTPUT" || echo '{report}' > "${{GTEST_OUTPUT#json:}}"
            echo '{summary}'
            """
    scripts = {"Bad": reporting() + "exit 1", "Broken": "exit 3", "Good": reporting(),
               "Quiet": reporting("[  FAILED  ] 1 test,", failures=[{"failure": "dropped"}]),
               "Skips": reporting("[  SKIPPED ] 1 test,", result="SKIPPED")}
    for name, script in scripts.items():
        write(tmp_path / f"suite/{name}Tests", f"#!/bin/sh\n{script}\n").chmod(0o755)
    statuses = lit(agent, code=1).statuses
    assert {re.search(r"(\w+)Tests", name)[1]: status for name, status in statuses.items()} == {
        "Bad": "fail", "Broken": "fail", "Good": "pass", "Quiet": "fail", "Skips": "skip"}


@both_shells
@pytest.mark.needs("/usr/bin/time")
def test_a_wrappers_operand_is_not_taken_for_a_missing_program(lit, suite, agent, shell):
    suite({"timed": "XFAIL: *\nRUN: /usr/bin/time -f %%e/%%M false\n",
           "moved": "XFAIL: *\nRUN: nice env -C /bin ./false\n"})
    assert lit(agent, shell=shell).statuses == {"timed": "xfail", "moved": "xfail"}


def test_a_lit_with_a_limit_in_each_config_and_no_external_shell(rrun, command, agent, tmp_path):
    """No distribution has lit 23 or 24 yet, so the installed one is given those two changes."""
    write(tmp_path / "newer.py", f"""
        import sys
        sys.path.insert(0, {os.path.dirname(command.split()[-1])!r})
        import lit.LitConfig, lit.main, lit.TestingConfig, lit.TestRunner
        def set_once(lit_config, seconds):
            assert "limit" not in vars(lit_config), "maxIndividualTestTime is read-only"
            lit_config.limit = seconds
        lit.LitConfig.LitConfig.maxIndividualTestTime = property(lambda own: own.limit, set_once)
        lit.TestingConfig.TestingConfig.maxIndividualTestTime = 0
        del lit.TestRunner.executeScript
        lit.main.main()
        """)
    write(tmp_path / "suite/lit.cfg", """
        import lit.formats
        config.name, config.suffixes, config.test_format = "New", [".test"], lit.formats.ShTest()
        """)
    write(tmp_path / "suite/a.test", "RUN: true\n")
    write(tmp_path / "suite/short/a.test", "RUN: sleep 600\n")
    write(tmp_path / "suite/short/lit.local.cfg", "config.maxIndividualTestTime = 0.2\n")
    run = rrun.test(agent, "--no-evidence", "--lit", f"{sys.executable} newer.py", "lit:suite",
                    code=1)
    assert run.statuses == {"New :: a.test": "pass", "New :: short/a.test": "timeout"}
