"""Each limit that a user can reach, from both sides, with rrun's memory and CPU time capped."""
import json
import os
import struct

import pytest
from stated import stated

from harness import read_events, write

NONE_SELECTED = ["--filter", "none"]
ACCEPTED = (2, "none of those in the sources is selected")
PASSED = (0, "1 pass")


def manifest(folder, *entries):
    return write(folder / "tests.jsonl", "".join(
        json.dumps({"name": f"test{number}", "command": ["true"], **entry}) + "\n"
        for number, entry in enumerate(entries)).encode())


def ctest_tree(folder, pattern, command="echo a"):
    return write(folder / "CTestTestfile.cmake", f"""
        add_test(test {command})
        set_tests_properties(test PROPERTIES PASS_REGULAR_EXPRESSION "{pattern}")
        """).parent


def nested(depth, inner):
    return "(" * depth + inner + ")" * depth


def long_line(folder, size):
    return [write(folder / "tests.txt", b"true\n" + b"#" * size + b"\n"), *NONE_SELECTED]


def many_lines(folder, count):
    return [write(folder / "tests.txt", b"true" + b"\n" * count), *NONE_SELECTED]


def nested_json(folder, depth):
    return [write(folder / "tests.jsonl", "[" * depth + "]" * depth)]


def nested_requirement(folder, depth):
    """rrun adds parentheses of its own as it joins the two."""
    return [manifest(folder, {"requires": nested(depth, "true")}), "--require", "true"]


def nested_exclusion(folder, depth):
    return [manifest(folder, {"unsupported": nested(depth, "true")})]


def nested_feature(folder, depth):
    return [manifest(folder, {"requires": "!{{" + nested(depth, "none") + "}}"})]


def varied_values(folder, count):
    return [manifest(folder, {}), *NONE_SELECTED, *(f"--vary=A={n}" for n in range(count))]


def counted(option):
    return lambda folder, count: [manifest(folder, {}), *NONE_SELECTED, option, count]


def gpus_in_manifest(folder, count):
    return [manifest(folder, {"gpus": count}), *NONE_SELECTED]


def long_pattern(folder, size):
    return [ctest_tree(folder, "a|".ljust(size, "b"))]


def nested_pattern(folder, groups):
    return [ctest_tree(folder, nested(groups, "a"))]


def long_argument(folder, size):
    return [manifest(folder, {"command": ["true", "a" * (size - 1)]})]


# The page's row, what makes the arguments for a size, and the outcomes at the limit and past it.
BOUNDARIES = {
    "line": ("One line of such", long_line, ACCEPTED,
             (2, "tests.txt:2: the line is longer than 4 MiB")),
    "lines": ("Lines in such", many_lines, ACCEPTED, (2, "tests.txt: it has more than")),
    "json": ("Nesting of a manifest's JSON", nested_json, (2, "must hold one object"),
             (2, "tests.jsonl:1: maximum parsing depth")),
    "requires": ("Nesting of an expression", nested_requirement, PASSED, (2, "nest more than")),
    "unsupported": ("Nesting of an expression", nested_exclusion, (0, "1 skip"),
                    (2, "nest more than")),
    "feature": ("Nesting of groups in a", nested_feature, PASSED, (2, "too deeply nested")),
    "vary": ("Combinations", varied_values, ACCEPTED, (2, "combinations\nrrun:   vary fewer")),
    **{option: ("`--repeat`", counted(option), ACCEPTED, (2, "is not a whole number from"))
       for option in ("--repeat", "--retries", "--batch", "-j", "--processes")},
    "--gpus": ("GPUs", counted("--gpus"), ACCEPTED, (2, "is not a whole number from")),
    "gpus": ("GPUs", gpus_in_manifest, ACCEPTED, (2, "is not a whole number from")),
    "pattern": ("Bytes of a ctest", long_pattern, PASSED, (1, "it is too long")),
    "groups": ("Groups in one", nested_pattern, PASSED, (1, "it has too many groups")),
    "argument": ("One argument", long_argument, PASSED, (1, "Argument list too long")),
}


