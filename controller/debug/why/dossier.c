#include "controller/debug/why/dossier.h"

#include "controller/attempt/verdict.h"
#include "controller/debug/records/layered.h"

#include <stdlib.h>

enum {
    /* So that their names fit on a command line. */
    EARLIER_CASES_MAX_BYTES = 96 * 1024,
    CASE_WORD_BYTES = 32,
    /* How long a run waits for a busy device. Another place may tell something new, but a twin
     * (a device of the same kind on the same host) only saves time. */
    OTHER_PLACE_PATIENCE_MS = 30000,
    TWIN_PATIENCE_MS = 3000
};

static const char *first_line(struct dossier *dossier, const char *text)
{
    return arena_format(&dossier->arena, "%.*s", (int)strcspn(text, "\n"), text);
}

static void on_planned(void *context)
{
    *(bool *)context = true;
    loop_quit();
}

static int plan_live(struct dossier *dossier, struct error *err)
{
    const struct rerunnable *live = dossier->target->live;
    struct plan *plan = &dossier->plan;
    const Rrun__Record *record = dossier->failure.record;
    /* With nobody watching, that would take the device from all of its users again and again. */
    if (record && record_hung_device(record))
        return error_set(err, 0, "it hung the device; 'rrun why %s@%s' looks into it all the same",
                         dossier->failure.job, dossier->failure.address);
    bool is_made = false;
    is_made =
        plan_begin(dossier->sources->reruns.planner, &live->request, plan, on_planned, &is_made);
    while (!is_made && !*dossier->sources->is_stopped)
        loop_run();
    if (!is_made || plan->error) {
        error_format(err, 0, "%s", is_made ? plan->error : "its files were not awaited");
        plan_clear(plan);
        return -1;
    }
    /* It starts from the kernels that the failure had, and adds none. */
    plan->start.jit_cache_of = record && record->exit->warm_cache.len ? record->exit->warm_cache
                                                                      : bytes_of(JIT_CACHE_NONE);
    dossier->job = (struct replay){ &plan->start, plan->inputs, live->placement };
    dossier->job.placement.host = dossier->target->host;
    dossier->job.placement.device = live->device;
    dossier->job.placement.kind = NULL;
    array_push(&dossier->cases, (struct timed_case){ live->test, live->timeout_ms });
    dossier->symptom =
        (struct symptom){ dossier->target->status, live->test->kind != TEST_CASE, live->ending };
    return 0;
}

/* Its place among the record's cases, or their number if it is not there. */
static size_t find_case(const Rrun__Record *record, const char *test)
{
    size_t place = 0;
    while (place < record->n_cases && !string_is(text_of(record->cases[place]->test), test))
        place++;
    return place;
}

static struct replay replay_failure(struct dossier *dossier, bool chooses_cases,
                                    struct strings *notes)
{
    const struct rerun_setup *setup = &dossier->sources->reruns;
    const Rrun__Record *record = dossier->failure.record;
    Rrun__Start *start =
        replay_start(&setup->replay, setup->planner, &dossier->failure, notes, &dossier->arena);
    start->merge_output = record->start->merge_output;
    if (chooses_cases)
        start_drop_cases(start);
    if (dossier->spool.path)
        replay_confine(&setup->replay, start, notes);
    return (struct replay){ start,
                            replay_files_in_scope(setup->replay.scope, setup->planner, start,
                                                  record->tree, dossier->spool.path,
                                                  &dossier->arena),
                            replay_own_place(&setup->replay, &dossier->failure) };
}

static int plan_recorded(struct dossier *dossier, struct error *err)
{
    const struct why_target *target = dossier->target;
    const Rrun__Record *record = dossier->failure.record;
    const struct framework *framework = start_framework(record->start);
    size_t place = find_case(record, target->test);
    const Rrun__Case *own = !framework                ? NULL
                            : place < record->n_cases ? record->cases[place]
                                                      : record->start->cases->only;
    struct ending ending = ending_of(record->exit);
    if (!own && replay_check_has_cases(&dossier->failure, err) < 0)
        return -1;
    if (!own && ending_is_clean(ending))
        return error_set(
            err, 0,
            "it exited with %d and failed by its suite's rules, which only 'rrun test --why' knows",
            ending.code);
    struct test whole = { .name = target->test, .traits = &test_plain_traits };
    const struct test *test = own ? case_to_test(own, framework, &dossier->arena)
                                  : arena_copy(&dossier->arena, &whole, sizeof whole);
    const struct replay_settings *settings = &dossier->sources->reruns.replay;
    array_push(&dossier->cases,
               (struct timed_case){ test, settings->typed.timeout ? settings->plan.timeout_ms
                                          : own                   ? own->timeout_ms
                                                                  : 0 });
    dossier->job = replay_failure(dossier, own, &dossier->notes);
    replay_note_withheld(settings, &dossier->failure, NULL, &dossier->withheld);
    if (record->start->has_input && !own)
        strings_add(&dossier->notes, "it ran again without its stdin, which is not recorded");
    dossier->symptom = (struct symptom){ target->status, !own, ending };
    if (!own || target->status == STATUS_LOST)
        dossier->symptom.status =
            verdict_of_exit(&whole, record->exit, &(struct findings){ 0 }).status;
    return 0;
}

