"""The agent under a real OCI runtime, with Docker's default profile, capabilities and masks."""
import json
import os
import shlex

import pytest
from older_kernel import kernels_version

from harness import SOURCE, linux, program, write

DOCKER = SOURCE / "build/samples/usr/share/gocode/src/github.com/docker/docker"
PROFILE = DOCKER / "profiles/seccomp/default.json"
CAPABILITIES = "CHOWN DAC_OVERRIDE FSETID FOWNER MKNOD NET_RAW SETGID SETUID SETFCAP SETPCAP " \
    "NET_BIND_SERVICE SYS_CHROOT KILL AUDIT_WRITE".split()
MASKED = "asound acpi kcore keys latency_stats timer_list timer_stats sched_debug scsi".split()
READ_ONLY = "bus fs irq sys sysrq-trigger".split()
NO_SECCOMP, NO_MASKS = "seccomp=unconfined", "systempaths=unconfined"

pytestmark = [pytest.mark.root, pytest.mark.needs("crun"),
              pytest.mark.skipif(not PROFILE.exists(), reason="./dev unpacks Docker's profile"),
              pytest.mark.skipif(not kernels_version(), reason="this kernel has no Landlock")]


def seccomp_for(capabilities):
    """Docker's profile has conditions, which Docker settles before the runtime sees it."""
    def applies(rule):
        needs, bars = rule.get("includes", {}), rule.get("excludes", {})
        machine = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
        return set(needs.get("caps", [])) <= set(capabilities) \
            and machine in needs.get("arches", [machine]) \
            and not set(bars.get("caps", [])) & set(capabilities) \
            and machine not in bars.get("arches", [])
    profile = json.loads(PROFILE.read_text())
    return {"defaultAction": profile["defaultAction"],
            "syscalls": [{**rule, "args": rule.get("args") or []}
                         for rule in profile["syscalls"] if applies(rule)]}


@pytest.fixture
def container(lab):
    """container(FLAG...) is a host. Flags are Docker's: a security option or a capability to add.
    `nvidia` covers a part of /proc/driver, as NVIDIA's container toolkit does."""
    def make(*flags, uid=0, nvidia=False):
        bundle = lab.new_folder("container-")
        root = bundle / "root"
        write(root / "etc/passwd", "root:x:0:0::/:/bin/sh\n")
        for name in ["bin", "lib", "lib64"]:
            (root / name).symlink_to(f"usr/{name}")
        (bundle / "state").mkdir()
        os.chown(bundle / "state", uid, uid)
        mounts = [{"destination": f"/{kind}", "type": source, "source": source}
                  for kind, source in [("proc", "proc"), ("dev", "tmpfs"), ("sys", "sysfs"),
                                       ("dev/pts", "devpts"), ("dev/shm", "tmpfs"),
                                       ("tmp", "tmpfs"), *[("proc/driver", "tmpfs")] * nvidia]]
        mounts += [{"destination": path, "source": path, "options": ["rbind", mode]}
                   for path, mode in [("/usr", "ro"), ("/var/tmp", "rw")]]
        capabilities = [f"CAP_{name}" for name in [*CAPABILITIES, *filter(str.isupper, flags)]]
        system = {"namespaces": [{"type": kind} for kind in "pid network ipc uts mount".split()]}
        if NO_SECCOMP not in flags:
            system["seccomp"] = seccomp_for(capabilities)
        if NO_MASKS not in flags:
            system["maskedPaths"] = [f"/proc/{name}" for name in MASKED]
            system["readonlyPaths"] = [f"/proc/{name}" for name in READ_ONLY]
        held = [] if uid else capabilities
        write(bundle / "config.json", json.dumps({
            "ociVersion": "1.0.0", "root": {"path": "root"}, "mounts": mounts, "linux": system,
            "process": {"args": [str(lab.agent_program), "stdio", f"--state={bundle}/state"],
                        "cwd": "/", "env": ["PATH=/usr/bin"], "user": {"uid": uid, "gid": uid},
                        "capabilities": {"bounding": capabilities, "effective": held,
                                         "permitted": held}}}))
        # crun refuses a machine with both versions of cgroups, even if it is to use neither.
        script = 'mount -t tmpfs none /sys/fs/cgroup && exec crun --cgroup-manager=disabled ' \
            f'--root={bundle}/run run --no-new-keyring --bundle={bundle} agent$$'
        return ["--keep=0", "-H", f"exec:unshare --mount sh -c {shlex.quote(script)}"]
    return make


@pytest.mark.parametrize("uid", [0, 10001])
def test_a_default_container_has_the_landlock_level(rrun, container, tmp_path, uid):
    host = container(uid=uid, nvidia=True)
    refused = rrun(*host, "echo", "ran", code=125)
    assert refused.out == ""
    assert refused.err.rstrip().endswith("ask for it with --sandbox landlock")
    write(tmp_path / "input", "sent\n")
    script = 'cat "$1" >output; "$0" serve=4000 pty shmget=7 signal=1 write=/usr/new; kill -11 $$'
    run = rrun(*host, "--sandbox=landlock", "sh", "-c", script, program("attempt"), "input",
               code=-11)
    *works, signalled, wrote = run.out.split()[1::2]
    assert (works, signalled) == (["ok"] * 3, "EPERM") and wrote != "ok"
    assert "__libc_start_main" in run.err
    assert (tmp_path / "output").read_text() == "sent\n"


def test_a_socket_that_cannot_be_tied_to_loopback_again_is_not_untied(rrun, container):
    script = """import ctypes, socket
own = socket.socket(type=socket.SOCK_DGRAM)
own.bind(("", 0))
own.connect(own.getsockname())
raise SystemExit(ctypes.CDLL(None).connect(own.fileno(), bytes(16), 16))"""
    run = rrun(*container(uid=10001), "--sandbox=landlock", "/usr/bin/python3", "-ISc", script,
               code=255)
    assert "denied disconnecting a UDP socket" in run.err


@pytest.mark.parametrize("given, options, lacking", [
    ([], {}, [NO_SECCOMP, NO_MASKS]),
    ([NO_SECCOMP], {"uid": 10001}, [NO_MASKS]),
    ([NO_MASKS], {"uid": 10001}, [NO_SECCOMP]),
    ([], {"nvidia": True}, [NO_SECCOMP, "SYS_ADMIN", "NET_ADMIN"]),
    ([NO_SECCOMP, NO_MASKS], {"nvidia": True}, ["SYS_ADMIN", "NET_ADMIN"]),
    ([NO_SECCOMP, NO_MASKS, "SYS_ADMIN"], {}, ["NET_ADMIN"]),
    (["SYS_ADMIN", "NET_ADMIN"], {"nvidia": True}, [NO_SECCOMP]),
])
def test_the_remedy_names_just_the_flags_that_lack(rrun, container, given, options, lacking):
    if linux.VERSION < (6, 6):
        pytest.skip("an overlay's upper folder needs a newer tmpfs, or a volume")
    words = rrun(*container(*given, **options), "true", code=125).err.split()
    named = [word for flag, word in zip(words, words[1:])
             if flag in ("--security-opt", "--cap-add")]
    assert named == lacking
    run = rrun(*container(*given, *named, **options), "sh", "-c", "cat /proc/1/comm")
    assert run.out == "rrun-sandbox\n"
