/* Lists: one command a line. */
#include "base/lines.h"
#include "base/words.h"
#include "controller/sources/readers.h"

#include <ctype.h>

struct list {
    struct catalog *catalog;
    const char *file, *folder;
};

static bool is_assignment(const char *word)
{
    size_t size = 0;
    while (isalnum((unsigned char)word[size]) || word[size] == '_')
        size++;
    return size && word[size] == '=' && !isdigit((unsigned char)word[0]);
}

static int read_line(void *context, char *line, unsigned number, struct error *err)
{
    struct list *list = context;
    auto_strings struct strings words = { 0 }, command = { 0 };
    size_t size;
    if (words_split(line, &words, &size, err) < 0)
        return -1;
    if (!words.count)
        return 0;
    size_t program = 0;
    while (program < words.count && is_assignment(words.items[program]))
        program++;
    if (program == words.count || !*words.items[program])
        return error_set(err, 0,
                         "the line names no program\na variable is set for one line: "
                         "NAME=VALUE PROGRAM");
    if (program)
        strings_add(&command, "env");
    strings_add_all(&command, &words);
    command_find_program(&command, list->folder, list->folder);

    line[size] = 0;
    struct test test = {
        .name = line,
        .argv = catalog_keep_list(list->catalog, &command),
        .cwd = list->folder,
        .file = list->file,
        .line = number,
    };
    return catalog_add(list->catalog, test, err);
}

int list_read(struct catalog *catalog, const char *path, struct error *err)
{
    struct list list = {
        .catalog = catalog,
        .file = arena_strdup(&catalog->arena, string_is(path, "-") ? "<stdin>" : path),
        .folder = catalog_folder_of(catalog, path),
    };
    return lines_each(path, read_line, &list, err);
}
