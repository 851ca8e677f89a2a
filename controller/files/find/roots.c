#include "controller/files/find/roots.h"

#include "base/path.h"
#include "base/script.h"
#include "controller/files/find/places.h"

#include <fcntl.h>

/* `path` keeps its links, since that is how the test will spell it. */
static void add_root(struct finder *finder, struct tree *tree, const char *path, bool writable,
                     const char *why)
{
    const struct fact *root = facts_resolve(&finder->facts, path);
    if (!root || root->layer || !S_ISDIR(root->mode))
        return;
    struct tree_item *item = tree_add_path(tree, &finder->facts, path);
    if (writable)
        tree_add_scope(tree, root->path);
    if (tree_has_root_of(tree, root->path))
        return;
    strings_add(&tree->roots, root->path);
    if (item) {
        item->entry.replaces = true;
        item->entry.runner_first = false;
    }
    if (finder->workspace->settings.verbose)
        workspace_say_once(finder->workspace, "root %s (%s)", root->path, why);
}

/* The nearest folder from `start` up that holds one of the names and may be shared, or NULL. */
static const char *find_above(struct finder *finder, const char *start, const char *const *names)
{
    const struct fact *folder = facts_resolve(&finder->facts, start);
    while (folder && workspace_may_share(finder->workspace, folder->path)) {
        for (const char *const *name = names; *name; name++)
            if (!facts_get_child(&finder->facts, folder->path, *name)->error)
                return folder->path;
        auto_free char *parent = path_parent(folder->path);
        folder = facts_get(&finder->facts, parent);
    }
    return NULL;
}

static void add_project(struct finder *finder, struct tree *tree, const char *cwd)
{
    const char *project = find_above(finder, cwd, (const char *[]){ "rrun.conf", ".git", NULL });
    const struct fact *folder = facts_resolve(&finder->facts, cwd);
    if (project)
        add_root(finder, tree, project, true, "the project");
    else if (folder && workspace_may_share(finder->workspace, folder->path))
        add_root(finder, tree, folder->path, true, "the working folder");
}

/* Build tools compile in the path by which they entered a folder, links and all. */
static void add_spelling(struct finder *finder, struct tree *tree, const char *path)
{
    const struct fact *folder = path ? facts_resolve(&finder->facts, path) : NULL;
    if (folder && S_ISDIR(folder->mode) && !fence_hides(&tree->workspace->fence, folder->path) &&
        (tree_has_root_of(tree, folder->path) ||
         string_is(folder->path, tree->workspace->settings.cwd)))
        tree_add_path(tree, &finder->facts, path);
}

static void add_cmake_trees(struct finder *finder, struct tree *tree, const char *folder)
{
    const char *build = find_above(finder, folder, (const char *[]){ "CMakeCache.txt", NULL });
    if (!build)
        return;
    add_root(finder, tree, build, true, "CMake's build tree");
    const struct cmake_paths *paths = finder_read_cmake(finder, build);
    add_spelling(finder, tree, paths->build);
    const char *source = paths->source;
    const struct fact *real = source ? facts_resolve(&finder->facts, source) : NULL;
    /* A test can write the cache file, so it must not be able to name just any folder. */
    if (real && workspace_may_share(finder->workspace, real->path) &&
        !facts_get_child(&finder->facts, real->path, "CMakeLists.txt")->error)
        add_root(finder, tree, source, true, "CMake's source tree");
}

