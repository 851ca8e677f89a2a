"""What a command reaches through a variable, a manifest, a link or a search path is there."""
import json
import os
import shlex

import pytest
from file_tools import contents, fill, is_cached, library, unique

from harness import write

LOADS = """#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int main(int count, char **words) {
    for (char *name = strtok(getenv(words[1]), ","); name; name = strtok(NULL, ",")) {
        void *loaded = dlopen(name, RTLD_NOW);
        if (!loaded) return puts(dlerror()), 1;
        printf("%d\\n", ((int (*)(void))dlsym(loaded, "answer"))());
    }
}"""
# The real loaders open it, and it says so. It then has nothing to offer them.
ANNOUNCES = """#include <stdio.h>
int helper(void);
__attribute__((constructor)) static void announce(void) { printf("loaded %d\\n", helper()); }"""
VULKAN = """#include <vulkan/vulkan.h>
int main(void) {
    VkInstance instance;
    VkInstanceCreateInfo info = { VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO };
    vkCreateInstance(&info, 0, &instance);
}"""
OPENCL = """int clGetPlatformIDs(unsigned, void *, unsigned *);
int main(void) { unsigned count; clGetPlatformIDs(0, 0, &count); }"""


@pytest.fixture(params=["on demand", "up front"])
def runner(request):
    if request.param == "on demand":
        request.getfixturevalue("needs_fuse")
    return request.getfixturevalue("agent" if request.param == "on demand" else "plain_agent")


@pytest.fixture
def plugin(compile_c, outside):
    """A library in one prefix that needs a library in another."""
    helper = library(compile_c, outside / "other/lib/libhelper.so", "helper", 7)
    return library(compile_c, outside / "sdk/lib/libplugin.so", "", 0, "-Wl,--no-as-needed",
                   str(helper), "-Wl,-rpath,$ORIGIN/../../other/lib", source=ANNOUNCES)


def loads_as_bare(rrun, runner, program, env, *options):
    assert "loaded 7" in rrun.tool(program, env=env).out
    assert "loaded 7" in rrun(runner, *options, program, env=env).out


def test_a_layers_manifest_leads_to_its_library(rrun, runner, compile_c, outside, plugin):
    program = compile_c(VULKAN, "test", "-lvulkan")
    layer = {"name": "VK_LAYER_mine", "type": "GLOBAL", "api_version": "1.3.0", "description": "",
             "implementation_version": "1", "library_path": "../../../lib/libplugin.so",
             "disable_environment": {"NOT_MINE": "1"}}
    folder = outside / "sdk/share/vulkan/implicit_layer.d"
    write(folder / "mine.json", json.dumps({"file_format_version": "1.0.1", "layers": [layer]}))
    write(outside / "named [1]/icd.json", json.dumps(
        {"file_format_version": "1.0.0",
         "ICD": {"library_path": "../sdk/lib/libplugin.so", "api_version": "1.3.0"}}))
    loads_as_bare(rrun, runner, program, {"VK_DRIVER_FILES": f"{outside}/named [1]"})
    # Without a driver the loader opens no layer, so this looks for what it would open.
    for option in (f"VK_LAYER_PATH=/absent:{folder}", f"XDG_DATA_DIRS={outside}/sdk/share"):
        rrun(runner, "-e", option, "sh", "-c", f"test -r {folder}/mine.json && "
             f"test -r {folder}/{layer['library_path']} && "
             f"test -r {outside}/other/lib/libhelper.so")


@pytest.mark.parametrize("by_name", [False, True])
def test_an_icd_file_leads_to_another_prefix(rrun, runner, compile_c, outside, plugin, by_name):
    write(outside / "package/mine.icd", f"{plugin.name if by_name else plugin}\n")
    (outside / "vendors").mkdir()
    (outside / "vendors/mine.icd").symlink_to("../package/mine.icd")
    env = {"OCL_ICD_VENDORS": f"{outside}/vendors",
           **({"LD_LIBRARY_PATH": str(plugin.parent)} if by_name else {})}
    loads_as_bare(rrun, runner, compile_c(OPENCL, "test", "-lOpenCL"), env)


def test_a_list_of_drivers_is_there(rrun, runner, compile_c, outside):
    paths = ",".join(str(library(compile_c, outside / f"{value}/libze_mine.so", value=value))
                     for value in (1, 2))
    command = [compile_c(LOADS), "ZE_ENABLE_ALT_DRIVERS"]
    assert rrun(runner, *command, env={"ZE_ENABLE_ALT_DRIVERS": paths}).out == "1\n2\n"
    assert rrun(runner, "env", f"ZE_ENABLE_ALT_DRIVERS={paths}", *command).out == "1\n2\n"


