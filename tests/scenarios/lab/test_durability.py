"""What must outlast a power cut is synced, as strace shows. A damaged store is never empty."""
import re
import shutil
import signal

import pytest

from harness import wait_until, write

STRACE = ["strace", "-f", "-y", "-e", "trace=fsync,fdatasync,sync,syncfs,rename,mkdir"]
traces = [pytest.mark.needs("strace"), pytest.mark.unsanitized("LeakSanitizer cannot be traced")]


def traced(test):
    for mark in traces:
        test = mark(test)
    return test


def check_durable(trace, path):
    """Its bytes are synced before it gets its name, and the name after that."""
    path, folder = re.escape(str(path)), re.escape(str(path.parent))
    assert re.search(rf'fsync\(\d+<({path}\.\w+)>.*rename\("\1", "{path}".*fsync\(\d+<{folder}>',
                     trace, re.S), trace


@pytest.fixture
def trace(rrun):
    def run(*arguments):
        rrun.tool(*STRACE, "-o", rrun.home / "trace", *rrun.command(*arguments))
        return (rrun.home / "trace").read_text()
    return run


@pytest.fixture
def own_lab(rrun, start_agent, tmp_path):
    """A runner of the CA in ./ca, whose users are in ./ann.pem, an admin, and ./bob.pem."""
    rrun("pki", "init", "ca")
    rrun("pki", "issue", "ca", "--user=ann", "--admin", "-o", "ann.pem")
    rrun("pki", "issue", "ca", "--user=bob", "-o", "bob.pem")
    rrun("pki", "issue", "ca", "--host=127.0.0.1", "-o", "runner.pem")
    return start_agent(identity=tmp_path / "runner.pem", devices=["gpu0"])


def as_user(name):
    return ["--identity", f"{name}.pem", "--keep=0"]


@traced
def test_keys_revocations_and_consent_are_synced(trace, rrun, tmp_path):
    ca = tmp_path / "new/ca"
    made = trace("pki", "init", ca)
    check_durable(made, ca / "ca.pem")
    assert f"<{ca.parent}>" in made and f"<{tmp_path}>" in made
    issued = trace("pki", "issue", ca, "--user=ann", "-o", tmp_path / "ann.pem")
    check_durable(issued, tmp_path / "ann.pem")
    check_durable(issued, next(ca.glob("issued/*")))
    check_durable(trace("pki", "revoke", ca, "ann"), ca / "revoked.pem")
    write(tmp_path / "rrun.conf", "[defaults]\nnet = yes\n")
    check_durable(trace("trust"), next(rrun.home.glob(".local/state/rrun/trusted-1/*")))


@traced
def test_a_daemon_syncs_holds_and_revocations_off_its_loop_and_no_cache(own_lab, rrun, tmp_path):
    log = tmp_path / "trace"
    tracer = rrun.start_tool(*STRACE, "-b", "execve", "-o", log, "-p", str(own_lab.pid))
    tracer.expect("attached", "stderr")
    write(tmp_path / "data", "new to the cache")
    rrun(own_lab, *as_user("bob"), "cat", "data")
    rrun("drain", own_lab, *as_user("ann"), "--reason=fan")
    rrun("pki", "revoke", "ca", "bob", own_lab, *as_user("ann"))
    tracer.send_signal(signal.SIGINT)
    tracer.finish(None)
    check_durable(log.read_text(), own_lab.state / "holds")
    check_durable(log.read_text(), own_lab.state / "revoked.pem")
    threads = re.findall(r"(?m)^(\d+) +\w*sync\w*\(", log.read_text())
    assert len(threads) == 4 and str(own_lab.pid) not in threads


@traced
def test_a_call_that_writes_nothing_syncs_nothing(trace, agent):
    assert not re.search(r"sync\w*\(", trace(agent, "--keep=0", "true"))


def refusal_to_start(runner):
    with pytest.raises(AssertionError, match="did not start") as failure:
        runner.start()
    runner.kill()
    return str(failure.value).splitlines()[-2]


