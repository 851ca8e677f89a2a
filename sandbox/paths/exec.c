#include "sandbox/paths/exec.h"

#include "base/fd.h"
#include "base/script.h"

#include <elf.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    SCRIPTS_MAX = 5 /* in a row, as in the kernel */
};

struct loader_entry {
    Elf64_Phdr header;
    off_t header_at;
    char path[PATH_MAX];
};

static bool find_loader(int fd, struct loader_entry *ret)
{
    Elf64_Ehdr file;
    Elf64_Phdr *header = &ret->header;
    if (pread(fd, &file, sizeof file, 0) != sizeof file ||
        memcmp(file.e_ident, ELFMAG, SELFMAG) != 0 || file.e_ident[EI_CLASS] != ELFCLASS64)
        return false;
    for (size_t i = 0; i < file.e_phnum; i++) {
        ret->header_at = (off_t)(file.e_phoff + i * sizeof *header);
        if (pread(fd, header, sizeof *header, ret->header_at) != sizeof *header)
            return false;
        if (header->p_type != PT_INTERP)
            continue;
        ssize_t got = pread(fd, ret->path, SMALLER(header->p_filesz, sizeof ret->path),
                            (off_t)header->p_offset);
        return got > 1 && !ret->path[got - 1];
    }
    return false;
}

static int find_executable(struct test_files *files, const struct walk_order *order,
                           struct place *place)
{
    int error = walk(files->walker, order, place);
    if (files->has_mounts && !place->is_unsupplied && (error || !S_ISREG(place->mode)))
        return EBADF;
    if (error || place->is_through_proc || files->has_mounts)
        return error;
    if (!S_ISREG(place->mode))
        return !place->mode ? ENOENT : S_ISLNK(place->mode) ? ELOOP : EACCES;
    return place->mode & (place->where == IN_RUNNER ? 0111 : 0100) ? 0 : EACCES;
}

/* The copy has its loader's real path at its end. Only the kernel reads that by the offset, so the
 * process still knows the loader by its old name. */
static char *copy_aside(struct test_files *files, const struct place *place,
                        struct loader_entry *loader)
{
    auto_close int source_fd = test_files_open_place(files, place, O_RDONLY | O_NONBLOCK, 0);
    auto_close int fd =
        source_fd < 0 ? -1 : upper_copy_aside(&files->upper, place->path, source_fd);
    if (fd < 0)
        return NULL;
    if (loader) {
        Elf64_Phdr *header = &loader->header;
        header->p_offset = (uint64_t)lseek(fd, 0, SEEK_END);
        header->p_filesz = strlen(loader->path) + 1;
        if (fd_write_all(fd, loader->path, header->p_filesz) < 0 ||
            pwrite(fd, header, sizeof *header, loader->header_at) != sizeof *header)
            return NULL;
    }
    return xformat("%s/" UPPER_ASIDE "%s", files->scratch, place->path);
}

/* A root agent's trees are closed to the tests' user, who needs a copy. A lower file never changes,
 * so one copy serves the whole test. */
static char *locate(struct test_files *files, const struct place *place,
                    struct loader_entry *loader)
{
    if (place->where != IN_LOWER)
        return loader ? copy_aside(files, place, loader) : test_files_real_path(files, place);
    struct lower_entry *entry = place->entry;
    if (!entry->executable && !loader)
        entry->executable = xformat("%s%s", files->layers[entry->layer], entry->path);
    if (!entry->executable || access(entry->executable, F_OK) < 0) {
        free(entry->executable);
        entry->executable = copy_aside(files, place, loader);
    }
    return entry->executable ? xstrdup(entry->executable) : NULL;
}

static int plan_program(struct test_files *files, struct walk_order order,
                        const struct place *place, int fd, bool is_direct, struct exec_plan *plan)
{
    struct loader_entry loader;
    struct place loader_place;
    order.path = loader.path;
    bool has_loader = fd >= 0 && find_loader(fd, &loader);
    int error = has_loader ? find_executable(files, &order, &loader_place) : 0;
    if (error || files->has_mounts)
        return error;
    bool moves_loader = has_loader && (!loader_place.is_direct || loader_place.where == IN_LOWER);
    if (is_direct && !moves_loader)
        return 0;
    auto_free char *real_loader = moves_loader ? locate(files, &loader_place, NULL) : NULL;
    if (moves_loader && (!real_loader || strlen(real_loader) >= sizeof loader.path))
        return real_loader ? ENAMETOOLONG : errno;
    if (moves_loader)
        strcpy(loader.path, real_loader);
    plan->program = locate(files, place, moves_loader ? &loader : NULL);
    return plan->program ? 0 : errno;
}

/* Does to the arguments what the kernel would. */
static void add_interpreter(struct exec_plan *plan, const struct script_line *line,
                            const char *script)
{
    struct strings arguments = { 0 };
    strings_add(&arguments, line->interpreter);
    if (line->argument[0])
        strings_add(&arguments, line->argument);
    strings_add(&arguments, script);
    for (size_t i = 1; i < plan->arguments.count; i++)
        strings_add(&arguments, plan->arguments.items[i]);
    strings_clear(&plan->arguments);
    plan->arguments = arguments;
}

static bool read_script_line(int fd, struct script_line *ret)
{
    auto_free char *link = xformat("/proc/self/fd/%d", fd);
    char start[2];
    return pread(fd, start, sizeof start, 0) == sizeof start && start[0] == '#' &&
           script_read(AT_FDCWD, link, ret);
}

static int plan_exec(struct test_files *files, const struct walk_order *first, bool stays_direct,
                     struct exec_plan *ret)
{
    struct walk_order order = *first;
    bool is_direct = true;
    for (int scripts = 0; scripts <= SCRIPTS_MAX; scripts++) {
        struct place place;
        struct script_line line;
        int error = find_executable(files, &order, &place);
        if (!error && stays_direct && place.is_direct && place.where == IN_LOWER) {
            error = upper_place_copy(&files->upper, place.path, true);
            place.where = IN_UPPER;
        }
        if (error)
            return error;
        is_direct &= place.is_direct && place.where != IN_LOWER;
        auto_close int fd = place.is_through_proc
                                ? -1
                                : test_files_open_place(files, &place, O_RDONLY | O_NONBLOCK, 0);
        const char *name = order.dir_fd == AT_FDCWD ? order.path : place.path;
        order.dir_fd = AT_FDCWD;
        order.last = LAST_FOLLOWED;
        if (fd < 0 || !read_script_line(fd, &line))
            return plan_program(files, order, &place, fd, is_direct, ret);
        add_interpreter(ret, &line, name);
        order.path = ret->arguments.items[0];
    }
    return ELOOP;
}

/* EBADF and EOVERFLOW mean that the path could not be followed, so the kernel is left to judge. */
int exec_plan_make(struct test_files *files, const struct walk_order *order, bool stays_direct,
                   struct exec_plan *ret)
{
    int error = plan_exec(files, order, stays_direct, ret);
    return error == EBADF || error == EOVERFLOW ? 0 : error;
}

void exec_plan_clear(struct exec_plan *plan)
{
    free(plan->program);
    strings_clear(&plan->arguments);
    *plan = (struct exec_plan){ 0 };
}
