"""A failure under the vendors' checkers. examples/cuda/parts/checker.py has the real CUDA one."""
import shlex
from pathlib import Path

import pytest
from planted import ask_why, explanations, write_manifest

from harness import write

LAVAPIPE = next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"), "/lvp_icd.json")
LAYER = "/usr/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json"
SHADER = """#version 450
layout(binding = 0) buffer Words { uint words[]; };
void main() {
    words[gl_GlobalInvocationID.x + 8] = 1;
}
"""
WRITE = "Invalid __global__ write of size 4 bytes"
# Each is what compute-sanitizer prints, and the end of the explanation.
REPORTS = {
    "inlined": ([WRITE, "    at store+0x70 in fill.h:2", "    by thread (0,0,0) in block (0,0,0)",
                 "    Access to 0x0 is out of bounds",
                 "        Device Frame: usm::fill+0x60 in fill.cu:9", "",
                 WRITE, "    at other+0x10 in other.cu:1", "ERROR SUMMARY: 2 errors"],
                [f"compute-sanitizer finds: {WRITE}; Access to 0x0 is out of bounds",
                 "in the kernel usm::fill, at fill.h:2"]),
    "cuda-11": ([WRITE, "    at 0x70 in /src/fill.h:2:store",
                 "    Device Frame:/src/fill.cu:9:usm::fill [0x60]"],
                [f"compute-sanitizer finds: {WRITE}", "in the kernel usm::fill, at /src/fill.h:2"]),
    "no-lines": ([WRITE, "    at fill\x1b[2J+0x70"],
                 ["in the kernel fill\\x1b[2J; build with -lineinfo to get the line"]),
    "clean": (["Target application returned an error", "ERROR SUMMARY: 0 errors"],
              ["compute-sanitizer finds nothing in 1 run"]),
    "unknown-error": (["Something new", "ERROR SUMMARY: 3 errors"],
                      ["compute-sanitizer finds: 3 errors"]),
    "refusal": (["Error: Device not supported"],
                ["not checked by compute-sanitizer: Device not supported"]),
}


@pytest.mark.needs("glslangValidator", str(LAVAPIPE), LAYER, "/usr/include/vulkan/vulkan.h")
def test_vulkans_layer_names_the_line_of_a_shaders_stray_write(rrun, agent, compile_c, tmp_path):
    compile_c(Path(__file__).with_name("vulkan_stray.c.in").read_text(), "stray", "-lvulkan")
    write(tmp_path / "fill.comp", SHADER)
    rrun.tool("glslangValidator", "-V", "-g", "fill.comp", "-o", "fill.spv")
    tests = write_manifest(tmp_path, {"stray": "./stray fill.spv"})
    run = rrun.test(agent, "--why", "-e", f"VK_ICD_FILENAMES={LAVAPIPE}", tests, code=1)
    event = explanations(run)["stray"]
    [complaint] = event["complaints"]
    assert (event["finding"], complaint["file"], complaint["line"]) == ("always", "fill.comp", 4)
    assert "access out of bounds" in complaint["error"]
    assert event["text"].splitlines()[-1] == "in the Compute shader, at fill.comp:4"


@pytest.fixture
def uses(compile_c):
    def build(library):
        compile_c("int use(void) { return 1; }", library, "-shared", "-fPIC")
        return compile_c("int use(void); int main(void) { return use(); }", "uses",
                         "-L.", f"-l:{library}", "-Wl,-rpath,$ORIGIN")
    return build


@pytest.mark.parametrize("report", REPORTS)
def test_compute_sanitizers_report_is_read(rrun, agent, uses, tmp_path, report):
    lines, wanted = REPORTS[report]
    uses("libcuda.so.9")
    text = "".join(f"========= {line}\n" for line in ["COMPUTE-SANITIZER", *lines])
    write(tmp_path / "cuda/bin/compute-sanitizer", f"#!/bin/sh\nprintf %s {shlex.quote(text)}\n",
          0o755)
    run = rrun.test(agent, "--why", "-e", f"CUDA_HOME={tmp_path}/cuda", "--send", "libcuda.so.9",
                    "./uses", code=1)
    [event] = explanations(run).values()
    assert event["finding"] == "always"
    assert event["text"].splitlines()[-len(wanted):] == wanted


def test_a_missing_checker_is_named_and_changes_no_finding(rrun, agent, uses):
    uses("libze_loader.so.9")
    [result] = rrun.test(agent, "./uses", code=1).results
    event = ask_why(rrun, agent, f"{result['job']}@{agent.url}")
    assert (event["finding"], event["complaints"]) == ("always", [])
    assert "\nnot checked by Level Zero's validation layer: it needs " in event["text"]


def test_a_complaint_shows_no_secret(rrun, agent, uses, tmp_path):
    uses("libcuda.so.9")
    write(tmp_path / "cuda/bin/compute-sanitizer",
          '#!/bin/sh\necho "========= Error: bad $TOKEN"\n', 0o755)
    options = [agent, "--secret", "TOKEN", "-e", f"CUDA_HOME={tmp_path}/cuda"]
    secret = {"TOKEN": "hunter22" * 50}  # longer than a field
    run = rrun.test(*options, "--why", "--send", "libcuda.so.9", "--send", "cuda", "./uses",
                    env=secret, code=1)
    for event in (*explanations(run).values(), ask_why(rrun, *options, env=secret)):
        assert event["text"].endswith("not checked by compute-sanitizer: bad <secret>")


def test_a_record_says_that_it_lacks_the_callers_compute_sanitizer(rrun, agent, uses, tmp_path):
    uses("libcuda.so.9")
    write(tmp_path / "cuda/bin/compute-sanitizer",
          '#!/bin/sh\necho "========= ERROR SUMMARY: 0 errors"\n', 0o755)
    run = rrun.test(agent, "--why", "-e", f"CUDA_HOME={tmp_path}/cuda", "--send", "libcuda.so.9",
                    "./uses", code=1)
    [event] = explanations(run).values()
    assert "compute-sanitizer finds nothing" in event["text"]
    missing, advice = ask_why(rrun, agent)["text"].splitlines()[-2:]
    assert missing.startswith("not checked by compute-sanitizer: it is not in the test's PATH")
    assert advice.startswith("the record lacks yours") and "'rrun test --why'" in advice
