"""With no FUSE, and with no mounts either, a test's calls do what they do in a bare run."""
import errno
import os
import subprocess
import shutil
from hashlib import sha256
from pathlib import Path

import pytest

from harness import write

PYTHON = ["/usr/bin/python3", "-IS"]
FILES = {"data/a": "first\n", "data/b": "second\n", "data/sub/c": "third\n", "old/x/y": "deep\n",
         "gone/x/y": "", "left": "left\n", "right": "right\n", "log": "1\n", "cut": "long text\n",
         "mode": "m", "time": "t", "linked": "l", "watched": "w", "proc": "p", "empty/": ""}
CALLS = """
read("data/a"), read("@/data/b"), read("@/data/sub/../sub//./c"), read("near"), read("far")
read("c", dir_fd=os.open("@/data/sub", os.O_RDONLY))
read("../a", dir_fd=os.open("data/sub", os.O_PATH))
read("@/system"), read("/usr/../@/data/a"), read("../" * 30 + "etc/debian_version")
read("@/absent")
read("@/data/a/b")
read("@/data/a/")
read("@/loop")
read("@/" + "n" * 256)
os.open("@/near", os.O_NOFOLLOW)
os.open("@/data/a", os.O_DIRECTORY)
facts("@/old/x/y"), facts("@/data"), facts("near"), facts("@/far", follow_symlinks=False)
os.stat("@/right").st_mtime, os.stat("@/old/x").st_mtime, os.access("@/left", os.X_OK)
is_one_file("@/data/sub/c"), is_one_file("@/left"), is_one_file("@/gone")
os.readlink("@/far"), os.readlink("near"), os.path.realpath("near"), os.statvfs("@").f_namemax
os.readlink("@/left")
listing("@/data"), listing("."), os.stat("@/data").st_mtime
os.chdir("@/data/sub"), os.getcwd(), read("../b"), os.readlink("/proc/self/cwd"), os.chdir("../..")
os.fchdir(os.open("old", os.O_RDONLY)), os.getcwd(), listing("/proc/self/cwd/x"), os.chdir("@")
os.chdir("/usr"), os.getcwd(), read("..@/left"), os.chdir("@")
os.chdir("@/left")
os.readlink(f"/proc/self/fd/{os.open('data/a', os.O_RDONLY)}")
put("@/log", "2\\n", os.O_APPEND), read("log"), os.truncate("@/cut", 4), read("cut")
put("@/new", "new"), facts("new"), os.mkdir("@/made"), facts("made"), put("made/in", "in")
put("@/left", "", os.O_CREAT | os.O_EXCL)
put("@/absent/new", "")
put(f"/proc/self/fd/{os.open('proc', os.O_RDONLY)}", "written"), read("proc")
os.mkdir("@/data")
os.rmdir("@/gone/x")
os.rmdir("@/empty/.")
os.unlink("@/data")
os.rmdir("@/empty"), shutil.rmtree("@/gone"), os.mkdir("@/gone"), listing("gone")
os.unlink("@/data/b"), listing("data"), os.path.exists("@/data/b")
os.rename("@/old", "@/made/moved"), read("made/moved/x/y"), os.path.exists("old")
os.rename("made", "data")
os.rename("@/new", "@/data/a"), read("data/a"), exchange("@/left", "right"), read("left")
os.link("@/linked", "@/twin"), put("twin", "both"), read("linked")
os.symlink("@/data/sub", "@/into"), listing("into"), read("@/into/../a"), os.unlink("@/into")
os.fchmod(os.open("mode", os.O_RDONLY), 0o600), facts("mode"), read("mode")
os.utime(os.open("time", os.O_RDONLY), (7, 7)), os.utime("@/log", (8, 8)), os.stat("time").st_mtime
watch("@/watched"), name_a_nameless_file("@/named"), read("named"), facts("named")
through_fifo("@/fifo"), through_socket("socket"), through_socket(tempfile.mkdtemp() + "/socket")
fcntl.fcntl(os.open("@/log", os.O_RDONLY), fcntl.F_GETFL) & (os.O_NONBLOCK | os.O_ACCMODE)
output("./script", "a b"), output("@/script", *"x" * 300), output("nested", env={"PATH": "@"})
output("@/left")
output("@/unknown")
output("@/orphan")
output("sh", "-c", "cd @/data && cp -r sub ../copy && ls ../copy && cat /dev/fd/3 3<a")
"""


