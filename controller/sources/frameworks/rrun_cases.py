"""How a plugin for a Python test framework talks to rrun. The other end is plugin.c.

    order = Order(sys.argv)              # first of all, before anything captures stdout
    if order.is_listing:
        for case in collect():
            order.add_case(case.name, group=case.module)
        order.end_listing()              # and exit with 0; any other end fails the source
    else:
        cases = order.cases or order.more_cases()
        order.start()
        while cases:
            for group, key in cases:
                order.begin(key)
                order.end(key, run(find(group, key)))
            cases = order.more_cases()
        sys.exit(order.finish())

Cases run one at a time, in any order. Under `rrun repro` there is no token, and no mark is written.
It runs in the test's own Python, so it needs no more than the standard library of 3.6.
"""
import hashlib
import json
import os
import select
import sys
from typing import Dict, List, NoReturn, Optional, Sequence, Tuple

FAILURES = ("fail", "crash", "timeout", "xpass", "not-run")
PREFIX = "--rrun-"
# A mark must fit in PIPE_BUF, to be written in one piece. JSON takes up to 12 bytes a character.
KEY_MAX_CHARACTERS = 250
REASON_MAX_BYTES = 3000


def key_of(name: str) -> str:
    """A name may be too long for a command line, or be changed by it."""
    if len(name) <= KEY_MAX_CHARACTERS and all(" " <= character <= "~" for character in name):
        return name
    return hashlib.sha256(name.encode("utf-8", "backslashreplace")).hexdigest()


def _spell(text: str) -> str:
    """rrun's strings hold any byte but NUL, and no half of a surrogate pair."""
    try:
        text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        text = text.encode("utf-8", "backslashreplace").decode()
    return text.replace("\0", "\\x00")


def _cases_in(words: Sequence[str]) -> List[Tuple[str, str]]:
    group, cases = "", []
    for word in words:
        name, _, value = word.partition("=")
        if name == PREFIX + "group":
            group = value
        elif name == PREFIX + "case":
            cases.append((group, value))
    return cases


class Order:
    """What rrun asks of this process."""

    def __init__(self, argv: List[str]) -> None:
        """Takes rrun's words out of argv."""
        given: Dict[str, List[str]] = {}
        for word in argv:
            if word.startswith(PREFIX):
                name, _, value = word[len(PREFIX):].partition("=")
                given.setdefault(name, []).append(value)
        #: The group and the key of each wanted case. A key will do wherever a name is asked for.
        self.cases = _cases_in(argv)
        argv[:] = [word for word in argv if not word.startswith(PREFIX)]

        self.is_listing = "list" in given
        #: The groups of the wanted cases, so that no others need be loaded.
        self.groups = [] if "all-groups" in given else list(dict.fromkeys(given.get("group", [])))
        #: If a case runs alone, how long after begin() rrun kills it; else 0.
        self.timeout_s = int(given.get("timeout-ms", ["0"])[0]) / 1000
        self._token = given.get("token", [""])[0]
        self.is_marked = bool(self._token)
        self._listed = 0
        self._failed = False
        # Marks must get out while a test redirects stdout, and never from its forked children.
        self._fd = os.dup(1)
        self._pid = os.getpid()
        #: Whether it asks for its cases, as one of several processes.
        self.is_fed = "fed" in given
        self._feed = None
        if self.is_fed:
            self._feed = os.dup(0)
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), 0)
        self._read = os.read
        # A test may replace these with mocks.
        self._write, self._getpid, self._dumps = os.write, os.getpid, json.dumps

    def add_case(self, name: str, group: Optional[str] = None, labels: Sequence[str] = (),
                 skip: Optional[str] = None, timeout_s: Optional[float] = None,
                 is_fault: bool = False, quota: Optional[Tuple[str, int]] = None) -> None:
        """Lists a case. Each group should be in one piece.

        `skip` says why it needs no run. `timeout_s` is its own limit, and 0 is none. A case that
        `is_fault` stands for cases that could not be listed, so no filter drops it. `quota` has a
        name, and how many cases with that name may run at once.
        """
        traits: Dict[str, object] = {}
        if labels:
            traits["labels"] = [_spell(label) for label in labels]
        if skip is not None:
            traits["skip"] = _spell(skip)
        if timeout_s is not None:
            traits["timeout_ms"] = round(timeout_s * 1000)
        if quota:
            traits["quota"], traits["quota_size"] = _spell(quota[0]), quota[1]
        key = key_of(name)
        self._send(name=_spell(name), key=None if key == name else key,
                   group=group and _spell(group), traits=traits or None, fault=is_fault or None)
        self._listed += 1

    def add_notice(self, text: str) -> None:
        """For a listing, whose own output nobody sees unless it fails."""
        self._send(notice=_spell(text[:KEY_MAX_CHARACTERS]))

    def end_listing(self) -> None:
        self._send(listed=self._listed)

    def more_cases(self) -> List[Tuple[str, str]]:
        """Waits for what follows `cases`, which is empty at the end. Call it between cases."""
        data = b""
        if self._feed is not None:
            self._send(mark="more")
        while self._feed is not None and not data.endswith(b"\0\0"):
            part = self._read(self._feed, 1 << 20)
            data += part
            if not part:
                self._feed, data = None, b""
        return _cases_in(os.fsdecode(data).split("\0"))

    def is_in_child(self) -> bool:
        """Whether this is a process that a test has forked."""
        return self._getpid() != self._pid

    def fileno(self) -> int:
        """Of the log, wherever a test has sent stdout."""
        return self._fd

    def say(self, text: str) -> None:
        self._put(text.encode("utf-8", "backslashreplace"))

    def start(self) -> None:
        self._send(mark="start")

    def begin(self, name: str) -> None:
        """From here on the output is this case's, and its timeout runs."""
        self._send(mark="begin", key=key_of(name))

    def end(self, name: str, status: str, reason: str = "",
            pids: Tuple[Optional[int], Optional[int]] = (None, None)) -> None:
        """`status` is pass, skip, xfail, one of FAILURES, lenient-xpass, which fails nothing, or
        lost, to run again alone. `reason` is cut if it is long. With the first and last of its
        `pids`, a case is shown no crash of an earlier one."""
        self._failed |= status in FAILURES
        reason = _spell(reason[:REASON_MAX_BYTES])
        while len(self._dumps(reason)) > REASON_MAX_BYTES:
            reason = reason[:len(reason) * 3 // 4]
        self._send(mark="end", key=key_of(name), status=status, reason=reason or None,
                   first_pid=pids[0], last_pid=pids[1])

    def finish(self) -> int:
        """Gives the exit code that rrun expects. After any other, each case runs again alone."""
        self._send(mark="finish")
        return int(self._failed)

    def give_up(self) -> None:
        """In place of finish(): the other cases get a new process, however this one ends."""
        self._send(mark="stop")

    def stop(self) -> NoReturn:
        """Ends a process that the last case has spoilt. The other cases get a new one."""
        self.give_up()
        os._exit(int(self._failed))

    def _send(self, **fields: object) -> None:
        if self.is_in_child():
            return
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            try:
                if stream:
                    stream.flush()
            except (AttributeError, OSError, ValueError):  # a test has closed or replaced it
                pass
        if not self._token:
            return
        text = self._dumps({name: value for name, value in fields.items() if value is not None})
        self._put(f"\x1e{self._token}{text}\n".encode())

    def _put(self, data: bytes) -> None:
        while data:
            try:
                data = data[self._write(self._fd, data):]
            except BlockingIOError:  # a test has made the pipe non-blocking
                select.select([], [self._fd], [])
