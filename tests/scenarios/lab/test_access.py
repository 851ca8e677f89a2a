"""Certificates, revocation, the door for the host's own users, and strangers."""
import contextlib
import os
import random
import resource
import shutil
import signal
import socket
import ssl
import time
from pathlib import Path

import pytest
from harness import wait_until, write


@pytest.fixture
def issue(rrun, tmp_path):
    """Issues from a CA of the scenario's own, which is tmp_path/ca."""
    rrun("pki", "init", "ca")

    def run(name, *options):
        rrun("pki", "issue", "ca", *(options or ("--user", name)), "-o", f"{name}.pem")
        return tmp_path / f"{name}.pem"
    return run


@pytest.fixture
def own_runner(start_agent, issue):
    return start_agent(identity=issue("runner", "--host", "runner.example.org", "127.0.0.1"))


def refusal(rrun, url, identity):
    return rrun("-H", url, "--identity", identity, "--keep", 0, "true", code=125).err


def test_no_certificate_is_refused(agent, lab):
    context = ssl.create_default_context(cafile=lab.user())
    with socket.create_connection((agent.address, agent.port)) as plain, \
            context.wrap_socket(plain, server_hostname="localhost") as stream, \
            pytest.raises(ssl.SSLError, match="certificate required"):
        stream.recv(1)
    wait_until(lambda: "the client has no certificate" in agent.log)


def test_another_labs_certificate_is_refused(agent, lab, rrun, issue, tmp_path):
    stranger = issue("mallory")
    assert "the runner's certificate is from another CA" in refusal(rrun, agent.url, stranger)
    mark = "-----BEGIN CERTIFICATE-----"
    write(tmp_path / "mixed.pem", stranger.read_text().rpartition(mark)[0] + mark
          + lab.user().read_text().rpartition(mark)[2])
    assert "mixed.pem: its certificate is from another CA" in refusal(rrun, agent.url, "mixed.pem")
    wait_until(lambda: "the client's certificate is from another CA" in agent.log)


def test_an_expired_certificate_is_refused(agent, lab, rrun):
    expired = lab.issue("late", "--user", "late", "--valid", "1ms")
    assert "late.pem: its certificate has expired" in refusal(rrun, agent.url, expired)
    wait_until(lambda: "the client's certificate has expired" in agent.log)


def test_a_runner_does_not_start_with_an_unfit_identity(start_agent, lab):
    with pytest.raises(AssertionError, match="has expired"):
        start_agent(identity=lab.issue("old", "--host", "localhost", "--valid", "1ms"))
    with pytest.raises(AssertionError, match="is not a runner's identity"):
        start_agent(identity=lab.user())


def test_a_wrong_host_name_is_refused(own_runner, rrun, issue):
    assert "is not for the name localhost" in refusal(
        rrun, f"tls://localhost:{own_runner.port}", issue("alice"))


def test_neither_a_runner_nor_the_ca_can_be_a_client(agent, lab, rrun):
    assert "its certificate is not a user's" in refusal(rrun, agent.url, lab.runner())
    assert "its certificate is not a user's" in refusal(rrun, agent.url, lab.ca / "ca.pem")


@pytest.mark.parametrize("words, code, cause", [
    ("init ca", 125, "holds a CA already"),
    ("issue nowhere --user ann -o new.pem", 125, "rrun pki init nowhere"),
    ("issue ca --user ann -o ca/ca.pem", 125, "name another file"),
    ("issue ca --user ann/OU=admin -o new.pem", 125, "cannot be a user's name"),
    ("issue ca --host tls://a:1 -o new.pem", 125, "neither a host name nor an address"),
    ("issue ca --host *.lab -o new.pem", 125, "would match no name"),
    ("issue ca --host a --admin -o new.pem", 2, "only a user"),
    ("issue ca --user ann", 2, "with -o"),
    ("revoke ca ann", 125, "has issued nothing to 'ann'"),
])
def test_pki_refuses_without_damage(rrun, issue, tmp_path, words, code, cause):
    before = (tmp_path / "ca/ca.pem").read_bytes()
    assert cause in rrun("pki", *words.split(), code=code).err
    assert (tmp_path / "ca/ca.pem").read_bytes() == before and not (tmp_path / "new.pem").exists()


@pytest.mark.needs("openssl")
def test_openssl_agrees_with_what_is_issued_and_revoked(rrun, issue):
    ann, bob = issue("ann"), issue("bob")
    assert ann.stat().st_mode & 0o777 == 0o600
    rrun("pki", "revoke", "ca", "bob")
    verify = "openssl verify -x509_strict -purpose sslclient -CAfile ca/ca.pem -crl_check"
    rrun.tool(*verify.split(), "-CRLfile", "ca/revoked.pem", ann)
    assert "revoked" in rrun.tool(*verify.split(), "-CRLfile", "ca/revoked.pem", bob, code=2).err


