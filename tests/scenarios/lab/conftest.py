"""Fixtures that speak the protocol by hand, on top of examples/client."""
import contextlib
import importlib
import subprocess
import sys

import pytest
from harness import SOURCE, read_events


@pytest.fixture(scope="session")
def schemas(lab):
    """The folder of the protocol's Python modules, which can be imported from then on."""
    folder = lab.new_folder("schemas-")
    subprocess.run(["protoc", f"--proto_path={SOURCE}/proto", f"--python_out={folder}",
                    *SOURCE.glob("proto/*.proto")], check=True)
    sys.path += [str(folder), str(SOURCE / "examples/client")]
    return folder


@pytest.fixture
def connect(schemas, lab):
    """connect(agent, user) gives a Puppet. The user 'admin' is one."""
    with contextlib.ExitStack() as stack:
        def make(agent, user="alice", identity=None):
            identity = identity or (lab.admin() if user == "admin" else lab.user(user))
            puppet = importlib.import_module("puppet").Puppet(agent, identity)
            return stack.enter_context(contextlib.closing(puppet))
        yield make


@pytest.fixture
def ask(rrun, lab):
    """ask(command, agent, ...) runs a lab command as `user`, and adds `events` to the result.

    `host` is the first host event, and `devices` has that host's devices by id.
    """
    def run(command, *arguments, user="alice", code=0):
        identity = lab.admin() if user == "admin" else lab.user(user)
        path = rrun.home / "lab.jsonl"
        result = rrun(command, "--identity", identity, "--json", path, "--keep", "0", *arguments,
                      code=code)
        result.events = read_events(path)
        result.host = next((event for event in result.events if event["event"] == "host"), {})
        result.devices = {device["id"]: device for device in result.host.get("devices", [])}
        return result
    return run
