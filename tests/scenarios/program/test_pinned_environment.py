"""What a test's environment holds, where each variable comes from, and that pins hold."""
import pytest

from harness import write

BASE = {"PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "LANG", "RRUN_HOST", "RRUN_DEVICE"}


@pytest.fixture(scope="module")
def pinned_runner(start_module_agent):
    return start_module_agent(config="""
        [env]
        ZE_FROM = runner
        LD_LIBRARY_PATH = /opt/driver/lib
        [pins]
        ZE_ENABLE_PCI_ID_DEVICE_ORDER = 1
        """)


@pytest.fixture
def seen(rrun, agent):
    def variables(*words, runner=agent, **env):
        out = rrun(runner, *words, "printenv", "-0", env=env).stdout.decode()
        return dict(item.split("=", 1) for item in out.split("\0")[:-1])
    return variables


def test_it_starts_with_only_the_base(seen, rrun, agent):
    variables = seen(AWS_SECRET_ACCESS_KEY="x", EDITOR="vi", UseBindlessMode=1, LANG="de_DE")
    assert set(variables) == BASE
    assert variables["RRUN_HOST"] == agent.url and variables["LANG"] == "C.UTF-8"
    assert variables["HOME"] != str(rrun.home)


def test_gpu_variables_travel_but_device_indexes_do_not(seen):
    travelling = {name: "1" for name in (
        "ZE_A", "UR_A", "SYCL_A", "NEOReadDebugKeys", "OCL_A", "CUDA_LAUNCH_BLOCKING",
        "UseBindlessMode", "GTEST_COLOR")}
    travelling["ONEAPI_DEVICE_SELECTOR"] = "level_zero:gpu;opencl:*"
    indexes = {name: "3" for name in ("CUDA_VISIBLE_DEVICES", "ZE_AFFINITY_MASK",
                                      "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")}
    variables = seen(**travelling, **indexes)
    assert {name: variables[name] for name in set(variables) - BASE} == travelling


def test_later_layers_win(seen, pinned_runner):
    def winner(*words, **env):
        return seen(*words, runner=pinned_runner, **env)["ZE_FROM"]
    assert winner() == "runner"
    assert winner(ZE_FROM="caller") == "caller"
    assert winner("-e", "ZE_FROM=option", ZE_FROM="caller") == "option"
    assert winner("-e", "ZE_FROM=option", "env", "ZE_FROM=test") == "test"
    assert winner("--pin", "ZE_FROM=pin", ZE_FROM="caller") == "pin"


def test_values_keep_their_bytes(seen):
    variables = seen("-e", "A=x=y; #z\n'\"$B", "-e", "EMPTY=", "-e", "PASSED", PASSED="mine")
    assert [variables[name] for name in ("A", "EMPTY", "PASSED")] == ["x=y; #z\n'\"$B", "", "mine"]


def test_inherit_env_passes_all_but_this_machines_own(seen, rrun):
    variables = seen("--inherit-env", ANYTHING="1", SSH_AUTH_SOCK="/tmp/agent",
                     CUDA_VISIBLE_DEVICES="3")
    assert variables["ANYTHING"] == "1" and variables["HOME"] != str(rrun.home)
    assert not {"SSH_AUTH_SOCK", "XDG_RUNTIME_DIR", "CUDA_VISIBLE_DEVICES"} & set(variables)


def test_the_runners_library_folders_follow_the_callers(seen, pinned_runner, tmp_path):
    assert seen(runner=pinned_runner, LD_LIBRARY_PATH=tmp_path)["LD_LIBRARY_PATH"] \
        == f"{tmp_path}:/opt/driver/lib"


@pytest.mark.parametrize("words", [["-u", "HOME"], ["--unset=HOME"], ["-uHOME"], ["-i"]])
def test_env_can_unset_a_base_variable(rrun, agent, words):
    assert rrun(agent, "env", *words, "/usr/bin/printenv", "HOME", code=1).out == ""


def test_env_i_does_not_shake_off_a_pin(rrun, agent):
    words = ["--pin", "ZE_DEBUG=1", "env", "-i", "/usr/bin/printenv"]
    assert "pin conflict" in rrun(agent, *words, code=125).err
    assert rrun(agent, "--on-pin-conflict", "pin", *words).out == "ZE_DEBUG=1\n"


def test_the_built_in_profiles(seen):
    variables = seen("--profile", "bindless", "--profile", "ze-debug")
    assert {name: variables[name] for name in set(variables) - BASE} == {
        "NEOReadDebugKeys": "1", "UseBindlessMode": "1", "ZE_DEBUG": "1", "UR_L0_DEBUG": "1"}


def test_a_pin_removes_inherited_names_that_would_override_it(seen):
    variables = seen("--profile", "bindless", "--pin", "ZE_DEBUG=1", "--pin-unset", "SYCL_TRACE",
                     NEO_UseBindlessMode=0, NEO_L0_UseBindlessMode=0, UR_L0_DEBUG=0, SYCL_TRACE=1)
    assert set(variables) - BASE == {"NEOReadDebugKeys", "UseBindlessMode", "ZE_DEBUG"}


@pytest.mark.parametrize("words, asked, origin", [
    (["env", "ZE_DEBUG=1"], "ZE_DEBUG=1", "env"),
    (["-e", "ZE_DEBUG=1"], "ZE_DEBUG=1", "-e"),
    (["env", "UR_L0_DEBUG=1"], "UR_L0_DEBUG=1", "env"),
    (["env", "-u", "ZE_DEBUG"], "ZE_DEBUG unset", "env"),
    (["timeout", "60", "env", "A=1", "env", "ZE_DEBUG=1"], "ZE_DEBUG=1", "env"),
    (["--pin", "ZE_DEBUG=1"], "ZE_DEBUG=1", "--pin"),
    (["--profile", "ze-debug"], "_DEBUG=1", "ze-debug"),
])
def test_a_conflict_names_both_values_and_origins(rrun, agent, words, asked, origin):
    run = rrun(agent, "--pin", "ZE_DEBUG=6", *words, "echo", "ran", code=125)
    assert run.out == ""
    assert all(part in run.err for part in ("ZE_DEBUG=6", "--pin", asked, origin)), run


def test_asking_for_the_pinned_value_is_no_conflict(seen):
    assert seen("--pin", "ZE_DEBUG=6", "env", "ZE_DEBUG=6")["ZE_DEBUG"] == "6"


@pytest.mark.parametrize("wrappers", [[], ["timeout", "60"]])
@pytest.mark.parametrize("policy, value", [("pin", "6"), ("test", "1")])
def test_a_conflict_can_be_settled(seen, policy, value, wrappers):
    assert seen("--pin", "ZE_DEBUG=6", "--on-pin-conflict", policy, *wrappers,
                "env", "ZE_DEBUG=1")["ZE_DEBUG"] == value


@pytest.mark.parametrize("pins, weak, strong", [
    (["--profile", "ze-debug"], "ZE_DEBUG", "UR_L0_DEBUG"),
    (["--pin", "UR_L0_SERIALIZE=1"], "ZE_SERIALIZE", "UR_L0_SERIALIZE"),
    (["--pin", "NEO_L0_EnableLEO=1"], "EnableLEO", "NEO_L0_EnableLEO"),
])
def test_a_test_that_wins_is_not_overridden_under_another_name(seen, rrun, agent, pins, weak,
                                                               strong):
    words = ["env", f"{weak}=4"]
    variables = seen(*pins, "--on-pin-conflict", "test", *words, **{strong: 2})
    assert variables[weak] == "4" and strong not in variables
    assert "pin conflict" in rrun(agent, *pins, *words, "true", code=125).err


def test_a_skipped_conflict_is_77(rrun, agent):
    run = rrun(agent, "--pin", "ZE_DEBUG=6", "--on-pin-conflict", "skip", "env", "ZE_DEBUG=1",
               "echo", "ran", code=77)
    assert run.out == "" and "ZE_DEBUG=6" in run.err


def test_the_runners_pins_hold_too(seen, rrun, pinned_runner):
    name = "ZE_ENABLE_PCI_ID_DEVICE_ORDER"
    assert seen(runner=pinned_runner, **{name: 0})[name] == "1"
    assert "[pins]" in rrun(pinned_runner, "-e", f"{name}=0", "true", code=125).err


@pytest.mark.parametrize("words, warning", [
    (["--pin", "UseBindlessMode=1"], "NEOReadDebugKeys=1"),
    (["env", "UseBindlessMode=1"], "NEOReadDebugKeys=1"),
    (["--pin", "UseBindlessMode=1", "--pin", "NEOReadDebugKeys=true"], "reads as 0"),
    (["--pin", "ZE_DEBUG=on"], "bit mask"),
])
def test_a_setting_that_will_not_work_is_warned_of(rrun, agent, words, warning):
    assert rrun(agent, *words, "true").err.count(warning) == 1
    assert rrun(agent, "-q", *words, "true").err == ""


@pytest.mark.parametrize("name", ["igdrcl.config", "neo.config"])
def test_a_driver_config_file_that_defeats_the_pins_is_warned_of(rrun, agent, tmp_path, name):
    write(tmp_path / name, "UseBindlessMode = 0\n")
    assert name in rrun(agent, "--profile", "bindless", "true").err


def test_a_secret_arrives_and_is_kept_nowhere(rrun, start_agent):
    runner = start_agent()
    run = rrun(runner, "-v", "--secret", "TOKEN", "sh", "-c", 'echo "$TOKEN" | rev; exit 1',
               env={"TOKEN": "hunter2-value"}, code=1)
    assert run.out == "eulav-2retnuh\n" and "hunter2" not in run.err
    assert rrun.tool("grep", "-rlsD", "skip", "hunter2", rrun.home, runner.folder,
                     code=None).out == ""


SYCL_LINE = ("env env ONEAPI_DEVICE_SELECTOR=level_zero:gpu env NEOReadDebugKeys=1 "
             "UseBindlessMode=1 UseExternalAllocatorForSshAndDsh=1").split()


def test_a_sycl_command_line_runs_as_it_is(rrun, agent, compile_c):
    test = compile_c("""
        #include <stdio.h>
        #include <stdlib.h>
        int main(void) {
            printf("%s %s", getenv("ONEAPI_DEVICE_SELECTOR"),
                   getenv("UseExternalAllocatorForSshAndDsh"));
        }""", "Output/x.tmp.out")
    run = rrun(agent, "--profile", "bindless", *SYCL_LINE, test)
    assert (run.out, run.err) == ("level_zero:gpu 1", "")


@pytest.mark.parametrize("missing", ["x.tmp.out", "libsycl.so.8", "ld-absent.so"])
def test_what_was_never_built_is_named_without_waiting_for_a_gpu(
        rrun, start_agent, compile_c, tmp_path, missing):
    library = compile_c("int sycl;", "libsycl.so.8", "-shared", "-Wl,-soname,libsycl.so.8")
    loader = ["-Wl,--dynamic-linker=/lib64/ld-absent.so"] * (missing == "ld-absent.so")
    test = compile_c("extern int sycl; int main(void) { return sycl; }", "x.tmp.out", library,
                     "-Wl,-rpath,$ORIGIN", *loader)
    (tmp_path / missing).unlink(missing_ok=True)
    runner = start_agent(devices=["gpu0"])
    rrun.start(runner, "sh", "-c", "echo holding; exec sleep 600").expect("holding")

    run = rrun(runner, *SYCL_LINE, test, code=127)
    assert missing in run.err and "x.tmp.out" in run.err
    write(tmp_path / "tests.txt", " ".join([*SYCL_LINE, str(test)]))
    [result] = rrun.test(runner, "--retries", "2", "tests.txt", code=1).results
    assert result["status"] == "not-run" and missing in result["reason"]
    assert result["attempts"] <= 1 and not result["device"]


def test_the_first_releases_way_to_empty_the_environment_still_does(rrun, agent):
    names = ["PATH", "HOME", "TMPDIR", "LANG", "RRUN_HOST", "RRUN_DEVICE"]
    unset = [word for name in names for word in ("-u", name)]
    assert rrun(agent, "env", *unset, "A=1", "/usr/bin/env").out == "A=1\n"
