#include "controller/debug/diff/compare.h"

#include "base/path.h"
#include "controller/results/evidence/facts.h"
#include "proto/driver_version.h"
#include "proto/layers.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <uthash.h>

/* Each side lists what it has under a topic and a name, and rows that agree are dropped. */
struct row {
    struct difference difference;
    bool is_default[2]; /* rrun's own value, which differs from job to job and means nothing */
    const Rrun__Entry *entries[2]; /* of an input */
    UT_hash_handle hh;
};

struct named_values {
    struct differences *out;
    struct row *rows;
};

static struct row *find_row(struct named_values *table, enum topic topic, const char *name)
{
    struct arena *arena = &table->out->arena;
    const char *key = arena_format(arena, "%c%s", '0' + topic, name);
    struct row *row;
    HASH_FIND_STR(table->rows, key, row);
    if (!row) {
        row = arena_new(arena, struct row, 1);
        row->difference = (struct difference){ topic, key + 1 };
        HASH_ADD_KEYPTR(hh, table->rows, key, strlen(key), row);
    }
    return row;
}

static struct row *set(struct named_values *table, int side, enum topic topic, const char *name,
                       const char *value)
{
    struct row *row = find_row(table, topic, name);
    if (!row->difference.values[side])
        row->difference.values[side] = arena_strdup(&table->out->arena, value);
    return row;
}

static void finish(struct named_values *table)
{
    for (enum topic topic = ABOUT_RUNNER; topic <= ABOUT_SETTING; topic++)
        for (const struct row *row = table->rows; row; row = row->hh.next)
            if (row->difference.topic == topic && !(row->is_default[0] && row->is_default[1]) &&
                !string_is(row->difference.values[0], row->difference.values[1]))
                array_push(&table->out->list, row->difference);
    HASH_CLEAR(hh, table->rows);
}

/* With `held`, a job's devices are compared with another job's, whatever their ids. */
static void add_facts(struct named_values *table, int side, const Rrun__Fingerprint *runner,
                      const char *held)
{
    unsigned device_number = 0;
    for (size_t i = 0; i < runner->n_facts; i++) {
        Rrun__Fact fact = *runner->facts[i];
        if (!fact_concerns(&fact, held) || (held && fact.kind == RRUN__FACT__KIND__VARIABLE))
            continue;
        device_number += fact.kind == RRUN__FACT__KIND__DEVICE;
        if (held && fact.device.len)
            fact.name = bytes_of(
                device_number > 1 ? arena_format(&table->out->arena, "#%u", device_number) : "");
        auto_free char *label = xformat("%s%s", fact_prefix(&fact), text_of(fact.name));
        if (fact.kind == RRUN__FACT__KIND__LIBRARY)
            set(table, side, ABOUT_LIBRARY, text_of(fact.name), text_of(fact.value));
        else if (fact.kind == RRUN__FACT__KIND__VARIABLE)
            set(table, side, ABOUT_VARIABLE, text_of(fact.name), text_of(fact.value));
        else
            set(table, side, ABOUT_RUNNER, string_trim(label), text_of(fact.value));
    }
}

static void add_libraries(struct named_values *table, int side, Rrun__Fact *const *libraries,
                          size_t count)
{
    for (size_t i = 0; i < count; i++)
        set(table, side, ABOUT_LIBRARY, path_name(text_of(libraries[i]->name)),
            text_of(libraries[i]->value));
}

static void add_runner_then(struct named_values *table, int side, const struct recorded *job,
                            const char *held)
{
    const Rrun__Evidence *seen = job->record->exit->evidence;
    add_libraries(table, side, seen->libraries, seen->n_libraries);
    add_facts(table, side, job->record->fingerprint, held);
}

static void add_runner_now(struct named_values *table, int side, const struct recorded *runner)
{
    add_libraries(table, side, runner->now->libraries, runner->now->n_libraries);
    add_facts(table, side, runner->now->fingerprint, NULL);
}

void differences_of_runners(struct differences *out, const struct recorded sides[2])
{
    struct named_values table = { out };
    add_runner_now(&table, 0, &sides[0]);
    add_runner_now(&table, 1, &sides[1]);
    finish(&table);
}

void differences_from(struct differences *out, const struct recorded *job,
                      const struct recorded *other)
{
    struct named_values table = { out };
    add_runner_then(&table, 0, job, NULL);
    add_runner_now(&table, 1, other);
    finish(&table);
}

