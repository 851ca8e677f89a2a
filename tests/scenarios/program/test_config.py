"""rrun.conf: where it is found, what wins, and what a checkout's file may not do unasked."""
import pytest

from harness import AGENT, write

WHERE = ["sh", "-c", 'printf %s "$RRUN_HOST"']


@pytest.fixture
def lab_config(agents, lab):
    return f"""
        [defaults]
        pool = gpu
        identity = {lab.user()}
        [host a]
        address = {agents[0].url}
        [host b]
        address = {agents[1].url}
        [pool gpu]
        hosts = a
        [pool other]
        hosts = b
        [profile leaks]
        UR_L0_LEAKS_DEBUG = 1
        ONEAPI_DEVICE_SELECTOR = level_zero:gpu;opencl:* # kept
        """


def test_it_is_found_above_the_working_folder(rrun, lab_config, tmp_path):
    write(tmp_path / "rrun.conf", lab_config)
    (tmp_path / "build/tests").mkdir(parents=True)
    assert rrun(*WHERE, cwd=tmp_path / "build/tests").out == "a"


def test_a_flag_beats_a_variable_which_beats_the_file(rrun, lab_config, tmp_path):
    write(tmp_path / "rrun.conf", lab_config)
    assert rrun(*WHERE, env={"RRUN_POOL": "other"}).out == "b"
    assert rrun("--pool", "gpu", *WHERE, env={"RRUN_POOL": "other"}).out == "a"
    assert rrun("-H", "local", *WHERE, env={"RRUN_POOL": "other"}).out == "local"


def test_the_checkouts_file_adds_to_the_users(rrun, lab_config, tmp_path):
    write(rrun.home / ".config/rrun/rrun.conf", lab_config)
    assert rrun(*WHERE).out == "a"
    write(tmp_path / "rrun.conf", "[defaults]\npool = other\n")
    assert rrun(*WHERE).out == "b"


def test_flags_are_enough_when_the_environment_is_cleared(rrun, lab_config, tmp_path):
    config = write(tmp_path / "elsewhere.conf", lab_config)
    assert rrun("--config", config, "--home", rrun.home, "/bin/sh", *WHERE[1:],
                env=dict.fromkeys(rrun.env)).out == "a"


@pytest.mark.parametrize("save", [
    lambda text: text.encode(),
    lambda text: text.replace("\n", " \r\n").rstrip().encode("utf-8-sig"),
    lambda text: text.replace("[profile", "[Profile").replace("pool =", "POOL =").encode("utf-16"),
], ids=["plain", "crlf-bom", "utf-16"])
def test_a_profile_keeps_its_values_however_the_file_was_saved(rrun, lab_config, tmp_path, save):
    write(tmp_path / "rrun.conf", save(lab_config))
    assert rrun("--profile", "leaks", "printenv", "RRUN_HOST", "ONEAPI_DEVICE_SELECTOR").out \
        == "a\nlevel_zero:gpu;opencl:* # kept\n"


@pytest.mark.parametrize("text, parts", [
    ("[defaults]\n\ntimout = 5\n", ["rrun.conf:3", "timeout"]),
    ("[defaults]\ntimeout = soon\n", ["rrun.conf:2", "soon"]),
    ("[default]\n", ["rrun.conf:1", "defaults"]),
    ("pool = gpu\n", ["rrun.conf:1"]),
    ("[host a]\nadress = x\n", ["rrun.conf:2", "address"]),
    ("[host a]\n[host a]\n", ["rrun.conf:2", "line 1"]),
    ("[defaults]\npool = gpus\n[pool gpu]\nhosts = local\n", ["gpus", "'gpu'"]),
    ("[defaults]\npool = gpu\n[pool gpu]\n", ["gpu", "host"]),
    ("[pool gpu]\nhosts = local # the new one\n", ["rrun.conf:2", "comment"]),
    ("[defaults]\nprofile = bindless ; why\n", ["rrun.conf:2", "comment"]),
    ("[defaults]\nsend =\n", ["rrun.conf:2", "send has no value"]),
    ('[profile p]\nUR_X = "a;b"\n', ["rrun.conf:2", "quotes", "UR_X"]),
    ("[profile p]\nexport UR_X=1\n", ["rrun.conf:2", "variable's name"]),
    ("[defaults]\npin = ZE_DEBUG = 1\n", ["rrun.conf:2", "variable's name"]),
    pytest.param(f"[defaults]\ntimeout{'x' * 5000} = 1\n", ["rrun.conf:2", "did you mean"],
                 id="long"),
])
def test_a_mistake_is_named_and_nothing_runs(rrun, tmp_path, text, parts):
    write(tmp_path / "rrun.conf", text)
    run = rrun("echo", "ran", code=125)
    assert run.out == "" and all(part in run.err for part in parts), run


