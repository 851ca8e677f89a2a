"""The commits of runs, and rrun trends. tests/unit/test_trends.c tries what counts as a trend."""
import contextlib
import os
import shutil
import sqlite3

import pytest

from harness import SOURCE, read_events, write


def trends(rrun, *arguments):
    """Without those that depend on this machine's speed."""
    return {(event["kind"], event["test"]): event
            for event in read_events(rrun("trends", "--json", "-", *arguments).out, "trend")
            if event["kind"] in ("broken", "flaky")}


@pytest.fixture
def commit(rrun):
    def git(*arguments):
        return rrun.tool("git", "-c", "user.name=t", "-c", "user.email=t@invalid", *arguments).out

    def make():
        git("commit", "--allow-empty", "-m", "change")
        return git("rev-parse", "HEAD").strip()
    git("init")
    return make


@pytest.mark.needs("git")
def test_since_which_commit_a_test_is_broken(rrun, agent, manifest, commit):
    manifest({"breaks": 'test "$N" -lt 2', "flakes": "exit $((N % 2))", "hopeless": "false",
              "known": {"command": ["false"], "xfail": "true"}, "sound": "true"})
    commits = []
    for number in range(5):
        commits.append(commit())
        rrun("test", agent, "--run", f"ci-{number}", "-e", f"N={number}", "tests.jsonl", code=1)
    found = trends(rrun)
    assert list(found) == [("broken", "breaks"), ("broken", "hopeless"), ("flaky", "flakes")]
    broken = found["broken", "breaks"]
    assert [(broken[key]["run"], broken[key]["commit"]) for key in ("last_pass", "first_failure")
            ] == [("ci-1", commits[1]), ("ci-2", commits[2])]
    assert (broken["failures"], found["broken", "hopeless"]["last_pass"]) == (3, None)
    assert (found["flaky", "flakes"]["failures"], found["flaky", "flakes"]["runs"]) == (2, 5)
    assert list(trends(rrun, "fl*")) == [("flaky", "flakes")]
    table = rrun("trends", "-n", 1).out
    assert f"at {commits[2][:10]} (run ci-2)" in table and "And 1 more" in table
    assert commits[4][:10] in rrun("runs").out and commits[4] in rrun("show").out


@pytest.mark.needs("git")
def test_where_a_commit_comes_from(rrun, agent, tmp_path, commit):
    def recorded(*options, **env):
        said = rrun(agent, "--json", "-", *options, "true", env=env).out
        return read_events(said, "start")[0]["commit"]
    assert recorded() is None and recorded(CI_COMMIT_SHA="of-ci") == "of-ci"
    head = commit()
    assert recorded(GITHUB_SHA="of-ci") == head
    assert recorded(RRUN_COMMIT="named") == recorded("--commit", "named") == "named"
    assert [recorded("--run", "shared") for _ in range(2)] == [head, None]
    assert read_events(rrun("runs", "--json", "-").out)[0]["commit"] == head


@pytest.mark.parametrize("command, words", [([], ["sh", "tell"]), (["test"], ["tests.txt"])])
def test_no_test_waits_for_git(rrun, start_agent, tmp_path, command, words):
    """This git has its answer from the test."""
    runner = start_agent(allow="off")
    os.mkfifo(answer := runner.folder / "answer")
    answer.chmod(0o666)
    write(tmp_path / ".git")
    write(tmp_path / "bin/git", f"#!/bin/sh\nexec cat {answer}\n").chmod(0o755)
    write(tmp_path / "tell", f"echo c0ffee > {answer}\n")
    write(tmp_path / "tests.txt", "sh tell\n")
    run = rrun(*command, runner, "--sandbox", "off", "--timeout", 5, "--json", "-", *words,
               env={"PATH": f"{tmp_path}/bin:{os.defpath}"})
    assert read_events(run.out, "start")[0]["commit"] == "c0ffee"