static const Rrun__Variable *find_variable(Rrun__Variable *const *variables, size_t count,
                                           const char *name)
{
    for (size_t i = count; i--;)
        if (string_is(text_of(variables[i]->name), name))
            return variables[i];
    return NULL;
}

const Rrun__Variable *recorded_asked_variable(const Rrun__Record *record, const char *name)
{
    return find_variable(record->start->environment, record->start->n_environment, name);
}

const Rrun__Variable *recorded_variable(const Rrun__Record *record, const char *name)
{
    const Rrun__Variable *got =
        find_variable(record->exit->environment, record->exit->n_environment, name);
    /* What a driver sets goes with the driver. */
    const char *by_driver = got ? string_after(text_of(got->origin), DRIVER_ORIGIN) : NULL;
    if (by_driver)
        return *by_driver ? recorded_asked_variable(record, name) : NULL;
    /* Without mounts, paths in the values were pointed into a scratch folder that is gone. */
    const Rrun__Variable *asked = record->start->isolation == RRUN__ISOLATION__FULL
                                      ? NULL
                                      : recorded_asked_variable(record, name);
    if (got && asked && asked->layer == got->layer)
        got = asked;
    return got && !got->unset ? got : NULL;
}

static void add_variables(struct named_values *table, int side, const Rrun__Record *record)
{
    for (size_t i = 0; i < record->exit->n_environment; i++) {
        const char *name = text_of(record->exit->environment[i]->name);
        const Rrun__Variable *variable = recorded_variable(record, name);
        if (!variable)
            continue;
        struct row *row = set(table, side, ABOUT_VARIABLE, name, variable_shown_value(variable));
        row->difference.origins[side] = text_of(variable->origin);
        row->is_default[side] = variable->layer == RRUN__VARIABLE__LAYER__BASE;
    }
}

static const char *describe_image(const Rrun__Start *start, struct arena *arena)
{
    const Rrun__Layer *image = message_image(start);
    return image && image->id.len
               ? arena_format(arena, "%s (%.19s)", text_of(image->name), text_of(image->id))
               : start_image_name(start);
}

static const char *describe_driver(const Rrun__Start *start, struct arena *arena)
{
    const Rrun__Layer *driver = message_driver(start);
    return !driver ? DRIVER_OF_RUNNER
           : driver->version.len
               ? arena_format(arena, "%s (%s)", text_of(driver->name), text_of(driver->version))
               : text_of(driver->name);
}

static bool is_unread(const Rrun__Entry *entry)
{
    return entry->kind == RRUN__ENTRY__KIND__FILE && !entry->digest.len;
}

/* Two systems or drivers differ in nearly every file, so one row stands for those. */
static void add_inputs(struct named_values *table, int side, const Rrun__Tree *tree,
                       bool with_system, bool with_driver)
{
    for (size_t i = 0; tree && i < tree->n_entries; i++) {
        const Rrun__Entry *entry = tree->entries[i];
        if (entry->kind == RRUN__ENTRY__KIND__FOLDER ||
            (!with_driver && entry->layer == RRUN__LAYER__KIND__DRIVER) ||
            (!with_system && (entry->layer == RRUN__LAYER__KIND__SYSTEM || entry->runner_first)))
            continue;
        struct digest digest = digest_from_bytes(entry->digest);
        auto_free char *bytes = is_unread(entry)
                                    ? xstrdup("not read")
                                    : xformat("sha256 %.16s", digest_to_hex(&digest).text);
        auto_free char *value =
            entry->kind == RRUN__ENTRY__KIND__LINK
                ? xformat("a link to %s", text_of(entry->target))
                : xformat("%s, %" PRIu64 " bytes, mode %o", bytes, entry->size, entry->mode & 0777);
        set(table, side, ABOUT_INPUT, text_of(entry->path), value)->entries[side] = entry;
    }
}

/* A file that only one job has is known to be new if it was written after the other had ended. */
static bool is_doubtful(const Rrun__Entry *const entries[2], const struct recorded sides[2])
{
    const Rrun__Entry *a = entries[0], *b = entries[1];
    if (a && b)
        return (is_unread(a) || is_unread(b)) && a->kind == b->kind && a->size == b->size &&
               a->mode == b->mode && a->mtime_ns == b->mtime_ns;
    return (a || b) && (a ? a : b)->mtime_ns / 1000000000 <= sides[a ? 1 : 0].record->ended_s;
}

static struct quantity show_number(uint64_t value)
{
    struct quantity shown;
    snprintf(shown.text, sizeof shown.text, "%" PRIu64, value);
    return shown;
}

