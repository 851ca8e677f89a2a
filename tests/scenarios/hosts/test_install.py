"""rrun install. No systemd runs here, so stand-ins record what it would be told."""
import os
import re
import shutil
from pathlib import Path

import pytest

from harness import is_alive, linux, write
from servers import free_port

INSTALLED = f".local/share/rrun/runner/{os.uname().nodename}"


def daemon(server):
    return int((server.home / INSTALLED / "pid").read_text())


def install(rrun, server, *more, **options):
    return rrun("install", *server.options(host=None), *more, server.address, **options)


def test_a_login_becomes_a_runner_and_can_be_upgraded(rrun, start_sshd):
    runner = start_sshd()
    config = write(rrun.home / ".config/rrun/rrun.conf", "[defaults]\ntimeout = 1m")
    options = ["--name=gpu-7", f"--port={free_port()}"]
    assert "after a reboot" in install(rrun, runner, *options).err
    first, text, logins = daemon(runner), config.read_text(), runner.logins
    assert rrun("-H", "gpu-7", "printenv", "RRUN_HOST").out == "gpu-7\n"
    assert runner.logins == logins
    assert (runner.home / INSTALLED / "identity.pem").stat().st_mode & 0o077 == 0

    with open(runner.home / INSTALLED / "agent.conf", "a") as settings:
        settings.write("[env]\nKEPT = yes\n")
    install(rrun, runner, "--name=gpu-7")
    assert not is_alive(first) and config.read_text() == text
    assert rrun("-H", "gpu-7", "printenv", "KEPT").out == "yes\n"


def test_ssh_relays_to_the_installed_daemon(rrun, start_sshd):
    runner = start_sshd(has_agent=True)
    install(rrun, runner, "--name=gpu-7", f"--port={free_port()}")
    rrun("drain", "-H", "gpu-7", "--reason", "new fan")
    assert "new fan" in rrun(*runner.options(), "true", code=125).err


def test_a_labs_own_ca_is_used(rrun, start_sshd, lab):
    runner = start_sshd(has_agent=True)
    options = ["--identity", lab.user(), f"--port={free_port()}"]
    assert "--pki" in install(rrun, runner, *options, code=125).err
    rrun("pki", "init", "other")
    assert "another CA" in install(rrun, runner, *options, "--pki=other", code=125).err
    assert runner.logins == 0
    install(rrun, runner, *options, "--pki", lab.ca)
    rrun("-H", "127.0.0.1", "--identity", lab.user("bob"), "true")


def test_the_revocation_list_goes_along_and_never_back(rrun, start_sshd, tmp_path):
    runner = start_sshd(has_agent=True)
    rrun("pki", "init", "ca")
    for name in ("bob", "cy"):
        rrun("pki", "issue", "ca", "--user", name, "-o", f"{name}.pem")
    shutil.copytree(tmp_path / "ca", tmp_path / "stale")
    options = ["--name=gpu-7", f"--port={free_port()}"]

    def refusal(name):
        return rrun("-H", "gpu-7", "true", env={"RRUN_IDENTITY": f"{name}.pem"}, code=None).err

    rrun("pki", "revoke", "ca", "bob")
    install(rrun, runner, *options, "--pki=ca")
    assert "has been revoked" in refusal("bob") and not refusal("cy")
    rrun("pki", "revoke", "ca", "cy")
    for folder in ("ca", "stale"):
        install(rrun, runner, *options, "--pki", folder)
        assert "has been revoked" in refusal("bob") and "has been revoked" in refusal("cy")


def test_a_failure_leaves_the_config_alone(rrun, start_sshd):
    runner = start_sshd(has_agent=True)
    run = install(rrun, runner, f"--port={runner.port}", code=125)
    assert "Address already in use" in run.err
    assert not (rrun.home / ".config/rrun/rrun.conf").exists()


def test_a_name_that_is_taken_is_refused(rrun, sshd):
    write(rrun.home / ".config/rrun/rrun.conf", "[host gpu-7]\naddress = me@elsewhere\n")
    assert "rrun.conf:1" in install(rrun, sshd, "--name=gpu-7", code=2).err
    assert "not an SSH login" in rrun("install", "local", code=2).err


def with_systemd(server, loginctl=""):
    """What root could write to is the user's, and systemctl starts what the unit says."""
    passwd = os.open("/etc/passwd", os.O_PATH)
    for folder in ("/etc", "/usr/local/bin", "/run", "/var/lib"):
        linux.mount_tmpfs(folder, f"uid={server.uid}")
    linux.bind(f"/proc/self/fd/{passwd}", "/etc/passwd")
    for folder in ("/etc/systemd/system", "/run/systemd/system"):
        os.makedirs(folder)
        os.chown(folder, server.uid, -1)
    start = f"""case "$*" in *restart*)
        unit=$(cat /etc/systemd/system/*.service ~/.config/systemd/user/*.service 2>/dev/null)
        mkdir -p ~/{INSTALLED}; cd ~/{INSTALLED}
        eval "setsid $(echo "$unit" | sed -n "s/%H/$(uname -n)/; s/^ExecStart=//p") \\
            >log 2>&1 &"
        until grep -qs '^listening on' log; do kill -0 $! || exit; sleep 0.02; done;; esac"""
    for name, text in (("sudo", 'shift; exec "$@"'), ("systemd-sysusers", "cat >/dev/null"),
                       ("chown", ""), ("loginctl", loginctl),
                       ("journalctl", f"cat ~/{INSTALLED}/log"),
                       ("systemctl", start)):
        write(Path("/usr/local/bin") / name,
              f'#!/bin/sh\necho {name} "$@" >>~/told\n{text}\n').chmod(0o755)


@pytest.mark.parametrize("options, told", [
    ([], ["enable-linger tester", "systemctl --user -q enable rrun-agent"]),
    (["--system"], ["sudo -n", "systemd-sysusers", "chown rrun", "--system -q enable rrun-agent"]),
], ids=["user", "system"])
def test_systemd_gets_a_unit_that_starts_the_agent(rrun, start_sshd, options, told):
    server = start_sshd(prepare=with_systemd)
    install(rrun, server, *options, "--name=gpu-7", f"--port={free_port()}")
    rrun("-H", "gpu-7", "/bin/true")
    assert all(words in (server.home / "told").read_text() for words in told)


def test_a_user_service_asks_only_for_what_a_user_can_have(rrun, start_sshd):
    server = start_sshd(prepare=with_systemd)
    install(rrun, server, "--name=gpu-7", f"--port={free_port()}")
    unit = (server.home / ".config/systemd/user/rrun-agent.service").read_text()
    assert "\nDelegate=yes\n" in unit
    assert not re.findall(r"(?m)^(User|\w*Groups?|\w*Capabilit\w*|RuntimeDirectory)=", unit)


def test_a_service_that_cannot_start_says_why_and_is_stopped(rrun, start_sshd):
    server = start_sshd(prepare=with_systemd)
    assert "Address already in use" in install(rrun, server, f"--port={server.port}", code=125).err
    assert "systemctl --user stop rrun-agent" in (server.home / "told").read_text()


@pytest.mark.parametrize("lingers, said", [("yes", "your user service"), ("no", "enable-linger")])
def test_where_only_root_can_switch_lingering_on(rrun, start_sshd, lingers, said):
    loginctl = f'[ "$1" = show-user ] && echo Linger={lingers}'
    server = start_sshd(prepare=lambda server: with_systemd(server, loginctl))
    assert said in install(rrun, server, "--name=gpu-7", f"--port={free_port()}").err