/* If not all fit on a command line, it takes those that ran last. */
static void add_earlier_cases(struct dossier *dossier, size_t own)
{
    const Rrun__Record *record = dossier->failure.record;
    struct timed_case test = dossier->cases.items[--dossier->cases.count];
    size_t first = own;
    for (size_t bytes = 0; first; first--)
        if ((bytes += record->cases[first - 1]->key.len + record->cases[first - 1]->group.len +
                      CASE_WORD_BYTES) > EARLIER_CASES_MAX_BYTES)
            break;
    if (first)
        strings_format(&dossier->notes, "the first %zu of the %zu cases before it were not tried",
                       first, own);
    for (size_t i = first; i < own; i++)
        array_push(&dossier->cases,
                   (struct timed_case){
                       case_to_test(record->cases[i], test.test->framework, &dossier->arena),
                       record->cases[i]->timeout_ms });
    dossier->facts.earlier_count = dossier->cases.count;
    array_push(&dossier->cases, test);
}

/* Gives NULL if its runner has not answered. Of several devices, any is taken. */
static const struct site *find_home(const struct dossier *dossier)
{
    const struct placement *home = &dossier->job.placement;
    struct host_view host = why_sources_host(dossier->sources, home->host);
    for (const struct site *site = host.sites; site < host.sites + host.site_count; site++)
        if (!home->device || string_is(home->device, site->device))
            return site;
    return NULL;
}

static size_t room_for_neighbours(const struct dossier *dossier, const struct site *home)
{
    unsigned shares = dossier->failure.record->n_devices ? SMALLER(home->shares, home->hello->slots)
                                                         : home->hello->slots;
    return LARGER(shares, 1) - 1;
}

static void add_company(struct dossier *dossier)
{
    const Rrun__Record *record = dossier->failure.record;
    struct span span = { 0, (int64_t)(record->exit->duration_us / 1000) };
    size_t own = find_case(record, dossier->target->test);
    if (own < record->n_cases && dossier->cases.items->test->kind == TEST_CASE) {
        span = (struct span){ (int32_t)record->cases[own]->from_ms,
                              (int32_t)record->cases[own]->to_ms };
        dossier->symptom.began_as_case = true;
        add_earlier_cases(dossier, own);
    }
    dossier->symptom.duration_ms = (uint64_t)LARGER(span.to_ms - span.from_ms, 0);
    struct company *company = &dossier->company;
    const struct site *home = find_home(dossier);
    company_find(company, dossier->sources, &dossier->failure, span,
                 home ? room_for_neighbours(dossier, home) : 0);
    dossier->facts.neighbour_count = company->list.count;
    dossier->facts.groups = company->groups.items;
    dossier->facts.group_count = company->groups.count;
    strings_add_all(&dossier->notes, &company->troubles);
    if (company->left_out)
        strings_format(&dossier->notes, "%zu of its neighbours were not tried", company->left_out);
    if ((record->exit->had_company && !record->n_neighbours) ||
        (home && !message_list_has(home->hello, abilities, ABILITY_CASES)))
        strings_add(&dossier->notes,
                    "its company is not known: the runner's agent was too old to record it");
}

static bool has_place(const struct dossier *dossier, const char *host, const char *device)
{
    const struct placement *home = &dossier->job.placement;
    bool is_known =
        string_is(home->host, host) && (!home->device || string_is(home->device, device));
    for (size_t i = 0; i < dossier->facts.place_count; i++) {
        const struct other_place *place = &dossier->places[i];
        is_known |=
            string_is(place->host, host) && (!place->device || string_is(place->device, device));
    }
    return is_known;
}