const struct limit_field limit_fields[] = {
    { "timeout", offsetof(Rrun__Limits, timeout_ms), units_show_time },
    { "memory limit", offsetof(Rrun__Limits, memory_bytes), units_show_size },
    { "scratch limit", offsetof(Rrun__Limits, scratch_bytes), units_show_size },
    { "stack limit", offsetof(Rrun__Limits, stack_bytes), units_show_size },
    { "process limit", offsetof(Rrun__Limits, processes), show_number },
    { "open-file limit", offsetof(Rrun__Limits, open_files), show_number },
    { 0 },
};

static void add_settings(struct named_values *table, int side, const struct recorded *job)
{
    const Rrun__Start *start = job->record->start;
    struct arena *arena = &table->out->arena;
    auto_free char *command = recorded_command(job->record);
    set(table, side, ABOUT_SETTING, "command", command);
    set(table, side, ABOUT_SETTING, "program", text_of(start->program));
    set(table, side, ABOUT_SETTING, "folder", text_of(start->cwd));
    set(table, side, ABOUT_SETTING, "image", describe_image(start, arena));
    set(table, side, ABOUT_SETTING, "--driver", describe_driver(start, arena));
    set(table, side, ABOUT_SETTING, "isolation", text_of(job->record->exit->evidence->isolation));
    set(table, side, ABOUT_SETTING, "kernel cache",
        job->record->exit->warm_cache.len ? "warm" : "cold");
    set(table, side, ABOUT_SETTING, "umask", arena_format(arena, "%03o", start->umask));
    if (*job->devices) {
        set(table, side, ABOUT_SETTING, "held device", job->devices);
        set(table, side, ABOUT_SETTING, "shared its device",
            job->record->exit->had_company ? "yes" : "no");
    }
    for (const struct limit_field *field = limit_fields; start->limits && field->name; field++) {
        uint64_t limit;
        memcpy(&limit, (const char *)start->limits + field->offset, sizeof limit);
        if (limit)
            set(table, side, ABOUT_SETTING, field->name, field->show(limit).text);
    }
}

/* A driver that the job brought is shown in place of the runner's, which it did not use. */
static void add_other_driver(struct named_values *table, int side, const struct recorded *job)
{
    const Rrun__Driver *driver = evidence_other_driver(job->record->exit->evidence);
    auto_free char *text = driver ? driver_describe(driver) : NULL;
    if (text)
        set(table, side, ABOUT_RUNNER, *job->devices ? "driver" : "driver " FACT_CPU_DRIVER, text);
}

void differences_of_jobs(struct differences *out, const struct recorded sides[2])
{
    struct named_values table = { out };
    bool share_system = string_is(describe_image(sides[0].record->start, &out->arena),
                                  describe_image(sides[1].record->start, &out->arena));
    bool share_driver = string_is(describe_driver(sides[0].record->start, &out->arena),
                                  describe_driver(sides[1].record->start, &out->arena));
    for (int side = 0; side < 2; side++) {
        const struct recorded *job = &sides[side];
        add_other_driver(&table, side, job);
        add_runner_then(&table, side, job, job->devices);
        add_libraries(&table, side, job->now->libraries, job->now->n_libraries);
        add_variables(&table, side, job->record);
        add_inputs(&table, side, job->record->tree, share_system, share_driver);
        add_settings(&table, side, job);
    }
    for (struct row *row = table.rows; row; row = row->hh.next) {
        const Rrun__Entry *first = row->entries[0];
        bool doubtful = row->difference.is_doubtful = is_doubtful(row->entries, sides);
        row->difference.is_added = row->entries[1] && (!first || (doubtful && is_unread(first)));
    }
    finish(&table);
}

void differences_clear(struct differences *differences)
{
    free(differences->list.items);
    arena_clear(&differences->arena);
}

const char *topic_name(enum topic topic)
{
    static const char *const names[] = { "runner", "library", "variable", "input", "setting" };
    return names[topic];
}

char *difference_label(const struct difference *difference)
{
    return difference->topic == ABOUT_RUNNER || difference->topic == ABOUT_SETTING
               ? xstrdup(difference->name)
               : xformat("%s %s", topic_name(difference->topic), difference->name);
}

void recorded_list_libraries(const Rrun__Record *record, struct strings *paths)
{
    const Rrun__Evidence *seen = record->exit->evidence;
    for (size_t i = 0; i < seen->n_libraries; i++)
        strings_add(paths, text_of(seen->libraries[i]->name));
}
