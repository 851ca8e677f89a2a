"""Packing by GPU memory. The GPU is programs/standin_gpu.h, or written sysfs and fdinfo files."""
import json
import shutil
import subprocess
import sys

import pytest
from harness import find_processes, program, read_events, wait_until, write
from test_discovery import Machine

GIB = 1 << 30
STARTS_AT = 101
RESOURCES = '\ufeff' + json.dumps({"version": {"major": 1, "minor": 0},
                                   "local": [{"gpus": [{"id": "0", "slots": 3}]}]})
LISTS_ONE_CASE = r"""
int puts(const char *);
const char *mark = "This program contains tests written using Google Test";
int main(void) {
    puts("  <testsuite name=\"Suite\">\n    <testcase name=\"Case\">\n</testsuites>"); }
"""
AMD = "0000:0a:00.0"


class Gpu:
    """An agent with one stand-in GPU of 80 GiB."""

    def __init__(self, lab, start_agent, rrun, new_user, env="", config="", shares=4, **keys):
        machine = Machine(lab.new_folder("machine-"))
        machine.nvidia("0000:3b:00.0", 0)
        self.node = machine.root / "dev/nvidia0"
        self.node.write_bytes(b"")
        library = machine.put("lib/libnvidia-ml.so.1")
        shutil.copy(program("libstandin_nvml.so"), library)
        self.lab, self.rrun, self.new_user = lab, rrun, new_user
        self.agent = start_agent(
            discover=machine.root, shares=shares, slots=8, kernel_log="no", **keys,
            config=f"[env]\nLD_LIBRARY_PATH = {library.parent}\nSTANDIN_GPU = {self.node}\n"
                   f"{env}\n{config}")

    def use(self, steps):
        return [str(program("use_gpu")), str(self.node), *steps.split()]

    def manifest(self, keys=(), **tests):
        return write(self.rrun.cwd / "tests.jsonl", "".join(
            json.dumps({"name": name, "command": self.use(steps), **dict(keys)}) + "\n"
            for name, steps in tests.items()))

    def hog(self, steps, *options):
        """Another user's launcher call, which holds memory until it is finished."""
        user, ran_before = self.new_user(), self.agent.log.count("hog runs ")
        call = user.start(self.agent, "--identity", self.lab.user("hog"), *options,
                          *self.use(f"{steps} seen hold"), stdin=subprocess.PIPE)
        call.expect("holding")
        wait_until(lambda: self.agent.log.count("hog runs ") > ran_before, "its line in the log")
        return call

    def jobs(self, state):
        events = read_events(self.rrun("queue", self.agent, "--json", "-").out)
        return [event["test"] for event in events if event.get("state") == state]

    def test_beside(self, hog, *arguments, code=0):
        """Runs a suite whose one test fails beside the hog, which ends once the test waits."""
        ran_before = self.agent.log.count(" runs ")
        events = self.rrun.home / "beside.jsonl"
        suite = self.rrun.start("test", self.agent, "--json", events, *arguments)
        wait_until(lambda: self.agent.log.count(" runs ") > ran_before and self.jobs("waiting"),
                   "the test to wait for the device")
        hog.finish(input=b"")
        suite.finish(code)
        return read_events(events, "result")[0]


@pytest.fixture
def new_gpu(lab, start_agent, rrun, new_user):
    return lambda **options: Gpu(lab, start_agent, rrun, new_user, **options)


@pytest.fixture
def gpu(new_gpu):
    return new_gpu()


def test_learned_needs_keep_large_tests_apart(gpu, rrun):
    device, = read_events(rrun("hosts", gpu.agent, "--json", "-").out)[0]["devices"]
    assert device["memory_bytes"] == 80 * GIB
    sizes = {f"t{i}": size for i, size in enumerate([30, 30, 30, 60, 1, 30])}
    tests = gpu.manifest(**{name: f"{size} seen {name}" for name, size in sizes.items()})
    first = rrun.test(gpu.agent, tests)
    assert {name: (result["status"], result["gpu_memory_bytes"])
            for name, result in first.by_test.items()} == \
        {name: ("pass", size * GIB) for name, size in sizes.items()}

    # Only the history is left to know them.
    gpu.agent.stop()
    (gpu.agent.state / "gpu-peaks-1").unlink()
    gpu.agent.start()
    assert [result["attempts"] for result in rrun.test(gpu.agent, tests).results] == [1] * 6


