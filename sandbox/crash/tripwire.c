/* Three instructions in the process's own copy of glibc become jumps into the page:
 * - The system call of sigaction(). The page's handler then stands in for SIG_DFL and reads back as
 *   SIG_DFL, so the test neither sees it nor removes it.
 * - That of execve(), which removes the page. It calls the tracer back first.
 * - The return from a signal handler. A signal cuts short a call that the filter holds, such as
 *   rename(), which it would not do bare. The page makes that call again, with signals blocked. */
#include "sandbox/crash/tripwire.h"

#include "base/path.h"
#include "base/strings.h"
#include "sandbox/crash/cause.h"
#include "sandbox/crash/remote.h"
#include "sandbox/filter.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#ifdef __x86_64__

enum {
    PAGE_BYTES = 4096,
    ALL_BYTES = 2 * PAGE_BYTES,   /* the code, and room for the results of calls */
    SIGACTION_WITHIN_BYTES = 512, /* of the return from a handler, which glibc puts before it */
    JUMP_BYTES = 5,
    FLAG_RESTORER = 0x04000000
};

struct kernel_action {
    uint64_t handler, flags, restorer, mask;
};

/* The start of the page. The code below has the same fields. */
struct header {
    char mark[16];
    struct kernel_action action;
    uint64_t after_sigaction, at_execve;    /* where glibc goes on */
    uint8_t redone[FILTER_NUMBERS_END / 8]; /* bit N is set if call N is to be made again */
    uint32_t signals;                       /* bit N is set if signal N is a crash */
    uint32_t size, on_crash, on_sigaction, on_execve, on_return,
        plain_return; /* offsets in the page */
};

#define TEXT(number) #number
#define NUMBER(name) "$" TEXT(name)
#define CALL(name) "mov " NUMBER(name) ", %eax; syscall\n"

