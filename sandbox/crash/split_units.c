/* libdw can find a .dwo itself, but not as the test sees its files, not one that zstd has
 * compressed, and before 0.191 not in a .dwp. So it is given an ELF file, made up in memory, that
 * has the one unit's parts of each section, and the skeleton's addresses. */
#include "sandbox/crash/split_units.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/strings.h"
#include "sandbox/crash/debug_files.h"

#include <dwarf.h>
#include <stdlib.h>

struct split_unit {
    uint64_t id;
    char *path; /* of a file that this unit has opened; NULL if it uses an earlier unit's */
    int fd;
    Elf *file, *made;
    Dwarf *dwarf;
    Dwarf_Die die;
    bool is_found;
};

#define NAMES                                                                                      \
    "\0.debug_info.dwo\0.debug_abbrev.dwo\0.debug_str_offsets.dwo\0.debug_rnglists.dwo"            \
    "\0.debug_str.dwo\0.debug_addr.dwo\0.debug_ranges.dwo\0.shstrtab"

/* In the order of NAMES. */
enum unit_section {
    INFO,
    ABBREVIATIONS,
    STRING_OFFSETS,
    RANGE_LISTS,
    STRINGS,
    ADDRESSES,
    OLD_RANGES,
    SECTION_NAMES,
    SECTION_COUNT
};

static size_t name_offset(enum unit_section section)
{
    size_t offset = 1;
    for (enum unit_section before = INFO; before < section; before++)
        offset += strlen(&NAMES[offset]) + 1;
    return offset;
}

static Elf_Data slice(Elf_Data whole, uint64_t offset, uint64_t size)
{
    if (!whole.d_buf || offset > whole.d_size)
        return (Elf_Data){ 0 };
    whole.d_buf = (char *)whole.d_buf + offset;
    whole.d_size = SMALLER(size, whole.d_size - offset);
    return whole;
}

/* Gives 0 past the end. */
static uint64_t word_at(Elf_Data index, uint64_t place)
{
    uint32_t word = 0;
    if (place < index.d_size / sizeof word)
        memcpy(&word, (const char *)index.d_buf + place * sizeof word, sizeof word);
    return word;
}

/* Narrows a .dwp's sections to one unit's. DWARF 5 describes the index in its section 7.3.5.3. */
static bool choose_parts(Elf_Data index, uint64_t id, Elf_Data *sections)
{
    enum {
        HEADER_WORDS = 4
    };
    uint64_t version = word_at(index, 0), columns = word_at(index, 1), rows = word_at(index, 2),
             slots = word_at(index, 3), row = 0;
    if (slots > index.d_size || columns > index.d_size)
        return false;
    for (uint64_t slot = 0, at = HEADER_WORDS; slot < slots && !row; slot++, at += 2)
        if ((word_at(index, at) | word_at(index, at + 1) << 32) == id)
            row = word_at(index, HEADER_WORDS + 2 * slots + slot);
    for (uint64_t at = HEADER_WORDS + 3 * slots, end = at + columns; row && at < end; at++) {
        uint64_t kind = word_at(index, at);
        Elf_Data *section = kind == DW_SECT_INFO                       ? &sections[INFO]
                            : kind == DW_SECT_ABBREV                   ? &sections[ABBREVIATIONS]
                            : kind == DW_SECT_STR_OFFSETS              ? &sections[STRING_OFFSETS]
                            : kind == DW_SECT_RNGLISTS && version == 5 ? &sections[RANGE_LISTS]
                                                                       : NULL;
        if (section)
            *section = slice(*section, word_at(index, at + row * columns),
                             word_at(index, at + (rows + row) * columns));
    }
    return row;
}

/* It is never written. libelf only wants a descriptor. */
static Elf *make_elf(int fd, const Elf_Data *sections)
{
    Elf *elf = elf_begin(fd, ELF_C_WRITE, NULL);
    Elf64_Ehdr *file = elf64_newehdr(elf);
    if (!file)
        return elf;
    file->e_ident[EI_DATA] = ELFDATA2LSB;
    for (enum unit_section i = INFO; i < SECTION_COUNT; i++) {
        Elf_Scn *section = sections[i].d_size ? elf_newscn(elf) : NULL;
        Elf_Data *data = elf_newdata(section);
        if (!data)
            continue;
        data->d_buf = sections[i].d_buf;
        data->d_size = sections[i].d_size;
        *elf64_getshdr(section) =
            (Elf64_Shdr){ .sh_name = (Elf64_Word)name_offset(i),
                          .sh_type = i == SECTION_NAMES ? SHT_STRTAB : SHT_PROGBITS,
                          .sh_size = data->d_size };
        file->e_shstrndx = (Elf64_Half)elf_ndxscn(section);
    }
    return elf;
}

