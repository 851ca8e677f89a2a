#include "controller/sources/pattern.h"

#include "base/buffer.h"

#include <limits.h>
#include <regex.h>
#include <stdlib.h>
#include <string.h>

enum {
    NESTING_MAX = 10
};

struct pattern {
    char *text;
    regex_t compiled;
};

static void add_literal(struct buffer *out, char character)
{
    if (strchr("^$.[()|*+?{\\", character))
        buffer_add_text(out, "\\");
    buffer_add(out, &character, 1);
}

/* CMake has no classes such as [:alpha:], and a range starts at whatever came before the '-', even
 * the end of another range. So each member is spelled out. A bad set is left open. */
static const char *add_set(struct buffer *out, const char *at)
{
    bool members[UCHAR_MAX + 1] = { 0 }, negated = *++at == '^', valid = true;
    const char *first = at += negated;
    for (; *at && (*at != ']' || at == first); at++) {
        unsigned from = (unsigned char)*at, to = from;
        if (*at == '-' && at > first && at[1] && at[1] != ']') {
            from = (unsigned char)at[-1];
            to = (unsigned char)*++at;
        }
        valid &= from <= to;
        while (from <= to)
            members[from++] = true;
    }
    buffer_add_text(out, negated ? "[^" : "[");
    for (int member = 1; member <= UCHAR_MAX; member++)
        if (members[member])
            buffer_format(out, "[.%c.]", member);
    if (!valid || !*at)
        return "";
    buffer_add_text(out, "]");
    return at + 1;
}

/* CMake's syntax is POSIX's extended one, but braces are plain and a backslash only ever quotes.
 * Gives what is wrong with it, or NULL. */
static const char *translate(const char *at, struct buffer *out)
{
    for (int depth = 0; *at;) {
        /* Either would let regcomp() double its memory with each further '+'. */
        if (strchr("*+?", *at) && at[1] && strchr("*+?", at[1]))
            return "one repeat follows another";
        depth += (*at == '(') - (*at == ')' && depth > 0);
        if (depth > NESTING_MAX)
            return "its groups nest too deep";
        if (*at == '[') {
            at = add_set(out, at);
        } else if (*at == '\\' && at[1]) {
            add_literal(out, at[1]);
            at += 2;
        } else if (*at == '{') {
            add_literal(out, *at++);
        } else {
            buffer_add(out, at++, 1);
        }
    }
    return NULL;
}

struct pattern *pattern_new(const char *text, struct error *err)
{
    auto_buffer struct buffer posix = { 0 };
    const char *fault = translate(text, &posix);
    if (fault) {
        error_format(err, 0, "'%s' is not a regular expression: %s", text, fault);
        return NULL;
    }
    struct pattern *pattern = xalloc(sizeof *pattern);
    int code = regcomp(&pattern->compiled, buffer_text(&posix), REG_EXTENDED | REG_NOSUB);
    if (code != 0) {
        char why[128];
        regerror(code, &pattern->compiled, why, sizeof why);
        error_format(err, 0, "'%s' is not a regular expression: %s", text, why);
        free(pattern);
        return NULL;
    }
    pattern->text = xstrdup(text);
    return pattern;
}

const char *pattern_text(const struct pattern *pattern)
{
    return pattern->text;
}

bool pattern_found(const struct pattern *pattern, const char *piece, bool at_start, bool at_end)
{
    int flags = (at_start ? 0 : REG_NOTBOL) | (at_end ? 0 : REG_NOTEOL);
    return regexec(&pattern->compiled, piece, 0, NULL, flags) == 0;
}

void pattern_free(struct pattern *pattern)
{
    regfree(&pattern->compiled);
    free(pattern->text);
    free(pattern);
}
