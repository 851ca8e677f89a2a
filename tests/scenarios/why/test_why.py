"""Each finding, on real processes. tests/unit/test_inquiry.c has the statistics."""
import json
import os
import re
import shutil
import signal
import subprocess
import xml.etree.ElementTree as xml

import pytest
from planted import ask_why, claim, explanations, run_until_it_fails, write_manifest

from harness import Device, read_events, wait_until, write

needs_gtest = pytest.mark.needs("c++", "/usr/include/gtest/gtest.h")


def test_a_neighbour_is_named_in_every_report(rrun, gpu, tmp_path):
    tests = write_manifest(tmp_path, {"usm/huge alloc": gpu.hog, "usm/idle": "sleep 0.05",
                                      "usm/fill": gpu.victim})
    run = run_until_it_fails(
        rrun, gpu.runner, "--why", "--junit", "junit.xml", "--html", "page.html", tests,
        env={"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")})
    assert run.statuses == {"usm/huge alloc": "pass", "usm/idle": "pass", "usm/fill": "fail"}
    [event] = explanations(run).values()
    assert claim(event) == ("neighbour", ["usm/huge alloc"])
    counts = event["with"]
    assert event["without"] == {"runs": counts["runs"], "failures": 0}
    assert event["runs"] > 2 * counts["runs"]
    assert event["text"].splitlines() == [
        f"fails beside usm/huge alloc on one GPU: {counts['failures']} of {counts['runs']}, "
        f"against 0 of {counts['runs']} alone",
        "to keep them apart:  apart usm/fill 'usm/huge alloc'"]
    first = event["text"].splitlines()[0]
    failure = xml.parse(tmp_path / "junit.xml").find(".//testcase[@name='usm/fill']/failure")
    assert failure.text.startswith(f"why: {first}\n")
    for report in (run.stdout + run.stderr, (tmp_path / "summary").read_bytes(),
                   (tmp_path / "page.html").read_bytes(), rrun("show").stdout):
        assert first.encode() in report

    shown = rrun("show", gpu.runner, event["job"], "--home", tmp_path / "other").out
    assert f"beside it on the device:\n  {run.by_test['usm/huge alloc']['job']} from " in shown


@needs_gtest
def test_a_job_alone_names_the_case_that_ran_beside_it(rrun, new_user, gpu, cases, tmp_path):
    tests = write_manifest(tmp_path, {"fill": f"sleep 0.06; {gpu.victim}"})
    run = run_until_it_fails(rrun, gpu.runner, "-e", f"HOG={gpu.hog}", "--batch", 9,
                             "--filter", "Gpu.*", "--filter", "fill", cases, tests)
    colleague = new_user(tmp_path / "..")
    event = ask_why(colleague, gpu.runner, f"{run.by_test['fill']['job']}@{gpu.runner.url}")
    assert (event["test"], *claim(event)) == ("fill", "neighbour", ["cases/Gpu.Hog"])


def test_another_users_call_is_a_neighbour_but_gets_no_variable(rrun, new_user, lab, gpu):
    def meet():
        hog = new_user().start("-H", gpu.runner.url, "--identity", lab.user("bob"), "sh", "-c",
                               f'test -z "$TOKEN" && flock -s {gpu.folder}/gpu0 '
                               "sh -c 'echo holding; sleep 0.25'")
        hog.expect("holding")
        run = rrun("-v", gpu.runner, "sh", "-c", gpu.victim, code=None)
        hog.finish()
        return run.code == 1 and re.search(r"as job (\w+)", run.err)[1]
    job = wait_until(meet, "a failure beside the hog")
    event = ask_why(rrun, "--secret", "TOKEN", f"{job}@{gpu.runner.url}", env={"TOKEN": "hunter22"})
    assert event["finding"] == "neighbour" and "echo holding" in event["culprits"][0]
    assert event["text"].endswith("to keep them apart, run it with --exclusive")


@needs_gtest
def test_free_twins_share_the_proof(rrun, start_agent, cases):
    runner = start_agent(devices=["gpu0", "gpu1"])
    run = rrun.test(runner, "--batch", 9, "--filter", "Usm.*", "--why", cases, code=1)
    assert claim(explanations(run)["cases/Usm.Victim"]) == ("order", ["cases/Usm.Spoils"])
    runner.stop()  # which completes its log
    for device in ("gpu0", "gpu1"):
        assert runner.log.count(f"runs cases/Usm.Victim on {device}") >= 10


