#include "agent/devices/opencl.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "base/pattern.h"
#include "base/process.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    PROBE_TIMEOUT_MS = 10000
};

extern const char opencl_probe_start[], opencl_probe_end[];
__asm__(".pushsection .rodata\n"
        "opencl_probe_start: .incbin \"" PROBE_PATH "\"\n"
        "opencl_probe_end:\n"
        ".popsection");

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

static int ask_driver(const char *state_dir, const struct environment *runner,
                      struct buffer *answer)
{
    auto_close int probe_fd = fd_from_memory("opencl-probe", opencl_probe_start,
                                             (size_t)(opencl_probe_end - opencl_probe_start));
    auto_strings struct strings command = { 0 };
    strings_split(&command, "/usr/bin/env -i", " ");
    strings_format(&command, "HOME=%s", state_dir); /* PoCL needs a place for its cache */
    array_each(variable, &runner->variables)
        strings_format(&command, "%s=%s", text_of((*variable)->name), text_of((*variable)->value));
    strings_format(&command, "/proc/%d/fd/%d", getpid(), probe_fd);
    struct error ignored;
    return process_capture(strings_list(&command), PROBE_TIMEOUT_MS, answer, &ignored);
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
    auto_buffer struct buffer answer = { 0 };
    if (kept && string_after(kept, stamp.text)) {
        buffer_add_text(&answer, kept);
    } else {
        buffer_format(&answer, "%s\n", stamp.text);
        if (ask_driver(state_dir, runner, &answer) == 0)
            (void)file_replace(path, answer.data, answer.size, 0600);
    }
    strings_split(&lines, answer.data, "\n");
    if (lines.count == 3)
        *ret = (struct cpu_driver){ xstrdup(lines.items[1]), xstrdup(lines.items[2]) };
}

void cpu_driver_clear(struct cpu_driver *driver)
{
    free(driver->name);
    free(driver->version);
    *driver = (struct cpu_driver){ 0 };
}
