"""Getting the agent onto a host that has nothing, and is not always friendly."""
import hashlib
import os
import shutil

import pytest

from harness import AGENT, RRUN, linux, write

ONCE = "--keep=0"
MS_NOEXEC = 8


def agents_in(folder):
    return [path for path in folder.glob("bin/*") if path.suffix != ".ok"]


def test_the_agent_is_sent_once_and_again_if_it_is_damaged(rrun, start_sshd, client):
    server = start_sshd()
    for call in [rrun.start(*server.options(client), ONCE, "true") for _ in range(2)]:
        call.finish()
    [stored] = agents_in(server.home / ".cache/rrun")
    assert hashlib.sha256(AGENT.read_bytes()).hexdigest()[:16] in stored.name
    inode = stored.stat().st_ino
    rrun(*server.options(client), ONCE, "true")
    assert stored.stat().st_ino == inode
    shutil.copy(stored, server.home / "short")
    os.truncate(server.home / "short", 4096)
    os.replace(server.home / "short", stored)
    rrun(*server.options(client), ONCE, "true")
    assert stored.read_bytes() == AGENT.read_bytes()


def login_script(server, text):
    """Gives the user a login shell that runs this first."""
    shell = write(server.folder / "shell", f'#!/bin/sh\n{text}\nexec /bin/sh "$@"\n')
    shell.chmod(0o755)
    server.set_account(shell)


def stand_in(server, name, text):
    write(server.folder / "bin" / name, f"#!/bin/sh\n{text}\n").chmod(0o755)
    login_script(server, f"PATH={server.folder}/bin:$PATH")


def test_a_chatty_login_is_not_heard(rrun, start_sshd, client):
    server = start_sshd()
    login_script(server, r"seq 100000; seq 100000 >&2; printf 'Welcome\0\033[0m'")
    run = rrun(*server.options(client), "echo", "hello")
    assert (run.out, run.err) == ("hello\n", "")


def test_a_login_that_prints_blank_lines_without_end_is_given_up(rrun, start_sshd):
    server = start_sshd()
    login_script(server, "exec yes ''")
    assert "prints without end" in rrun(*server.options(), "true", code=125).err


@pytest.mark.parametrize("shell", [pytest.param(name, marks=pytest.mark.needs(name))
                                   for name in ("/bin/tcsh", "/bin/bash")])
def test_another_login_shell(rrun, start_sshd, shell):
    server = start_sshd()
    server.set_account(shell)
    assert rrun(*server.options(), "echo", "hello").out == "hello\n"


def test_a_login_that_runs_nothing_is_quoted(rrun, start_sshd, client):
    server = start_sshd()
    login_script(server, "printf 'This account is closed.'; exit 1")
    assert "This account is closed." in rrun(*server.options(client), "true", code=125).err


@pytest.mark.parametrize("flags, options", [(MS_NOEXEC, ""), (0, ",size=1m"), (1, "")],
                         ids=["noexec", "full", "read-only"])
def test_a_home_that_cannot_hold_the_agent(rrun, start_sshd, flags, options):
    server = start_sshd(prepare=lambda server: linux.mount(
        "tmpfs", server.home, "tmpfs", flags, f"uid={server.uid}{options}"))
    assert rrun(*server.options(), "echo", "hello").out == "hello\n"
    assert not agents_in(server.path(server.home / ".cache/rrun"))
    assert len(agents_in(server.path(f"/var/tmp/rrun-{server.uid}"))) == 1


@pytest.mark.root
def test_another_users_folder_is_not_trusted(rrun, start_sshd):
    server = start_sshd()
    server.home.chmod(0o500)
    planted = server.path(f"/var/tmp/rrun-{server.uid}")
    planted.mkdir()
    planted.chmod(0o777)
    rrun(*server.options(), "true")
    assert not list(planted.iterdir())


def test_an_agent_that_arrives_damaged_is_never_run(rrun, start_sshd):
    server = start_sshd()
    stand_in(server, "head", '/usr/bin/head "$@" | cat; echo more')
    run = rrun(*server.options(), "true", code=125)
    assert "did not arrive whole" in run.err and "no folder" in run.err
    assert not agents_in(server.home / ".cache/rrun")


def test_another_architecture_needs_its_own_agent(rrun, start_sshd, tmp_path):
    server = start_sshd()
    stand_in(server, "uname", "echo Linux riscv64")
    for path in (RRUN, AGENT):
        shutil.copy(path, tmp_path)
    run = rrun.tool("./rrun", *server.options(), "true", code=125)
    assert "riscv64" in run.err and f"{tmp_path}/rrun-agent-riscv64" in run.err
    os.link(tmp_path / "rrun-agent", tmp_path / "rrun-agent-riscv64")
    rrun.tool("./rrun", *server.options(), "true")


def test_a_program_of_another_architecture_is_named(rrun, sshd, compile_c):
    test = compile_c("int main(void) {}", "foreign", "-Wl,-I/lib/ld-linux-riscv64-lp64d.so.1")
    assert "for another architecture" in rrun(*sshd.options(), test, code=127).err


def test_an_installed_agent_is_used_if_it_is_of_this_version(rrun, start_sshd):
    server = start_sshd()
    stand_in(server, "rrun-agent", "echo rrun-agent 0.0.1")
    rrun(*server.options(), ONCE, "true")
    [stored] = agents_in(server.home / ".cache/rrun")
    stored.rename(server.folder / "bin/rrun-agent")
    rrun(*server.options(), ONCE, "true")
    assert not agents_in(server.home / ".cache/rrun")