/* clang-format off */
__asm__(
    ".pushsection .rodata; .balign 8; .globl tripwire_page; .hidden tripwire_page\n"
    "tripwire_page: .ascii \"rrun's tripwire.\"\n"
    ".Laction: .zero 32\n"
    ".Lafter_sigaction: .quad 0\n"
    ".Lat_execve: .quad 0\n"
    ".Lredone: .zero 64\n"
    ".Lsignals: .long 0\n"
    ".irp label, .Lend, .Lon_crash, .Lon_sigaction, .Lon_execve, .Lon_return, .Lplain_return\n"
    "   .long \\label - tripwire_page\n"
    ".endr\n"
    ".Ldefault_action: .zero 32\n"
    ".Lall_signals: .quad -1\n"

    /* Leaves the mask from before at -16(%rsp), as the caller sees it. */
    ".Lblock_signals:\n"
    "   xor %edi, %edi; lea .Lall_signals(%rip), %rsi; lea -8(%rsp), %rdx; mov $8, %r10d\n"
        CALL(SYS_rt_sigprocmask)
    "   ret\n"

    /* The filter holds this call as it does abort()'s. With no process named, it then fails. */
    ".Lcall_tracer:\n"
    "   xor %edi, %edi; xor %esi, %esi; mov " NUMBER(SIGABRT) ", %edx\n"
        CALL(SYS_tgkill)
    "   ret\n"

    /* The handler. The signal comes again on its return, with the same details and registers. It
     * leaves the mask to return to, in which it may be if it came during a call such as ppoll(). */
    ".Lon_crash:\n"
    "   .Lmask = 296; lea -1(%rdi), %eax; btr %eax, .Lmask(%rdx)\n"
    "   mov %edi, %r8d; mov %rsi, %r9\n"
    "   call .Lcall_tracer\n"
    "   mov %r8d, %edi; lea .Ldefault_action(%rip), %rsi; xor %edx, %edx; mov $8, %r10d\n"
        CALL(SYS_rt_sigaction)
        CALL(SYS_getpid)
    "   mov %eax, %edi\n"
        CALL(SYS_gettid)
    "   mov %eax, %esi; mov %r8d, %edx; mov %r9, %r10\n"
        CALL(SYS_rt_tgsigqueueinfo)
    "   test %eax, %eax; jz 1f\n"
        CALL(SYS_tgkill)
    "1: ret\n"

    /* Like a system call, this changes only rax, rcx and r11, and not the 128 bytes below rsp. */
    ".Lon_sigaction:\n"
    "   lea -128(%rsp), %rsp; push %rsi\n"
    "   test %rsi, %rsi; jz 1f\n"
    "   cmpq $0, (%rsi); jne 1f\n"
    "   cmp $31, %edi; ja 1f\n"
    "   mov .Lsignals(%rip), %eax; bt %edi, %eax; jnc 1f\n"
    "   lea .Laction(%rip), %rsi\n"
    "1:\n"
        CALL(SYS_rt_sigaction)
    "   test %rax, %rax; jnz 2f\n"
    "   test %rdx, %rdx; jz 2f\n"
    "   mov .Laction(%rip), %rcx; cmp %rcx, (%rdx); jne 2f\n"
    "   mov %rax, (%rdx); mov %rax, 8(%rdx); mov %rax, 16(%rdx); mov %rax, 24(%rdx)\n"
    "2: pop %rsi; lea 128(%rsp), %rsp\n"
    "   jmp *.Lafter_sigaction(%rip)\n"

    ".Lon_execve:\n"
    "   lea -128(%rsp), %rsp; push %rdi; push %rsi; push %rdx; push %r10\n"
    "   call .Lblock_signals\n"
    "   call .Lcall_tracer\n"
    "   mov " NUMBER(SIG_SETMASK) ", %edi; lea -16(%rsp), %rsi; xor %edx, %edx\n"
        CALL(SYS_rt_sigprocmask)
    "   pop %r10; pop %rdx; pop %rsi; pop %rdi; lea 128(%rsp), %rsp\n"
    "   mov " NUMBER(SYS_execve) ", %eax; jmp *.Lat_execve(%rip)\n"

    /* rsp points to the ucontext_t of the interrupted code, which has these fields. */
    ".Lr8 = 40; .Lr9 = 48; .Lr10 = 56; .Lrdi = 104; .Lrsi = 112; .Lrdx = 136; .Lrax = 144\n"
    ".Lrcx = 152; .Lrip = 168; .Ltrap = 200\n"
    /* A system call leaves the address after it in rcx. If the call is to start again, rip is 2
     * bytes before that and rax has its number. If it has failed with EINTR, the number is known
     * only from a `mov` to eax just before it. */
    ".Lon_return:\n"
    "   mov .Lrax(%rsp), %rbx; mov .Lrcx(%rsp), %rbp; mov %rbp, %rax; sub .Lrip(%rsp), %rax\n"
    "   cmp $2, %rax; je 1f\n"
    "   test %rax, %rax; jnz 3f\n"
    "   cmp $-4, %rbx; jne 3f\n"
    "   cmpb $0xb8, -7(%rbp); jne 3f\n"
    "   mov -6(%rbp), %ebx\n"
    "1: cmp $512, %rbx; jae 3f\n"
    "   bt %rbx, .Lredone(%rip); jnc 3f\n"
    "   cmpw $0x050f, -2(%rbp); jne 3f\n"
    "   call .Lblock_signals\n"
    "   mov .Lrdi(%rsp), %rdi; mov .Lrsi(%rsp), %rsi; mov .Lrdx(%rsp), %rdx\n"
    "   mov .Lr10(%rsp), %r10; mov .Lr8(%rsp), %r8; mov .Lr9(%rsp), %r9\n"
    "   mov %rbx, %rax; syscall\n"
    "   mov %rax, .Lrax(%rsp); mov %rbp, .Lrip(%rsp)\n"
    /* With SA_RESETHAND the kernel itself goes back to SIG_DFL, and the fault is about to recur. */
    "3: cmpq $0, .Ltrap(%rsp); je .Lplain_return\n"
    "   mov " NUMBER(SIGSEGV) ", %edi; xor %esi, %esi; lea -32(%rsp), %rdx; mov $8, %r10d\n"
        CALL(SYS_rt_sigaction)
    "   cmpq $0, (%rdx); jne .Lplain_return\n"
    "   call .Lblock_signals\n"
    "   call .Lcall_tracer\n"
    ".Lplain_return:\n"
    "   mov " NUMBER(SYS_rt_sigreturn) ", %rax; syscall\n"
    ".balign 8\n"
    ".Lend: .popsection\n");
