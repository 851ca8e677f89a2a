#include "agent/devices/sysfs.h"

#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

char *sysfs_read(const char *folder, const char *name)
{
    auto_free char *path = xformat("%s%s", folder, name);
    return file_read_line(AT_FDCWD, path);
}

static int compare_names(const void *a, const void *b)
{
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

void sysfs_list(const char *folder, const char *name, struct strings *names)
{
    auto_free char *path = xformat("%s%s", folder, name);
    (void)folder_list(AT_FDCWD, path, names);
    if (names->count)
        qsort(names->items, names->count, sizeof *names->items, compare_names);
}

bool sysfs_has(const char *folder, const char *name)
{
    auto_free char *path = xformat("%s%s", folder, name);
    return access(path, F_OK) == 0;
}

bool sysfs_is_bound_to(const char *folder, const char *driver)
{
    auto_free char *link = path_join(folder, "driver"), *target = file_read_link(AT_FDCWD, link);
    return target && string_is(path_name(target), driver);
}

char *sysfs_labelled(const char *text, const char *label)
{
    for (const char *line = text; line && *line; line += strspn(line, "\n")) {
        size_t size = strcspn(line, "\n");
        if (string_after(line, label)) {
            auto_free char *rest = xstrndup(line + strlen(label), size - strlen(label));
            return xstrdup(string_trim(rest));
        }
        line += size;
    }
    return NULL;
}

int64_t sysfs_number(const char *text, const char *label)
{
    auto_free char *value = sysfs_labelled(text, label);
    return value ? strtoll(value, NULL, 10) : -1;
}

long sysfs_add_render_node(const struct pci_device *pci, struct device *device)
{
    auto_strings struct strings names = { 0 };
    sysfs_list(pci->folder, "/drm", &names);
    array_each(name, &names) {
        const char *minor = string_after(*name, "renderD");
        if (minor) {
            strings_format(&device->nodes, "%s/dev/dri/%s", pci->root, *name);
            return strtol(minor, NULL, 10);
        }
    }
    device->fault = xstrdup("no working kernel driver has it; see the kernel log");
    return -1;
}
