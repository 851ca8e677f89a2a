"""Shell lines give the same output and status with rrun in place of $run as with nothing there."""
import shlex

import pytest

from harness import write

LINES = r"""
    $run env -C sub pwd
    $run env -C sub ../show a
    $run env -S './show a b'
    $run env A=1 env -u A sh -c 'echo ${A-unset}'
    $run env -u A A=2 printenv A
    $run env -i A=1 /usr/bin/env
    $run env -- A=1 printenv A
    $run env 'A B=1' printenv 'A B'
    $run env PATH=$PWD show a
    $run env -i ./show a
    $run env -i echo a
    $run env LD_LIBRARY_PATH= printenv LD_LIBRARY_PATH
    $run env --bad-option true 2>/dev/null
    $run timeout 60 ./show a
    $run timeout -k 1 0.1 sleep 600 2>/dev/null
    $run timeout --preserve-status -s KILL 60 env A=1 printenv A
    $run timeout --help | head -1
    $run nice -n 3 nice
    $run nice -3 env A=1 nice
    $run nohup ./show a
    $run setsid -w ./show a
    $run stdbuf -oL ./show a
    $run ./no-shebang a
    $run ./link a
    $run sub/../show a
    $run ./show "$(printf 'caf\351')"
    $run "$(printf './caf\351 x')"
    $run ./via-env a
    PATH=.:$PATH $run link a
    cd linked-sub && $run sh -c 'pwd -P'
    umask 027; $run sh -c umask
    ulimit -s 4096; ulimit -Sn 100; $run sh -c 'ulimit -s; ulimit -n'
    $run sh -c 'grep -E "^Sig(Blk|Ign)" /proc/self/status'
    $run ls /proc/self/fd
    $run sh -c 'test -t 0 || test -t 1 || test -t 2'
    $run sh -c 'echo a > /dev/stdout; echo b > /dev/stderr; echo c > /dev/fd/1' 2>&1 | cat
    echo a | $run cat /dev/stdin
    $run cat /dev/stdin < lines
    while read line; do $run echo $line; done < lines
    { $run sh -c 'read line; echo got $line'; cat; } < lines
    { echo a; $run echo b; echo c; } > out; cat out
    $run sh -c 'echo a; echo b >&2' > out 2> errors; cat out errors
    $run sh -c 'exec >&-; read line; echo $line >&2' <<< a
    $run yes | $run head -1
    $run seq 100000 | $run tac | tail -1
    $run sh -c '(sleep 0.2; echo late) & echo early; wait'
    $run stat -c '%a %Y %s' lines
    $run getent hosts localhost > /dev/null
    $run mktemp > /dev/null
    """


@pytest.fixture
def workspace(tmp_path):
    write(tmp_path / "show", '#!/bin/sh\necho "${0##*/}" "$@"\n')
    write(tmp_path / "caf\udce9 x", "#!/bin/sh\necho ran\n")
    write(tmp_path / "via-env", "#!/usr/bin/env -S sh -e\necho $1\n")
    write(tmp_path / "no-shebang", "echo $1\n", 0o755)
    write(tmp_path / "lines", "one\ntwo\nthree\n")
    (tmp_path / "sub").mkdir()
    (tmp_path / "link").symlink_to("show")
    (tmp_path / "linked-sub").symlink_to("sub")
    (tmp_path / "rrun.conf").touch()


@pytest.mark.parametrize("line", [line.strip() for line in LINES.strip().splitlines()])
def test_the_line_gives_what_it_gives_bare(rrun, agent, workspace, line):
    bare, ours = (rrun.tool("bash", "-c", line.replace("$run", shlex.join(launcher)), code=None)
                  for launcher in ([], rrun.command(agent)))
    assert (ours.code, ours.stdout, ours.stderr) == (bare.code, bare.stdout, bare.stderr)