def make_project(folder):
    for path in folder.iterdir():
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    for name, text in FILES.items():
        (folder / name).mkdir() if name.endswith("/") else write(folder / name, text)
    for name, target in {"near": "data/sub/c", "far": folder / "data/a", "loop": "loop",
                         "system": "/etc/debian_version"}.items():
        (folder / name).symlink_to(target)
    write(folder / "script", '#!/bin/sh -e\necho "$0" $# "$1"\n', 0o755)
    write(folder / "nested", f"#!{folder}/script one word\n", 0o755)
    write(folder / "orphan", f"#!{folder}/absent\n", 0o755)
    write(folder / "unknown", "\0\0", 0o755)
    shutil.copy(Path(__file__).with_name("calls.py"), folder)
    for path in folder.rglob("*"):
        os.utime(path, (5, 5), follow_symlinks=False)


def state_of(folder):
    return {path: os.readlink(path) if path.is_symlink()
            else (path.stat().st_mode, path.is_dir() or path.read_bytes())
            for path in folder.rglob("*")}


@pytest.mark.needs("/etc/debian_version")
def test_calls_give_their_bare_results_and_their_changes_come_back(rrun, runner):
    command, calls = [*PYTHON, "calls.py"], CALLS.lstrip()
    make_project(rrun.cwd)
    bare, state = rrun.tool(*command, input=calls).out, state_of(rrun.cwd)
    assert bare.count("=> E") == 19
    for _ in ("on demand", "as remembered"):
        make_project(rrun.cwd)
        assert rrun(*runner.options, *command, input=calls).out.splitlines() == bare.splitlines()
        assert state_of(rrun.cwd) == state
        assert [(rrun.cwd / name).stat().st_mtime for name in ("time", "data/sub")] == [7, 5]


READER = """#include <stdio.h>
#include <unistd.h>
int main(int count, char **words) {
    char own[999] = "", text[99] = "";
    FILE *file = fopen(DATA, "r");
    return readlink("/proc/self/exe", own, sizeof own) < 0 || !file || !fgets(text, 99, file)
        || printf("%s %s %s", words[0], own, text) < 0;
}"""


@pytest.mark.parametrize("kind", ["dynamic", "static", "own loader"])
def test_a_path_that_is_compiled_in_opens(rrun, runner, compile_c, kind):
    data, loader = write(rrun.cwd / "data/golden", "golden\n"), rrun.cwd / "sysroot/ld.so"
    loader.parent.mkdir()
    shutil.copy(next(Path("/usr/lib").glob("*-linux-gnu/ld-linux-*.so.*")), loader)
    flags = {"dynamic": [], "static": ["-static"], "own loader": [f"-Wl,-I{loader}"]}[kind]
    program = compile_c(READER, "reader", f'-DDATA="{data}"', *flags)
    # The second starts the program where rrun could not know of it beforehand.
    for command in [[program], ["sh", "-c", "cd data; exec ../read''er"]]:
        assert rrun(*runner.options, *command).out == rrun.tool(*command).out


def test_a_plugin_is_found_by_origin(rrun, runner, compile_c):
    (rrun.cwd / "lib").mkdir()
    compile_c("int answer(void) { return 42; }", "lib/libplugin.so", "-shared", "-fPIC")
    compile_c("""#include <dlfcn.h>
        int main(void) { return ((int (*)(void))dlsym(dlopen("libplugin.so", 1), "answer"))(); }""",
              "host", "-Wl,-rpath,$ORIGIN/lib")
    rrun(*runner.options, "./host", code=42)


def objects_of(agent, content):
    return list((agent.state / "objects").glob(sha256(content).hexdigest() + "-*"))


