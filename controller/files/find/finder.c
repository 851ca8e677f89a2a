#include "controller/files/find/finder.h"

#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>

#define CMAKE_SOURCE_KEY "\nCMAKE_HOME_DIRECTORY:INTERNAL="
enum {
    CMAKE_CACHE_MAX_BYTES = 64 * 1024 * 1024,
    SEARCHED_MAX = 256
};

const char *finder_cmake_source(struct finder *finder, const char *build)
{
    if (string_is(finder->cmake_build, build))
        return finder->cmake_source;
    auto_free char *path = path_join(build, "CMakeCache.txt");
    auto_buffer struct buffer text = { 0 };
    (void)file_read(AT_FDCWD, path, CMAKE_CACHE_MAX_BYTES, &text);
    const char *line = strstr(buffer_text(&text), CMAKE_SOURCE_KEY "/");
    const char *value = line ? line + strlen(CMAKE_SOURCE_KEY) : NULL;
    free(finder->cmake_build);
    free(finder->cmake_source);
    finder->cmake_build = xstrdup(build);
    return finder->cmake_source = value ? xstrndup(value, strcspn(value, "\r\n")) : NULL;
}

bool finder_begin_search(struct finder *finder, const char *folder)
{
    if (strings_contain(&finder->searched, folder))
        return false;
    if (finder->searched.count < SEARCHED_MAX)
        strings_add(&finder->searched, folder);
    return true;
}

void finder_clear(struct finder *finder)
{
    facts_clear(&finder->facts);
    loader_clear(&finder->loader);
    strings_clear(&finder->searched);
    free(finder->cmake_build);
    free(finder->cmake_source);
    *finder = (struct finder){ .workspace = finder->workspace };
}
