#include "controller/files/find/facts.h"

#include "base/files.h"
#include "base/path.h"

#include <errno.h>
#include <fcntl.h>

enum {
    LINKS_MAX = 40 /* as in Linux */
};

struct stamp stamp_of(const struct stat *info)
{
    return (struct stamp){ info->st_dev, info->st_ino, (uint64_t)info->st_size,
                           file_time_ns(info->st_mtim), file_time_ns(info->st_ctim) };
}

struct fact *facts_place(struct file_facts *facts, const char *path, bool *ret_is_new)
{
    struct fact *fact;
    HASH_FIND_STR(facts->by_path, path, fact);
    *ret_is_new = !fact;
    if (fact)
        return fact;
    fact = arena_new(&facts->arena, struct fact, 1);
    fact->path = arena_strdup(&facts->arena, path);
    HASH_ADD_KEYPTR(hh, facts->by_path, fact->path, strlen(path), fact);
    return fact;
}

const struct fact *facts_get_own(struct file_facts *facts, const char *path)
{
    bool is_new;
    struct fact *fact = facts_place(facts, path, &is_new);
    if (!is_new)
        return fact;
    struct stat info;
    auto_free char *target = NULL;
    if (lstat(path, &info) < 0 ||
        (S_ISLNK(info.st_mode) && !(target = file_read_link(AT_FDCWD, path)))) {
        fact->error = errno;
        return fact;
    }
    fact->mode = info.st_mode;
    fact->stamp = stamp_of(&info);
    fact->target = target ? arena_strdup(&facts->arena, target) : NULL;
    return fact;
}

const struct fact *facts_get(struct file_facts *facts, const char *path)
{
    return facts->look.get ? facts->look.get(facts->look.context, path)
                           : facts_get_own(facts, path);
}

const struct fact *facts_get_child(struct file_facts *facts, const char *folder, const char *name)
{
    auto_free char *path = path_join(folder, name);
    return facts_get(facts, path);
}

/* Goes on from trail->end. */
static void follow(struct file_facts *facts, struct trail *trail, const char *path, bool ends_path,
                   unsigned *links)
{
    if (path[0] == '/')
        trail->end = facts_get(facts, "/");
    while (!trail->error && *(path += strspn(path, "/"))) {
        const struct fact *folder = trail->end;
        auto_free char *name = xstrndup(path, strcspn(path, "/"));
        path += strlen(name);
        if (!S_ISDIR(folder->mode)) {
            trail->error = ENOTDIR;
        } else if (string_is(name, "..")) {
            auto_free char *parent = path_parent(folder->path);
            trail->end = facts_get(facts, parent);
        } else if (!string_is(name, ".")) {
            const struct fact *fact = trail->end = facts_get_child(facts, folder->path, name);
            bool is_last = ends_path && !path[strspn(path, "/")];
            trail->error = fact->target && ++*links > LINKS_MAX ? ELOOP : fact->error;
            if (trail->error)
                return;
            array_push(&trail->steps, (struct trail_step){ fact, is_last });
            if (fact->target) {
                trail->end = folder;
                follow(facts, trail, fact->target, is_last, links);
            }
        }
    }
}

struct trail facts_follow(struct file_facts *facts, const char *path)
{
    struct trail trail = { .end = facts_get(facts, "/") };
    unsigned links = 0;
    follow(facts, &trail, path, true, &links);
    for (size_t i = 0; links && facts->look.may_lead && i < trail.steps.count; i++) {
        const struct fact *step = trail.steps.items[i].fact;
        if (step->target && !facts->look.may_lead(facts->look.context, step, trail.end)) {
            trail.steps.count = i;
            trail.end = step;
            trail.error = EACCES;
        }
    }
    return trail;
}

const struct fact *facts_resolve(struct file_facts *facts, const char *path)
{
    auto_trail struct trail trail = facts_follow(facts, path);
    return trail.error ? NULL : trail.end;
}

size_t facts_count(const struct file_facts *facts)
{
    return HASH_COUNT(facts->by_path);
}

void facts_clear(struct file_facts *facts)
{
    HASH_CLEAR(hh, facts->by_path);
    arena_clear(&facts->arena);
}

void trail_clear(struct trail *trail)
{
    free(trail->steps.items);
}