static void add_twins(struct dossier *dossier, const struct site_list *sites)
{
    const struct site *home = dossier->job.placement.device ? find_home(dossier) : NULL;
    array_each(site, sites)
        if (home && *site != home && string_is((*site)->host, home->host) &&
            string_is((*site)->kind, home->kind) && dossier->facts.twin_count < INQUIRY_TWINS_MAX)
            dossier->twins[dossier->facts.twin_count++] = (*site)->device;
}

/* A twin on the same host differs least, and so comes first. Then one of each other kind. */
static void add_places(struct dossier *dossier)
{
    struct placement anywhere = dossier->job.placement;
    const char *home = anywhere.host;
    bool by_host = anywhere.gpus > 1 || (!anywhere.device && dossier->failure.record &&
                                         dossier->failure.record->n_devices > 1);
    anywhere.host = anywhere.device = NULL;
    anywhere.gpus = by_host ? 1 : anywhere.gpus;
    struct site_list sites = { 0 };
    dispatch_list_choices(dossier->sources->reruns.dispatch, &anywhere, &sites);
    add_twins(dossier, &sites);
    auto_strings struct strings kinds = { 0 };
    enum {
        TWIN,
        NEW_KIND,
        ANY
    };
    for (int round = TWIN; round <= ANY; round++) {
        array_each(each, &sites) {
            const struct site *site = *each;
            const char *device = by_host ? NULL : site->device;
            bool is_due =
                round == ANY || (round == NEW_KIND ? !strings_contain(&kinds, site->kind)
                                                   : !kinds.count && string_is(site->host, home));
            if (!is_due || dossier->facts.place_count == INQUIRY_PLACES_MAX ||
                has_place(dossier, site->host, device))
                continue;
            dossier->places[dossier->facts.place_count++] =
                (struct other_place){ site->host, device };
            strings_add(&kinds, site->kind);
        }
    }
    free(sites.items);
}

static bool has_same_vary(const json_t *vary, const json_t *attempt)
{
    const json_t *other = json_object_get(attempt, "vary");
    return !vary || (!json_object_size(vary) && !json_object_size(other)) ||
           json_equal(vary, other);
}

/* The last pass on its own host differs least. A later pass on another speaks for the device. */
static void recall_passes(struct dossier *dossier)
{
    const struct why_target *target = dossier->target;
    const struct why_sources *sources = dossier->sources;
    json_auto_t *passes = json_array();
    json_auto_t *failures = json_array();
    sources->recall(sources->context, target->test, passes, failures);
    const json_t *newest = NULL, *at_home = NULL;
    for (size_t i = 0; i < json_array_size(passes) && !at_home; i++) {
        const json_t *pass = json_array_get(passes, i);
        if (!has_same_vary(target->vary, pass) || !*event_text(pass, "job"))
            continue;
        bool is_home = string_is(event_text(pass, "host"), target->host);
        bool is_earlier = event_number(pass, "started") < target->started_s &&
                          !string_is(event_text(pass, "run"), target->run);
        if (is_earlier && !newest && why_sources_host(sources, event_text(pass, "host")).name)
            newest = pass;
        at_home = is_earlier && is_home ? pass : NULL;
        for (size_t j = 0; j < json_array_size(failures) && !is_home; j++) {
            const json_t *failure = json_array_get(failures, j);
            dossier->facts.suspects_device |=
                string_is(event_text(failure, "host"), target->host) &&
                event_number(failure, "started") < event_number(pass, "started");
        }
    }
    dossier->last_pass = json_deep_copy(at_home ? at_home : newest);
    dossier->facts.has_last_pass = dossier->last_pass != NULL;
}

/* Only a process that fails shows its libraries, so a program behind FileCheck does not. On
 * NVIDIA's devices, CUDA is then the best guess. */
static void add_checkers(struct dossier *dossier, const Rrun__Record *record)
{
    const Rrun__Evidence *evidence = record->exit->evidence;
    unsigned *checkers = &dossier->facts.checkers;
    for (size_t i = 0; evidence && i < evidence->n_libraries; i++)
        *checkers |= checkers_for_library(text_of(evidence->libraries[i]->name));
    for (size_t i = 0; record->tree && i < record->tree->n_entries; i++)
        *checkers |= checkers_for_library(text_of(record->tree->entries[i]->path));
    for (size_t i = 0; !*checkers && record->n_devices && i < record->fingerprint->n_facts; i++)
        *checkers =
            checkers_for_library(text_of(record->fingerprint->facts[i]->name)) & 1U << CHECKER_CUDA;
}

