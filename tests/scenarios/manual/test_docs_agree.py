"""The docs, against the programs' own --help and against each other."""
import re
import subprocess

import pytest
from harness import AGENT, RRUN, SOURCE

PAGES = [SOURCE / "README.md", SOURCE / "SECURITY.md", *sorted(SOURCE.glob("docs/*.md"))]
TEXTS = {page: page.read_text() for page in PAGES}


def help_of(*words):
    return subprocess.run([*words, "--help"], capture_output=True, text=True, check=True).stdout


def options_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][\w-]*", text))


@pytest.fixture(scope="module")
def helps():
    """The help of each command, with '' for one program."""
    commands = re.findall(r"^  ([a-z]+)  ", help_of(RRUN), re.MULTILINE)
    assert "test" in commands
    return {name: help_of(RRUN, *name.split()) for name in ["", *commands]}


@pytest.fixture(scope="module")
def options(helps):
    return {name: options_in(text) for name, text in helps.items()}


def test_every_command_is_in_the_reference(options):
    reference = TEXTS[SOURCE / "docs/reference.md"]
    assert set(re.findall(r"`rrun ([a-z]+)`", reference)) == set(options) - {""}


def test_every_option_is_described(helps):
    everything = "".join(TEXTS.values())
    described = options_in(everything)
    for letter, name in re.findall(r"(?m)^  (-\w|  ),? +(--\S+)", "".join(helps.values())):
        assert name in described or re.search(f"[` ]{letter.strip() or name}[` ]", everything), name
    for option in options_in(help_of(AGENT)):
        assert re.search(rf"`(--)?{option[2:]}\b", everything), option


def test_examples_use_options_that_their_commands_have(options):
    for page, text in TEXTS.items():
        for line in re.findall(r"^(?:\$ )?rrun (.*)", text.replace("\\\n", " "), re.MULTILINE):
            own_words = re.split(r" (?:--|\./\S+|#|\|\|?) ", re.sub("'.*?'", "", line) + " ")[0]
            command = own_words.split()[0]
            if command not in options and not command.startswith("-"):
                continue  # the options are that program's
            unknown = options_in(own_words) - options.get(command, options[""]) - {"--help"}
            assert not unknown, f"{page.name}: rrun {line}"


def test_links_lead_somewhere():
    for page in [*PAGES, SOURCE / "tests/README.md", *SOURCE.glob("tests/*/README.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = (page.parent / path).resolve() if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in anchors, f"{page.name}: {path}#{anchor}"


def test_each_promise_of_security_names_a_scenario_that_exists():
    named = set(re.findall(r"`(test_\w+)`", TEXTS[SOURCE / "SECURITY.md"]))
    defined = {name for path in SOURCE.glob("tests/scenarios/*/test_*.py")
               for name in re.findall(r"(?m)^def (test_\w+)", path.read_text())}
    assert named and named - defined == set()


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", TEXTS[SOURCE / "README.md"]))
    assert linked == {page.name for page in SOURCE.glob("docs/*.md")}


def test_the_word_help_gives_the_same_help(helps):
    for name in ("", "test"):
        assert subprocess.check_output([RRUN, "help", *name.split()], text=True) == helps[name]


def test_the_reference_names_the_options_that_are_no_config_keys(helps, rrun, tmp_path):
    reference = TEXTS[SOURCE / "docs/reference.md"]
    shared = options_in(reference.split("## Shared options")[1].split("### Expressions")[0])
    assert shared <= options_in("".join(helps.values()))
    refused = set()
    for option in shared:
        (tmp_path / "one.conf").write_text(f"[defaults]\n{option[2:]} = 1\n")
        said = rrun("runs", "--config", "one.conf", code=None).err
        if "unknown" in said or "does not apply" in said:
            refused.add(option[2:])
    assert refused == set(re.findall(r"`(\w+)`", re.search(r"name, but for (.*?)\.", reference)[1]))
