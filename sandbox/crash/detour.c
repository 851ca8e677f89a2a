#include "sandbox/crash/detour.h"

#include "base/arch.h"
#include "base/strings.h"
#include "sandbox/crash/maps.h"
#include "sandbox/crash/stops.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>

enum {
    RED_ZONE_BYTES = 128,
    STACK_ALIGNMENT = 16,
    NOWHERE = 1 /* an address at which nothing is mapped */
};

struct detour {
    struct held_call call;
    struct detour_plan plan;
    enum {
        DETOUR_STOPPING,
        DETOUR_ENTERING,
        DETOUR_MAPPING, /* it makes an mmap() in place of its call, and then enters that again */
        DETOUR_INSIDE
    } state;
    uint64_t room; /* what that mmap() gave, or 0 */
};

size_t detour_plan_add(struct detour_plan *plan, const void *data, size_t size)
{
    size_t offset = plan->data.size;
    buffer_add(&plan->data, data, size);
    buffer_add(&plan->data, &(long){ 0 }, -size % sizeof(long));
    return offset;
}

void detour_plan_point(struct detour_plan *plan, int argument, const void *data, size_t size)
{
    plan->arguments[argument] = detour_plan_add(plan, data, size);
    plan->offset_arguments |= 1U << argument;
}

void detour_plan_clear(struct detour_plan *plan)
{
    buffer_clear(&plan->data);
    free(plan->offset_words.items);
    *plan = (struct detour_plan){ 0 };
}

static struct detour **find(const struct detours *detours, pid_t tid)
{
    array_each(detour, &detours->list)
        if ((*detour)->call.tid == tid)
            return detour;
    return NULL;
}

void detour_forget(struct detours *detours, pid_t tid)
{
    struct detour **slot = find(detours, tid);
    if (!slot)
        return;
    detour_plan_clear(&(*slot)->plan);
    free(*slot);
    *slot = detours->list.items[--detours->list.count];
}

bool detour_begin(struct detours *detours, const struct held_call *call, struct detour_plan *plan)
{
    if (ptrace(PTRACE_INTERRUPT, call->tid, 0L, 0L) < 0)
        return false;
    detour_forget(detours, call->tid);
    struct detour *detour = xalloc(sizeof *detour);
    *detour = (struct detour){ *call, *plan };
    *plan = (struct detour_plan){ 0 };
    array_push(&detours->list, detour);
    return true;
}

bool detour_has_made(const struct detours *detours, const struct held_call *call)
{
    struct detour **slot = find(detours, call->tid);
    return slot && (*slot)->state == DETOUR_INSIDE && (*slot)->call.number == call->number;
}

/* On arm64 a call's result has taken the place of its first argument. */
static bool set_arguments(pid_t tid, const uint64_t values[6], bool has_result)
{
    struct user_regs_struct raw;
    struct iovec where = { &raw, sizeof raw };
    if (ptrace(PTRACE_GETREGSET, tid, (long)NT_PRSTATUS, &where) < 0)
        return false;
    unsigned long long *arguments[] = { ARCH_ARGUMENTS(&raw) };
    for (size_t i = has_result && ARCH_RESULT_IS_FIRST_ARGUMENT; i < COUNT_OF(arguments); i++)
        *arguments[i] = values[i];
    return ptrace(PTRACE_SETREGSET, tid, (long)NT_PRSTATUS, &where) == 0;
}

/* Unlike process_vm_writev(), this makes a stack grow. */
static bool write_data(pid_t tid, struct detour_plan *plan, uint64_t address)
{
    size_t next = 0;
    for (size_t at = 0; at < plan->data.size; at += sizeof(long)) {
        uint64_t word;
        memcpy(&word, plan->data.data + at, sizeof word);
        if (next < plan->offset_words.count && plan->offset_words.items[next] == at) {
            word += address;
            next++;
        }
        if (ptrace(PTRACE_POKEDATA, tid, address + at, word) < 0)
            return false;
    }
    return true;
}

/* A thread that is about to make a call makes this one instead. */
static bool set_call(pid_t tid, int number)
{
#ifdef __aarch64__
    return ptrace(PTRACE_SETREGSET, tid, (long)NT_ARM_SYSTEM_CALL,
                  &(struct iovec){ &number, sizeof number }) == 0;
#else
    return ptrace(PTRACE_POKEUSER, tid, offsetof(struct user, regs.orig_rax), (long)number) == 0;
#endif
}

/* A thread that has just left a call goes back to the instruction, and makes its own call. */
static bool send_back(const struct held_call *call)
{
    struct user_regs_struct raw;
    struct iovec where = { &raw, sizeof raw };
    if (!set_arguments(call->tid, call->arguments, false) ||
        ptrace(PTRACE_GETREGSET, call->tid, (long)NT_PRSTATUS, &where) < 0)
        return false;
#ifdef __aarch64__
    raw.pc -= sizeof(uint32_t);
#else
    raw.rip -= sizeof(uint16_t);
    raw.rax = (unsigned)call->number;
#endif
    return ptrace(PTRACE_SETREGSET, call->tid, (long)NT_PRSTATUS, &where) == 0;
}

