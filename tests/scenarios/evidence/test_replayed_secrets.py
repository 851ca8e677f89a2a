"""A secret that was not typed reaches only the user's own recorded jobs that had it."""
import pytest
from harness import write

VALUE = "made-up-value"
# Ends with 42 if it gets the value, be that as a variable or in place of a mark in its arguments.
PROBE = ["sh", "-c", 'case "$TOKEN$1" in *made-up*) exit 42;; esac; exit 0$FAIL', "sh",
         "<secret TOKEN>"]
THEIRS = {"TOKEN": "some-other-value"}


@pytest.fixture
def configured(rrun, tmp_path):
    """Calls rrun as the user, with the secret in the config."""
    config = write(tmp_path / "secret.conf", "[defaults]\nsecret = TOKEN\n")
    return lambda command, *words, code: rrun(command, "--config", config, *words,
                                              env={"TOKEN": VALUE}, code=code)


def job_in(run, agent):
    return f"{run.err.split('as job ')[1][:12]}@{agent.url}"


def record(user, agent, *options, code=0):
    """With the user's own identity."""
    return job_in(user("-v", "-H", agent.url, *options, f"-eFAIL={code}", *PROBE, env=THEIRS,
                       code=code), agent)


def note(job, reason):
    return (f"running without your secret TOKEN: job {job[:12]} {reason}; if you trust its code, "
            "add --secret TOKEN")


def test_only_an_own_job_that_had_it_gets_it(rrun, colleague, configured, agent):
    assert "without" not in configured("repro", record(rrun, agent, "--secret=TOKEN"), code=42).err
    theirs = record(colleague, agent, "--secret=TOKEN")
    for job, reason in ((theirs, "is another user's"), (record(rrun, agent), "did not have it")):
        run = configured("repro", job, code=0)
        assert note(job, reason) in run.err and run.err.count("running without") == 1
        assert "without" not in configured("repro", "--secret=TOKEN", job, code=42).err
    rrun("repro", theirs, env={"TOKEN": VALUE, "RRUN_SECRET": "TOKEN"})


def test_a_replay_with_a_stand_in_value_earns_no_secret(colleague, configured, agent):
    theirs = record(colleague, agent, "--secret=TOKEN")
    run = configured("repro", "-v", "-eTOKEN=stand-in", theirs, code=0)
    own = job_in(run, agent)
    assert note(own, "did not have it") in configured("repro", own, code=0).err


def test_every_command_keeps_it_from_another_users_job(rrun, colleague, configured, agent):
    own = record(rrun, agent, "--secret=TOKEN")
    failed = record(colleague, agent, "--secret=TOKEN", code=3)
    for words, code, found in (
            (["hunt", "-n1", "-eFAIL=0"], 0, "0%"),
            (["bisect", "--vary=FAIL=0", "--vary=FAIL=3"], 0, "first bad: FAIL=3"),
            (["diff", "--minimize", "-n1", own], 0, "variable FAIL"),
            (["why"], 0, "fails wherever it was tried")):
        run = configured(*words, failed, code=code)
        assert found in run.out and note(failed, "is another user's") in run.out + run.err


def test_a_last_pass_that_lacked_it_goes_without(rrun, configured, agent, tmp_path):
    write(tmp_path / "check", '[ -z "$TOKEN" ]')
    write(tmp_path / "tests.txt", "sh check\n")
    rrun.test(agent, "tests.txt")
    write(tmp_path / "check", "exit 1")
    run = configured("test", agent, "--why", "tests.txt", code=1)
    assert "the one change since is check" in run.out + run.err
    assert "running without your secret TOKEN" in run.out + run.err
