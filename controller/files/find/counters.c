#include "controller/files/find/counters.h"

#include "base/path.h"

#include <fnmatch.h>

bool counters_is_file(const char *path)
{
    /* %m becomes a 64-bit signature in decimal, an underscore and the number of a file in a pool.
     */
    return string_ends_with(path, ".gcda") ||
           (string_ends_with(path, ".profraw") &&
            fnmatch("*[0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9]_[0-9]*",
                    path_name(path), 0) == 0);
}

bool counters_are_wanted(const struct strings *words)
{
    static const char *const readers[] = { "gcov",       "gcov-[0-9]*",    "gcov-dump*",
                                           "gcov-tool*", "gcovr",          "lcov",
                                           "llvm-cov*",  "llvm-profdata*", "*[*].profraw",
                                           NULL };
    auto_strings struct strings parts = { 0 };
    array_each(word, words)
        strings_split(&parts, *word, " \t\n;&|()<>'\"");
    array_each(part, &parts)
        if (counters_is_file(*part) ||
            (!strchr(*part, '=') && string_matches_any(path_name(*part), readers)))
            return true;
    return false;
}
