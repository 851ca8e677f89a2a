"""--driver: the forms that it takes, and what a test then has."""
import json
import re
import shutil
import signal

import pytest
from standins import (ASKS_OPENCL, COMPILER, LEVEL_ZERO, POCL, SYSTEM_LIBRARIES, deb, library, neo,
                      output_of, own_system, pocl, run_one, tarball)

from harness import linux, read_events, write

pytestmark = pytest.mark.root


def as_debs(folder):
    library(folder / "gpu" / SYSTEM_LIBRARIES, LEVEL_ZERO, "1.6.200")
    library(folder / "igc/usr/local/lib", COMPILER, tag="igc of 1.6.200")
    for name in ("gpu", "igc"):
        deb(folder / "release" / f"{name}.deb", folder / name)
    return write(folder / "release/ww44.sum").parent


def as_prefixes(folder):
    library(folder / "neo/bin", LEVEL_ZERO, "1.6.200")
    library(folder / "igc/lib64", COMPILER, tag="igc of 1.6.200")
    return folder


def with_absolute_links(folder):
    link = neo(folder, "1.6.200", SYSTEM_LIBRARIES) / SYSTEM_LIBRARIES / LEVEL_ZERO
    link.unlink()
    link.symlink_to(f"/{SYSTEM_LIBRARIES}/libze_intel_gpu.so.1.6.200")
    return folder


FORMS = {
    "prefix": lambda folder: neo(folder / "a b:c", "1.6.200"),
    "root": with_absolute_links,
    "deb": lambda folder: deb(folder / "neo.deb", neo(folder / "root", "1.6.200", "usr/lib")),
    "tarball": lambda folder: tarball(folder / "neo.tgz", neo(folder / "root", "1.6.200"), "neo-1"),
    "debs": as_debs,
    "prefixes": as_prefixes,
}


@pytest.mark.needs("dpkg-deb")
@pytest.mark.parametrize("form", FORMS)
def test_each_form_replaces_all_of_the_runners(rrun, intel_runner, loads, outside, form):
    driver = FORMS[form](outside)
    others = f"libiga64.so.2 /{SYSTEM_LIBRARIES}/intel-opencl/libigdrcl.so"
    result = run_one(rrun, intel_runner, f"./loads {LEVEL_ZERO} {COMPILER} {others} libdrm.so.2",
                     "--driver", driver)
    assert result["out"] == "1.6.200\nigc of 1.6.200\nnone\nnone\nthe runner's\n"
    assert (result["driver"], result["driver_from"]) == ("1.6.200", str(driver))


def test_it_is_a_config_key_and_a_variable(rrun, intel_runner, loads):
    for version in ("1.6.200", "1.6.300"):
        neo(rrun.cwd / version, version)
    write(rrun.cwd / "rrun.conf", "[defaults]\ndriver = 1.6.200\n")
    words = (intel_runner, loads, LEVEL_ZERO)
    assert rrun(*words, cwd=rrun.cwd / "1.6.300").out == "1.6.200\n"
    assert rrun(*words, env={"RRUN_DRIVER": "1.6.300"}).out == "1.6.300\n"
    assert rrun("--driver", "runner", *words).out == "1.6.100\n"


@pytest.mark.needs(POCL)
def test_the_opencl_loader_finds_only_a_moved_prefixs_pocl(rrun, agent, compile_c, outside):
    version = pocl(outside / "built-here", "7.1")
    moved = (outside / "built-here").rename(outside / "moved")
    env = {"OCL_ICD_VENDORS": "/etc/OpenCL/vendors", "OCL_ICD_FILENAMES": POCL}
    script = f"{compile_c(ASKS_OPENCL)}; ls /etc/OpenCL/vendors $OCL_ICD_FILENAMES"
    result = run_one(rrun, agent, f"sh -c '{script}'", "--driver", moved, env=env)
    assert result["out"].splitlines() == [result["model"], version, "0-pocl.icd"]
    assert result["driver"] == version


