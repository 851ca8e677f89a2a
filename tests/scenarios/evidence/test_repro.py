"""One line from a log runs the same job again, for anybody in the lab."""
import os
import re
import shutil
import signal

import pytest
from gpu_lab import NEW_DRIVER, OLD_DRIVER, install_driver, job_of, repro_words, start_gpu_runner
from harness import write

SEGV = -signal.SIGSEGV
BINDLESS = ["--profile", "bindless"]


def test_it_runs_the_same_bytes_arguments_variables_and_device(rrun, colleague, start_agent,
                                                               tmp_path):
    runner = start_agent(devices=["gpu0", "gpu1"])
    write(tmp_path / "ci/fixtures/v1/input", "first")
    (tmp_path / "ci/data").symlink_to("fixtures/v1")
    write(tmp_path / "ci/check", """
        #!/bin/sh
        echo "$(cat data/input) [$1] [$2] $A $ZE_DEBUG $UR_LOG $RRUN_DEVICE $PWD $(umask)"
        exit 3""")
    write(tmp_path / "ci/tests.txt", "env A=b ./check '' 'two words'\n")
    ci = rrun.test(runner, "--device", "gpu1", "--pin", "ZE_DEBUG=1", "tests.txt", code=1,
                   cwd=tmp_path / "ci", env={"UR_LOG": "ci"}, umask=0o027)
    shutil.rmtree(tmp_path / "ci")
    runner.stop()
    runner.start()

    write(colleague.cwd / "rrun.conf", "[defaults]\nenv = A=mine\nprofile = ze-debug\n")
    again = colleague(*repro_words(ci.out + ci.err), code=3, env={"UR_LOG": "mine"})
    assert again.out == f"first [] [two words] b 1 ci gpu1 {tmp_path}/ci 0027\n"
    assert "nothing that rrun looks at has changed" in again.err


def test_it_takes_overrides_and_writes_nothing_here(rrun, agent, tmp_path):
    job = job_of(rrun, agent, "--discard", "--pin", "A=1", "-e", "B=2", "sh", "-c",
                 "echo $A $B; : > left; exit 1", code=1)
    run = rrun("repro", job, "-e", "A=9", code=1)
    assert run.out == "9 2\n"
    assert re.search(r"A=9 .* replaces the job's A=1", run.err)
    assert not (tmp_path / "left").exists()
    assert rrun("repro", job, "--pin-unset", "B", "--", "-c", "echo ${B-none}").out == "none\n"
    rrun("repro", job, "--timeout", "0.1", "--", "-c", "sleep 600", code=124)


def test_it_says_what_has_changed_on_the_runner(rrun, start_agent, lab, usm_copy):
    runner = start_gpu_runner(start_agent, lab, env="EnableDirectSubmission = 1")
    job = job_of(rrun, runner, *BINDLESS, usm_copy, code=SEGV)
    runner.stop()
    install_driver(runner.driver_folder, NEW_DRIVER)
    upgraded = runner.config.read_text().replace(OLD_DRIVER, NEW_DRIVER)
    runner.config.write_text(upgraded.replace("EnableDirectSubmission = 1", ""))
    runner.start()
    run = rrun("repro", job)
    changes = run.err.partition("changed on the runner since:\n")[2].splitlines()
    assert [line.split(":")[1].strip() for line in changes] == [
        "driver gpu0", "library libstandin_driver.so", "variable EnableDirectSubmission"]
    assert changes[0].endswith(f"{OLD_DRIVER} -> {NEW_DRIVER}")


def test_it_runs_on_another_host_that_never_saw_the_files(rrun, colleague, start_agent, agent,
                                                          tmp_path):
    write(tmp_path / "big", os.urandom(5_000_000))
    write(tmp_path / "zero-length")
    write(tmp_path / "deep/fetched", "on demand")
    first = rrun("-v", agent, "sh", "-c", "cat $0 $1 deep/* | cksum; exit 1", "big", "zero-length",
                 code=1)
    job, other = re.search(r"as job (\w+)", first.err)[1], start_agent(features="spare")
    run = colleague("repro", "-H", agent.url, job, "--on", other.url, code=1)
    assert run.out == first.out and run.out.endswith(" 5000009\n")
    assert f"different on {other.url}:\nrrun:   features: <none> -> spare" in run.err
    assert colleague("repro", "-H", other.url, f"{job}@{agent.url}", code=1).out == first.out
    assert not list(colleague.home.glob(".cache/rrun/recorded/*"))


def test_a_record_does_not_loosen_another_hosts_sandbox(rrun, start_agent, agent):
    lax = start_agent(allow="off")
    job = job_of(rrun, lax, "--sandbox", "off", "sh", "-c", "echo $HOME; exit 1", code=1)
    assert rrun("repro", job, code=1).out != "/rrun/home\n"
    run = rrun("repro", job, "--on", agent.url, code=1)
    assert run.out == "/rrun/home\n"
    assert "less isolation" in run.err


def test_a_bare_job_is_looked_for_in_the_pool(rrun, agents):
    job = job_of(rrun, agents[1], "sh", "-c", "echo $RRUN_HOST; exit 1", code=1).partition("@")[0]
    assert rrun("repro", *agents, job, code=1).out == f"{agents[1].url}\n"


