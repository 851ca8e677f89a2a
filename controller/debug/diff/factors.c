#include "controller/debug/diff/factors.h"

#include "controller/debug/records/layered.h"
#include "controller/debug/records/replay.h"
#include "controller/results/evidence/facts.h"

#include <stdlib.h>

enum {
    FILES_APART_MAX = 256
};

static bool is_hidden(const Rrun__Variable *variable)
{
    return variable && (variable->secret || variable->unrecorded);
}

static const Rrun__Entry *find_file(const Rrun__Tree *tree, const char *path)
{
    for (size_t i = 0; i < tree->n_entries; i++)
        if (string_is(text_of(tree->entries[i]->path), path))
            return tree->entries[i]->kind == RRUN__ENTRY__KIND__FILE ? tree->entries[i] : NULL;
    return NULL;
}

/* A runner's part of a search path leads to its own drivers, and so stays with the runner. */
static const Rrun__Variable *movable_variable(const struct recorded *job, const char *name)
{
    return (variable_is_search_path(name) ? recorded_asked_variable
                                          : recorded_variable)(job->record, name);
}

/* A variable whose value was not recorded cannot be tried. */
static void add_variables(struct factors *factors, const struct differences *differences)
{
    array_each(difference, &differences->list) {
        if (difference->topic != ABOUT_VARIABLE)
            continue;
        const Rrun__Variable *a = movable_variable(factors->sides[0], difference->name),
                             *b = movable_variable(factors->sides[1], difference->name);
        bool alike = a && b ? string_is(variable_shown_value(a), variable_shown_value(b)) : a == b;
        if (!alike && !is_hidden(a) && !is_hidden(b))
            array_push(&factors->list, (struct factor){ FACTOR_VARIABLE, *difference });
    }
}

static void add_settings(struct factors *factors, const struct differences *differences)
{
    array_each(difference, &differences->list) {
        const char *name = difference->name;
        if (difference->topic != ABOUT_SETTING)
            continue;
        if (string_is(name, "command"))
            array_push(&factors->list, (struct factor){ FACTOR_ARGUMENTS, *difference });
        else if (string_is(name, "image"))
            array_push(&factors->list, (struct factor){ FACTOR_IMAGE, *difference });
        else if (string_is(name, "--driver"))
            array_push(&factors->list, (struct factor){ FACTOR_DRIVER, *difference });
        else if (string_is(name, "isolation"))
            array_push(&factors->list, (struct factor){ FACTOR_ISOLATION, *difference });
        else if (string_is(name, "kernel cache"))
            array_push(&factors->list, (struct factor){ FACTOR_KERNEL_CACHE, *difference });
        else if (string_is(name, "timeout") || string_is(name, "umask") ||
                 string_ends_with(name, " limit"))
            array_push(&factors->list, (struct factor){ FACTOR_LIMITS, *difference });
    }
}

static void add_files(struct factors *factors, const struct differences *differences, bool moved)
{
    const Rrun__Record *passing = factors->sides[0]->record, *failing = factors->sides[1]->record;
    size_t apart = 0;
    bool others_differ = moved;
    array_each(difference, &differences->list) {
        if (difference->topic != ABOUT_INPUT)
            continue;
        if (apart < FILES_APART_MAX && difference->values[0] && difference->values[1] &&
            find_file(passing->tree, difference->name) &&
            find_file(failing->tree, difference->name)) {
            array_push(&factors->list, (struct factor){ FACTOR_FILE, *difference });
            apart++;
        } else {
            others_differ = true;
        }
    }
    if (!others_differ)
        return;
    struct factor factor = { FACTOR_FILES, { ABOUT_SETTING, moved ? "binary" : "set of files" } };
    for (int side = 0; side < 2; side++) {
        const struct recorded *job = factors->sides[side];
        factor.difference.values[side] =
            moved ? arena_format(&factors->arena, "%s, with its arguments and files",
                                 text_of(job->record->start->program))
                  : arena_format(&factors->arena, "that of job %s", job->job);
    }
    array_push(&factors->list, factor);
}

static void add_runner(struct factors *factors)
{
    struct factor factor = { FACTOR_RUNNER, { ABOUT_RUNNER, "runner" } };
    for (int side = 0; side < 2; side++) {
        const struct recorded *job = factors->sides[side];
        factor.difference.values[side] = arena_format(&factors->arena, "%s%s%s", job->host,
                                                      *job->devices ? "/" : "", job->devices);
    }
    if (!string_is(factor.difference.values[0], factor.difference.values[1]))
        array_push(&factors->list, factor);
}

/* The arguments of a program in another place are likely to name files of that place. */
static void drop_arguments(struct factors *factors)
{
    size_t kept = 0;
    array_each(factor, &factors->list)
        if (factor->kind != FACTOR_ARGUMENTS)
            factors->list.items[kept++] = *factor;
    factors->list.count = kept;
}

void factors_find(struct factors *factors, const struct differences *differences)
{
    const Rrun__Start *passing = factors->sides[0]->record->start,
                      *failing = factors->sides[1]->record->start;
    bool moved = !string_is(text_of(passing->program), text_of(failing->program)) ||
                 !string_is(text_of(passing->cwd), text_of(failing->cwd));
    add_variables(factors, differences);
    add_settings(factors, differences);
    if (moved)
        drop_arguments(factors);
    add_files(factors, differences, moved);
    add_runner(factors);
}

void factors_clear(struct factors *factors)
{
    free(factors->list.items);
    arena_clear(&factors->arena);
}

