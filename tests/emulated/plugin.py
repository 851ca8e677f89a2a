"""A pytest plugin that moves the scenarios' agents and test programs into an arm64 machine.

pytest and rrun stay on this one. A scenario that needs more of its agent than the agent's port,
such as its pid or its files, is skipped and says so.
"""
import functools
import os
import platform
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

import harness
from harness import SOURCE, Agent, Rrun, build

from .machine import AGENT_PORTS, ARM64, Machine

AGENT = ARM64 / "bin/rrun-agent"
COMPILERS = {"cc": "aarch64-linux-gnu-gcc", "g++": "aarch64-linux-gnu-g++"}
SIGNED = "-mbranch-protection=standard"  # as Ubuntu builds its programs
AGENT_FIXTURES = {"agent", "agents", "start_agent", "start_module_agent"}
# These make on this machine what their test is to find, or not to find, on the agent's.
OUTSIDE = {"test_the_runners_network_is_out_of_reach", "test_the_network_can_be_asked_for",
           "test_system_folders_are_read_only", "test_a_path_that_is_compiled_in_opens"}
_ports, _machines = iter(AGENT_PORTS), []
_compile_c, _tool = build.compile_c, Rrun.tool


@pytest.fixture(scope="session", autouse=True)
def machine(lab):
    """The lab ends it, after all agents."""
    made = Machine(lab.new_folder("machine-"))
    _machines.append(made)
    made.copy(AGENT)
    made.run(f"mv {AGENT} /usr/libexec/rrun-agent")
    yield made
    ticks = Path(f"/proc/{made.qemu.pid}/stat").read_text().split()[13:15]
    print(f"\nQEMU took {sum(map(int, ticks)) // os.sysconf('SC_CLK_TCK')} s of processor time")


def pytest_collection_modifyitems(items):
    for item in items:
        own = set(item._fixtureinfo.argnames)
        reasons = ["it sets this machine up"] * (item.originalname in OUTSIDE)
        if "machine" not in own and not AGENT_FIXTURES & set(item.fixturenames):
            reasons.append("its agent is this machine's")
        if any({"gdb", "strace", "objcopy"} & set(marker.args)
               for marker in item.iter_markers("needs")):
            reasons.append("it needs a tool that there is none of for arm64")
        if item.get_closest_marker("scratch_in_memory"):
            reasons.append("before Linux 6.6, scratch space is on disk")
        if reasons:
            item.add_marker(pytest.mark.skip(reason=reasons[0]))


@functools.cache
def program(name):
    output, source = ARM64 / "programs" / name, SOURCE / f"tests/programs/{Path(name).stem}.c"
    output.parent.mkdir(exist_ok=True)
    if not output.exists() or output.stat().st_mtime < source.stat().st_mtime:
        kind = ["-shared", "-fPIC"] if name.endswith(".so") else []
        subprocess.run([COMPILERS["cc"], "-g", "-D_GNU_SOURCE", SIGNED, *kind, source, "-lm", "-o",
                        output], check=True)
    return output


def compile_c(source, output, flags=(), compiler="cc"):
    if compiler not in COMPILERS:
        pytest.skip(f"there is no {compiler} for arm64")
    return _compile_c(source, output, [SIGNED, *flags], COMPILERS[compiler])


def tool(self, *command, code=0, **options):
    """A bare run of an arm64 program happens in the machine."""
    path = Path(command[0])
    if not path.is_file() or path.read_bytes()[18:20] != b"\xb7\0":
        return _tool(self, *command, code=code, **options)
    _machines[0].copy(path)
    return _machines[0].run(shlex.join(map(str, command)), code)


def find_processes(word, below=None):
    """Gives folders of the machine's /proc, which no call here could take for a pid."""
    found = _machines[0].run("grep -lzxFf - /proc/[0-9]*/cmdline; :", input=word.encode())
    return [os.path.dirname(path) for path in found.out.split()]


def is_alive(process):
    return bool(_machines[0].run(f"cat {process}/cmdline; :").out)


def start(self):
    (self.folder / "log").touch()
    prepares = self.prepare and self.prepare.__name__ != "mount_terminals"
    if prepares or self.network or not self.ptrace:
        pytest.skip("it prepares its agent's machine from outside")
    self.port = self.port or next(_ports)
    _machines[0].copy(self.folder)
    nodes = "".join(f"mknod -m {each.mode:o} {each.node} c 1 3; chgrp {each.group} {each.node}\n"
                    for each in self.devices)
    groups = f"--groups {','.join(map(str, self.groups))}" if self.groups else "--clear-groups"
    variables = shlex.join(f"{name}={value}" for name, value in self.env.items())
    script = f"""cd {self.folder}; echo $$ >pid
        mkdir -p /dev/standin; rm -f /dev/standin/*; {nodes}
        mount -t tmpfs checkout {SOURCE} 2>/dev/null; mount -t tmpfs tmp /tmp
        exec setpriv --reuid {self.uid} --regid {self.uid} {groups} env -i {variables} \\
            /usr/libexec/rrun-agent serve --listen 0.0.0.0:{self.port} --identity {self.identity} \\
            --state state --config {self.config} {"" if self.fuse else "--fuse=no"}"""
    with open(self.folder / "log", "ab") as log:
        self.process = _machines[0].start(f"exec unshare -m sh -c {shlex.quote(script)}",
                                          stderr=log)
    self.lab.agent_pids.add(self.process.pid)
    self.process.expect("listening")
    return self


def end(self, number, code):
    _machines[0].run(f"kill -{number} $(cat {self.folder}/pid)")
    process, self.process = self.process, None
    process.finish(code)


def _inside(what):
    return property(lambda self: pytest.skip(f"it needs its agent's {what}"))


Agent.start = start
Agent.stop = functools.partialmethod(end, int(signal.SIGINT), 0)
Agent.kill = functools.partialmethod(end, int(signal.SIGKILL), None)
Agent.pid = _inside("pid")
Agent.state = _inside("files").setter(lambda self, path: None)
Rrun.tool, build.compile_c = tool, compile_c
harness.program, harness.find_processes, harness.is_alive = program, find_processes, is_alive
platform.machine = lambda: "aarch64"