def test_vulkans_icd_file_leads_into_the_driver(rrun, intel_runner, loads, outside):
    library(outside / SYSTEM_LIBRARIES, "libvulkan_intel.so", tag="Mesa 25.1.3 (git-1)")
    manifest = {"file_format_version": "1.0.1", "ICD": {"api_version": "1.4.311"}}
    for name, folder in (("x86_64", SYSTEM_LIBRARIES), ("i686", "usr/lib/i386-linux-gnu")):
        manifest["ICD"]["library_path"] = f"/{folder}/libvulkan_intel.so"
        write(outside / f"usr/share/vulkan/icd.d/intel_icd.{name}.json",
              "\ufeff" + json.dumps(manifest, indent=1).replace("\n", "\r\n"))
    result = run_one(rrun, intel_runner, "sh -c 'cat $VK_DRIVER_FILES'", "--driver", outside)
    given = json.loads(result["out"])["ICD"]
    assert (result["driver"], given["api_version"]) == ("25.1.3", "1.4.311")
    run = rrun(intel_runner, "--driver", outside, loads, given["library_path"], LEVEL_ZERO)
    assert (run.out, run.err) == ("Mesa 25.1.3 (git-1)\nnone\n", "")


def test_several_are_a_matrix_in_rules_and_in_the_grid(rrun, intel_runner, loads):
    neo(rrun.cwd / "old", "1.6.50", tag="crashes")
    neo(rrun.cwd / "new", "1.6.200")
    write(rrun.cwd / "tests.jsonl", "".join(
        json.dumps({"name": name, "command": ["./loads", LEVEL_ZERO], **more}) + "\n"
        for name, more in {"any": {}, "recent": {"requires": "driver > 1.6.100"},
                           "named": {}}.items()))
    write(rrun.cwd / "known.txt", "xfail any if driver < 1.6.100\n"
                                  "skip named if driver=old || driver=runner\n")
    words = (intel_runner, "tests.jsonl", "--driver=old", "--driver=runner", "--driver=new")
    run = rrun.test(*words, "--expect", "known.txt")
    assert {(each["test"], each["vary"]["driver"]): each["status"] for each in run.results} == {
        ("any", "old"): "xfail", ("any", "runner"): "pass", ("any", "new"): "pass",
        ("recent", "old"): "skip", ("recent", "runner"): "skip", ("recent", "new"): "pass",
        ("named", "old"): "skip", ("named", "runner"): "skip", ("named", "new"): "pass"}
    for result in run.results:
        assert result["status"] != "pass" or output_of(result) == result["driver"] + "\n"
    assert "driver=old" in run.out + run.err

    rrun.test(*words, "--write-expect", "written.txt", code=None)
    again = rrun.test(*words, "--expect", "written.txt")
    xfailed = {each["vary"]["driver"] for each in again.results if each["status"] == "xfail"}
    assert xfailed == {"old"}


def test_require_and_features_go_by_the_brought_version(rrun, intel_runner):
    words = (intel_runner, "--require", "driver >= 1.6.200")
    rrun(*words, "true", code=125)
    rrun(*words, "--driver", neo(rrun.cwd / "new", "1.6.200"), "true")
    features = rrun("features", *words, "--driver", "new").out.split()
    assert "driver-1.6.200" in features and "driver-1.6.100" not in features


def test_jobs_with_different_drivers_share_a_gpu(rrun, intel_runner, loads):
    running = [rrun.start(intel_runner, "--driver", driver, "sh", "-c",
                          f"./loads {LEVEL_ZERO}; read line; ./loads {LEVEL_ZERO}", stdin=-1)
               for driver in (neo(rrun.cwd / "new", "1.6.200"), "runner")]
    for each, version in zip(running, ("1.6.200", "1.6.100")):
        each.expect(f"{version}\n")
    for each, version in zip(running, ("1.6.200", "1.6.100")):
        assert each.finish(0, b"\n").out.split() == [version] * 2