def test_only_what_is_read_travels(rrun, runner):
    for name in ["read", "listed", "replaced"]:
        write(rrun.cwd / "data" / name, f"{name} {os.urandom(8).hex()}")
    texts = {path.name: path.read_bytes() for path in (rrun.cwd / "data").iterdir()}
    run = rrun(*runner.options, "sh", "-c", "cd data; stat -c %s *; echo >replaced; wc -c <read")
    assert run.out.split() == ["23", "21", "25", "21"]
    assert [name for name, text in texts.items() if objects_of(runner, text)] == ["read"]


def test_a_folder_that_may_only_be_read_stays_so(rrun, runner):
    write(rrun.cwd / "shut/sub/file", "text", 0o444)
    for name in ["shut/sub", "shut"]:
        (rrun.cwd / name).chmod(0o555)
    script = "cd shut; ls; cat sub/file; ! touch new && ! rm -f sub/file && ! echo >$PWD/sub/file"
    assert rrun(*runner.options, "sh", "-c", script).out == "sub\ntext"
    assert (rrun.cwd / "shut/sub/file").read_text() == "text"
    assert (rrun.cwd / "shut").stat().st_mode & 0o777 == 0o555
    for name in ["shut/sub", "shut"]:
        (rrun.cwd / name).chmod(0o755)


def test_hidden_files_stay_hidden_on_the_same_machine(rrun, mountless):
    write(rrun.cwd / ".env", "secret")
    for level in ["landlock", "no-namespaces"]:
        rrun("-H", "local", "--keep=0", f"--sandbox={level}", "sh", "-c", "! test -e $PWD/.en''v")


def test_each_test_has_temporary_folders_of_its_own(rrun, mountless):
    script = "for f in /tmp /var/tmp /dev/shm $HOME; do mkdir $f/taken || exit; done; echo $HOME"
    for _ in range(2):
        assert rrun(*mountless.options, "sh", "-c", script).out == "/rrun/home\n"
    assert not Path(f"/proc/{mountless.pid}/root/tmp/taken").exists()


def test_a_socket_whose_real_path_is_too_long_serves(rrun, mountless):
    script = """import socket
server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
server.bind(path := "/tmp/" + "d" * 80 + "/socket")
server.listen()
client.connect(path)"""
    rrun(*mountless.options, "sh", "-c", f'mkdir /tmp/{"d" * 80}; "$@"', "-", *PYTHON, "-c", script)


def test_no_call_changes_the_cache(rrun, mountless):
    data = write(rrun.cwd / "data", f"precious {os.urandom(8).hex()}")
    script = """import mmap, os
fd = os.open("data", os.O_RDONLY)
kept = mmap.mmap(fd, 0, prot=mmap.PROT_READ)
[real] = [line.split()[-1] for line in open("/proc/self/maps") if line.endswith("/data\\n")]
os.fchmod(fd, 0o600), os.utime(fd, (1, 1))
for path in [real, "/" + real, f"/proc/self/fd/{fd}", f"/proc/self/root{real}"]:
    for change in [lambda: os.chmod(path, 0o666), lambda: os.utime(path, (2, 2)),
                   lambda: os.truncate(path, 3), lambda: open(path, "w").write("spoilt"),
                   lambda: os.link(path, "twin"), lambda: open("twin", "a").write("spoilt")]:
        try:
            change()
        except OSError:
            pass
print(open("data").read())"""
    assert "spoilt" in rrun(*mountless.options, "--discard", *PYTHON, "-c", script, "data").out
    [cached] = objects_of(mountless, data.read_bytes())
    assert cached.read_bytes() == data.read_bytes()
    assert (cached.stat().st_mode, cached.stat().st_mtime) == (data.stat().st_mode,
                                                               data.stat().st_mtime)


def test_an_overlays_mark_deletes_nothing(rrun, mountless):
    kept = write(rrun.cwd / "folder/kept")
    rrun(*mountless.options, *PYTHON, "-c",
         "import os; os.setxattr('folder', 'user.overlay.opaque', b'y')", "folder/kept", code=None)
    assert kept.exists()


