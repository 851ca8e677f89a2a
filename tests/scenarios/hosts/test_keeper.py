"""Connections that stay open between calls."""
import os
import shutil
import signal
import stat
import subprocess

import pytest

from harness import AGENT, RRUN, descendants, find_processes, is_alive, wait_until, write
from sshd import make_key


def keepers(rrun):
    return [int(line.split("\t")[0]) for line in rrun("keeper", "list").out.splitlines()]


def await_end(pid):
    wait_until(lambda: not is_alive(pid), f"process {pid} to end")


def start_holder(rrun, *options, **more):
    """A call whose program runs until its stdin is closed."""
    call = rrun.start(*options, "sh", "-c", "echo running; cat", "holder", stdin=subprocess.PIPE,
                      **more)
    call.expect("running")
    return call


def test_64_calls_share_one_login_per_host(rrun, start_sshd):
    servers = [start_sshd(has_agent=True), start_sshd(has_agent=True)]
    servers[1].authorize((servers[0].folder / "id.pub").read_text())
    with open(servers[0].known_hosts, "a") as known:
        known.write(servers[1].known_hosts.read_text())
    options = [*servers[0].options(), "-H", servers[1].address]
    calls = [rrun.start(*options, "sh", "-c", f"echo {n} $RRUN_HOST") for n in range(64)]
    answers = [call.finish().out.split() for call in calls]
    assert [int(number) for number, _ in answers] == list(range(64))
    assert {host for _, host in answers} == {server.address for server in servers}
    assert [server.logins for server in servers] == [1, 1]


def test_a_keeper_is_private_and_holds_nothing_of_its_caller(rrun, agent):
    outer, inner = os.pipe()
    call = start_holder(rrun, agent, pass_fds=[inner])
    [keeper] = keepers(rrun)
    assert keeper not in descendants(call.pid)
    call.finish(input=b"")
    os.close(inner)
    assert os.read(outer, 1) == b""
    os.close(outer)
    assert os.readlink(f"/proc/{keeper}/cwd") == "/"
    [folder] = (rrun.home / "run").glob("rrun-keepers-*")
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_a_folder_that_others_can_enter_is_not_used(rrun, tmp_path):
    folder = tmp_path / f"home/keepers-{os.geteuid()}"
    folder.mkdir(parents=True)
    folder.chmod(0o777)
    assert "will not be kept" in rrun("--home=home", "-v", "true").err
    assert not list(folder.iterdir())


def test_a_keeper_ends_when_idle_but_not_under_a_call(rrun, agent):
    call = start_holder(rrun, agent, "--keep=0.05")
    [keeper] = keepers(rrun)
    rrun(agent, "--keep=0.05", "sleep", "0.2")
    assert keepers(rrun) == [keeper]
    call.finish(input=b"")
    await_end(keeper)
    assert not list(rrun.home.glob("run/rrun-keepers-*/*"))


def test_keep_0_keeps_nothing(rrun, agent):
    rrun(agent, "true", env={"RRUN_KEEP": "0"})
    assert not keepers(rrun)


def test_stop_lets_running_calls_finish(rrun, agent):
    call = start_holder(rrun, agent)
    [keeper] = keepers(rrun)
    rrun("keeper", "stop")
    assert not keepers(rrun)
    assert call.finish(input=b"still here").out.endswith("still here")
    await_end(keeper)


def test_a_killed_keeper_fails_its_calls_and_is_replaced(rrun, agent):
    call = start_holder(rrun, agent)
    [keeper] = keepers(rrun)
    os.kill(keeper, signal.SIGKILL)
    assert call.wait() == 125
    assert "keeper" in call.finish(125).err
    wait_until(lambda: not find_processes("holder"), "the test to die")
    rrun(agent, "true")
    assert len(keepers(rrun)) == 1


def test_a_frozen_keeper_is_replaced(rrun, agent):
    options = [agent, "--link-timeout=1"]
    rrun(*options, "true")
    [frozen] = keepers(rrun)
    os.kill(frozen, signal.SIGSTOP)
    rrun(*options, "true")
    [second] = keepers(rrun)
    os.kill(frozen, signal.SIGCONT)
    os.kill(frozen, signal.SIGTERM)
    await_end(frozen)
    assert keepers(rrun) == [second]


def test_a_killed_caller_takes_only_its_own_test_along(rrun, agent):
    other = start_holder(rrun, agent)
    call = rrun.start(agent, "sh", "-c", "echo running; exec sleep 4712")
    call.expect("running")
    wait_until(lambda: find_processes("4712", agent.pid), "sleep")
    call.kill()
    wait_until(lambda: not find_processes("4712", agent.pid), "the test to die")
    assert other.finish(input=b"unharmed").out.endswith("unharmed")


