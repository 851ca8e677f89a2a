"""What a test writes comes back, and nothing else here is touched."""
import json
import os
import shutil
import subprocess

import pytest
from file_tools import contents, fill

from harness import program, write

BEFORE = {"changed": "old\n", "kept": "same\n", "removed": "x", "renamed": "moved\n", "tool": "t",
          "was_file": "f", "was_folder/inner": "i", "emptied/a": "a", "emptied/sub/b": "b",
          "moved/deep/c": "c", "gone/deep/d": "d"}
EDITS = """
echo new >> changed; rm removed; mv renamed target; chmod 755 tool; ln -s target link
rm was_file; mkdir was_file; echo 1 > was_file/one; rm -r was_folder; echo 2 > was_folder
rm -r emptied; mkdir -p emptied/sub; echo 3 > emptied/sub/fresh; mv moved arrived; rm -r gone
mkdir -p made/empty; : > made/nothing; echo 4 > 'made/a b'; touch -d @1234567890 made/nothing
echo 5 > locked; chmod 444 locked; exit 3
"""


@pytest.mark.parametrize("way", ["user", "root", "no-fuse", "no-namespaces"])
def test_the_workspace_ends_as_after_a_local_run(rrun, agents, plain_agent, outside, way):
    options = {"user": [agents[0]], "root": [agents[1]], "no-fuse": [plain_agent],
               "no-namespaces": ["--sandbox", "no-namespaces"]}[way]
    if way.startswith("no-") or not os.access("/dev/fuse", os.W_OK):
        options += ["--send", "."]
    fill(rrun.cwd, BEFORE)
    inode = (rrun.cwd / "kept").stat().st_ino
    rrun.tool("sh", "-c", EDITS, cwd=fill(outside, BEFORE), code=3)
    rrun(*options, "sh", "-c", EDITS, code=3)
    assert contents(rrun.cwd) == contents(outside)
    for name in ("tool", "locked", "made/empty", "changed"):
        assert (rrun.cwd / name).stat().st_mode == (outside / name).stat().st_mode
    assert (rrun.cwd / "made/nothing").stat().st_mtime == 1234567890
    assert (rrun.cwd / "kept").stat().st_ino == inode


def test_folders_keep_the_times_that_the_test_gave_them(rrun, agent):
    fill(rrun.cwd, {"dated/file": "", "touched/file": "", "quiet/file": "", "grown/file": ""})
    for path in rrun.cwd.iterdir():
        os.utime(path, (5, 5))
    rrun(agent, "--send=.", "sh", "-c", """mkdir -p new/deep; : > new/deep/file; : > grown/more
         chmod 555 new; touch -d @1000 new/deep; touch -d @2000 new; touch -m -d @3000 dated
         touch touched; : >> quiet/file""")
    times = {name: (rrun.cwd / name).stat().st_mtime for name in contents(rrun.cwd)}
    assert [times[name] for name in ("new/deep", "new", "dated", "quiet")] == [1000, 2000, 3000, 5]
    assert min(times["touched"], times["grown"]) > 1e9


def test_discard_brings_nothing_back(rrun, agent):
    before = contents(fill(rrun.cwd, BEFORE))
    rrun(agent, "--discard", "--send", ".", "sh", "-c", EDITS, code=3)
    assert contents(rrun.cwd) == before


def test_files_come_back_after_a_crash_and_a_timeout(rrun, agent):
    rrun(agent, "--no-evidence", "sh", "-c", "echo 1 > crashed; kill -KILL $$", code=-9)
    rrun(agent, "--timeout", "0.3", "sh", "-c", "echo 2 > late; exec sleep 60", code=124)
    assert contents(rrun.cwd) == {"crashed": "1\n", "late": "2\n"}


def test_a_large_file_and_an_unreadable_one_arrive_whole(rrun, agent):
    content = os.urandom(5 << 20)
    write(rrun.cwd / "in", content)
    rrun(agent, "sh", "-c", "mkdir d; cp $0 d/out; chmod 0 d/out d", "in")
    for path in (rrun.cwd / "d", rrun.cwd / "d/out"):
        assert path.stat().st_mode & 0o777 == 0
        path.chmod(0o700)
    assert (rrun.cwd / "d/out").read_bytes() == content


def test_a_vast_sparse_file_is_left_out(rrun, agent):
    run = rrun(agent, "sh", "-c", "truncate -s 1T vast; truncate -s 100K small")
    assert "vast was not brought back" in run.err
    assert contents(rrun.cwd) == {"small": "\0" * 102400}


def test_given_paths_come_back_and_their_neighbours_do_not(rrun, agent, outside):
    fill(outside, {"named/file": "old\n", "named/other": "old\n", "results/keep": "old\n"})
    script = f"""echo new > $0; echo new > {outside}/named/other; echo new > {outside}/stray
                 echo new > ${{1#*=}}; echo new > ${{1#*=}}.log; echo x > /tmp/scratch-$$"""
    rrun(agent, "sh", "-c", script, outside / "named/file", f"--out={outside}/results/out")
    assert {name: text for name, text in contents(outside).items() if text} == {
        "named/file": "new\n", "named/other": "old\n", "results/keep": "old\n",
        "results/out": "new\n", "results/out.log": "new\n"}


