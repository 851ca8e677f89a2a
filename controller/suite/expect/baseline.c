#include "controller/suite/expect/baseline.h"

#include "base/words.h"

#include <stdlib.h>

/* A setting is a cell and a kind of device. This has one sighting of each that the run saw. */
struct settings {
    const struct sighting **items;
    size_t count, capacity;
};

/* What one test did in one setting. */
struct stretch {
    const struct sighting *sighting; /* a failure, if there was one */
    const char *verb;                /* of the rule that it needs, or NULL */
};

struct stretches {
    struct stretch *items;
    size_t count, capacity;
};

void baseline_add(struct baseline *baseline, const struct sighting *sighting)
{
    array_push(&baseline->sightings, *sighting);
}

static bool same_setting(const struct sighting *a, const struct sighting *b)
{
    return a->cell == b->cell && string_is(a->site->kind, b->site->kind);
}

static int compare_sightings(const void *a, const void *b)
{
    const struct sighting *left = a, *right = b;
    int order = strcmp(left->test, right->test);
    if (!order)
        order = strcmp(left->site->kind, right->site->kind);
    return order ? order : (left->cell > right->cell) - (left->cell < right->cell);
}

/* Takes `term` over. Adds it, or its negation, if that holds for `ours` and not for `theirs`. */
static bool try_term(const struct sighting *ours, const struct sighting *theirs, char *term,
                     struct strings *terms)
{
    auto_free char *owned = term;
    bool holds = cell_satisfies(ours->cell, ours->site, term);
    if (holds == cell_satisfies(theirs->cell, theirs->site, term))
        return false;
    auto_free char *negated = xformat(string_after(term, "driver ") ? "!(%s)" : "!%s", term);
    strings_add_new(terms, holds ? term : negated);
    return true;
}

static bool try_names(const struct sighting *ours, const struct sighting *theirs,
                      const char *const *names, const char *const *shared, struct strings *terms)
{
    for (; *names; names++)
        if (!string_among(*names, shared) &&
            try_term(ours, theirs, expression_quote(*names), terms))
            return true;
    return false;
}

static bool try_either(const struct sighting *ours, const struct sighting *theirs,
                       const char *const *our_names, const char *const *their_names,
                       struct strings *terms)
{
    return try_names(ours, theirs, our_names, their_names, terms) ||
           try_names(ours, theirs, their_names, our_names, terms);
}

static bool try_driver(const struct sighting *ours, const struct sighting *theirs,
                       const char *driver, struct strings *terms)
{
    const char *version = driver ? strpbrk(driver, "0123456789") : NULL;
    return version &&
           try_term(ours, theirs,
                    xformat("driver == %.*s", (int)strspn(version, "0123456789."), version), terms);
}

/* By what is likely to be the cause, and to hold for other machines too. */
static bool tell_apart(const struct sighting *ours, const struct sighting *theirs,
                       struct strings *terms)
{
    const struct facts *facts = &ours->site->facts, *others = &theirs->site->facts;
    return try_either(ours, theirs, facts->features, others->features, terms) ||
           try_driver(ours, theirs, facts->driver, terms) ||
           try_driver(ours, theirs, others->driver, terms) ||
           try_either(ours, theirs, strings_list(ours->cell->vary),
                      strings_list(theirs->cell->vary), terms);
}

static void tell_places_apart(const struct sighting *ours, const struct sighting *theirs,
                              struct strings *terms)
{
    const struct site *site = ours->site;
    const char *const places[][2] = { { "model", site->model },
                                      { "host", site->host },
                                      { "device", site->device } };
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        auto_free char *name = xformat("%s=%s", places[i][0], places[i][1] ? places[i][1] : "");
        if (try_term(ours, theirs, expression_quote(name), terms))
            return;
    }
}

/* A rule is one line, so a line end in a name can only be matched by its class. */
static void write_glob(const char *name, struct buffer *out)
{
    auto_buffer struct buffer glob = { 0 };
    for (; *name; name++) {
        if (*name == '\n' || *name == '\r')
            buffer_add_text(&glob, "[[:cntrl:]]");
        else
            buffer_format(&glob, "%s%c", strchr("*?[\\", *name) ? "\\" : "", *name);
    }
    words_quote(out, buffer_text(&glob));
}

