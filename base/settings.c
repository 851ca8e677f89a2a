#include "base/settings.h"

#include "base/units.h"
#include "base/words.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    HELP_COLUMN = 30
};

static bool same_name(const char *typed, const char *known)
{
    for (; *typed && *known; typed++, known++)
        if ((*typed == '_' ? '-' : tolower((unsigned char)*typed)) !=
            (*known == '_' ? '-' : *known))
            return false;
    return *typed == *known;
}

bool setting_is_called(const struct setting *setting, const char *name)
{
    return same_name(name, setting->name);
}

static bool applies(const struct setting *setting, unsigned tags)
{
    return !tags || (setting->tags & tags);
}

const struct setting *settings_find(const struct setting *table, unsigned tags, const char *name,
                                    const char *dashes, struct error *err)
{
    for (const struct setting *setting = table; setting->name; setting++) {
        if (!same_name(name, setting->name))
            continue;
        if (applies(setting, tags))
            return setting;
        error_format(err, 0, "%s%s does not apply here", dashes, name);
        return NULL;
    }
    struct suggestion suggestion = { .typed = name };
    for (; table->name; table++)
        if (applies(table, tags))
            suggestion_offer(&suggestion, table->name);
    error_format(err, 0, "unknown %s %s%.200s; did you mean %s%s?", *dashes ? "option" : "setting",
                 dashes, name, dashes, suggestion.best);
    return NULL;
}

static int parse_choice(const char *choices, const char *value, int *ret, struct error *err)
{
    auto_strings struct strings words = { 0 };
    strings_split(&words, choices, "|");
    for (size_t i = 0; i < words.count; i++) {
        if (same_name(value, words.items[i])) {
            *ret = (int)i;
            return 0;
        }
    }
    return error_set(err, 0, "'%.200s' is not one of %s", value, choices);
}

int setting_apply(const struct setting *setting, void *target, const char *value, struct error *err)
{
    void *field = (char *)target + setting->offset;
    switch (setting->kind) {
    case SETTING_SWITCH:
        return units_parse_switch(value, field, err);
    case SETTING_NUMBER:
        return units_parse_integer(value, setting->least, setting->most, field, err);
    case SETTING_TIME:
        return units_parse_time(value, field, err);
    case SETTING_SIZE:
        return units_parse_size(value, field, err);
    case SETTING_LARGE_SIZE:
        return units_parse_large_size(value, field, err);
    case SETTING_CHOICE:
        return parse_choice(setting->argument, value, field, err);
    case SETTING_TEXT:
        free(*(char **)field);
        *(char **)field = xstrdup(value);
        break;
    case SETTING_LIST:
        strings_add(field, value);
        break;
    case SETTING_WORDS:
        while (*value)
            if (words_read_item(&value, field, err) < 0)
                return -1;
        break;
    }
    return 0;
}

bool setting_copy(const struct setting *setting, const void *from, void *to)
{
    const void *source = (const char *)from + setting->offset;
    void *field = (char *)to + setting->offset;
    if (setting->kind == SETTING_TEXT) {
        const char *text = *(char *const *)source;
        auto_free char *old = *(char **)field;
        *(char **)field = text ? xstrdup(text) : NULL;
        return (old || text) && !string_is(old, text);
    }
    if (setting->kind == SETTING_LIST || setting->kind == SETTING_WORDS) {
        auto_free char *wanted = strings_join(source, "\n"), *old = strings_join(field, "\n");
        strings_clear(field);
        strings_add_all(field, source);
        return !string_is(old, wanted);
    }
    size_t size = setting->kind == SETTING_SWITCH   ? sizeof(bool)
                  : setting->kind == SETTING_CHOICE ? sizeof(int)
                                                    : sizeof(uint64_t);
    bool differs = memcmp(field, source, size) != 0;
    memcpy(field, source, size);
    return differs;
}

int settings_apply_key(const struct setting *table, void *target, const char *key,
                       const char *value, struct error *err)
{
    const struct setting *setting = settings_find(table, 0, key, "", err);
    if (!setting)
        return -1;
    return setting_apply(setting, target, value, err) < 0 ? error_context(err, "%s", key) : 0;
}

struct settings_parser {
    struct setting *table; /* the command's own settings, then the shared ones */
    size_t own_count;
    void *target;
    char **next;
    struct command_line *line;
};

