/* Settings described by a table, which serves flags, config keys, variables and help alike. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/strings.h"

enum setting_kind {
    SETTING_SWITCH,     /* bool */
    SETTING_NUMBER,     /* int64_t, from `least` to `most` */
    SETTING_TIME,       /* uint64_t, in ms */
    SETTING_SIZE,       /* uint64_t, in bytes */
    SETTING_LARGE_SIZE, /* the same; see units_parse_large_size() */
    SETTING_CHOICE,     /* int: the place of the word in `argument`, which reads "a|b|c" */
    SETTING_TEXT,       /* char * */
    SETTING_LIST,       /* struct strings, one item each time it is given */
    SETTING_WORDS,      /* struct strings; a value holds several, between commas or blanks */
};

struct setting {
    const char *name;
    char letter;
    enum setting_kind kind;
    size_t offset; /* of its field in the target */
    const char *argument, *help;
    unsigned tags; /* the table's owner says what they mean */
    int64_t least, most;
};

/* A table ends with an entry that has no name. Only entries with any of `tags` are looked at,
 * or all if it is 0. */
const struct setting *settings_find(const struct setting *table, unsigned tags, const char *name,
                                    const char *dashes, struct error *err);
/* Case does not matter, and _ stands for -. */
bool setting_is_called(const struct setting *setting, const char *name);
int setting_apply(const struct setting *setting, void *target, const char *value,
                  struct error *err);
/* Gives `to` the value that `from` has, and says whether that was a change. */
bool setting_copy(const struct setting *setting, const void *from, void *to);
/* Finds and applies a config file's key. */
int settings_apply_key(const struct setting *table, void *target, const char *key,
                       const char *value, struct error *err);

struct command_line {
    unsigned tags;
    const struct setting *own_table; /* further settings, which come first and need no tags */
    void *own_target;
    bool stop_at_operand; /* what follows the first operand belongs to another program */
    struct strings operands;
    struct strings given; /* the names of the settings that were set */
    bool wants_help;
    char refused[64]; /* the option that is not one of these, with its dashes, or "" */
};
int settings_parse(const struct setting *table, void *target, char **words,
                   struct command_line *line, struct error *err);

void settings_describe(const struct setting *table, unsigned tags, struct buffer *out);
void settings_clear(const struct setting *table, void *target);
