"""Descriptors above stderr travel if an argument names them, and are named if they were missed."""
import shlex

import pytest

from harness import write


def bash(rrun, agent, line, code=0):
    launcher = shlex.join(rrun.command(agent)) if agent else ""
    return rrun.tool("bash", "-c", line.replace("$run", launcher), code=code)


@pytest.mark.parametrize("line", [
    "$run cat <(echo hi)",
    "$run cat <(true)",
    "$run cmp -s <(seq 100000) <(seq 100001)",
    "$run grep --file=<(echo two) lines",
    "$run bash <(echo echo hi)",
    "$run cat /proc/self/fd/3 /dev/fd/3 3< lines",
    "$run cp lines >(tac); wait $!",
    "$run dd status=none if=<(echo hi) of=>(rev); wait $!",
    "$run cp lines /dev/fd/3 3> copy; cat copy",
    "$run sh -c 'exec 3< lines; cat /dev/fd/3' 3< /dev/null",
    "$run false 3< lines",
])
def test_a_named_descriptor_gives_what_it_gives_bare(rrun, agent, tmp_path, line):
    write(tmp_path / "lines", "one\ntwo\n")
    bare, ours = (bash(rrun, runner, line, None) for runner in (None, agent))
    assert (ours.code, ours.stdout, ours.stderr) == (bare.code, bare.stdout, bare.stderr)


def test_the_temporary_file_is_gone_afterwards(rrun, agent):
    name = bash(rrun, agent, "$run ls <(echo hi)").out.strip()
    rrun.tool("test", "-e", name, code=1)


def test_one_that_is_open_both_ways_is_refused(rrun, agent):
    assert "both reading and writing" in bash(rrun, agent, "$run cat /dev/fd/3 3<> file", 125).err


@pytest.mark.parametrize("script", ["cat /dev/fd/7", "echo a >&7"])
def test_one_that_was_missed_is_named_only_on_a_failure(rrun, agent, script):
    failed = bash(rrun, agent, f"$run bash -c '{script}' 7<> file 8< file", 1)
    assert "rrun: the program did not get descriptor 7," in failed.err
    assert "rrun:" not in bash(rrun, agent, f"$run bash -c '{script}; true' 7<> file").err
    assert "rrun:" not in bash(rrun, agent, f"$run bash -c '{script}' 77<> file", 1).err
