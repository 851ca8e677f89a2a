#include "controller/dispatch/expression.h"

#include "base/strings.h"

#include <ctype.h>
#include <regex.h>
#include <stdlib.h>

enum {
    NESTING_MAX = 200,
    PATTERN_MAX_BYTES = 20000
};

struct parser {
    const char *at;
    const struct facts *facts;
    unsigned depth;
    struct error *err;
};

static int parse_any(struct parser *parser);

static bool accept(struct parser *parser, const char *token)
{
    parser->at += strspn(parser->at, " \t");
    const char *rest = string_after(parser->at, token);
    if (rest)
        parser->at = rest;
    return rest != NULL;
}

static int expected(const struct parser *parser, const char *what)
{
    if (!*parser->at)
        return error_set(parser->err, 0, "expected %s at the end", what);
    return error_set(parser->err, 0, "expected %s before '%.40s'", what, parser->at);
}

/* Part by part, as numbers. Missing parts count as 0, so 1.6 equals 1.6.0. */
static int compare_versions(const char *a, const char *b)
{
    while (isdigit((unsigned char)*a) || isdigit((unsigned char)*b)) {
        const char **texts[] = { &a, &b };
        uint64_t parts[2] = { 0, 0 };
        for (size_t i = 0; i < 2; i++) {
            char *end;
            if (!isdigit((unsigned char)**texts[i]))
                continue;
            parts[i] = strtoull(*texts[i], &end, 10);
            *texts[i] = *end == '.' ? end + 1 : "";
        }
        if (parts[0] != parts[1])
            return parts[0] < parts[1] ? -1 : 1;
    }
    return 0;
}

static const struct comparison {
    const char *token;
    bool holds[3]; /* for an older, the same and a newer driver */
} comparisons[] = {
    { "<=", { true, true, false } },  { ">=", { false, true, true } },
    { "==", { false, true, false } }, { "!=", { true, false, true } },
    { "<", { true, false, false } },  { ">", { false, false, true } },
    { "=", { false, true, false } },
};

static int parse_comparison(struct parser *parser, const struct comparison *comparison)
{
    accept(parser, "");
    if (!isdigit((unsigned char)*parser->at))
        return expected(parser, "a version such as 1.6.33276");
    auto_free char *version = xstrndup(parser->at, strspn(parser->at, "0123456789."));
    parser->at += strlen(version);
    const char *driver = parser->facts ? parser->facts->driver : NULL;
    const char *digits = driver ? strpbrk(driver, "0123456789") : NULL;
    return digits && comparison->holds[compare_versions(digits, version) + 1];
}

/* As in lit, a name may hold regular expressions between {{ and }}. */
static size_t name_length(const char *text)
{
    const char *at = text;
    for (const char *end;; at++) {
        if (string_after(at, "{{") && at[2] && (end = strstr(at + 3, "}}")))
            at = end + 1;
        else if (!isalnum((unsigned char)*at) && (!*at || !strchr("-+=._", *at)))
            return (size_t)(at - text);
    }
}

/* glibc's regcomp() copies a group for each repetition, so its size grows as their product. */
static bool is_too_large(const char *pattern)
{
    uint64_t size = strlen(pattern);
    for (const char *at = pattern; *at && size <= PATTERN_MAX_BYTES; at++) {
        if (*at == '+')
            size *= 2;
        else if ((*at == '{' || *at == ',') && isdigit((unsigned char)at[1]))
            size *= SMALLER(strtoull(at + 1, NULL, 10), PATTERN_MAX_BYTES) + 1;
    }
    return size > PATTERN_MAX_BYTES;
}

static int has_feature(const struct parser *parser, const char *name)
{
    const char *const *features =
        parser->facts ? parser->facts->features : (const char *[]){ NULL };
    if (!strstr(name, "{{"))
        return string_among(name, features);
    if (is_too_large(name))
        return error_set(parser->err, 0, "the regular expression is too large; split it with ||");
    auto_strings struct strings parts = { 0 };
    for (const char *at = name, *end; *at; at++) {
        if (string_after(at, "{{") && at[2] && (end = strstr(at + 3, "}}"))) {
            strings_format(&parts, "(%.*s)", (int)(end - at - 2), at + 2);
            at = end + 1;
        } else {
            strings_format(&parts, "[%c]", *at);
        }
    }
    auto_free char *joined = strings_join(&parts, ""), *pattern = xformat("^%s$", joined);
    regex_t regex;
    if (regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB) != 0)
        return error_set(parser->err, 0, "'%s' holds a bad regular expression", name);
    while (*features && regexec(&regex, *features, 0, NULL, 0) != 0)
        features++;
    regfree(&regex);
    return *features != NULL;
}

static int parse_name(struct parser *parser)
{
    const char *start = parser->at;
    if (accept(parser, "driver"))
        for (size_t i = 0; i < COUNT_OF(comparisons); i++)
            if (accept(parser, comparisons[i].token))
                return parse_comparison(parser, &comparisons[i]);
    parser->at = start;
    auto_free char *name = xstrndup(start, name_length(start));
    if (!*name)
        return expected(parser, "a feature's name, '!' or '('");
    parser->at += strlen(name);
    if (accept(parser, "<") || accept(parser, ">") || accept(parser, "=="))
        return error_set(parser->err, 0, "only 'driver' can be compared, not '%s'", name);
    return string_is(name, "true") ? 1 : has_feature(parser, name);
}

static int parse_one(struct parser *parser)
{
    bool negated = false;
    while (accept(parser, "!"))
        negated = !negated;
    int value;
    if (accept(parser, "(")) {
        if (++parser->depth > NESTING_MAX)
            return error_set(parser->err, 0, "parentheses nest more than %d deep", NESTING_MAX);
        value = parse_any(parser);
        if (value >= 0 && !accept(parser, ")"))
            return expected(parser, "'&&', '||' or ')'");
        parser->depth--;
    } else {
        value = parse_name(parser);
    }
    return value < 0 ? -1 : value != negated;
}

static int parse_all(struct parser *parser)
{
    int value = parse_one(parser);
    while (value >= 0 && accept(parser, "&&")) {
        int next = parse_one(parser);
        value = next < 0 ? -1 : value && next;
    }
    return value;
}

static int parse_any(struct parser *parser)
{
    int value = parse_all(parser);
    while (value >= 0 && accept(parser, "||")) {
        int next = parse_all(parser);
        value = next < 0 ? -1 : value || next;
    }
    return value;
}

int expression_evaluate(const char *text, const struct facts *facts, struct error *err)
{
    struct parser parser = { .at = text, .facts = facts, .err = err };
    int value = parse_any(&parser);
    if (value >= 0 && *parser.at)
        value = expected(&parser, "'&&' or '||'");
    return value < 0 ? error_context(err, "bad expression '%.200s'", text) : value;
}