def test_revoking_ends_a_users_work_at_once_and_for_good(own_runner, rrun, issue, connect):
    ann, bob = issue("ann"), issue("bob")
    bobs_job = connect(own_runner, identity=bob).start().until("RUNNING")
    anns_job = connect(own_runner, identity=ann).start().until("RUNNING")
    rrun("pki", "revoke", "ca", "bob", own_runner, "--identity", ann, "--keep", 0)
    with pytest.raises(ConnectionError, match="your certificate has been revoked"):
        bobs_job.ending()
    anns_job.finish()
    own_runner.stop()
    assert "its certificate has been revoked" in refusal(rrun, own_runner.start().url, bob)
    rrun(own_runner, "--identity", issue("bob"), "true")


def test_the_newest_list_beside_the_identity_counts(own_runner, rrun, issue, connect, tmp_path):
    ann, bob = issue("ann"), issue("bob")
    rrun("pki", "revoke", "ca", "ann")
    older = (tmp_path / "ca/revoked.pem").read_bytes()
    assert "No runner has been told" in rrun("pki", "revoke", "ca", "bob").out
    job = connect(own_runner, identity=bob).start().until("RUNNING")
    shutil.copy(tmp_path / "ca/revoked.pem", own_runner.folder)
    with pytest.raises(ConnectionError, match="revoked"):
        job.ending()
    (own_runner.folder / "revoked.pem").write_bytes(older)
    assert all("has been revoked" in refusal(rrun, own_runner.url, each) for each in (ann, bob))


def test_a_handshake_that_is_held_open_does_not_outlast_revocation(own_runner, rrun, issue):
    ann, bob = issue("ann"), issue("bob")
    context = ssl.create_default_context(cafile=bob)
    context.load_cert_chain(bob)
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = context.wrap_bio(incoming, outgoing, server_hostname="127.0.0.1")
    with socket.create_connection((own_runner.address, own_runner.port)) as plain:
        while True:
            try:
                client.do_handshake()
                break
            except ssl.SSLWantReadError:
                plain.sendall(outgoing.read())
                incoming.write(plain.recv(65536))
        last_flight = outgoing.read()
        plain.sendall(last_flight[:-1])
        rrun("pki", "revoke", "ca", "bob", own_runner, "--identity", ann, "--keep", 0)
        plain.sendall(last_flight[-1:])
        incoming.write(plain.recv(65536))
        assert client.read() == b""
    assert "the client's certificate has been revoked" in own_runner.log


def test_no_session_can_be_resumed_and_no_older_tls_is_spoken(agent, lab):
    context = ssl.create_default_context(cafile=lab.user())
    context.load_cert_chain(lab.user())

    def connect():
        plain = socket.create_connection((agent.address, agent.port))
        return context.wrap_socket(plain, server_hostname="localhost")
    with connect() as stream:
        assert stream.recv(1) and not stream.session.has_ticket
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with pytest.raises(ssl.SSLError, match="protocol version"):
        connect()


def test_a_new_ca_ends_the_connections_of_the_old(own_runner, issue, connect, lab):
    job = connect(own_runner, identity=issue("ann")).start().until("RUNNING")
    own_runner.identity.write_bytes(lab.runner().read_bytes())
    own_runner.signal(signal.SIGHUP)
    with pytest.raises(ConnectionError, match="a CA that the runner no longer uses"):
        job.ending()


def test_a_record_that_cannot_be_read_stops_a_revocation(rrun, issue, tmp_path):
    issue("ann")
    (tmp_path / "ca/issued/00.pem").symlink_to("gone")
    assert "00.pem: No such file" in rrun("pki", "revoke", "ca", "ann", code=125).err


def test_another_labs_list_is_refused(agent, rrun, issue):
    issue("alice")
    assert "from another CA" in rrun("pki", "revoke", "ca", "alice", agent, code=1).err


def test_a_revoked_runner_is_refused_until_it_is_renewed(own_runner, rrun, issue, tmp_path):
    ann = issue("ann")
    rrun("pki", "revoke", "ca", "127.0.0.1")
    shutil.copy(tmp_path / "ca/revoked.pem", ann.parent)
    assert "the runner's certificate has been revoked" in refusal(rrun, own_runner.url, ann)
    own_runner.identity.write_bytes(issue("runner", "--host", "127.0.0.1").read_bytes())
    own_runner.signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in own_runner.log)
    rrun(own_runner, "--identity", ann, "true")


