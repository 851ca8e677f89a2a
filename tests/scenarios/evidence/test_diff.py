"""rrun diff shows what differs, and --minimize which of it causes a failure."""
import os
import signal

import pytest
from gpu_lab import NEW_DRIVER, OLD_DRIVER, job_of
from harness import Device, read_events, write

SEGV = -signal.SIGSEGV
BINDLESS = ["--profile", "bindless"]


def differences(rrun, *arguments, event="difference"):
    run = rrun("diff", "--json", "-", *arguments)
    return {each["name"]: (each["from"], each["to"]) for each in read_events(run.out, event)}


def causes(rrun, *arguments):
    return differences(rrun, "--minimize", *arguments, event="cause")


def test_two_runners_show_only_what_differs(rrun, good, bad):
    assert differences(rrun, good.url, bad.url) == {
        "driver gpu0": (OLD_DRIVER, NEW_DRIVER),
        "EnableDirectSubmission": (None, "1"),
        "LD_LIBRARY_PATH": (str(good.driver_folder), str(bad.driver_folder))}
    assert f"driver gpu0\n  - {OLD_DRIVER}\n  + {NEW_DRIVER}\n" in rrun("diff", good.url,
                                                                        bad.url).out
    assert "nothing that rrun looks at differs" in rrun("diff", good.url, good.url).out


def test_two_jobs_show_drivers_libraries_variables_and_inputs(rrun, good, bad, usm_copy, tmp_path):
    write(tmp_path / "input", "one")
    passed = job_of(rrun, good, *BINDLESS, "--send", "input", usm_copy)
    write(tmp_path / "input", "other")
    failed = job_of(rrun, bad, *BINDLESS, "--send", "input", "--timeout", "9m", usm_copy, code=SEGV)
    found = differences(rrun, passed, failed)
    assert set(found) == {"driver", "libstandin_driver.so", "EnableDirectSubmission",
                          "LD_LIBRARY_PATH",
                          f"{tmp_path}/input", "timeout"}
    old, new = found["libstandin_driver.so"]
    assert OLD_DRIVER in old and NEW_DRIVER in new


def test_two_of_thirty_variables_are_found(rrun, colleague, agent):
    test = ["sh", "-c", '[ "$V07$V23" != onon ]']
    passed = job_of(rrun, agent, *(f"-eV{n:02}=off" for n in range(0, 30, 2)), *test)
    failed = job_of(rrun, agent, *(f"-eV{n:02}=on" for n in range(30) if n != 4), *test, code=1)
    run = colleague("diff", "--minimize", failed, passed)
    assert run.out.startswith("the failure needs 2 of 30 differences:\n"
                              "variable V07\n  - <none>\n  + on  (-e)\n"
                              "variable V23\n  - <none>\n  + on  (-e)\n")


def test_a_flaky_failure_is_traced_to_a_variable_of_the_runner(rrun, good, bad, usm_copy):
    race = [*BINDLESS, "-e", "DRIVER_RACE=70"]
    passed = job_of(rrun, good, *race, usm_copy)
    hunt = rrun("hunt", "--json", "-", bad, *race, "--until-failure", usm_copy, code=1)
    failed = next(each["job"] for each in read_events(hunt.out, "result") if each["signal"])
    assert causes(rrun, passed, f"{failed}@{bad.url}") == {"EnableDirectSubmission": (None, "1")}


def test_the_runner_can_be_the_cause(rrun, good, bad):
    test = ["sh", "-c", f"[ $RRUN_HOST != {bad.url} ]"]
    passed, failed = job_of(rrun, good, *test), job_of(rrun, bad, "-eA=1", *test, code=1)
    assert causes(rrun, "-n", 1, passed,
                  failed) == {"runner": (f"{good.url}/gpu0", f"{bad.url}/gpu0")}


def test_the_binary_can_be_the_cause(rrun, agents, compile_c, tmp_path):
    passed = job_of(rrun, agents[0], compile_c("int main(void) { return 0; }"))
    broken = "int main(void) { return 5; }"
    failed = job_of(rrun, agents[1], "-eA=1", compile_c(broken), code=5)
    assert list(causes(rrun, "-n", 1, passed, failed)) == [f"{tmp_path}/test"]
    moved = job_of(rrun, agents[1], "-eA=1", compile_c(broken, "other/test"), code=5)
    assert list(causes(rrun, "-n", 1, passed, moved)) == ["binary"]


