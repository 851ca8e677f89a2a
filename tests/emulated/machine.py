"""An arm64 virtual machine with one processor, Debian's kernel and an sshd. It reaches no network,
and what it writes is lost."""
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from harness import SOURCE, Process, wait_until, write
from harness.agents import UNPRIVILEGED_UID

ARM64 = SOURCE / "build/arm64"
GUEST = ARM64 / "guest"
MODULES = ["virtio_ring", "virtio", "virtio_mmio", "virtio_blk", "failover", "net_failover",
           "virtio_net", "overlay", "fuse"]
SSH_PORT, AGENT_PORTS = 7400, range(7411, 7511)


def _make_initramfs(folder, key):
    top, uid = folder / "initramfs", UNPRIVILEGED_UID
    for name in ("bin", "dev", "disk", "modules", "etc"):
        (top / name).mkdir(parents=True)
    shutil.copy(GUEST / "bin/busybox", top / "bin")
    write(top / "init", Path(__file__).with_name("init").read_text(), 0o755)
    found = {path.stem: path for path in (GUEST / "lib/modules").rglob("*.ko")}
    for number, name in enumerate(name for name in MODULES if name in found):
        shutil.copy(found[name], top / f"modules/{number}.ko")
    shutil.copy(key, top / "etc/key")
    shutil.copy(f"{key}.pub", top / "etc")
    for name, text in {
        "passwd": f"root:*:0:0::/root:/bin/sh\ntester:*:{uid}:{uid}::/home/tester:/bin/sh\n"
                  "sshd:*:100:65534::/:/bin/false\nnobody:*:65534:65534::/:/bin/false\n",
        "group": f"root:x:0:\nrender:x:110:\ntester:x:{uid}:\nnogroup:x:65534:\n",
        "hosts": "127.0.0.1 localhost guest\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
        "sudoers": "root ALL = (ALL) ALL\ntester ALL = NOPASSWD: ALL\n",
        "pam.d/sudo": "".join(f"{kind} required pam_permit.so\n"
                              for kind in ("auth", "account", "session")),
        "pam.d/other": "",
        "exports": "",
        "sshd_config": "HostKey /etc/key\nAuthorizedKeysFile /etc/key.pub\nUsePAM no\n"
                       "KexAlgorithms curve25519-sha256\nMaxSessions 50\nStrictModes no\n",
    }.items():
        write(top / "etc" / name, text)
    subprocess.run("find . | cpio --quiet -o -H newc >../initramfs.cpio", shell=True, cwd=top,
                   check=True)


class Machine:
    def __init__(self, folder):
        self.folder, key = folder, folder / "key"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        write(folder / "known_hosts", f"guest {Path(f'{key}.pub').read_text()}")
        self.ssh_config = write(folder / "ssh_config", f"""
            HostName 127.0.0.1
            Port {SSH_PORT}
            HostKeyAlias guest
            IdentityFile {key}
            UserKnownHostsFile {folder}/known_hosts
            """)
        _make_initramfs(folder, key)
        subprocess.run(["/sbin/mke2fs", "-q", "-t", "ext4", "-O", "^metadata_csum", "-d", GUEST,
                        folder / "disk", "2G"], check=True)
        ports = {SSH_PORT: 22, **{port: port for port in AGENT_PORTS}}
        forwards = "".join(f",hostfwd=tcp:127.0.0.1:{outer}-:{inner}"
                           for outer, inner in ports.items())
        # Pointer authentication, as Grace has it, with QEMU's quick algorithm.
        self.qemu = Process([
            "qemu-system-aarch64", "-M", "virt", "-cpu", "max,pauth-impdef=on,sve=off", "-smp", "1",
            "-m", "2G", "-nographic", "-nodefaults", "-serial", "stdio", "-no-reboot",
            "-kernel", max(GUEST.glob("boot/vmlinuz-*")), "-initrd", folder / "initramfs.cpio",
            "-append", "quiet panic=-1 mitigations=off",
            "-drive", f"file={folder}/disk,format=raw,if=none,id=disk,cache=unsafe",
            "-device", "virtio-blk-device,drive=disk",
            "-netdev", f"user,id=net,restrict=on{forwards}",
            "-device", "virtio-net-device,netdev=net"], stdin=subprocess.PIPE,
            stderr=subprocess.STDOUT)
        self.qemu.expect("Server listening on 0.0.0.0")
        self.ssh = ["ssh", "-F", self.ssh_config, "-S", folder / "master", "root@guest"]
        self.master = Process([*self.ssh, "-M", "-N"])
        wait_until(lambda: (folder / "master").exists() or self.master.poll(), "a login")
        assert not self.master.poll(), self.master.finish(None)

    def start(self, script, **options):
        return Process([*self.ssh, script], **options)

    def run(self, script, code=0, input=b""):
        return self.start(script, stdin=subprocess.PIPE).finish(code, input)

    def copy(self, path):
        """Puts a file or a folder at the same path there, with its owners."""
        packed = subprocess.check_output(["tar", "-cP", "--numeric-owner", os.fspath(path)])
        self.run(f"mkdir -p {shlex.quote(str(path.parent))}; tar -xP -m", input=packed)
