"""The build under test, which RRUN_BUILD names, and programs compiled for one scenario."""
import contextlib
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("RRUN_BUILD", SOURCE / "build")).resolve()
RRUN = BUILD / "bin/rrun"
AGENT = BUILD / "bin/rrun-agent"
# Only a sanitized build names a folder there.
_FOLDER_NOTE = BUILD / "tests/sanitizer-folder"
SANITIZER_FOLDER = _FOLDER_NOTE.read_text().strip() if _FOLDER_NOTE.exists() else ""
SANITIZED = bool(SANITIZER_FOLDER)
SANDBOX_REPORTS = Path(SANITIZER_FOLDER, "sandbox")
LIT = max(Path("/usr/lib").glob("llvm-*/build/utils/lit/lit.py"), default=Path("/usr/bin/lit"))


def program(name):
    """The built tests/programs/NAME.c. A library's name ends in .so."""
    path = BUILD / "tests/programs" / name
    assert path.exists(), f"{path} has not been built"
    return path


def compile_c(source, output, flags=(), compiler="cc"):
    """Compiles a snippet, or copies it from the cache if the same one was compiled before."""
    flags = [str(flag) for flag in flags]
    language = "c++" if compiler.endswith("++") else "c"
    command = [compiler, "-g", "-D_GNU_SOURCE", "-x", language, "-", "-x", "none", *flags]
    output.parent.mkdir(parents=True, exist_ok=True)
    key = hashlib.sha256(repr((command, source)).encode()).hexdigest()
    cached = BUILD / "tests/compiled" / key
    if cached.exists():
        return Path(shutil.copy(cached, output))
    done = subprocess.run([*command, "-o", output], input=source, text=True, capture_output=True,
                          cwd=output.parent)
    assert done.returncode == 0, done.stderr
    # The key does not cover the contents of files that the flags name.
    if all(flag.startswith("-") and not flag.startswith(("-L", "-I")) for flag in flags):
        cached.parent.mkdir(parents=True, exist_ok=True)
        os.replace(shutil.copy(output, f"{cached}.{os.getpid()}"), cached)
    return output


def open_sanitizer_folder():
    os.makedirs(SANITIZER_FOLDER, exist_ok=True)
    with contextlib.suppress(PermissionError):
        os.chmod(SANITIZER_FOLDER, 0o1777)
        SANDBOX_REPORTS.touch()
        SANDBOX_REPORTS.chmod(0o666)


def take_sanitizer_reports():
    """The reports that any process of this build has written since the last call."""
    if not SANITIZED:
        return []
    texts = {}
    for path in Path(SANITIZER_FOLDER).glob("report.*"):
        with contextlib.suppress(FileNotFoundError, PermissionError):  # another pytest took it
            text = path.read_text(errors="replace")
            path.unlink()
            texts[path.name] = text
    if SANDBOX_REPORTS.exists() and (text := SANDBOX_REPORTS.read_text(errors="replace")):
        os.truncate(SANDBOX_REPORTS, 0)
        texts["a spawner or an init"] = text
    return [f"{name}:\n{text}" for name, text in texts.items()
            if any(mark in text for mark in ("ERROR", "runtime error", "ThreadSanitizer:"))]
