/* The file has its header, the memory, the notes and then the program headers, since a process's
 * other threads may come by only after the one that crashed. */
#include "sandbox/crash/core.h"

#include "base/files.h"
#include "base/units.h"
#include "sandbox/channel.h"
#include "sandbox/crash/cause.h"
#include "sandbox/crash/registers.h"
#include "sandbox/processes.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/procfs.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
    THREADS_MAX = 1024,
    REGISTER_SET_MAX_BYTES = 16384,
    PROC_FILE_MAX_BYTES = 4 * 1024 * 1024,
    /* Children that die on purpose, as in death tests, get so many times the limit in all. */
    CHILDREN_FACTOR = 4
};

struct dying_thread {
    pid_t pid, tid;
    struct buffer notes;
};

static void add_padded(struct buffer *out, const void *data, size_t size)
{
    buffer_add(out, data, size);
    buffer_add(out, "\0\0\0", -size % 4);
}

static void add_note(struct buffer *out, const char *owner, unsigned type, const void *data,
                     size_t size)
{
    Elf64_Nhdr header = { (Elf64_Word)strlen(owner) + 1, (Elf64_Word)size, type };
    buffer_add(out, &header, sizeof header);
    add_padded(out, owner, header.n_namesz);
    add_padded(out, data, size);
}

static bool read_set(pid_t tid, unsigned type, struct iovec *where)
{
    return ptrace(PTRACE_GETREGSET, tid, (long)type, where) == 0;
}

/* The kernel gives each set of registers as a core file has it, and refuses other processors'. */
static void add_thread(struct core *core, pid_t pid, pid_t tid, int signal_number,
                       const siginfo_t *info)
{
    static const unsigned sets[] = { NT_FPREGSET, NT_X86_XSTATE, NT_ARM_TLS, NT_ARM_SVE,
                                     NT_ARM_PAC_MASK };
    struct dying_thread thread = { pid, tid };
    struct elf_prstatus status = { .pr_info.si_signo = signal_number,
                                   .pr_cursig = (short)signal_number,
                                   .pr_pid = tid,
                                   .pr_fpvalid = 1 };
    if (!read_set(tid, NT_PRSTATUS, &(struct iovec){ status.pr_reg, sizeof status.pr_reg }))
        return;
    add_note(&thread.notes, "CORE", NT_PRSTATUS, &status, sizeof status);
    if (info)
        add_note(&thread.notes, "CORE", NT_SIGINFO, info, sizeof *info);
    for (size_t i = 0; i < COUNT_OF(sets); i++) {
        char bytes[REGISTER_SET_MAX_BYTES];
        struct iovec where = { bytes, sizeof bytes };
        if (read_set(tid, sets[i], &where))
            add_note(&thread.notes, sets[i] == NT_FPREGSET ? "CORE" : "LINUX", sets[i], bytes,
                     where.iov_len);
    }
    array_push(&core->threads, thread);
}

static void read_proc_file(pid_t tid, const char *name, struct buffer *out)
{
    auto_free char *path = xformat("/proc/%d/%s", tid, name);
    (void)file_read(AT_FDCWD, path, PROC_FILE_MAX_BYTES, out);
}

static void note_process(struct core *core)
{
    struct elf_prpsinfo info = { .pr_sname = 'R', .pr_pid = core->pid };
    auto_buffer struct buffer words = { 0 }, vector = { 0 };
    auto_free char *name = process_read(core->pid, "comm");
    snprintf(info.pr_fname, sizeof info.pr_fname, "%s", name ? name : "");
    read_proc_file(core->tid, "cmdline", &words);
    for (size_t i = 0; i + 1 < SMALLER(words.size, sizeof info.pr_psargs); i++)
        info.pr_psargs[i] = (char)(words.data[i] ? words.data[i] : ' ');
    add_note(&core->notes, "CORE", NT_PRPSINFO, &info, sizeof info);
    read_proc_file(core->tid, "auxv", &vector);
    add_note(&core->notes, "CORE", NT_AUXV, buffer_text(&vector), vector.size);
}

/* gdb opens each of these files, so devices and what is gone are left out. */
static void note_files(struct core *core, const struct maps *maps)
{
    uint64_t header[] = { 0, 1 }; /* their number, and the unit of their offsets */
    auto_buffer struct buffer table = { 0 }, names = { 0 };
    buffer_add(&table, header, sizeof header);
    array_each(mapping, &maps->list) {
        if (mapping->path[0] != '/' || string_after(mapping->path, "/dev/") ||
            mapping_is_temporary(mapping) || names.size > PROC_FILE_MAX_BYTES)
            continue;
        uint64_t row[] = { mapping->start, mapping->end, mapping->offset };
        buffer_add(&table, row, sizeof row);
        buffer_add_field(&names, mapping->path);
        header[0]++;
    }
    memcpy(table.data, header, sizeof header);
    buffer_add(&table, buffer_text(&names), names.size);
    add_note(&core->notes, "CORE", NT_FILE, table.data, table.size);
}