/* clang-format on */

extern const unsigned char tripwire_page[];

/* Each is a `mov` of the call's number to rax or eax, and `syscall`. */
static const char return_code[] = "\x48\xc7\xc0\x0f\0\0\0\x0f\x05",
                  sigaction_code[] = "\xb8\x0d\0\0\0\x0f\x05",
                  execve_code[] = "\xb8\x3b\0\0\0\x0f\x05";

static bool has_one(pid_t tid, const struct maps *maps)
{
    array_each(mapping, &maps->list)
        if (mapping->executable && !*mapping->path &&
            memory_find(tid, mapping->start, mapping->start + sizeof(struct header), tripwire_page,
                        offsetof(struct header, action)))
            return true;
    return false;
}

#define remote_syscall(remote, number, ...)                                                        \
    remote_call(remote, number, (uint64_t[6]){ __VA_ARGS__ })

/* `action` and `scratch` are addresses in the process. Gives the action from before. */
static struct kernel_action swap_action(struct remote *remote, unsigned number, uint64_t action,
                                        uint64_t scratch)
{
    struct kernel_action old = { 0 };
    if (remote_syscall(remote, SYS_rt_sigaction, number, action, scratch, sizeof old.mask) == 0)
        memory_read(remote->tid, scratch, &old, sizeof old);
    return old;
}

/* The addresses of the three instructions. */
struct sites {
    uint64_t sigaction_at, execve_at, return_at;
};

/* The code of glibc, or else of the program, which may have it linked in. */
static const struct mapping *find_libc(const struct maps *maps)
{
    const struct mapping *program = NULL;
    array_each(mapping, &maps->list) {
        const char *name = path_name(mapping->path);
        if (mapping->executable && (string_is(name, "libc.so.6") || string_after(name, "libc-2.")))
            return mapping;
        if (mapping->executable && !program)
            program = mapping;
    }
    return program;
}

/* A program without execve() needs no jump there. */
static bool find_sites(pid_t tid, const struct maps *maps, struct sites *ret)
{
    const struct mapping *libc = find_libc(maps);
    uint64_t return_at =
        libc ? memory_find(tid, libc->start, libc->end, return_code, sizeof return_code - 1) : 0;
    if (!return_at)
        return false;
    *ret = (struct sites){
        .return_at = return_at,
        .sigaction_at = memory_find(tid, return_at, return_at + SIGACTION_WITHIN_BYTES,
                                    sigaction_code, sizeof sigaction_code - 1),
        .execve_at = memory_find(tid, libc->start, libc->end, execve_code, sizeof execve_code - 1)
    };
    return ret->sigaction_at != 0;
}

/* A jump reaches only 2 GiB. */
static uint64_t find_room_below(const struct maps *maps, uint64_t address)
{
    const struct mapping *above = maps_find(maps, address);
    while (above && above > maps->list.items && above->start - above[-1].end < ALL_BYTES)
        above--;
    return above && above->start > ALL_BYTES ? above->start - ALL_BYTES : 0;
}

