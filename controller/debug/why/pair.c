#include "controller/debug/why/pair.h"

#include "base/path.h"
#include "controller/debug/why/part.h"

enum {
    ADDED_FILES_NAMED_MAX = 5
};

static bool comes_from_runner(const struct recorded *job, const char *name)
{
    return !recorded_asked_variable(job->record, name);
}

/* What another runner sets is a difference between devices, and no change. */
static bool belongs_to_place(const struct job_pair *pair, const struct factor *factor)
{
    const struct recorded *sides = pair->sides;
    const char *name = factor->difference.name;
    return factor->kind == FACTOR_RUNNER ||
           (factor->kind == FACTOR_VARIABLE && !string_is(sides[0].host, sides[1].host) &&
            comes_from_runner(&sides[0], name) && comes_from_runner(&sides[1], name));
}

/* Which cases shared its job, and so how long that might take, is no change in the test. */
static void make_comparable(struct job_pair *pair)
{
    Rrun__Start *passing = pair->sides[SIDE_PASSING].record->start,
                *failing = pair->sides[SIDE_FAILING].record->start;
    start_drop_cases(passing);
    if (start_drop_cases(failing) && passing->limits && failing->limits)
        passing->limits->timeout_ms = failing->limits->timeout_ms;
}

int pair_open(struct job_pair *pair, const struct why_sources *sources, struct job_name pass,
              struct job_name failure, bool keeps_runner, struct error *err)
{
    struct recorded *passing = &pair->sides[SIDE_PASSING], *failing = &pair->sides[SIDE_FAILING];
    auto_strings struct strings libraries = { 0 };
    if (why_sources_open_job(sources, failure.host, failure.job, NULL, failing, err) < 0)
        return -1;
    recorded_list_libraries(failing->record, &libraries);
    if (why_sources_open_job(sources, pass.host, pass.job, &libraries, passing, err) < 0)
        return -1;
    make_comparable(pair);
    if (replay_check_has_cases(passing, err) < 0)
        return -1;
    differences_of_jobs(&pair->differences, pair->sides);
    pair->factors = (struct factors){ { passing, failing } };
    factors_find(&pair->factors, &pair->differences);
    size_t kept = 0;
    array_each(factor, &pair->factors.list)
        if (!keeps_runner || !belongs_to_place(pair, factor))
            pair->factors.list.items[kept++] = *factor;
    pair->factors.list.count = kept;
    pair->factors.runner = keeps_runner ? failing : NULL;

    bool travels = !string_is(pass.host, failure.host) && kept > (keeps_runner ? 0 : 1);
    if (travels && spool_download(&pair->spool, sources->cache_dir, passing, err) < 0)
        return -1;
    return travels && !keeps_runner ? spool_download(&pair->spool, sources->cache_dir, failing, err)
                                    : 0;
}

struct replay pair_mix(const struct job_pair *pair, const struct why_sources *sources,
                       const bool *taken, struct arena *arena)
{
    struct rerun_setup setup = sources->reruns;
    setup.spool = pair->spool.path;
    struct replay mixed = reruns_mix(&setup, &pair->factors, taken, arena);
    mixed.start->merge_output = pair->sides[SIDE_FAILING].record->start->merge_output;
    return mixed;
}

static const char *short_path(const struct job_pair *pair, const char *path)
{
    const char *below = path_below(path, text_of(pair->sides[SIDE_FAILING].record->start->cwd));
    return below && *below ? below : path;
}

static void add_with_values(const char *name, const struct difference *difference,
                            struct strings *names, struct strings *phrases)
{
    const char *const *values = difference->values;
    strings_add(names, name);
    strings_format(phrases, "%s (%.200s, not %.200s)", name,
                   values[SIDE_FAILING] ? values[SIDE_FAILING] : "unset",
                   values[SIDE_PASSING] ? values[SIDE_PASSING] : "unset");
}

/* The files that only one of the jobs has. They are tried only together. */
static void name_set_of_files(const struct job_pair *pair, const struct factor *factor,
                              struct strings *names, struct strings *phrases)
{
    auto_strings struct strings files = { 0 };
    array_each(difference, &pair->differences.list)
        if (difference->topic == ABOUT_INPUT && !(difference->values[0] && difference->values[1]) &&
            difference->is_added == factor->difference.is_added &&
            difference->is_doubtful == factor->difference.is_doubtful)
            strings_add(&files, short_path(pair, difference->name));
    if (!files.count || files.count > ADDED_FILES_NAMED_MAX) {
        strings_add(names, factor->difference.name);
        strings_format(phrases, "the new %s", factor->difference.name);
        return;
    }
    auto_free char *list = strings_join(&files, ", ");
    strings_add_all(names, &files);
    strings_format(phrases, "the files that came or went (%s)", list);
}

void pair_name_runners(const struct job_pair *pair, struct strings *names, struct strings *phrases)
{
    array_each(difference, &pair->differences.list)
        if (difference->topic <= ABOUT_LIBRARY && difference->values[0] && difference->values[1])
            add_with_values(difference->name, difference, names, phrases);
}

void pair_name_culprits(const struct job_pair *pair, const bool *taken, struct strings *names,
                        struct strings *phrases)
{
    array_each(factor, &pair->factors.list) {
        const struct difference *difference = &factor->difference;
        size_t index = (size_t)(factor - pair->factors.list.items);
        if (!taken[index] || !factor_is_certain(&pair->factors, index, taken))
            continue;
        if (factor->kind == FACTOR_FILE) {
            strings_add(names, short_path(pair, difference->name));
            strings_add(phrases, short_path(pair, difference->name));
        } else if (factor->kind == FACTOR_FILES || factor->kind == FACTOR_ADDED_FILES) {
            name_set_of_files(pair, factor, names, phrases);
        } else if (factor->kind == FACTOR_RUNNER) {
            strings_add(names, difference->values[SIDE_FAILING]);
            strings_add(phrases, difference->values[SIDE_FAILING]);
        } else {
            add_with_values(factor->kind == FACTOR_DRIVER ? "driver" : difference->name, difference,
                            names, phrases);
        }
    }
}

void pair_clear(struct job_pair *pair)
{
    factors_clear(&pair->factors);
    differences_clear(&pair->differences);
    spool_remove(&pair->spool);
    recorded_clear(&pair->sides[0]);
    recorded_clear(&pair->sides[1]);
}
