#include "sandbox/crash/unwind.h"

#include "base/fd.h"
#include "sandbox/crash/debug_files.h"
#include "sandbox/crash/files.h"
#include "sandbox/crash/scan.h"
#include "sandbox/crash/symbols.h"

#include <elfutils/version.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <unistd.h>

#define VDSO "[vdso]"
enum {
    TRIAL_FRAMES_MAX = 512
};

struct unwinder {
    const struct process_snapshot *snapshot;
    bool with_lines;
    struct arena *arena;
    Dwfl *dwfl;
    const struct thread_snapshot *source;
    struct registers registers;
    struct crash_thread *thread;
    struct split_units split_units;
    bool starts_over; /* from `registers` */
    bool lacks_table; /* the frame of `registers` is JIT code's, and has none */
    bool is_guess;    /* the next frame was found by a search */
};

static int open_library(Dwfl_Module *module, void **user_data, const char *name, Dwarf_Addr base,
                        char **ret_path, Elf **ret_elf)
{
    const struct unwinder *unwinder = *user_data;
    if (string_is(name, VDSO)) {
        /* The vDSO is the same in every process, so this one's serves. It is copied because libelf
         * may write to it. */
        Dwarf_Addr end = base;
        dwfl_module_info(module, NULL, NULL, &end, NULL, NULL, NULL, NULL);
        struct memory_copy own = memory_copy(getpid(), getauxval(AT_SYSINFO_EHDR), end - base);
        *ret_elf = elf_memory(own.bytes, own.size);
        return -1;
    }
    int fd = (unwinder->with_lines ? debug_files_open : described_files_open)(name);
    *ret_path = fd < 0 ? NULL : xstrdup(name);
    return fd;
}

static int find_no_debug_file(Dwfl_Module *module, void **user_data, const char *name,
                              Dwarf_Addr base, const char *path, const char *link_name,
                              GElf_Word link_crc, char **ret_path)
{
    (void)module, (void)user_data, (void)name, (void)base, (void)path, (void)link_name,
        (void)link_crc, (void)ret_path;
    return -1;
}

static void report_libraries(struct unwinder *unwinder)
{
    const struct maps *maps = &unwinder->snapshot->maps;
    array_each(mapping, &maps->list) {
        if (!mapping->executable || (mapping->path[0] != '/' && !string_is(mapping->path, VDSO)))
            continue;
        const struct mapping *last = mapping;
        while (last + 1 < maps->list.items + maps->list.count &&
               string_is(last[1].path, last->path) && last[1].offset >= last->offset)
            last++;
        void **user_data;
        if (dwfl_module_info(dwfl_report_module(unwinder->dwfl, mapping->path,
                                                maps_first_of_file(maps, mapping)->start,
                                                last->end),
                             &user_data, NULL, NULL, NULL, NULL, NULL, NULL))
            *user_data = unwinder;
    }
    dwfl_report_end(unwinder->dwfl, NULL, NULL);
}

static bool is_code(const struct unwinder *unwinder, Dwarf_Addr address)
{
    const struct mapping *mapping = maps_find(&unwinder->snapshot->maps, address);
    return mapping && mapping->executable;
}

/* Code that was made at run time lies in no file, in one that is gone, or as PoCL's does in a cache
 * in the test's home, which starts out with no code of the test's own. */
static bool is_jit_code(const struct unwinder *unwinder, Dwarf_Addr address)
{
    const struct mapping *mapping = maps_find(&unwinder->snapshot->maps, address);
    return mapping && mapping->executable &&
           (mapping_is_temporary(mapping) ||
            string_matches_any(mapping->path,
                               (const char *[]){ "", "\\[anon*", "\\[heap]", "/dev/zero", NULL }));
}

/* libdw before 0.192 cannot take the signature off a return address, and stops at the first. */
static Dwarf_Word without_signature(const struct unwinder *unwinder, Dwarf_Word word)
{
    Dwarf_Word plain = word & ~unwinder->registers.signature_mask;
    return plain != word && is_code(unwinder, plain) ? plain : word;
}

