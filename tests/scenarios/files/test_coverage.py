"""Coverage counts after calls that ran at once, or a suite with --collect, are a bare run's."""
import re
import shutil
import subprocess

import pytest
from harness import write

SOURCE = r"""
#include <stdlib.h>
static int odd(int n) { return n * 3; }
static int even(int n) { return n / 2; }
int never(void) { return 7; }
int main(int argc, char **argv)
{
    int sum = 0, (*steps[])(int) = { even, odd };
    for (int i = 0; i < atoi(argv[1]); i++)
        sum += steps[i % 2](i) % (argc + i);
    return sum < 0 && argc > 1;
}
"""
ARGUMENTS = [str(number) for number in range(1, 13)]
LLVM = pytest.mark.needs("clang", "llvm-cov", "llvm-profdata")
LLVM_REPORT = "llvm-profdata merge -o all *.profraw && llvm-cov show ./t -instr-profile all"
# How to build, the variables, the report, and the files that hold the counts.
KINDS = {
    "gcov": ("gcc --coverage", {}, "gcov -b -c -t t.c", "*.gcda"),
    "values": ("gcc -O1 -fprofile-generate -ftest-coverage", {},
               "gcov-dump -l t.gcda | grep -v stamp", "*.gcda"),
    "clang-gcov": ("clang --coverage", {}, "llvm-cov gcov -b -c -t t.c", "*.gcda"),
    "pooled": ("clang -fprofile-instr-generate -fcoverage-mapping",
               {"LLVM_PROFILE_FILE": "t-%m.profraw"}, LLVM_REPORT, "*.profraw"),
    "by-pid": ("clang -fprofile-instr-generate -fcoverage-mapping",
               {"LLVM_PROFILE_FILE": "t-%p.profraw"}, LLVM_REPORT, "*.profraw"),
}


class Project:
    def __init__(self, rrun, folder, kind):
        self.rrun, self.folder = rrun, folder
        self.compiler, variables, self.reporter, self.glob = KINDS[kind]
        rrun.env.update(variables)
        self.build()

    def shell(self, command):
        return self.rrun.tool("sh", "-ec", command).out

    def build(self, source=SOURCE):
        write(self.folder / "t.c", source)
        self.shell(f"{self.compiler} -c t.c && {self.compiler} -o t t.o")

    def take_report(self):
        """Gives the report, and removes the counts."""
        report = self.shell(self.reporter)
        assert re.search(r"\b(78|79|80|90|92)\b", report), report
        assert not list(self.folder.rglob("*.rrun-*"))
        self.sizes = sorted(path.stat().st_size for path in self.folder.glob(self.glob))
        for path in self.folder.glob(self.glob):
            path.unlink()
        return report

    def run_bare(self, *arguments):
        self.shell("".join(f"./t {argument}\n" for argument in arguments))


def kinds(*names):
    return pytest.mark.parametrize("kind", [
        pytest.param(name, marks=LLVM if "clang" in KINDS[name][0] else ()) for name in names])


@kinds("gcov", "clang-gcov", "pooled", "by-pid")
def test_calls_that_run_at_once_add_up(rrun, agents, tmp_path, kind):
    project = Project(rrun, tmp_path, kind)
    project.run_bare(2, *ARGUMENTS)
    bare, bare_sizes = project.take_report(), project.sizes
    project.run_bare(2)
    calls = [rrun.start(agents[number % 2], "./t", argument)
             for number, argument in enumerate(ARGUMENTS)]
    assert [call.finish().err for call in calls] == [""] * len(calls)
    assert project.take_report() == bare and project.sizes == bare_sizes


@kinds("gcov", "pooled")
def test_a_suite_collects_them(rrun, agents, tmp_path, kind):
    project = Project(rrun, tmp_path, kind)
    project.run_bare(2, *ARGUMENTS)
    bare = project.take_report()
    project.run_bare(2)
    write(tmp_path / "tests.txt", "".join(f"./t {argument}\n" for argument in ARGUMENTS))
    rrun.test(agents[0], "tests.txt")
    rrun.test(*agents, "--collect", project.glob, "tests.txt")
    assert project.take_report() == bare


def test_profiles_of_values_add_up_too(rrun, agent, tmp_path):
    project = Project(rrun, tmp_path, "values")
    project.run_bare(20, 28, 30)
    bare = project.take_report()
    for argument in (20, 28, 30):
        rrun(agent, "./t", argument)
    assert sorted(project.take_report().split()) == sorted(bare.split())  # values in any order