def test_expiry_is_warned_of(start_agent, lab, rrun):
    runner = start_agent(identity=lab.issue("brief", "--host", "127.0.0.1", "--valid", "9d"))
    visitor = lab.issue("visitor", "--user", "visitor", "--valid", "9d")
    said = rrun(runner, "--identity", visitor, "true").err
    assert "your certificate expires on" in said and "the runner's certificate expires on" in said
    assert "this runner's certificate expires on" in runner.log


def test_the_log_says_who_ran_what(agent, connect):
    connect(agent, "bob").start("usm/copy\nrrun-agent: forged").finish()
    assert ": bob runs usm/copy rrun-agent: forged\n" in agent.log
    assert " ended: " in agent.log


@pytest.mark.root
def test_a_stdio_agent_relays_to_the_daemon_as_its_unix_user(start_agent, lab, rrun, ask):
    door = lab.new_folder("door-")
    door.chmod(0o777)
    runner = start_agent(devices=["gpu0"], socket=door / "socket", admins="uid-61002")

    def login(uid):
        return ("-H", f"exec:setpriv --reuid {uid} --regid {uid} --clear-groups "
                      f"{lab.agent_program} stdio --socket {door}/socket", "--keep", 0)

    data = os.urandom(5_000_000)
    assert rrun(*login(61001), "cat", input=data).stdout == data
    wait_until(lambda: "uid-61001 runs" in runner.log and " on gpu0" in runner.log)
    rrun("reserve", *login(61001), "--for", "1m")
    assert ask("hosts", runner).host["by"] == "uid-61001"
    assert "only an admin" in rrun("drain", *login(61001), "--reason", "fan", code=1).err
    rrun("release", *login(61002))
    assert "drained by root" in rrun("drain", *login(0), "--reason", "fan").out


def test_idle_and_garbage_connections_keep_nobody_out(start_agent, rrun, connect):
    runner, noise = start_agent(), random.Random(1)
    running = connect(runner).start().until("RUNNING")
    first_descriptors = len(os.listdir(f"/proc/{runner.pid}/fd"))
    openings = [b"", b"\x16\x03\x01\x3f\xff\x01", b"GET / HTTP/1.1\r\n\r\n", noise.randbytes(3000)]
    with contextlib.ExitStack() as stack:
        for opening in openings * 50 + openings[:2] * 350:
            stranger = stack.enter_context(socket.create_connection((runner.address, runner.port)))
            stranger.send(opening)
        assert rrun(runner, "--keep", 0, "echo", "in").out == "in\n"
        assert len(os.listdir(f"/proc/{runner.pid}/fd")) < first_descriptors + 550
    wait_until(lambda: len(os.listdir(f"/proc/{runner.pid}/fd")) < first_descriptors + 10)
    running.finish()
    assert runner.log.count("refused") < 100


def test_nor_do_they_on_the_local_socket_of_an_agent_with_few_descriptors(start_agent, lab, rrun,
                                                                          connect):
    door = lab.new_folder("door-")
    door.chmod(0o777)
    runner = start_agent(socket=door / "socket", prepare=lambda agent: resource.setrlimit(
        resource.RLIMIT_NOFILE, (256, 256)))
    running = connect(runner).start().until("RUNNING")
    openings = [b"", b"\x02\x00\xff", b"\x02\x00\xff\xff" + bytes(20), b"GET / HTTP/1.1\r\n\r\n"]
    with contextlib.ExitStack() as stack:
        for opening in openings * 150:
            stranger = stack.enter_context(socket.socket(socket.AF_UNIX))
            stranger.connect(str(door / "socket"))
            stranger.send(opening)
        for host in (runner,), ("-H", f"exec:{lab.agent_program} stdio --socket {door}/socket"):
            assert rrun(*host, "--keep", 0, "echo", "in").out == "in\n"
    running.finish()


def test_an_idle_agent_sleeps(start_agent, rrun):
    runner = start_agent(devices=["gpu0"], metrics="127.0.0.1:0")
    rrun(runner, "--keep", 0, "true")

    def wakeups():
        return [line for line in Path(f"/proc/{runner.pid}/status").read_text().splitlines()
                if "ctxt_switches" in line]

    def has_slept():
        before = wakeups()
        time.sleep(1.1)  # nothing to wait for: the absence of events is the point
        return wakeups() == before
    wait_until(has_slept, "a second without a wake-up", timeout=15)


def test_a_kept_agent_makes_way_for_a_daemon(start_agent, lab, rrun):
    door = lab.new_folder("door-")
    door.chmod(0o777)
    login = ("-H", f"exec:{lab.agent_program} stdio --socket {door}/socket")
    rrun(*login, "true")
    runner = start_agent(socket=door / "socket")
    rrun(*login, "true")
    wait_until(lambda: " runs " in runner.log)
