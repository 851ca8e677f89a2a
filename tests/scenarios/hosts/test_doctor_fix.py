"""rrun doctor --fix, always on a machine of the scenario's own: see own_root.py."""
import os
import re
import shutil
from pathlib import Path

import pytest

import own_root
from harness import RRUN, linux, read_events, write
from harness.agents import UNPRIVILEGED_UID

pytestmark = [pytest.mark.root, pytest.mark.needs("setpriv")]
SETTING = "etc/sysctl.d/99-zz-rrun-max_user_namespaces.conf"


@pytest.fixture
def start_machine(start_sshd):
    def start(has_agent=True, **options):
        return start_sshd(has_agent=has_agent,
                          prepare=lambda server: own_root.enter(server.folder, **options))
    return start


def doctor(rrun, machine, *options, code):
    run = rrun("doctor", *machine.options(), "--json", "-", *options, code=code)
    run.statuses = {each["check"]: each["status"] for each in read_events(run.out, "finding")}
    run.fixes = read_events(run.out, "fix")
    return run


def test_a_locked_host_is_mended_over_ssh(rrun, start_machine, needs_fuse):
    machine = start_machine()
    assert "user.max_user_namespaces" in rrun(*machine.options(), "true", code=125).err
    shown = doctor(rrun, machine, "--dry-run", code=1)
    assert "echo 15000 >/proc/sys/user/max_user_namespaces" in shown.err
    assert shown.statuses["namespaces"] == "fault" and not (machine.folder / SETTING).exists()

    run = doctor(rrun, machine, "--fix", code=0)
    assert run.statuses["namespaces"] == run.statuses["fuse"] == "ok"
    assert run.fixes == [{**shown.fixes[0], "applied": True}] and not shown.fixes[0]["applied"]
    assert (machine.folder / SETTING).read_text() == "user/max_user_namespaces = 15000\n"
    assert (machine.folder / "etc/udev/rules.d/99-rrun-fuse.rules").exists()
    rrun(*machine.options(), "true")  # not by the kept connection, whose agent found no sandbox
    again = doctor(rrun, machine, "--fix", code=0)
    assert "nothing for root to mend" in again.err and not again.fixes


def test_a_sudo_that_wants_a_password_leaves_the_remedies_to_paste(rrun, start_machine):
    machine = start_machine(prepare=lambda: own_root.stand_in(
        "sudo", "echo sudo: a password is required >&2; exit 1"))
    run = doctor(rrun, machine, "--fix", code=1)
    assert "a password is required" in run.err and "paste them" in run.err
    assert [fix["applied"] for fix in run.fixes] == [False]


@pytest.mark.needs("gpasswd")
@pytest.mark.parametrize("gid, mode, members", [
    (own_root.RENDER_GID, 0o660, "tester"), (own_root.RENDER_GID, 0o600, ""),
    (own_root.OUTER_ROOT, 0o660, "")], ids=["render", "closed", "roots"])
def test_the_user_joins_a_gpus_group_but_never_roots(rrun, start_machine, gid, mode, members):
    def add_gpu():
        own_root.make_node("/dev/dri/renderD128", os.makedev(1, 3), mode, gid)
        write(Path("/etc/rrun/agent.conf"),
              "[agent]\ndiscover = no\n[device gpu0]\nnodes = /dev/dri/renderD128\n")

    machine = start_machine(locked=False, prepare=add_gpu)
    run = doctor(rrun, machine, "--fix", code=1)  # this sshd cannot give a login its groups
    assert run.statuses["device gpu0"] == "fault" and ("next login" in run.err) == bool(members)
    groups = (machine.folder / "etc/group").read_text().splitlines()
    assert [line.split(":")[3] for line in groups] == ["", "", members]


