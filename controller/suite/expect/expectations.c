#include "controller/suite/expect/expectations.h"

#include "base/text.h"
#include "base/words.h"
#include "controller/dispatch/expression.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <uthash.h>

#define BLANKS " \t"

struct rule_name {
    struct rule *first, *last;
    UT_hash_handle hh;
};

struct reading {
    struct expectations *expectations;
    const char *path;
};

static int read_verb(const char **cursor, enum rule_verb *ret, struct error *err)
{
    static const char *const verbs[] = {
        [RULE_XFAIL] = "xfail", [RULE_SKIP] = "skip", [RULE_FLAKY] = "flaky"
    };
    auto_free char *word = xstrndup(*cursor, strcspn(*cursor, BLANKS));
    *cursor += strlen(word);
    struct suggestion nearest = { word };
    for (enum rule_verb verb = 0; verb < COUNT_OF(verbs); verb++) {
        if (strcasecmp(word, verbs[verb]) == 0) {
            *ret = verb;
            return 0;
        }
        suggestion_offer(&nearest, verbs[verb]);
    }
    return error_set(err, 0,
                     "a rule starts with xfail, skip or flaky, not '%.100s'; the nearest is '%s'",
                     word, nearest.best);
}

static int read_glob(const char **cursor, struct buffer *glob, struct error *err)
{
    *cursor += strspn(*cursor, BLANKS);
    if (**cursor == '\'' || **cursor == '"') {
        if (words_read(cursor, glob, err) < 0)
            return -1;
    } else if (**cursor != '#') {
        buffer_add(glob, *cursor, strcspn(*cursor, BLANKS));
        *cursor += glob->size;
    }
    if (!glob->size)
        return error_set(err, 0, "the rule names no test\nwrite a name or a glob, as in 'usm/*'");
    return 0;
}

/* `rest` follows the glob, without the comment. */
static int read_condition(char *rest, const char **ret, struct error *err)
{
    rest = string_trim(rest);
    if (!*rest)
        return 0;
    if (strncasecmp(rest, "if", 2) != 0 || !strchr(BLANKS "(!", rest[2]))
        return error_set(err, 0,
                         "expected 'if' or '#' before '%.100s'\n"
                         "a rule has one name or glob; put it in quotes if it holds blanks",
                         rest);
    *ret = string_trim(rest + 2);
    return expression_evaluate(*ret, NULL, err) < 0 ? -1 : 0;
}

static void add_rule(struct expectations *expectations, struct rule *rule)
{
    array_push(&expectations->all, rule);
    if (strpbrk(rule->glob, "*?[\\"))
        array_push(&expectations->globs, rule);
    struct rule_name *name;
    HASH_FIND_STR(expectations->by_name, rule->glob, name);
    if (name) {
        name->last = name->last->next_alike = rule;
        return;
    }
    name = arena_new(&expectations->arena, struct rule_name, 1);
    name->first = name->last = rule;
    HASH_ADD_KEYPTR(hh, expectations->by_name, rule->glob, strlen(rule->glob), name);
}

static int read_line(void *context, char *line, unsigned number, struct error *err)
{
    struct reading *reading = context;
    struct arena *arena = &reading->expectations->arena;
    if (*line == '#')
        return 0;
    struct rule rule = { 0 };
    auto_buffer struct buffer glob = { 0 };
    const char *cursor = line;
    if (read_verb(&cursor, &rule.verb, err) < 0 || read_glob(&cursor, &glob, err) < 0)
        return -1;
    char *comment = arena_strdup(arena, cursor), *rest = strsep(&comment, "#");
    if (read_condition(rest, &rule.condition, err) < 0)
        return -1;
    const char *why = comment ? string_trim(comment) : "";
    rule.why = arena_format(arena, "%s:%u%s%s", reading->path, number, *why ? ": " : "", why);
    rule.glob = arena_strdup(arena, buffer_text(&glob));
    add_rule(reading->expectations, arena_copy(arena, &rule, sizeof rule));
    return 0;
}

int expectations_read(struct expectations *expectations, const char *path, struct error *err)
{
    return text_each_line(path, read_line, &(struct reading){ expectations, path }, err);
}

void expectations_find(const struct expectations *expectations, const struct test *test,
                       struct rules *out)
{
    const char *const *names = TEST_NAMES(test);
    list_each(name, names) {
        struct rule_name *exact;
        HASH_FIND_STR(expectations->by_name, *name, exact);
        for (struct rule *rule = exact ? exact->first : NULL; rule; rule = rule->next_alike)
            array_push(out, rule);
        array_each(rule, &expectations->globs)
            if (fnmatch((*rule)->glob, *name, 0) == 0)
                array_push(out, *rule);
    }
}

void expectations_mark(struct expectations *expectations, const struct test *test)
{
    auto_rules struct rules rules = { 0 };
    expectations_find(expectations, test, &rules);
    array_each(rule, &rules)
        (*rule)->has_matched = true;
}

void expectations_clear(struct expectations *expectations)
{
    HASH_CLEAR(hh, expectations->by_name);
    rules_clear(&expectations->all);
    rules_clear(&expectations->globs);
    arena_clear(&expectations->arena);
}

void rules_clear(struct rules *rules)
{
    free(rules->items);
    *rules = (struct rules){ 0 };
}
