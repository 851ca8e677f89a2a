#include "base/pattern.h"

#include "base/buffer.h"
#include "base/loop.h"

#include <glob.h>

void pattern_find(const char *folder, const char *pattern, struct strings *paths)
{
    loop_expect_off("finding files by a pattern");
    auto_buffer struct buffer whole = { 0 };
    for (const char *at = folder; *at; at++)
        buffer_format(&whole, "%s%c", strchr("\\*?[{},", *at) ? "\\" : "", *at);
    buffer_format(&whole, "/%s", pattern);
    glob_t found = { 0 };
    if (glob(buffer_text(&whole), GLOB_BRACE, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc; i++)
            strings_add(paths, found.gl_pathv[i]);
    globfree(&found);
}
