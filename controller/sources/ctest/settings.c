/* What CMake has set: for a whole build tree in its files, and for one test in its properties. */
#include "base/files.h"
#include "base/path.h"
#include "controller/sources/ctest/ctest.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define SETTINGS_MAX_BYTES (16UL * 1024 * 1024)

/* ctest reads the first of two files that exists. */
static char *choose_file(const char *folder, const char *first, const char *second)
{
    auto_free char *path = path_join(folder, first);
    return path_join(folder, access(path, F_OK) == 0 ? first : second);
}

char *ctest_custom_file(const char *folder)
{
    return choose_file(folder, "CTestCustom.cmake", "CTestCustom.ctest");
}

/* What follows `key` in the file, up to the end of the line, or NULL. */
static char *find_setting(const char *path, const char *key)
{
    auto_buffer struct buffer text = { 0 };
    buffer_add_text(&text, "\n");
    (void)file_read(AT_FDCWD, path, SETTINGS_MAX_BYTES, &text);
    const char *at = strstr(buffer_text(&text), key);
    return at ? xstrndup(at + strlen(key), strcspn(at + strlen(key), "\n")) : NULL;
}

double ctest_read_settings(struct catalog *catalog, const char *folder)
{
    auto_free char *settings =
        choose_file(folder, "CTestConfiguration.ini", "DartConfiguration.tcl");
    auto_free char *custom = ctest_custom_file(folder);
    auto_free char *timeout = find_setting(settings, "\nTimeOut:");

    static const char *const hooks[] = { "CTEST_CUSTOM_PRE_TEST", "CTEST_CUSTOM_POST_TEST" };
    for (size_t i = 0; i < COUNT_OF(hooks); i++) {
        auto_free char *hook = find_setting(custom, hooks[i]);
        if (hook)
            strings_format(&catalog->warnings,
                           "%s is not honoured\nrun its command yourself, or make it a fixture",
                           hooks[i]);
    }
    return timeout ? strtod(timeout, NULL) : 0;
}

void ctest_property_list(json_t *properties, const char *name, struct strings *out)
{
    size_t i;
    json_t *item, *list = json_object_get(properties, name);
    json_array_foreach(list, i, item)
        if (json_is_string(item))
            strings_add(out, json_string_value(item));
}
