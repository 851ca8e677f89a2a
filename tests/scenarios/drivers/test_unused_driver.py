"""A driver of the caller's is never passed over in silence, nor mixed with the runner's."""
from pathlib import Path

import pytest
from standins import COMPILER, LEVEL_ZERO, SYSTEM_LIBRARIES, library, neo, own_system

from harness import Device, linux, write

pytestmark = pytest.mark.root


def test_a_build_on_the_search_path_is_warned_of_and_none_of_it_is_used(rrun, intel_runner, loads,
                                                                        outside):
    parts = ["libiga64.so.2", "libdrm.so.2", "libopencl-clang.so.15", "libigdmd.so.1",
             "libigdml.so.1", "libigdrcl_legacy1.so"]
    neo(outside, "1.6.200")
    for name in parts:
        library(outside / "lib", name, tag="the caller's")
    env = {"LD_LIBRARY_PATH": outside / "lib"}
    run = rrun(intel_runner, loads, LEVEL_ZERO, COMPILER, *parts, env=env)
    assert run.out.splitlines() == ["1.6.100", "igc of 1.6.100", *["the runner's"] * 2,
                                    *["none"] * 4]
    assert run.err.count("belongs to a GPU driver") == 1
    assert f"{outside}/lib/" in run.err and f"--driver {outside}" in run.err
    assert rrun(intel_runner, "--driver", "runner", "true", env=env).err == ""
    run = rrun(intel_runner, "--driver", outside, loads, LEVEL_ZERO, *parts[:2], env=env)
    assert (run.out, run.err) == ("1.6.200\n" + "the caller's\n" * 2, "")


def test_libdrm_is_the_callers_where_the_runner_has_none(rrun, start_agent, loads, outside):
    def hide_libdrm(_):
        for path in Path("/", SYSTEM_LIBRARIES).glob("libdrm.so.2.*"):
            linux.mount("/dev/null", path, flags=linux.MS_BIND)
    library(outside / "lib", "libdrm.so.2", tag="the caller's")
    run = rrun(start_agent(prepare=hide_libdrm), loads, "libdrm.so.2",
               env={"LD_LIBRARY_PATH": outside / "lib"})
    assert run.out == "the caller's\n"


def in_container(system):
    def enter():
        linux.enter_mount_namespace()
        own_system(system)
    return {"preexec_fn": enter}


def test_a_driver_that_a_ci_job_installed_is_warned_of(rrun, intel_runner, loads, outside):
    container = in_container(neo(outside, "1.6.200", SYSTEM_LIBRARIES))
    run = rrun(intel_runner, loads, LEVEL_ZERO, **container)
    assert run.out == "1.6.100\n"
    assert "libze_intel_gpu.so.1.6.200 is not used" in run.err
    assert "has libze_intel_gpu.so.1.6.100" in run.err
    for remedy, version in (("--driver=runner", "1.6.100"), ("--driver=/usr", "1.6.200"),
                            ("--image=caller", "1.6.200")):
        run = rrun(intel_runner, remedy, loads, LEVEL_ZERO, COMPILER, **container)
        assert (run.out, run.err) == (f"{version}\nigc of {version}\n", ""), remedy


def test_the_same_driver_or_another_gpu_is_no_news(rrun, intel_runner, start_agent, outside):
    container = in_container(neo(outside, "1.6.100", SYSTEM_LIBRARIES))
    assert rrun(intel_runner, "true", **container).err == ""
    nvidia = start_agent(devices=[Device("gpu0", features="gpu-nvidia")])
    assert rrun(nvidia, "true", **container).err == ""


def test_a_missing_library_is_named_before_a_version_that_comes_with_it(rrun, agent, compile_c,
                                                                        outside):
    """The toolchain's folder, which LD_LIBRARY_PATH lacks, has a newer libstdc++ too."""
    (outside / "versions").write_text("GLIBCXX_9.9 { global: newer; };")
    compile_c("void newer(void) {}", outside / "libstdc++.so.6", "-shared",
              "-Wl,-soname,libstdc++.so.6", f"-Wl,--version-script={outside}/versions")
    sycl = library(outside, "libsycl.so.8")
    source = "void newer(void); int main(void) { newer(); }"
    program = compile_c(source, "add", "-Wl,--no-as-needed", outside / "libstdc++.so.6", sycl)
    run = rrun(agent, program, code=127)
    assert "libsycl.so.8 not found" in run.err and "LD_LIBRARY_PATH" in run.err
    assert "libstdc++" not in run.err
    rrun(agent, program, env={"LD_LIBRARY_PATH": outside})

    run = rrun(agent, compile_c(source, "plain", outside / "libstdc++.so.6"), code=127)
    assert "GLIBCXX_9.9" in run.err and "LD_LIBRARY_PATH" in run.err
    assert "--image caller" not in run.err


def test_no_driver_that_both_machines_have_is_warned_of(rrun, start_agent, lab):
    system = lab.new_folder("system-")
    folder = system / SYSTEM_LIBRARIES
    neo(system, "1.6.200", SYSTEM_LIBRARIES)
    library(folder, "libze_intel_gpu_legacy1.so.1", "1.3.30872", flags=["-Wl,--build-id=none"])
    for name in ("libigc.so.1", "libvulkan_intel.so", "libvulkan_radeon.so", "libamdvlk64.so"):
        library(folder, name, tag=name)
    for place, name in [(folder / "intel-opencl", "libigdrcl.so"), (folder, "libamdocl64.so"),
                        (folder / "intel-opencl", "libigdrcl_legacy1.so"),
                        (folder / "oneapi", "libintelocl.so")]:
        path = library(place, name, tag=name).relative_to(system)
        write(system / f"etc/OpenCL/vendors/{name}.icd", f"/{path}\n")
    for devices in ([], ["gpu0"]):
        runner = start_agent(prepare=lambda _: own_system(system), devices=devices)
        assert rrun(runner, "true", **in_container(system)).err == ""
