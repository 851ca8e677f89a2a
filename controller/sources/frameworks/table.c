#include "controller/sources/frameworks/table.h"

#include "base/elf_file.h"
#include "base/fd.h"

#include <fcntl.h>
#include <gelf.h>

extern const struct framework framework_catch2_2;
extern const struct framework framework_catch2_3;
extern const struct framework framework_doctest;
extern const struct framework framework_rust;
extern const struct framework framework_gtest;
extern const struct framework framework_lit;
extern const struct framework framework_pytest;

const struct framework *const frameworks[] = {
    /* clang-format off */
    &framework_gtest,
    &framework_catch2_3,
    &framework_catch2_2,
    &framework_doctest,
    &framework_rust,
    &framework_lit,
    &framework_pytest,
    NULL,
    /* clang-format on */
};

/* Only read-only data is searched, since other sections, such as a GPU's code, can be huge. */
static bool holds_constant(Elf *elf, const char *text)
{
    size_t names;
    if (elf_getshdrstrndx(elf, &names) < 0)
        return false;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        GElf_Shdr header;
        const char *name =
            gelf_getshdr(section, &header) ? elf_strptr(elf, names, header.sh_name) : NULL;
        const Elf_Data *data = name && strstr(name, "rodata") ? elf_rawdata(section, NULL) : NULL;
        if (data && data->d_buf && memmem(data->d_buf, data->d_size, text, strlen(text)))
            return true;
    }
    return false;
}

static bool is_built_with(const struct framework *framework, const struct elf_file *file, Elf *elf)
{
    array_each(need, &file->needs)
        if (framework->libraries && string_matches_any(need->name, framework->libraries))
            return true;
    list_each(text, framework->signature)
        if (!holds_constant(elf, *text))
            return false;
    return framework->signature != NULL;
}

const struct framework *framework_of_binary(const char *path)
{
    struct elf_file *file = elf_file_read(path);
    if (!file)
        return NULL;
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    elf_version(EV_CURRENT);
    Elf *elf = fd < 0 ? NULL : elf_begin(fd, ELF_C_READ_MMAP, NULL);
    const struct framework *const *framework = frameworks;
    while (*framework && !is_built_with(*framework, file, elf))
        framework++;
    elf_end(elf);
    elf_file_free(file);
    return *framework;
}

const struct framework *framework_of_source(const char *source)
{
    list_each(framework, frameworks)
        if ((*framework)->prefix && string_after(source, (*framework)->prefix))
            return *framework;
    return NULL;
}
