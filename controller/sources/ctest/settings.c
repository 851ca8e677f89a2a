/* What CMake has set: for a whole build tree in its files, and for one test in its properties. */
#include "base/files.h"
#include "base/path.h"
#include "controller/sources/ctest/ctest.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define SETTINGS_MAX_BYTES (16UL * 1024 * 1024)

enum {
    USUAL_GPU_SLOTS = 100 /* rapids-cmake's per cent */
};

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

/* CMake writes the variable of that name into the tree's first test file. */
char *ctest_resource_file(const char *folder)
{
    auto_free char *tests = path_join(folder, "CTestTestfile.cmake");
    auto_free char *quoted = find_setting(tests, "\nset(CTEST_RESOURCE_SPEC_FILE \"");
    char *end = quoted ? strrchr(quoted, '"') : NULL;
    if (!end || end == quoted)
        return NULL;
    *end = 0;
    return path_join(folder, quoted);
}

/* Gives 0 if the file lists no GPU. */
static uint64_t fewest_slots(json_t *resources)
{
    json_t *local = json_array_get(json_object_get(resources, "local"), 0), *gpu;
    json_t *gpus = json_object_get(local, json_object_get(local, "gpus") ? "gpus" : "gpu");
    uint64_t fewest = 0;
    size_t i;
    json_array_foreach(gpus, i, gpu) {
        json_t *given = json_object_get(gpu, "slots");
        double slots = given ? SMALLER(json_number_value(given), UINT32_MAX) : 1;
        if (slots >= 1 && (!fewest || (uint64_t)slots < fewest))
            fewest = (uint64_t)slots;
    }
    return fewest;
}

uint64_t ctest_read_gpu_slots(struct catalog *catalog, const char *folder)
{
    if (catalog->gpu_slots)
        return (uint64_t)catalog->gpu_slots;
    auto_free char *path = ctest_resource_file(folder);
    if (!path)
        return USUAL_GPU_SLOTS;
    auto_buffer struct buffer text = { 0 };
    json_error_t problem;
    bool is_read = file_read(AT_FDCWD, path, SETTINGS_MAX_BYTES, &text) == 0;
    const char *why = is_read ? "it lists no GPU with a slot" : strerror(errno),
               *after_mark = string_after(buffer_text(&text), "\xef\xbb\xbf");
    json_auto_t *resources = json_loads(after_mark ? after_mark : buffer_text(&text), 0, &problem);
    uint64_t slots = fewest_slots(resources);
    if (!slots)
        strings_format(&catalog->warnings,
                       "cannot use the resource file %s: %s\n%d slots make a device, unless "
                       "--gpu-slots says otherwise",
                       path, is_read && !resources ? problem.text : why, USUAL_GPU_SLOTS);
    return slots ? slots : USUAL_GPU_SLOTS;
}

void ctest_property_list(json_t *properties, const char *name, struct strings *out)
{
    size_t i;
    json_t *item, *list = json_object_get(properties, name);
    json_array_foreach(list, i, item)
        if (json_is_string(item))
            strings_add(out, json_string_value(item));
}
