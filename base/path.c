#include "base/path.h"

#include "base/strings.h"

#include <limits.h>

char *path_join(const char *folder, const char *path)
{
    if (path[0] == '/' || !folder[0])
        return xstrdup(path);
    while (string_after(path, "./"))
        path += 1 + strspn(path + 1, "/");
    if (!path[0] || string_is(path, "."))
        return xstrdup(folder);
    char *joined = xrealloc(NULL, strlen(folder) + strlen(path) + 2), *end = stpcpy(joined, folder);
    if (end[-1] != '/')
        *end++ = '/';
    stpcpy(end, path);
    return joined;
}

char *path_parent(const char *path)
{
    const char *slash = strrchr(path, '/');
    if (!slash)
        return xstrdup(".");
    return xstrndup(path, slash == path ? 1 : (size_t)(slash - path));
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *path_below(const char *path, const char *folder)
{
    const char *rest = string_after(path, folder);
    if (!rest || !*rest || string_ends_with(folder, "/"))
        return rest;
    return *rest == '/' ? rest + 1 : NULL;
}

bool path_below_any(const char *path, const char *const *folders)
{
    while (*folders && !path_below(path, *folders))
        folders++;
    return *folders != NULL;
}

static bool is_component(const char *name, size_t size)
{
    return size > 0 && size <= NAME_MAX && !(size <= 2 && name[0] == '.' && name[size - 1] == '.');
}

bool path_is_clean(const char *path)
{
    if (path[0] != '/' || strlen(path) >= PATH_MAX)
        return false;
    if (!path[1])
        return true;
    while (*path++) {
        size_t size = strcspn(path, "/");
        if (!is_component(path, size))
            return false;
        path += size;
    }
    return true;
}

bool path_is_name(const char *name)
{
    return !strchr(name, '/') && is_component(name, strlen(name));
}

const char *path_from_root(const char *path)
{
    return path[1] ? path + 1 : ".";
}
