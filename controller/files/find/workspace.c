#include "controller/files/find/workspace.h"

#include "base/log.h"
#include "controller/files/find/bundle.h"
#include "controller/files/find/places.h"

#include <fcntl.h>

enum {
    FACTS_MAX = 20000,
    SAID_MAX = 256
};

int workspace_check_named(struct workspace *workspace, const char *what, const char *path,
                          struct error *err)
{
    auto_trail struct trail trail = facts_follow(&workspace->facts, path);
    const struct fact *end = trail.end;
    if (trail.error)
        return error_set(err, trail.error, "%s %s", what, path);
    if (place_is_kernels(end->path) || (!S_ISREG(end->mode) && !S_ISDIR(end->mode)))
        return error_set(err, 0, "%s %s: only ordinary files and folders can be sent", what, path);
    if (fence_hides(&workspace->fence, end->path) ||
        (S_ISREG(end->mode) && fence_is_identity(AT_FDCWD, end->path, end->stamp.size)))
        return error_set(err, 0,
                         "%s %s: it is hidden\n.git, .ssh, .env, rrun's own files and whatever "
                         "--hide matches never leave this machine",
                         what, path);
    return 0;
}

static int check_options(struct workspace *workspace, struct error *err)
{
    const struct file_settings *settings = &workspace->settings;
    array_each(path, &settings->send)
        if (workspace_check_named(workspace, "--send", *path, err) < 0)
            return -1;
    array_each(path, &settings->roots) {
        if (workspace_check_named(workspace, "--root", *path, err) < 0)
            return -1;
        const struct fact *root = facts_resolve(&workspace->facts, *path);
        if (!S_ISDIR(root->mode))
            return error_set(err, 0, "--root %s is not a folder\nsend a single file with --send",
                             *path);
        strings_add_new(&workspace->named_roots, root->path);
    }
    return 0;
}

struct workspace *workspace_new(const struct file_settings *settings, struct error *err)
{
    struct workspace *workspace = xalloc(sizeof *workspace);
    workspace->settings = *settings;
    TAILQ_INIT(&workspace->idle);
    digests_init(&workspace->digests, settings->cache_dir);
    if (fence_init(&workspace->fence, settings, err) == 0 && check_options(workspace, err) == 0)
        return workspace;
    workspace_free(workspace);
    return NULL;
}

static void forget_facts(struct workspace *workspace)
{
    facts_clear(&workspace->facts);
    loader_clear(&workspace->loader);
}

void workspace_tidy(struct workspace *workspace)
{
    if (HASH_COUNT(workspace->facts.by_path) > FACTS_MAX)
        forget_facts(workspace);
}

void workspace_refresh(struct workspace *workspace)
{
    inputs_unshare_all(workspace);
    forget_facts(workspace);
    digests_distrust(&workspace->digests);
}

void workspace_free(struct workspace *workspace)
{
    if (!workspace)
        return;
    inputs_unshare_all(workspace);
    forget_facts(workspace);
    digests_clear(&workspace->digests);
    fence_clear(&workspace->fence);
    strings_clear(&workspace->named_roots);
    strings_clear(&workspace->said);
    strings_clear(&workspace->searched);
    free(workspace->cmake_build);
    free(workspace->cmake_source);
    free(workspace);
}

void workspace_say_once(struct workspace *workspace, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    auto_free char *line = xvformat(format, args);
    va_end(args);
    if (workspace->said.count >= SAID_MAX || strings_contain(&workspace->said, line))
        return;
    strings_add(&workspace->said, line);
    say("%s", line);
}

bool workspace_may_share(const struct workspace *workspace, const char *folder)
{
    return !place_is_wide(folder, workspace->fence.home) && !place_is_system(folder) &&
           !fence_hides(&workspace->fence, folder);
}