static bool read_word(Dwfl *dwfl, Dwarf_Addr address, Dwarf_Word *ret, void *context)
{
    (void)dwfl;
    const struct thread_snapshot *source = ((const struct unwinder *)context)->source;
    for (size_t i = 0; i < COUNT_OF(source->stacks); i++) {
        const struct memory_copy *stack = &source->stacks[i];
        if (address >= stack->address && stack->size >= sizeof *ret &&
            address - stack->address <= stack->size - sizeof *ret) {
            memcpy(ret, stack->bytes + (address - stack->address), sizeof *ret);
            *ret = without_signature(context, *ret);
            return true;
        }
    }
    return false;
}

/* To libdw the process has one thread, which is whichever is being unwound. */
static pid_t next_thread(Dwfl *dwfl, void *context, void **thread_context)
{
    (void)dwfl;
    bool is_first = !*thread_context;
    *thread_context = context;
    return is_first;
}

static bool set_registers(Dwfl_Thread *thread, void *context)
{
    const struct registers *registers = &((const struct unwinder *)context)->registers;
    bool all = registers->known == REGISTERS_ALL;
    int first = all ? 0 : ARCH_DWARF_SP;
    dwfl_thread_state_register_pc(thread, registers->pc);
    return dwfl_thread_state_registers(thread, first, all ? ARCH_DWARF_COUNT : 1,
                                       &registers->values[first]);
}

static void add_frames(struct unwinder *unwinder, Dwarf_Addr address, bool is_exact)
{
    struct crash_frame frame = { .library = "",
                                 .offset = address,
                                 .function = "",
                                 .file = "",
                                 .is_jit = is_jit_code(unwinder, address),
                                 .is_exact = is_exact && !unwinder->is_guess,
                                 .is_guess = unwinder->is_guess };
    unwinder->is_guess = false;
    Dwfl_Module *module = dwfl_addrmodule(unwinder->dwfl, address);
    Dwarf_Addr start = 0, end = 0, bias = 0;
    const char *name =
        module ? dwfl_module_info(module, NULL, &start, &end, NULL, NULL, NULL, NULL) : NULL;
    if (!name || address < start || address >= end) {
        array_push(&unwinder->thread->frames, frame);
        return;
    }
    frame.library = arena_strdup(unwinder->arena, name);
    frame.offset = address - (dwfl_module_getelf(module, &bias) ? bias : start);
    symbols_add_frames(module, address, unwinder->with_lines ? &unwinder->split_units : NULL, frame,
                       unwinder->thread, unwinder->arena);
}

/* The code to which a signal handler returns has no unwind table on arm64, and libdw would go on by
 * frame pointers, past the function that got the signal. Its registers lie on the stack. */
static bool leave_handler(struct unwinder *unwinder, Dwfl_Frame *frame, Dwarf_Addr pc)
{
#ifdef __aarch64__
#if _ELFUTILS_PREREQ(0, 188)
    const struct mapping *vdso = maps_find(&unwinder->snapshot->maps, pc);
    const uint32_t load_sigreturn = 0xd2801168; /* mov x8, #139 */
    uint32_t instruction;
    Dwarf_Word sp;
    if (!vdso || !string_is(vdso->path, VDSO) || dwfl_frame_reg(frame, ARCH_DWARF_SP, &sp) != 0 ||
        !memory_read(getpid(), getauxval(AT_SYSINFO_EHDR) + (pc - vdso->start), &instruction,
                     sizeof instruction) ||
        instruction != load_sigreturn)
        return false;
    struct registers saved = unwinder->registers;
    Dwarf_Addr at = sp + sizeof(siginfo_t) + offsetof(ucontext_t, uc_mcontext.regs);
    for (size_t i = 0; i < ARCH_DWARF_COUNT; i++, at += sizeof(Dwarf_Word))
        if (!read_word(NULL, at, &saved.values[i], unwinder))
            return false;
    saved.known = REGISTERS_ALL;
    if (!read_word(NULL, at, &saved.pc, unwinder))
        return false;
    unwinder->registers = saved;
    return true;
#endif
#endif
    (void)unwinder, (void)frame, (void)pc;
    return false;
}

