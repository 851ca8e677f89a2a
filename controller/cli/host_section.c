#include "controller/cli/host_section.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/lines.h"
#include "base/path.h"

#include <fcntl.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/file.h>
#include <unistd.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct config_text {
    char *path; /* free of links, since a config is often a link into a checkout of dotfiles */
    int lock_fd;
    struct buffer bytes;
};

static void config_text_clear(struct config_text *config)
{
    free(config->path);
    fd_close(&config->lock_fd);
    buffer_clear(&config->bytes);
}
#define auto_config_text __attribute__((cleanup(config_text_clear)))

static int config_text_read(const char *path, struct config_text *ret, struct error *err)
{
    if (!(ret->path = realpath(path, NULL)))
        ret->path = xstrdup(path);
    /* The folder is locked, as the file gets replaced. NFS cannot lock one. */
    auto_free char *folder = path_parent(ret->path);
    (void)folder_make_durably(folder, 0700);
    ret->lock_fd = folder_open(AT_FDCWD, folder);
    (void)flock(ret->lock_fd, LOCK_EX);
    if (file_read(AT_FDCWD, ret->path, LINES_FILE_MAX_BYTES, &ret->bytes) < 0 && errno != ENOENT)
        return error_set(err, errno, "cannot read %s", path);
    if (strlen(buffer_text(&ret->bytes)) < ret->bytes.size)
        return error_set(err, 0, "%s is UTF-16, which rrun does not write", path);
    return 0;
}

int host_section_add(const char *path, const char *name, const char *keys, struct error *err)
{
    auto_config_text struct config_text config = { .lock_fd = -1 };
    auto_free char *section = xformat("\n[host %s]\n%s", name, keys);
    if (config_text_read(path, &config, err) == 0) {
        auto_close int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
        if (fd >= 0 && fd_write_all(fd, section, strlen(section)) == 0 && file_sync_fd(fd) == 0 &&
            file_sync_name(path) == 0)
            return 0;
        error_format(err, errno, "cannot write to %s", path);
    }
    return error_hint(err, "add this to a config yourself:%s", section);
}

static bool opens_host(char *line, const char *name)
{
    line[strcspn(line, "]")] = 0;
    char *title = string_trim(line + 1);
    const char *kind = strsep(&title, " \t");
    return strcasecmp(kind, "host") == 0 && title && string_is(string_trim(title), name);
}

static bool sets_key(char *line, const char *key)
{
    line[strcspn(line, "=")] = 0;
    return strcasecmp(string_trim(line), key) == 0;
}

/* Without a key, it drops the section, and the blank line that host_section_add() put before it. */
static void rewrite(const char *text, const char *name, const char *key, const char *value,
                    struct buffer *out)
{
    bool is_inside = false;
    size_t blank_size = 0;
    for (const char *next; *text; text = next) {
        if ((next = string_after(text, BYTE_ORDER_MARK))) {
            buffer_add_text(out, BYTE_ORDER_MARK);
            blank_size = 0;
            continue;
        }
        const char *end = text + strcspn(text, "\r\n");
        next = end + (string_after(end, "\r\n") ? 2 : *end != 0);
        auto_free char *copy = xstrndup(text, (size_t)(end - text)),
                       *ending = xstrndup(end, (size_t)(next - end));
        char *line = string_trim(copy);
        bool is_header = *line == '[', is_setting = !is_header && !strchr("#;", *line);
        is_inside = is_header ? opens_host(line, name) : is_inside;
        bool drops =
            is_inside && (key ? is_setting && sets_key(line, key) : is_setting || is_header);
        if (!drops)
            buffer_add(out, text, (size_t)(next - text));
        else if (is_header)
            out->size -= blank_size;
        if (is_inside && is_header && key)
            buffer_format(out, "%s%s = %s%s", *ending ? "" : "\n", key, value, ending);
        blank_size = end == text ? strlen(ending) : 0;
    }
}

static int edit(const char *path, const char *name, const char *key, const char *value,
                struct error *err)
{
    auto_config_text struct config_text config = { .lock_fd = -1 };
    auto_buffer struct buffer text = { 0 };
    struct stat info;
    if (config_text_read(path, &config, err) < 0)
        return -1;
    rewrite(buffer_text(&config.bytes), name, key, value, &text);
    if (stat(config.path, &info) < 0 || access(config.path, W_OK) < 0 ||
        file_replace_durably(config.path, buffer_text(&text), text.size, info.st_mode & 07777) < 0)
        return error_set(err, errno, "cannot write to %s", path);
    (void)!chown(config.path, info.st_uid, info.st_gid);
    return 0;
}

int host_section_set(const char *path, const char *name, const char *key, const char *value,
                     struct error *err)
{
    return edit(path, name, key, value, err) < 0
               ? error_hint(err, "put '%s = %s' in its [host %s] yourself", key, value, name)
               : 0;
}

int host_section_remove(const char *path, const char *name, struct error *err)
{
    return edit(path, name, NULL, NULL, err) < 0
               ? error_hint(err, "take [host %s] out of it yourself", name)
               : 0;
}