/* By its name in DWARF 5, or in GNU's extension of DWARF 4. */
static Dwarf_Attribute *find_attribute(Dwarf_Die *die, unsigned name, unsigned old_name,
                                       Dwarf_Attribute *ret)
{
    return dwarf_attr(die, name, ret) ? ret : dwarf_attr(die, old_name, ret);
}

static Elf_Data skeletons_part(Dwarf_Die *skeleton, const char *section, unsigned base,
                               unsigned old_base)
{
    Dwarf_Attribute attribute;
    Dwarf_Word offset = 0;
    (void)dwarf_formudata(find_attribute(skeleton, base, old_base, &attribute), &offset);
    Elf *library = dwarf_getelf(dwarf_cu_getdwarf(skeleton->cu));
    return slice(debug_files_section(library, section), offset, UINT64_MAX);
}

static void read_unit(struct split_unit *unit, const struct split_unit *opened, Dwarf_Die *skeleton)
{
    Elf_Data sections[SECTION_COUNT] = {
        [ADDRESSES] = skeletons_part(skeleton, ".debug_addr", DW_AT_addr_base, DW_AT_GNU_addr_base),
        [OLD_RANGES] =
            skeletons_part(skeleton, ".debug_ranges", DW_AT_GNU_ranges_base, DW_AT_GNU_ranges_base),
        [SECTION_NAMES] = { .d_buf = (char *)NAMES, .d_size = sizeof NAMES }
    };
    for (enum unit_section i = INFO; i <= STRINGS; i++)
        sections[i] = debug_files_section(opened->file, &NAMES[name_offset(i)]);
    Elf_Data index = debug_files_section(opened->file, ".debug_cu_index");
    if (index.d_size && !choose_parts(index, unit->id, sections))
        return;
    unit->made = make_elf(opened->fd, sections);
    unit->dwarf = unit->made ? dwarf_begin_elf(unit->made, DWARF_C_READ, NULL) : NULL;
    uint64_t id = 0;
    for (Dwarf_CU *at = NULL; unit->dwarf && !unit->is_found &&
                              !dwarf_get_units(unit->dwarf, at, &at, NULL, NULL, &unit->die, NULL);)
        unit->is_found =
            !dwarf_cu_info(at, NULL, NULL, NULL, NULL, &id, NULL, NULL) && id == unit->id;
}

/* Adds the attempt to the list, whether or not the file has the unit. */
static void try_file(struct split_units *units, const char *path, uint64_t id, Dwarf_Die *skeleton)
{
    struct split_unit unit = { .id = id, .fd = -1 };
    const struct split_unit *opened = NULL;
    array_each(other, &units->list)
        opened = string_is(other->path, path) ? other : opened;
    if (!opened) {
        unit.path = xstrdup(path);
        unit.fd = debug_files_open(path);
        unit.file = elf_begin(unit.fd, ELF_C_READ_MMAP_PRIVATE, NULL);
        opened = &unit;
    }
    if (opened->file)
        read_unit(&unit, opened, skeleton);
    array_push(&units->list, unit);
}

static void list_files(Dwarf_Die *skeleton, const char *library, struct strings *out)
{
    Dwarf_Attribute attribute;
    const char *built_in = dwarf_formstring(dwarf_attr(skeleton, DW_AT_comp_dir, &attribute));
    const char *name =
        dwarf_formstring(find_attribute(skeleton, DW_AT_dwo_name, DW_AT_GNU_dwo_name, &attribute));
    auto_free char *folder = path_parent(library);
    if (name) {
        auto_free char *as_built = path_join(built_in ? built_in : folder, name),
                       *moved = path_join(folder, name),
                       *beside = path_join(folder, path_name(name));
        strings_add(out, as_built);
        strings_add_new(out, moved);
        strings_add_new(out, beside);
    }
    strings_format(out, "%s.dwp", library);
}

bool split_units_find(struct split_units *units, Dwarf_Die *unit, const char *library,
                      Dwarf_Die *ret)
{
    uint8_t type = 0;
    uint64_t id = 0;
    if (dwarf_cu_info(unit->cu, NULL, &type, NULL, NULL, &id, NULL, NULL) || type != DW_UT_skeleton)
        return false;
    const struct split_unit *last = NULL;
    array_each(other, &units->list)
        last = other->id == id ? other : last;
    auto_strings struct strings paths = { 0 };
    if (!last)
        list_files(unit, library, &paths);
    for (size_t i = 0; i < paths.count && !(last && last->is_found); i++) {
        try_file(units, paths.items[i], id, unit);
        last = &units->list.items[units->list.count - 1];
    }
    if (!last || !last->is_found)
        return false;
    *ret = last->die;
    return true;
}

void split_units_clear(struct split_units *units)
{
    while (units->list.count--) {
        struct split_unit *unit = &units->list.items[units->list.count];
        dwarf_end(unit->dwarf);
        elf_end(unit->made);
        elf_end(unit->file);
        fd_close(&unit->fd);
        free(unit->path);
    }
    free(units->list.items);
    *units = (struct split_units){ 0 };
}
