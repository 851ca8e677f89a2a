/* Reads by program headers, as the loader does, so files without sections work too. The file is not
 * mapped: a build that truncates it meanwhile would end this process with SIGBUS. */
#include "base/elf_file.h"

#include "base/arch.h"
#include "base/fd.h"

#include <fcntl.h>
#include <gelf.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    NEEDS_MAX = 4096,
    VERSIONS_MAX = 4096,
    DYNAMIC_MAX_BYTES = 1024 * 1024,
    STRINGS_MAX_BYTES = 4 * 1024 * 1024,
    VERSION_TABLE_MAX_BYTES = 64 * 1024
};

struct elf_reader {
    Elf *elf;
    size_t header_count;
    Elf_Data *dynamic;
    int fd;
    uint64_t strings_offset, strings_size;
    size_t strings_left_bytes; /* entries can overlap, so the file's size does not bound them */
    /* The part of the file that was read last. A file's names mostly lie together. */
    char window[4096];
    uint64_t window_offset;
    size_t window_size;
};

static Elf_Data *read_chunk(const struct elf_reader *reader, uint64_t offset, uint64_t size,
                            Elf_Type type)
{
    return offset > INT64_MAX ? NULL
                              : elf_getdata_rawchunk(reader->elf, (int64_t)offset, size, type);
}

static bool dynamic_value(const struct elf_reader *reader, int64_t tag, uint64_t *ret)
{
    GElf_Dyn entry;
    for (int i = 0; gelf_getdyn(reader->dynamic, i, &entry) && entry.d_tag != DT_NULL; i++) {
        if (entry.d_tag == tag) {
            *ret = entry.d_un.d_val;
            return true;
        }
    }
    return false;
}

/* Where the table that a dynamic tag points to lies in the file. Cuts `size` to its segment. */
static bool find_table(const struct elf_reader *reader, int64_t tag, uint64_t *ret_offset,
                       uint64_t *size)
{
    uint64_t address;
    if (!dynamic_value(reader, tag, &address))
        return false;
    for (size_t i = 0; i < reader->header_count; i++) {
        GElf_Phdr header;
        if (!gelf_getphdr(reader->elf, (int)i, &header) || header.p_type != PT_LOAD)
            continue;
        uint64_t inside = address - header.p_vaddr;
        if (address >= header.p_vaddr && inside < header.p_filesz) {
            *ret_offset = header.p_offset + inside;
            *size = SMALLER(*size, header.p_filesz - inside);
            return true;
        }
    }
    return false;
}

static Elf_Data *version_table(const struct elf_reader *reader, int64_t tag, Elf_Type type)
{
    uint64_t offset, size = VERSION_TABLE_MAX_BYTES;
    return find_table(reader, tag, &offset, &size) ? read_chunk(reader, offset, size, type) : NULL;
}

static char *read_string(struct elf_reader *reader, uint64_t offset, uint64_t most)
{
    auto_buffer struct buffer text = { 0 };
    most = SMALLER(most, reader->strings_left_bytes);
    for (bool goes_on = true; goes_on && text.size < most;) {
        uint64_t at = offset + text.size;
        if (at - reader->window_offset >= reader->window_size) {
            reader->window_offset = at - at % sizeof reader->window;
            ssize_t got = pread(reader->fd, reader->window, sizeof reader->window,
                                (off_t)reader->window_offset);
            reader->window_size = got > 0 ? (size_t)got : 0;
        }
        size_t skipped = SMALLER(at - reader->window_offset, reader->window_size),
               room = SMALLER(reader->window_size - skipped, most - text.size),
               size = strnlen(reader->window + skipped, room);
        buffer_add(&text, reader->window + skipped, size);
        goes_on = size && size == room;
    }
    reader->strings_left_bytes -= text.size;
    return xstrdup(buffer_text(&text));
}

static char *string_at(struct elf_reader *reader, uint64_t index, uint64_t most)
{
    uint64_t rest = reader->strings_size - SMALLER(index, reader->strings_size);
    return read_string(reader, reader->strings_offset + index, SMALLER(most, rest));
}

static char *dynamic_string(struct elf_reader *reader, int64_t tag)
{
    uint64_t index;
    return dynamic_value(reader, tag, &index) ? string_at(reader, index, STRINGS_MAX_BYTES / 4)
                                              : NULL;
}

/* Version records are chained by relative offsets. Gives -1 at the end of a chain. */
static int next_record(int offset, uint32_t step)
{
    return step == 0 || step > VERSION_TABLE_MAX_BYTES ? -1 : offset + (int)step;
}

static void read_needed_versions(struct elf_reader *reader, struct elf_file *file)
{
    Elf_Data *table = version_table(reader, DT_VERNEED, ELF_T_VNEED);
    GElf_Verneed library;
    GElf_Vernaux version;
    int budget = VERSIONS_MAX;
    for (int at = 0; at >= 0 && budget-- > 0 && gelf_getverneed(table, at, &library);
         at = next_record(at, library.vn_next)) {
        auto_free char *name = string_at(reader, library.vn_file, PATH_MAX);
        struct elf_need *owner = NULL;
        array_each(need, &file->needs)
            if (string_is(need->name, name))
                owner = need;
        for (int aux = next_record(at, library.vn_aux);
             owner && aux >= 0 && budget-- > 0 && gelf_getvernaux(table, aux, &version);
             aux = next_record(aux, version.vna_next)) {
            auto_free char *text = string_at(reader, version.vna_name, PATH_MAX);
            if (!(version.vna_flags & VER_FLG_WEAK))
                strings_add(&owner->versions, text);
        }
    }
}

