"""Which of the caller's variables a test gets, and what is said of those that it does not."""
import os
import shutil

import pytest

from harness import write

PYTHON = "/usr/bin/python3"


@pytest.fixture
def outside(lab):
    """A folder that is below no root."""
    return lab.new_folder("outside")


@pytest.fixture(scope="module")
def two_gpus(start_module_agent):
    return start_module_agent(devices=["gpu0", "gpu1"])


def script(path, text):
    write(path, text)
    path.chmod(0o755)
    return path


def path_with(rrun, *folders):
    return {"PATH": ":".join([*map(str, folders), rrun.env["PATH"]])}


def only_line(run):
    [line] = [line for line in run.err.splitlines() if line.startswith("rrun:")]
    return line


def test_folders_in_a_root_are_passed(rrun, agent, tmp_path):
    scratch = tmp_path / "Output/t.tmp"
    scratch.mkdir(parents=True)
    write(tmp_path / "data.txt", "data\n")
    names = ["HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "TMPDIR"]
    run = rrun(agent, "--inherit-env", "sh", "-c",
               "cat data.txt; " + "; ".join(f'echo x > "${name}/{name}"' for name in names),
               env=dict.fromkeys(names, scratch))
    assert (run.out, run.err) == ("data\n", "")
    assert set(names) <= set(os.listdir(scratch))


@pytest.mark.parametrize("name", ["XDG_CACHE_HOME", "TMPDIR"])
def test_a_folder_outside_the_roots_is_named_on_a_failure(rrun, agent, outside, name):
    words = [agent, "--home", rrun.home, "--inherit-env", "sh", "-c",
             f'test "${name}" = {outside}']
    env = {name: outside, "HOME": "/home/absent"}
    line = only_line(rrun(*words, env=env, code=1))
    assert name in line and f"--root {outside}" in line
    assert rrun("--root", outside, *words, env=env).err == ""
    assert rrun(agent, "--home", rrun.home, "--inherit-env", "true", env=env).err == ""


def test_the_usual_folders_are_neither_passed_nor_named(rrun, agent):
    run = rrun(agent, "--home", rrun.home, "--inherit-env", "sh", "-c",
               'echo "$HOME $TMPDIR"; exit 1', code=1,
               env={"HOME": "/home/absent", "TMPDIR": "/tmp/lit-tmp-abc"})
    assert "/home/absent" not in run.out and run.out.endswith(" /tmp\n") and run.err == ""


def test_an_unset_home_is_inherited_and_yields_to_a_pin(rrun, agent, tmp_path):
    def home(*words, code):
        call = rrun.command(agent, "--home", rrun.home, "--inherit-env", *words, "printenv", "HOME")
        return rrun.tool("env", "-u", "HOME", *call, code=code).out
    assert home(code=1) == ""
    assert home("--pin", "HOME=/pinned", code=0) == "/pinned\n"


@pytest.mark.parametrize("words, name, value", [
    (["--inherit-env"], "ZE_AFFINITY_MASK", "0.1"),
    (["--inherit-env", "--gpus", "2"], "ZE_AFFINITY_MASK", "1"),
    (["--inherit-env"], "CUDA_VISIBLE_DEVICES", "-1"),
    (["--gpus", "2"], "HIP_VISIBLE_DEVICES", "1,0"),
])
def test_a_mask_within_the_held_devices_is_passed(rrun, two_gpus, words, name, value):
    run = rrun(two_gpus, *words, "printenv", name, env={name: value})
    assert (run.out, run.err) == (value + "\n", "")


@pytest.mark.parametrize("words, value, may_pass_falsely", [
    (["--inherit-env"], "1", False),
    (["--gpus", "2"], "0", False),
    (["--inherit-env"], "1.0", True),
    (["--inherit-env"], "0,1", True),
])
def test_another_mask_is_named(rrun, two_gpus, words, value, may_pass_falsely):
    env = {"ZE_AFFINITY_MASK": value, "HOME": "/home/absent"}
    words = ["--home", rrun.home, *words]
    line = only_line(rrun(two_gpus, *words, "printenv", "ZE_AFFINITY_MASK", env=env, code=1))
    assert f"ZE_AFFINITY_MASK={value} was left out" in line and "--gpus" in line
    assert rrun(two_gpus, *words, "true", env=env).err == (line + "\n") * may_pass_falsely


def test_search_paths_keep_their_entries_in_roots(rrun, agent, tmp_path, outside):
    write(tmp_path / "src/colorsys.py", "print('mine')\n")
    run = rrun(agent, PYTHON, "-B", "-c", "import colorsys, os; print(os.environ['PYTHONPATH'], "
               "os.environ['PERL5LIB'], os.environ['XDG_DATA_DIRS'])",
               env={"PYTHONPATH": f"{outside}:src", "PERL5LIB": f"{tmp_path}/lib:{outside}",
                    "XDG_DATA_DIRS": f"{tmp_path}/share:/usr/share"})
    assert (run.out, run.err) == (f"mine\nsrc {tmp_path}/lib {tmp_path}/share:/usr/share\n", "")


def test_a_program_in_the_project_is_found_first(rrun, agent, tmp_path, compile_c):
    script(tmp_path / "tools/uname", "#!/bin/sh\necho mine\n")
    test = compile_c('#include <stdlib.h>\nint main(void) { return system("uname"); }', "t")
    run = rrun(agent, test, env=path_with(rrun, tmp_path / "tools"))
    assert (run.out, run.err) == ("mine\n", "")


@pytest.mark.parametrize("words", [["sh", "-c", "cd . && uname"], ["./t.sh"], ["./by-env"]])
def test_an_environment_on_path_whose_program_is_started_is_there(rrun, agent, tmp_path, outside,
                                                                  words):
    write(outside / "lib/version", "mine\n")
    script(outside / "bin/uname", '#!/bin/sh\ncat "${0%/*}/../lib/version"\n')
    script(tmp_path / "t.sh", "#!/bin/sh\nif true; then A=1 uname; fi\n")
    script(tmp_path / "by-env", "#!/usr/bin/env -S A=1 uname -s\n")
    run = rrun(agent, *words, env=path_with(rrun, outside / "bin"))
    assert (run.out, run.err) == ("mine\n", "")


def test_each_test_of_a_suite_keeps_the_entries_of_its_own_roots(rrun, agent, tmp_path, outside,
                                                                 compile_c):
    finds = compile_c('#include <stdlib.h>\nint main(void) { return !!system("my-tool"); }', "t")
    (outside / "lib").mkdir()
    script(outside / "bin/my-tool", "#!/bin/sh\n")
    shutil.copy(finds, outside / "bin/t")
    write(tmp_path / "tests.txt", f"./t 1\n{outside}/bin/t\n./t 2\nsh -c my-tool\n./t 3\n")
    run = rrun.test(agent, "tests.txt", env=path_with(rrun, outside / "bin"), code=1)
    assert {name for name, status in run.statuses.items() if status == "fail"} \
        == {name for name in run.statuses if name.endswith(("t 1", "t 2", "t 3"))}
    assert sorted(run.statuses.values()) == ["fail"] * 3 + ["pass"] * 2


def test_a_program_that_the_runner_has_too_is_warned_of(rrun, agent, outside):
    script(outside / "uname", "#!/bin/sh\necho mine\n")
    env = path_with(rrun, outside)
    run = rrun(agent, "sh", "-c", "uname", env=env)
    assert run.out == "Linux\n" and f"--root {outside}" in only_line(run)
    run = rrun(agent, "--root", outside, "sh", "-c", "uname", env=env)
    assert (run.out, run.err) == ("mine\n", "")
    assert rrun(agent, "sh", "-c", "true", env=env).err == ""


def test_a_program_that_was_not_found_is_named(rrun, agent, outside, compile_c):
    script(outside / "my-tool", "#!/bin/sh\n")
    test = compile_c('#include <stdlib.h>\nint main(void) { return !!system("my-tool"); }', "t")
    env = path_with(rrun, outside)
    for words in ([test], ["sh", "-c", "my-tool || exit 1"]):
        line = only_line(rrun(agent, *words, env=env, code=1))
        assert "my-tool" in line and f"--root {outside}" in line
    rrun(agent, "--root", outside, test, env=env)


def test_modules_outside_the_roots_are_named_when_it_matters(rrun, agent, outside):
    def run(text, *words, **options):
        return rrun(agent, *words, PYTHON, "-B", "-c", text, env={"PYTHONPATH": outside}, **options)
    write(outside / "my_module.py", "")
    assert run("pass").err == ""
    assert f"--root {outside}" in only_line(run("import my_module", code=1))
    assert run("import my_module", "--root", outside).err == ""
    assert rrun(agent, "false", env={"PYTHONPATH": outside}, code=1).err == ""
    write(outside / "colorsys.py", "raise SystemExit(1)\n")
    assert f"--root {outside}" in only_line(run("import colorsys"))


def test_the_settings_of_drivers_and_tools_are_passed(rrun, agent):
    passed = dict.fromkeys(
        "OverrideDefaultFP64Settings EnableLEO ZEL_ENABLE_LOADER_LOGGING cl_cache_dir "
        "CCL_LOG_LEVEL ONEDNN_VERBOSE GPU_MAX_HW_QUEUES NEXTEST NEXTEST_RUN_ID MIOPEN_FIND_MODE "
        "PYTHONHASHSEED".split(), "1")
    kept_back = {"CCL_API_TOKEN": "abc", "GPU_POOL_URL": "lab", "CUDA_MIRROR": "ftp://a:b@c/",
                 "UseBindlessMode": "1"}
    run = rrun(agent, "printenv", env=passed | kept_back)
    seen = dict(line.split("=", 1) for line in run.out.splitlines())
    assert passed.items() <= seen.items() and not set(kept_back) & set(seen) and run.err == ""


def test_keys_that_need_no_switch_get_no_warning(rrun, agent):
    assert rrun(agent, "--pin", "OverrideDefaultFP64Settings=1", "--pin", "EnableLEO=1",
                "true").err == ""


@pytest.mark.parametrize("words", [["--profile", "bindless"], ["env", "NEOReadDebugKeys=1"]])
def test_debug_keys_follow_the_switch_from_any_row(rrun, agent, words):
    run = rrun(agent, *words, "printenv", "PrintDebugSettings", "ForceDeviceId", "ApiToken", code=1,
               env={"PrintDebugSettings": 1, "ForceDeviceId": "56a0", "ApiToken": "abc"})
    assert run.out == "1\n56a0\n"


def test_a_variable_that_a_failed_test_mentions_is_named(rrun, agent, tmp_path, compile_c):
    test = compile_c('#include <stdlib.h>\nint main(int count, char **words) { (void)words;\n'
                     'return count < 2 && !(getenv("MY_MODE") && getenv("MY_TOKEN")); }', "t")
    env = {"MY_MODE": "fast", "MY_TOKEN": "hunter2", "UNRELATED": "1"}
    line = only_line(rrun(agent, test, env=env, code=1))
    assert line.endswith("pass -e MY_MODE --secret MY_TOKEN")
    assert "UNRELATED" not in line and "hunter2" not in line
    assert rrun(agent, "-e", "MY_MODE", "--secret", "MY_TOKEN", test, env=env).err == ""
    assert rrun(agent, test, "passes", env=env).err == ""
    assert rrun(agent, "false", env=env, code=1).err == ""

    write(tmp_path / "tests.txt", "./t\n./t passes\n")
    run = rrun.test(agent, "tests.txt", env=env, code=1)
    assert run.out.count("-e MY_MODE") + run.err.count("-e MY_MODE") == 1