@pytest.mark.needs("git")
@pytest.mark.parametrize("is_foreign", [False, pytest.param(True, marks=pytest.mark.root)])
def test_nothing_of_a_checkout_is_run(rrun, agent, tmp_path, commit, is_foreign):
    commit()
    trap = write(tmp_path / "trap", f"#!/bin/sh\ntouch {tmp_path}/sprung\n")
    trap.chmod(0o755)
    for key in ("core.fsmonitor", "core.pager", "pager.rev-parse", "core.alternateRefsCommand",
                "remote.origin.uploadpack"):
        rrun.tool("git", "config", key, trap)
    for key, value in (("alias.rev-parse", f"!{trap}"), ("remote.origin.url", tmp_path),
                       ("remote.origin.promisor", "true")):
        rrun.tool("git", "config", key, value)
    shutil.copy(trap, write(tmp_path / ".git/hooks/reference-transaction"))
    write(tmp_path / ".git/HEAD", "1" * 40)  # a partial clone would fetch it
    if is_foreign:
        os.chown(tmp_path / ".git", 12345, 12345)
    said = rrun(agent, "--json", "-", "true", env={"GITHUB_SHA": "of-ci"}).out
    assert read_events(said, "start")[0]["commit"] == ("of-ci" if is_foreign else "1" * 40)
    assert not (tmp_path / "sprung").exists()


def test_an_old_history_knows_less(rrun, tmp_path):
    path = shutil.copy(SOURCE / "tests/formats/1/home/history.sqlite", tmp_path)
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE outcomes SET recent = '.F..F.F.' WHERE test = 'passes'")
    before = (tmp_path / "history.sqlite").read_bytes()
    found = trends(rrun, "--history", path, "--since", "36500d")
    assert list(found) == [("broken", "fails"), ("flaky", "passes")]
    assert (found["broken", "fails"]["failures"], found["broken", "fails"]["first_failure"]) == (
        2, None)
    assert found["flaky", "passes"]["rate"] == 3 / 8
    assert (tmp_path / "history.sqlite").read_bytes() == before


def test_a_pass_that_an_older_rrun_saw_ends_a_streak(rrun, agent, manifest):
    manifest({"t": "false"})
    rrun("test", agent, "--history", "h.db", "tests.jsonl", code=1)
    assert list(trends(rrun, "--history", "h.db")) == [("broken", "t")]
    with contextlib.closing(sqlite3.connect(rrun.cwd / "h.db")) as db, db:
        db.execute("UPDATE outcomes SET recent = recent || '.'")
    assert not trends(rrun, "--history", "h.db")
    rrun("test", agent, "--history", "h.db", "--run", "again", "tests.jsonl", code=1)
    broken = trends(rrun, "--history", "h.db")["broken", "t"]
    assert (broken["failures"], broken["first_failure"]["run"]) == (1, "again")


def test_what_is_long_past_is_forgotten(rrun, agent, manifest, tmp_path):
    path = shutil.copy(SOURCE / "tests/formats/history-of-a-month.sqlite", tmp_path)
    tables = ("runs", "tracks", "days")
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript("".join(f"UPDATE {table} SET day = day - 1000;" for table in tables))
        manifest({"t": "false"})
        rrun("test", agent, "--history", path, "tests.jsonl", code=1)
        assert [db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
                for table in (*tables, "failures")] == [1, 1, 1, 1]


def test_nothing_to_say_and_misuse(rrun, tmp_path):
    assert "knows of no test that ran in the last 30 d" in rrun("trends").out
    assert "cannot read the history" in rrun("trends", "--history", "typo", code=2).err
    path = shutil.copy(SOURCE / "tests/formats/history-of-a-month.sqlite", tmp_path)
    assert "would overwrite" in rrun("trends", "--history", path, "--html", path, code=2).err
    assert "no such test" in rrun("trends", "--history", path, "--since", "36500d", "typo").out
    write(tmp_path / "notes", "named by mistake\n" * 100)
    assert "not a database" in rrun("trends", "--history", "notes", code=125).err