struct dossier *dossier_open(const struct why_sources *sources, const struct why_target *target)
{
    struct dossier *dossier = xalloc(sizeof *dossier);
    *dossier = (struct dossier){ sources, target };
    struct error err;
    bool has_files = why_sources_open_job(sources, target->host, target->job, NULL,
                                          &dossier->failure, &err) == 0;
    if (target->live && !dossier->failure.record)
        strings_format(&dossier->notes, "its company is not known: %s",
                       first_line(dossier, err.text));
    if (target->live ? plan_live(dossier, &err) < 0
                     : !has_files || plan_recorded(dossier, &err) < 0) {
        dossier->trouble = first_line(dossier, err.text);
        return dossier;
    }
    if (dossier->failure.record) {
        add_company(dossier);
        add_checkers(dossier, dossier->failure.record);
        dossier->facts.was_warm = dossier->failure.record->exit->warm_cache.len;
    }
    add_places(dossier);
    recall_passes(dossier);
    return dossier;
}

void dossier_compare(struct dossier *dossier, unsigned pass)
{
    struct job_name passing = { event_text(dossier->last_pass, "job"),
                                event_text(dossier->last_pass, "host") };
    if (pass != PASS_LAST)
        passing = (struct job_name){ dossier->places[pass - PASS_AT_PLACE].passing_job,
                                     dossier->places[pass - PASS_AT_PLACE].host };
    struct job_name failing = { dossier->failing_job, dossier->target->host };
    struct job_pair *pair = arena_new(&dossier->arena, struct job_pair, 1);
    struct error err;
    dossier->facts.passes[pass].is_made = true;
    if (pair_open(pair, dossier->sources, passing, failing, pass == PASS_LAST, &err) < 0) {
        if (!*dossier->sources->is_stopped)
            strings_format(&dossier->notes, "it was not compared with its %s: %s",
                           pass == PASS_LAST ? "last pass" : "pass there",
                           first_line(dossier, err.text));
        pair_clear(pair);
        return;
    }
    if (!dossier->withheld.count && pair->factors.list.count)
        replay_note_withheld(&dossier->sources->reruns.replay, &pair->sides[SIDE_PASSING],
                             &pair->sides[SIDE_FAILING], &dossier->withheld);
    dossier->pairs[pass] = pair;
    dossier->facts.passes[pass].differences = pair->factors.list.count;
}

struct placement dossier_place(const struct dossier *dossier, struct experiment experiment)
{
    struct placement placement = dossier->job.placement;
    const struct other_place *other = NULL;
    if (experiment.kind == EXPERIMENT_ELSEWHERE)
        other = &dossier->places[experiment.index];
    if (experiment.kind == EXPERIMENT_MIXED && experiment.index != PASS_LAST) {
        const struct factors *factors = &dossier->pairs[experiment.index]->factors;
        other = &dossier->places[experiment.index - PASS_AT_PLACE];
        for (size_t i = 0; i < experiment.count; i++)
            other =
                experiment.taken[i] && factors->list.items[i].kind == FACTOR_RUNNER ? NULL : other;
    }
    if (experiment.twin)
        placement.device = dossier->twins[experiment.twin - 1];
    if (other) {
        placement.host = other->host;
        placement.device = other->device;
    }
    placement.exclusive = experiment.kind != EXPERIMENT_BESIDE;
    placement.quota = NULL;
    if (experiment.kind == EXPERIMENT_BESIDE)
        placement_claim_no_memory(&placement);
    return placement;
}

static void on_run(void *context, const struct page *page, const struct outcome *outcome)
{
    struct dossier *dossier = context;
    enum sighting seen = page->runs.items[page->runs.count - 1];
    if (page->experiment.kind == EXPERIMENT_ALONE && !page->experiment.twin && seen == SEEN_FAILURE)
        dossier->failing_job = arena_strdup(&dossier->arena, outcome->job);
    if (page->experiment.kind == EXPERIMENT_ELSEWHERE && seen == SEEN_PASS)
        dossier->places[page->experiment.index].passing_job =
            arena_strdup(&dossier->arena, outcome->job);
}

