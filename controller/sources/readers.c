/* What the readers of several kinds of source share. */
#include "controller/sources/readers.h"

#include "base/path.h"
#include "controller/model/wrappers.h"

#include <stdlib.h>
#include <sys/stat.h>

#define TIMEOUT_MAX_S 1e9

static void find_program(char **word, const char *folder, const char *cwd)
{
    char *name = *word;
    bool bare = !strchr(name, '/');
    if (*name == '/' || (!bare && string_is(folder, cwd)))
        return;
    auto_free char *here = path_join(folder, name), *there = path_join(cwd, name);
    struct stat info;
    bool found = stat(here, &info) == 0 && S_ISREG(info.st_mode) && (info.st_mode & 0111);
    if (!found && (bare || stat(there, &info) == 0))
        return;
    *word = string_is(folder, cwd) ? xformat("./%s", name) : xstrdup(here);
    free(name);
}

void command_find_program(struct strings *words, const char *folder, const char *cwd)
{
    auto_unwrapped struct unwrapped command;
    wrappers_remove(strings_list(words), &command);
    /* `env -C` names a folder of its own to start at. */
    if (command.folder)
        return;
    array_each(place, &command.programs)
        array_each(word, words)
            if (*word == command.words.items[*place]) {
                find_program(word, folder, cwd);
                break;
            }
}

const char *source_keep_folder(struct catalog *catalog, const char *base, const char *path)
{
    auto_free char *joined = path_join(base, path), *real = realpath(joined, NULL);
    return arena_strdup(&catalog->arena, real ? real : joined);
}

struct test_links *source_links_of(struct catalog *catalog, struct test *test)
{
    if (!test->links)
        test->links = arena_new(&catalog->arena, struct test_links, 1);
    return test->links;
}

uint64_t source_timeout_ms(double seconds)
{
    return seconds > 0 ? (uint64_t)(SMALLER(seconds, TIMEOUT_MAX_S) * 1000 + 0.999) : 0;
}