def test_a_search_path_serves_what_is_loaded_later(rrun, runner, compile_c, outside):
    library(compile_c, outside / "plugins/late.so")
    driver = write(outside / "plugins/libcuda.so.1", unique())
    env = {"LD_LIBRARY_PATH": f"/absent:{outside}/plugins"}
    assert rrun(runner, "-e", "LOAD=late.so", compile_c(LOADS), "LOAD", env=env).out == "42\n"
    rrun(runner, "sh", "-c", f"test ! -e {driver} && echo > {outside}/plugins/planted", env=env)
    assert not (outside / "plugins/planted").exists()


def test_options_inside_a_value_are_read_and_written(rrun, runner, outside):
    fill(outside, {"in put/known.supp": "leak:x\n", "cache/old": "1\n"})
    for name in ("logs", "pro files", "ur"):
        (outside / name).mkdir()
    env = {"MSAN_OPTIONS": f"a=1 suppressions='{outside}/in put/known.supp'"
                           f":log_path={outside}/logs/a",
           "LLVM_PROFILE_FILE": f"{outside}/pro files/%p.profraw",
           "UR_LOG_LOADER": f"level:debug;output:file,{outside}/ur/log",
           "SYCL_CACHE_DIR": f"{outside}/cache"}
    rrun(runner, "sh", "-ec", f"cd {outside}; cat 'in put/known.supp' > logs/a.7; "
         "cp cache/old cache/new; echo 2 > 'pro files/7.profraw'; echo 3 > ur/log", env=env)
    assert {name: text for name, text in contents(outside).items() if text} == {
        "in put/known.supp": "leak:x\n", "logs/a.7": "leak:x\n", "cache/old": "1\n",
        "cache/new": "1\n", "pro files/7.profraw": "2\n", "ur/log": "3\n"}


def test_no_credential_is_reached(rrun, runner, outside):
    secret = write(outside / "private/token", unique())
    write(outside / "vendors/planted.icd", f"{secret}\n")
    env = {"OCL_ICD_VENDORS": f"{outside}/vendors", "KUBECONFIG": str(secret), "MINE": str(secret)}
    rrun(runner, "--inherit-env", "--secret", "MINE", "sh", "-c", f"test ! -e {secret}", env=env)
    assert not is_cached(runner, secret.read_text())


@pytest.mark.usefixtures("needs_fuse")
def test_the_link_by_which_a_checkout_was_entered_is_there(rrun, agent, outside):
    fill(rrun.cwd, {"rrun.conf": "", "data": "1\n", "build/test": ""})
    (outside / "link").symlink_to(rrun.cwd)
    command = ["sh", "-c", f"cat {outside}/link/data; echo 2 > {outside}/link/out"]
    entered = outside / "link/build"
    assert rrun(agent, *command, cwd=entered, env={"PWD": str(entered)}).out == "1\n"
    assert (rrun.cwd / "out").read_text() == "2\n"
    write(rrun.cwd / "build/CMakeCache.txt", f"# Cache\nCMAKE_CACHEFILE_DIR:INTERNAL={entered}\n")
    assert rrun(agent, *command, cwd=rrun.cwd / "build").out == "1\n"


@pytest.mark.needs("git")
@pytest.mark.usefixtures("needs_fuse")
@pytest.mark.parametrize("checkout", ["main", "worktree"])
def test_git_is_explained_and_can_be_allowed(rrun, agent, checkout):
    token = unique("token").strip()
    rrun.tool("sh", "-ec", "git init -q main; cd main; git config user.name A; "
              f"git config user.email a@localhost; git config http.extraheader '{token}'; "
              "git commit -q --allow-empty -m one; git worktree add -q ../worktree")
    cwd, command = rrun.cwd / checkout, ["git", "rev-parse", "HEAD"]
    assert f"--root {cwd}/.git" in rrun(agent, *command, cwd=cwd, code=128).err
    allowed = rrun(agent, "--root", ".git", *command, cwd=cwd)
    assert (allowed.out, allowed.err) == (rrun.tool(*command, cwd=cwd).out, "")
    git = rrun.cwd / "main/.git"
    rrun(agent, "--root", ".git", "sh", "-c",
         f"test ! -e {git}/config && echo > {git}/hooks/pre-commit", cwd=cwd)
    assert not os.path.exists(git / "hooks/pre-commit")


def test_a_hint_names_only_what_was_missed(rrun, runner, outside, compile_c):
    source, data = write(outside / "check.cpp"), write(outside / "golden.bin")
    program = compile_c(f'''#include <stdio.h>
int main(int count, char **words) {{
    if (count > 1) return printf("%s:12: cannot open %s\\n", "{source}", "{data}"), 1;
    return printf("test: %s:9: main: Assertion failed.\\n", "{source}"), 1;
}}''')
    assert "missed" not in rrun(runner, program, code=1).err
    failed = rrun(runner, program, "1", code=1)
    hints = [line for line in failed.err.splitlines() if "missed" in line]
    assert len(hints) == 1 and str(data) in hints[0]
    through = shlex.join(rrun.command(runner, "sh", "-c", "cat /dev/fd/7"))
    assert "may have missed" not in rrun.tool("sh", "-c", f"{through} 7< {data}", code=1).err
