"""Rows about one program: the cost of a call, and of its output."""
import shlex

from sshd import make_key

from .table import beside, take_turns, timed


def call(bed):
    """one trivial program on a kept connection, beside ssh with ControlMaster"""
    tls, ssh, peer = take_turns(
        bed.rounds(200), timed(bed.run, "rrun", *bed.tls(bed.agent().port), bed.trivial),
        timed(bed.run, "rrun", *bed.sshd.options(), bed.trivial),
        timed(bed.run, *bed.ssh_master(), "runner", "/bin/true"))
    for name, ours in (("TLS", tls), ("SSH", ssh)):
        yield beside(f"One trivial program, connection kept, over {name}", ours,
                     "ssh with ControlMaster", peer, 0.5)


def login(bed):
    """the same on a new SSH connection"""
    ours, peer = take_turns(
        bed.rounds(30), timed(bed.run, "rrun", *bed.sshd.options(), "--keep", "0", bed.trivial),
        timed(bed.run, *bed.ssh(), "runner", "true"))
    yield beside("One trivial program, new SSH connection", ours, "ssh host true", peer, 1)


def fallback(bed):
    """the same with an RSA key, which libssh2 1.10 leaves to the system's ssh"""
    bed.sshd.key = bed.folder / "rsa"
    bed.sshd.authorize(make_key(bed.sshd.key, "rsa"))
    ours, peer = take_turns(
        bed.rounds(30), timed(bed.run, "rrun", *bed.sshd.options(), "--keep", "0", bed.trivial),
        timed(bed.run, *bed.ssh(), "runner", "true"))
    yield beside("One trivial program, new SSH connection, RSA key", ours, "ssh host true", peer, 1)


def stdout(bed):
    """1 GiB of stdout, beside ssh and a pipe"""
    size_mib = bed.scaled(1024)
    writer = ["dd", "if=/dev/zero", "bs=1M", f"count={size_mib}", "status=none"]

    def through(*launcher):
        command = shlex.join(map(str, [*launcher, *writer]))
        return timed(bed.run, "sh", "-c", f"test $({command} | wc -c) = {size_mib << 20}")

    ours, ssh, pipe = take_turns(bed.rounds(7), through("rrun", *bed.tls(bed.agent().port)),
                                 through(*bed.ssh_master(), "runner"), through())
    yield beside(f"{size_mib:,} MiB of stdout over TLS", ours, "ssh with ControlMaster", ssh, 0.65)
    yield beside("The same", ours, "a local pipe", pipe)


ROWS = [call, login, fallback, stdout]
