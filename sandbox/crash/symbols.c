#include "sandbox/crash/symbols.h"

#include "base/fd.h"
#include "base/path.h"
#include "sandbox/crash/files.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <stdlib.h>

enum {
    INLINED_MAX = 16,
    SCOPE_DEPTH_MAX = 64
};

/* From libsupc++, whose header is for C++ only. */
char *cxx_demangle(const char *name, char *out, size_t *size,
                   int *status) __asm__("__cxa_demangle");

struct inlined_calls {
    Dwarf_Die dies[INLINED_MAX]; /* outermost first */
    size_t count;
};

static const char *readable_name(const char *symbol, struct arena *arena)
{
    if (!symbol)
        return "";
    const char *unprefixed = string_after(symbol, "__GI_"); /* glibc's name for its own calls */
    symbol = unprefixed ? unprefixed : symbol;
    auto_free char *plain = xstrndup(symbol, strcspn(symbol, "@"));
    int status;
    auto_free char *demangled =
        string_after(plain, "_Z") ? cxx_demangle(plain, NULL, NULL, &status) : NULL;
    return arena_strdup(arena, demangled ? demangled : plain);
}

static const char *text_of(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

static Dwarf_Word number_of(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word number = 0;
    return dwarf_formudata(dwarf_attr(die, name, &attribute), &number) == 0 ? number : 0;
}

/* Clang writes no .debug_aranges, and libdw before 0.191 finds no unit without them. */
static Dwarf_Die *find_unit(Dwfl_Module *module, Dwarf_Addr address, Dwarf_Addr *ret_bias)
{
    Dwarf_Die *unit = dwfl_module_addrdie(module, address, ret_bias);
    if (unit && dwarf_haspc(unit, address - *ret_bias) > 0)
        return unit;
    for (unit = NULL; (unit = dwfl_module_nextcu(module, unit, ret_bias));)
        if (dwarf_haspc(unit, address - *ret_bias) > 0)
            break;
    return unit;
}

/* A function may lie in a scope that has no addresses, such as a namespace or a local class. */
static bool find_inlined(Dwarf_Die *scope, Dwarf_Addr address, unsigned depth,
                         struct inlined_calls *calls)
{
    Dwarf_Die child;
    if (depth > SCOPE_DEPTH_MAX || dwarf_child(scope, &child) != 0)
        return false;
    do {
        int tag = dwarf_tag(&child);
        bool holds_it = dwarf_haspc(&child, address) > 0;
        if (holds_it && tag == DW_TAG_inlined_subroutine && calls->count < INLINED_MAX)
            calls->dies[calls->count++] = child;
        bool may_hold_it = tag == DW_TAG_namespace || tag == DW_TAG_subprogram ||
                           tag == DW_TAG_structure_type || tag == DW_TAG_class_type;
        if ((holds_it || may_hold_it) &&
            (find_inlined(&child, address, depth + 1, calls) || holds_it))
            return true;
    } while (dwarf_siblingof(&child, &child) == 0);
    return false;
}

static void set_place(struct crash_frame *frame, Dwarf_Die *unit, const char *file, Dwarf_Word line,
                      struct arena *arena)
{
    const char *folder = text_of(unit, DW_AT_comp_dir);
    auto_free char *path = file ? path_join(folder && folder[0] == '/' ? folder : "", file) : NULL;
    frame->file = arena_strdup(arena, path ? path : "");
    frame->line = path ? (unsigned)line : 0;
}

/* Leaves `frame` with the place in the function that all of them are inlined into. */
static void add_inlined(Dwarf_Die *unit, Dwarf_Addr address, struct crash_frame *frame,
                        struct crash_thread *thread, struct arena *arena)
{
    Dwarf_Line *line = dwarf_getsrc_die(unit, address);
    int number = 0;
    if (line && dwarf_lineno(line, &number) == 0)
        set_place(frame, unit, dwarf_linesrc(line, NULL, NULL), (Dwarf_Word)number, arena);
    struct inlined_calls calls = { .count = 0 };
    Dwarf_Files *files = NULL;
    if (dwarf_getsrcfiles(unit, &files, NULL) == 0)
        find_inlined(unit, address, 0, &calls);
    while (calls.count--) {
        Dwarf_Die *call = &calls.dies[calls.count];
        const char *symbol = text_of(call, DW_AT_linkage_name);
        struct crash_frame inlined = *frame;
        inlined.inlined = true;
        inlined.function = readable_name(symbol ? symbol : text_of(call, DW_AT_name), arena);
        array_push(&thread->frames, inlined);
        set_place(frame, unit, dwarf_filesrc(files, number_of(call, DW_AT_call_file), NULL, NULL),
                  number_of(call, DW_AT_call_line), arena);
    }
}

void symbols_add_frames(Dwfl_Module *module, Dwarf_Addr address, bool with_lines,
                        struct crash_frame frame, struct crash_thread *thread, struct arena *arena)
{
    GElf_Off into = 0;
    GElf_Sym symbol = { 0 };
    const char *name = dwfl_module_addrinfo(module, address, &into, &symbol, NULL, NULL, NULL);
    /* In a stripped library, the nearest label with no size is some other function's. */
    frame.function = readable_name(symbol.st_size || !into ? name : NULL, arena);
    Dwarf_Addr bias = 0;
    Dwarf_Die *unit = with_lines ? find_unit(module, address, &bias) : NULL;
    if (unit)
        add_inlined(unit, address - bias, &frame, thread, arena);
    array_push(&thread->frames, frame);
}

static bool has_build_id(int fd, const unsigned char *id, int size)
{
    Elf *elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
    const void *found = NULL;
    bool same = elf && dwelf_elf_gnu_build_id(elf, &found) == size &&
                (!size || memcmp(found, id, (size_t)size) == 0);
    elf_end(elf);
    return same;
}

int symbols_find_debug_file(Dwfl_Module *module, void **user_data, const char *name,
                            Dwarf_Addr base, const char *path, const char *link_name,
                            GElf_Word link_crc, char **ret_path)
{
    (void)user_data, (void)name, (void)base, (void)link_crc;
    const unsigned char *id = NULL;
    GElf_Addr unused;
    int size = dwfl_module_build_id(module, &id, &unused);
    auto_strings struct strings candidates = { 0 };
    auto_buffer struct buffer by_id = { 0 };
    for (int i = 0; i < size; i++)
        buffer_format(&by_id, "%02x%s", id[i], i ? "" : "/");
    if (size > 0)
        strings_format(&candidates, "/usr/lib/debug/.build-id/%s.debug", by_id.data);
    if (path && link_name) {
        auto_free char *folder = path_parent(path);
        strings_format(&candidates, "%s/%s", folder, link_name);
        strings_format(&candidates, "%s/.debug/%s", folder, link_name);
    }
    /* libdw also calls this for dwz's file of shared debug information, with a name and no
     * checksum. The candidates here are not that file. */
    if (link_name && !link_crc)
        return -1;
    array_each(candidate, &candidates) {
        auto_close int fd = described_files_open(*candidate);
        if (fd >= 0 && has_build_id(fd, id, LARGER(size, 0))) {
            *ret_path = xstrdup(*candidate);
            return fd_take(&fd);
        }
    }
    return -1;
}
