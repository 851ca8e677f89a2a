#include "controller/model/expression.h"

#include "base/buffer.h"
#include "base/strings.h"

#include <ctype.h>
#include <stdlib.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum {
    NESTING_MAX = 200,
    JOINING_DEPTH = 8, /* that rrun may add when it joins checked expressions into one */
    MATCH_STEPS_MAX = 100000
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

/* PCRE2 reads what lit's Python does, and bounds its own work; glibc's regcomp() does neither. */
static int matches_any(const struct parser *parser, const char *name, const char *pattern,
                       const char *const *features)
{
    int code;
    PCRE2_SIZE offset;
    pcre2_code *regex = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                                      PCRE2_ANCHORED | PCRE2_ENDANCHORED, &code, &offset, NULL);
    if (regex) {
        pcre2_match_data *match = pcre2_match_data_create(1, NULL);
        while (*features && pcre2_match(regex, (PCRE2_SPTR)*features, PCRE2_ZERO_TERMINATED, 0, 0,
                                        match, NULL) < 0)
            features++;
        pcre2_match_data_free(match);
        pcre2_code_free(regex);
        return *features != NULL;
    }
    PCRE2_UCHAR why[128] = "";
    pcre2_get_error_message(code, why, sizeof why);
    return error_set(parser->err, 0, "'%.200s' holds a bad regular expression: %s", name, why);
}

static int has_feature(const struct parser *parser, const char *name)
{
    const char *const *features =
        parser->facts ? parser->facts->features : (const char *[]){ NULL };
    if (!strstr(name, "{{"))
        return string_among(name, features);
    auto_buffer struct buffer pattern = { 0 };
    buffer_format(&pattern, "(*LIMIT_MATCH=%d)", MATCH_STEPS_MAX);
    for (const char *at = name, *end; *at; at++) {
        if (string_after(at, "{{") && at[2] && (end = strstr(at + 3, "}}"))) {
            buffer_format(&pattern, "(?:%.*s)", (int)(end - at - 2), at + 2);
            at = end + 1;
        } else {
            buffer_format(&pattern, "\\x%02x", (unsigned char)*at);
        }
    }
    return matches_any(parser, name, pattern.data, features);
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
        if (++parser->depth > NESTING_MAX + (parser->facts ? JOINING_DEPTH : 0))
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