static void forget_threads(struct core *core, pid_t pid)
{
    size_t kept = 0;
    array_each(thread, &core->threads) {
        if (thread->pid == pid)
            buffer_clear(&thread->notes);
        else
            core->threads.items[kept++] = *thread;
    }
    core->threads.count = kept;
}

static void drop_last_crash(struct core *core)
{
    forget_threads(core, core->pid);
    free(core->program);
    free(core->memory.segments.items);
    buffer_clear(&core->notes);
    core->pid = 0;
    core->program = NULL;
    core->memory = (struct core_memory){ .end = sizeof(Elf64_Ehdr) };
    (void)!ftruncate(core->fd, 0);
}

static void write_memory(struct core *core)
{
    report_send(core->channel_fd, &(struct report){ .kind = REPORT_PAUSE, .value = true }, -1);
    auto_maps struct maps maps = { 0 };
    struct registers registers = { 0 };
    maps_read(core->tid, &maps);
    registers_read(core->tid, &registers);
    note_process(core);
    note_files(core, &maps);
    core_memory_write(core->fd, core->tid, &maps, registers.values[ARCH_DWARF_SP], core->max_bytes,
                      &core->memory);
    core->written_bytes += core->memory.end;
    report_send(core->channel_fd, &(struct report){ .kind = REPORT_PAUSE }, -1);
}

void core_on_dying(struct core *core, pid_t tid, int signal_number, const siginfo_t *info,
                   pid_t test_pid)
{
    if (!core->max_bytes || !signal_is_crash(signal_number))
        return;
    pid_t pid = thread_owner(tid);
    bool got_it = info && info->si_signo == signal_number && pid != core->pid;
    if (got_it || core->threads.count < THREADS_MAX)
        add_thread(core, pid, tid, signal_number, got_it ? info : NULL);
    if (!got_it)
        return;
    auto_free char *link = xformat("/proc/%d/exe", tid), *program = file_read_link(AT_FDCWD, link);
    /* A wrapper such as timeout ends by raising its child's signal. */
    if (core->pid && signal_number == core->signal_number && !signal_is_fault(info) &&
        !string_is(program, core->program)) {
        forget_threads(core, pid);
        return;
    }
    drop_last_crash(core);
    if (pid != test_pid && core->written_bytes >= CHILDREN_FACTOR * core->max_bytes) {
        forget_threads(core, pid);
        return;
    }
    core->pid = pid;
    core->tid = tid;
    core->signal_number = signal_number;
    core->program = xstrdup(program ? program : "");
    write_memory(core);
}

/* gdb takes the first thread for the one that crashed. */
static void gather_notes(const struct core *core, struct buffer *out)
{
    for (int is_first = 1; is_first >= 0; is_first--)
        array_each(thread, &core->threads)
            if (thread->pid == core->pid && (thread->tid == core->tid) == is_first)
                buffer_add(out, thread->notes.data, thread->notes.size);
    buffer_add(out, core->notes.data, core->notes.size);
}

void core_finish(struct core *core)
{
    const struct core_memory *memory = &core->memory;
    if (!core->pid || !memory->segments.count)
        return;
    auto_buffer struct buffer tail = { 0 };
    gather_notes(core, &tail);
    Elf64_Phdr notes = { PT_NOTE, .p_offset = memory->end, .p_filesz = tail.size, .p_align = 4 };
    buffer_add(&tail, "\0\0\0", tail.size % 8);
    Elf64_Ehdr file = { .e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB,
                                     EV_CURRENT },
                        .e_type = ET_CORE,
                        .e_machine = ARCH_ELF_MACHINE,
                        .e_version = EV_CURRENT,
                        .e_phoff = memory->end + tail.size,
                        .e_ehsize = sizeof file,
                        .e_phentsize = sizeof notes,
                        .e_phnum = (Elf64_Half)(memory->segments.count + 1) };
    buffer_add(&tail, &notes, sizeof notes);
    buffer_add(&tail, memory->segments.items, memory->segments.count * sizeof notes);
    if (pwrite(core->fd, tail.data, tail.size, (off_t)memory->end) != (ssize_t)tail.size ||
        pwrite(core->fd, &file, sizeof file, 0) != sizeof file)
        return;
    if (memory->left_out_bytes)
        report_note(core->channel_fd,
                    "the core file lacks %s of the process's largest mappings, for want of room or "
                    "time",
                    units_show_size(memory->left_out_bytes).text);
    report_send(core->channel_fd, &(struct report){ .kind = REPORT_CORE, .value = core->pid }, -1);
}