@pytest.mark.parametrize("manner", ["", "quiet", "skip"])
def test_a_test_that_lacked_memory_runs_again_alone(gpu, manner):
    tests = gpu.manifest({"gpu_memory": "1G"}, big=f"{manner} 50 seen")
    result = gpu.test_beside(gpu.hog("40"), "--fail-fast", tests)
    assert (result["status"], result["gpu_memory_bytes"]) == ("pass", 50 * GIB)
    earlier, = result["earlier"]
    assert earlier["status"] == "lost" and "other tests held the GPU memory" in earlier["reason"]
    assert result["notes"] == ["it used 50 GiB of GPU memory, and declares only 1 GiB"]
    if manner != "skip":
        assert result["reason"].endswith("/gpu0; other tests held 40 GiB of 80 GiB")


@pytest.mark.parametrize("held, status", [("1", "fail"), ("40", "flaky")])
def test_saying_that_memory_ran_out_is_no_excuse_if_there_was_room(gpu, held, status):
    script = " ".join(gpu.use("2 seen lonely")) + " || { echo out of memory; false; }"
    tests = gpu.manifest({"gpu_memory": "2G", "command": ["sh", "-c", script],
                          "send": [str(program("use_gpu"))]}, racy="")
    result = gpu.test_beside(gpu.hog(held), tests, code=int(status == "fail"))
    assert result["status"] == status


@pytest.mark.parametrize("retries, status", [(0, "fail"), (1, "flaky")])
def test_a_failure_that_had_room_stands(gpu, retries, status):
    tests = gpu.manifest({"gpu_memory": "2G"}, racy="2 seen lonely")
    result = gpu.test_beside(gpu.hog("40"), "--retries", retries, tests, code=1 - retries)
    assert (result["status"], result["attempts"]) == (status, 1 + retries)


def test_a_failure_beside_small_tests_does_not_run_again(gpu, rrun):
    """The hogs stay, so a run alone would never come."""
    tests = gpu.manifest(racy="1 seen lonely")
    hogs = []
    for size in ("4", "15"):  # its need is unknown the first time
        hogs.append(gpu.hog(size, "--gpu-memory", f"{size}G"))
        assert rrun.test(gpu.agent, tests, code=1).results[0]["attempts"] == 1
    for hog in hogs:
        hog.finish(input=b"")


def test_a_test_too_large_for_the_device_fails_or_is_left_out(gpu, rrun):
    result = gpu.test_beside(gpu.hog("1"), gpu.manifest(huge="81"), code=1)
    assert (result["status"], result["attempts"]) == ("fail", 2)
    result, = rrun.test(gpu.agent, "--gpu-memory", "81G", "tests.jsonl", code=None).results
    assert result["status"] == "skip" and "81 GiB of GPU memory" in result["reason"]


def test_small_calls_pass_a_large_one_only_if_they_leave_it_room(gpu, rrun):
    hog = gpu.hog("30", "--gpu-memory", "30G")
    large = rrun.start(gpu.agent, "--gpu-memory", "60G", *gpu.use("60 hold"), stdin=subprocess.PIPE)
    wait_until(lambda: gpu.jobs("waiting"), "the large call to wait")
    small = gpu.hog("15", "--gpu-memory", "15G")
    another = rrun.start(gpu.agent, *gpu.use("10"), env={"RRUN_GPU_MEMORY": "10G"})
    wait_until(lambda: len(gpu.jobs("waiting")) == 2, "the second small call to wait")
    hog.finish(input=b"")
    large.expect("holding")
    for call in (large, small):
        call.finish(input=b"")
    another.finish()


