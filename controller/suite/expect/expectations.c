#include "controller/suite/expect/expectations.h"

#include "base/digest.h"
#include "base/lines.h"
#include "base/words.h"
#include "controller/model/expression.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <uthash.h>

#define BLANKS " \t"

enum {
    APART_GLOBS_MAX = 32
};

struct rule_group {
    struct rules rules;
    UT_hash_handle hh;
};

struct rule_file {
    struct expectations *expectations;
    const char *path;
};

static int read_verb(const char **cursor, enum rule_verb *ret, struct error *err)
{
    static const char *const verbs[] = {
        [RULE_XFAIL] = "xfail", [RULE_SKIP] = "skip", [RULE_FLAKY] = "flaky", [RULE_APART] = "apart"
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
    return error_set(
        err, 0, "a rule starts with xfail, skip, flaky or apart, not '%.100s'; the nearest is '%s'",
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

static bool starts_condition(const char *text)
{
    return strncasecmp(text, "if", 2) == 0 && strchr(BLANKS "(!", text[2]);
}

static int read_globs(const char **cursor, enum rule_verb verb, struct strings *globs,
                      struct error *err)
{
    do {
        auto_buffer struct buffer glob = { 0 };
        if (read_glob(cursor, &glob, err) < 0)
            return -1;
        strings_add(globs, buffer_text(&glob));
        *cursor += strspn(*cursor, BLANKS);
    } while (verb == RULE_APART && **cursor && **cursor != '#' && !starts_condition(*cursor));
    if (verb == RULE_APART && globs->count == 1)
        return error_set(err, 0,
                         "apart needs two names or globs, with blanks between them\n"
                         "to keep all that one glob names from each other, write it twice");
    if (globs->count > APART_GLOBS_MAX)
        return error_set(err, 0, "apart takes at most %d names or globs", APART_GLOBS_MAX);
    return 0;
}

/* Two calls with the same rule keep their tests from each other's too. */
static uint64_t identify_apart(const struct strings *globs, const char *condition)
{
    auto_buffer struct buffer text = { 0 };
    array_each(glob, globs)
        buffer_add_field(&text, *glob);
    buffer_add_field(&text, condition ? condition : "");
    uint64_t id;
    memcpy(&id, digest_of(text.data, text.size).bytes, sizeof id);
    return id;
}

/* `rest` follows the glob, without the comment. */
static int read_condition(char *rest, const char **ret, struct error *err)
{
    rest = string_trim(rest);
    if (!*rest)
        return 0;
    if (!starts_condition(rest))
        return error_set(err, 0,
                         "expected 'if' or '#' before '%.100s'\n"
                         "a rule has one name or glob; put it in quotes if it holds blanks",
                         rest);
    *ret = string_trim(rest + 2);
    return expression_evaluate(*ret, NULL, err) < 0 ? -1 : 0;
}

/* `key` must last as long as the groups. */
static void add_to_group(struct rule_group **groups, const char *key, struct rule *rule,
                         struct arena *arena)
{
    struct rule_group *group;
    HASH_FIND_STR(*groups, key, group);
    if (!group) {
        group = arena_new(arena, struct rule_group, 1);
        HASH_ADD_KEYPTR(hh, *groups, key, strlen(key), group);
    }
    array_push(&group->rules, rule);
}

static void add_to_index(struct rule_index *index, const char *key, struct rule *rule,
                         struct arena *arena)
{
    add_to_group(&index->groups, key, rule, arena);
    size_t size = strlen(key);
    array_each(known, &index->sizes)
        if (*known == size)
            return;
    array_push(&index->sizes, size);
}

/* A name is its own glob, even if it holds brackets. */
static void add_rule(struct expectations *expectations, struct rule *rule)
{
    struct arena *arena = &expectations->arena;
    rule->number = expectations->all.count;
    array_push(&expectations->all, rule);
    add_to_group(&expectations->by_name, rule->glob, rule, arena);
    if (!strpbrk(rule->glob, "*?[\\"))
        return;
    char *start = arena_alloc(arena, strlen(rule->glob));
    size_t size = 0;
    for (const char *at = rule->glob; !strchr("*?[", *at); at++)
        start[size++] = *(at += *at == '\\' && at[1]);
    const char *end = strchr(rule->glob, 0);
    while (!strchr("*?[]\\", end[-1]))
        end--;
    if (size >= strlen(end))
        add_to_index(&expectations->by_start, start, rule, arena);
    else
        add_to_index(&expectations->by_end, end, rule, arena);
}

static int read_line(void *context, char *line, unsigned number, struct error *err)
{
    struct rule_file *file = context;
    struct arena *arena = &file->expectations->arena;
    if (*line == '#')
        return 0;
    struct rule rule = { 0 };
    auto_strings struct strings globs = { 0 };
    const char *cursor = line;
    if (read_verb(&cursor, &rule.verb, err) < 0 || read_globs(&cursor, rule.verb, &globs, err) < 0)
        return -1;
    char *rest = arena_strdup(arena, cursor), *comment = rest + expression_size(rest);
    if (*comment)
        *comment++ = 0;
    if (read_condition(rest, &rule.condition, err) < 0)
        return -1;
    const char *why = string_trim(comment);
    rule.why = arena_format(arena, "%s:%u%s%s", file->path, number, *why ? ": " : "", why);
    rule.apart_id = rule.verb == RULE_APART ? identify_apart(&globs, rule.condition) : 0;
    file->expectations->has_apart |= rule.verb == RULE_APART;
    for (size_t i = 0; i < globs.count; i++) {
        rule.glob = arena_strdup(arena, globs.items[i]);
        rule.apart_glob = 1U << i;
        add_rule(file->expectations, arena_copy(arena, &rule, sizeof rule));
    }
    return 0;
}

int expectations_read(struct expectations *expectations, const char *path, struct error *err)
{
    return lines_each(path, read_line, &(struct rule_file){ expectations, path }, err);
}

static void find_in_index(const struct rule_index *index, const char *name, bool at_end,
                          struct rules *out)
{
    size_t name_size = strlen(name);
    array_each(size, &index->sizes) {
        struct rule_group *group = NULL;
        if (*size <= name_size)
            HASH_FIND(hh, index->groups, at_end ? name + name_size - *size : name, *size, group);
        for (size_t i = 0; group && i < group->rules.count; i++)
            if (fnmatch(group->rules.items[i]->glob, name, 0) == 0)
                array_push(out, group->rules.items[i]);
    }
}

static int compare_rules(const void *a, const void *b)
{
    const struct rule *const *left = a, *const *right = b;
    return ((*left)->number > (*right)->number) - ((*left)->number < (*right)->number);
}

void expectations_find(const struct expectations *expectations, const struct test *test,
                       struct rules *out)
{
    const char *const *names = TEST_NAMES(test);
    list_each(name, names) {
        struct rule_group *exact;
        HASH_FIND_STR(expectations->by_name, *name, exact);
        for (size_t i = 0; exact && i < exact->rules.count; i++)
            array_push(out, exact->rules.items[i]);
        find_in_index(&expectations->by_start, *name, false, out);
        find_in_index(&expectations->by_end, *name, true, out);
    }
    array_sort(out, compare_rules);
}

void expectations_mark(struct expectations *expectations, const struct test *test)
{
    auto_rules struct rules rules = { 0 };
    expectations_find(expectations, test, &rules);
    array_each(rule, &rules)
        (*rule)->has_matched = true;
}

static void clear_groups(struct rule_group *groups)
{
    for (struct rule_group *group = groups; group; group = group->hh.next)
        rules_clear(&group->rules);
    HASH_CLEAR(hh, groups);
}

void expectations_clear(struct expectations *expectations)
{
    clear_groups(expectations->by_name);
    clear_groups(expectations->by_start.groups);
    clear_groups(expectations->by_end.groups);
    free(expectations->by_start.sizes.items);
    free(expectations->by_end.sizes.items);
    rules_clear(&expectations->all);
    arena_clear(&expectations->arena);
    *expectations = (struct expectations){ 0 };
}

void rules_clear(struct rules *rules)
{
    free(rules->items);
    *rules = (struct rules){ 0 };
}
