"""Running rrun as one user would: in a working folder, with a private home and few variables."""
import itertools
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from .agents import SYSTEM_PATH, Agent
from .build import RRUN
from .processes import PATIENCE_S, Process
from .terminal import Terminal


def read_events(source, kind=None):
    """The events of one kind, or all, in JSON Lines text or a file. Skips a half-written line."""
    if isinstance(source, Path):
        source = source.read_text() if source.exists() else ""
    events = [json.loads(line) for line in source.split("\n")[:-1]]
    return [event for event in events if kind in (None, event["event"])]


class Rrun:
    """Calling this runs rrun. An Agent among the arguments stands for -H URL and an identity."""

    def __init__(self, lab, cwd):
        self.lab, self.cwd = lab, cwd
        # Short, because a Unix socket's path is.
        self.home = Path(tempfile.mkdtemp(prefix="rrun-home-", dir="/tmp"))
        (self.home / "run").mkdir(0o700)
        self.env = {"PATH": f"{RRUN.parent}:{SYSTEM_PATH}", "HOME": str(self.home),
                    "XDG_RUNTIME_DIR": str(self.home / "run"), "LANG": "C.UTF-8"}
        self._started, self._numbers = [], itertools.count()

    def command(self, *arguments):
        """The words of a call, for a launcher string or a shell line."""
        words, has_identity = [str(RRUN)], "--identity" in arguments
        for argument in arguments:
            if not isinstance(argument, Agent):
                words.append(os.fsdecode(argument) if isinstance(argument, bytes)
                             else str(argument))
                continue
            words += ["-H", argument.url]
            if not has_identity:
                words += ["--identity", str(self.lab.user())]
                has_identity = True
        return words

    def _launch(self, kind, command, env=(), **options):
        env = {name: str(value) for name, value in {**self.env, **dict(env)}.items()
               if value is not None}
        self._started.append(kind(command, **{"cwd": self.cwd, "env": env, **options}))
        return self._started[-1]

    def start_tool(self, *command, **options):
        """Starts any program as this user. env adds variables, or with None removes them."""
        return self._launch(Process, [os.fspath(word) for word in command], **options)

    def tool(self, *command, code=0, input=None, timeout=PATIENCE_S, **options):
        """Runs any program as this user, and checks its exit code unless that is None."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
            input = input.encode() if isinstance(input, str) else input
        return self.start_tool(*command, **options).finish(code, input, timeout)

    def start(self, *arguments, **options):
        return self.start_tool(*self.command(*arguments), **options)

    def __call__(self, *arguments, **options):
        return self.tool(*self.command(*arguments), **options)

    def tool_terminal(self, *command, env=(), **options):
        return self._launch(Terminal, command, {"TERM": "xterm", **dict(env)}, **options)

    def terminal(self, *arguments, **options):
        return self.tool_terminal(*self.command(*arguments), **options)

    def test(self, *arguments, **options):
        """Runs 'rrun test'. Its Result also has events, results, and by_test and statuses."""
        path = self.home / f"events-{next(self._numbers)}.jsonl"
        run = self("test", "--json", path, *arguments, **options)
        run.events, run.results = read_events(path), read_events(path, "result")
        run.by_test = {result["test"]: result for result in run.results}
        run.statuses = {result["test"]: result["status"] for result in run.results}
        return run

    def close(self):
        for started in self._started:
            started.close()

    def remove_home(self):
        shutil.rmtree(self.home, ignore_errors=True)
