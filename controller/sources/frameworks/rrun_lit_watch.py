"""Watches the RUN lines of one lit test, for what lit's own verdict does not tell.

Every test format that has RUN lines hands them to one of two functions in lit.TestRunner, with all
substitutions made. Those two are wrapped, so a format of the suite's own needs no change.
"""
from __future__ import annotations

import os
import re
import signal
import subprocess
from typing import Any, Callable, Iterator

import rrun_lit_shell as shell
from rrun_lit_variables import PinConflict, Variables

_LINE_NUMBER = re.compile(r"RUN: at line (\d+)")
# Each version's way to log that. A quotation of the test's text, as FileCheck makes, has none.
_LINE_BEGUN = re.compile(r"""^(?:# |\+ : '|\$ ":" "|(?!# \|).* # )?RUN: at line (\d+)""", re.M)
_NOT_FOUND = re.compile(r"'([^'\n]*)': command not found")
_NO_INTERPRETER = re.compile(r"Could not create process \((.*)\) due to \[Errno 2\]")
_NO_LIBRARY = re.compile(
    r"(\S+): error while loading shared libraries: (\S+): cannot open shared object file")
CODE_NOT_FOUND = 127
CODE_SIGNALLED = 128  # from a shell, with the signal added


def _absent(program: str) -> str:
    if "/" in program:
        return f"{program} does not exist\nwas it built?"
    return f"{program} not found in the PATH that lit gives the test"


def _absent_in_trace(trace: str, script: str, cwd: str, has_failed: bool) -> Iterator[str]:
    """The programs that bash reached, by its set -x, and that were not there."""
    reached = [command for line in trace.split("\n") if line.startswith("+")
               for command in shell.commands(line.lstrip("+"))]
    names = [os.path.basename(command.program) for command in reached]
    for index, command in enumerate(reached):
        program = command.program
        # A test's own output may have lines that start with a plus, too.
        if not program or not (has_failed or command.is_negated) or program not in script:
            continue
        if "/" not in program:
            complaint = rf"[ '‘]{re.escape(program)}['’]?: (command not found|No such file)"
            if re.search(complaint, trace):
                yield program
        elif os.path.isabs(program) or not {"cd", "pushd"} & {*names[:index]}:
            if not os.path.exists(os.path.join(cwd, program)) and not {"rm", "mv"} & {
                    *names[index:]}:
                yield program


def _show_code(code: int) -> str:
    number = -code if code < 0 else code - CODE_SIGNALLED
    if number not in [known.value for known in signal.Signals]:
        return f"exit code {code}"
    name = signal.Signals(number).name
    return f"killed by {name}" if code < 0 else f"exit code {code}, as after {name},"


class Watch:
    """Installs itself once. begin() starts each test, and the public fields describe it."""

    _results: list[Any]  # of the commands that lit's own shell has finished
    _process: Any  # the last that was started

    def __init__(self, runner: Any, variables: Variables) -> None:
        self._variables = variables
        self.begin()
        if hasattr(runner, "executeScript"):  # lit 24 has only its own shell
            runner.executeScript = self._wrap_script(runner.executeScript, is_bash=True)
        runner.executeScriptInternal = self._wrap_script(runner.executeScriptInternal,
                                                         is_bash=False)
        run_commands, start_process = runner.executeShCmd, subprocess.Popen.__init__

        def keep_results(command: Any, state: Any, results: list[Any], *rest: Any,
                         **named: Any) -> Any:
            self._results = results
            return run_commands(command, state, results, *rest, **named)

        def keep_process(process: Any, *rest: Any, **named: Any) -> None:
            start_process(process, *rest, **named)
            self._on_process(process, named.get("cwd"))

        runner.executeShCmd = keep_results
        setattr(subprocess.Popen, "__init__", keep_process)

    def begin(self) -> None:
        self.conflict = ""
        self.missing = ""  # why a program could not start
        self.failure = ""  # how the last script failed, and where
        self.first_pid = 0
        self._results = []
        self._process = None

    def output_so_far(self) -> str:
        """lit holds a test's output until it ends, so a test that is killed would leave none."""
        text = ""
        for result in self._results:
            if result.command.args[0] != "@echo":
                text += f"# executed command: {' '.join(map(str, result.command.args))}\n"
            text += result.stdout + result.stderr
        if self._process:
            words = self._process.args
            text += f"# running: {words if isinstance(words, str) else ' '.join(map(str, words))}\n"
            # Where communicate() gathers what it has read. It offers no other way to look.
            for pieces in getattr(self._process, "_fileobj2output", {}).values():
                text += b"".join(pieces).decode(errors="replace")
        return text

    def _on_process(self, process: Any, cwd: str | None) -> None:
        """A wrapper such as not --crash may take a missing program for the end that it expects."""
        self._process = process
        self.first_pid = self.first_pid or process.pid
        if isinstance(process.args, list) and len(process.args) > 1:
            program = shell.program_of([os.fsdecode(word) for word in process.args])
            if (program != process.args[0] and "/" in program
                    and not os.path.exists(os.path.join(cwd or "", program))):
                self.missing = self.missing or _absent(program)

    def _settle_pins(self, lines: list[str], environment: dict[str, str]) -> Iterator[str]:
        for line in lines:
            number = _LINE_NUMBER.search(line)
            origin = f"the RUN at line {number[1]}" if number else "a RUN line"
            try:
                yield self._variables.settle_line(line, origin, environment)
            except PinConflict as conflict:
                self.conflict = str(conflict)
                raise

    def _wrap_script(self, execute: Callable[..., Any], is_bash: bool) -> Callable[..., Any]:
        def watched(test: Any, lit_config: Any, base: str, lines: list[str], cwd: str, *rest: Any,
                    **named: Any) -> Any:
            script = "\n".join(lines)
            settled = list(self._settle_pins(lines, test.config.environment))
            result = execute(test, lit_config, base, settled, cwd, *rest, **named)
            # Before lit 18, a line that cannot be parsed gives a verdict instead.
            if isinstance(result, tuple):
                out, err, code = result[:3]
                for program in _absent_in_trace(err, script, cwd, bool(code)) if is_bash else ():
                    self.missing = self.missing or _absent(program)
                if code:
                    self._explain(int(code), err if is_bash else out + err, is_bash)
            return result
        return watched

    def _explain(self, code: int, output: str, is_bash: bool) -> None:
        numbers = _LINE_BEGUN.findall(output)
        self.failure = _show_code(code) + (f" at line {numbers[-1]}" if numbers else "")
        last_line = output[output.rfind(f"RUN: at line {numbers[-1]}"):] if numbers else output
        if code == CODE_NOT_FOUND and not is_bash:
            for program in _NOT_FOUND.findall(last_line):
                self.missing = self.missing or _absent(program)
            for program in _NO_INTERPRETER.findall(last_line):
                self.missing = self.missing or f"the interpreter of {program} was not found"
        for program, library in _NO_LIBRARY.findall(last_line):
            self.missing = self.missing or f"{library} not found\nneeded by {program}"
