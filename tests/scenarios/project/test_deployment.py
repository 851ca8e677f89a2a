"""Installed outside the checkout, in each of the three ways, rrun runs a suite."""
import os
import re
import shutil

import pytest

from harness import BUILD, SOURCE, Process, linux, read_events, write
from harness.agents import SYSTEM_PATH

pytestmark = pytest.mark.unsanitized("packages are made from the optimised build")


def tool(*command, **options):
    return Process(command, env={"PATH": SYSTEM_PATH}, **options).finish(timeout=900)


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("dpkg-dev is not installed")
    folder = tmp_path_factory.mktemp("dist")
    tool(SOURCE / "deploy/packaging/build", BUILD, folder)
    return folder


@pytest.fixture(scope="module")
def unpacked(dist, lab):
    folder = lab.new_folder("tarball-")
    tool("tar", "-C", folder, "--strip-components=1", "-xf", *dist.glob("*.tar.gz"))
    return folder


def hide_checkout():
    linux.enter_mount_namespace()
    for folder in (BUILD, SOURCE):
        linux.mount_tmpfs(folder)


def check_a_suite_runs(rrun, prefix, enter=hide_checkout):
    write(rrun.cwd / "suite/passes", "#!/bin/sh\n")
    write(rrun.cwd / "suite/fails", "#!/bin/sh\nexit 1\n")
    run = rrun.tool("sh", "-c", "command -v rrun >&2; rrun test --keep 0 --json - suite", code=1,
                    env={"PATH": f"{prefix}/bin:/bin"}, preexec_fn=enter)
    assert run.err.startswith(f"{prefix}/bin/rrun\n")
    assert {result["test"]: result["status"] for result in read_events(run.out, "result")} \
        == {"passes": "pass", "fails": "fail"}


@pytest.fixture
def private_system(lab):
    """A preexec_fn under which changes to /usr, /etc and /var/lib go to a scratch folder."""
    changes = lab.new_folder("system-")

    def enter():
        linux.enter_mount_namespace()
        for folder in ("/usr", "/etc", "/var/lib", "/var/log", "/var/cache"):
            upper, work = (changes / f"{kind}{folder}" for kind in ("upper", "work"))
            upper.mkdir(parents=True, exist_ok=True)
            work.mkdir(parents=True, exist_ok=True)
            linux.mount("overlay", folder, "overlay",
                        options=f"lowerdir={folder},upperdir={upper},workdir={work}")
        linux.mount_tmpfs("/run")
        for folder in (BUILD, SOURCE):
            linux.mount_tmpfs(folder)
    return enter


@pytest.mark.root
def test_the_debs_install_serve_and_purge(rrun, dist, lab, private_system):
    def shell(line):
        return rrun.tool("sh", "-ec", line, preexec_fn=private_system,
                         env={"PATH": SYSTEM_PATH}).out
    shell(f"dpkg --force-unsafe-io --no-triggers -i {dist}/*.deb")
    check_a_suite_runs(rrun, "/usr", private_system)
    assert shell("find /etc/systemd -name 'rrun*'") == ""

    # What systemd would do with the unit.
    unit = shell("cat /usr/lib/systemd/system/rrun-agent.service")
    command = re.search("^ExecStart=(.*)", unit, re.MULTILINE)[1]
    shell(f"install -o rrun -m 600 {lab.runner()} /etc/rrun/identity.pem;"
          "install -d -o rrun -m 700 /var/lib/rrun")
    service = rrun.start_tool(
        "sh", "-c", "install -d -o rrun /run/rrun; exec setpriv --reuid rrun --regid rrun "
        f"--groups video,render --inh-caps +syslog --ambient-caps +syslog {command}",
        preexec_fn=private_system, env={"PATH": SYSTEM_PATH, "HOME": "/var/lib/rrun"}, cwd="/")
    service.expect("listening on 0.0.0.0:7411")
    assert rrun("-H", "tls://127.0.0.1", "--identity", lab.user(), "grep", "-E",
                "^(CapPrm|NoNewPrivs)", "/proc/self/status").out.split() \
        == ["CapPrm:", "0" * 16, "NoNewPrivs:", "1"]
    service.terminate()
    service.finish()

    shell("dpkg --no-triggers --purge rrun rrun-agent")
    assert shell("find /usr/bin /usr/share/man/man1 /var/lib -maxdepth 1 -name 'rrun*'") == ""


@pytest.mark.needs("lintian")
def test_lintian_finds_no_error(dist):
    tool("lintian", "--fail-on", "error", *dist.glob("*.deb"))


