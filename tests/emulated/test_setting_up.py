"""What needs a kernel of its own: another architecture, real NFS, and root's real remedies."""
import shutil

import pytest

from harness import RRUN, program, read_events, write

from .machine import AGENT_PORTS
from .plugin import AGENT

LOGIN = "tester@guest"


@pytest.fixture
def call(rrun, machine, tmp_path):
    """Runs an rrun that has both agents beside it, as the packages do."""
    folder = write(tmp_path / "bin/.keep").parent
    for path in (RRUN, RRUN.with_name("rrun-agent")):
        shutil.copy(path, folder)
    shutil.copy(AGENT, folder / "rrun-agent-aarch64")
    write(tmp_path / "rrun.conf", "[defaults]\nconnect-timeout = 1m\nlink-timeout = 1m\n")

    def run(*words, **options):
        return rrun.tool(folder / "rrun", *words, env={"RRUN_SSH_CONFIG": machine.ssh_config},
                         **options)
    return run


def test_the_right_agent_is_uploaded_and_a_wrong_program_is_named(call, machine, tmp_path):
    assert call("-H", LOGIN, "uname", "-m").out == "aarch64\n"
    assert call("-H", LOGIN, program("mishap"), "tells_if_traced").out == "traced\n"
    shutil.copy("/bin/true", tmp_path / "foreign")
    assert "another architecture" in call("-H", LOGIN, "./foreign", code=127).err


def test_a_locked_host_is_installed_mended_and_uninstalled(call, machine):
    machine.run("echo 0 >/proc/sys/kernel/unprivileged_userns_clone; mkdir -p /etc/sysctl.d; "
                "echo 0 >/proc/sys/user/max_user_namespaces; chmod 600 /dev/fuse")
    call("install", "--sandbox=landlock", "--name=box", f"--port={AGENT_PORTS[-1]}", LOGIN)
    assert "on aarch64" in call("hosts", "-v", "-H", "box").out
    call("-H", "box", "true")
    call("uninstall", "box")
    found = read_events(call("doctor", "--fix", "-H", LOGIN, "--json", "-").out, "finding")
    assert {each["check"]: each["status"] for each in found}["fuse"] == "ok"
    call("-H", LOGIN, "true")


def test_a_home_on_nfs(call, machine, tmp_path):
    machine.run("""set -e; depmod; modprobe -a nfsd nfsv4; mount -t nfsd nfsd /proc/fs/nfsd
        mkdir -p /srv/home /var/lib/nfs/v4recovery; chown tester /srv/home; : >>/var/lib/nfs/etab
        exportfs -o rw,async,fsid=0,no_subtree_check 127.0.0.1:/srv/home
        rpc.mountd -N 3; rpc.nfsd -N 3 -G 10 -L 10 2
        mount -t nfs4 127.0.0.1:/ /home/tester""")
    write(tmp_path / "old/in.txt", "sent\n")
    call("-H", LOGIN, "sh", "-c", "cat old/in.txt >out.txt && rm -r old && mkdir old")
    assert (tmp_path / "out.txt").read_text() == "sent\n"
    machine.run("test -d /srv/home/.cache/rrun/agent/objects -a -d /var/tmp/rrun-*/scratch")
