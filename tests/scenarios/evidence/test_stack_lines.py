"""Stacks through each form of debug information, and through code that was made at run time."""
import re
import signal

import pytest

from harness import write

# Two units, so that a .dwp and the table of addresses have a second part.
FIRST = "int scale(int *place) { return *place * 3; }\nint twice(int x) { return x * 2; }\n"
SECOND = """int twice(int);
static inline __attribute__((always_inline)) int inner(volatile int *place, int rounds)
{
    if (__builtin_expect(rounds > 5, 0))
        return twice(rounds) + twice(*place);
    return *place;
}
__attribute__((noinline)) int outer(int *place, int rounds)
{
    return twice(inner(place, rounds)) + rounds;
}
int main(int count, char **words) { return outer((int *)16, count) + 1; }
"""
BY_ID = "id=$(readelf -n test | sed -n 's/.*Build ID: //p'); to=$1/.build-id/${id%${id#??}}; " \
    "mkdir -p $to; objcopy --only-keep-debug test $to/${id#??}.debug; strip test"
BY_LINK = "mkdir .debug; objcopy --only-keep-debug $1 test .debug/test; " \
    "objcopy --strip-all --add-gnu-debuglink=.debug/test test"
ZSTD = "--compress-debug-sections=zstd"
# The compiler with its options, and what is then done to the program.
FORMS = {
    "zstd": ("cc", f"objcopy {ZSTD} test"),
    "debuglink-zstd": ("cc", f"set -- {ZSTD}; {BY_LINK}"),
    "debuglink-no-id": ("cc -Wl,--build-id=none", BY_LINK),
    "build-id": ("cc", f"set -- lib/debug; {BY_ID}"),
    "dwo": ("cc -gsplit-dwarf", ""),
    "dwo-zstd": ("cc -gsplit-dwarf -ffunction-sections", f"objcopy {ZSTD} second.dwo"),
    "dwo-clang": ("clang -gsplit-dwarf -gdwarf-5", ""),
    "dwp-4": ("cc -gsplit-dwarf -gdwarf-4", "dwp -e test; rm *.dwo"),
    "dwp-clang": ("clang -gsplit-dwarf -gdwarf-5",
                  "$(clang -print-prog-name=llvm-dwp) *.dwo -o test.dwp; rm *.dwo"),
}
# It keeps no frame pointer, and leaves a stale return address in its frame.
JIT = r"""
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#ifdef __aarch64__
static const unsigned code[] = { 0xa9bf7bfd, 0xd280001d, 0xd10803ff, 0xaa0003e1, /* as below */
                                 0xd2800200, 0xb4000041, 0xd63f0020, 0xb9400000 };
#else
static const char code[] = "\x55\x31\xed"                 /* push rbp; xor ebp, ebp */
                           "\x48\x81\xec\x00\x02\x00\x00" /* sub rsp, 512 */
                           "\x48\x89\xf8\xbf\x10\0\0\0"   /* mov rax, rdi; mov edi, 16 */
                           "\x48\x85\xc0\x74\x02\xff\xd0" /* call rax, if it is set */
                           "\x8b\x07";                    /* mov eax, [rdi] */
#endif
__attribute__((noinline)) void launch(void (*kernel)(void *), void *helper)
{
    fprintf(stderr, "launching\n");
    kernel(helper);
    fprintf(stderr, "done\n");
}
static void pass_on(int number, siginfo_t *info, void *context) /* as LLVM's does */
{
    syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), number, info);
}
int main(int count, char **words)
{
    static char stack[65536];
    sigaltstack(&(stack_t){ stack, 0, sizeof stack }, NULL);
    struct sigaction handler = { .sa_sigaction = pass_on,
                                 .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESETHAND | SA_NODEFER };
    sigaction(count > 2 ? SIGSEGV : SIGUSR1, &handler, NULL);
    void *page = mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    __builtin_memcpy(page, code, sizeof code);
    __builtin___clear_cache(page, (char *)page + sizeof code);
    launch(page, count == 2 ? puts : NULL);
    return 0;
}
"""
KERNEL = r"""
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
int main(void)
{
    const char *source = "kernel void stray(ulong place) { *(global int *)place = 1; }";
    cl_platform_id platform;
    cl_device_id device;
    clGetPlatformIDs(1, &platform, NULL);
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, NULL);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    clBuildProgram(program, 1, &device, "", NULL, NULL);
    cl_kernel kernel = clCreateKernel(program, "stray", NULL);
    clSetKernelArg(kernel, 0, sizeof(cl_ulong), &(cl_ulong){ 0x1230 });
    clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &(size_t){ 1 }, NULL, 0, NULL, NULL);
    return clFinish(queue);
}
"""