def test_a_record_keeps_its_driver_for_repro_diff_and_shell(rrun, intel_runner, loads, outside):
    bad, good = neo(outside / "bad", "1.6.300", tag="crashes"), neo(outside / "good", "1.6.200")
    command = f"./loads {LEVEL_ZERO}"
    failed = run_one(rrun, intel_runner, command, "--driver", bad, code=1)
    passed = run_one(rrun, intel_runner, command, "--driver", good)
    shutil.rmtree(bad)
    again = rrun("repro", intel_runner, failed["job"], code=-signal.SIGABRT)
    assert f"driver: 1.6.300, Intel Level Zero, from {bad}" in again.err
    assert rrun("repro", intel_runner, "--driver", good, failed["job"]).out == "1.6.200\n"
    assert rrun("repro", intel_runner, "--driver", "runner", failed["job"]).out == "1.6.100\n"
    assert rrun("repro", intel_runner, passed["job"], "--", COMPILER).out == "igc of 1.6.200\n"

    shown = rrun("diff", intel_runner, passed["job"], failed["job"], code=None).out
    assert re.search(r"^driver\n  - 1\.6\.200, .*good\n  \+ 1\.6\.300, .*bad$", shown, re.M)
    assert "/rrun/driver" not in shown
    found = rrun("diff", intel_runner, "--minimize", "--json", "-", passed["job"], failed["job"],
                 code=None)
    assert [event["name"] for event in read_events(found.out, "cause")] == ["--driver"]

    shell = rrun("shell", intel_runner, "--driver", good, input=f"./loads {LEVEL_ZERO}\n")
    assert "1.6.200" in shell.out


def test_it_replaces_an_images_driver_too(rrun, intel_runner, start_agent, loads, outside):
    def enter():
        linux.enter_mount_namespace()
        own_system(outside / "system")
    neo(outside / "system", "1.6.300", SYSTEM_LIBRARIES)
    library(outside / "system" / SYSTEM_LIBRARIES, "libigdmd.so.1", tag="the image's")
    command = f"./loads {LEVEL_ZERO} libigdmd.so.1 libiga64.so.2"
    result = run_one(rrun, intel_runner, command, "--image=caller", preexec_fn=enter)
    assert (result["out"], result["driver"]) == ("1.6.300\nthe image's\nnone\n", "1.6.300")
    result = run_one(rrun, intel_runner, command, "--image=caller", "--driver",
                     neo(outside / "new", "1.6.200"), preexec_fn=enter)
    assert (result["out"], result["driver"]) == ("1.6.200\nnone\nnone\n", "1.6.200")
    of_no_vendor = start_agent(devices=["gpu0"])
    assert "driver" not in run_one(rrun, of_no_vendor, "true", "--image=caller", preexec_fn=enter)


def test_what_is_hidden_stays_so_in_a_drivers_folder(rrun, intel_runner):
    for name in ("notes", "open", ".env"):
        write(neo(rrun.cwd / "neo", "1.6.200") / name)
    run = rrun(intel_runner, "--driver=neo", "--hide=./neo/notes", "ls", "-A", "/rrun/driver")
    assert run.out.split() == ["lib", "open"]


def test_a_packages_link_does_not_bring_a_private_file(rrun, intel_runner, outside):
    private = write(outside / "private/key", "mine\n")
    (neo(outside / "neo", "1.6.200") / "lib/libigdmd.so.1").symlink_to(private)
    run = rrun(intel_runner, "--driver", tarball(outside / "neo.tgz", outside / "neo"), "cat",
               "/rrun/driver/lib/libigdmd.so.1", code=1)
    assert run.out == ""


def test_a_recorded_job_is_sent_what_another_driver_needs(rrun, intel_runner, loads, outside):
    def enter():
        linux.enter_mount_namespace()
        own_system(outside / "system")
    job = run_one(rrun, intel_runner, f"./loads {LEVEL_ZERO}")["job"]
    words = ("repro", intel_runner, "--driver", needing(outside, "libtbb.so.99"), job)
    assert "libtbb.so.99 not found" in rrun(*words, code=127).err
    library(outside / "system" / SYSTEM_LIBRARIES, "libtbb.so.99")
    assert rrun(*words, preexec_fn=enter).out == "1.6.200\n"
    assert "not found in the image" in rrun(*words[:-1], "--image=caller", job, code=127).err


