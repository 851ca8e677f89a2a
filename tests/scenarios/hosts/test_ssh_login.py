"""Logging in: keys, ssh-agent, the SSH config, and the choice of client."""
import contextlib
import os
import shutil
import signal
import socket
import subprocess
import time

import pytest

from harness import AGENT, find_processes, linux, read_events, wait_until, write
from harness.processes import children
from servers import free_port
from sshd import USER, make_key

ONCE = "--keep=0"
# Of "sesame", by 'openssl passwd -5 -salt rrun'.
SESAME = "$5$rrun$S/1UbVSTJAI4At45V9RLZ4/xbgFx769f5rH.aD7prL6"


@pytest.fixture
def ssh_agent(rrun):
    """Gives a function that adds a key to the user's new ssh-agent."""
    path = rrun.env["SSH_AUTH_SOCK"] = str(rrun.home / "agent.socket")
    rrun.start_tool("ssh-agent", "-D", "-a", path)
    wait_until(lambda: os.path.exists(path), "ssh-agent")
    return lambda key: rrun.tool("ssh-add", key)


def test_a_program_runs_as_it_would_here(rrun, sshd, client, tmp_path):
    script = write(tmp_path / "show", "#!/bin/sh\ncat; echo \"$1\" >&2; exit 3\n")
    script.chmod(0o755)
    run = rrun(*sshd.options(client), "./show", "it's $WORD", input=b"\0\xff\r\n~.", code=3)
    assert (run.stdout, run.stderr) == (b"\0\xff\r\n~.", b"it's $WORD\n")


def test_100_mb_flow_both_ways_across_new_key_exchanges(rrun, start_sshd, client, tmp_path):
    server = start_sshd(config="RekeyLimit 16M", has_agent=True)
    with open(tmp_path / "in", "wb") as data:
        for _ in range(100):
            data.write(os.urandom(1000 * 1000))
    with open(tmp_path / "in") as source, open(tmp_path / "out", "w") as sink:
        rrun(*server.options(client), "--discard", "cat", stdin=source, stdout=sink)
    rrun.tool("cmp", "in", "out")
    for name in ("in", "out"):
        (tmp_path / name).unlink()


def test_nothing_is_dropped_when_rrun_stalls_after_key_exchanges(rrun, start_sshd, tmp_path):
    """Four streams may have more under way than libssh2's window holds."""
    server = start_sshd(config="RekeyLimit 2M\nForceCommand rrun-agent stdio --slots=4",
                        has_agent=True)
    size = 6 << 20

    def bytes_written():
        with open(f"/proc/{call.pid}/io") as counts:
            return int(dict(line.split(":") for line in counts)["wchar"])

    write(tmp_path / "tests.txt", f"head -c {size} /dev/urandom\n")
    call = rrun.start("test", *server.options("libssh2"), ONCE, "--repeat=4", "--json=events",
                      "tests.txt")
    wait_until(lambda: bytes_written() > 2 * size, "half of the output")
    call.send_signal(signal.SIGSTOP)
    time.sleep(0.7)  # only makes the fault likelier
    call.send_signal(signal.SIGCONT)
    call.finish()
    results = read_events(tmp_path / "events", "result")
    assert [(each["attempts"], os.path.getsize(each["stdout"])) for each in results] \
        == [(1, size)] * 4
    assert server.logins == 1


def test_a_key_that_is_not_accepted_is_named(rrun, sshd, client, tmp_path):
    make_key(tmp_path / "other")
    run = rrun(*sshd.options(client, ssh_key="other"), "true", code=125)
    assert "permission denied" in run.err.lower() and "--ssh-key" in run.err


def test_a_missing_key_file_is_named(rrun, sshd):
    assert "no-key: No such file" in rrun(*sshd.options(ssh_key="no-key"), "true", code=125).err


def test_ssh_agent_holds_the_key(rrun, sshd, client, ssh_agent, tmp_path):
    sshd.authorize(make_key(tmp_path / "held", "ecdsa"))
    ssh_agent(tmp_path / "held")
    (tmp_path / "held").unlink()
    config = write(tmp_path / "config", "IdentityFile none\n")
    rrun(*sshd.options(client, ssh_key=None, ssh_config=config), "true")
    # A key that is named is the only one.
    make_key(tmp_path / "other")
    rrun(*sshd.options(client, ssh_key="other"), "true", code=125)


