"""Ways for a scenario to steer and to watch tests that run in a sandbox."""
import json
import os

import pytest

from harness import write
from harness.processes import read_until


class Gate:
    """Two FIFOs in a folder that runners show to tests, given system=gate.folder.

    A test that runs gate.command() says that it has arrived, and exits with the next answer.
    """

    def __init__(self, folder):
        self.folder, self._unread = folder, bytearray()
        self._arrivals, self._answers = self._fifo("arrivals"), self._fifo("answers")

    def _fifo(self, name):
        os.mkfifo(self.folder / name)
        os.chmod(self.folder / name, 0o666)
        return os.open(self.folder / name, os.O_RDWR)

    def script(self, name="test"):
        # One read of two bytes, so that tests which wait together do not split an answer.
        return (f'echo "{name} $RRUN_HOST $RRUN_DEVICE" | tee {self.folder}/arrivals >&2; '
                f"exit $(dd if={self.folder}/answers bs=2 count=1 status=none)")

    def command(self, name="test"):
        return ["sh", "-c", self.script(name)]

    def answer(self, *codes):
        os.write(self._answers, "".join(f"{code}\n" for code in codes).encode())

    def arrival(self):
        """Waits for a test to start. Returns its name, its host and any device."""
        size = read_until(self._arrivals, "\n", self._unread)
        words = self._unread[:size].decode().split()
        del self._unread[:size]
        return words

    def close(self):
        os.close(self._arrivals)
        os.close(self._answers)


@pytest.fixture
def gate(lab):
    made = Gate(lab.new_folder("gate-"))
    yield made
    made.close()


@pytest.fixture
def manifest(tmp_path):
    """manifest(name=script or command or entry, ...) writes tests.jsonl, and gives its name."""
    def entry(name, test):
        fields = dict(test) if isinstance(test, dict) else {"command": test}
        command = fields.get("command", "true")
        return {**fields, "name": name,
                "command": ["sh", "-c", command] if isinstance(command, str) else command}

    def make(tests=(), **more):
        lines = [json.dumps(entry(*test)) + "\n" for test in {**dict(tests), **more}.items()]
        return write(tmp_path / "tests.jsonl", "".join(lines)).name
    return make
