#include "controller/images/handles.h"

#include "base/path.h"
#include "controller/images/layout.h"

static struct digest digest_of_text(const char *text)
{
    return digest_of(text, strlen(text));
}

char *handle_make(const char *cache_dir, const char *folder)
{
    struct digest key = digest_of_text(folder);
    auto_buffer struct buffer handle = { 0 }, known = { 0 };
    if (!store_read_note(cache_dir, &key, &handle) || !handle.size) {
        buffer_add_text(&handle, random_hex(32).text);
        store_write_note(cache_dir, &key, handle.data);
    }
    auto_free char *name = xformat("handle %s", handle.data);
    key = digest_of_text(name);
    if (!store_read_note(cache_dir, &key, &known) || !known.size)
        store_write_note(cache_dir, &key, folder);
    return xstrdup(handle.data);
}

char *handle_find(const char *cache_dir, const char *handle, struct stored *ret_stored)
{
    auto_free char *name = xformat("handle %s", handle);
    struct digest key = digest_of_text(name);
    auto_buffer struct buffer folder = { 0 };
    if (!store_read_note(cache_dir, &key, &folder) || !path_is_clean(buffer_text(&folder)))
        return NULL;
    auto_free char *root = xformat("sha256:%s", path_name(folder.data));
    if (digest_parse(root, &key))
        (void)store_find(cache_dir, &key, ret_stored);
    return xstrdup(folder.data);
}
