/* Everything that depends on the processor architecture. */
#pragma once

#include <elf.h>

#if defined(__x86_64__)
#define ARCH_NAME "x86_64"
#define ARCH_OCI_NAME "amd64"
#define ARCH_LOADER "ld-linux-x86-64.so.2"
#define ARCH_ELF_MACHINE EM_X86_64
#define ARCH_LD_CACHE_FLAGS 0x0303
/* Registers: `r` is a struct user_regs_struct, and ARCH_DWARF_* are numbers in unwind tables. */
#define ARCH_DWARF_VALUES(r)                                                                       \
    {                                                                                              \
        (r).rax, (r).rdx, (r).rcx, (r).rbx, (r).rsi, (r).rdi, (r).rbp, (r).rsp, (r).r8, (r).r9,    \
            (r).r10, (r).r11, (r).r12, (r).r13, (r).r14, (r).r15, (r).rip                          \
    }
#define ARCH_DWARF_COUNT 17
#define ARCH_DWARF_SP 7
#define ARCH_DWARF_FP 6
#define ARCH_DWARF_RETURN 16
#define ARCH_PC(r) (r).rip
#define ARCH_CALL_PUSHES 1
#define ARCH_ARGUMENTS(p) &(p)->rdi, &(p)->rsi, &(p)->rdx, &(p)->r10, &(p)->r8, &(p)->r9
#define ARCH_RESULT_IS_FIRST_ARGUMENT 0
#define ARCH_FOURTH_ARGUMENT(r) (r).r10
#elif defined(__aarch64__)
#define ARCH_NAME "aarch64"
#define ARCH_OCI_NAME "arm64"
#define ARCH_LOADER "ld-linux-aarch64.so.1"
#define ARCH_ELF_MACHINE EM_AARCH64
#define ARCH_LD_CACHE_FLAGS 0x0a03
#define ARCH_FIVE(r, n)                                                                            \
    (r).regs[n], (r).regs[(n) + 1], (r).regs[(n) + 2], (r).regs[(n) + 3], (r).regs[(n) + 4]
#define ARCH_DWARF_VALUES(r)                                                                       \
    {                                                                                              \
        ARCH_FIVE(r, 0), ARCH_FIVE(r, 5), ARCH_FIVE(r, 10), ARCH_FIVE(r, 15), ARCH_FIVE(r, 20),    \
            ARCH_FIVE(r, 25), (r).regs[30], (r).sp                                                 \
    }
#define ARCH_DWARF_COUNT 32
#define ARCH_DWARF_SP 31
#define ARCH_DWARF_FP 29
#define ARCH_DWARF_RETURN 30
#define ARCH_PC(r) (r).pc
#define ARCH_CALL_PUSHES 0
#define ARCH_ARGUMENTS(p)                                                                          \
    (p)->regs, (p)->regs + 1, (p)->regs + 2, (p)->regs + 3, (p)->regs + 4, (p)->regs + 5
#define ARCH_RESULT_IS_FIRST_ARGUMENT 1
#define ARCH_FOURTH_ARGUMENT(r) (r).regs[3]
#else
#error "describe this architecture here"
#endif

#define ARCH_TRIPLET ARCH_NAME "-linux-gnu"
