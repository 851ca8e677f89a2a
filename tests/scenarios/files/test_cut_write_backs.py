"""However a write-back is cut, each of the user's files is still under a name of its own."""
import collections
import os
import re
import shutil
import subprocess

import pytest
from file_tools import contents, fill

from harness import linux, wait_until, write

BEFORE = {name: f"the bytes of {name}\n" for name in ("db", "a", "sub/b", "own", "box/item")}
# A backup, a swap, a file moved into a folder of its own name, and the reverse.
MOVES = """mv db db.bak; echo new > db; mv a t; mv sub/b a; mv t sub/b
           mv own t; mkdir own; mv t own/own; mv box/item t; rmdir box; mv t box"""
AFTER = {"db": "new\n", "db.bak": BEFORE["db"], "a": BEFORE["sub/b"], "sub": None,
         "sub/b": BEFORE["a"], "own": None, "own/own": BEFORE["own"], "box": BEFORE["box/item"]}
STEPS = "linkat,renameat,renameat2,unlinkat,mkdirat,fsync,fdatasync,syncfs,sync,sync_file_range"


def traced(rrun, agent, script, *options, code=0):
    """Runs the script with rrun under strace. Gives the run and its calls among STEPS."""
    log = rrun.home / "trace"
    sanitizer = rrun.env.get("ASAN_OPTIONS", "") + ":detect_leaks=0"  # that needs ptrace itself
    run = rrun.tool("strace", "-fqqy", "-o", log, f"--trace={STEPS}", "--signal=none", *options,
                    *rrun.command(agent, "--keep=0", "--send=.", "sh", "-c", script),
                    env={"ASAN_OPTIONS": sanitizer}, code=code)
    return run, re.findall(r"^\d+ +(\w+)\((.*)", log.read_text(), re.M)


def start_over(folder):
    for path in folder.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    fill(folder, BEFORE)


def check_nothing_is_lost(folder):
    found = {name: text for name, text in contents(folder).items() if ".rrun-tmp" not in name}
    assert set(BEFORE.values()) <= set(found.values()) <= {*BEFORE.values(), "new\n", None}, found
    assert {"db", "a", "sub/b"} <= set(found)


@pytest.mark.needs("strace")
@pytest.mark.parametrize("fault", ["signal=KILL", "error=ENOSPC"])
def test_a_cut_at_any_step_loses_nothing(rrun, agent, fault):
    start_over(rrun.cwd)
    calls = traced(rrun, agent, MOVES)[1]
    assert contents(rrun.cwd) == AFTER
    # A kill at a sync leaves what one at the next step does.
    cut = {"linkat", "renameat", "renameat2", "mkdirat", "unlinkat" if "KILL" in fault else "fsync"}
    counts = collections.Counter(name for name, words in calls
                                 if name in cut and re.search(rf"\d<{rrun.cwd}", words))
    for name, count in counts.items():
        for number in range(1, count + 1):
            start_over(rrun.cwd)
            only_here = ["-P", rrun.cwd] if name == "mkdirat" else []  # rrun makes its own too
            run = traced(rrun, agent, MOVES, f"--inject={name}:{fault}:when={number}", *only_here,
                         code=None)[0]
            check_nothing_is_lost(rrun.cwd)
            if "KILL" in fault:
                assert run.code == -9, (name, number, run)
                rrun(agent, "true")
            elif contents(rrun.cwd) != AFTER:
                assert run.code == 125 and "No space left" in run.err, run
            assert not list(rrun.cwd.rglob(".rrun-*")), (name, number)
    assert counts.total() > 15


@pytest.mark.needs("strace")
def test_each_step_is_on_the_disk_before_the_next_destroys(rrun, agent):
    start_over(rrun.cwd)
    unsynced, destroyed = set(), 0
    for name, words in traced(rrun, agent, MOVES)[1]:
        places = re.findall(r"\d+<([^>]*)>", words)
        if not places or not places[-1].startswith(str(rrun.cwd)):
            continue
        names = ["", *re.findall(r'"(.*?)"', words)]
        last = os.path.relpath(f"{places[-1]}/{names[-1]}", rrun.cwd)
        if name == "fsync":
            unsynced -= {places[0], "file " + words.partition("<")[0]}
        elif source := re.search(r"/proc/self/fd/(\d+)", words):
            unsynced.add("file " + source[1])
        elif name == "unlinkat":
            destroyed += 1
            assert not unsynced, words
        elif name.startswith("rename") and last in ("db", "a", "sub/b"):
            destroyed += 1
            assert all(each.startswith("replaced ") for each in unsynced), words
            unsynced.add("replaced " + places[-1])
        elif name != "sync_file_range":
            unsynced.add(places[-1])
        if name == "fsync":
            unsynced.discard("replaced " + places[0])
    assert destroyed == 9 and not unsynced


