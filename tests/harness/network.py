"""Network namespaces. As root, pytest has one of its own, so nothing here touches the machine's."""
import itertools
import os
import shutil
import subprocess

from . import linux

NETWORKS_MAX = 32
_numbers = itertools.count()


def _run(program, script, enter=None):
    path = shutil.which(program, path="/usr/sbin:/usr/bin:/sbin:/bin")
    subprocess.run([path, "-batch" if program == "ip" else "-f", "-"], input=script, text=True,
                   check=True, preexec_fn=enter)


def leave_machine_network():
    linux.call("unshare", linux.CLONE_NEWNET)
    _run("ip", "link set lo up\n")


def runner_addresses():
    return [f"10.77.{number}.2" for number in range(NETWORKS_MAX)]


class Network:
    """A runner's namespace, joined to pytest's by a veth pair. Its own end is eth0."""

    def __init__(self):
        number = next(_numbers) % NETWORKS_MAX
        self.link, self.address = f"runner{number}", runner_addresses()[number]
        with open("/proc/thread-self/ns/net") as outer:
            linux.call("unshare", linux.CLONE_NEWNET)
            self.fd = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
            linux.call("setns", outer.fileno(), linux.CLONE_NEWNET)
        _run("ip", f"link add {self.link} type veth peer name eth0 "
                   f"netns /proc/{os.getpid()}/fd/{self.fd}\n"
                   f"address add 10.77.{number}.1/24 dev {self.link}\nlink set {self.link} up\n")
        _run("ip", f"address add {self.address}/24 dev eth0\nlink set eth0 up\nlink set lo up\n",
             self.enter)

    def enter(self):
        linux.call("setns", self.fd, linux.CLONE_NEWNET)

    def cut(self):
        """Drops every packet on the link, silently and both ways."""
        _run("nft", """table inet cut {
            chain in { type filter hook input priority 0; iifname eth0 drop; }
            chain out { type filter hook output priority 0; oifname eth0 drop; }
        }\n""", self.enter)

    def mend(self):
        _run("nft", "delete table inet cut\n", self.enter)

    def bytes_received(self):
        """How much has travelled to the runner."""
        with open("/proc/thread-self/net/dev") as table:
            row = next(line.split() for line in table if line.split()[0] == f"{self.link}:")
        return int(row[9])

    def close(self):
        _run("ip", f"link delete {self.link}\n")
        os.close(self.fd)