def test_a_recorded_workspace_may_hold_what_another_driver_needs(rrun, intel_runner, loads):
    first, second = (needing(rrun.cwd / name, "libtbb.so.99") for name in ("first", "second"))
    job = run_one(rrun, intel_runner, f"./loads {LEVEL_ZERO}", "--driver", first,
                  env={"LD_LIBRARY_PATH": first.parent / "elsewhere"})["job"]
    shutil.rmtree(first.parent)
    assert rrun("repro", intel_runner, "--driver", second, job).out == "1.6.200\n"


def test_a_recorded_variable_gives_way_to_a_new_driver(rrun, intel_runner, outside):
    job = run_one(rrun, intel_runner, "printenv OCL_ICD_VENDORS", "-eOCL_ICD_VENDORS=/old")["job"]
    words = ("repro", intel_runner, "--driver", neo(outside, "1.6.200"))
    assert rrun(*words, job).out.startswith("/rrun/")
    assert rrun(*words, "-eOCL_ICD_VENDORS=/new", job).out == "/new\n"


def needing(folder, name):
    needed = library(folder / "elsewhere", name)
    library(folder / "neo/lib", LEVEL_ZERO, "1.6.200", flags=["-Wl,--no-as-needed", needed])
    return folder / "neo"


def cut_short(path):
    path.write_bytes(path.read_bytes()[:path.stat().st_size // 2])
    return path


BAD = {
    "no such file": lambda folder: folder / "typo",
    "holds no driver": lambda folder: write(folder / "README").parent,
    "far more than a driver": lambda folder: "/",
    "only a part of a driver": lambda folder: library(folder / "lib", COMPILER).parents[1],
    "must match the kernel": lambda folder: library(folder, "libcuda.so.1", "580.65").parent,
    "two versions": lambda folder: [neo(folder / each, each) for each in ("1.1", "1.2")][0].parent,
    "lacks libigdgmm.so.12": lambda folder: needing(folder, "libigdgmm.so.12"),
    "damaged, or no library": lambda folder: write(folder / "lib" / LEVEL_ZERO, "text").parents[1],
    "not valid JSON": lambda folder: write(folder / "etc/vulkan/icd.d/x.json", "{,}").parents[3],
    "names /opt/libx.so": lambda folder: write(folder / "x.icd", "/opt/libx.so").parent,
    "search path": lambda folder: neo(folder / "opt/a:b", "1.6.200").parents[1],
    "no tar archive": lambda folder: write(folder / "neo.deb", "<html>Not found</html>"),
    "damaged": lambda folder: cut_short(deb(folder / "neo.deb", neo(folder / "root", "1.6.200"))),
}


@pytest.mark.needs("dpkg-deb")
@pytest.mark.parametrize("cause", BAD)
def test_what_is_no_whole_driver_is_refused_by_name(rrun, intel_runner, outside, cause):
    driver = BAD[cause](outside)
    run = rrun(intel_runner, "--driver", driver, "echo", "ran", code=125)
    assert f"--driver {driver}: " in run.err and cause in run.err and not run.out


def test_a_driver_that_could_not_be_in_force_runs_nothing(rrun, intel_runner, start_agent, outside):
    run = rrun(intel_runner, "--driver", needing(outside, "libtbb.so.99"), "true", code=127)
    assert "libtbb.so.99 not found" in run.err and "libze_intel_gpu.so" in run.err
    words = ("--driver", neo(outside / "new", "1.6.200"), "true")
    assert "--sandbox full" in rrun(intel_runner, "--sandbox=no-namespaces", *words, code=125).err
    assert "pin conflict" in rrun(intel_runner, "--pin=LD_LIBRARY_PATH=/opt", *words, code=125).err
    assert "FUSE" in rrun(start_agent(fuse=False, ptrace=False), *words, code=125).err