def build(rrun, folder, compiler, then):
    write(folder / "first.c", FIRST)
    write(folder / "second.c", SECOND)
    rrun.tool("sh", "-ec", f"{compiler} -w -g -O2 -c first.c second.c; "
              f"{compiler} first.o second.o -o test; {then}")


def places(run):
    return re.findall(r"#\d+ +(\w+) \(test\+\w+\) at \S*/second.c:(\d+)", run.err)


@pytest.fixture(scope="module")
def without_fuse(start_module_agent):
    return start_module_agent(fuse=False)


@pytest.mark.needs("clang", "dwp", "objcopy")
@pytest.mark.parametrize("form", FORMS)
def test_lines_and_inlined_calls_come_from_the_callers_files(rrun, agent, without_fuse, tmp_path,
                                                             form):
    build(rrun, tmp_path, *FORMS[form])
    for runner in (agent, without_fuse):
        run = rrun(runner, "./test", code=-signal.SIGSEGV)
        assert places(run) == [("inner", "6"), ("outer", "10"), ("main", "12")]


@pytest.mark.parametrize("compiler", ["cc", "cc -Wl,--build-id=none"])
def test_the_debug_file_of_another_build_is_not_used(rrun, agent, tmp_path, compiler):
    build(rrun, tmp_path, compiler,
          f"{BY_LINK}; {compiler} -g first.c second.c -o .debug/test")
    run = rrun(agent, "./test", code=-signal.SIGSEGV)
    assert "#0  test+0x" in run.err and not places(run)


@pytest.mark.parametrize("flags", ["-O0", "-O2"])
@pytest.mark.parametrize("arguments", [[], ["in-libc"], ["with", "handler"]])
def test_a_crash_in_jit_code_goes_on_to_its_caller(rrun, agent, compile_c, flags, arguments):
    compile_c(JIT, "test", flags)
    run = rrun(agent, "./test", *arguments, code=-signal.SIGSEGV)
    assert "test died by SIGSEGV in JIT code: address not mapped" in run.err
    assert re.search(r"JIT code at 0x\w+\n.* launch \(test.*:20, found by a search of the stack\n"
                     r".* main \(test", run.err)


@pytest.mark.needs("/etc/OpenCL/vendors/pocl.icd", "/usr/include/CL/cl.h", "gdb")
def test_a_crash_in_a_kernel_of_pocls_is_in_jit_code(rrun, agent, compile_c):
    compile_c(KERNEL, "test", "-lOpenCL")
    [result] = rrun.test(agent, "--core", "./test", code=1).results
    assert "died by SIGSEGV in JIT code" in result["evidence"]
    assert re.search(r"#0 .*stray.*, JIT code\n(.*\n)* +#\d+ .*libpocl", result["evidence"])
    # The kernel's file is gone with the test's home, so its code has to be in the core.
    gdb = rrun.tool("gdb", "-nx", "-batch", "-iex", "set auto-solib-add off", "-ex", "x/i $pc",
                    "./test", result["core"])
    assert re.search(r"=> 0x\w+:\t(mov|str)", gdb.out)
