#include "base/words.h"

static int refuse_shell_syntax(char character, struct error *err)
{
    return error_set(err, 0,
                     "'%c' needs a shell, and commands are run without one\n"
                     "put it in single quotes, or write the line as sh -c '...'",
                     character);
}

/* `*cursor` is at an opening quote, and ends after the closing one. */
static int read_quoted(const char **cursor, struct buffer *word, struct error *err)
{
    const char *at = *cursor;
    char quote = *at++;
    for (; *at != quote; at++) {
        if (!*at)
            return error_set(err, 0, "the quote %c is not closed", quote);
        if (quote == '"' && *at == '\\' && at[1] && strchr("\"\\$`", at[1]))
            at++;
        else if (quote == '"' && (*at == '`' || (*at == '$' && at[1] != '"')))
            return refuse_shell_syntax(*at, err);
        buffer_add(word, at, 1);
    }
    *cursor = at + 1;
    return 0;
}

int words_read(const char **cursor, struct buffer *word, struct error *err)
{
    const char *at = *cursor;
    while (*at && *at != ' ' && *at != '\t') {
        if (*at == '\'' || *at == '"') {
            if (read_quoted(&at, word, err) < 0)
                return -1;
            continue;
        }
        if (strchr("|&;<>()`$", *at))
            return refuse_shell_syntax(*at, err);
        if (*at == '\\' && !*++at)
            return error_set(err, 0, "the line ends in a backslash; keep a command on one line");
        buffer_add(word, at++, 1);
    }
    *cursor = at;
    return 0;
}

int words_split(const char *line, struct strings *words, size_t *ret_size, struct error *err)
{
    *ret_size = 0;
    for (const char *at = line; *(at += strspn(at, " \t")) && *at != '#';) {
        auto_buffer struct buffer word = { 0 };
        if (words_read(&at, &word, err) < 0)
            return -1;
        strings_add(words, buffer_text(&word));
        *ret_size = (size_t)(at - line);
    }
    return 0;
}

int words_read_item(const char **cursor, struct strings *items, struct error *err)
{
    static const char separators[] = ", \t";
    const char *start = *cursor + strspn(*cursor, separators);
    const char *end = start + strcspn(start, separators);
    /* A config line has no comment after its value, so the words of one would be taken for
     * items. */
    if (*start == '#' || *start == ';')
        return error_set(err, 0, "a comment needs a line of its own");
    bool quoted = *start == '"' || *start == '\'';
    if (quoted && !(end = strchr(start + 1, *start)))
        return error_set(err, 0, "the quote %c is not closed", *start);
    start += quoted;
    if (end > start)
        strings_format(items, "%.*s", (int)(end - start), start);
    end += quoted;
    *cursor = end + strspn(end, separators);
    return 0;
}

void words_quote(struct buffer *out, const char *word)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@%";
    if (*word && !word[strspn(word, plain)]) {
        buffer_add_text(out, word);
        return;
    }
    buffer_add_text(out, "'");
    for (; *word; word++) {
        if (*word == '\'')
            buffer_add_text(out, "'\\''");
        else
            buffer_add(out, word, 1);
    }
    buffer_add_text(out, "'");
}