@needs_gtest
@pytest.mark.parametrize("way", ["--why", "test", "job"])
def test_an_earlier_case_is_named(rrun, agent, cases, way):
    run = rrun.test(agent, "--batch", 9, "--filter", "Usm.*", *(["--why"] * (way == "--why")),
                    cases, code=1)
    job = f"{run.by_test['cases/Usm.Victim']['job']}@{agent.url}"
    event = (explanations(run)["cases/Usm.Victim"] if way == "--why"
             else ask_why(rrun, job if way == "job" else "cases/Usm.Victim"))
    assert (event["test"], *claim(event)) == ("cases/Usm.Victim", "order", ["cases/Usm.Spoils"])
    assert "in one process: 10 of 10, against 0 of 10 alone" in event["text"]


def test_a_device_is_named_with_the_difference_that_it_needs(rrun, start_agent, tmp_path):
    good, bad = (start_agent(devices=[Device("gpu0", driver=driver)],
                             config=f"[env]\nQueues = {queues}\nColour = {colour}\n")
                 for driver, queues, colour in (("1.5", 1, "red"), ("1.6", 2, "blue")))
    tests = write_manifest(tmp_path, {"by variable": "test $Queues = 1",
                                      "by runner": f"test $RRUN_HOST = {good.url}"})
    run = rrun.test(good, bad, "--each", "host", "--why", tests, code=1)
    found = explanations(run)
    assert claim(found["by variable"]) == ("device", ["Queues"])
    assert f"fails on {bad.url}/gpu0: 10 of 10, against 0 of 10 on {good.url}/gpu0" \
        in found["by variable"]["text"]
    assert claim(found["by runner"]) == ("device", [f"{bad.url}/gpu0", "driver"])
    # With no host named, the run's own are compared, and the files travel from the record.
    assert claim(ask_why(rrun, "by variable")) == ("device", ["Queues"])


@pytest.mark.needs("git")
def test_a_change_since_the_last_pass_is_named(rrun, agent, tmp_path):
    for name in ("lib", "notes", "data"):
        write(tmp_path / name, "good\n")
    tests = write_manifest(tmp_path, {"image/read": "cat notes data; grep good lib"})
    subprocess.run("git init -q . && git -c user.name=A -c user.email=a@example.org commit -q "
                   "--allow-empty -m first", shell=True, cwd=tmp_path, check=True)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=tmp_path, text=True)
    rrun.test(agent, "--send", "lib", "--send", "notes", "-e", "LEVEL=1", tests)
    write(tmp_path / "lib", "bad\n")
    write(tmp_path / "notes", "other\n")
    run = rrun.test(agent, "--send", "lib", "--send", "notes", "-e", "LEVEL=2", "--why", tests,
                    code=1)
    for event in (explanations(run)["image/read"], ask_why(rrun, "image/read")):
        assert claim(event) == ("changed", ["lib"])
        assert f" at {commit[:7]}; of 3 changes since, it needs only lib\n" in event["text"]


def write_old_files(folder, *names):
    for name in names:
        os.utime(write(folder / name, name), (1e9, 1e9))


def test_files_that_a_failure_never_got_to_are_no_difference(rrun, start_agent, tmp_path):
    good, bad = start_agent(), start_agent()
    write_old_files(tmp_path, "later")
    tests = write_manifest(tmp_path, {
        "t": f"n=lat; test $RRUN_HOST = {good.url} && cat ${{n}}er"})
    event = explanations(rrun.test(good, bad, "--each", "host", "--why", tests, code=1))["t"]
    assert claim(event) == ("device", [bad.url]) and "differences" not in event["text"]


def test_only_a_file_that_came_is_a_change(rrun, agent, tmp_path):
    write_old_files(tmp_path, "data1", "data2")
    tests = write_manifest(tmp_path, {
        "t": "d=data; test -e ${d}2 && ! grep -sx data2 $d$N && test ! -e ${d}3"})
    rrun.test(agent, "-e", "N=1", tests)
    event = explanations(rrun.test(agent, "-e", "N=2", "--why", tests, code=1))["t"]
    assert claim(event) == ("changed", ["N"]) and "the one change since is N" in event["text"]
    os.utime(write(tmp_path / "data3"), (4e9, 4e9))
    event = explanations(rrun.test(agent, "-e", "N=1", "--why", tests, code=1))["t"]
    assert claim(event) == ("changed", ["data3"])


