#include "controller/files/find/counters.h"

#include "base/files.h"
#include "base/path.h"
#include "base/script.h"

#include <fcntl.h>
#include <fnmatch.h>

#define SEPARATORS " \t\r\n;&|()[],<>'\"`"

enum {
    SCRIPT_MAX_BYTES = 256 * 1024
};

bool counters_is_file(const char *path)
{
    /* %m becomes a 64-bit signature in decimal, an underscore and the number of a file in a pool.
     */
    return string_ends_with(path, ".gcda") ||
           (string_ends_with(path, ".profraw") &&
            fnmatch("*[0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9]_[0-9]*",
                    path_name(path), 0) == 0);
}

static void add_script(struct strings *parts, const char *path, bool is_program)
{
    struct script_line line;
    struct stat info;
    auto_buffer struct buffer text = { 0 };
    if ((string_matches_any(path, (const char *[]){ "*.sh", "*.py", NULL }) ||
         (is_program && strchr(path, '/') && script_read(AT_FDCWD, path, &line))) &&
        stat(path, &info) == 0 && S_ISREG(info.st_mode) &&
        file_read(AT_FDCWD, path, SCRIPT_MAX_BYTES, &text) == 0)
        strings_split(parts, text.data, SEPARATORS);
}

bool counters_are_wanted(const struct strings *words)
{
    /* A build tool's target may be any of the others. */
    static const char *const readers[] = { "gcov",       "gcov-[0-9]*",    "gcov-dump*",
                                           "gcov-tool*", "gcovr",          "lcov",
                                           "llvm-cov*",  "llvm-profdata*", "*[*].profraw",
                                           "make",       "ninja",          NULL };
    auto_strings struct strings parts = { 0 };
    array_each(word, words)
        strings_split(&parts, *word, SEPARATORS);
    for (size_t i = 0, count = parts.count; i < count; i++)
        add_script(&parts, parts.items[i], i == 0);
    array_each(part, &parts)
        if (counters_is_file(*part) ||
            (!strchr(*part, '=') && string_matches_any(path_name(*part), readers)))
            return true;
    return false;
}
