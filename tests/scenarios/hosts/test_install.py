"""rrun install and uninstall. No systemd runs here, so stand-ins record what it would be told."""
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

import own_root
from harness import SOURCE, is_alive, linux, read_events, wait_until, write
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
    start = """case "$*" in *restart*)
        unit=$(cat /etc/systemd/system/*.service ~/.config/systemd/user/*.service 2>/dev/null)
        value() { printf '%s\\n' "$unit" | sed -n "s/%H/$(uname -n)/; s/%%/%/g; s/^$1=//p"; }
        folder=$(value WorkingDirectory); cd "${folder:-/}" || exit
        eval "setsid $(value ExecStart) >~/log 2>&1 &"
        echo $! >~/service
        until grep -qs '^listening on' ~/log; do kill -0 $! || exit; sleep 0.02; done;;
        *stop* | *--now*) kill $(cat ~/service) || exit 0
        while [ -e /proc/$(cat ~/service)/cwd ]; do sleep 0.02; done;; esac"""
    for name, text in (("sudo", 'shift; exec "$@"'), ("systemd-sysusers", "cat >/dev/null"),
                       ("chown", ""), ("loginctl", loginctl),
                       ("journalctl", "cat ~/log"),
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


@pytest.mark.parametrize("addition", ["", "# by the admin"])
def test_uninstall_keeps_a_system_unit_only_if_it_was_edited(rrun, start_sshd, addition):
    server = start_sshd(prepare=with_systemd)
    install(rrun, server, "--system", "--name=gpu-7", f"--port={free_port()}")
    unit = Path(f"/proc/{server.process.pid}/root/etc/systemd/system/rrun-agent.service")
    unit.write_text(unit.read_text() + addition)
    by_name(rrun, server, "uninstall", "--system", "gpu-7")
    assert unit.exists() == bool(addition)


def test_a_user_service_asks_only_for_what_a_user_can_have(rrun, start_sshd):
    server = start_sshd(prepare=with_systemd)
    install(rrun, server, "--name=gpu-7", f"--port={free_port()}")
    unit = (server.home / ".config/systemd/user/rrun-agent.service").read_text()
    assert "\nDelegate=yes\n" in unit
    assert not re.findall(r"(?m)^(User|\w*Groups?|\w*Capabilit\w*|RuntimeDirectory)=", unit)


@pytest.mark.needs("systemd-analyze")
@pytest.mark.parametrize("name", ["a|b&c+(d) 100%n", "o'b\\n$x\"y"])
def test_a_user_service_starts_from_any_folder(rrun, start_sshd, name):
    def config(server):
        quoted = name.replace("\\", "\\\\").replace('"', '\\"')
        return f'SetEnv "XDG_DATA_HOME={server.home}/{quoted}"'

    server = start_sshd(config, prepare=with_systemd)
    install(rrun, server, "--name=gpu-7", f"--port={free_port()}")
    rrun("-H", "gpu-7", "/bin/true")
    assert (server.home / name / "rrun/runner" / os.uname().nodename / "state").is_dir()
    unit = server.home / ".config/systemd/user/rrun-agent.service"
    assert "rrun-agent" not in rrun.tool("systemd-analyze", "verify", "--man=no", unit).err


@pytest.mark.parametrize("mounted", ["/var/lib/rrun", "/var/lib/rrun/disk"])
def test_uninstall_empties_a_mount_point(rrun, start_sshd, mounted):
    def prepare(server):
        with_systemd(server)
        os.makedirs(mounted)
        os.chown("/var/lib/rrun", server.uid, -1)
        linux.mount_tmpfs(mounted, f"uid={server.uid},mode=700")
        write(Path(mounted) / "old", "cached")

    server = start_sshd(prepare=prepare)
    install(rrun, server, "--system", "--name=gpu-7", f"--port={free_port()}")
    by_name(rrun, server, "uninstall", "gpu-7")
    assert not files_in(server.path("/var/lib")) and not server.path("/etc/rrun").exists()


def test_a_service_that_cannot_start_says_why_and_is_stopped(rrun, start_sshd):
    server = start_sshd(prepare=with_systemd)
    assert "Address already in use" in install(rrun, server, f"--port={server.port}", code=125).err
    assert "systemctl --user stop rrun-agent" in (server.home / "told").read_text()


@pytest.mark.parametrize("lingers, said", [("yes", "your user service"), ("no", "enable-linger")])
def test_where_only_root_can_switch_lingering_on(rrun, start_sshd, lingers, said):
    loginctl = f'[ "$1" = show-user ] && echo Linger={lingers}'
    server = start_sshd(prepare=lambda server: with_systemd(server, loginctl))
    assert said in install(rrun, server, "--name=gpu-7", f"--port={free_port()}").err


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


def by_name(rrun, server, command, *more, **options):
    return rrun(command, *server.options(host=None), *more, **options)


def test_many_hosts_at_once_and_one_that_fails(rrun, start_sshd, tmp_path):
    servers = {name: start_sshd(has_agent=True) for name in "abc"}
    ports = {"a": free_port(), "b": servers["b"].port, "c": free_port()}
    write(tmp_path / "ssh_config", "".join(
        f"Host {name}\nHostName 127.0.0.1\nUser tester\nPort {server.port}\n"
        f"IdentityFile {server.key}\nUserKnownHostsFile {server.known_hosts}\n"
        for name, server in servers.items()))
    identity = rrun.home / ".local/state/rrun/identity.pem"
    config = write(rrun.home / ".config/rrun/rrun.conf", "[pool all]\nhosts = a, c\n" + "".join(
        f"[host {name}]\naddress = tls://127.0.0.1:{port}\nidentity = {identity}\n"
        for name, port in ports.items()))

    run = rrun("install", "--ssh-config=ssh_config", "a", "b", "c", "a", code=125)
    assert "cannot install on b" in run.err and "1 of 3 hosts failed: b" in run.err
    assert [server.logins for server in servers.values()] == [1, 1, 1]
    table = rrun("hosts", "-v", "--pool=all").out
    version = rrun("--version").out.split()[1]
    assert table.count(f"agent {version} on {os.uname().machine}") == 2

    old = [daemon(servers[name]) for name in "ac"]
    rrun("install", "--ssh-config=ssh_config", "--pool=all")
    new = [daemon(servers[name]) for name in "ac"]
    assert not any(map(is_alive, old)) and all(map(is_alive, new))
    run = rrun("uninstall", "--ssh-config=ssh_config", "--pool=all")
    assert "the pool all still names c" in run.err and not any(map(is_alive, new))
    assert re.findall(r"\[host (.)", config.read_text()) == ["b"]


def test_hosts_that_would_be_one_are_refused_before_any_login(rrun, sshd):
    logins = sshd.logins
    for words, said in (([sshd.address, "you@127.0.0.1"], "would both be the host 127.0.0.1"),
                        (["--address=127.0.0.1", sshd.address, "127.0.0.2"], "is for one host"),
                        ([], "takes SSH logins")):
        assert said in by_name(rrun, sshd, "install", *words, code=2).err
    assert sshd.logins == logins


def test_uninstall_leaves_both_sides_as_they_were(rrun, start_sshd):
    runner = start_sshd()
    config = write(rrun.home / ".config/rrun/rrun.conf", "[defaults]\ntimeout = 1m\n")
    install(rrun, runner, "--name=gpu-7", f"--port={free_port()}")
    rrun("-H", "gpu-7", "true")
    pid = daemon(runner)
    by_name(rrun, runner, "uninstall", "gpu-7")
    assert not is_alive(pid) and files_in(runner.home) == []
    assert config.read_text() == "[defaults]\ntimeout = 1m\n"
    assert "Nothing is installed" in by_name(rrun, runner, "uninstall", runner.address).out


@pytest.mark.parametrize("start, end", [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")],
                         ids=["lf", "windows", "cr"])
def test_what_people_wrote_stays(rrun, start_sshd, tmp_path, start, end):
    runner, port = start_sshd(has_agent=True), free_port()
    own = [" [ Host  gpu-7 ] # new", f"Address=tls://127.0.0.1:{port}", "# by the door",
           "  SANDBOX = full"]
    rest = ["", "[host gpu-77]", "address = local", "sandbox = full"]
    real = tmp_path / "dotfiles.conf"
    real.write_bytes((start + end.join(own + rest)).encode())
    real.chmod(0o640)
    (tmp_path / "link.conf").symlink_to(real)
    settings = write(runner.home / INSTALLED / "agent.conf")
    settings.write_bytes(b"\xef\xbb\xbf[Agent]\r\n Listen = 127.0.0.1:1\r\nallow = net\r\n")
    for path in runner.home.rglob("*"):
        os.chown(path, runner.uid, -1)

    install(rrun, runner, "--config=link.conf", "--name=gpu-7", "--sandbox=no-namespaces")
    changed = [own[0], "sandbox = no-namespaces", *own[1:3]]
    assert real.read_bytes().decode() == start + end.join(changed + rest)
    identity = rrun.home / ".local/state/rrun/identity.pem"
    for options in ([], ["--sandbox=full", "--net"]):
        rrun("--config=link.conf", "--identity", identity, "-H", "gpu-7", *options, "true")

    assert "was edited" in by_name(rrun, runner, "uninstall", "--config=link.conf", "gpu-7").err
    assert real.read_bytes().decode() == start + end.join([own[2]] + rest)
    assert real.stat().st_mode & 0o777 == 0o640
    assert files_in(runner.home) == [f"{INSTALLED}/agent.conf"]


@pytest.mark.parametrize("typed, kept", [
    ("127.0.0.1", "127.0.0.1:{}"), ("[::]", "[::]:{}"),
    ("127.0.0.1:1 # see: lab", "127.0.0.1:{} # see: lab")])
def test_an_upgrade_changes_only_the_port(rrun, start_sshd, typed, kept):
    runner, port = start_sshd(has_agent=True), free_port()
    settings = write(runner.home / INSTALLED / "agent.conf", f"[agent]\nlisten = {typed}\n")
    for path in runner.home.rglob("*"):
        os.chown(path, runner.uid, -1)
    install(rrun, runner, f"--port={port}", code=None)  # this machine may have no IPv6
    assert settings.read_text() == f"[agent]\nlisten = {kept.format(port)}\n"


def test_a_config_that_only_allows_more_counts_as_edited(rrun, start_sshd):
    runner = start_sshd(has_agent=True)
    install(rrun, runner, "--name=gpu-7", f"--port={free_port()}", "--sandbox=full")
    settings = runner.home / INSTALLED / "agent.conf"
    settings.write_text(settings.read_text().replace("\n[agent]\n", "\n[agent]\nallow = net\n"))
    assert "was edited" in by_name(rrun, runner, "uninstall", "gpu-7").err
    assert "\nallow = net\n" in settings.read_text()


def test_a_runner_that_this_login_did_not_install_stays_in_the_config(rrun, sshd):
    text = "[host gpu-7]\naddress = tls://127.0.0.1:1\n"
    config = write(rrun.home / ".config/rrun/rrun.conf", text)
    run = by_name(rrun, sshd, "uninstall", "--name=gpu-7", sshd.address, code=125)
    assert "another login" in run.err and config.read_text() == text


@pytest.mark.parametrize("known_by", ["its login", "its answer"])
def test_the_section_of_another_logins_daemon_stays(rrun, start_sshd, known_by):
    mine, other = start_sshd(has_agent=True), start_sshd(has_agent=True)
    install(rrun, other, "--config", write(rrun.cwd / "other.conf"), "--home=other",
            f"--port={free_port()}")
    install(rrun, mine, f"--port={free_port()}")
    config = rrun.home / ".config/rrun/rrun.conf"
    text, pids = config.read_text(), (daemon(mine), daemon(other))
    if known_by == "its login":
        os.kill(pids[0], signal.SIGTERM)
        wait_until(lambda: not is_alive(pids[0]), "the end of the daemon")
    else:
        shutil.rmtree(rrun.home / ".local/state/rrun/logins-1")
    assert "127.0.0.1 stays" in by_name(rrun, other, "uninstall", other.address).out
    assert not is_alive(pids[1]) and config.read_text() == text
    by_name(rrun, mine, "uninstall", mine.address)
    assert config.read_text() == ""


def test_a_stored_login_is_read(rrun, sshd, tmp_path):
    write(tmp_path / "ssh_config", f"Host box\nHostName 127.0.0.1\nPort {sshd.port}\n")
    config = write(tmp_path / "rrun.conf", "[host gpu-7]\naddress = tls://127.0.0.1:1\n")
    write(rrun.home / ".local/state/rrun/logins-1/127.0.0.1:1",
          (SOURCE / "tests/formats/login-1").read_text())
    rrun("uninstall", *sshd.options(host=None, ssh_config="ssh_config"), "gpu-7")
    assert config.read_text() == ""


def test_an_upgrade_without_the_labs_ca_is_refused(rrun, start_sshd, lab):
    runner = start_sshd(has_agent=True)
    install(rrun, runner, "--name=gpu-7", f"--port={free_port()}", "--identity", lab.user(),
            "--pki", lab.ca)
    assert "--pki" in by_name(rrun, runner, "install", "gpu-7", code=125).err
    rrun("-H", "gpu-7", "true")


@pytest.mark.parametrize("options", [[], ["--system"]], ids=["user", "system"])
def test_a_service_is_removed(rrun, start_sshd, options):
    server = start_sshd(prepare=with_systemd)
    install(rrun, server, *options, "--name=gpu-7", f"--port={free_port()}")
    pid = int((server.home / "service").read_text())
    if options:
        run = by_name(rrun, server, "uninstall", "--home=other", server.address, code=125)
        assert "--system" in run.err
    by_name(rrun, server, "uninstall", "gpu-7")
    left = [name for folder in (server.home, server.path("/etc"), server.path("/usr/local/bin"))
            for name in files_in(folder)]
    assert not is_alive(pid) and not [name for name in left if re.search("rrun-agent|pem", name)]


@pytest.mark.root
@pytest.mark.needs("setpriv")
def test_a_host_without_user_namespaces(rrun, start_sshd):
    runner = start_sshd(has_agent=True, prepare=lambda server: own_root.enter(server.folder))
    run = install(rrun, runner, "--name=gpu-7", f"--port={free_port()}")
    assert "allow = landlock" in run.err and "rrun -H gpu-7 --sandbox landlock true" in run.out
    assert "--sandbox landlock" in rrun("-H", "gpu-7", "true", code=125).err
    rrun("-H", "gpu-7", "--sandbox", "landlock", "true")
    assert "does not allow" in rrun("-H", "gpu-7", "--sandbox", "off", "true", code=125).err

    write(runner.home / INSTALLED / "agent.conf", "[agent]\nlisten = 127.0.0.1:1\n")
    assert "--sandbox landlock" in by_name(rrun, runner, "install", "gpu-7", code=125).err
    by_name(rrun, runner, "install", "--sandbox", "landlock", "gpu-7")
    rrun("-H", "gpu-7", "true")


def test_the_cas_certificates_are_listed(rrun):
    rrun("pki", "init", "ca")
    assert rrun("pki", "list", "ca").out.split() == ["NAME", "ROLE", "STATE", "UNTIL", "HOSTS"]
    for words in ("--user ops --admin", "--user bob", "--user cy --valid 1ms",
                  "--host gpu.test --host 127.0.0.1 --host ::1"):
        rrun("pki", "issue", "ca", *words.split(), "-o", "last.pem")
    rrun("pki", "revoke", "ca", "bob")
    rrun("pki", "issue", "ca", "--user", "bob", "--valid", "1000d", "-o", "last.pem")
    listed = read_events(rrun("pki", "list", "ca", "--json", "-").out, "certificate")
    assert [(each["name"], each["role"], each["state"], each["hosts"]) for each in listed] == [
        ("bob", "user", "revoked", []), ("bob", "user", "valid", []), ("cy", "user", "expired", []),
        ("gpu.test", "runner", "valid", ["gpu.test", "127.0.0.1", "::1"]),
        ("ops", "admin", "valid", [])]
    assert {f"{each['serial']}.pem" for each in listed} == set(os.listdir(rrun.cwd / "ca/issued"))
    assert re.search(r"gpu.test +runner +valid +\d{4}-.* ::1\n", rrun("pki", "list", "ca").out)
    assert "holds no CA" in rrun("pki", "list", ".", code=125).err
