#include "sandbox/crash/symbols.h"

#include "base/path.h"

#include <dwarf.h>
#include <stdlib.h>

enum {
    INLINED_MAX = 16,
    SCOPE_DEPTH_MAX = 64
};

/* From libsupc++, whose header is for C++ only. */
char *cxx_demangle(const char *name, char *out, size_t *size,
                   int *status) __asm__("__cxa_demangle");

struct inlined_calls {
    Dwarf_Addr address;
    Dwarf_Addr base; /* of a split unit's ranges, which libdw cannot see in its skeleton */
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

static bool holds_address(Dwarf_Die *die, const struct inlined_calls *calls)
{
    bool has_list = dwarf_hasattr(die, DW_AT_ranges);
    Dwarf_Addr base = 0, start, end;
    for (ptrdiff_t next = 0; (next = dwarf_ranges(die, next, &base, &start, &end)) > 0;) {
        Dwarf_Addr address = calls->address - (has_list && !base ? calls->base : 0);
        if (address >= start && address < end)
            return true;
    }
    return false;
}

/* A function may lie in a scope that has no addresses, such as a namespace or a local class. */
static bool find_inlined(Dwarf_Die *scope, unsigned depth, struct inlined_calls *calls)
{
    Dwarf_Die child;
    if (depth > SCOPE_DEPTH_MAX || dwarf_child(scope, &child) != 0)
        return false;
    do {
        int tag = dwarf_tag(&child);
        bool holds_it = holds_address(&child, calls);
        if (holds_it && tag == DW_TAG_inlined_subroutine && calls->count < INLINED_MAX)
            calls->dies[calls->count++] = child;
        bool may_hold_it = tag == DW_TAG_namespace || tag == DW_TAG_subprogram ||
                           tag == DW_TAG_structure_type || tag == DW_TAG_class_type;
        if ((holds_it || may_hold_it) && (find_inlined(&child, depth + 1, calls) || holds_it))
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
static void add_inlined(Dwarf_Die *unit, struct split_units *split_units, Dwarf_Addr address,
                        struct crash_frame *frame, struct crash_thread *thread, struct arena *arena)
{
    Dwarf_Line *line = dwarf_getsrc_die(unit, address);
    int number = 0;
    if (line && dwarf_lineno(line, &number) == 0)
        set_place(frame, unit, dwarf_linesrc(line, NULL, NULL), (Dwarf_Word)number, arena);
    struct inlined_calls calls = { .address = address };
    Dwarf_Die scopes = *unit;
    if (split_units_find(split_units, unit, frame->library, &scopes))
        (void)dwarf_lowpc(unit, &calls.base);
    Dwarf_Files *files = NULL;
    if (dwarf_getsrcfiles(unit, &files, NULL) == 0)
        find_inlined(&scopes, 0, &calls);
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

void symbols_add_frames(Dwfl_Module *module, Dwarf_Addr address, struct split_units *split_units,
                        struct crash_frame frame, struct crash_thread *thread, struct arena *arena)
{
    GElf_Off into = 0;
    GElf_Sym symbol = { 0 };
    const char *name = dwfl_module_addrinfo(module, address, &into, &symbol, NULL, NULL, NULL);
    /* In a stripped library, the nearest label with no size is some other function's. */
    frame.function = readable_name(symbol.st_size || !into ? name : NULL, arena);
    Dwarf_Addr bias = 0;
    Dwarf_Die *unit = split_units ? find_unit(module, address, &bias) : NULL;
    if (unit)
        add_inlined(unit, split_units, address - bias, &frame, thread, arena);
    array_push(&thread->frames, frame);
}