def test_files_that_each_job_alone_got_to_are_not_blamed(rrun, new_user, agent, tmp_path):
    """A second user fails, as the first would send what the command had read before."""
    write_old_files(tmp_path, "data1", "data2")
    options = [agent, "--history", "history", write_manifest(tmp_path, {
        "t": "d=data; test -s $d$N || exit $((2 - N)); grep 1 $d$N"})]
    rrun.test("-e", "N=1", *options)
    event = explanations(new_user(tmp_path).test("-e", "N=2", "--why", *options, code=1))["t"]
    assert claim(event) == ("changed", ["N"]) and "the one change since is N" in event["text"]


def test_a_variable_of_the_call_is_a_change_too(rrun, agent, tmp_path):
    tests = write_manifest(tmp_path, {"unroll": 'test $UNROLL = 2 && test -n "$TOKEN"'})
    options = [agent, "--secret", "TOKEN", tests]
    rrun.test("-e", "UNROLL=2", *options, env={"TOKEN": "hunter22"})
    run = rrun.test("-e", "UNROLL=4", "--why", *options, env={"TOKEN": "hunter22"}, code=1)
    assert claim(explanations(run)["unroll"]) == ("changed", ["UNROLL"])


def test_failures_with_no_cause(rrun, gpu, tmp_path):
    def look_into(script, tokens=""):
        gpu.give_tokens(tokens)
        run = rrun.test(gpu.runner, "--why", write_manifest(tmp_path, {"t": script}), code=1)
        return explanations(run)["t"]

    assert claim(look_into("exit 3")) == ("always", [])
    flaky = look_into(gpu.obedient, "11001")
    assert claim(flaky) == ("flaky", []) and "2 of 4 alone" in flaky["text"]
    once = look_into(gpu.obedient, "1")
    assert claim(once) == ("unknown", []) and "0 of 32 alone" in once["text"]


def test_a_suites_own_rules_judge_the_reruns_and_nothing_is_written(rrun, agent, tmp_path):
    write(tmp_path / "CTestTestfile.cmake", """
        add_test(t sh -c "echo x >> counted; echo WRONG")
        set_tests_properties(t PROPERTIES FAIL_REGULAR_EXPRESSION WRONG)""")
    run = rrun.test(agent, "--why", "--collect", "counted", ".", code=1)
    assert claim(explanations(run)["t"]) == ("always", [])
    assert (tmp_path / "counted").read_text() == "x\n"
    assert "only 'rrun test --why' knows" in ask_why(rrun, "t", code=1)["text"]


def test_one_of_the_tests_that_crashed_alike_is_looked_into(rrun, agent, tmp_path, compile_c):
    compile_c("int main(void) { *(volatile int *)0 = 1; }", "crashes")
    write(tmp_path / "tests.txt", "".join(f"./crashes {number}\n" for number in range(3)))
    run = rrun.test(agent, "--why", "--junit", "junit.xml", "tests.txt", code=1)
    [event] = explanations(run).values()
    assert sorted([event["test"], *event["alike"]]) == sorted(run.by_test)
    reasons = xml.parse(tmp_path / "junit.xml").findall(".//property[@name='why']")
    assert ["wherever it was tried" in each.get("value") for each in reasons] == [True] * 3


@pytest.mark.parametrize("stop", ["limit", signal.SIGINT, signal.SIGTERM])
def test_a_stop_leaves_the_verdict_and_the_reports(rrun, gpu, tmp_path, stop):
    arrivals = gpu.folder / f"arrivals-{stop}"
    os.mkfifo(arrivals)
    arrivals.chmod(0o666)
    gpu.give_tokens("1")
    script = f"({gpu.obedient}) || exit 1; echo > {arrivals}; exec sleep 600"
    process = rrun.start("test", gpu.runner, "--why-limit", "0.3s" if stop == "limit" else "0",
                         "--json", "events", "--junit", "junit.xml",
                         write_manifest(tmp_path, {"t": script}))
    if stop != "limit":
        arrivals.read_text()
        process.send_signal(stop)
    process.finish(1)
    [event] = read_events(tmp_path / "events", "why")
    assert claim(event) == ("unknown", [])
    assert ("the limit of" if stop == "limit" else "interrupted") in event["text"]
    assert xml.parse(tmp_path / "junit.xml").getroot().get("failures") == "1"