/* Only a process's first stack is known to have room. Any other may be a goroutine's, with the
 * program's data just below it. */
static bool fits_on_stack(pid_t tid, uint64_t sp, size_t size)
{
    if (size <= DETOUR_SPARE_BYTES)
        return true;
    auto_maps struct maps maps = { 0 };
    maps_read(tid, &maps);
    const struct mapping *stack = maps_find(&maps, sp);
    return stack && string_is(stack->path, "[stack]");
}

/* The mapping stays, since nobody can remove it after a vfork() child's exec. */
static bool begin_mapping(struct detour *detour)
{
    const uint64_t arguments[6] = { 0, detour->plan.data.size, PROT_READ | PROT_WRITE,
                                    MAP_PRIVATE | MAP_ANONYMOUS, UINT64_MAX };
    detour->state = DETOUR_MAPPING;
    return set_call(detour->call.tid, SYS_mmap) &&
           set_arguments(detour->call.tid, arguments, false);
}

static bool end_mapping(struct detour *detour)
{
    struct __ptrace_syscall_info info;
    bool is_mapped = ptrace(PTRACE_GET_SYSCALL_INFO, detour->call.tid, sizeof info, &info) > 0 &&
                     !info.exit.is_error;
    detour->room = is_mapped ? (uint64_t)info.exit.rval : NOWHERE;
    detour->state = DETOUR_ENTERING;
    return send_back(&detour->call);
}

/* With no room for the data, the call fails with EFAULT. */
static bool enter(struct detour *detour)
{
    struct detour_plan *plan = &detour->plan;
    pid_t tid = detour->call.tid;
    struct __ptrace_syscall_info info;
    if (ptrace(PTRACE_GET_SYSCALL_INFO, tid, sizeof info, &info) < 0 ||
        info.op != PTRACE_SYSCALL_INFO_ENTRY || (int)info.entry.nr != detour->call.number ||
        memcmp(info.entry.args, detour->call.arguments, sizeof info.entry.args) != 0)
        return false;
    if (!detour->room && !fits_on_stack(tid, info.stack_pointer, plan->data.size))
        return begin_mapping(detour);
    uint64_t on_stack =
        (info.stack_pointer - RED_ZONE_BYTES - plan->data.size) & -(uint64_t)STACK_ALIGNMENT;
    uint64_t address = detour->room ? detour->room : on_stack;
    bool has_room = write_data(tid, plan, address);
    for (size_t i = 0; i < COUNT_OF(plan->arguments); i++)
        if (plan->offset_arguments >> i & 1)
            plan->arguments[i] = has_room ? plan->arguments[i] + address : NOWHERE;
    detour->state = DETOUR_INSIDE;
    return set_arguments(tid, plan->arguments, false);
}

/* On arm64 the kernel would start a call again with the first argument that it was last given,
 * whose data a signal handler overwrites. So the thread is sent back to make its own call. */
static bool send_back_if_cut(const struct detour *detour)
{
#ifdef __aarch64__
    const uint64_t restart_if_asked = (uint64_t)-512;
    struct user_regs_struct raw;
    return (detour->plan.offset_arguments & 1) &&
           ptrace(PTRACE_GETREGSET, detour->call.tid, (long)NT_PRSTATUS,
                  &(struct iovec){ &raw, sizeof raw }) == 0 &&
           raw.regs[0] == restart_if_asked && send_back(&detour->call);
#else
    (void)detour;
    return false;
#endif
}

/* After an exec that succeeded, the registers are the new program's. */
static void leave(const struct detour *detour)
{
    struct __ptrace_syscall_info info;
    pid_t tid = detour->call.tid;
    bool is_exec = detour->call.number == SYS_execve || detour->call.number == SYS_execveat;
    bool has_failed = (is_exec || detour->plan.on_success) &&
                      ptrace(PTRACE_GET_SYSCALL_INFO, tid, sizeof info, &info) > 0 &&
                      info.exit.is_error;
    if (!is_exec || has_failed)
        (void)set_arguments(tid, detour->call.arguments, true);
    if (detour->plan.on_success && !has_failed)
        detour->plan.on_success(detour->plan.context, tid);
}

/* Gives whether the detour goes on. After any other stop than the one expected, as for a signal,
 * the thread makes its own call again. */
static bool advance(struct detour *detour, int code, bool must_leave)
{
    switch (detour->state) {
    case DETOUR_STOPPING:
        detour->state = DETOUR_ENTERING;
        return code == STOP_INTERRUPTED && !must_leave;
    case DETOUR_ENTERING:
        return code == STOP_AT_CALL && !must_leave && enter(detour);
    case DETOUR_MAPPING:
        return code == STOP_AT_CALL && end_mapping(detour) && !must_leave;
    default:
        if (code == STOP_AT_CALL && !send_back_if_cut(detour))
            leave(detour);
        return false;
    }
}

bool detour_on_stop(struct detours *detours, pid_t tid, int code, bool must_leave)
{
    struct detour **slot = find(detours, tid);
    if (slot && advance(*slot, code, must_leave)) {
        (void)ptrace(PTRACE_SYSCALL, tid, 0L, 0L);
        return true;
    }
    detour_forget(detours, tid);
    return false;
}
