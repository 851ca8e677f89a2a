#include "sandbox/crash/scan.h"

#include "base/strings.h"

#include <stdlib.h>

enum {
    WORD = sizeof(Dwarf_Word),
    TRIALS_MAX = 4096,
    CALL_MAX_BYTES = 7,
    SAVED_REGISTERS_MAX = 6, /* pushed below the return address */
    /* arm64 may save the return address below other registers, and so away from the frame's end. */
    SAVED_ABOVE_MAX_BYTES = ARCH_CALL_PUSHES ? 0 : 144
};

bool scan_has_table(Dwfl *dwfl, Dwarf_Addr address, bool *ret_is_start)
{
    Dwfl_Module *module = dwfl_addrmodule(dwfl, address);
    Dwarf_Frame *frame = NULL;
    for (int i = 0; module && !frame && i < 2; i++) {
        Dwarf_Addr bias = 0;
        Dwarf_CFI *table = (i ? dwfl_module_dwarf_cfi : dwfl_module_eh_cfi)(module, &bias);
        if (!table || dwarf_cfi_addrframe(table, address - bias, &frame) != 0)
            frame = NULL;
    }
    if (!frame)
        return false;
    Dwarf_Op room[3], *rule = NULL;
    size_t steps = 1;
    int column = dwarf_frame_info(frame, NULL, NULL, NULL);
    *ret_is_start = !dwarf_frame_register(frame, column, room, &rule, &steps) && !steps && rule;
    free(frame);
    return true;
}

/* `end` follows the instruction. */
static bool ends_with_call(const uint8_t *end, bool must_be_indirect)
{
    if (!ARCH_CALL_PUSHES) {
        uint32_t instruction;
        memcpy(&instruction, end - sizeof instruction, sizeof instruction);
        return (instruction & 0xfeff0000) == 0xd63f0000 ||       /* blr, and with authentication */
               (!must_be_indirect && instruction >> 26 == 0x25); /* bl */
    }
    /* ff /2, whose length follows from the mode and the base of its operand. */
    for (int size = 2; size <= CALL_MAX_BYTES; size++) {
        int operand = end[1 - size], mode = operand >> 6, base = operand & 7;
        bool has_index = mode != 3 && base == 4;
        bool is_absolute = !mode && (has_index && size > 2 ? end[2 - size] & 7 : base) == 5;
        int offset_bytes = mode == 1 ? 1 : mode == 2 || is_absolute ? 4 : 0;
        if (end[-size] == 0xff && (operand >> 3 & 7) == 2 && size == 2 + has_index + offset_bytes)
            return true;
    }
    return !must_be_indirect && end[-5] == 0xe8;
}

static bool is_runtime(Dwfl_Module *module)
{
    static const char *const runtimes[] = { "*/libc.so*",    "*/libc-2*",  "*/ld-*",
                                            "*/libstdc++.*", "*/libc++.*", NULL };
    const char *path = dwfl_module_info(module, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
    return path && string_matches_any(path, runtimes);
}

static bool follows_call(Dwfl *dwfl, Dwarf_Addr address, bool must_be_likely)
{
    Dwfl_Module *module = dwfl_addrmodule(dwfl, address);
    if (must_be_likely && is_runtime(module))
        return false;
    Elf_Scn *section =
        module ? dwfl_module_address_section(module, &address, &(Dwarf_Addr){ 0 }) : NULL;
    const Elf_Data *code = section ? elf_rawdata(section, NULL) : NULL;
    return code && code->d_buf && address >= CALL_MAX_BYTES && address <= code->d_size &&
           ends_with_call((const uint8_t *)code->d_buf + address, must_be_likely);
}

/* Gives 0 outside the copy. */
static Dwarf_Word word_at(const struct memory_copy *stack, uint64_t address)
{
    Dwarf_Word word = 0;
    if (stack->size >= WORD && address - stack->address <= stack->size - WORD)
        memcpy(&word, stack->bytes + (address - stack->address), WORD);
    return word;
}

/* The caller's frame pointer is still in its register, or was saved next to the return address. */
static bool try_return(const struct caller_search *search, Dwarf_Addr back, uint64_t least_sp,
                       struct registers *registers, unsigned *trials)
{
    struct registers caller = *registers;
    caller.pc = back - 1;
    caller.values[ARCH_DWARF_RETURN] = back;
    for (uint64_t above = 0; above <= SAVED_ABOVE_MAX_BYTES; above += WORD) {
        caller.values[ARCH_DWARF_SP] = least_sp + above;
        for (uint64_t saved = 0; saved <= SAVED_REGISTERS_MAX; saved++, ++*trials) {
            caller.values[ARCH_DWARF_FP] =
                saved < SAVED_REGISTERS_MAX ? word_at(search->stack, least_sp - (2 + saved) * WORD)
                                            : registers->values[ARCH_DWARF_FP];
            if (search->leads_to_start(search->context, &caller)) {
                *registers = caller;
                return true;
            }
        }
    }
    return false;
}

/* A stack also holds the return addresses of calls that are over. Code that was made at run time is
 * called through a pointer, and hardly by libc, so such calls are tried first. */
bool scan_for_caller(const struct caller_search *search, struct registers *registers)
{
    const struct memory_copy *stack = search->stack;
    uint64_t sp = registers->values[ARCH_DWARF_SP];
    Dwarf_Word link = search->make_plain(search->context, registers->values[ARCH_DWARF_RETURN]);
    for (int must_be_likely = 1; must_be_likely >= 0; must_be_likely--) {
        unsigned trials = 0;
        if (!ARCH_CALL_PUSHES && follows_call(search->dwfl, link, must_be_likely) &&
            try_return(search, link, sp, registers, &trials))
            return true;
        for (uint64_t at = LARGER(sp, stack->address) / WORD * WORD;
             at < stack->address + stack->size && trials < TRIALS_MAX; at += WORD) {
            Dwarf_Word back = search->make_plain(search->context, word_at(stack, at));
            if (follows_call(search->dwfl, back, must_be_likely) &&
                try_return(search, back, at + WORD, registers, &trials))
                return true;
        }
    }
    return false;
}