def alias_config(server, tmp_path, more=""):
    return write(tmp_path / "config",
                 f"Host other\n  Port 1\nhost runner-? !runner-0\n  HostName=127.0.0.1 # here\n"
                 f"  User {USER}\n  Port {server.port}\n  IdentityFile \"{server.key}\"\n"
                 f"  UserKnownHostsFile {server.known_hosts}\n{more}")


def test_the_ssh_config_names_the_host(rrun, sshd, client, tmp_path):
    config = alias_config(sshd, tmp_path, "RequestTTY force\nRemoteCommand tmux\n")
    run = rrun("-H", "runner-7", "--ssh-config", config, "--ssh-client", client, "printenv",
               "RRUN_HOST")
    assert (run.out, run.err) == ("runner-7\n", "")


def test_no_ssh_program_is_needed(rrun, sshd, tmp_path):
    options = ["-H", "runner-7", "--ssh-config", alias_config(sshd, tmp_path), ONCE]
    bare = {"PATH": str(tmp_path)}
    rrun(*options, "/bin/true", env=bare)
    assert "not on PATH" in rrun(*options, "--ssh-client=openssh", "/bin/true", env=bare,
                                 code=125).err
    alias_config(sshd, tmp_path, "Match all\n")
    assert "config:9: Match" in rrun(*options, "/bin/true", env=bare, code=125).err


def test_auto_takes_libssh2_where_it_can_serve(rrun, sshd):
    assert "logged in with libssh2" in rrun(*sshd.options(), "-v", "true").err


def test_auto_logs_in_with_an_rsa_key(rrun, sshd, tmp_path):
    sshd.authorize(make_key(tmp_path / "rsa", "rsa"))
    given_up = sshd.log.count("[preauth]")
    rrun(*sshd.options(ssh_key="rsa"), "true")
    assert sshd.log.count("[preauth]") == given_up and "ssh2: RSA" in sshd.log


def test_auto_turns_to_ssh_when_libssh2s_key_is_not_accepted(rrun, sshd, tmp_path):
    sshd.authorize(make_key(tmp_path / "rsa", "rsa"))
    make_key(tmp_path / "other")
    config = write(tmp_path / "config", f"IdentityFile {tmp_path}/rsa\n")
    rrun(*sshd.options(ssh_key="other", ssh_config=config), "true")


def test_a_proxy_command_named_false_is_still_a_proxy(rrun, sshd, tmp_path):
    config = alias_config(sshd, tmp_path, "Host runner-1\n  ProxyCommand false\n")
    logins = sshd.logins
    rrun("-H", "runner-1", "--ssh-config", config, "true", code=125)
    assert sshd.logins == logins


def test_auto_leaves_a_jump_host_to_ssh(rrun, sshd, tmp_path):
    config = alias_config(sshd, tmp_path, "Host runner-7\n  ProxyJump runner-1\n")
    options, logins = ["-H", "runner-7", "--ssh-config", config], sshd.logins
    assert "turning to the system's ssh" in rrun(*options, "-v", "true").err
    assert sshd.logins == logins + 2
    assert "ProxyJump" in rrun(*options, "--ssh-client=libssh2", "true", code=125).err


def test_auto_leaves_certificates_to_ssh(rrun, start_sshd, tmp_path):
    server = start_sshd(has_agent=True)
    make_key(tmp_path / "mine")
    server.authorize(f"cert-authority {make_key(tmp_path / 'ca')}")
    rrun.tool("ssh-keygen", "-s", "ca", "-I", "mine", "-n", USER, "mine.pub")
    rrun(*server.options(ssh_key="mine"), "true")
    assert "CERT" in server.log
    assert "certificate" in rrun(*server.options("libssh2", ssh_key="mine"), "true", code=125).err


def test_a_passphrase_is_asked_once_and_not_shown(rrun, sshd, client, tmp_path):
    sshd.authorize(make_key(tmp_path / "locked", passphrase="open sesame"))
    options = sshd.options(client, ssh_key="locked")
    rrun(*options, "true", code=125)
    terminal = rrun.terminal(*options, "echo", "inside")
    for answer in ("mistyped", "open sesame"):
        terminal.expect("Enter passphrase")
        terminal.type(f"{answer}\n")
    text = terminal.finish()
    assert "inside" in text and "sesame" not in text
    assert terminal.modes() == terminal.first_modes
    rrun(*options, "true")