static void join_tables(struct settings_parser *parser, const struct setting *shared)
{
    ARRAY(struct setting) all = { 0 };
    for (const struct setting *own = parser->line->own_table; own && own->name; own++) {
        array_push(&all, *own);
        all.items[parser->own_count++].tags = ~0U;
    }
    do
        array_push(&all, *shared);
    while ((shared++)->name);
    parser->table = all.items;
}

static int take_option(struct settings_parser *parser, const struct setting *setting,
                       const char *value, struct error *err)
{
    if (!value && setting->kind == SETTING_SWITCH)
        value = "yes";
    if (!value && !*parser->next)
        return error_set(err, 0, "--%s needs a value: %s", setting->name, setting->argument);
    void *target =
        setting < parser->table + parser->own_count ? parser->line->own_target : parser->target;
    if (setting_apply(setting, target, value ? value : *parser->next++, err) < 0)
        return error_context(err, "--%s", setting->name);
    strings_add_new(&parser->line->given, setting->name);
    return 0;
}

static int parse_long(struct settings_parser *parser, const char *word, struct error *err)
{
    const char *equals = strchr(word, '=');
    auto_free char *name = xstrndup(word, strcspn(word, "="));
    const struct setting *setting =
        settings_find(parser->table, parser->line->tags, name, "--", err);
    if (setting)
        return take_option(parser, setting, equals ? equals + 1 : NULL, err);
    if (name[0] && name[1])
        snprintf(parser->line->refused, sizeof parser->line->refused, "--%s", name);
    return -1;
}

static int parse_letters(struct settings_parser *parser, const char *letters, struct error *err)
{
    for (; *letters; letters++) {
        const struct setting *setting = parser->table;
        unsigned tags = parser->line->tags;
        while (setting->name && (setting->letter != *letters || !applies(setting, tags)))
            setting++;
        if (!setting->name) {
            snprintf(parser->line->refused, sizeof parser->line->refused, "-%c", *letters);
            return error_set(err, 0, "unknown option -%c; --help lists the options", *letters);
        }
        if (setting->kind != SETTING_SWITCH)
            return take_option(parser, setting, letters[1] ? letters + 1 : NULL, err);
        if (take_option(parser, setting, NULL, err) < 0)
            return -1;
    }
    return 0;
}

int settings_parse(const struct setting *table, void *target, char **words,
                   struct command_line *line, struct error *err)
{
    struct settings_parser parser = { .target = target, .next = words, .line = line };
    join_tables(&parser, table);
    auto_free struct setting *joined = parser.table;
    bool only_operands = false;
    while (*parser.next) {
        const char *word = *parser.next++;
        if (only_operands || word[0] != '-' || !word[1]) {
            strings_add(&line->operands, word);
            only_operands |= line->stop_at_operand;
        } else if (string_is(word, "--")) {
            only_operands = true;
        } else if (string_is(word, "--help") || string_is(word, "-h")) {
            line->wants_help = true;
        } else if ((word[1] == '-' ? parse_long(&parser, word + 2, err)
                                   : parse_letters(&parser, word + 1, err)) < 0) {
            return -1;
        }
    }
    return 0;
}

void settings_describe(const struct setting *table, unsigned tags, struct buffer *out)
{
    for (; table->name; table++) {
        if (!applies(table, tags))
            continue;
        size_t start = out->size;
        if (table->letter)
            buffer_format(out, "  -%c, --%s", table->letter, table->name);
        else
            buffer_format(out, "      --%s", table->name);
        if (table->argument)
            buffer_format(out, " %s", table->argument);
        int width = (int)(out->size - start);
        bool fits = width < HELP_COLUMN - 1;
        buffer_format(out, "%s%*s%s\n", fits ? "" : "\n", HELP_COLUMN - (fits ? width : 0), "",
                      table->help);
    }
}

void settings_clear(const struct setting *table, void *target)
{
    for (; table->name; table++) {
        void *field = (char *)target + table->offset;
        if (table->kind == SETTING_TEXT) {
            free(*(char **)field);
            *(char **)field = NULL;
        } else if (table->kind == SETTING_LIST || table->kind == SETTING_WORDS) {
            strings_clear(field);
        }
    }
}