/* libdw would go on by the frame pointer, which a compiler at run time rarely keeps. */
static bool stops_at_jit_code(struct unwinder *unwinder, Dwfl_Frame *frame, Dwarf_Addr address)
{
    if (!is_jit_code(unwinder, address) || scan_has_table(unwinder->dwfl, address, &(bool){ 0 }))
        return false;
    unwinder->registers.known = REGISTERS_ALL;
#if _ELFUTILS_PREREQ(0, 188)
    for (unsigned i = 0; i < ARCH_DWARF_COUNT; i++)
        (void)dwfl_frame_reg(frame, i, &unwinder->registers.values[i]);
#else
    (void)frame;
#endif
    return true;
}

static int on_frame(Dwfl_Frame *frame, void *context)
{
    struct unwinder *unwinder = context;
    Dwarf_Addr pc;
    bool is_exact;
    if (!dwfl_frame_pc(frame, &pc, &is_exact) || (!is_exact && !is_code(unwinder, pc - 1)))
        return DWARF_CB_ABORT;
    unwinder->thread->more_frames = unwinder->thread->frames.count >= CRASH_FRAMES_MAX;
    if (unwinder->thread->more_frames)
        return DWARF_CB_ABORT;
    /* A return address can belong to the next line, or after a call to abort() to the next
     * function. The byte before it is part of the call. */
    add_frames(unwinder, is_exact ? pc : pc - 1, is_exact);
    unwinder->starts_over = leave_handler(unwinder, frame, pc);
    unwinder->lacks_table = stops_at_jit_code(unwinder, frame, is_exact ? pc : pc - 1);
    return unwinder->starts_over || unwinder->lacks_table ? DWARF_CB_ABORT : DWARF_CB_OK;
}

struct unwinding_trial {
    Dwfl *dwfl;
    unsigned frames;
    bool has_reached_start;
};

static int on_trial_frame(Dwfl_Frame *frame, void *context)
{
    struct unwinding_trial *trial = context;
    Dwarf_Addr pc;
    bool is_exact;
    return trial->frames++ < TRIAL_FRAMES_MAX && dwfl_frame_pc(frame, &pc, &is_exact) &&
                   scan_has_table(trial->dwfl, is_exact ? pc : pc - 1, &trial->has_reached_start)
               ? DWARF_CB_OK
               : DWARF_CB_ABORT;
}

static bool leads_to_start(void *context, const struct registers *registers)
{
    struct unwinder *unwinder = context;
    struct unwinding_trial trial = { unwinder->dwfl };
    unwinder->registers = *registers;
    (void)dwfl_getthread_frames(unwinder->dwfl, 1, on_trial_frame, &trial);
    /* A pointer to a thread's first function is no return into it. */
    return trial.has_reached_start && trial.frames > 1;
}

static Dwarf_Word make_plain(void *context, Dwarf_Word word)
{
    return without_signature(context, word);
}

static bool leave_jit_code(struct unwinder *unwinder)
{
    const struct memory_copy *stack = unwinder->source->stacks;
    struct registers registers = unwinder->registers;
    stack += registers.values[ARCH_DWARF_SP] - stack[1].address < stack[1].size;
    struct caller_search search = { unwinder->dwfl, stack, make_plain, leads_to_start, unwinder };
    unwinder->is_guess = scan_for_caller(&search, &registers);
    unwinder->registers = registers;
    return unwinder->is_guess;
}