def test_what_the_test_could_not_see_survives(rrun, plain_agent):
    fill(rrun.cwd, {"out/seen": "1", "out/unseen": "2", "logs/old": "3"})
    rrun(plain_agent, "sh", "-c", "rm -r out; mkdir -p logs; echo 4 > logs/new", "out/seen")
    assert contents(rrun.cwd) == {"out": None, "out/unseen": "2", "logs": None, "logs/old": "3",
                                  "logs/new": "4\n"}


def test_a_file_that_the_test_had_not_seen_is_kept(rrun, plain_agent):
    write(rrun.cwd / "log", "precious\n")
    command = [plain_agent, "sh", "-c", "echo row >> log"]
    assert "yours is now log.rrun-old" in rrun(*command).err
    assert rrun(*command).err == ""
    assert contents(rrun.cwd) == {"log": "row\nrow\n", "log.rrun-old": "precious\n"}


def test_an_edit_here_during_the_run_is_not_lost(rrun, agent):
    names = ["opened", "changed", "deleted"]
    fill(rrun.cwd, dict.fromkeys(names, "first\n"))
    script = "exec 3<>opened; echo theirs > changed; rm deleted; echo ready; read line"
    call = rrun.start(agent, "sh", "-c", script, *names, stdin=subprocess.PIPE)
    call.expect("ready")
    fill(rrun.cwd, dict.fromkeys(names, "edited\n"))
    assert call.finish(0, b"\n").err.count("changed here while the test ran") == 2
    assert contents(rrun.cwd) == {"opened": "edited\n", "deleted": "edited\n",
                                  "changed": "theirs\n", "changed.rrun-old": "edited\n"}


def test_a_rename_that_is_refused_deletes_nothing(rrun, agent, outside):
    fill(rrun.cwd, {"a": "settings", "d/file": "x"})
    os.utime(write(rrun.cwd / "old"), (1, 1))
    (rrun.cwd / "d/link").symlink_to(outside)
    os.utime(rrun.cwd / "d/file", (2, 2))
    rrun(agent, "--send=.", "sh", "-c", "mv a .env; mv d e; rm old")
    assert contents(rrun.cwd) == {"a": "settings", "d": None, "d/link": f"-> {outside}",
                                  "e": None, "e/file": "x"}


def rename_sent_folder(rrun, agent, before="true"):
    """Renames d to e in one system call, and checks that the caller gets all of that or none."""
    old = contents(rrun.cwd)
    new = {"e" + name[1:]: text for name, text in old.items()}
    run = rrun(agent, "--scratch=1M", "--send=.", "sh", "-c", f'{before}; "$0" rename=d:e',
               program("attempt"), code=None)
    assert contents(rrun.cwd) == (new if run.out == "rename=d:e ok\n" else old), run.err
    return run


@pytest.mark.scratch_in_memory
def test_a_rename_that_runs_out_of_room_loses_nothing(rrun, agent):
    fill(rrun.cwd, {"d/a": "first", "d/b": "second"})
    runs = []
    while not (rrun.cwd / "e").exists():
        assert len(runs) < 40, runs[-1].out
        runs.append(rename_sent_folder(
            rrun, agent, f"(cd /rrun/home; seq 2000 | xargs touch; rm -f $(seq {len(runs)})) 2>&-"))
    faults = [run for run in runs if run.code == 125]
    assert faults and all("could not finish renaming" in run.err and not run.out for run in faults)
    assert "EXDEV" in runs[0].out


@pytest.mark.parametrize("depth, result", [(63, "ok"), (64, "EXDEV")])
def test_a_rename_of_a_deep_folder_loses_nothing(rrun, agent, depth, result):
    fill(rrun.cwd, {"d/a": "first", "d/" + "m/" * depth + "file": "deep", "d/z": "last"})
    assert rename_sent_folder(rrun, agent).out == f"rename=d:e {result}\n"


def test_a_file_made_in_a_folder_that_is_being_renamed_moves_with_it(rrun, agent):
    """The shell acts once the copy holds a file, by when the folder has been listed."""
    fill(rrun.cwd, {f"d/{number}": "old" for number in range(1000)})
    script = """"$0" rename=d:e &
                until test -e .rrun-renaming-*/0 || test -e e; do :; done
                echo new >d/late && echo made; wait"""
    run = rrun(agent, "--send=.", "sh", "-c", script, program("attempt"))
    assert "rename=d:e ok" in run.out
    late = {"e/late": "new\n"} if "made" in run.out else {}
    assert contents(rrun.cwd) == {"e": None, **{f"e/{n}": "old" for n in range(1000)}, **late}


def test_hidden_paths_are_not_written(rrun, agent):
    before = contents(fill(rrun.cwd, {".git/config": "mine", "sub/.env": "mine", "a.key": "mine"}))
    script = "rm -rf sub; mkdir -p .git/hooks sub; " \
             "for f in .git/config .git/hooks/x sub/.env a.key; do echo theirs > $f; done"
    run = rrun(agent, "--hide", "*.key", "sh", "-c", script)
    assert contents(rrun.cwd) == before
    assert "a.key was not brought back: it is hidden" in run.err