/* A record's files reach another runner through this machine. */
static int let_travel(struct dossier *dossier, struct error *err)
{
    if (dossier->travelling.start)
        return 0;
    if (spool_download(&dossier->spool, dossier->sources->cache_dir, &dossier->failure, err) < 0)
        return -1;
    auto_strings struct strings notes = { 0 };
    dossier->travelling =
        replay_failure(dossier, dossier->cases.items->test->kind == TEST_CASE, &notes);
    if (replay_is_looser(dossier->job.start, dossier->travelling.start))
        return error_set(err, 0,
                         "it would have more isolation there, unless --sandbox, --net and "
                         "--allow-call say otherwise");
    return 0;
}

static void cast_extras(struct dossier *dossier, struct experiment experiment, struct cast *cast,
                        struct arena *arena)
{
    cast->extras = arena_new(arena, struct extra *, experiment.count);
    for (size_t i = 0; i < experiment.count; i++)
        if (experiment.taken[i])
            cast->extras[cast->extra_count++] = &dossier->company.list.items[i];
}

static void cast_checker(struct dossier *dossier, enum checker checker, struct cast *cast,
                         struct arena *arena)
{
    if (!dossier->checkers[checker])
        dossier->checkers[checker] = checker_reader_new(checker);
    cast->checker = dossier->checkers[checker];
    checker_reader_hide_secrets(cast->checker, cast->test.job.start);
    checker_wrap(checker, &cast->test, dossier->symptom.status != STATUS_TIMEOUT, arena);
}

bool dossier_cast(struct dossier *dossier, struct experiment experiment, struct cast *ret,
                  struct inputs **ret_inputs, struct arena *arena)
{
    const struct why_sources *sources = dossier->sources;
    struct placement placement = dossier_place(dossier, experiment);
    struct replay job = dossier->job;
    bool is_away = !string_is(placement.host, job.placement.host);
    *ret_inputs = NULL;
    if (experiment.kind == EXPERIMENT_MIXED) {
        job = pair_mix(dossier->pairs[experiment.index], sources, experiment.taken, arena);
        *ret_inputs = job.inputs;
    } else if (is_away && !dossier->target->live) {
        struct error err;
        if (dossier->cannot_travel || let_travel(dossier, &err) < 0) {
            dossier->cannot_travel =
                dossier->cannot_travel ? dossier->cannot_travel : first_line(dossier, err.text);
            notebook_open(&dossier->notebook, experiment)->trouble = dossier->cannot_travel;
            return false;
        }
        job = dossier->travelling;
    }
    job.placement = placement;

    size_t own = dossier->cases.count - 1, count = 0;
    struct timed_case *cases = arena_new(arena, struct timed_case, dossier->cases.count);
    for (size_t i = 0; i <= own; i++)
        if (i == own || (experiment.kind == EXPERIMENT_AFTER && experiment.taken[i]))
            cases[count++] = dossier->cases.items[i];
    *ret = (struct cast){ part_make(job, cases, count, sources->reruns.planner, arena),
                          .symptom = &dossier->symptom,
                          experiment.kind == EXPERIMENT_ELSEWHERE ? OTHER_PLACE_PATIENCE_MS
                          : experiment.twin                       ? TWIN_PATIENCE_MS
                                                                  : 0,
                          on_run, dossier };
    if (experiment.kind == EXPERIMENT_COLD)
        ret->test.job.start->jit_cache = false;
    if (experiment.kind == EXPERIMENT_CHECKED)
        cast_checker(dossier, experiment.index, ret, arena);
    if (experiment.kind == EXPERIMENT_BESIDE)
        cast_extras(dossier, experiment, ret, arena);
    return true;
}

void dossier_free(struct dossier *dossier)
{
    for (size_t i = 0; i < INQUIRY_PASSES; i++)
        if (dossier->pairs[i])
            pair_clear(dossier->pairs[i]);
    for (enum checker checker = 0; checker < CHECKER_COUNT; checker++)
        checker_reader_free(dossier->checkers[checker]);
    company_clear(&dossier->company);
    if (dossier->job.inputs && !dossier->target->live)
        inputs_release(dossier->job.inputs);
    if (dossier->travelling.inputs)
        inputs_release(dossier->travelling.inputs);
    plan_clear(&dossier->plan);
    spool_remove(&dossier->spool);
    recorded_clear(&dossier->failure);
    notebook_clear(&dossier->notebook);
    strings_clear(&dossier->notes);
    strings_clear(&dossier->withheld);
    free(dossier->cases.items);
    json_decref(dossier->last_pass);
    arena_clear(&dossier->arena);
    free(dossier);
}
