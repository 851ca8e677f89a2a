#include "controller/files/find/workspace.h"

#include "base/log.h"
#include "controller/files/find/places.h"

#include <fcntl.h>
#include <pthread.h>

enum {
    SAID_MAX = 256,
    /* Limits that are seldom reached, as a thread starts only when all others are busy. */
    HASHERS_MAX = 32,
    READERS_MAX = 8
};

struct said_lines {
    pthread_mutex_t lock;
    struct strings lines;
};

int workspace_check_named(const struct workspace *workspace, struct file_facts *facts,
                          const char *what, const char *path, struct error *err)
{
    auto_trail struct trail trail = facts_follow(facts, path);
    const struct fact *end = trail.end;
    if (trail.error)
        return error_set(err, trail.error, "%s %s", what, path);
    if (place_is_kernels(end->path) || (!S_ISREG(end->mode) && !S_ISDIR(end->mode)))
        return error_set(err, 0, "%s %s: only ordinary files and folders can be sent", what, path);
    if (fence_withholds(&workspace->fence, end->path) ||
        (S_ISREG(end->mode) && fence_is_identity(AT_FDCWD, fact_source(end), end->stamp.size)))
        return error_set(
            err, 0,
            "%s %s: it is hidden\n.git, .ssh, .env, rrun's own files and whatever "
            "--hide matches stay on this machine; --root .git lets a test read the history",
            what, path);
    return 0;
}

static int check_options(struct workspace *workspace, struct file_facts *facts, struct error *err)
{
    const struct file_settings *settings = &workspace->settings;
    array_each(path, &settings->send)
        if (workspace_check_named(workspace, facts, "--send", *path, err) < 0)
            return -1;
    array_each(path, &settings->roots) {
        if (workspace_check_named(workspace, facts, "--root", *path, err) < 0)
            return -1;
        const struct fact *root = facts_resolve(facts, *path);
        if (strings_contain(&workspace->fence.repositories, root->path))
            continue;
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
    const char *entered = getenv("PWD");
    if (entered && entered[0] == '/' && !string_is(entered, settings->cwd))
        workspace->entered_as = xstrdup(entered);
    workspace->digests = digests_new(settings->cache_dir, &workspace->is_closing);
    workspace->hashers = workers_new(HASHERS_MAX);
    workspace->readers = workers_new(READERS_MAX);
    workspace->writer = workers_new(1);
    workspace->said = xalloc(sizeof *workspace->said);
    pthread_mutex_init(&workspace->said->lock, NULL);
    __attribute__((cleanup(facts_clear))) struct file_facts facts = { 0 };
    if (fence_init(&workspace->fence, settings, err) == 0 &&
        check_options(workspace, &facts, err) == 0)
        return workspace;
    workspace_free(workspace);
    return NULL;
}

void workspace_close(struct workspace *workspace)
{
    workspace->is_closing = true;
    workers_finish(workspace->hashers);
    workers_finish(workspace->readers);
    workers_finish(workspace->writer);
}

void workspace_free(struct workspace *workspace)
{
    workers_free(workspace->hashers);
    workers_free(workspace->readers);
    workers_free(workspace->writer);
    digests_free(workspace->digests);
    fence_clear(&workspace->fence);
    strings_clear(&workspace->named_roots);
    free(workspace->entered_as);
    strings_clear(&workspace->said->lines);
    free(workspace->said);
    free(workspace);
}

void workspace_say_once(const struct workspace *workspace, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    auto_free char *line = xvformat(format, args);
    va_end(args);
    struct said_lines *said = workspace->said;
    pthread_mutex_lock(&said->lock);
    bool is_new = said->lines.count < SAID_MAX && !strings_contain(&said->lines, line);
    if (is_new)
        strings_add(&said->lines, line);
    pthread_mutex_unlock(&said->lock);
    if (is_new)
        say("%s", line);
}

bool workspace_may_share(const struct workspace *workspace, const char *folder)
{
    return !place_is_wide(folder, workspace->fence.home) && !place_is_system(folder) &&
           !fence_hides(&workspace->fence, folder);
}