static void read_defined_versions(struct elf_reader *reader, struct elf_file *file)
{
    Elf_Data *table = version_table(reader, DT_VERDEF, ELF_T_VDEF);
    GElf_Verdef version;
    GElf_Verdaux name;
    for (int at = 0;
         at >= 0 && file->versions.count < VERSIONS_MAX && gelf_getverdef(table, at, &version);
         at = next_record(at, version.vd_next)) {
        int aux = next_record(at, version.vd_aux);
        if (aux < 0 || !gelf_getverdaux(table, aux, &name))
            continue;
        auto_free char *text = string_at(reader, name.vda_name, PATH_MAX);
        strings_add(&file->versions, text);
    }
}

static void read_dynamic(struct elf_reader *reader, struct elf_file *file)
{
    uint64_t flags = 0;
    dynamic_value(reader, DT_STRSZ, &reader->strings_size);
    if (!find_table(reader, DT_STRTAB, &reader->strings_offset, &reader->strings_size))
        reader->strings_size = 0;
    file->soname = dynamic_string(reader, DT_SONAME);
    file->rpath = dynamic_string(reader, DT_RPATH);
    file->runpath = dynamic_string(reader, DT_RUNPATH);
    dynamic_value(reader, DT_FLAGS_1, &flags);
    /* libc.so.6 has an interpreter too, but also a soname. */
    file->is_program |= (flags & DF_1_PIE) || (file->interpreter && !file->soname);

    GElf_Dyn entry;
    for (int i = 0; gelf_getdyn(reader->dynamic, i, &entry) && entry.d_tag != DT_NULL; i++)
        if ((entry.d_tag == DT_NEEDED || entry.d_tag == DT_FILTER || entry.d_tag == DT_AUXILIARY) &&
            file->needs.count < NEEDS_MAX)
            array_push(&file->needs,
                       (struct elf_need){ .name = string_at(reader, entry.d_un.d_val, PATH_MAX),
                                          .is_optional = entry.d_tag == DT_AUXILIARY });
    read_needed_versions(reader, file);
    read_defined_versions(reader, file);
}

static struct elf_file *read_elf(Elf *elf, int fd)
{
    struct elf_reader reader = { .elf = elf, .fd = fd, .strings_left_bytes = STRINGS_MAX_BYTES };
    GElf_Phdr dynamic = { 0 };
    GElf_Ehdr top;
    if (!gelf_getehdr(elf, &top) || elf_getphdrnum(elf, &reader.header_count) < 0)
        return NULL;
    struct elf_file *file = xalloc(sizeof *file);
    file->native = top.e_machine == ARCH_ELF_MACHINE && top.e_ident[EI_CLASS] == ELFCLASS64;
    file->foreign = file->native ? 0 : (unsigned)top.e_ident[EI_CLASS] << 16 | top.e_machine;
    file->is_program = top.e_type == ET_EXEC;
    for (size_t i = 0; i < reader.header_count; i++) {
        GElf_Phdr header;
        if (!gelf_getphdr(elf, (int)i, &header))
            break;
        if (header.p_type == PT_INTERP && !file->interpreter && header.p_filesz <= PATH_MAX)
            file->interpreter = read_string(&reader, header.p_offset, header.p_filesz);
        else if (header.p_type == PT_DYNAMIC)
            dynamic = header;
    }
    if (dynamic.p_filesz)
        reader.dynamic = read_chunk(&reader, dynamic.p_offset,
                                    SMALLER(dynamic.p_filesz, DYNAMIC_MAX_BYTES), ELF_T_DYN);
    if (reader.dynamic)
        read_dynamic(&reader, file);
    return file;
}

struct elf_file *elf_file_read(const char *path)
{
    struct stat info;
    if (stat(path, &info) < 0 || !S_ISREG(info.st_mode))
        return NULL;
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return NULL;
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
    struct elf_file *file = elf && elf_kind(elf) == ELF_K_ELF ? read_elf(elf, fd) : NULL;
    elf_end(elf);
    return file;
}

void elf_file_free(struct elf_file *file)
{
    if (!file)
        return;
    array_each(need, &file->needs) {
        free(need->name);
        strings_clear(&need->versions);
    }
    free(file->needs.items);
    strings_clear(&file->versions);
    free(file->interpreter);
    free(file->soname);
    free(file->rpath);
    free(file->runpath);
    free(file);
}

/* The loader only warns about a library that has no versions at all. */
const char *elf_file_lacks(const struct elf_file *library, const struct strings *versions)
{
    array_each(version, versions)
        if (library->versions.count && !strings_contain(&library->versions, *version))
            return *version;
    return NULL;
}