def test_a_hang_is_traced_although_the_pass_had_no_timeout(rrun, agent):
    test = ["sh", "-c", '[ -z "$HANG" ] || exec sleep 86400']
    passed = job_of(rrun, agent, *test)
    failed = job_of(rrun, agent, "-eHANG=1", "--timeout", "1", *test, code=124)
    assert list(causes(rrun, "-n", 1, passed, failed)) == ["HANG"]


def test_a_neighbours_hang_convicts_no_difference(rrun, start_agent, lab):
    folder = lab.new_folder("gates-")
    for name in ("once", "gate"):
        os.mkfifo(folder / name)
        (folder / name).chmod(0o666)
    runner = start_agent(devices=[Device("gpu0", shares=2)], slots=2, system=folder)
    test = ["sh", "-c", f'[ "$A$B" = a ] && dd if={folder}/once iflag=nonblock bs=1 count=1 | '
            f'grep x && cat {folder}/gate && exit 1; [ -z "$B" ]']
    passed, failed = job_of(rrun, runner, *test), job_of(rrun, runner, "-eA=a", "-eB=b", *test,
                                                         code=1)
    with open(folder / "once", "r+b", buffering=0) as once:
        once.write(b"x")
        search = rrun.start("diff", "--minimize", "-n", 1, passed, failed)
        with open(folder / "gate", "w"):
            rrun(runner, "--timeout", "0.05", "--no-evidence", "sleep", "600", code=124)
        run = search.finish(0)
    assert run.out.startswith("the failure needs 1 of 2 differences:\nvariable B\n")
    assert "that run does not count" in run.err


@pytest.mark.parametrize("script, gone, expected", [
    ("exit $(cat $d$N/code || echo 9)", None, ["N"]),
    ("exit $(cat $d$N/code || echo 1)", None, ["N"]),
    ("test -e ${d}2/code || exit 9; exit $(cat $d$N/code)", None, ["N"]),
    ("cat ${d}2/code; cat ${d}1/code", "data1/code", ["set of files"]),
    ("cat ${d}1/code || test $N = 1", "data1/code", ["N", "set of files"]),
])
def test_files_are_a_cause_only_if_they_differ(rrun, agent, needs_fuse, tmp_path, script, gone,
                                               expected):
    for name, code in (("data1", "0"), ("data2", "1")):
        os.utime(write(tmp_path / name / "code", code), (1e9, 1e9))
    test = ["sh", "-c", "d=data; " + script]
    passed = job_of(rrun, agent, "-eN=1", *test)
    if gone:
        (tmp_path / gone).unlink()
    assert list(causes(rrun, "-n", 1, passed, job_of(rrun, agent, "-eN=2", *test,
                                                     code=1))) == expected


def test_a_failure_that_does_not_come_back_is_pinned_on_nothing(rrun, agent):
    test = ["sh", "-c", '[ -z "$TOKEN" ]']
    passed = job_of(rrun, agent, *test)
    failed = job_of(rrun, agent, "-eA=1", "--secret", "TOKEN", *test, env={"TOKEN": "private"},
                    code=1)
    run = rrun("diff", "--minimize", "-n", 1, passed, failed, code=1)
    assert run.out == "" and f"job {failed[:12]} no longer ends as it did" in run.err
    run = rrun("diff", "--minimize", "-n", 1, "-e", "TOKEN=x", passed, failed, code=1)
    assert run.out == "" and f"job {passed[:12]} no longer ends as it did" in run.err


def test_minimize_needs_a_pass_and_a_failure_that_differ(rrun, agent):
    passed = job_of(rrun, agent, "grep", "-q", "x", input="x")
    failed = job_of(rrun, agent, "grep", "-q", "x", input="y", code=1)
    assert "but both did" in rrun("diff", "--minimize", passed, passed, code=2).err
    assert "nothing that can be tried" in rrun("diff", "--minimize", passed, failed, code=1).err


@pytest.mark.parametrize("words, message", [
    (["local"], "name two hosts"),
    (["local", "0123456789ab@local"], "name two hosts"),
    (["--minimize", "local", "local"], "needs a passing and a failing job"),
    (["-e", "A=1", "local", "local"], "--env applies only with --minimize"),
])
def test_misuse_is_named(rrun, words, message):
    assert message in rrun("diff", *words, code=2).err
