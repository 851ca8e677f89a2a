#include "controller/suite/expect/baseline.h"

#include "base/words.h"

#include <stdlib.h>

/* One sighting for each kind of device and variation that the run saw. */
struct settings {
    const struct sighting **items;
    size_t count, capacity;
};

void baseline_add(struct baseline *baseline, const struct sighting *sighting)
{
    array_push(&baseline->sightings, *sighting);
}

static bool same_setting(const struct sighting *a, const struct sighting *b)
{
    return a->vary == b->vary && string_is(a->site->kind, b->site->kind);
}

static bool failed(const struct sighting *sighting)
{
    return sighting->status != STATUS_PASS && sighting->status != STATUS_XPASS;
}

static int compare_sightings(const void *a, const void *b)
{
    const struct sighting *left = a, *right = b;
    int order = strcmp(left->test, right->test);
    if (!order)
        order = strcmp(left->site->kind, right->site->kind);
    return order ? order : (left->vary > right->vary) - (left->vary < right->vary);
}

static const char *find_lacking(const char *const *names, const char *const *among)
{
    for (; *names; names++)
        if (cell_can_name(*names) && !string_among(*names, among))
            return *names;
    return NULL;
}

/* Adds a term that holds for the names `ours` and not for `theirs`, if there is one. */
static bool tell_names_apart(const char *const *ours, const char *const *theirs, bool need_value,
                             struct strings *terms)
{
    const char *name = find_lacking(ours, theirs);
    bool negated = !name || (need_value && !strchr(name, '='));
    if (negated && !(name = find_lacking(theirs, ours)))
        return false;
    auto_free char *term = xformat("%s%s", negated ? "!" : "", name);
    strings_add_new(terms, term);
    return true;
}

static void tell_apart(const struct sighting *ours, const struct sighting *theirs,
                       struct strings *terms)
{
    const struct facts *facts = &ours->site->facts, *others = &theirs->site->facts;
    if (tell_names_apart(facts->features, others->features, false, terms))
        return;
    const char *version = facts->driver ? strpbrk(facts->driver, "0123456789") : NULL;
    if (version && !string_is(facts->driver, others->driver)) {
        auto_free char *term =
            xformat("driver == %.*s", (int)strspn(version, "0123456789."), version);
        strings_add_new(terms, term);
        return;
    }
    tell_names_apart(strings_list(ours->vary), strings_list(theirs->vary), true, terms);
}

static void write_glob(const char *name, struct buffer *out)
{
    auto_buffer struct buffer glob = { 0 };
    for (; *name; name++) {
        if (strchr("*?[\\", *name))
            buffer_add_text(&glob, "\\");
        buffer_add(&glob, *name == '\n' || *name == '\r' ? "?" : name, 1);
    }
    words_quote(out, buffer_text(&glob));
}

/* A rule is narrowed to the failing setting, unless the test failed in all that the run saw. */
static void write_rule(const struct sighting *failure, bool flaky, const struct settings *others,
                       struct buffer *out)
{
    auto_strings struct strings terms = { 0 };
    array_each(other, others)
        if (!same_setting(failure, *other))
            tell_apart(failure, *other, &terms);
    auto_free char *condition = strings_join(&terms, " && ");
    buffer_add_text(out, flaky ? "flaky  " : "xfail  ");
    write_glob(failure->test, out);
    buffer_format(out, "%s%s  # %s\n", terms.count ? "  if " : "", condition,
                  status_name(failure->status));
}

struct stretch {
    const struct sighting *failure; /* NULL if none failed */
    bool flaky;
};

static void write_test(const struct sighting *first, const struct sighting *end,
                       const struct settings *settings, struct buffer *out)
{
    ARRAY(struct stretch) stretches = { 0 };
    size_t always_failed = 0;
    for (const struct sighting *at = first; at < end; first = at) {
        struct stretch stretch = { 0 };
        for (; at < end && same_setting(at, first); at++) {
            stretch.failure = failed(at) ? at : stretch.failure;
            stretch.flaky |= !failed(at) || at->status == STATUS_FLAKY;
        }
        always_failed += !stretch.flaky;
        if (stretch.failure)
            array_push(&stretches, stretch);
    }
    if (always_failed == settings->count)
        stretches.count = 1;
    array_each(stretch, &stretches)
        write_rule(stretch->failure, stretch->flaky,
                   always_failed == settings->count ? &(struct settings){ 0 } : settings, out);
    free(stretches.items);
}

void baseline_write(struct baseline *baseline, struct buffer *out)
{
    array_sort(&baseline->sightings, compare_sightings);
    struct settings settings = { 0 };
    array_each(sighting, &baseline->sightings) {
        bool known = false;
        array_each(setting, &settings)
            known |= same_setting(*setting, sighting);
        if (!known)
            array_push(&settings, sighting);
    }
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
