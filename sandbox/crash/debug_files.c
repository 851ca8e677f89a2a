#include "sandbox/crash/debug_files.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/strings.h"
#include "sandbox/crash/files.h"

#include <elfutils/libdwelf.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

enum {
    COMPRESSED_BY_ZSTD = 2, /* ELFCOMPRESS_ZSTD, which glibc has from 2.37 on */
    SECTION_ALIGNMENT = 16
};
#define PLAIN_COPY_MAX_BYTES (2ULL << 30)

static const char *name_of(Elf *elf, const GElf_Shdr *header)
{
    size_t names = 0;
    const char *name =
        elf_getshdrstrndx(elf, &names) == 0 ? elf_strptr(elf, names, header->sh_name) : NULL;
    return name ? name : "";
}

Elf_Data debug_files_section(Elf *elf, const char *name)
{
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        if (!gelf_getshdr(section, &header) || !string_is(name_of(elf, &header), name) ||
            ((header.sh_flags & SHF_COMPRESSED) && elf_compress(section, 0, 0) < 0))
            continue;
        const Elf_Data *data = elf_getdata(section, NULL);
        if (data && data->d_buf)
            return *data;
    }
    return (Elf_Data){ 0 };
}

/* Stacks need no variables and no macros, which take much of the room. */
static bool is_wanted_and_zstd(Elf *elf, Elf_Scn *section, GElf_Shdr *header, GElf_Chdr *packing)
{
    return gelf_getshdr(section, header) && (header->sh_flags & SHF_COMPRESSED) &&
           gelf_getchdr(section, packing) && packing->ch_type == COMPRESSED_BY_ZSTD &&
           !string_matches_any(name_of(elf, header),
                               (const char *[]){ ".debug_loc*", ".debug_mac*", NULL });
}

/* Puts the section's plain bytes at the copy's end, and points its header there. */
static void add_plain(int copy_fd, const GElf_Ehdr *file, Elf_Scn *section, GElf_Shdr header,
                      size_t size)
{
    const Elf_Data *packed = elf_rawdata(section, NULL);
    uint64_t end = (uint64_t)lseek(copy_fd, 0, SEEK_END);
    header.sh_offset = end + -end % SECTION_ALIGNMENT;
    if (!packed || size > PLAIN_COPY_MAX_BYTES || header.sh_offset + size > PLAIN_COPY_MAX_BYTES)
        return;
    auto_free char *plain = malloc(size);
    if (!plain || ZSTD_decompress(plain, size, (const char *)packed->d_buf + sizeof(Elf64_Chdr),
                                  packed->d_size - sizeof(Elf64_Chdr)) != size)
        return;
    header.sh_size = size;
    header.sh_flags &= ~(GElf_Xword)SHF_COMPRESSED;
    if (lseek(copy_fd, (off_t)header.sh_offset, SEEK_SET) >= 0 &&
        fd_write_all(copy_fd, plain, size) == 0)
        (void)!pwrite(copy_fd, &header, sizeof header,
                      (off_t)(file->e_shoff + elf_ndxscn(section) * sizeof header));
}

static int copy_to_memory(int fd)
{
    auto_close int copy_fd = memfd_create("debug", MFD_CLOEXEC);
    off_t size = lseek(fd, 0, SEEK_END);
    bool fits = size >= 0 && (uint64_t)size <= PLAIN_COPY_MAX_BYTES;
    return fits && lseek(fd, 0, SEEK_SET) == 0 && fd_copy(fd, copy_fd) == 0 ? fd_take(&copy_fd)
                                                                            : -1;
}

/* Takes over `fd`, which may be -1. */
static int make_plain(int fd)
{
    Elf *elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
    GElf_Ehdr file;
    GElf_Shdr header;
    GElf_Chdr packing;
    int copy_fd = -1;
    bool is_usual = gelf_getclass(elf) == ELFCLASS64 && gelf_getehdr(elf, &file);
    for (Elf_Scn *section = NULL; is_usual && (section = elf_nextscn(elf, section));) {
        if (!is_wanted_and_zstd(elf, section, &header, &packing))
            continue;
        if (copy_fd < 0 && (copy_fd = copy_to_memory(fd)) < 0)
            break;
        add_plain(copy_fd, &file, section, header, packing.ch_size);
    }
    elf_end(elf);
    if (copy_fd < 0)
        return fd;
    close(fd);
    return copy_fd;
}

int debug_files_open(const char *path)
{
    return make_plain(described_files_open(path));
}

/* A file of another build would give wrong lines. The checksum stands in for a build id. */
static bool is_of_build(int fd, const unsigned char *id, size_t id_size, GElf_Word crc)
{
    Elf *elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
    const void *found = NULL;
    size_t size = 0;
    const char *bytes = elf && !id_size ? elf_rawfile(elf, &size) : NULL;
    bool same = id_size ? elf && dwelf_elf_gnu_build_id(elf, &found) == (ssize_t)id_size &&
                              memcmp(found, id, id_size) == 0
                        : bytes && crc32_z(0, (const Bytef *)bytes, size) == crc;
    elf_end(elf);
    return same;
}

/* Each folder above the library may be a build tree or an install prefix, as /usr is. */
static void list_candidates(const char *path, const char *link_name, const char *by_id,
                            struct strings *out)
{
    auto_free char *own = path_parent(path);
    if (*by_id)
        strings_format(out, "/usr/lib/debug/.build-id/%s.debug", by_id);
    if (link_name) {
        strings_format(out, "%s/%s", own, link_name);
        strings_format(out, "%s/.debug/%s", own, link_name);
        strings_format(out, "/usr/lib/debug%s/%s", own, link_name);
    }
    for (char *end = own + strlen(own); *by_id && end && end > own; end = strrchr(own, '/')) {
        *end = 0;
        strings_format(out, "%s/.build-id/%s.debug", own, by_id);
        strings_format(out, "%s/lib/debug/.build-id/%s.debug", own, by_id);
    }
}

int debug_files_find(Dwfl_Module *module, void **user_data, const char *name, Dwarf_Addr base,
                     const char *path, const char *link_name, GElf_Word link_crc, char **ret_path)
{
    (void)user_data, (void)name, (void)base;
    /* libdw also calls this for dwz's file of shared debug information, with a name and no
     * checksum. The candidates here are not that file. */
    if (!path || (link_name && !link_crc))
        return -1;
    const unsigned char *id = NULL;
    int found = dwfl_module_build_id(module, &id, &(GElf_Addr){ 0 });
    size_t size = (size_t)LARGER(found, 0);
    auto_buffer struct buffer by_id = { 0 };
    for (size_t i = 0; i < size; i++)
        buffer_format(&by_id, "%02x%s", id[i], i ? "" : "/");
    auto_strings struct strings candidates = { 0 };
    list_candidates(path, link_name, buffer_text(&by_id), &candidates);
    array_each(candidate, &candidates) {
        auto_close int fd = string_is(*candidate, path) ? -1 : described_files_open(*candidate);
        if (fd >= 0 && is_of_build(fd, id, size, link_crc)) {
            *ret_path = xstrdup(*candidate);
            return make_plain(fd_take(&fd));
        }
    }
    return -1;
}