def test_the_runner_learns_what_launcher_calls_need(gpu, rrun):
    words = gpu.use("50 seen")
    hog = gpu.hog("40")
    failed = rrun(gpu.agent, *words, code=1)
    assert "--gpu-memory SIZE sets aside" in failed.err
    for restarts in (False, True):
        if restarts:
            gpu.agent.stop()
            gpu.agent.start()
            hog = gpu.hog("40")
        call = rrun.start(gpu.agent, *words)
        wait_until(lambda: gpu.jobs("waiting"), "the call to wait")
        hog.finish(input=b"")
        assert call.finish().err == ""
    small = gpu.hog("20", "--gpu-memory", "20G")
    rrun(gpu.agent, *words)
    small.finish(input=b"")


def test_a_guess_does_not_keep_a_call_waiting_for_a_server(new_gpu, rrun, lab):
    gpu = new_gpu(ageing="100ms")
    server = gpu.hog("50")
    assert rrun(gpu.agent, "--identity", lab.user("hog"), "echo", "served").out == "served\n"
    server.finish(input=b"")


def test_a_servers_own_guess_does_not_keep_its_client_waiting(new_gpu, rrun):
    gpu = new_gpu(ageing="100ms")
    gpu.hog("60").finish(input=b"")
    server = gpu.hog("1")
    assert rrun(gpu.agent, "--gpu-memory", "40G", "echo", "served").out == "served\n"
    server.finish(input=b"")


def test_a_large_call_that_waits_for_a_server_lets_its_client_pass(new_gpu, rrun):
    gpu = new_gpu(ageing="100ms")
    server = gpu.hog("1", "--gpu-memory", "1G")
    large = rrun.start(gpu.agent, "--gpu-memory", "80G", "echo", "large")
    wait_until(lambda: gpu.jobs("waiting"), "the large call to wait")
    assert rrun(gpu.agent, "--gpu-memory", "1G", "echo", "served").out == "served\n"
    assert len(gpu.jobs("waiting")) == 1
    server.finish(input=b"")
    assert large.finish().out == "large\n"


def test_a_listing_needs_none_of_its_tests_memory(gpu, rrun, compile_c):
    compile_c(LISTS_ONE_CASE, "cases")
    hog = gpu.hog("40", "--gpu-memory", "40G")
    listed = rrun("test", gpu.agent, "--gpu-memory", "60G", "--list", "./cases")
    assert "Suite.Case" in listed.out
    hog.finish(input=b"")


def test_memory_that_stays_taken_is_reported_and_counted(gpu, rrun):
    run = rrun.test(gpu.agent, "-j", 1, gpu.manifest(leaky="seen 30 seen leak", clean="1 seen"))
    notice, = (event["text"] for event in run.events if event["event"] == "notice")
    assert notice.startswith("30 GiB of GPU memory stayed taken") and "after leaky" in notice
    assert "stayed taken" in run.by_test["leaky"]["notes"][0]
    assert not run.by_test["clean"].get("notes")
    assert "30 GiB of gpu0's memory stayed taken" in gpu.agent.log
    hog = gpu.hog("30", "--gpu-memory", "30G")
    call = rrun.start(gpu.agent, "--gpu-memory", "30G", *gpu.use("30"))
    wait_until(lambda: gpu.jobs("waiting"), "the call to wait")
    hog.finish(input=b"")
    call.finish()


def test_another_namespaces_pids_give_a_peak_only_alone(new_gpu, rrun):
    gpu = new_gpu(env="STANDIN_PID_OFFSET = 5000000")
    tests = gpu.manifest(t="seen 7 seen")
    assert rrun.test(gpu.agent, tests).results[0]["gpu_memory_bytes"] == 7 * GIB
    hog = gpu.hog("1")
    assert "gpu_memory_bytes" not in rrun.test(gpu.agent, tests).results[0]
    hog.finish(input=b"")


@pytest.mark.parametrize("options", [{"shares": 1}, {"config": "[device gpu0]\nmemory = no"}])
def test_nvml_is_left_alone_if_nobody_asks(new_gpu, rrun, options):
    gpu = new_gpu(**options)
    rrun(gpu.agent, "sleep", "0.1")
    assert sum(gpu.node.read_bytes()[STARTS_AT:]) == 1  # to describe the GPU


