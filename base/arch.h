/* Everything that depends on the processor architecture. Only x86-64 is tested. */
#pragma once

#include <elf.h>

#if defined(__x86_64__)
#define ARCH_NAME "x86_64"
#define ARCH_ELF_MACHINE EM_X86_64
#define ARCH_LD_CACHE_FLAGS 0x0303
#elif defined(__aarch64__)
#define ARCH_NAME "aarch64"
#define ARCH_ELF_MACHINE EM_AARCH64
#define ARCH_LD_CACHE_FLAGS 0x0a03
#else
#error "describe this architecture here"
#endif

#define ARCH_TRIPLET ARCH_NAME "-linux-gnu"
