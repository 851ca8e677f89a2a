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

static bool is_plain(char character)
{
    return isalnum((unsigned char)character) || (character && strchr("-+=._", character));
}

/* As in lit, a name may hold regular expressions between {{ and }}. It may also hold any text in
 * quotes. */
struct spelled_name {
    struct buffer text;    /* without its quotes */
    struct buffer pattern; /* what it matches, if it `has_pattern` */
    bool has_pattern, has_quotes;
    char open_quote; /* one that is not closed, or 0 */
};

static void clear_name(struct spelled_name *name)
{
    buffer_clear(&name->text);
    buffer_clear(&name->pattern);
}
#define auto_name __attribute__((cleanup(clear_name)))

static void add_to_name(struct spelled_name *name, char character)
{
    static const char digits[] = "0123456789abcdef";
    unsigned char code = (unsigned char)character;
    buffer_add(&name->text, &character, 1);
    buffer_add(&name->pattern, (char[]){ '\\', 'x', digits[code / 16], digits[code % 16] }, 4);
}

/* Double quotes know \", \\ and \xNN. Gives what follows the closing quote. */
static const char *read_quoted(const char *at, struct spelled_name *name)
{
    char quote = *at++;
    for (; *at && *at != quote; at++) {
        bool escapes = quote == '"' && *at == '\\';
        if (escapes && at[1] == 'x' && strspn(at + 2, "0123456789abcdefABCDEF") >= 2) {
            add_to_name(name, (char)strtol((char[]){ at[2], at[3], 0 }, NULL, 16));
            at += 3;
        } else {
            at += escapes && (at[1] == '"' || at[1] == '\\');
            add_to_name(name, *at);
        }
    }
    name->has_quotes = true;
    name->open_quote = *at ? '\0' : quote;
    return at + (*at != 0);
}

/* Gives what follows the name, which is `at` if none starts there. */
static const char *read_name(const char *at, struct spelled_name *name)
{
    for (const char *end;;) {
        if (string_after(at, "{{") && at[2] && (end = strstr(at + 3, "}}"))) {
            buffer_add(&name->text, at, (size_t)(end + 2 - at));
            buffer_format(&name->pattern, "(?:%.*s)", (int)(end - at - 2), at + 2);
            name->has_pattern = true;
            at = end + 2;
        } else if (*at == '"' || *at == '\'') {
            at = read_quoted(at, name);
        } else if (is_plain(*at)) {
            add_to_name(name, *at++);
        } else {
            return at;
        }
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

static int has_name(const struct parser *parser, struct spelled_name *name)
{
    const struct facts *facts =
        parser->facts ? parser->facts : &(struct facts){ (const char *[]){ NULL } };
    const char *text = buffer_text(&name->text);
    if (name->has_pattern) {
        auto_free char *pattern =
            xformat("(*LIMIT_MATCH=%d)%s", MATCH_STEPS_MAX, name->pattern.data);
        return matches_any(parser, text, pattern, facts->features);
    }
    return string_among(text, facts->features) ||
           (facts->model && string_is(string_after(text, "model="), facts->model)) ||
           (facts->host && string_is(string_after(text, "host="), facts->host)) ||
           (facts->device && string_is(string_after(text, "device="), facts->device));
}

static int parse_name(struct parser *parser)
{
    const char *start = parser->at;
    /* driver=1.6 compares, and driver=neo names a value of --driver. */
    const char *value = string_after(start, "driver=");
    bool is_name =
        value && *value != '=' && *value != ' ' &&
        (!isdigit((unsigned char)*value) || is_plain(value[strspn(value, "0123456789.")]));
    if (!is_name && accept(parser, "driver"))
        for (size_t i = 0; i < COUNT_OF(comparisons); i++)
            if (accept(parser, comparisons[i].token))
                return parse_comparison(parser, &comparisons[i]);
    auto_name struct spelled_name name = { 0 };
    parser->at = read_name(start, &name);
    const char *text = buffer_text(&name.text);
    if (parser->at == start)
        return expected(parser, "a feature's name, '!' or '('");
    if (name.open_quote)
        return error_set(parser->err, 0, "the quote %c is not closed", name.open_quote);
    if (strchr(text, '=') && *parser->at && !strchr(" \t&|)<>", *parser->at))
        return error_set(parser->err, 0,
                         "a value that holds '%c' needs quotes, as in NAME='/opt/old'",
                         *parser->at);
    if (accept(parser, "<") || accept(parser, ">") || accept(parser, "=="))
        return error_set(parser->err, 0, "only 'driver' can be compared, not '%s'", text);
    return string_is(text, "true") && !name.has_quotes ? 1 : has_name(parser, &name);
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

char *expression_assume(const char *text, const struct strings *names)
{
    auto_buffer struct buffer assumed = { 0 };
    for (const char *end; *text; text = end) {
        auto_name struct spelled_name name = { 0 };
        end = read_name(text, &name);
        end += end == text;
        const char *spelled = buffer_text(&name.text);
        if (!name.has_pattern && strchr(spelled, '=') && strings_contain(names, spelled))
            buffer_add_text(&assumed, "true");
        else
            buffer_add(&assumed, text, (size_t)(end - text));
    }
    return xstrdup(buffer_text(&assumed));
}

size_t expression_size(const char *text)
{
    const char *at = text;
    while (*at && *at != '#') {
        auto_name struct spelled_name name = { 0 };
        const char *end = read_name(at, &name);
        at = end + (end == at);
    }
    return (size_t)(at - text);
}

char *expression_quote(const char *name)
{
    const char *at = name;
    while (is_plain(*at))
        at++;
    bool reads_as_syntax = !*name || string_is(name, "true") || string_is(name, "driver") ||
                           string_after(name, "driver=") || *name == '=';
    if (!*at && !reads_as_syntax)
        return xstrdup(name);
    /* NAME="VALUE" reads best. */
    const char *equals = strchr(name, '=');
    at = equals && equals < at && !reads_as_syntax ? equals + 1 : name;
    auto_buffer struct buffer quoted = { 0 };
    buffer_format(&quoted, "%.*s\"", (int)(at - name), name);
    for (; *at; at++) {
        if (iscntrl((unsigned char)*at))
            buffer_format(&quoted, "\\x%02x", (unsigned char)*at);
        else
            buffer_format(&quoted, "%s%c", strchr("\"\\", *at) ? "\\" : "", *at);
    }
    return xformat("%s\"", quoted.data);
}