def test_a_flaky_pass_stays_a_pass_and_fail_fast_is_explained(rrun, gpu, tmp_path):
    gpu.give_tokens("1011")
    run = rrun.test(gpu.runner, "--retries", 1, write_manifest(tmp_path, {"t": gpu.obedient}),
                    env={"RRUN_WHY": "1"})
    assert run.statuses == {"t": "flaky"} and "t" in explanations(run)
    gpu.give_tokens("1")
    write(tmp_path / "rules", "flaky t\n")
    run = rrun.test(gpu.runner, "--why", "--expect", "rules", "tests.jsonl")
    assert run.statuses == {"t": "flaky"} and not explanations(run)
    run = rrun.test(gpu.runner, "--fail-fast", "--why", write_manifest(tmp_path, {"u": "false"}),
                    code=1)
    assert claim(explanations(run)["u"]) == ("always", [])


def test_what_has_no_failure_is_misuse(rrun, agent, tmp_path):
    run = rrun.test(agent, "--why", write_manifest(tmp_path, {"good": "true"}))
    assert not explanations(run)
    assert "no stored run has a failure of 'good'" in rrun("why", "good", code=2).err
    assert "ran and failed" in rrun("why", code=2).err
    job = run.by_test["good"]["job"]
    assert "shows no failure" in rrun("why", f"{job}@{agent.url}", code=2).err
    assert "no record" in rrun("why", f"{'0' * 12}@{agent.url}", code=2).err


def test_a_run_from_elsewhere_chooses_no_host(rrun, agent, tmp_path):
    run = rrun.test(agent, write_manifest(tmp_path, {"t": "false"}), code=1)
    artifact = shutil.copytree(run.events[0]["folder"], tmp_path / "artifact")
    assert claim(ask_why(rrun, agent, artifact, "t")) == ("always", [])
    [journal] = (artifact / "journal").iterdir()
    command = json.dumps("-H 'exec:touch started'")[1:-1]
    journal.write_text(journal.read_text().replace(f"-H {agent.url}", command))
    assert "name that runner with -H" in rrun("why", artifact, "t", code=2).err
    assert not (tmp_path / "started").exists()


def test_a_warm_failure_is_tried_with_a_cold_kernel_cache(rrun, start_agent, tmp_path):
    runner, kernels = start_agent(), "~/.cache/pocl/kcache/AB"
    tests = write_manifest(tmp_path, {
        "t": f"test ! -e {kernels}/stale && mkdir -p {kernels} && echo x > {kernels}/stale"})
    rrun.test(runner, "--jit-cache", tests)
    run = run_until_it_fails(rrun, runner, "--jit-cache", "--why", tests)
    for event in (explanations(run)["t"], ask_why(rrun, "t")):
        assert claim(event) == ("device", ["kernel cache"])
        assert "10 of 10, against 0 of 10 with a cold kernel cache" in event["text"]


def test_a_test_that_hung_its_device_is_not_run_again_unasked(rrun, start_agent, lab, tmp_path):
    folder = lab.new_folder("kernel-")
    os.mkfifo(folder / "kmsg")
    (folder / "kmsg").chmod(0o666)
    runner = start_agent(kernel_log=folder / "kmsg", system=folder,
                         devices=[Device("gpu0", pci="0000:03:00.0")])
    script = (f"echo '3,1,1,-;i915 0000:03:00.0: [drm] GPU HANG: ecode 12:1:85dffffb' "
              f"> {folder}/kmsg; exec sleep 600")
    run = rrun.test(runner, "--timeout", "1s", "--why", write_manifest(tmp_path, {"t": script}),
                    code=1)
    event = explanations(run)["t"]
    assert (event["finding"], event["runs"]) == ("unknown", 0)
    assert f"it hung the device; 'rrun why {event['job']}@" in event["text"]