def test_in_a_home_folder_dot_files_and_other_folders_are_safe(rrun, agent):
    fill(rrun.home, {"bin/tool": "mine"})
    script = "mkdir bin new; for f in .profile bin/tool new/file out; do echo theirs > $f; done"
    rrun(agent, "sh", "-c", script, cwd=rrun.home)
    assert not (rrun.home / ".profile").exists()
    assert (rrun.home / "bin/tool").read_text() == "mine"
    assert (rrun.home / "out").read_text() == (rrun.home / "new/file").read_text() == "theirs\n"


def test_a_link_out_of_the_workspace_is_not_planted(rrun, agent, outside):
    run = rrun(agent, "sh", "-c", f"ln -s {outside} out; ln -s /bin/sh shell; ln -s . here; "
                                  "ln -s here/.. up")
    assert sorted(os.listdir(rrun.cwd)) == ["here", "shell"]
    assert "leads out of the workspace" in run.err


def test_a_file_that_cannot_be_put_back_is_rruns_failure(rrun, plain_agent, outside):
    (rrun.cwd / "out").symlink_to(outside)
    source = write(rrun.cwd / "source", "x")
    run = rrun(plain_agent, "sh", "-c", "mkdir out; mv $0 out; echo y >> other", source, code=125)
    assert source.read_text() == "x"
    assert f"cannot bring back {rrun.cwd}/out" in run.err
    assert not os.listdir(outside) and (rrun.cwd / "other").read_text() == "y\n"


def test_a_suite_leaves_written_files_with_its_results(rrun, agent):
    write(rrun.cwd / "data", "old\n")
    write(rrun.cwd / "tests.txt", "sh -c 'echo new > $0; echo 1 > out' data\ntrue\n")
    before = contents(rrun.cwd)
    rrun.test(agent, "tests.txt")
    assert contents(rrun.cwd) == before
    [out] = rrun.home.rglob("out")
    assert str(out).endswith(f"{rrun.cwd}/out")
    assert contents(out.parent) == {"data": "new\n", "out": "1\n"}


@pytest.mark.needs("ctest")
@pytest.mark.parametrize("fuse", [True, False])
def test_a_test_starts_from_what_earlier_ones_wrote(rrun, agent, plain_agent, fuse):
    fill(rrun.cwd, {"stale/file": "x", "kept": "kept\n"})
    shutil.copy("/bin/cat", rrun.cwd / "tool")
    setup = "rm -r $0; mkdir -p db/.git; echo 1 > db/a; cp $1 built"
    tests = {"first": ["sh", "-c", setup, "stale", "tool"],
             "second": ["sh", "-c", "echo 2 >> db/a; test -d db/.git && ! ls -d stale"],
             "third": [f"{rrun.cwd}/built", "db/a", "kept"]}
    write(rrun.cwd / "CTestTestfile.cmake", "".join(
        f"add_test({name} {' '.join(map(json.dumps, words))})\n" for name, words in tests.items()
    ) + """set_tests_properties(second PROPERTIES DEPENDS first)
           set_tests_properties(third PROPERTIES DEPENDS second)""")
    run = rrun.test(agent if fuse else plain_agent, ".")
    assert open(run.by_test["third"]["stdout"]).read() == "1\n2\nkept\n"
    assert (rrun.cwd / "stale/file").exists() and not (rrun.cwd / "db").exists()


def test_a_test_cannot_forge_the_overlays_marks(rrun, agent):
    before = contents(fill(rrun.cwd, {"folder/kept": "x", "file": "y"}))
    rrun(agent, "--send=.", "/usr/bin/python3", "-S", "-c", """if True:
        import contextlib, os
        for path, name in (("folder", "opaque"), ("file", "whiteout"), ("file", "metacopy")):
            with contextlib.suppress(OSError):
                os.setxattr(path, "user.overlay." + name, b"y")""")
    assert contents(rrun.cwd) == before


def test_the_overlays_marks_on_files_here_mean_nothing(rrun, agent):
    fill(rrun.cwd, {"folder/empty": "", "folder/file": "text"})
    for path, name, value in (("folder", "opaque", b"x"), ("folder/empty", "whiteout", b"y"),
                              ("folder/file", "metacopy", b"")):
        try:
            os.setxattr(rrun.cwd / path, f"user.overlay.{name}", value)
        except OSError:
            pytest.skip("needs a file system with user attributes")
    assert rrun(agent, "--send=.", "sh", "-c", "ls folder; cat folder/*").out == "empty\nfile\ntext"


def test_a_file_that_is_left_out_keeps_what_others_would_replace(rrun, agent, tmp_path):
    write(tmp_path / "file", "old")
    run = rrun(agent, "sh", "-c", "truncate -s 2G big; rm file; mkdir file; echo >file/a; echo >b")
    assert "what it replaces is still here" in run.err
    assert (tmp_path / "file").read_text() == "old" and (tmp_path / "b").exists()
