"""A test that reads many files from afar does not pay round trips for each."""
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from file_tools import fill, is_cached, unique

from harness import AGENT, wait_until, write

pytestmark = pytest.mark.usefixtures("needs_fuse")

NEED, LOOKUP = "18", "19"


class FarRunner:
    def __init__(self, lab):
        folder = lab.new_folder("far-")
        self.state, self.report = folder / "state", folder / "frames"
        self.options = ["--keep=0", "-H", "exec:" + shlex.join(map(str, [
            sys.executable, "-B", Path(__file__).with_name("far_link.py"), 10, self.report,
            AGENT, "stdio", "--state", self.state]))]

    def count(self, frame_type):
        return self.report.read_text().split().count(frame_type)


@pytest.fixture
def far(lab):
    return FarRunner(lab)


def test_many_files_cost_few_questions(rrun, new_user, far):
    fill(rrun.cwd, {f"data/{n % 20}/{n}.txt": unique() for n in range(400)})
    command = ["sh", "-c", "cat data/*/*; find data -printf '%p %y %m %T@\\n' | sort"]
    expected = rrun.tool(*command).out
    for user, needs in ((rrun, 400), (new_user(), 0)):
        assert user(*far.options, *command, cwd=rrun.cwd).out == expected
        assert far.count(LOOKUP) <= 45 and far.count(NEED) == needs
    assert rrun(*far.options, *command).out == expected
    assert far.count(LOOKUP) <= 2


def hold_after_guesses(rrun, far, files, script, *options):
    """Runs a test that reads the first five files of data/, until the last one there has come."""
    files = {**{f"data/{n}.txt": unique() for n in range(5)}, **files, "data/zz.txt": unique()}
    fill(rrun.cwd, {name: text for name, text in files.items() if not (rrun.cwd / name).exists()})
    call = rrun.start(*far.options, *options, "sh", "-c",
                      f"cat data/?.txt >/dev/null; echo ready; read line; {script}",
                      stdin=subprocess.PIPE)
    call.expect("ready\n")
    wait_until(lambda: is_cached(far, files["data/zz.txt"]), "the guesses")
    return call


def test_only_small_files_like_those_that_were_read_are_guessed(rrun, far, lab):
    stay = {f"data/{name}": unique() for name in (
        ".env", ".token.txt", "hidden.txt", "private.txt", "server.key", "sub/other.txt")}
    stay |= {"data/identity.txt": lab.user().read_text(), "data/large.txt": unique() * 20000}
    write(rrun.cwd / "data/private.txt", stay["data/private.txt"]).chmod(0o600)
    call = hold_after_guesses(rrun, far, stay, "true", "--hide=hidden.txt")
    call.finish(0, b"\n")
    assert far.count(NEED) == 6
    assert [name for name in stay if is_cached(far, stay[name])] == []


def test_a_guess_is_neither_recorded_nor_remembered(rrun, far, plain_agent):
    call = hold_after_guesses(rrun, far, {}, "false")
    call.finish(1, b"\n")
    guessed = (rrun.cwd / "data/zz.txt").read_text()
    assert len(list(far.state.glob("records/files/*.used"))) == 5
    rrun(plain_agent, *call.args[-3:], input="\n", code=1)
    assert is_cached(plain_agent, (rrun.cwd / "data/0.txt").read_text())
    assert not is_cached(plain_agent, guessed)


def test_a_guess_that_was_evicted_is_fetched_as_it_is_then(rrun, far):
    call = hold_after_guesses(rrun, far, {"data/later.txt": "old\n"}, "cat data/later.txt")
    wait_until(lambda: is_cached(far, "old\n"), "the guess")
    for path in (far.state / "objects").iterdir():
        if path.exists() and path.read_text() == "old\n":
            path.unlink()
    write(rrun.cwd / "data/later.txt", "new and longer\n")
    assert call.finish(0, b"\n").out == "ready\nnew and longer\n"


def test_guessed_folders_hide_the_same_and_warn_of_nothing(rrun, far, outside):
    fill(rrun.cwd, {**{f"d/{n}/file": "x" for n in range(10)}, "d/z/.ssh/id": "", "d/z/a.key": "",
                    "d/z/deep/shown": "", "d/secrets/one": "", "d/y/libze_intel_gpu.so.1": ""})
    (rrun.cwd / "d/z/out").symlink_to(write(outside / "file").parent)
    run = rrun(*far.options, "--hide=*.key", "--hide=secrets", "sh", "-c",
               "ls d/[0-9] >/dev/null; find d/z | sort; ls d/secrets d/z/out/ 2>/dev/null; true")
    assert (run.out.split(), run.err) == (["d/z", "d/z/deep", "d/z/deep/shown", "d/z/out"], "")