@pytest.mark.parametrize("change", ["", "int more(int n) { return n ? 1 : 2; }"])
def test_the_counts_of_an_older_build_fare_as_in_a_bare_run(rrun, plain_agent, tmp_path, change):
    project = Project(rrun, tmp_path, "gcov")
    project.run_bare(2)
    shutil.copy(tmp_path / "t.gcda", tmp_path / "old")
    project.build(SOURCE + change)
    shutil.copy(tmp_path / "old", tmp_path / "t.gcda")
    project.run_bare(39, 39)
    bare = project.take_report()
    shutil.copy(tmp_path / "old", tmp_path / "t.gcda")
    for _ in range(2):
        rrun(plain_agent, "./t", 39)
    assert project.take_report() == bare


def test_a_test_that_depends_on_another_does_not_count_it_again(rrun, agents, tmp_path):
    project = Project(rrun, tmp_path, "gcov")
    project.run_bare(30, 48)
    bare = project.take_report()
    write(tmp_path / "CTestTestfile.cmake", "add_test(a ./t 30)\nadd_test(b ./t 48)\n"
          "set_tests_properties(b PROPERTIES DEPENDS a)\n")
    rrun.test(*agents, "--collect", "*.gcda", ".")
    assert project.take_report() == bare


def test_a_command_that_names_counters_or_their_reader_sees_them(rrun, agent, tmp_path, needs_fuse):
    project = Project(rrun, tmp_path, "gcov")
    project.run_bare(78)
    assert rrun(agent, "gcov", "-t", "t.c").out == project.shell("gcov -t t.c")
    write(tmp_path / "report", "#!/bin/sh\ngcov -t t.c\n")
    assert rrun(agent, "./report").out == project.shell("gcov -t t.c")
    assert "t.gcda" not in rrun(agent, "ls").out
    rrun(agent, "sh", "-c", "rm *.gcda; ./t 79")
    counted = project.take_report()
    project.run_bare(79)
    assert counted == project.take_report()


def test_a_file_that_holds_no_counters_is_kept(rrun, agent, tmp_path):
    project = Project(rrun, tmp_path, "gcov")
    project.run_bare(1)
    cut = (tmp_path / "t.gcda").read_bytes()[:-14]
    for number, content in [("", b"my notes, under an unlucky name\n"), (2, cut)]:
        (tmp_path / "t.gcda").write_bytes(content)
        assert f"t.gcda.rrun-old{number}" in rrun(agent, "./t", 78).err
        assert (tmp_path / f"t.gcda.rrun-old{number}").read_bytes() == content


@LLVM
def test_profiles_whose_names_collide_are_both_read(rrun, agent, tmp_path):
    project = Project(rrun, tmp_path, "by-pid")
    project.run_bare(30, 48)
    bare = project.take_report()
    call = rrun.start(agent, "sh", "-c", "LLVM_PROFILE_FILE=77.profraw ./t 30; echo on; read _",
                      stdin=subprocess.PIPE)
    call.expect("on")
    project.shell("LLVM_PROFILE_FILE=77.profraw ./t 48")
    call.stdin.write(b"\n")
    call.stdin.flush()
    call.finish()
    assert project.take_report() == bare


def test_collect_brings_back_only_what_matches(rrun, agent, tmp_path):
    write(tmp_path / "gone.log", "mine\n")
    write(tmp_path / "tests.txt", "sh -c 'mkdir -p out/a new; echo 1 >out/a/x; echo 2 >new/y.log; "
          "echo 3 >z.txt; echo 4 >.env.log; rm -f gone.log; exit 1'\n")
    run = rrun.test(agent, "--collect", "./out", "--collect", "*.log", "--hide", ".env*",
                    "tests.txt", code=1)
    assert {str(path.relative_to(tmp_path)): path.read_text() for path in tmp_path.rglob("*")
            if path.is_file() and path.name != "tests.txt"} == {
        "out/a/x": "1\n", "new/y.log": "2\n", "gone.log": "mine\n"}
    assert open(f"{run.results[0]['files']}{tmp_path}/new/y.log").read() == "2\n"
    assert "names no file" in rrun("test", "--collect", "/", "tests.txt", code=2).err
    assert "--discard" in rrun("test", "--collect", "x", "--discard", "tests.txt", code=2).err