@pytest.mark.needs("ctest")
@pytest.mark.parametrize("name", BOUNDARIES)
def test_a_limit_is_where_the_page_says(capped, tmp_path, name):
    row, make_arguments, *outcomes = BOUNDARIES[name]
    for excess, (code, words) in enumerate(outcomes):
        run = capped(*make_arguments(tmp_path, stated(row) + excess), code=code)
        assert words in run.out + run.err


def test_a_file_without_end_is_refused(capped, tmp_path):
    run = capped(manifest(tmp_path, {}), "--expect", "/dev/zero", code=2)
    assert f"/dev/zero: it is larger than {stated('A list, manifest') >> 20} MiB" in run.err


@pytest.mark.parametrize("option", ["--expect", "--config"])
def test_a_named_file_may_be_a_pipe_but_no_folder(capped, tmp_path, option):
    tests = manifest(tmp_path, {})
    assert "Is a directory" in capped(tests, option, tmp_path, code=2).err
    assert "/dev/stdin:2: " in capped(tests, option, "/dev/stdin", input="\nwrong\n", code=2).err


def test_a_fifo_with_the_configs_name_holds_nobody_up(capped, tmp_path):
    os.mkfifo(tmp_path / "rrun.conf")
    assert capped("echo", "ran", command=[]).out == "ran\n"