def test_the_tarball_is_static_and_runs_a_suite(rrun, unpacked):
    for name in ("rrun", "rrun-agent"):
        assert "NEEDED" not in tool("readelf", "-d", unpacked / "bin" / name).out
    check_a_suite_runs(rrun, unpacked)


def test_the_static_rrun_looks_names_up(rrun, unpacked, agent, lab):
    rrun.tool(unpacked / "bin/rrun", "-H", f"tls://localhost:{agent.port}", "--identity",
              lab.user(), "true")


def test_the_tarball_has_the_licences_and_a_way_to_relink(unpacked):
    doc = unpacked / "share/doc/rrun"
    assert {"libc6-dev", "libseccomp-dev", "libssl-dev", "libssh2-1-dev", "LGPL-2.1"} \
        <= set(os.listdir(doc / "licences"))
    tool("tar", "-xf", "source.tar.xz", cwd=doc)
    tool("cmake", "-B", "build", "-G", "Ninja", "-DBUILD_TESTING=OFF", cwd=doc)


@pytest.mark.skipif(not (SOURCE / ".git").exists(), reason="this is no git checkout")
def test_a_clone_builds_installs_and_runs_a_suite(rrun, lab, tmp_path):
    prefix, clone = lab.new_folder("prefix-"), tmp_path / "clone"
    write(rrun.home / ".gitconfig", "[safe]\ndirectory = *\n")
    rrun.tool("git", "clone", "--depth=1", SOURCE.as_uri(), clone)
    # Not optimising only saves time.
    tool("cmake", "-B", "build", "-G", "Ninja", "-DBUILD_TESTING=OFF", "-DCMAKE_BUILD_TYPE=Debug",
         "-DCMAKE_C_FLAGS_DEBUG=-O0", f"-DCMAKE_INSTALL_PREFIX={prefix}", cwd=clone)
    tool("cmake", "--build", "build", "-j2", cwd=clone)
    tool("cmake", "--install", "build", cwd=clone)
    shutil.rmtree(clone)
    check_a_suite_runs(rrun, prefix)


@pytest.mark.root
@pytest.mark.needs("systemd-analyze")
def test_systemd_accepts_the_unit(unpacked):
    def enter():
        linux.enter_mount_namespace()
        linux.mount_tmpfs("/run")
        linux.bind(unpacked, "/usr/local")
    run = tool("systemd-analyze", "verify", "/usr/local/lib/systemd/system/rrun-agent.service",
               preexec_fn=enter)
    assert "rrun-agent" not in run.err


def commands(rrun):
    return re.findall(r"^  ([a-z]+) ", rrun("--help").out.partition("Commands")[2], re.MULTILINE)


@pytest.mark.needs("man")
def test_the_manual_has_every_command_and_option(rrun, unpacked):
    pages = {"rrun": ["rrun"], "rrun-agent": ["rrun-agent"],
             **{f"rrun-{name}": ["rrun", name] for name in commands(rrun)}}
    assert "rrun-test" in pages
    for page, words in pages.items():
        manual = rrun.tool("man", "--warnings", "-M", unpacked / "share/man", page,
                           env={"MANWIDTH": 1000})
        assert manual.err == ""
        options = re.findall(r"^  ... (--[a-z_-]+)", rrun.tool(*words, "--help").out, re.MULTILINE)
        assert options and set(options) <= set(re.findall(r"--[a-z_-]+", manual.out)), page


COMPLETIONS = [("rrun she", "shell"), ("rrun --time", "--timeout"), ("rrun ./my_", "my_test"),
               ("rrun test --retr", "--retries"), ("rrun --sandbox no", "no-namespaces")]


@pytest.mark.parametrize("shell, set_up", [
    (["bash", "--norc"], ". {}/share/bash-completion/completions/rrun"),
    pytest.param(["zsh", "-f"], "fpath+={}/share/zsh/vendor-completions; autoload compinit; "
                 "compinit -uD", marks=pytest.mark.needs("zsh")),
], ids=["bash", "zsh"])
def test_completions(rrun, unpacked, shell, set_up):
    write(rrun.cwd / "my_test")
    terminal = rrun.tool_terminal(*shell, env={"PS1": "ready> "}, columns=400)
    terminal.expect("ready> ")
    terminal.type(set_up.format(unpacked) + "\n")
    for typed, word in COMPLETIONS:
        terminal.expect("ready> ")
        # Ctrl-A and Ctrl-E put the completed line into a command that shows it.
        terminal.type(f"{typed}\t\x01printf '<%s>' \x05 end\n")
        assert f"{word}><end>" in terminal.expect("<end>")