def test_a_lock_file_is_the_tests_own_and_one_for_all_its_processes(rrun, mountless):
    write(rrun.cwd / "lock", os.urandom(8).hex())
    holder = rrun.start(*mountless.options, "flock", "lock", "sh", "-c", "echo held; cat",
                        stdin=subprocess.PIPE)
    holder.expect("held")
    run = rrun(*mountless.options, "flock", "-n", "lock", "sh", "-c", "flock -n 3 3>>lock; echo $?")
    holder.finish(input=b"x")
    assert run.out == "1\n"


def test_a_reader_that_is_left_with_old_bytes_is_named_and_never_blamed(rrun, mountless):
    write(rrun.cwd / "log", "old\n")
    run = rrun(*mountless.options, "sh", "-c", "exec 3<log; echo new >>log; grep new <&3", code=125)
    assert "log keeps its old bytes" in run.err
    assert rrun(*mountless.options, "sh", "-c", "cat log; echo new >>log; false", code=1).err == ""


def test_an_open_that_is_refused_empties_no_file(rrun, mountless):
    kept = write(rrun.cwd / "kept", "precious")
    script = """import ctypes, os, struct
openat2, no_symlinks = 437, 4
how = struct.pack("3Q", os.O_WRONLY | os.O_TRUNC, 0, no_symlinks)
print(ctypes.CDLL(None).syscall(openat2, -100, os.getcwdb() + b"/kept", how, ctypes.c_long(24)))"""
    assert rrun(*mountless.options, *PYTHON, "-c", script).out == "-1\n"
    assert kept.read_text() == "precious"


FAILING = """import os, resource
def fails(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return print(error.errno)
    raise SystemExit(f"{call} {arguments} worked")
for folder in ["", os.getcwd() + "/"]:
    for call, *names in [(os.rename, "data", "left"), (os.rename, "right", "data"),
                         (os.rename, "old", "gone"), (os.rename, "near", "absent/new"),
                         (os.link, "linked", "log"), (os.rmdir, "old"), (os.unlink, "empty")]:
        fails(call, *(folder + name for name in names))
    fails(os.truncate, folder + "cut", -1)
# The last path is too long for the thread's stack, so rrun opens it in the thread's place.
deep = "/tmp/" + "/".join(["d" * 200] * 3)
os.makedirs(deep)
with open(deep + "/own", "w") as file:
    file.write("own")
limits = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
for path in ["mode", os.getcwd() + "/time", "far", deep + "/own"]:
    for flags in [os.O_WRONLY | os.O_TRUNC, os.O_RDWR | os.O_CREAT | os.O_TRUNC, os.O_TRUNC]:
        fails(os.open, path, flags)
for path in ["log", "new", deep + "/new"]:
    fails(os.open, path, os.O_WRONLY | os.O_CREAT)
resource.setrlimit(resource.RLIMIT_NOFILE, limits)
assert [open(path).read() for path in ["mode", deep + "/own"]] == ["m", "own"]
os.close(os.open(deep + "/own", os.O_WRONLY | os.O_TRUNC))
assert os.listdir(deep) == ["own"] and not os.path.getsize(deep + "/own")"""


def test_a_call_that_fails_changes_nothing(rrun, runner):
    def state():
        return state_of(rrun.cwd), {path: (path.lstat().st_mtime, path.lstat().st_ino)
                                    for path in rrun.cwd.rglob("*")}
    make_project(rrun.cwd)
    before = state()
    for _ in ("on demand", "as remembered"):
        run = rrun(*runner.options, *PYTHON, "-", input=FAILING)
        assert run.out.split()[16:] == [str(errno.EMFILE)] * 15
        assert state() == before


def test_a_path_leads_out_of_a_deleted_folder(rrun, mountless):
    gone = write(rrun.cwd / "gone", "read\n")
    script = "mkdir sub; cd sub; rmdir ../sub; cat ../gone; rm ../gone"
    assert rrun(*mountless.options, "sh", "-c", script).out == "read\n"
    assert not gone.exists()