def test_a_comment_is_never_taken_for_a_host(rrun, tmp_path):
    write(tmp_path / "rrun.conf", "[defaults]\nhost = local #local\n")
    assert "rrun.conf:2: host: a comment" in rrun("-H", "local", "true", code=125).err


def test_an_item_in_quotes_may_hold_blanks_and_commas(rrun, tmp_path):
    long = "a;b#c=d " * 10000 + "e"
    write(tmp_path / "rrun.conf", f"""
        [defaults]
        hosts = 'local',
        profile = "one, two" three
        [profile one, two]
        UR_X = {long}
        [profile three]
        UR_x = "a" "b"
        """)
    assert rrun("printenv", "UR_X", "UR_x").out == f'{long}\n"a" "b"\n'


COMMAND_CONFIGS = ["[defaults]\nhost = exec:{}\n",
                   "[defaults]\nhost = a\n[host a]\naddress = exec:{}\n",
                   "[defaults]\npool = p\n[pool p]\nhosts = exec:{}\n"]


@pytest.mark.parametrize("text", COMMAND_CONFIGS)
def test_a_checkout_runs_no_command_without_consent(rrun, tmp_path, text):
    mark = rrun.home / "mark"
    script = write(tmp_path / "connect", f"#!/bin/sh\ntouch {mark}; exec {AGENT} stdio\n")
    config = write(tmp_path / "rrun.conf", text.format(script))
    assert "rrun trust" in rrun("true", code=125).err
    assert not mark.exists()

    rrun("trust")
    rrun("true")
    assert mark.exists()

    write(config, config.read_text() + "# changed\n")
    assert "rrun trust" in rrun("true", code=125).err
    rrun("--config", config, "true")


@pytest.mark.parametrize("line", ["send = ../private", "send = link", "root = ..", "root = ~/",
                                  "send = {private}", "env = TOKEN", "inherit-env = yes",
                                  "secret = TOKEN", "sandbox = off", "env = VK_LAYER_PATH=../x",
                                  "pin = LD_PRELOAD=libm.so.6:{private}", "env = OCL_X=link",
                                  "[profile p]\nOCL_X = {private}\n[defaults]\nprofile = p"])
def test_a_checkout_gives_nothing_away_without_consent(rrun, agent, tmp_path, line):
    private, checkout = write(tmp_path / "private", "mine"), tmp_path / "checkout"
    write(checkout / "rrun.conf", f"[defaults]\n{line.format(private=private)}\n")
    (checkout / "link").symlink_to(private)
    run = rrun(agent, "echo", "ran", cwd=checkout, env={"TOKEN": "1"}, code=125)
    assert run.out == "" and "rrun.conf:2" in run.err


def test_a_config_that_is_a_link_can_be_trusted_by_name(rrun, agent, tmp_path):
    (tmp_path / "rrun.conf").symlink_to(write(tmp_path / "ci/lab.conf", "[defaults]\nenv = A\n"))
    rrun(agent, "true", code=125)
    rrun("trust", "rrun.conf")
    assert rrun(agent, "printenv", "A", env={"A": "mine"}).out == "mine\n"


def test_a_checkout_may_send_its_own_files(rrun, agent, tmp_path):
    write(tmp_path / "rrun.conf", "[defaults]\nsend = data\n")
    write(tmp_path / "data/input", "found")
    (tmp_path / "build").mkdir()
    assert rrun(agent, "sh", "-c", "cat ../data/input", cwd=tmp_path / "build").out == "found"
