#include "base/ini.h"

#include "base/lines.h"
#include "base/strings.h"

#include <stdlib.h>

struct ini_reader {
    const struct ini_section *sections, *current;
    char *title;
    void *context;
};

static int open_section(struct ini_reader *reader, char *line, struct error *err)
{
    char *end = strchr(line, ']');
    if (!end || !strchr("#;", *string_trim(end + 1)))
        return error_set(err, 0, "a section's line must end with ]");
    *end = 0;
    char *title = string_trim(line + 1);
    const char *name = strsep(&title, " \t");
    free(reader->title);
    reader->title = xstrdup(title ? string_trim(title) : "");

    struct suggestion suggestion = { .typed = name };
    for (const struct ini_section *known = reader->sections; known->name; known++) {
        suggestion_offer(&suggestion, known->name);
        if (strcasecmp(name, known->name) != 0)
            continue;
        if (known->titled != (reader->title[0] != 0))
            return error_set(err, 0, "write this section as [%s%s]", known->name,
                             known->titled ? " NAME" : "");
        reader->current = known;
        return 0;
    }
    return error_set(err, 0, "unknown section [%.200s]; did you mean [%s]?", name, suggestion.best);
}

static int read_line(void *context, char *text, unsigned number, struct error *err)
{
    struct ini_reader *reader = context;
    struct ini_line line = { .number = number };
    if (text[0] == '#' || text[0] == ';')
        return 0;
    /* Text that is pasted from a web page often has no-break spaces. One in the middle of a value
     * is let through, since it may be part of a path. */
    const char *odd_space = strstr(text, "\xc2\xa0");
    size_t key_size = strcspn(text, "=");
    if (odd_space && (!text[key_size] || odd_space <= text + key_size ||
                      strchr(" \t,=", odd_space[-1]) || !odd_space[2]))
        return error_set(err, 0, "this line has a no-break space; replace it with a plain one");
    if (text[0] == '[') {
        if (open_section(reader, text, err) < 0)
            return -1;
    } else {
        char *equals = strchr(text, '=');
        if (!equals || equals == text)
            return error_set(err, 0, "expected NAME = VALUE or [section], not '%.200s'", text);
        *equals = 0;
        line.key = string_trim(text);
        line.value = string_trim(equals + 1);
        if (!reader->current)
            return error_set(err, 0, "%.200s stands before any section; put [%s] above it",
                             line.key, reader->sections[0].name);
    }
    line.section = reader->current->name;
    line.title = reader->title;
    return reader->current->handle(reader->context, &line, err);
}

int ini_read(const char *path, const struct ini_section *sections, void *context, struct error *err)
{
    struct ini_reader reader = { .sections = sections, .context = context };
    int result = lines_each(path, read_line, &reader, err);
    free(reader.title);
    return result;
}

int ini_check_variable(const char *name, const char *value, struct error *err)
{
    if (strpbrk(name, " \t"))
        return error_set(err, 0, "'%.200s' cannot be a variable's name", name);
    const char *closing = *value == '"' || *value == '\'' ? strchr(value + 1, *value) : NULL;
    if (closing && !closing[1])
        return error_set(err, 0,
                         "the quotes would be part of the value of %.200s; leave them out\n"
                         "a value keeps its blanks, and any ; # or =",
                         name);
    return 0;
}