/* After a call through a null or stale pointer, no unwind table leads back to the caller. */
static void undo_wild_call(struct unwinder *unwinder)
{
    struct registers *registers = &unwinder->registers;
    add_frames(unwinder, registers->pc, true);
    Dwarf_Word back = registers->values[ARCH_DWARF_RETURN];
    if (ARCH_CALL_PUSHES && read_word(NULL, registers->values[ARCH_DWARF_SP], &back, unwinder))
        registers->values[ARCH_DWARF_SP] += sizeof back;
    registers->pc = registers->values[ARCH_DWARF_RETURN] = back - 1;
}

/* The vDSO of arm64 has no unwind tables, and libdw would take its caller's frame for its own. */
static void leave_vdso(struct unwinder *unwinder)
{
#ifdef __aarch64__
    struct registers *registers = &unwinder->registers;
    const struct maps *maps = &unwinder->snapshot->maps;
    const struct mapping *vdso = maps_find(maps, registers->pc);
    Dwarf_Word back = registers->values[ARCH_DWARF_RETURN],
               frame = registers->values[ARCH_DWARF_FP], saved;
    if (registers->known != REGISTERS_ALL || !vdso || !string_is(vdso->path, VDSO) ||
        maps_find(maps, back) == vdso || !read_word(NULL, frame + sizeof frame, &saved, unwinder) ||
        saved == back)
        return;
    add_frames(unwinder, registers->pc, true);
    registers->pc = back - 1;
    registers->values[ARCH_DWARF_SP] = frame;
#else
    (void)unwinder;
#endif
}

static void unwind_thread(struct unwinder *unwinder, const struct thread_snapshot *source,
                          struct crash_thread *thread)
{
    unwinder->source = source;
    unwinder->registers = source->registers;
    unwinder->thread = thread;
    unwinder->is_guess = false;
    uint64_t *back = &unwinder->registers.values[ARCH_DWARF_RETURN];
    *back = without_signature(unwinder, *back);
    do {
        const struct registers *registers = &unwinder->registers;
        unwinder->starts_over = unwinder->lacks_table = false;
        leave_vdso(unwinder);
        if (registers->known == REGISTERS_ALL && !is_code(unwinder, registers->pc))
            undo_wild_call(unwinder);
        if (registers->known && is_code(unwinder, registers->pc))
            (void)dwfl_getthread_frames(unwinder->dwfl, 1, on_frame, unwinder);
    } while (unwinder->starts_over || (unwinder->lacks_table && leave_jit_code(unwinder)));
}

static bool is_exiting(const struct crash_thread *thread)
{
    static const char *const names[] = { "exit", "quick_exit", "__run_exit_handlers", NULL };
    array_each(frame, &thread->frames)
        if (string_among(frame->function, names))
            return true;
    return false;
}

void unwind_process(const struct process_snapshot *snapshot, bool with_lines,
                    struct crash_process *process, struct arena *arena)
{
    static const Dwfl_Thread_Callbacks thread_callbacks = {
        .next_thread = next_thread, .memory_read = read_word, .set_initial_registers = set_registers
    };
    Dwfl_Callbacks callbacks = { .find_elf = open_library,
                                 .find_debuginfo =
                                     with_lines ? debug_files_find : find_no_debug_file };
    struct unwinder unwinder = { snapshot, with_lines, arena, dwfl_begin(&callbacks) };
    if (!unwinder.dwfl)
        return;
    report_libraries(&unwinder);
    (void)dwfl_attach_state(unwinder.dwfl, NULL, 1, &thread_callbacks, &unwinder);
    size_t shown = 0;
    array_each(source, &snapshot->threads) {
        struct crash_thread hidden = { 0 },
                            *thread = source->is_shown ? &process->threads.items[shown++] : &hidden;
        unwind_thread(&unwinder, source, thread);
        process->while_exiting |= is_exiting(thread);
        free(hidden.frames.items);
    }
    split_units_clear(&unwinder.split_units);
    dwfl_end(unwinder.dwfl);
}
