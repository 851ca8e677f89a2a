#include "controller/files/find/roots.h"

#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>

#define CMAKE_SOURCE_KEY "\nCMAKE_HOME_DIRECTORY:INTERNAL="
enum {
    CMAKE_CACHE_MAX_BYTES = 64 * 1024 * 1024
};

/* `path` keeps its links, since that is how the test will spell it. */
static void add_root(struct inventory *inventory, const char *path, bool writable, const char *why)
{
    struct workspace *workspace = inventory->workspace;
    const struct fact *root = facts_resolve(&workspace->facts, path);
    if (!root || !S_ISDIR(root->mode))
        return;
    struct item *item = inventory_add_path(inventory, path);
    if (writable)
        inventory_add_scope(inventory, root->path);
    if (inventory_has_root_of(inventory, root->path))
        return;
    strings_add(&inventory->roots, root->path);
    if (item) {
        item->entry.replaces = true;
        item->entry.runner_first = false;
    }
    if (workspace->settings.verbose)
        workspace_say_once(workspace, "root %s (%s)", root->path, why);
}

/* The nearest folder from `start` up that holds one of the names and may be shared, or NULL. */
static const char *find_above(struct workspace *workspace, const char *start,
                              const char *const *names)
{
    const struct fact *folder = facts_resolve(&workspace->facts, start);
    while (folder && workspace_may_share(workspace, folder->path)) {
        for (const char *const *name = names; *name; name++)
            if (!facts_get_child(&workspace->facts, folder->path, *name)->error)
                return folder->path;
        auto_free char *parent = path_parent(folder->path);
        folder = facts_get(&workspace->facts, parent);
    }
    return NULL;
}

static void add_project(struct inventory *inventory, const char *cwd)
{
    struct workspace *workspace = inventory->workspace;
    const char *project = find_above(workspace, cwd, (const char *[]){ "rrun.conf", ".git", NULL });
    const struct fact *folder = facts_resolve(&workspace->facts, cwd);
    if (project)
        add_root(inventory, project, true, "the project");
    else if (folder && workspace_may_share(workspace, folder->path))
        add_root(inventory, folder->path, true, "the working folder");
}

static const char *cmake_source_of(struct workspace *workspace, const char *build)
{
    if (string_is(workspace->cmake_build, build))
        return workspace->cmake_source;
    auto_free char *path = path_join(build, "CMakeCache.txt");
    auto_buffer struct buffer text = { 0 };
    (void)file_read(AT_FDCWD, path, CMAKE_CACHE_MAX_BYTES, &text);
    const char *line = strstr(buffer_text(&text), CMAKE_SOURCE_KEY "/");
    const char *value = line ? line + strlen(CMAKE_SOURCE_KEY) : NULL;
    free(workspace->cmake_build);
    free(workspace->cmake_source);
    workspace->cmake_build = xstrdup(build);
    return workspace->cmake_source = value ? xstrndup(value, strcspn(value, "\r\n")) : NULL;
}

static void add_cmake_trees(struct inventory *inventory, const char *folder)
{
    struct workspace *workspace = inventory->workspace;
    const char *build = find_above(workspace, folder, (const char *[]){ "CMakeCache.txt", NULL });
    if (!build)
        return;
    add_root(inventory, build, true, "CMake's build tree");
    const char *source = cmake_source_of(workspace, build);
    const struct fact *real = source ? facts_resolve(&workspace->facts, source) : NULL;
    /* A test can write the cache file, so it must not be able to name just any folder. */
    if (real && workspace_may_share(workspace, real->path) &&
        !facts_get_child(&workspace->facts, real->path, "CMakeLists.txt")->error)
        add_root(inventory, source, true, "CMake's source tree");
}

void roots_add_workspace(struct inventory *inventory, const struct wishes *wishes)
{
    const struct file_settings *settings = &inventory->workspace->settings;
    array_each(path, &settings->roots) {
        const struct fact *root = facts_resolve(&inventory->workspace->facts, *path);
        if (root && strings_contain(&inventory->workspace->named_roots, root->path))
            add_root(inventory, *path, true, "--root");
    }
    add_project(inventory, settings->cwd);
    if (!string_is(wishes->cwd, settings->cwd))
        add_project(inventory, wishes->cwd);
    array_each(program, &wishes->programs) {
        const struct fact *file = facts_resolve(&inventory->workspace->facts, *program);
        auto_free char *folder = file ? path_parent(file->path) : NULL;
        if (folder)
            add_cmake_trees(inventory, folder);
    }
    /* ctest runs scripts there too, whose interpreters lie elsewhere. */
    add_cmake_trees(inventory, wishes->cwd);
}

/* PREFIX/lib and PREFIX/lib/x86_64-linux-gnu give PREFIX. Any other folder gives itself. */
static char *prefix_of(const struct workspace *workspace, const char *folder)
{
    static const char *const names[] = { "lib", "lib64", "lib32", NULL };
    auto_free char *parent = path_parent(folder), *grandparent = path_parent(parent);
    const char *prefix = string_among(path_name(folder), names)   ? parent
                         : string_among(path_name(parent), names) ? grandparent
                                                                  : folder;
    if (!workspace_may_share(workspace, prefix))
        prefix = folder;
    return workspace_may_share(workspace, prefix) ? xstrdup(prefix) : NULL;
}

static void add_prefix(struct inventory *inventory, const struct fact *folder, const char *library)
{
    auto_free char *prefix = folder ? prefix_of(inventory->workspace, folder->path) : NULL;
    auto_free char *why = xformat("the prefix of %s", path_name(library));
    if (prefix && !inventory_has_root_of(inventory, prefix))
        add_root(inventory, prefix, false, why);
}

/* An interpreter from conda, pyenv or a virtual environment needs the rest of its prefix. A folder
 * such as ~/.cargo, which has programs and credentials but no libraries, is none. */
static void add_program_prefix(struct inventory *inventory, const char *program)
{
    struct workspace *workspace = inventory->workspace;
    auto_free char *folder = path_parent(program), *above = path_parent(folder);
    if (!string_among(path_name(folder), (const char *[]){ "bin", "shims", NULL }))
        return;
    const struct fact *prefix = facts_resolve(&workspace->facts, above);
    if (!prefix || !workspace_may_share(workspace, prefix->path) ||
        (facts_get_child(&workspace->facts, prefix->path, "lib")->error &&
         facts_get_child(&workspace->facts, prefix->path, "libexec")->error))
        return;
    auto_free char *why = xformat("the prefix of %s", path_name(program));
    add_root(inventory, above, false, why);
}

void roots_add_prefixes(struct inventory *inventory)
{
    struct facts *facts = &inventory->workspace->facts;
    array_each(program, &inventory->programs)
        add_program_prefix(inventory, *program);
    array_each(library, &inventory->libraries) {
        const struct fact *file = facts_resolve(facts, *library);
        auto_free char *found_in = path_parent(*library),
                       *lies_in = path_parent(file ? file->path : *library);
        /* A library inside the project must not make a root of the folder above it. */
        const struct fact *folders[] = { facts_resolve(facts, found_in),
                                         facts_resolve(facts, lies_in) };
        for (size_t i = 0; i < COUNT_OF(folders); i++)
            if (folders[i] && !inventory_has_root_of(inventory, folders[i]->path))
                add_prefix(inventory, folders[i], *library);
    }
}
