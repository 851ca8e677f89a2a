/* Reads by program headers, as the loader does, so files without sections work too. */
#include "base/elf_file.h"

#include "base/arch.h"
#include "base/fd.h"

#include <fcntl.h>
#include <gelf.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

enum {
    VERSIONS_MAX = 4096,
    VERSION_TABLE_MAX_BYTES = 64 * 1024
};

struct reader {
    Elf *elf;
    size_t header_count;
    Elf_Data *dynamic, *strings;
};

static Elf_Data *read_chunk(const struct reader *reader, uint64_t offset, uint64_t size,
                            Elf_Type type)
{
    return offset > INT64_MAX ? NULL
                              : elf_getdata_rawchunk(reader->elf, (int64_t)offset, size, type);
}

static bool dynamic_value(const struct reader *reader, int64_t tag, uint64_t *ret)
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

/* The table whose address a dynamic tag gives, cut to what its segment holds. */
static Elf_Data *dynamic_table(const struct reader *reader, int64_t tag, uint64_t size,
                               Elf_Type type)
{
    uint64_t address;
    if (!dynamic_value(reader, tag, &address))
        return NULL;
    for (size_t i = 0; i < reader->header_count; i++) {
        GElf_Phdr header;
        if (!gelf_getphdr(reader->elf, (int)i, &header) || header.p_type != PT_LOAD)
            continue;
        uint64_t inside = address - header.p_vaddr;
        if (address >= header.p_vaddr && inside < header.p_filesz)
            return read_chunk(reader, header.p_offset + inside,
                              SMALLER(size, header.p_filesz - inside), type);
    }
    return NULL;
}

static char *string_at(const Elf_Data *strings, uint64_t offset)
{
    if (!strings || offset >= strings->d_size)
        return xstrdup("");
    return xstrndup((const char *)strings->d_buf + offset, strings->d_size - offset);
}

static char *dynamic_string(const struct reader *reader, int64_t tag)
{
    uint64_t offset;
    return dynamic_value(reader, tag, &offset) ? string_at(reader->strings, offset) : NULL;
}

/* Version records are chained by relative offsets. Gives -1 at the end of a chain. */
static int next_record(int offset, uint32_t step)
{
    return step == 0 || step > VERSION_TABLE_MAX_BYTES ? -1 : offset + (int)step;
}

static void read_needed_versions(const struct reader *reader, struct elf_file *file)
{
    Elf_Data *table = dynamic_table(reader, DT_VERNEED, VERSION_TABLE_MAX_BYTES, ELF_T_VNEED);
    GElf_Verneed library;
    GElf_Vernaux version;
    int budget = VERSIONS_MAX;
    for (int at = 0; at >= 0 && gelf_getverneed(table, at, &library);
         at = next_record(at, library.vn_next)) {
        auto_free char *name = string_at(reader->strings, library.vn_file);
        struct elf_need *owner = NULL;
        array_each(need, &file->needs)
            if (string_is(need->name, name))
                owner = need;
        for (int aux = next_record(at, library.vn_aux);
             owner && aux >= 0 && budget-- > 0 && gelf_getvernaux(table, aux, &version);
             aux = next_record(aux, version.vna_next)) {
            auto_free char *text = string_at(reader->strings, version.vna_name);
            if (!(version.vna_flags & VER_FLG_WEAK))
                strings_add(&owner->versions, text);
        }
    }
}

static void read_defined_versions(const struct reader *reader, struct elf_file *file)
{
    Elf_Data *table = dynamic_table(reader, DT_VERDEF, VERSION_TABLE_MAX_BYTES, ELF_T_VDEF);
    GElf_Verdef version;
    GElf_Verdaux name;
    for (int at = 0; at >= 0 && gelf_getverdef(table, at, &version);
         at = next_record(at, version.vd_next)) {
        int aux = next_record(at, version.vd_aux);
        if (aux < 0 || !gelf_getverdaux(table, aux, &name))
            continue;
        auto_free char *text = string_at(reader->strings, name.vda_name);
        strings_add(&file->versions, text);
    }
}

static void read_dynamic(struct reader *reader, struct elf_file *file)
{
    uint64_t strings_size = 0, flags = 0;
    dynamic_value(reader, DT_STRSZ, &strings_size);
    reader->strings = dynamic_table(reader, DT_STRTAB, strings_size, ELF_T_BYTE);
    file->soname = dynamic_string(reader, DT_SONAME);
    file->rpath = dynamic_string(reader, DT_RPATH);
    file->runpath = dynamic_string(reader, DT_RUNPATH);
    dynamic_value(reader, DT_FLAGS_1, &flags);
    /* libc.so.6 has an interpreter too, but also a soname. */
    file->is_program |= (flags & DF_1_PIE) || (file->interpreter && !file->soname);

    GElf_Dyn entry;
    for (int i = 0; gelf_getdyn(reader->dynamic, i, &entry) && entry.d_tag != DT_NULL; i++)
        if (entry.d_tag == DT_NEEDED)
            array_push(&file->needs,
                       (struct elf_need){ .name = string_at(reader->strings, entry.d_un.d_val) });
    read_needed_versions(reader, file);
    read_defined_versions(reader, file);
}

static struct elf_file *read_elf(Elf *elf)
{
    struct reader reader = { .elf = elf };
    GElf_Ehdr top;
    if (!gelf_getehdr(elf, &top) || elf_getphdrnum(elf, &reader.header_count) < 0)
        return NULL;
    struct elf_file *file = xalloc(sizeof *file);
    file->native = top.e_machine == ARCH_ELF_MACHINE && top.e_ident[EI_CLASS] == ELFCLASS64;
    file->is_program = top.e_type == ET_EXEC;
    for (size_t i = 0; i < reader.header_count; i++) {
        GElf_Phdr header;
        if (!gelf_getphdr(elf, (int)i, &header))
            break;
        if (header.p_type == PT_INTERP && !file->interpreter && header.p_filesz <= PATH_MAX)
            file->interpreter =
                string_at(read_chunk(&reader, header.p_offset, header.p_filesz, ELF_T_BYTE), 0);
        else if (header.p_type == PT_DYNAMIC)
            reader.dynamic = read_chunk(&reader, header.p_offset, header.p_filesz, ELF_T_DYN);
    }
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
    Elf *elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
    struct elf_file *file = elf && elf_kind(elf) == ELF_K_ELF ? read_elf(elf) : NULL;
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