/* A rule is narrowed to the failing setting, unless the test failed alike in all that the run saw.
 * It names a place only where the test did otherwise in a setting that nothing else tells apart. */
static char *make_condition(const struct stretch *ours, const struct stretches *all,
                            const struct settings *settings)
{
    size_t alike = 0;
    array_each(other, all)
        alike += string_is(other->verb, ours->verb);
    auto_strings struct strings terms = { 0 };
    array_each(setting, settings)
        if (alike < settings->count)
            tell_apart(ours->sighting, *setting, &terms);
    array_each(other, all)
        if (!string_is(other->verb, ours->verb) &&
            !tell_apart(ours->sighting, other->sighting, &terms))
            tell_places_apart(ours->sighting, other->sighting, &terms);
    return strings_join(&terms, " && ");
}

static struct stretch sum_up(const struct sighting **cursor, const struct sighting *end)
{
    struct stretch stretch = { *cursor };
    bool passed = false, failed = false, could_not_run = false;
    for (; *cursor < end && same_setting(*cursor, stretch.sighting); ++*cursor) {
        enum status status = (*cursor)->status;
        bool is_pass = status == STATUS_PASS || status == STATUS_XPASS;
        passed |= is_pass || status == STATUS_FLAKY;
        failed |= !is_pass;
        could_not_run |= status == STATUS_NOT_RUN;
        stretch.sighting = is_pass ? stretch.sighting : *cursor;
    }
    stretch.verb = !failed ? NULL : could_not_run ? "skip" : passed ? "flaky" : "xfail";
    return stretch;
}

static void write_test(const struct sighting *first, const struct sighting *end,
                       const struct settings *settings, struct buffer *out)
{
    struct stretches stretches = { 0 };
    while (first < end) {
        struct stretch stretch = sum_up(&first, end);
        array_push(&stretches, stretch);
    }
    auto_strings struct strings written = { 0 };
    array_each(stretch, &stretches) {
        if (!stretch->verb)
            continue;
        auto_free char *condition = make_condition(stretch, &stretches, settings);
        auto_free char *rule = xformat("%s %s", stretch->verb, condition);
        if (strings_contain(&written, rule))
            continue;
        strings_add(&written, rule);
        buffer_format(out, "%-7s", stretch->verb);
        write_glob(stretch->sighting->test, out);
        buffer_format(out, "%s%s  # %s\n", *condition ? "  if " : "", condition,
                      status_name(stretch->sighting->status));
    }
    free(stretches.items);
}

static void add_setting(struct settings *settings, const struct sighting *sighting)
{
    array_each(setting, settings)
        if (same_setting(*setting, sighting))
            return;
    array_push(settings, sighting);
}

/* A test that never got to a device counts for each kind that its cell had. */
static void place_unplaced(struct baseline *baseline)
{
    static const char *const no_features[] = { NULL };
    static const struct site nowhere = { .kind = "", .facts = { no_features } };
    struct settings settings = { 0 };
    struct baseline added = { 0 };
    array_each(sighting, &baseline->sightings)
        if (sighting->site)
            add_setting(&settings, sighting);
    array_each(sighting, &baseline->sightings) {
        if (sighting->site)
            continue;
        sighting->site = &nowhere;
        array_each(setting, &settings) {
            if ((*setting)->cell != sighting->cell)
                continue;
            if (sighting->site != &nowhere)
                baseline_add(&added, sighting);
            sighting->site = (*setting)->site;
        }
    }
    free(settings.items);
    array_each(sighting, &added.sightings)
        baseline_add(baseline, sighting);
    baseline_clear(&added);
}

void baseline_write(struct baseline *baseline, struct buffer *out)
{
    place_unplaced(baseline);
    array_sort(&baseline->sightings, compare_sightings);
    struct settings settings = { 0 };
    array_each(sighting, &baseline->sightings)
        add_setting(&settings, sighting);
    const struct sighting *first = baseline->sightings.items;
    array_each(sighting, &baseline->sightings) {
        bool last = sighting == &baseline->sightings.items[baseline->sightings.count - 1];
        if (last || !string_is(sighting[1].test, first->test)) {
            write_test(first, sighting + 1, &settings, out);
            first = sighting + 1;
        }
    }
    free(settings.items);
}

void baseline_clear(struct baseline *baseline)
{
    free(baseline->sightings.items);
    *baseline = (struct baseline){ 0 };
}
