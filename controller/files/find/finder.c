#include "controller/files/find/finder.h"

#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>

enum {
    CMAKE_CACHE_MAX_BYTES = 64 * 1024 * 1024,
    SEARCHED_MAX = 256
};

struct layer_facts {
    const struct file_layer *layer;
    struct file_facts facts;
    struct layer_facts *next;
};

struct build_tree {
    char *folder;
    struct cmake_paths paths;
    struct build_tree *next;
};

struct file_facts *finder_facts_of(struct finder *finder, const struct file_layer *layer)
{
    struct layer_facts **slot = &finder->layer_facts;
    while (*slot && (*slot)->layer != layer)
        slot = &(*slot)->next;
    if (!*slot) {
        *slot = xalloc(sizeof **slot);
        (*slot)->layer = layer;
    }
    return &(*slot)->facts;
}

static char *path_after(const char *text, const char *key)
{
    const char *line = strstr(text, key), *value = line ? line + strlen(key) : "";
    return value[0] == '/' ? xstrndup(value, strcspn(value, "\r\n")) : NULL;
}

const struct cmake_paths *finder_read_cmake(struct finder *finder, const char *build)
{
    struct build_tree **slot = &finder->build_trees;
    while (*slot && !string_is((*slot)->folder, build))
        slot = &(*slot)->next;
    if (*slot)
        return &(*slot)->paths;
    auto_free char *path = path_join(build, "CMakeCache.txt");
    auto_buffer struct buffer text = { 0 };
    (void)file_read(AT_FDCWD, path, CMAKE_CACHE_MAX_BYTES, &text);
    struct build_tree *tree = *slot = xalloc(sizeof *tree);
    tree->folder = xstrdup(build);
    tree->paths.source = path_after(buffer_text(&text), "\nCMAKE_HOME_DIRECTORY:INTERNAL=");
    tree->paths.build = path_after(buffer_text(&text), "\nCMAKE_CACHEFILE_DIR:INTERNAL=");
    return &tree->paths;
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
    for (struct layer_facts *known; (known = finder->layer_facts); free(known)) {
        finder->layer_facts = known->next;
        facts_clear(&known->facts);
    }
    loader_clear(&finder->loader);
    strings_clear(&finder->searched);
    for (struct build_tree *tree; (tree = finder->build_trees); free(tree)) {
        finder->build_trees = tree->next;
        free(tree->folder);
        free(tree->paths.source);
        free(tree->paths.build);
    }
    *finder = (struct finder){ .workspace = finder->workspace };
}