def test_too_many_repeats_are_refused_before_any_is_queued(capped, tmp_path):
    most, repeats = stated("Tests in a run"), stated("`--repeat`")
    run = capped(manifest(tmp_path, *[{}] * (most // repeats + 1)), "--repeat", repeats, code=2)
    assert f"more than {most} tests" in run.err


@pytest.fixture
def lister(compile_c):
    """It passes for a GoogleTest binary, and $LISTING is the command that lists its cases."""
    return compile_c("""
        #include <stdlib.h>
        const char help[] = "This program contains tests written using Google Test";
        int main(int argc, char **argv) { return argc == 3 && system(getenv("LISTING")); }
        """)


def test_googletest_cases_count_as_tests(capped, lister):
    most, repeats = stated("Tests in a run"), stated("`--repeat`")
    listing = f"LISTING=echo Suite.; seq -f '  Case%g' {most // repeats + 1}"
    run = capped(lister, "-e", listing, "--repeat", repeats, code=1)
    assert "1 not-run" in run.out and f"more than {most} tests" in run.out


@pytest.mark.unsanitized("it moves a quarter of a gibibyte")
def test_a_listing_that_is_too_long_is_not_used(capped, lister):
    most = stated("A listing of cases")
    run = capped(lister, "-e", f"LISTING=head -c {most + 1} /dev/zero")
    assert f"it printed over {most >> 20} MiB" in run.err


@pytest.mark.unsanitized("it moves a gibibyte")
def test_a_build_tools_listing_without_end_is_refused(capped, rrun, tmp_path):
    most = stated("The listing of ctest or Meson")
    write(tmp_path / "bin/meson", "#!/bin/sh\nexec cat /dev/zero\n", 0o755)
    (tmp_path / "build/meson-private").mkdir(parents=True)
    run = capped("build", env={"PATH": f"{tmp_path}/bin:{rrun.env['PATH']}"},
                 caps=["--cpu=10", f"--as={3 * most}"], code=2)
    assert "cannot list the tests" in run.err and f"{most >> 30} GiB" in run.err


@pytest.mark.needs("ctest")
def test_a_pattern_takes_one_pass_over_the_output(capped, tmp_path):
    """Each digit could start a match that runs to the end."""
    assert "1 fail" in capped(ctest_tree(tmp_path, "[0-9].*passed", "seq 100000"), code=1).out


def test_a_command_that_is_too_long_costs_no_other_test_its_verdict(capped, tmp_path):
    most = stated("A test's arguments")
    half = "a" * (most // 2)
    write(tmp_path / "rrun.conf", f"[defaults]\nenv = A={half}\n".encode())
    capped(manifest(tmp_path, {"command": ["true", half]}, {"env": {"A": ""}}),
           "--json", "events", code=1)
    results = {each["test"]: each for each in read_events(tmp_path / "events", "result")}
    assert (results["test0"]["status"], results["test1"]["status"]) == ("not-run", "pass")
    assert f"take over {most >> 20} MiB" in results["test0"]["reason"]


def test_an_identity_without_end_is_refused(capped):
    run = capped("--identity", "/dev/zero", "true", command=[], code=125)
    assert f"larger than {stated('An identity') >> 20} MiB" in run.err


def test_a_response_file_is_read_up_to_its_limit(capped, tmp_path_factory, tmp_path):
    named = write(tmp_path_factory.mktemp("elsewhere") / "named")
    for excess in (0, 1):
        write(tmp_path / "words", f"{named}\n".ljust(stated("A response file") + excess).encode())
        capped("sh", "-c", "test -e $(cat words)", "@words", command=[], code=excess)


DIG = "for n in $(seq 21); do mkdir $0 && cd -P $0; done 2>/dev/null; true"


def test_a_path_that_is_too_long_is_not_sent(capped, rrun, tmp_path):
    (tmp_path / "deep").mkdir()
    rrun.tool("bash", "-c", DIG, "d" * 200, cwd=tmp_path / "deep")
    run = capped("--send", "deep", "true", command=[], code=127)
    assert "cannot send" in run.err and "File name too long" in run.err


def test_a_written_path_that_is_too_long_is_not_the_runners_fault(capped, tmp_path):
    run = capped("bash", "-c", f"echo >kept; {DIG}", "d" * 200, command=[])
    assert f"longer than {stated('Bytes of a path')} bytes" in run.err
    assert (tmp_path / "kept").exists()


def elf_that_needs(count, name):
    """Two program headers, a dynamic table that names one library many times, and its strings."""
    start, strings = 64 + 2 * 56, b"\0" + name + b"\0"
    size = 16 * (count + 3)
    table = struct.pack("<4Q", 5, start + size, 10, len(strings)) + struct.pack("<2Q", 1, 1) * count
    end = start + size + len(strings)
    return (struct.pack("<16sHHI3QI6H", b"\x7fELF\2\1\1", 2, 62, 1, 0, 64, 0, 0, 64, 56, 2, 0, 0, 0)
            + struct.pack("<2I6Q", 1, 5, 0, 0, 0, end, end, 4096)
            + struct.pack("<2I6Q", 2, 6, start, start, start, size, size, 8)
            + table + bytes(16) + strings)


def test_a_small_elf_file_cannot_ask_for_gigabytes(capped, tmp_path):
    write(tmp_path / "program", elf_that_needs(20_000, b"a" * 400_000), 0o755)
    assert "cannot start ./program" in capped("./program", command=[], code=127).err


def tree_with_resources(folder, text):
    write(folder / "build/gpus.json", text)
    return write(folder / "build/CTestTestfile.cmake", """
        set(CTEST_RESOURCE_SPEC_FILE "gpus.json")
        add_test(test true)
        set_tests_properties(test PROPERTIES RESOURCE_GROUPS gpus:1)
        """).parent


@pytest.mark.needs("ctest")
def test_ctests_resource_file_is_read_as_ctest_reads_it(capped, tmp_path):
    text = '{"version": {"major": 1, "minor": 0}, "local": [{"gpus": [{"id": "0", "slots": 4.0}]}]}'
    run = capped("--list", tree_with_resources(tmp_path, text))
    assert (run.out, run.err) == ("test\n", "")
    run = capped(tree_with_resources(tmp_path, text[:-1]), code=2)
    assert "build/gpus.json" in run.err


def test_gpu_memory_without_a_unit_is_not_taken_for_a_few_bytes(capped, tmp_path):
    for arguments in ([manifest(tmp_path, {"gpu_memory": 30})],
                      [write(tmp_path / "tests.txt", "true"), "--gpu-memory", 30]):
        assert "'30' would be bytes; add a unit, as in 30M or 30G" in capped(*arguments, code=2).err
    capped("--list", manifest(tmp_path, {"gpu_memory": 2 ** 30}, {"gpu_memory": "30B"}))
