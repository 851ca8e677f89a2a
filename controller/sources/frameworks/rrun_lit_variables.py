"""Carries a run's variables past lit, which clears the environment, and holds tests to the pins.

The agent says in RRUN_VARIABLES which variables those are; see agent/jobs/roles.h. The rules are
those of proto/environment.c, applied to lit's configuration and to RUN lines.
"""
from __future__ import annotations

import os
import shlex
from typing import Iterator

import rrun_lit_shell as shell

SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")
# Stands in a RUN line where a change lost to a pin. The line keeps its form, and the log shows why.
OVERRULED = "RRUN_PIN_WON"


class PinConflict(Exception):
    pass


class Variables:
    def __init__(self) -> None:
        self._policy = ""
        self._given: list[str] = []
        self._pins: dict[str, str] = {}  # to their origins
        self._secrets: set[str] = set()
        self._rivals: list[tuple[str, str, str]] = []  # name, "above" or "below", pin
        for line in os.environ.pop("RRUN_VARIABLES").split("\n")[:-1]:
            role, name, detail = line.split("=", 2)
            if role == "policy":
                self._policy = name
            elif role == "given":
                self._given.append(name)
            elif role == "pin":
                self._pins[name] = detail
            elif role == "secret":
                self._secrets.add(name)
            elif role in ("above", "below"):
                self._rivals.append((name, role, detail))
        self._values = dict(os.environ)  # a configuration may change that

    def is_pinned(self, name: str) -> bool:
        return name in self._pins

    def supply(self, environment: dict[str, str]) -> None:
        """Adds what is lacking. A value that the configuration chose is the test's, and stays."""
        for name in (*self._given, *self._pins):
            value = self._values.get(name)
            if value is None:
                continue
            own = environment.setdefault(name, value)
            if name in SEARCH_PATHS and name not in self._pins and own != value:
                entries = own.split(":") if own else []
                environment[name] = ":".join(
                    entries + [entry for entry in value.split(":") if entry not in entries])

    def settle_configuration(self, environment: dict[str, str]) -> None:
        self.supply(environment)
        for name, value in list(environment.items()) if self._pins else ():
            if value == self._values.get(name):
                continue
            if self._loses(name, value, "lit's configuration", environment):
                del environment[name]
                self.supply(environment)

    def settle_line(self, line: str, origin: str, environment: dict[str, str]) -> str:
        """Gives the RUN line as it is to run. A pin that gives way leaves `environment`."""
        if not self._pins:
            return line
        edits = [edit for command in shell.commands(line)
                 for edit in self._settle_command(command, origin, environment)]
        for start, end, text in sorted(edits, reverse=True):
            line = line[:start] + text + line[end:]
        return line

    def _settle_command(self, command: shell.Command, origin: str,
                        environment: dict[str, str]) -> Iterator[tuple[int, int, str]]:
        last = {change.name: change for change in command.changes}
        for name, value, start, end in command.changes:
            if not name:
                for pin in self._pins.keys() - last.keys():
                    if self._loses(pin, None, f"env -i in {origin}", environment):
                        yield start, end, f"{pin}={shlex.quote(self._values[pin])} "
            elif last[name].value in (self._values.get(name), f"${name}", f"${{{name}}}"):
                continue
            elif self._loses(name, last[name].value, origin, environment):
                yield start, end, OVERRULED if value is None else f"{OVERRULED}={name}"
        # The overruled word may have been all that set the pinned name again after env -i.
        if "" in last and self._policy == "pin":
            for pin in self._pins.keys() & last.keys() & self._values.keys():
                yield last[""].start, last[""].end, f"{pin}={shlex.quote(self._values[pin])} "

    def _conflicts(self, name: str, value: str | None) -> Iterator[tuple[str, str]]:
        """The pins that cannot take effect together with this, and how it stands to each."""
        if name in self._pins and value != self._values.get(name):
            yield name, "differs from"
        for rival, rank, pin in self._rivals:
            if rival != name or value in (None, self._values.get(pin)):
                continue
            if rank == "above":
                yield pin, "overrides"
            elif pin in self._values:
                yield pin, "is overridden by"

    def _loses(self, name: str, value: str | None, origin: str,
               environment: dict[str, str]) -> bool:
        for pin, relation in self._conflicts(name, value):
            if self._policy == "pin":
                return True
            if self._policy != "test":
                raise PinConflict(
                    f"pin conflict: {self._show(name, value, origin)} {relation} the pin "
                    f"{self._show(pin, self._values.get(pin), self._pins[pin])}\n"
                    "choose a winner with --on-pin-conflict pin or test")
            if relation == "is overridden by" and environment.get(pin) == self._values[pin]:
                del environment[pin]
        return False

    def _show(self, name: str, value: str | None, origin: str) -> str:
        shown = " unset" if value is None else "=<secret>" if name in self._secrets else f"={value}"
        return f"{name}{shown} (from {origin})"
