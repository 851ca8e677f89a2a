"""What the scenarios about files share."""
import hashlib
import os
import shutil

from harness import write

LIBRARY = "int {name}(void) {{ return {value}; }}"
CALLER = """#include <stdio.h>
int {name}(void);
int main(void) {{ printf("%d\\n", {name}()); }}"""


def is_cached(agent, content):
    """Whether a file with these bytes has reached the agent."""
    content = content.encode() if isinstance(content, str) else content
    return any((agent.state / "objects").glob(hashlib.sha256(content).hexdigest() + "-*"))


def unique(label="content"):
    """Text that no agent has in its cache."""
    return f"{label} {os.urandom(8).hex()}\n"


def library(compile_c, path, name="answer", value=42, *flags, source=None):
    """Builds a library whose soname is its file's name up to the first number."""
    stem, _, version = path.name.partition(".so")
    soname = f"{stem}.so" + "".join(f".{part}" for part in version.split(".")[1:2])
    built = compile_c(source or LIBRARY.format(name=name, value=value), ".built", "-shared",
                      "-fPIC", f"-Wl,-soname,{soname}", *flags)
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(built, path)
    if soname != path.name:
        path.with_name(soname).symlink_to(path.name)
    return path


def caller(compile_c, path, needed, *flags, name="answer"):
    """Builds a program that prints what a function of the library gives."""
    built = compile_c(CALLER.format(name=name), ".built", "-Wl,--no-as-needed", str(needed), *flags)
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(built, path)
    return path


def fill(folder, files):
    for name, content in files.items():
        write(folder / name, content)
    return folder


def contents(folder):
    """Everything below a folder: a file's text, a link's target, or None for a folder."""
    return {str(path.relative_to(folder)): f"-> {os.readlink(path)}" if path.is_symlink()
            else None if path.is_dir() else path.read_text() for path in folder.rglob("*")}