def test_a_caller_that_does_not_read_holds_up_nobody(rrun, agent):
    stuck = rrun.start(agent, "yes")
    stuck.expect("y\n")
    assert rrun(agent, "head", "-c", "5000000", "/dev/zero").stdout == bytes(5000000)


def test_a_restarted_agent_is_reached_again(rrun, start_agent):
    runner = start_agent()
    rrun(runner, "true")
    runner.kill()
    runner.start()
    rrun(runner, "true")


def test_another_build_of_rrun_has_its_own_keeper(rrun, agent, tmp_path):
    rrun(agent, "true")
    rrun.tool(shutil.copy(RRUN, tmp_path), *rrun.command(agent, "true")[1:])
    assert len(keepers(rrun)) == 2


def test_other_credentials_never_get_the_connection(rrun, sshd, tmp_path):
    rrun(*sshd.options(), "true")
    make_key(tmp_path / "other")
    rrun(*sshd.options(ssh_key="other"), "true", code=125)
    rrun(*sshd.options(known_hosts=write(tmp_path / "empty", "")), "true", code=125)
    rrun(*sshd.options(host=sshd.address.replace("tester", "root")), "true", code=125)


@pytest.mark.parametrize("changed", ["key", "known", "included"])
def test_a_change_to_a_file_that_the_login_used_counts(rrun, sshd, changed, tmp_path):
    shutil.copy(sshd.key, tmp_path / "key")
    shutil.copy(sshd.known_hosts, tmp_path / "known")
    write(tmp_path / "included", f"IdentityFile {tmp_path}/key\nIdentitiesOnly yes\n"
                                 f"UserKnownHostsFile {tmp_path}/known\n")
    config = write(tmp_path / "config", f"BatchMode yes\nUserKnownHostsFile {tmp_path}/known\n"
                                        f"Include {tmp_path}/incl*\n")
    options = sshd.options(ssh_key=None, known_hosts=None, ssh_config=config)
    rrun(*options, "true")
    (tmp_path / changed).write_text("IdentityFile none\nIdentityAgent none\n")
    rrun(*options, "true", code=125)


def test_a_variable_that_the_ssh_config_uses_counts(rrun, sshd, tmp_path):
    config = write(tmp_path / "config", "IdentityFile ${KEY}\n")
    options = sshd.options(ssh_key=None, ssh_config=config)
    rrun(*options, "true", env={"KEY": sshd.key})
    rrun(*options, "true", env={"KEY": "/no/key"}, code=125)


def test_a_replaced_identity_counts(rrun, agent, lab, tmp_path):
    shutil.copy(lab.user(), tmp_path / "me.pem")
    rrun(agent, "--identity", "me.pem", "true")
    shutil.copy(lab.runner(), tmp_path / "me.pem")
    assert "not a user's" in rrun(agent, "--identity", "me.pem", "true", code=125).err


def test_a_runner_that_has_been_revoked_gets_no_more_calls(rrun, start_agent, tmp_path):
    rrun("pki", "init", "ca")
    rrun("pki", "issue", "ca", "--host", "127.0.0.1", "-o", "runner.pem")
    rrun("pki", "issue", "ca", "--user", "ann", "-o", "ann.pem")
    call = [start_agent(identity=tmp_path / "runner.pem"), "--identity", "ann.pem", "true"]
    rrun(*call)
    rrun("pki", "revoke", "ca", "127.0.0.1")
    shutil.copy(tmp_path / "ca/revoked.pem", tmp_path)
    assert "revoked" in rrun(*call, code=125).err


def test_a_kept_agent_whose_cache_is_removed_is_replaced(rrun, tmp_path):
    write(tmp_path / "test", "#!/bin/sh\necho ran\n").chmod(0o755)
    rrun("./test")
    wait_until(lambda: shutil.rmtree(rrun.home / ".cache", ignore_errors=True)
               or not (rrun.home / ".cache").exists(), "the cache to be gone")
    assert rrun("./test").out == "ran\n"


@pytest.mark.root
def test_a_caller_without_a_network_does_not_borrow_one(rrun, agent):
    rrun(agent, "true")
    rrun.tool("unshare", "--net", *rrun.command(agent, "true"), code=125)


def test_a_command_is_shared_only_with_the_variables_that_could_steer_it(rrun):
    options = ["-H", f"exec:{AGENT} stdio"]
    for env, count in (({}, 1), ({"ONEAPI_DEVICE_SELECTOR": "opencl:*"}, 1),
                       ({"DOCKER_HOST": "other"}, 2)):
        rrun(*options, "true", env=env)
        assert len(keepers(rrun)) == count
