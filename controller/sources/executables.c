/* Tests that are programs: one that is named, or all that lie below a folder. */
#include "base/elf_file.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "controller/sources/frameworks/table.h"
#include "controller/sources/readers.h"

#include <elf.h>
#include <fcntl.h>
#include <unistd.h>

static int add_program(struct catalog *catalog, const char *name, const char *path,
                       struct error *err)
{
    const char **argv = arena_new(&catalog->arena, const char *, 2);
    /* A shell would run it, and succeed. */
    static const struct test_traits empty = { .broken = "the file is empty; build it again" };
    struct stat info;
    argv[0] = arena_format(&catalog->arena, "%s%s", strchr(path, '/') ? "" : "./", path);
    const struct framework *framework = framework_of_binary(path);
    if (framework && framework->needs_cases_option && !catalog->splits_cases) {
        strings_format(&catalog->unsplit, "%s (%s)", name, framework->name);
        framework = NULL;
    }
    struct test test = {
        .name = name,
        .argv = argv,
        .cwd = catalog->cwd,
        .traits = stat(path, &info) == 0 && info.st_size == 0 ? &empty : NULL,
        .framework = framework,
        .kind = framework ? TEST_UNLISTED : TEST_COMMAND,
    };
    return catalog_add(catalog, test, err);
}

int executable_read(struct catalog *catalog, const char *path, struct error *err)
{
    if (add_program(catalog, path, path, err) < 0)
        return -1;
    if (catalog->splits_cases && !catalog->tests.items[catalog->tests.count - 1]->framework)
        strings_format(&catalog->warnings,
                       "%s has no framework that --cases knows, so it runs as one test", path);
    return 0;
}

enum content {
    CONTENT_UNKNOWN,
    CONTENT_NO_TEST, /* such as a library */
    CONTENT_SCRIPT,
    CONTENT_PROGRAM,
    CONTENT_DAMAGED, /* a test all the same, so that it is reported and not lost from sight */
};

static enum content content_of(const char *path)
{
    Elf64_Ehdr header = { 0 };
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, &header, sizeof header) <= 0)
        return CONTENT_DAMAGED;
    if (memcmp(header.e_ident, "#!", 2) == 0)
        return CONTENT_SCRIPT;
    if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return CONTENT_UNKNOWN;
    if (header.e_type == ET_REL || string_ends_with(path, ".so") || strstr(path_name(path), ".so."))
        return CONTENT_NO_TEST;
    struct elf_file *file = elf_file_read(path);
    if (!file)
        return CONTENT_DAMAGED;
    bool is_program = file->is_program, is_library = file->soname || file->needs.count;
    elf_file_free(file);
    return is_program ? CONTENT_PROGRAM : is_library ? CONTENT_NO_TEST : CONTENT_DAMAGED;
}

struct folder_search {
    struct catalog *catalog;
    const char *folder;
    struct strings without_mode, unknown, dangling; /* paths that are left out */
    struct error *err;
    bool failed;
};

static int visit(void *context, const char *below, const struct stat *info)
{
    struct folder_search *search = context;
    /* Git's sample hooks and CMake's compiler probes are executables, and no tests. */
    if (S_ISDIR(info->st_mode))
        return *path_name(below) == '.' || string_is(path_name(below), "CMakeFiles") ? FOLDER_SKIP
                                                                                     : FOLDER_ENTER;
    auto_free char *path = path_join(search->folder, below);
    struct stat target;
    if (stat(path, &target) < 0) {
        strings_add(&search->dangling, path);
        return FOLDER_SKIP;
    }
    enum content content = S_ISREG(target.st_mode) ? content_of(path) : CONTENT_NO_TEST;
    bool executable = target.st_mode & 0111;
    if (!executable && content == CONTENT_PROGRAM)
        strings_add(&search->without_mode, path);
    else if (executable && content == CONTENT_UNKNOWN)
        strings_add(&search->unknown, path);
    else if (executable && content != CONTENT_NO_TEST)
        search->failed = add_program(search->catalog, below, path, search->err) < 0;
    return search->failed ? -1 : FOLDER_SKIP;
}

/* Clears `paths`. */
static void warn_of(struct catalog *catalog, struct strings *paths, const char *what,
                    const char *remedy)
{
    if (paths->count)
        strings_format(&catalog->warnings,
                       "%s are left out: %zu, such as %s\nif they are tests, %s", what,
                       paths->count, paths->items[0], remedy);
    strings_clear(paths);
}

int folder_read(struct catalog *catalog, const char *folder, struct error *err)
{
    struct folder_search search = { catalog, folder, .err = err };
    auto_close int fd = folder_open(AT_FDCWD, folder);
    int result = fd < 0 ? -1 : folder_walk(fd, ".", visit, &search);
    if (result < 0 && !search.failed)
        error_format(err, errno, "cannot read all of the folder %s", folder);
    warn_of(catalog, &search.without_mode, "programs that are not executable",
            "run chmod +x on them; a zip archive drops that mode");
    warn_of(catalog, &search.unknown, "executables that are neither programs nor scripts",
            "start them with a #! line");
    warn_of(catalog, &search.dangling, "links that lead nowhere", "build them");
    return result;
}
