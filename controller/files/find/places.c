#include "controller/files/find/places.h"

#include "base/path.h"
#include "base/strings.h"

#include <fnmatch.h>

bool place_is_kernels(const char *path)
{
    static const char *const folders[] = { "/proc", "/sys", "/dev", NULL };
    return path_below_any(path, folders);
}

bool place_is_system(const char *path)
{
    static const char *const folders[] = { "/usr",   "/bin",    "/sbin", "/lib", "/lib32",
                                           "/lib64", "/libx32", "/etc",  NULL };
    static const char *const exceptions[] = { "/usr/local", "/usr/src", NULL };
    return path_below_any(path, folders) && !path_below_any(path, exceptions);
}

bool place_is_for_installing(const char *path)
{
    return place_is_system(path) || path_below_any(path, (const char *[]){ "/opt", "/usr", NULL });
}

bool place_is_wide(const char *path, const char *home)
{
    static const char *const folders[] = { "/",
                                           "/tmp",
                                           "/var",
                                           "/var/tmp",
                                           "/var/lib",
                                           "/run",
                                           "/run/user",
                                           "/run/user/*",
                                           "/opt",
                                           "/home",
                                           "/home/*",
                                           "/home/*/.local",
                                           "/root",
                                           "/root/.local",
                                           "/usr/src",
                                           "/usr/local",
                                           "/usr/local/bin",
                                           "/usr/local/sbin",
                                           "/usr/local/lib",
                                           "/usr/local/lib64",
                                           "/usr/local/lib/*-linux-gnu",
                                           "/usr/local/libexec",
                                           "/usr/local/share",
                                           "/usr/local/etc",
                                           "/usr/local/include" };
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        if (fnmatch(folders[i], path, FNM_PATHNAME) == 0)
            return true;
    return home && (path_below(home, path) || string_is(path_below(path, home), ".local"));
}

bool place_is_common_store(const char *path, const char *home)
{
    static const char *const names[] = { ".cache", ".config", ".local/share", ".local/state",
                                         NULL };
    const char *rest = home ? path_below(path, home) : NULL;
    return rest && string_among(rest, names);
}