def with_apparmor(parser='echo "$@" >>/etc/loaded'):
    """Covering a part of /proc also keeps the agent from the full sandbox, as AppArmor would."""
    linux.mount_tmpfs("/proc/sys/kernel")
    write(Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns"), "1\n")
    own_root.stand_in("apparmor_parser", parser)


def profiles(machine):
    pattern = re.compile(r"(?m)^profile \S+ (.*) flags=.*\n  userns,")
    return {path.name: pattern.search(path.read_text())[1]
            for path in (machine.folder / "etc/apparmor.d").iterdir()}


def test_an_installed_agent_gets_the_packaged_profile(rrun, start_machine):
    machine = start_machine(locked=False, prepare=with_apparmor)
    doctor(rrun, machine, "--fix", code=1)
    assert profiles(machine) == {"rrun-agent": "/usr/{,local/}bin/rrun-agent"}
    assert (machine.folder / "etc/loaded").read_text() == "--replace /etc/apparmor.d/rrun-agent\n"


def test_an_uploaded_agent_gets_a_profile_for_later_builds_too(rrun, start_machine):
    machine = start_machine(has_agent=False, locked=False, prepare=with_apparmor)
    assert "Whoever can put a program" in doctor(rrun, machine, "--fix", code=1).err
    home = str(machine.home)[1:]
    assert list(profiles(machine).values()) == [
        f'"/{{{home}/.cache/rrun/bin/rrun-agent-*,{home}/.local/share/rrun/runner/*/rrun-agent}}"']


def test_a_profile_that_does_not_load_is_not_left_for_the_next_boot(rrun, start_machine):
    machine = start_machine(locked=False, prepare=lambda: with_apparmor("echo bad >&2; exit 1"))
    assert "stopped short: bad" in doctor(rrun, machine, "--fix", code=1).err
    assert not profiles(machine)


class Here:
    """Such a machine for rrun itself, which lies in `place` with its agent."""

    def __init__(self, lab, place="bin", **options):
        self.folder, self.machine = lab.new_folder("here-"), options
        home = write(self.folder / "home/.keep").parent
        os.chown(home, UNPRIVILEGED_UID, -1)
        (self.folder / place).mkdir()
        os.link(lab.agent_program, self.folder / place / "rrun-agent")
        self.rrun = shutil.copy(RRUN, self.folder / place)
        self.options = {"cwd": home, "env": {"HOME": home, "XDG_RUNTIME_DIR": None},
                        "preexec_fn": self.enter}

    def enter(self):
        linux.enter_mount_namespace()
        own_root.enter(self.folder, **self.machine)
        linux.become(UNPRIVILEGED_UID)


@pytest.mark.parametrize("before", [[], ["sudo", "env", "HOME=/etc"]], ids=["user", "sudo"])
def test_this_machine_is_mended(rrun, lab, needs_fuse, before):
    here = Here(lab)
    run = rrun.tool(*before, here.rrun, "doctor", "--fix", **here.options)
    assert (here.folder / SETTING).exists() and "chmod 666 /dev/fuse" in run.err


@pytest.mark.parametrize("answer, code", [("y", 0), ("n", 1), ("", 1)])
def test_a_terminal_is_asked_first(rrun, lab, answer, code):
    here = Here(lab)
    keyboard, terminal = os.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    run = rrun.tool(here.rrun, "doctor", "--fix", stdin=terminal, code=code, **here.options)
    os.close(keyboard)
    os.close(terminal)
    assert run.err.index("max_user_namespaces") < run.err.index("[y/N]")
    assert (here.folder / SETTING).exists() == (answer == "y")


def test_an_odd_path_stays_text_in_the_profile_and_for_root(rrun, lab):
    here = Here(lab, "a *\"$(x)\nEND", locked=False, prepare=with_apparmor)
    rrun.tool(here.rrun, "doctor", "--fix", code=1, **here.options)
    assert list(profiles(here).values()) == [
        rf'"{here.folder}/a\040\052\042\044\050x\051\012END/rrun-agent"']


def test_a_host_without_a_login_is_only_checked(rrun, start_agent):
    run = rrun("doctor", "--fix", start_agent(fuse=False))
    assert "--fix needs a login" in run.err and "namespaces" in run.out
