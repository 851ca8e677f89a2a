#include "proto/driver_version.h"

#include "base/buffer.h"
#include "base/fd.h"
#include "base/loop_guard.h"
#include "base/path.h"
#include "base/strings.h"

#include <ctype.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <gelf.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    BUILD_ID_SHOWN_BYTES = 8,
    CONSTANTS_MAX_BYTES = 256 * 1024 * 1024,
    SECTIONS_MAX = 64,
    CHUNK_BYTES = 256 * 1024,
    WORD_MAX_BYTES = 64,
    OVERLAP_BYTES = 2 * WORD_MAX_BYTES
};

static Elf *begin_elf(int fd, Elf_Cmd how)
{
    (void)elf_version(EV_CURRENT);
    return fd < 0 ? NULL : elf_begin(fd, how, NULL);
}

/* `at` is where the word begins, in text that ends with a NUL. */
static char *take_word(const char *at, const char *glob)
{
    size_t size = 0;
    while (size < WORD_MAX_BYTES &&
           (isalnum((unsigned char)at[size]) || (at[size] && strchr("._+-~", at[size]))))
        size++;
    char word[WORD_MAX_BYTES + 1] = "";
    memcpy(word, at, size);
    return fnmatch(glob, word, 0) == 0 ? xstrdup(word) : NULL;
}

/* Looks at the words that begin in the first `size` bytes. */
static char *find_word_in(const char *text, size_t size, const char *after, const char *glob)
{
    const char *end = text + size;
    /* A string begins after a NUL, but those are everywhere. Dots, which versions have, are few. */
    for (const char *dot = text; !*after && (dot = memchr(dot, '.', (size_t)(end - dot))); dot++) {
        const char *start = dot;
        while (start > text && isdigit((unsigned char)start[-1]))
            start--;
        char *word = start < dot && start > text && !start[-1] ? take_word(start, glob) : NULL;
        if (word)
            return word;
    }
    for (const char *at = text;
         *after && (at = memmem(at, (size_t)(end - at), after, strlen(after))); at++) {
        char *word = take_word(at + strlen(after), glob);
        if (word)
            return word;
    }
    return NULL;
}

static char *find_in_section(int fd, const GElf_Shdr *section, const char *after, const char *glob)
{
    uint64_t size = SMALLER(section->sh_size, CONSTANTS_MAX_BYTES);
    /* A chunk begins inside the one before, and has room after it for a word to end. The NUL
     * before the first stands for the section's start. */
    size_t most = CHUNK_BYTES + 2 * OVERLAP_BYTES;
    auto_free char *chunk = xalloc(1 + most + 1);
    char *word = NULL;
    for (uint64_t done = 0; done < size && !word; done += CHUNK_BYTES) {
        ssize_t got =
            pread(fd, chunk + 1, SMALLER(size - done, most), (off_t)(section->sh_offset + done));
        if (got <= 0)
            break;
        chunk[0] = done ? ' ' : 0;
        chunk[1 + got] = 0;
        word = find_word_in(chunk, 1 + SMALLER((size_t)got, most - OVERLAP_BYTES), after, glob);
    }
    return word;
}

static bool holds_constants(const GElf_Shdr *section, const char *name)
{
    return section->sh_type == SHT_PROGBITS &&
           (section->sh_flags & (SHF_ALLOC | SHF_WRITE | SHF_EXECINSTR)) == SHF_ALLOC && name &&
           !string_after(name, ".eh_frame") && !string_after(name, ".gcc_except");
}

/* From the last section back, since Intel's CPU runtime has its version in a small one that follows
 * 25 MB of other constants. */
static char *find_word(int fd, const char *after, const char *glob)
{
    loop_expect_off("reading a driver");
    Elf *elf = begin_elf(fd, ELF_C_READ);
    size_t count = 0, names;
    char *word = NULL;
    GElf_Shdr section;
    if (elf && elf_getshdrstrndx(elf, &names) == 0 && elf_getshdrnum(elf, &count) == 0)
        for (count = SMALLER(count, SECTIONS_MAX); !word && count--;)
            if (gelf_getshdr(elf_getscn(elf, count), &section) &&
                holds_constants(&section, elf_strptr(elf, names, section.sh_name)))
                word = find_in_section(fd, &section, after, glob);
    elf_end(elf);
    return word;
}

char *driver_version(int fd, const char *name)
{
    const struct driver_entry *entry = library_entry(name);
    char *word = entry && entry->version.glob
                     ? find_word(fd, entry->version.after, entry->version.glob)
                     : NULL;
    if (word)
        return word;
    /* One number alone is that of the library's interface. */
    const char *suffix = strstr(name, ".so."), *numbers = suffix ? suffix + strlen(".so.") : "";
    return isdigit((unsigned char)*numbers) && strchr(numbers, '.') ? xstrdup(numbers) : NULL;
}

char *driver_version_at(const char *path)
{
    auto_free char *real = realpath(path, NULL);
    auto_close int fd = real ? open(real, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    return real ? driver_version(fd, path_name(real)) : NULL;
}

bool library_mentions(const char *path, const char *text)
{
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    auto_free char *rest = find_word(fd, text, "*");
    return rest != NULL;
}

static char *read_build_note(Elf_Data *notes)
{
    GElf_Nhdr note;
    size_t at = 0, name_at, id_at;
    while ((at = gelf_getnote(notes, at, &note, &name_at, &id_at))) {
        const uint8_t *bytes = notes->d_buf;
        if (note.n_type != NT_GNU_BUILD_ID || note.n_namesz != sizeof ELF_NOTE_GNU ||
            memcmp(bytes + name_at, ELF_NOTE_GNU, sizeof ELF_NOTE_GNU) != 0)
            continue;
        auto_buffer struct buffer text = { 0 };
        buffer_add_text(&text, "build ");
        for (size_t i = 0; i < SMALLER(note.n_descsz, BUILD_ID_SHOWN_BYTES); i++)
            buffer_format(&text, "%02x", bytes[id_at + i]);
        return xstrdup(text.data);
    }
    return NULL;
}

char *library_build(const char *path)
{
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    Elf *elf = begin_elf(fd, ELF_C_READ_MMAP);
    GElf_Phdr header;
    char *build = NULL;
    for (int i = 0; !build && gelf_getphdr(elf, i, &header); i++)
        if (header.p_type == PT_NOTE)
            build = read_build_note(
                elf_getdata_rawchunk(elf, (int64_t)header.p_offset, header.p_filesz, ELF_T_NHDR));
    elf_end(elf);
    return build;
}
