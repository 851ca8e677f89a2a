#include "sandbox/view/accounts.h"

#include "base/files.h"
#include "base/path.h"
#include "sandbox/view/mounts.h"
#include "sandbox/view/template.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#define UNKNOWN_NAME "rrun"

enum {
    TABLE_MAX_BYTES = 64 * 1024 * 1024
};

/* Both files have lines of the form "NAME:PASSWORD:ID:...". Gives the name that the id had, and
 * leaves its line out of `rest`. */
static char *take_out(char *table, unsigned id, struct buffer *rest)
{
    auto_free char *id_field = xformat(":%u:", id);
    char *name = NULL;
    for (char *line; (line = strsep(&table, "\n"));) {
        const char *first = strchr(line, ':'), *second = first ? strchr(first + 1, ':') : NULL;
        if (!name && second && string_after(second, id_field))
            name = xstrndup(line, (size_t)(first - line));
        else if (*line)
            buffer_format(rest, "%s\n", line);
    }
    return name;
}

void accounts_name_test_user(struct sandbox_config *config)
{
    auto_buffer struct buffer table = { 0 }, rest = { 0 };
    (void)file_read(AT_FDCWD, "/etc/passwd", TABLE_MAX_BYTES, &table);
    auto_free char *name = take_out(table.data, config->uid, &rest);
    snprintf(config->user_name, sizeof config->user_name, "%s", name ? name : UNKNOWN_NAME);
}

static bool cover(const char *path, unsigned id, const char *more_fields, bool replaces)
{
    auto_buffer struct buffer old = { 0 }, rest = { 0 };
    if (file_read(AT_FDCWD, path, TABLE_MAX_BYTES, &old) < 0)
        return false;
    auto_free char *name = take_out(old.data, id, &rest);
    if (name && !replaces)
        return false;
    auto_free char *table =
        xformat("%s:x:%u:%s\n%s", name ? name : UNKNOWN_NAME, id, more_fields, buffer_text(&rest));
    auto_free char *copy = path_join(TEMPLATE_COVERS, path_name(path));
    return file_replace(copy, table, strlen(table), 0644) == 0 && mount_cover(copy, path);
}

void accounts_cover_files(const struct sandbox_config *config, struct strings *covers)
{
    auto_free char *fields = xformat("%u::" SANDBOX_HOME ":/bin/sh", config->gid);
    if (cover("/etc/passwd", config->uid, fields, true))
        strings_add(covers, "/etc/passwd");
    if (cover("/etc/group", config->gid, "", false))
        strings_add(covers, "/etc/group");
}
