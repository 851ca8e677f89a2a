"""Stacks, records, repro, diff and shell, for a job that brought its system."""
import shutil
import signal

from image_tools import TRIPLET, job_of, make_layout, make_tar

from harness import read_events, write

CHECK = ["sh", "-c", "read which < /etc/which; echo $which; [ $which = good ]"]


def image_with(outside, base, which):
    return make_layout(outside / which, [base, make_tar({"etc/which": f"{which}\n",
                                                         "etc/untouched": "untouched\n"})])


def test_a_stack_goes_through_the_images_library(rrun, agent, root, compile_c):
    built = compile_c("void deep_in_the_image(void) { *(volatile int *)0 = 1; }", "libfault.so",
                      "-shared", "-fPIC", "-Wl,-soname,libfault.so")
    shutil.move(built, root / "usr/lib" / TRIPLET)
    program = compile_c("""#include <dlfcn.h>
        int main(void) {
            ((void (*)(void))dlsym(dlopen("libfault.so", RTLD_NOW), "deep_in_the_image"))();
        }""")
    said = rrun(agent, "--image", root, program, code=-signal.SIGSEGV).err
    assert said.index("deep_in_the_image") < said.index("main")


def test_a_record_runs_again_without_the_image(rrun, new_user, agents, outside, base):
    first, second = agents
    job = job_of(rrun, first, "--image", image_with(outside, base, "bad"), *CHECK, code=1)
    colleague = new_user()
    assert f"image: {outside}/bad\n" in colleague("show", first, job).out
    for where in ([], ["--on", second.url]):
        run = colleague("repro", first, job, *where, code=1)
        assert run.out == "bad\n" and "only the files that the job used" in run.err
    good = image_with(outside, base, "good")
    assert colleague("repro", first, job, "--image", good).out == "good\n"
    assert colleague("repro", first, job, "--image", "runner", code=None).out == "\n"
    run = colleague("hunt", first, "--image", good, "--image", outside / "bad", "-n", "2",
                    "--json", "-", job, code=1)
    assert [each["failures"] for each in read_events(run.out, "cell")] == [0, 2]
    assert {each["image"] for each in read_events(run.out, "result")} == {
        str(good), str(outside / "bad")}


def test_a_shell_has_the_whole_image(rrun, agent, root, outside, base):
    write(root / "etc/untouched", "untouched\n")
    for image in (root, image_with(outside, base, "bad")):
        assert rrun("shell", agent, "--image", image, input="cat /etc/untouched\n").out == \
            "untouched\n"
        job = job_of(rrun, agent, "--image", image, "ls", "-l", "/etc/", "/absent", code=2)
        assert rrun("repro", agent, job, "--shell", input="cat /etc/untouched\n").out == \
            "untouched\n"
    assert "the image has no gdb" in rrun("repro", agent, job, "--gdb", code=127).err


def test_diff_finds_the_image(rrun, agent, outside, base):
    passed = job_of(rrun, agent, "--image", image_with(outside, base, "good"), "-eA=1", *CHECK)
    for other in (image_with(outside, base, "bad"), "runner"):
        failed = job_of(rrun, agent, "--image", other, "-eA=2", *CHECK, code=None)
        run = rrun("diff", agent, "--minimize", "--json", "-", passed, failed)
        [cause] = read_events(run.out, "cause")
        assert cause["name"] == "image" and cause["to"].startswith(str(other))


def test_a_folder_that_is_named_again_is_taken_as_it_is_now(rrun, agent, root):
    job = job_of(rrun, agent, "--image", root, *CHECK, code=1)
    write(root / "etc/which", "good\n")
    assert rrun("repro", agent, "--image", root, job).out == "good\n"
    assert rrun("repro", agent, job, code=1).out == "image\n"
