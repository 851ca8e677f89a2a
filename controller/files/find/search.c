#include "controller/files/find/search.h"

#include "base/arch.h"
#include "base/files.h"
#include "base/path.h"

#include <ctype.h>
#include <fcntl.h>
#include <unistd.h>

/* What follows "$NAME" or "${NAME}", or NULL. "$NAMES" is no token. */
static const char *after_token(const char *text, const char *name)
{
    bool braced = text[1] == '{';
    const char *rest = string_after(text + 1 + braced, name);
    if (!rest || (braced ? *rest != '}' : isalnum((unsigned char)*rest) || *rest == '_'))
        return NULL;
    return rest + braced;
}

char *search_expand(const struct mentions *mentions, const char *text, const char *origin)
{
    const char *const tokens[][2] = {
        { "ORIGIN", origin },
        { "PLATFORM", ARCH_NAME },
        { "LIB", access("/lib/" ARCH_TRIPLET, F_OK) ? "lib64" : "lib/" ARCH_TRIPLET }
    };
    auto_buffer struct buffer expanded = { 0 };
    while (*text) {
        const char *rest = NULL;
        for (size_t i = 0; *text == '$' && !rest && i < COUNT_OF(tokens); i++)
            if ((rest = after_token(text, tokens[i][0])))
                buffer_add_text(&expanded, tokens[i][1]);
        buffer_add(&expanded, text, !rest);
        text = rest ? rest : text + 1;
    }
    return path_join(mentions->cwd, buffer_text(&expanded));
}

/* An empty element is the working folder, but an empty list is no folder. */
static void add_folders(const struct mentions *mentions, struct library_search *search,
                        const char *list, const char *origin, bool is_run_path)
{
    for (bool more = list && *list; more; list++) {
        auto_free char *element = xstrndup(list, strcspn(list, is_run_path ? ":" : ":;")),
                       *folder = search_expand(mentions, element, origin);
        strings_add(&search->folders, folder);
        if (is_run_path && element[0] == '/')
            strings_add(&search->absolute, folder);
        list += strlen(element);
        more = *list;
    }
}

void search_open(const struct mentions *mentions, const struct loaded_object *object,
                 struct library_search *search)
{
    const char *runpath = object->elf->runpath, *program_origin = NULL;
    for (const struct loaded_object *up = object; up; up = up->loader) {
        if (!runpath && !up->elf->runpath)
            add_folders(mentions, search, up->elf->rpath, up->origin, true);
        program_origin = up->origin;
    }
    search->rpath_count = search->folders.count;
    add_folders(mentions, search, mentions->library_path, program_origin, false);
    add_folders(mentions, search, runpath, object->origin, true);
}

void search_clear(struct library_search *search)
{
    strings_clear(&search->folders);
    strings_clear(&search->absolute);
}

static void add_build(struct finder *finder, const char *folder, const char *name,
                      struct strings *paths)
{
    auto_free char *path = loader_search(&finder->loader, name, (const char *[]){ folder, NULL });
    if (path)
        strings_add(paths, path);
}

void search_builds(struct finder *finder, const char *folder, const char *name,
                   struct strings *paths)
{
    add_build(finder, folder, name, paths);
    auto_free char *parent = path_join(folder, "glibc-hwcaps");
    auto_strings struct strings levels = { 0 };
    const struct fact *real = facts_resolve(&finder->facts, parent);
    if (real)
        (void)folder_list(AT_FDCWD, fact_source(real), &levels);
    array_each(level, &levels) {
        auto_free char *subfolder = path_join(parent, *level);
        add_build(finder, subfolder, name, paths);
    }
}

char *search_run(struct finder *finder, const struct library_search *search, const char *name,
                 size_t *ret_place)
{
    for (*ret_place = 0; *ret_place < search->folders.count; ++*ret_place) {
        auto_strings struct strings builds = { 0 };
        search_builds(finder, search->folders.items[*ret_place], name, &builds);
        if (builds.count)
            return xstrdup(builds.items[0]);
    }
    return loader_search_system(&finder->loader, name);
}

char *search_by_name(struct finder *finder, const struct mentions *mentions, const char *name,
                     bool *ret_is_in_cache)
{
    __attribute__((cleanup(search_clear))) struct library_search search = { 0 };
    add_folders(mentions, &search, mentions->library_path, mentions->cwd, false);
    size_t place;
    char *path = search_run(finder, &search, name, &place);
    *ret_is_in_cache = place == search.folders.count;
    return path;
}
