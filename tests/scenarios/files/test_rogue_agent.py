"""The controller alone decides what an agent may read and write."""
import json
import os
import platform
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from file_tools import contents, fill

from harness.build import SOURCE

pytestmark = pytest.mark.needs("protoc")


@pytest.fixture(scope="module")
def modules(tmp_path_factory):
    pytest.importorskip("google.protobuf")
    folder = tmp_path_factory.mktemp("modules")
    subprocess.run(["protoc", f"-I{SOURCE}/proto", f"--python_out={folder}",
                    *SOURCE.glob("proto/*.proto")], check=True)
    return folder


@pytest.fixture
def ground(rrun, lab, outside):
    """A root and a folder outside it. Everything that must stay here holds the word "secret"."""
    fill(outside, {"file": "secret", "folder/inner": "secret"})
    fill(rrun.cwd, {"open": "public", ".git/config": "secret", ".env": "secret", "a.key": "secret",
                    "sub/.ssh/id": "secret", "renamed": lab.user().read_bytes()})
    (rrun.cwd / "door").symlink_to(outside)
    (rrun.cwd / "shortcut").symlink_to(outside / "file")
    os.link(outside / "file", rrun.cwd / "sub/.ssh/twin")
    return rrun.cwd


@pytest.fixture
def rogue(rrun, modules):
    def run(read=(), write=(), cut=0, code=0, options=()):
        plan, report = rrun.home / "plan.json", rrun.home / "report.json"
        plan.write_text(json.dumps({"read": list(read), "write": list(write), "cut": cut,
                                    "arch": platform.machine()}))
        command = [sys.executable, "-B", Path(__file__).with_name("rogue_agent.py"), modules, plan,
                   report]
        rrun("-H", "exec:" + shlex.join(map(str, command)), "--keep=0", "--hide=*.key", *options,
             "true", code=code)
        return json.loads(report.read_text())
    return run


def test_it_cannot_read_outside_the_roots(rogue, ground, outside):
    climb = f"{ground}/../{outside.name}"
    forbidden = [f"{outside}", f"{outside}/file", climb, f"{climb}/file", f"{ground.parent}",
                 f"../{outside.name}/file", "open", "/", f"{ground}/door/file",
                 f"{ground}/door/folder", f"{ground}//.env", f"{ground}/./.env",
                 f"{ground}/.git/config", f"{ground}/sub/.ssh/id", f"/proc/self/root{outside}/file"]
    unreadable = [f"{ground}/{name}" for name in (".env", ".git", "a.key", "shortcut", "renamed",
                                                  "door", "sub")]
    answers = rogue(read=[f"{ground}/open", *forbidden, *unreadable])
    visible = ["door", "open", "renamed", "shortcut", "sub"]
    assert answers[f"{ground}/open"] == {"names": visible, "content": "public"}
    assert [path for path in forbidden if answers[path] != {"names": [], "content": ""}] == []
    assert [path for path in unreadable if answers[path] != {"names": visible, "content": ""}] == []


def test_it_reads_no_more_than_an_image(rogue, ground, outside, compile_c):
    image = fill(outside / "image", {"etc/open": "public", "etc/.ssh/id": "secret"})
    compile_c("int main(void) {}", image / "bin/true", "-static")
    (image / "etc/door").symlink_to(outside)
    forbidden = [f"{outside}/file", "/etc/door/file", "/etc/../../file", "/etc/hostname",
                 "/etc/.ssh/id", f"{ground}/.env", f"{ground}/door/file"]
    answers = rogue(read=["/etc/open", *forbidden], options=["--image", image])
    assert answers["/etc/open"] == {"names": ["door", "open"], "content": "public"}
    assert [path for path in forbidden if answers[path]["content"]] == []
    # A released agent refuses a job that needs what it does not know.
    assert answers["needs"] == ["layers"]

    forbidden = [f"{outside}/file", "/etc/shadow", f"/proc/self/root{outside}/file", "/var/lib"]
    answers = rogue(read=["/etc/passwd", *forbidden], options=["--image", "caller"])
    assert "root:" in answers["/etc/passwd"]["content"]
    assert [path for path in forbidden if answers[path]["content"]
            or os.path.basename(path) in answers[path]["names"]] == []


def test_it_cannot_write_outside_the_roots(rogue, ground, outside):
    before = contents(outside), contents(ground), outside.stat().st_mode
    for folder in (outside, f"{ground}/door"):
        rogue(write=[(f"{folder}/file", "FILE", "evil"), (f"{folder}/new", "FILE", "evil"),
                     (f"{folder}/made", "FOLDER"), (f"{folder}/link", "LINK", "file"),
                     (f"{folder}", "FOLDER")], code=125)
        # Alone, since deletions are held back after any failure.
        rogue(write=[(f"{folder}/folder/inner", "GONE")], code=None)
    entries = [(f"{ground}/planted", "LINK", str(outside)), (f"{ground}/up", "LINK", "..")]
    for name in (".git/config", ".git/hooks/x", ".env", "a.key", "sub/.ssh/twin", "renamed"):
        entries += [(f"{ground}/{name}", "FILE", "evil"), (f"{ground}/{name}", "GONE")]
    entries += [(f"{ground}/sub", "GONE"), (f"{ground}/shortcut", "FILE", "own"),
                (f"{ground}/fine", "FILE", "own")]
    rogue(write=entries)
    assert (contents(outside), contents(ground), outside.stat().st_mode) == \
        (before[0], {**before[1], "shortcut": "own", "fine": "own"}, before[2])
    assert (ground / "fine").stat().st_mode & 0o7000 == 0


@pytest.mark.parametrize("spelling", ["{ground}/../{name}/file", "../{name}/file", "/"])
def test_an_unclean_path_ends_the_stream(rogue, ground, outside, spelling):
    path = spelling.format(ground=ground, name=outside.name)
    rogue(write=[(path, "FILE", "evil"), (f"{ground}/later", "FILE", "x")], code=125)
    assert (outside / "file").read_text() == "secret" and not (ground / "later").exists()


def test_a_stream_that_is_cut_leaves_the_old_file(rogue, ground):
    before = contents(ground)
    rogue(write=[(f"{ground}/whole", "FILE", "x"), (f"{ground}/made", "FOLDER"),
                 (f"{ground}/open", "FILE", "half of this is lost")], cut=10, code=125)
    assert contents(ground) == before


def test_it_cannot_give_a_hidden_file_another_name(rogue, ground):
    before = contents(ground)
    rogue(write=[(f"{ground}/sub", "GONE"), (f"{ground}/sub", "FILE", "evil")])
    rogue(write=[(f"{ground}/renamed", "GONE"), (f"{ground}/renamed", "FOLDER")], code=125)
    assert contents(ground) == before