def test_damaged_holds_are_named(own_lab, rrun):
    rrun("drain", own_lab, *as_user("ann"), "--reason=fan")
    own_lab.stop()
    holds = own_lab.state / "holds"
    whole = holds.read_bytes()
    for damaged in (b"", bytes(len(whole)), *(whole[:whole.index(word)]
                                              for word in (b"boot", b"[drained", b"until"))):
        holds.write_bytes(damaged)
        assert str(holds) in refusal_to_start(own_lab), damaged
    holds.write_bytes(whole)
    assert "fan" in rrun(own_lab.start(), *as_user("bob"), "true", code=125).err


def with_a_wrong_signature(pem):
    lines = pem.splitlines(keepends=True)
    lines[-3] = lines[-3][:-3] + ("A" if lines[-3][-3] != "A" else "B") + lines[-3][-2:]
    return "".join(lines)


@pytest.mark.parametrize("damage", [lambda pem: "", with_a_wrong_signature],
                         ids=["empty", "altered"])
def test_a_damaged_revocation_list_is_named(own_lab, rrun, tmp_path, damage):
    revoke = ["pki", "revoke", "ca", "bob", own_lab, *as_user("ann")]
    rrun(*revoke)
    kept = own_lab.state / "revoked.pem"
    kept.write_text(damage(kept.read_text()))
    assert str(kept) in rrun(*revoke, code=1).err
    own_lab.stop()
    assert f"{kept}: " in refusal_to_start(own_lab)
    shutil.copy(kept, tmp_path / "ca")
    said = rrun("pki", "issue", "ca", "--host=127.0.0.1", "-o", "runner.pem", code=125).err
    assert "ca/revoked.pem" in said and "damaged" in said


def test_a_runner_that_is_set_up_by_hand_knows_what_was_revoked(own_lab, rrun, tmp_path):
    rrun("pki", "revoke", "ca", "bob")
    rrun("pki", "issue", "ca", "--host=127.0.0.1", "-o", "runner.pem")
    own_lab.identity.write_bytes((tmp_path / "runner.pem").read_bytes())
    own_lab.signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in own_lab.log)
    assert "revoked" in rrun(own_lab, *as_user("bob"), "true", code=125).err
    own_lab.stop()
    assert "revoked" in rrun(own_lab.start(), *as_user("bob"), "true", code=125).err
    rrun(own_lab, *as_user("ann"), "true")


def test_lists_from_two_copies_of_a_ca_add_up(own_lab, rrun, tmp_path):
    for name in ("cy", "cy", "di"):
        rrun("pki", "issue", "ca", "--user", name, "-o", f"{name}.pem")
    shutil.copytree(tmp_path / "ca", tmp_path / "copy")
    shutil.copytree(tmp_path / "ca", tmp_path / "third")
    for folder, name in (("ca", "bob"), ("copy", "cy"), ("third", "di")):
        rrun("pki", "revoke", folder, name, own_lab, *as_user("ann"))
    for _ in range(2):
        for name in ("bob", "cy", "di"):
            assert "revoked" in rrun(own_lab, *as_user(name), "true", code=125).err
        own_lab.stop()
        own_lab.start()


def test_a_hosts_own_identity_yields_to_every_stronger_source(agent, lab, rrun, tmp_path):
    write(rrun.home / ".config/rrun/rrun.conf",
          f"[defaults]\nidentity = {lab.user('di')}\n"
          f"[host gpu]\naddress = {agent.url}\nidentity = {lab.admin()}\n")

    def user(*options, **env):
        said = rrun("-v", "-H", "gpu", *options, "true", env=env).err
        job = re.search(r"as job (\w+)", said)[1]
        return wait_until(lambda: re.search(rf"{job}: (\w+) runs ", agent.log))[1]

    assert user() == "admin"
    assert user(RRUN_IDENTITY=lab.user("bob")) == "bob"
    assert user("--identity", lab.user("cy"), RRUN_IDENTITY=lab.user("bob")) == "cy"
    write(tmp_path / "ci.conf", f"[defaults]\nidentity = {lab.user('ci')}\n")
    assert user("--config=ci.conf") == "ci"