def test_ctrl_c_at_a_question_gives_the_terminal_back(rrun, sshd, client, tmp_path):
    sshd.authorize(make_key(tmp_path / "locked", passphrase="open sesame"))
    terminal = rrun.terminal(*sshd.options(client, ssh_key="locked"), "true")
    terminal.expect("Enter passphrase")
    terminal.type("\x03")
    terminal.finish(-2)
    wait_until(lambda: terminal.modes() == terminal.first_modes, "echo to be back on")


def test_an_answer_never_goes_to_a_program_on_another_host(rrun, sshd, tmp_path):
    sshd.authorize(make_key(tmp_path / "locked", passphrase="open sesame"))
    other = f"exec:until test -e go; do sleep 0.01; done; echo up >&2; exec {AGENT} stdio"
    terminal = rrun.terminal(*sshd.options(ssh_key="locked"), "-H", other, "-v", "sh", "-c",
                             "echo RUNNING | tr A-Z a-z; read line; echo got $line")
    terminal.expect("Enter passphrase")
    write(tmp_path / "go", "")
    terminal.expect("stdio: up")
    terminal.type("open sesame\n")
    terminal.expect("running\r\n")
    terminal.type("input\n")
    assert "got input" in terminal.finish()


def test_a_lost_connection_ends_the_call_and_the_test(rrun, start_sshd, client):
    server = start_sshd(has_agent=True)
    call = rrun.start(*server.options(client), "sh", "-c", "echo running; exec sleep 4715")
    call.expect("running")
    for session in children(server.process.pid):
        for pid in [*children(session), session]:
            with contextlib.suppress(ProcessLookupError):  # it went with its child
                os.kill(pid, signal.SIGKILL)
    assert "lost" in call.finish(125).err
    wait_until(lambda: not find_processes("4715"), "the test to die")


def test_a_suite_is_sharded_over_ssh(rrun, sshd, client, tmp_path):
    write(tmp_path / "tests.txt", "true\nfalse\nsh -c 'kill -SEGV $$'\n")
    run = rrun.test(*sshd.options(client), "tests.txt", code=1)
    assert sorted(run.statuses.values()) == ["crash", "fail", "pass"]


def test_a_password_is_asked_for(rrun, start_sshd, client, tmp_path):
    server = start_sshd(config="PasswordAuthentication yes", has_agent=True)
    server.set_account(password_hash=SESAME)
    make_key(tmp_path / "other")
    terminal = rrun.terminal(*server.options(client, ssh_key="other"), "true")
    terminal.expect("password: ")
    terminal.type("sesame\n")
    assert "sesame" not in terminal.finish()


@pytest.fixture
def start_pam_sshd(start_sshd):
    """It has a PAM folder of its own, wants "sesame", and keeps each answer in its user's home."""
    def enter(server):
        check = write(server.folder / "check", f"""#!/bin/sh
answer=$(/usr/bin/tr -d '\\0')
echo "<$answer>" >>{server.home}/answers
test "$answer" = sesame || {{ echo That was wrong.; exit 1; }}
""")
        check.chmod(0o755)
        write(server.folder / "pam/sshd",
              f"auth requisite pam_exec.so expose_authtok stdout quiet {check}\n"
              + "".join(f"{step} required pam_permit.so\n"
                        for step in ("auth", "account", "session")))
        linux.bind(server.folder / "pam", "/etc/pam.d")

    return lambda methods: start_sshd(
        config=f"UsePAM yes\nKbdInteractiveAuthentication yes\nAuthenticationMethods {methods}",
        prepare=enter, has_agent=True)


@pytest.mark.parametrize("client, methods", [("libssh2", "keyboard-interactive"),
                                             ("openssh", "keyboard-interactive"),
                                             ("libssh2", "publickey,keyboard-interactive"),
                                             ("auto", "publickey,keyboard-interactive")])
def test_the_servers_own_questions_are_asked(rrun, start_pam_sshd, client, methods):
    server = start_pam_sshd(methods)
    terminal = rrun.terminal(*server.options(client), "echo", "inside")
    for answer in ("mistyped", "sesame"):
        terminal.expect(f"({USER}@127.0.0.1) Password: ")
        terminal.type(f"{answer}\n")
    text = terminal.finish()
    assert "inside" in text and "sesame" not in text
    assert "That was wrong." in text or client != "libssh2"
    assert (server.home / "answers").read_text() == "<mistyped>\n<sesame>\n"


