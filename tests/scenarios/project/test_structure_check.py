"""cmake/check_structure.py, on small programs with planted faults."""
import sys

import pytest

from harness import SOURCE, write


@pytest.fixture
def check(rrun, tmp_path):
    def run(files, code):
        objects = []
        for name, text in files.items():
            write(tmp_path / "app" / name, text)
        for name in filter(lambda name: name.endswith(".c"), files):
            objects.append(tmp_path / f"build/app/CMakeFiles/app.dir/{name}.o")
            objects[-1].parent.mkdir(parents=True, exist_ok=True)
            rrun.tool("cc", "-c", f"app/{name}", "-o", objects[-1])
        return rrun.tool(sys.executable, SOURCE / "cmake/check_structure.py", tmp_path,
                         tmp_path / "build", *objects, code=code).out
    return run


def test_two_ways_to_one_file_are_no_circle(check):
    said = check({"a.c": "struct one; void b(void), c(void); void a(void) { b(); c(); }",
                  "b.c": "struct one; void c(void); void b(void) { c(); }",
                  "c.c": "struct one { int x; }; void c(void) { c(); }"}, code=0)
    assert said.startswith("3 files: no circle")


def test_a_circle_is_named_with_its_symbols(check):
    said = check({"a.c": "void b(void); int count; void a(void) { b(); }",
                  "b.c": "void c(void); void (*table)(void) = c; void b(void) {}",
                  "deep/a.c": "extern int count; void c(void) { count++; }",
                  "main.c": "void a(void); int main(void) { a(); }"}, code=1)
    assert said.splitlines() == ["a circle of 3 files:",
                                 "  app/a.c -> app/b.c: b",
                                 "  app/b.c -> app/deep/a.c: c",
                                 "  app/deep/a.c -> app/a.c: count"]


def test_two_structs_of_one_name_are_named(check):
    said = check({"a.c": "struct job { int x; } a;",
                  "b.h": "#pragma once\nstruct job {\n    char y;\n};\n"}, code=1)
    assert said == "2 structs are named job: app/a.c:1, app/b.h:2\n"
