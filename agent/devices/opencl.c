#include "agent/devices/opencl.h"

#include "agent/devices/probe.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "base/pattern.h"

#include <fcntl.h>
#include <stdlib.h>

void opencl_list_drivers(const struct environment *variables, struct strings *libraries,
                         struct strings *read)
{
    const char *named = environment_get(variables, "OCL_ICD_FILENAMES"),
               *place = environment_get(variables, "OCL_ICD_VENDORS");
    strings_split(libraries, named ? named : "", ":");
    place = place && *place ? place : "/etc/OpenCL/vendors";
    auto_strings struct strings files = { 0 };
    /* ocl-icd also takes one manifest, or a library. */
    if (string_ends_with(place, ".icd"))
        strings_add(&files, place);
    else if (strstr(path_name(place), ".so"))
        strings_add(libraries, place);
    else
        pattern_find(place, "*.icd", &files);
    array_each(path, &files) {
        auto_free char *library = file_read_line(AT_FDCWD, *path);
        if (library)
            strings_add(libraries, library);
    }
    if (read) {
        strings_add(read, place);
        strings_add_all(read, &files);
    }
}

static struct digest_hex stamp_drivers(const struct strings *paths)
{
    struct hasher hasher;
    hasher_start(&hasher);
    array_each(path, paths) {
        struct stat info = { 0 };
        if (stat(*path, &info) == 0)
            hasher_add_field(&hasher, *path);
        hasher_add(&hasher, &info.st_ctim, sizeof info.st_ctim);
    }
    struct digest digest = hasher_finish(&hasher);
    return digest_to_hex(&digest);
}

static bool ask_driver(const char *state_dir, const struct environment *runner,
                       struct strings *lines)
{
    auto_strings struct strings variables = { 0 };
    array_each(variable, &runner->variables)
        strings_format(&variables, "%s=%s", text_of((*variable)->name),
                       text_of((*variable)->value));
    if (!environment_get(runner, "HOME"))
        strings_format(&variables, "HOME=%s", state_dir); /* PoCL needs a place for its cache */
    auto_close int fd = probe_start(PROBE_OPENCL, &variables);
    return probe_read_answer(fd, lines);
}

void cpu_driver_find(const char *state_dir, const struct environment *runner,
                     const struct strings *libraries, struct cpu_driver *ret)
{
    *ret = (struct cpu_driver){ 0 };
    auto_strings struct strings lines = { 0 };
    if (!libraries->count)
        return;

    /* The file holds the stamp, the name and the version, one to a line. */
    struct digest_hex stamp = stamp_drivers(libraries);
    auto_free char *path = path_join(state_dir, "opencl-driver"),
                   *kept = file_read_line(AT_FDCWD, path);
    bool is_kept = kept && string_after(kept, stamp.text);
    strings_split(&lines, is_kept ? kept : stamp.text, "\n");
    if (!is_kept && ask_driver(state_dir, runner, &lines)) {
        auto_free char *text = strings_join(&lines, "\n");
        (void)file_replace(path, text, strlen(text), 0600);
    }
    if (lines.count == 3)
        *ret = (struct cpu_driver){ xstrdup(lines.items[1]), xstrdup(lines.items[2]) };
}

void cpu_driver_clear(struct cpu_driver *driver)
{
    free(driver->name);
    free(driver->version);
    *driver = (struct cpu_driver){ 0 };
}