@pytest.mark.parametrize("key, code", [("\x03", -signal.SIGINT), ("\x04", 125)])
def test_a_question_that_is_dropped_is_no_failed_try(rrun, start_pam_sshd, client, key, code):
    server = start_pam_sshd("keyboard-interactive")
    terminal = rrun.terminal(*server.options(client), "true")
    terminal.expect("Password: ")
    terminal.type(key)
    terminal.finish(code)
    wait_until(lambda: not children(server.process.pid), "the login to end")
    assert not (server.home / "answers").exists()


def test_a_server_that_wants_no_proof(rrun, start_sshd, client):
    server = start_sshd(config="PasswordAuthentication yes\nPermitEmptyPasswords yes\n"
                               "PubkeyAuthentication no", has_agent=True)
    server.set_account(password_hash="")
    rrun.terminal(*server.options(client), ONCE, "true").finish()


def test_no_passphrase_is_asked_for_once_the_server_has_hung_up(rrun, start_sshd, tmp_path):
    server = start_sshd(config="MaxAuthTries 1")
    make_key(tmp_path / "other")
    make_key(tmp_path / "locked", passphrase="open sesame")
    config = write(tmp_path / "config", f"IdentityFile {tmp_path}/locked\n")
    options = server.options("libssh2", ssh_key="other", ssh_config=config)
    assert "Too many authentication failures" in rrun.terminal(*options, "true").finish(125)


def test_libssh2_takes_a_weak_cipher_only_if_the_config_names_it(rrun, start_sshd, tmp_path):
    server = start_sshd(config="Ciphers aes128-cbc", has_agent=True)
    bare = {"PATH": str(tmp_path)}
    assert "key exchange failed" in rrun(*server.options(), "/bin/true", env=bare, code=125).err
    server.ssh_config.write_text("Ciphers +aes128-cbc\n")
    rrun(*server.options(), "/bin/true", env=bare)


def test_ssh_gets_its_socket_from_rrun_unless_the_config_needs_a_shell(rrun, sshd, tmp_path):
    def run(config, shell):
        options = sshd.options(ssh_key="mine", ssh_config=write(tmp_path / "config", config))
        call = rrun.start(*options, ONCE, "sh", "-c", "echo running; cat", env={"SHELL": shell},
                          stdin=subprocess.PIPE)
        call.expect("running")
        is_offered = bool(find_processes("-oProxyUseFdpass=yes", call.pid))
        call.finish(input=b"")
        return is_offered

    make_key(tmp_path / "mine")
    sshd.authorize(f"cert-authority {make_key(tmp_path / 'ca')}")
    rrun.tool("ssh-keygen", "-s", "ca", "-I", "mine", "-n", USER, "mine.pub")
    assert run("", "/bin/false")
    assert not run("Match exec true\n", "/bin/sh")


def test_a_server_that_turns_logins_away_is_tried_again(rrun, start_sshd, client):
    server = start_sshd(config="MaxStartups 1", has_agent=True)
    with socket.create_connection(("127.0.0.1", server.port)) as pending:
        assert pending.recv(4) == b"SSH-"
        call = rrun.start(*server.options(client), "true")
        wait_until(lambda: "drop connection" in server.log, "a dropped login")
    call.finish()


def test_a_closed_port_and_a_silent_one_are_told_apart(rrun, sshd, client):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        options = sshd.options(client, host=f"127.0.0.1:{silent.getsockname()[1]}")
        run = rrun(*options, "--connect-timeout=0.2", "true", code=125)
        assert "answer" in run.err and "refused" not in run.err
    assert "Connection refused" in rrun(*options, "true", code=125).err


def test_a_key_whose_forced_command_is_the_agent(rrun, start_sshd, lab, tmp_path):
    server = start_sshd(has_agent=True)
    shutil.copy(lab.agent_program, server.folder / "agent")
    key = make_key(tmp_path / "only")
    server.authorize(f'restrict,command="{server.folder}/agent stdio" {key}')
    assert rrun(*server.options(ssh_key="only"), "echo", "hello").out == "hello\n"


def test_a_closed_port_is_named_when_rrun_connects_for_ssh(rrun, sshd, tmp_path):
    config = write(tmp_path / "config", "PubkeyAuthentication no\n")
    run = rrun(*sshd.options(host=f"127.0.0.1:{free_port()}", ssh_config=config), "true", code=125)
    assert "Connection refused" in run.err and "proxy" not in run.err