void roots_add_workspace(struct finder *finder, struct tree *tree, const struct mentions *mentions)
{
    const struct file_settings *settings = &tree->workspace->settings;
    array_each(path, &settings->roots) {
        const struct fact *root = facts_resolve(&finder->facts, *path);
        if (root && strings_contain(&tree->workspace->named_roots, root->path))
            add_root(finder, tree, *path, true, "--root");
    }
    add_project(finder, tree, settings->cwd);
    if (!string_is(mentions->cwd, settings->cwd))
        add_project(finder, tree, mentions->cwd);
    array_each(program, &mentions->programs) {
        const struct fact *file = facts_resolve(&finder->facts, *program);
        auto_free char *folder = file ? path_parent(file->path) : NULL;
        if (folder)
            add_cmake_trees(finder, tree, folder);
    }
    /* ctest runs scripts there too, whose interpreters lie elsewhere. */
    add_cmake_trees(finder, tree, mentions->cwd);
    array_each(path, &tree->workspace->fence.repositories) {
        const struct fact *repository = facts_get(&finder->facts, *path);
        if (S_ISREG(repository->mode) && tree_may_send(tree, repository))
            tree_add_path(tree, &finder->facts, *path);
        add_root(finder, tree, *path, false, "--root");
    }
    add_spelling(finder, tree, tree->workspace->entered_as);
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

static void add_prefix(struct finder *finder, struct tree *tree, const struct fact *folder,
                       const char *library)
{
    auto_free char *prefix = folder ? prefix_of(tree->workspace, folder->path) : NULL;
    auto_free char *why = xformat("the prefix of %s", path_name(library));
    if (prefix && !tree_has_root_of(tree, prefix))
        add_root(finder, tree, prefix, false, why);
}

/* An interpreter from conda, pyenv or a virtual environment needs the rest of its prefix. A folder
 * such as ~/.cargo, which has programs and credentials but no libraries, is none. */
static void add_program_prefix(struct finder *finder, struct tree *tree, const char *folder,
                               const char *program)
{
    auto_free char *above = path_parent(folder);
    if (!string_among(path_name(folder), (const char *[]){ "bin", "shims", NULL }))
        return;
    const struct fact *prefix = facts_resolve(&finder->facts, above);
    if (!prefix || !workspace_may_share(finder->workspace, prefix->path) ||
        (facts_get_child(&finder->facts, prefix->path, "lib")->error &&
         facts_get_child(&finder->facts, prefix->path, "libexec")->error))
        return;
    auto_free char *why = xformat("the prefix of %s", path_name(program));
    add_root(finder, tree, above, false, why);
}

void roots_add_prefixes(struct finder *finder, struct tree *tree)
{
    struct file_facts *facts = &finder->facts;
    array_each(program, &tree->programs) {
        auto_free char *folder = path_parent(*program);
        add_program_prefix(finder, tree, folder, *program);
    }
    array_each(library, &tree->libraries) {
        const struct fact *file = facts_resolve(facts, *library);
        auto_free char *found_in = path_parent(*library),
                       *lies_in = path_parent(file ? file->path : *library);
        /* A library inside the project must not make a root of the folder above it. */
        const struct fact *folders[] = { facts_resolve(facts, found_in),
                                         facts_resolve(facts, lies_in) };
        for (size_t i = 0; i < COUNT_OF(folders); i++)
            if (folders[i] && !tree_has_root_of(tree, folders[i]->path))
                add_prefix(finder, tree, folders[i], *library);
    }
}

bool roots_add_reached(struct finder *finder, struct tree *tree, const char *path, const char *why)
{
    const struct workspace *workspace = tree->workspace;
    const struct fact *folder = facts_resolve(&finder->facts, path);
    if (!folder || !S_ISDIR(folder->mode) || !workspace_may_share(workspace, folder->path) ||
        place_is_common_store(folder->path, workspace->fence.home))
        return false;
    if (!tree_has_root_of(tree, folder->path))
        add_program_prefix(finder, tree, folder->path, "the programs that a variable names");
    add_root(finder, tree, path, false, why);
    return true;
}

static void foresee_program(struct finder *finder, struct tree *tree, const char *path)
{
    const struct fact *file = facts_resolve(&finder->facts, path);
    strings_add(&tree->programs, path);
    if (file)
        strings_add(&tree->programs, file->path);
}

struct tree *roots_foresee(struct finder *finder, const char *cwd, const struct strings *programs)
{
    struct tree *tree = tree_new(finder->workspace);
    roots_add_workspace(finder, tree,
                        &(struct mentions){ .cwd = (char *)cwd, .programs = *programs });
    array_each(program, programs) {
        const struct fact *file = facts_resolve(&finder->facts, *program);
        struct script_line script;
        foresee_program(finder, tree, *program);
        if (file && S_ISREG(file->mode) && script_read(AT_FDCWD, file->path, &script) &&
            script.interpreter[0] == '/')
            foresee_program(finder, tree, script.interpreter);
    }
    roots_add_prefixes(finder, tree);
    return tree;
}