def test_the_local_host_keeps_records_too(rrun, compile_c):
    crashes = compile_c("int main(void) { return *(volatile int *)0; }")
    line = repro_words(rrun(crashes, code=SEGV).err)
    crashes.unlink()
    assert "died by SIGSEGV: " in rrun(*line, code=SEGV).err


def test_the_shell_is_in_the_jobs_sandbox(rrun, bad, usm_copy):
    job = job_of(rrun, bad, *BINDLESS, usm_copy, code=SEGV)
    terminal = rrun.terminal("repro", job, "--shell")
    terminal.expect("$ ")
    terminal.type('"$@"; echo ended=$? on $RRUN_DEVICE; UseBindlessMode=0 "$@"; exit\n')
    terminal.expect("ended=139 on gpu0")
    terminal.expect("done")
    terminal.finish()


@pytest.mark.needs("gdb")
def test_gdb_debugs_the_program_behind_a_wrapper(rrun, bad, usm_copy):
    job = job_of(rrun, bad, *BINDLESS, "timeout", "600", usm_copy, code=SEGV)
    run = rrun("repro", job, "--gdb", input="run\nbacktrace\n")
    assert re.search(r"SIGSEGV.*driver_submit.*main \(\)\s+at", run.out, re.S)


@pytest.mark.needs("gdb")
def test_gdb_follows_a_script(rrun, bad, usm_copy, tmp_path):
    write(tmp_path / "wrapper", f"#!/bin/sh\n{usm_copy}\nkill -SEGV $$\n")
    run = rrun("repro", job_of(rrun, bad, *BINDLESS, "./wrapper", code=SEGV), "--gdb",
               input="run\nbacktrace\n")
    assert re.search(r"SIGSEGV.*driver_submit", run.out, re.S)


def stored_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("ending, code", [("abort()", -signal.SIGABRT), ("_exit(0)", 0)])
def test_secrets_and_inherited_values_are_never_stored(rrun, start_agent, compile_c, ending, code):
    runner = start_agent()
    test = compile_c(f"""
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        #include <unistd.h>
        int main(int count, char **words) {{
            const char *token = getenv("TOKEN");
            if (!token || strcmp(token, words[1]) || !strstr(getenv("URL"), token)
                || !getenv("UR_LOG"))
                return 7;
            printf("token: %s\\n", token);
            {ending};
        }}""")
    env = {"TOKEN": "hunter2-hunter2", "DEPLOY_KEY": "very-private", "UR_LOG": "kept"}
    first = rrun("-v", runner, "--inherit-env", "--secret", "TOKEN", "-e",
                 "URL=https://hunter2-hunter2@x",
                 test, "hunter2-hunter2", env=env, code=code)
    job = f"{re.search(r'as job ([0-9a-f]+)', first.err)[1]}@{runner.url}"
    shown, bare = rrun("show", job), rrun("repro", job, code=7)
    seen = b"".join([stored_bytes(runner.state), stored_bytes(rrun.home), runner.log.encode(),
                     shown.stdout, bare.stderr, first.stderr])
    assert b"DEPLOY_KEY" in seen and b"hunter2" not in seen and b"very-private" not in seen
    assert re.search(r"without TOKEN: .*--secret", bare.err)
    assert re.search(r"without .*DEPLOY_KEY.*only the names", bare.err)
    assert b"hunter2" not in rrun("repro", job, "--secret", "TOKEN", env=env, code=code).stderr


@pytest.mark.parametrize("words, message", [
    ([], "name the job"),
    (["./test"], "'./test' is not a job"),
    (["0123456789ab"], "no record of job 0123456789ab"),
    (["0123456789ab", "--shell", "--gdb"], "choose one"),
    (["0123456789ab", "--send", "."], "--send does not apply"),
])
def test_misuse_is_named(rrun, agent, words, message):
    assert message in rrun("repro", agent, *words, code=125).err


def test_a_secret_that_libc_cut_in_two_is_not_stored(rrun, start_agent, compile_c):
    runner = start_agent()
    test = compile_c("""
        #include <stdio.h>
        #include <stdlib.h>
        #include <sys/prctl.h>
        int main(void) {
            prctl(PR_SET_NAME, getenv("TOKEN"));
            for (int i = 0; i < 4090; i++)
                putchar('.');
            printf("%s and more", getenv("TOKEN"));
            abort();
        }""")
    run = rrun(runner, "--secret", "TOKEN", test, env={"TOKEN": "hunter2SECRETvalue"}, code=-6)
    assert "<secret TOKEN> and more" in run.err
    assert b"SECRET" not in stored_bytes(runner.state) + run.stderr


def test_an_option_brings_none_of_the_configs_values_along(rrun, agent, tmp_path):
    job = job_of(rrun, agent, "-eA=recorded", "sh", "-c", "echo $A $B $C")
    write(tmp_path / "rrun.conf", "[defaults]\nenv = A=configured\npin = C=configured\n")
    assert rrun("repro", job, "-eB=typed", "--pin", "D=1").out == "recorded typed\n"
