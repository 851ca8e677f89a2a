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

static const struct limit_field *find_limit(const char *name)
{
    for (const struct limit_field *field = limit_fields; field->name; field++)
        if (string_is(field->name, name))
            return field;
    return NULL;
}

/* The arguments of a program that has moved are likely to name files of its place. */
static void add_settings(struct factors *factors, const struct differences *differences, bool moved)
{
    static const struct {
        const char *name;
        enum factor_kind kind;
    } kinds[] = { { "command", FACTOR_ARGUMENTS },         { "image", FACTOR_IMAGE },
                  { "--driver", FACTOR_DRIVER },           { "isolation", FACTOR_ISOLATION },
                  { "kernel cache", FACTOR_KERNEL_CACHE }, { "umask", FACTOR_UMASK } };
    array_each(difference, &differences->list) {
        if (difference->topic != ABOUT_SETTING)
            continue;
        if (find_limit(difference->name))
            array_push(&factors->list, (struct factor){ FACTOR_LIMIT, *difference });
        for (size_t i = 0; i < COUNT_OF(kinds); i++)
            if (string_is(difference->name, kinds[i].name) &&
                !(moved && kinds[i].kind == FACTOR_ARGUMENTS))
                array_push(&factors->list, (struct factor){ kinds[i].kind, *difference });
    }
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

/* Adds those that can be tried one by one. Gives the set of all others, with no name if it is
 * empty. */
static struct difference add_files(struct factors *factors, const struct differences *differences)
{
    const Rrun__Record *passing = factors->sides[0]->record, *failing = factors->sides[1]->record;
    struct difference others = { ABOUT_SETTING, .is_doubtful = true };
    size_t apart = 0;
    array_each(difference, &differences->list) {
        if (difference->topic != ABOUT_INPUT)
            continue;
        if (apart < FILES_APART_MAX && difference->values[0] && difference->values[1] &&
            !difference->is_doubtful && find_file(passing->tree, difference->name) &&
            find_file(failing->tree, difference->name)) {
            array_push(&factors->list, (struct factor){ FACTOR_FILE, *difference });
            apart++;
        } else {
            others.name = "set of files";
            others.is_doubtful &= difference->is_doubtful || difference->is_added;
        }
    }
    return others;
}

static void describe_sets(struct factors *factors, struct difference *set)
{
    for (int side = 0; side < 2; side++)
        set->values[side] =
            arena_format(&factors->arena, "that of job %s", factors->sides[side]->job);
}

/* A change may lead the job to files that the passing one never got to, and can only be tried with
 * those at hand. So they come first. */
static void add_added_files(struct factors *factors, const struct differences *differences)
{
    struct difference set = { ABOUT_SETTING, .is_doubtful = true, .is_added = true };
    array_each(difference, &differences->list) {
        if (!difference->is_added)
            continue;
        path_set_add(&factors->added, difference->name);
        set.name = "set of files";
        set.is_doubtful &= difference->is_doubtful;
    }
    describe_sets(factors, &set);
    if (set.name)
        array_push(&factors->list, (struct factor){ FACTOR_ADDED_FILES, set });
}

void factors_find(struct factors *factors, const struct differences *differences)
{
    const Rrun__Start *passing = factors->sides[0]->record->start,
                      *failing = factors->sides[1]->record->start;
    bool moved = !string_is(text_of(passing->program), text_of(failing->program)) ||
                 !string_is(text_of(passing->cwd), text_of(failing->cwd));
    if (!moved)
        add_added_files(factors, differences);
    add_variables(factors, differences);
    add_settings(factors, differences, moved);
    struct difference set = add_files(factors, differences);
    add_runner(factors);
    /* It comes last, since a failure's record lacks the files that the job never got to. With that
     * set, the passing job may fail although no file has gone. */
    if (moved)
        set = (struct difference){ ABOUT_SETTING, "binary" };
    else
        describe_sets(factors, &set);
    for (int side = 0; moved && side < 2; side++)
        set.values[side] = arena_format(&factors->arena, "%s, with its arguments and files",
                                        text_of(factors->sides[side]->record->start->program));
    if (set.name)
        array_push(&factors->list, (struct factor){ FACTOR_FILES, set });
}

bool factor_is_certain(const struct factors *factors, size_t index, const bool *causes)
{
    const struct factor *factor = &factors->list.items[index];
    bool is_proven = causes && causes[index];
    for (size_t i = 0; is_proven && i < factors->list.count; i++)
        is_proven = factor->kind != FACTOR_ADDED_FILES || i == index || !causes[i];
    return is_proven || !factor->difference.is_doubtful;
}

size_t factors_count_certain(const struct factors *factors, const bool *causes)
{
    size_t count = 0;
    for (size_t i = 0; i < factors->list.count; i++)
        count += factor_is_certain(factors, i, causes);
    return count;
}

void factors_clear(struct factors *factors)
{
    free(factors->list.items);
    path_set_clear(&factors->added);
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

static void take_limit(Rrun__Start *start, const Rrun__Start *from, const char *name,
                       struct arena *arena)
{
    size_t offset = find_limit(name)->offset;
    memcpy((char *)start->limits + offset, (char *)replay_copy_limits(from, arena) + offset,
           sizeof(uint64_t));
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

/* `tree` is the passing job's. It also gets the other's folders, so that each file has its parent,
 * but nothing below what is a file or a link here. */
static void take_added_files(Rrun__Tree *tree, const struct factors *factors, struct arena *arena)
{
    const Rrun__Tree *other = factors->sides[SIDE_FAILING]->record->tree;
    Rrun__Entry **entries = arena_new(arena, Rrun__Entry *, tree->n_entries + other->n_entries);
    struct path_set folders = { 0 }, leaves = { 0 };
    size_t count = 0;
    for (size_t i = 0; i < tree->n_entries; i++) {
        Rrun__Entry *entry = tree->entries[i];
        bool is_folder = entry->kind == RRUN__ENTRY__KIND__FOLDER;
        if (!is_folder && path_set_has(&factors->added, text_of(entry->path)))
            continue;
        path_set_add(is_folder ? &folders : &leaves, text_of(entry->path));
        entries[count++] = entry;
    }
    for (size_t i = 0; i < other->n_entries; i++) {
        const Rrun__Entry *entry = other->entries[i];
        const char *path = text_of(entry->path);
        if ((entry->kind != RRUN__ENTRY__KIND__FOLDER && !path_set_has(&factors->added, path)) ||
            path_set_has(&folders, path) || path_set_covers(&leaves, path))
            continue;
        entries[count] = arena_copy(arena, entry, sizeof *entry);
        entries[count++]->n_groups = 0; /* those numbers mean nothing in this tree */
    }
    tree->entries = entries;
    tree->n_entries = count;
    path_set_clear(&folders);
    path_set_clear(&leaves);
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
    case FACTOR_LIMIT:
        take_limit(&mixture->start, start, name, arena);
        break;
    case FACTOR_UMASK:
        mixture->start.umask = start->umask;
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
    case FACTOR_ADDED_FILES:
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
    bool adds_files = false;
    for (size_t i = 0; i < factors->list.count; i++) {
        if (factors->list.items[i].kind == FACTOR_FILES && taken[i])
            base = factors->sides[SIDE_FAILING];
        adds_files |= factors->list.items[i].kind == FACTOR_ADDED_FILES && taken[i];
    }
    struct mixture mixture = { *base->record->start, *base->record->tree,
                               factors->runner ? factors->runner : base };
    mixture.start.limits = replay_copy_limits(&mixture.start, arena);
    mixture.tree.entries =
        arena_copy(arena, mixture.tree.entries, mixture.tree.n_entries * sizeof(Rrun__Entry *));
    if (adds_files && base == factors->sides[SIDE_PASSING])
        take_added_files(&mixture.tree, factors, arena);
    start_variables(factors, &mixture.start, arena);
    for (size_t i = 0; i < factors->list.count; i++)
        apply(&mixture, &factors->list.items[i], factors->sides[taken[i]], arena);
    return mixture;
}