@pytest.mark.needs("ctest")
@pytest.mark.parametrize("slots, resources, options, together", [
    (50, None, (), True), (51, None, (), False), (51, None, ("--gpu-slots", 102), True),
    pytest.param(2, RESOURCES, (), False, id="resource-file")])
def test_ctests_slots_are_parts_of_a_device(gpu, rrun, tmp_path, slots, resources, options,
                                            together):
    spec = f'set(CTEST_RESOURCE_SPEC_FILE "{write(tmp_path / "gpus.json", resources)}")\n' \
        if resources else ""
    write(tmp_path / "build/CTestTestfile.cmake",
          f"{spec}add_test(t /bin/true)\n"
          f"set_tests_properties(t PROPERTIES RESOURCE_GROUPS gpus:{slots})\n")
    hog = gpu.hog("1", "--gpu-memory", "40G")
    suite = rrun.start("test", gpu.agent, *options, "build")
    if together:
        suite.finish()
    else:
        wait_until(lambda: gpu.jobs("waiting") == ["t"], "the test to wait")
    hog.finish(input=b"")
    if not together:
        suite.finish()


def test_drm_clients_of_all_of_a_tests_processes_count_once(lab, start_agent, rrun):
    machine = Machine(lab.new_folder("machine-"))
    machine.pci(AMD, "0x1002", "0x740f", render=129)
    machine.put(f"sys/bus/pci/devices/{AMD}/mem_info_vram_total", str(64 * GIB))
    agent = start_agent(discover=machine.root, shares=2, kernel_log="no")
    events = rrun.home / "events.jsonl"
    call = rrun.start(agent, "--json", events, "sh", "-c", "cat -u | cat -u", stdin=subprocess.PIPE)
    pids = wait_until(lambda: len(found := find_processes("-u", agent.pid)) == 2 and found)

    def client(number, sizes, pci=AMD):
        return f"pos:\t0\ndrm-driver:\tamdgpu\ndrm-client-id:\t{number}\ndrm-pdev:\t{pci}\n{sizes}"
    shared = client(7, "drm-memory-vram:\t1048576 KiB\ndrm-memory-gtt:\t8192 KiB")
    files = [(0, shared), (1, shared), (0, client(8, "drm-total-vram:\t9 MiB", "0000:0b:00.0")),
             (1, client(9, "drm-total-vram:\t40960 MiB\ndrm-memory-vram:\t4 KiB"))]
    for fd, (process, text) in enumerate(files):
        machine.put(f"proc/{pids[process]}/fdinfo/{fd}", text)

    def lacks_room():
        other = rrun.start(agent, "-v", "--gpu-memory", "23.5G", "true")
        return "waiting for a free GPU" in other.expect(f" on {agent.url}", "stderr")
    wait_until(lacks_room, "the agent to see all of that")
    call.finish(input=b"")
    assert read_events(events, "result")[0]["gpu_memory_bytes"] == 41 * GIB


def test_a_case_in_a_batch_runs_again_alone_too(gpu, rrun, needs_fuse):
    write(rrun.cwd / "test_big.py", f"""import subprocess
def test_big():
    if subprocess.run({gpu.use("quiet 50")}).returncode:
        raise RuntimeError("CUDA out of " + "memory")
def test_small(): pass
""")
    hog, events = gpu.hog("40"), rrun.home / "events.jsonl"
    suite = rrun.start("test", gpu.agent, "--json", events, "--send", program("use_gpu"), "-j", 1,
                       "--pytest", f"{sys.executable} -m pytest", "pytest:test_big.py")
    wait_until(lambda: any("test_big" in name and "::" in name and "more" not in name
                           for name in gpu.jobs("waiting")), "the case to wait")
    hog.finish(input=b"")
    suite.finish()
    big, = (result for result in read_events(events, "result") if "::test_big" in result["test"])
    assert (big["status"], big["earlier"][0]["status"]) == ("pass", "lost")