static bool is_runners(const Rrun__Variable *variable)
{
    return variable && (variable->layer <= RRUN__VARIABLE__LAYER__RUNNER ||
                        variable->layer == RRUN__VARIABLE__LAYER__RUNNER_PIN);
}

/* Gives the variable the job's value, whatever the runner sets. */
static void take_variable(Rrun__Start *start, const struct recorded *job, const char *name,
                          struct arena *arena)
{
    const Rrun__Variable *value = movable_variable(job, name);
    Rrun__Variable *variable =
        value ? arena_copy(arena, value, sizeof *value)
              : variable_new(arena, name, NULL, RRUN__VARIABLE__LAYER__TEST, "--minimize");
    if (!variable_is_search_path(name))
        variable->layer = RRUN__VARIABLE__LAYER__TEST;
    if (value || !variable_is_search_path(name))
        replay_set_variable(start, variable, arena);
    else
        replay_drop_variable(start, name, arena);
}

/* What both jobs had is kept, even where one of them had it from its runner. */
static void start_variables(const struct factors *factors, Rrun__Start *start, struct arena *arena)
{
    start->n_environment = 0;
    start->on_pin_conflict = RRUN__ON_PIN_CONFLICT__TEST_WINS;
    for (int side = 0; side < 2; side++) {
        const Rrun__Record *record = factors->sides[side]->record;
        for (size_t i = 0; i < record->exit->n_environment; i++) {
            const char *name = text_of(record->exit->environment[i]->name);
            if (!is_runners(recorded_variable(record, name)))
                take_variable(start, factors->sides[side], name, arena);
        }
    }
}

static void take_limit(Rrun__Start *start, const Rrun__Start *from, const char *name)
{
    static const struct {
        const char *name;
        size_t offset;
    } fields[] = { { "timeout", offsetof(Rrun__Limits, timeout_ms) },
                   { "memory limit", offsetof(Rrun__Limits, memory_bytes) },
                   { "scratch limit", offsetof(Rrun__Limits, scratch_bytes) },
                   { "stack limit", offsetof(Rrun__Limits, stack_bytes) },
                   { "process limit", offsetof(Rrun__Limits, processes) },
                   { "open-file limit", offsetof(Rrun__Limits, open_files) } };
    Rrun__Limits none = RRUN__LIMITS__INIT;
    const char *limits = (const char *)(from->limits ? from->limits : &none);
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (string_is(name, fields[i].name))
            memcpy((char *)start->limits + fields[i].offset, limits + fields[i].offset,
                   sizeof(uint64_t));
    if (string_is(name, "umask"))
        start->umask = from->umask;
}

static void take_file(Rrun__Tree *tree, const Rrun__Entry *file, struct arena *arena)
{
    for (size_t i = 0; i < tree->n_entries; i++) {
        if (!string_is(text_of(tree->entries[i]->path), text_of(file->path)))
            continue;
        Rrun__Entry *entry = tree->entries[i] = arena_copy(arena, tree->entries[i], sizeof *entry);
        entry->digest = file->digest;
        entry->size = file->size;
        entry->mode = file->mode;
        entry->mtime_ns = file->mtime_ns;
    }
}

static void apply(struct mixture *mixture, const struct factor *factor, const struct recorded *from,
                  struct arena *arena)
{
    const Rrun__Start *start = from->record->start;
    const char *name = factor->difference.name;
    switch (factor->kind) {
    case FACTOR_VARIABLE:
        take_variable(&mixture->start, from, name, arena);
        break;
    case FACTOR_ARGUMENTS:
        mixture->start.arguments = start->arguments;
        mixture->start.n_arguments = start->n_arguments;
        break;
    case FACTOR_LIMITS:
        take_limit(&mixture->start, start, name);
        break;
    case FACTOR_ISOLATION:
        mixture->start.isolation = start->isolation;
        mixture->start.net = start->net;
        mixture->start.allowed_calls = start->allowed_calls;
        break;
    case FACTOR_KERNEL_CACHE:
        mixture->start.jit_cache = start->jit_cache;
        mixture->start.jit_cache_of = start->jit_cache_of;
        break;
    case FACTOR_FILE:
        take_file(&mixture->tree, find_file(from->record->tree, name), arena);
        break;
    case FACTOR_FILES:
        break;
    case FACTOR_IMAGE:
        replay_take_layer(&mixture->start, &mixture->tree, RRUN__LAYER__KIND__SYSTEM, from->record,
                          arena);
        break;
    case FACTOR_DRIVER:
        replay_take_layer(&mixture->start, &mixture->tree, RRUN__LAYER__KIND__DRIVER, from->record,
                          arena);
        break;
    case FACTOR_RUNNER:
        mixture->runner = from;
        break;
    }
}

struct mixture factors_mix(const struct factors *factors, const bool *taken, struct arena *arena)
{
    const struct recorded *base = factors->sides[SIDE_PASSING];
    for (size_t i = 0; i < factors->list.count; i++)
        if (factors->list.items[i].kind == FACTOR_FILES && taken[i])
            base = factors->sides[SIDE_FAILING];
    struct mixture mixture = { *base->record->start, *base->record->tree,
                               factors->runner ? factors->runner : base };
    Rrun__Limits none = RRUN__LIMITS__INIT;
    mixture.start.limits =
        arena_copy(arena, mixture.start.limits ? mixture.start.limits : &none, sizeof none);
    mixture.tree.entries =
        arena_copy(arena, mixture.tree.entries, mixture.tree.n_entries * sizeof(Rrun__Entry *));
    start_variables(factors, &mixture.start, arena);
    for (size_t i = 0; i < factors->list.count; i++)
        apply(&mixture, &factors->list.items[i], factors->sides[taken[i]], arena);
    return mixture;
}