@pytest.mark.needs("strace")
def test_many_files_share_their_syncs_and_nothing_else_pays(rrun, agent):
    def syncs(script):
        return collections.Counter(name for name, _ in traced(rrun, agent, script)[1]
                                   if "sync" in name and name != "sync_file_range")
    many = "for n in $(seq 200); do echo %s $n; done"
    assert not syncs("true") and not syncs(many % "one >")
    for writing, rounds in (("two >", 1), ("three >>", 2)):
        counts = syncs(many % writing)
        assert counts["syncfs"] == rounds and counts.total() < 80 * rounds
    assert contents(rrun.cwd) == {str(number): "two\nthree\n" for number in range(1, 201)}


@pytest.mark.needs("strace")
def test_appended_bytes_are_on_the_disk_before_their_source_goes(rrun, agent):
    fill(rrun.cwd, {"log": "first\n", "part": "second\n"})
    calls = traced(rrun, agent, "cat part >> log; rm part")[1]
    assert [name for name, words in calls if '/log>' in words and name == "fsync"
            or '"part"' in words] == ["fsync", "unlinkat"]
    assert contents(rrun.cwd) == {"log": "first\nsecond\n"}


@pytest.mark.needs("strace")
def test_files_are_kept_where_there_are_no_hard_links(rrun, agent):
    start_over(rrun.cwd)
    first = 1 + len([text for text in AFTER.values() if text])  # those before it name new files
    calls = traced(rrun, agent, MOVES, f"--inject=linkat:error=EPERM:when={first}+2")[1]
    assert sum("INJECTED" in words for _, words in calls) == 3
    assert contents(rrun.cwd) == AFTER


def is_receiving(call, folder):
    """Whether rrun has a file open in the folder that has no name yet, or a hidden one."""
    try:
        targets = [os.readlink(entry) for entry in os.scandir(f"/proc/{call.pid}/fd")]
    except FileNotFoundError:
        return False
    return any(target.startswith((f"{folder}/#", f"{folder}/.rrun-")) for target in targets)


@pytest.mark.root
@pytest.mark.parametrize("victim", ["agent", "rrun"])
def test_a_death_while_files_arrive_changes_nothing(rrun, start_agent, victim):
    runner = start_agent(network=True)
    before = contents(fill(rrun.cwd, BEFORE))
    script = MOVES + "; truncate -s 900M large; echo ready"
    call = rrun.start(runner, "--keep=0", "--send=.", "sh", "-c", script)
    call.expect("ready")
    received = runner.network.bytes_received()
    wait_until(lambda: is_receiving(call, rrun.cwd) and runner.network.bytes_received() > received,
               "the files to begin")
    (runner if victim == "agent" else call).kill()
    call.finish(125 if victim == "agent" else -9)
    assert contents(rrun.cwd) == before


@pytest.mark.root
def test_a_full_disk_changes_nothing(rrun, agent):
    def mount_small_disk():
        linux.enter_mount_namespace()
        linux.mount_tmpfs(rrun.cwd, "size=1m")
    script = """cd "$PWD"; head -c 700000 /dev/urandom > db; sum=$(cksum db)
                "$@" sh -c 'mv $0 db.bak; echo new > $0' db
                echo $? $(ls -A); [ "$sum" = "$(cksum db)" ]"""
    call = subprocess.run(["sh", "-c", script, "sh", *map(str, rrun.command(agent, "--keep=0"))],
                          env={**rrun.env, "PWD": str(rrun.cwd)}, capture_output=True, text=True,
                          cwd=rrun.cwd, preexec_fn=mount_small_disk)
    assert (call.returncode, call.stdout) == (0, "125 db\n"), call
    assert "No space left" in call.stderr and "none of your files was changed" in call.stderr


def test_files_made_from_a_damaged_cache_do_not_come_back(rrun, start_agent):
    runner = start_agent()
    write(rrun.cwd / "db", "precious")
    call = rrun.start(runner, "sh", "-c", "echo ready; read line; cat $0 > moved; rm $0", "db",
                      stdin=subprocess.PIPE)
    call.expect("ready")
    [cached] = [path for path in (runner.state / "objects").iterdir()
                if path.is_file() and path.stat().st_size == len("precious")]
    cached.write_text("damaged!")
    assert "damaged" in call.finish(125, b"\n").err
    assert contents(rrun.cwd) == {"db": "precious"}


@pytest.mark.parametrize("move, code", [("mv db .env", 0), ("mkdir door; mv db door", 125),
                                        ("truncate -s 2G db; mv db vast", 0)])
def test_a_file_is_kept_if_its_new_name_does_not_come_back(rrun, plain_agent, outside, move, code):
    write(rrun.cwd / "db", "precious")
    (rrun.cwd / "door").symlink_to(outside)
    run = rrun(plain_agent, "sh", "-c", f"{move}; echo new > $0", "db", code=code)
    assert "yours is now db.rrun-old" in run.err
    assert contents(rrun.cwd) == {"db": "new\n", "db.rrun-old": "precious", "door": f"-> {outside}"}


def test_a_folder_with_unseen_files_does_not_make_way(rrun, agent):
    before = contents(fill(rrun.cwd, {"box/item": "precious", "box/.env": "hidden"}))
    run = rrun(agent, "--send=.", "sh", "-c", "mv box/item t; rmdir box; mv t box")
    assert "box was not brought back" in run.err and contents(rrun.cwd) == before
