"""Stand-in drivers, and copies of a real one, in any version."""
import functools
import platform
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from harness import SOURCE, build, linux, write

LEVEL_ZERO, COMPILER = "libze_intel_gpu.so.1", "libigc.so.2"
POCL = next(Path("/usr/lib").glob("*/libpocl.so.2"), Path("/usr/lib/libpocl.so.2")).resolve()
SYSTEM_LIBRARIES = f"usr/lib/{platform.machine()}-linux-gnu"
PLACEHOLDER = b"@" * 40
LIBRARY = f'const char *tag(void) {{ return "{PLACEHOLDER.decode()}"; }}'
# Prints the tag of each library that it is given, and unloads it as Level Zero's loader does.
LOADS = r"""
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int main(int count, char **names)
{
    while (*++names) {
        void *library = dlopen(*names, RTLD_NOW);
        const char *tag = library ? ((const char *(*)(void))dlsym(library, "tag"))() : "none";
        puts(tag);
        if (strstr(tag, "crashes"))
            abort();
        if (library)
            dlclose(library);
    }
}
"""
# Prints the name and the version of the first OpenCL CPU driver.
ASKS_OPENCL = (SOURCE / "agent/devices/probe/opencl.c").read_text()


@functools.cache
def _built(soname, flags):
    with tempfile.TemporaryDirectory() as folder:
        return build.compile_c(LIBRARY, Path(folder, soname),
                               ["-shared", "-fPIC", f"-Wl,-soname,{soname}", *flags]).read_bytes()


def library(folder, soname, version="", tag=None, flags=()):
    """Installs a library whose tag() gives its version, under a file name that ends with that."""
    path = folder / (f"{soname.partition('.so')[0]}.so.{version}" if version else soname)
    folder.mkdir(parents=True, exist_ok=True)
    text = (tag or version).encode().ljust(len(PLACEHOLDER), b"\0")
    path.write_bytes(_built(soname, tuple(flags)).replace(PLACEHOLDER, text))
    if path.name != soname:
        (folder / "new-link").symlink_to(path.name)
        (folder / "new-link").replace(folder / soname)
    return path


def pocl(prefix, version):
    """Installs this machine's PoCL, made to report another version, as a conda package lies."""
    code = POCL.read_bytes()
    old = re.search(rb"PoCL (\d[^ \0]*)", code)[1]
    copy = prefix / "lib" / POCL.name
    shutil.copytree(POCL.parent / "pocl", prefix / "lib/pocl")
    version = version.ljust(len(old), "0")[:len(old)]
    copy.write_bytes(code.replace(old, version.encode()))
    write(prefix / "etc/OpenCL/vendors/pocl.icd", str(copy))
    return version


def intel_machine(root):
    """The files by which an agent finds an Intel GPU."""
    device = "sys/bus/pci/devices/0000:00:02.0"
    for name, text in {"vendor": "0x8086", "device": "0x9a49", "class": "0x030000",
                       "drm/renderD128/dev": ""}.items():
        write(root / device / name, f"{text}\n")
    write(root / "dev/dri/renderD128", "", 0o666)
    return root


def neo(prefix, version, folder="lib", tag=None):
    """Installs a stand-in for Intel's driver, with its compiler."""
    library(prefix / folder, LEVEL_ZERO, version, tag)
    library(prefix / folder, COMPILER, tag=f"igc of {version}")
    return prefix


def tarball(path, root, top="."):
    with tarfile.open(path, "w:gz") as archive:
        archive.add(root, top)
    return path


def deb(path, root):
    write(root / "DEBIAN/control", "Package: standin\nVersion: 1\nArchitecture: all\n"
                                   "Maintainer: nobody\nDescription: a stand-in\n")
    (root / "DEBIAN").chmod(0o755)
    path.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["dpkg-deb", "-Zgzip", "--build", root, path], check=True, capture_output=True)
    return path


def own_system(folder):
    """Lays the folder's usr and etc over this process's. For a mount namespace of its own."""
    for name in ("usr", "etc"):
        if (folder / name).exists():
            linux.mount("overlay", f"/{name}", "overlay",
                        options=f"lowerdir={folder / name}:/{name}")


def run_one(rrun, runner, command, *options, **more):
    """Runs a suite of one test. Its result also has `out`."""
    write(rrun.cwd / "tests.txt", f"{command}\n")
    (result,) = rrun.test(runner, "tests.txt", *options, **more).results
    return {**result, "out": output_of(result)}


def output_of(result):
    return Path(result["stdout"]).read_text() if result["stdout"] else ""
