"""Reads a RUN line, far enough to tell which programs it starts and which variables it changes.

It serves for lit's own shell and for bash alike, and expands nothing. Each word knows its place in
the line, so that a change can be taken out again.
"""
from __future__ import annotations

import os
import re
from typing import Iterator, NamedTuple

_PIECE = r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\."""
_TOKEN = re.compile(
    r"(?P<redirect>\d*[<>]+&?|&>>?)|(?P<operator>[;|&()\n])"
    r"|(?P<word>(?:\$\([^()]*\)|`[^`]*`|" + _PIECE + r"""|[^\s'"\\;|&()<>])+)""", re.DOTALL)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_KEYWORDS = {"{", "!", "if", "then", "elif", "else", "while", "until", "do"}
_WRAPPER = re.compile(
    r"not(-\d+)?|command|exec|ionice|nice|nohup|setsid|stdbuf|taskset|time|timeout|valgrind")
_TIME_OPTIONS = {"-f", "--format", "-o", "--output"}  # whose operand could pass for a program
_SHELLS = {"sh", "bash", "dash"}


class Word(NamedTuple):
    text: str  # without its quotes
    start: int
    end: int


class Change(NamedTuple):
    name: str  # empty for env -i, whose place is where env's assignments begin
    value: str | None  # None unsets
    start: int
    end: int


class Command:
    """One simple command. Its program is the one behind all wrappers, or empty."""

    def __init__(self, words: list[Word]) -> None:
        self.program = ""
        self.is_negated = False
        self.changes: list[Change] = []
        self.script: Word | None = None  # of sh -c
        self._folder = ""  # of env -C
        rest = words[::-1]
        while rest and not self.program:
            self._take(rest.pop(), rest)
        # A launcher that is not known here may still start env or a shell.
        while rest and os.path.basename(self.program) not in ("echo", "printf", "@echo"):
            name = os.path.basename(rest.pop().text)
            if name == "env":
                self._take_env(rest)
            elif name in _SHELLS:
                self._take_script(rest)

    def _take(self, word: Word, rest: list[Word]) -> None:
        name = os.path.basename(word.text)
        self.is_negated |= word.text == "!" or name.partition("-")[0] == "not"
        if _ASSIGNMENT.match(word.text):
            self._assign(word)
        elif name == "env":
            self._take_env(rest)
        elif word.text in ("export", "unset"):
            while rest:
                operand = rest.pop()
                if word.text == "unset":
                    self.changes.append(Change(operand.text, None, operand.start, operand.end))
                elif "=" in operand.text:
                    self._assign(operand)
        elif _WRAPPER.fullmatch(name):
            while rest and re.match(r"-|\d[^/]*$|[A-Z]+$", rest[-1].text):
                if rest.pop().text in _TIME_OPTIONS and name == "time":
                    del rest[-1:]
        elif word.text not in _KEYWORDS:
            self.program = os.path.join(self._folder, word.text) if "/" in word.text else word.text
            if name in _SHELLS:
                self._take_script(rest)

    def _assign(self, word: Word) -> None:
        name, _, value = word.text.partition("=")
        self.changes.append(Change(name, value, word.start, word.end))

    def _take_script(self, rest: list[Word]) -> None:
        if len(rest) > 1 and re.fullmatch(r"-\w*c", rest[-1].text):
            self.script = rest[-2]

    def _take_env(self, rest: list[Word]) -> None:
        clears = False
        while rest and rest[-1].text.startswith("-"):
            option = rest.pop()
            known = re.fullmatch(r"(?:(-u|--unset=?)|-C|--chdir=?)(.*)", option.text, re.DOTALL)
            if known and (known[2] or rest):
                operand = (Word(known[2], option.end - len(known[2]), option.end) if known[2]
                           else rest.pop())
                if known[1]:
                    self.changes.append(Change(operand.text, None, operand.start, operand.end))
                else:
                    self._folder = os.path.join(self._folder, operand.text)
            clears |= option.text in ("-", "-i", "--ignore-environment")
        if clears and rest:
            self.changes.append(Change("", None, rest[-1].start, rest[-1].start))
        while rest and "=" in rest[-1].text:
            self._assign(rest.pop())


def _unquote(piece: re.Match[str]) -> str:
    text = piece[0]
    if text[0] == '"':
        return re.sub(r'\\(["\\$`])', r"\1", text[1:-1])
    return text[1:-1] if text[0] == "'" else text[1:]


def _split(line: str, start: int, end: int) -> Iterator[list[Word]]:
    words: list[Word] = []
    is_redirected = False
    for token in _TOKEN.finditer(line, start, end):
        if token["operator"]:
            yield words
            words = []
        elif token["word"] and not is_redirected:
            words.append(Word(re.sub(_PIECE, _unquote, token[0]), *token.span()))
        is_redirected = bool(token["redirect"])
    yield words


def commands(line: str, start: int = 0, end: int | None = None) -> Iterator[Command]:
    """The simple commands of a line, and those in the quoted scripts that it gives to sh -c."""
    for words in _split(line, start, len(line) if end is None else end):
        command = Command(words)
        yield command
        if command.script and line[command.script.start] in "'\"":
            yield from commands(line, command.script.start + 1, command.script.end - 1)


def program_of(arguments: list[str]) -> str:
    return Command([Word(argument, 0, 0) for argument in arguments]).program