/* The jump replaces one instruction and no more, so a thread that is past it is not harmed. */
static bool add_jump(const struct remote *remote, uint64_t from, uint64_t to)
{
    int64_t distance = (int64_t)(to - (from + JUMP_BYTES));
    unsigned char code[8];
    if (distance != (int32_t)distance || !memory_read(remote->tid, from, code, sizeof code))
        return false;
    code[0] = 0xe9;
    memcpy(code + 1, &distance, JUMP_BYTES - 1);
    return remote_write(remote, from, code, sizeof code);
}

static void take_signals(struct remote *remote, uint64_t page, uint32_t signals)
{
    uint64_t ours = page + offsetof(struct header, action), scratch = page + PAGE_BYTES;
    for (unsigned number = 1; number < 32; number++)
        /* Another thread may set a handler between the two calls, which then has to be put back. */
        if ((signals >> number & 1) && !swap_action(remote, number, 0, scratch).handler &&
            swap_action(remote, number, ours, scratch).handler)
            remote_syscall(remote, SYS_rt_sigaction, number, scratch, 0, sizeof(uint64_t));
}

/* The others may wait by themselves, or would pass the blocked signals on to a new program. */
static bool is_redone(int number)
{
    return filter_call_kind(number) != CALL_DENIED && number != SYS_ptrace &&
           number != SYS_connect && number != SYS_sendto && number != SYS_execve &&
           number != SYS_execveat;
}

static bool install(struct remote *remote, const struct maps *maps, const struct sites *sites)
{
    long mapped =
        remote_syscall(remote, SYS_mmap, find_room_below(maps, sites->return_at), ALL_BYTES,
                       PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, UINT64_MAX);
    if (mapped < 0)
        return false;
    uint64_t page = (uint64_t)mapped;
    struct header header;
    memcpy(&header, tripwire_page, sizeof header);
    header.action = (struct kernel_action){ .handler = page + header.on_crash,
                                            .flags = SA_SIGINFO | SA_ONSTACK | FLAG_RESTORER,
                                            .restorer = page + header.plain_return,
                                            .mask = UINT64_MAX };
    header.after_sigaction = sites->sigaction_at + sizeof sigaction_code - 1;
    header.at_execve = sites->execve_at + JUMP_BYTES;
    for (int number = 0; number < FILTER_NUMBERS_END; number++)
        header.redone[number / 8] |= (uint8_t)(is_redone(number) << number % 8);
    for (int number = 1; number < 32; number++)
        header.signals |= (uint32_t)signal_is_crash(number) << number;
    if (!remote_write(remote, page, tripwire_page, header.size) ||
        !remote_write(remote, page, &header, sizeof header) ||
        remote_syscall(remote, SYS_mprotect, page, PAGE_BYTES, PROT_READ | PROT_EXEC) < 0 ||
        !add_jump(remote, sites->return_at, page + header.on_return)) {
        remote_syscall(remote, SYS_munmap, page, ALL_BYTES);
        return false;
    }
    if (sites->execve_at)
        (void)add_jump(remote, sites->execve_at, page + header.on_execve);
    if (add_jump(remote, sites->sigaction_at, page + header.on_sigaction))
        take_signals(remote, page, header.signals);
    return true;
}

enum tripwire_result tripwire_set(pid_t tid)
{
    auto_maps struct maps maps = { 0 };
    struct sites sites;
    struct remote remote;
    maps_read(tid, &maps);
    if (has_one(tid, &maps))
        return TRIPWIRE_SET;
    if (!find_sites(tid, &maps, &sites) || !remote_begin(&remote, tid, &maps))
        return TRIPWIRE_IMPOSSIBLE;
    bool is_set = install(&remote, &maps, &sites);
    return !remote_end(&remote) ? TRIPWIRE_DISTURBED : is_set ? TRIPWIRE_SET : TRIPWIRE_IMPOSSIBLE;
}

#else

enum tripwire_result tripwire_set(pid_t tid)
{
    (void)tid;
    return TRIPWIRE_IMPOSSIBLE;
}

#endif
