#include "agent/records/records.h"

#include "agent/records/archive.h"
#include "agent/records/crashes.h"
#include "agent/records/fingerprint.h"
#include "agent/records/secrets.h"
#include "base/digest.h"
#include "base/path.h"
#include "base/work.h"
#include "proto/calls.h"
#include "proto/ending.h"
#include "proto/layers.h"
#include "proto/levels.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

struct records {
    struct archive *archive;
    struct runner_facts *facts;
    struct given_drivers *drivers;
    struct workers *pruner;
};

struct records *records_new(const char *state_dir, struct store *store,
                            const struct sandbox_config *sandbox, struct installed_drivers *drivers,
                            const struct record_settings *settings)
{
    struct records *records = xalloc(sizeof *records);
    *records = (struct records){ archive_new(state_dir, store), facts_new(sandbox, drivers),
                                 given_drivers_new(drivers, store, sandbox), workers_new(1) };
    records_configure(records, settings);
    return records;
}

void records_configure(struct records *records, const struct record_settings *settings)
{
    archive_set_limits(records->archive, settings->size_bytes, settings->age_ms);
    facts_configure(records->facts, settings->features, settings->environment, settings->devices);
}

static void prune(void *context)
{
    archive_prune(((struct records *)context)->archive);
}

static void on_pruned(void *context)
{
    records_prune(context);
}

void records_prune(struct records *records)
{
    if (workers_are_idle(records->pruner) && archive_wants_pruning(records->archive))
        work_submit(records->pruner, prune, on_pruned, records);
}

void records_free(struct records *records)
{
    if (!records)
        return;
    records_prune(records);
    workers_free(records->pruner);
    archive_free(records->archive);
    facts_free(records->facts);
    given_drivers_free(records->drivers);
    free(records);
}

struct archive *records_archive(struct records *records)
{
    return records->archive;
}

struct runner_facts *records_facts(struct records *records)
{
    return records->facts;
}

Rrun__Fingerprint *records_fingerprint(struct records *records, struct arena *arena)
{
    return facts_fingerprint(records->facts, arena);
}

static const char *describe_isolation(const Rrun__Start *start, struct arena *arena)
{
    if (start->isolation == RRUN__ISOLATION__OFF)
        return "off";
    auto_strings struct strings parts = { 0 };
    strings_add(&parts, level_name(start->isolation));
    if (level_bars_network(start->isolation) && start->net)
        strings_add(&parts, "network");
    (void)allowable_calls_list(start->allowed_calls, &parts);
    auto_free char *text = strings_join(&parts, ", with ");
    return arena_strdup(arena, text);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(text_of((*(Rrun__Fact *const *)a)->name),
                  text_of((*(Rrun__Fact *const *)b)->name));
}

/* `seen_below` is where the test saw the runner's "/". */
static void add_libraries(struct records *records, const struct strings *paths,
                          const char *seen_below, const struct strings *grafts, Rrun__Evidence *out,
                          struct arena *arena)
{
    out->libraries = arena_new(arena, Rrun__Fact *, paths->count);
    array_each(path, paths) {
        const char *own =
            path_below_any(*path, strings_list(grafts)) ? NULL : string_after(*path, seen_below);
        Rrun__Fact *library = own ? facts_describe_library(records->facts, own, arena) : NULL;
        if (library)
            out->libraries[out->n_libraries++] = library;
    }
    qsort(out->libraries, out->n_libraries, sizeof(Rrun__Fact *), by_name);
}

/* `rrun why` gives its secrets to the jobs of one call, and a user can send any number. */
static uint64_t bind_to_user(uint64_t caller, const char *user)
{
    auto_free char *both = xformat("%" PRIu64 " %s", caller, user);
    memcpy(&caller, digest_of(both, strlen(both)).bytes, sizeof caller);
    return caller;
}

/* Where the loaded libraries are not known, those that the program needs stand in for them. */
static bool record(struct records *records, const struct ended_job *job, Rrun__Start *start,
                   const Rrun__Exit *exit, struct arena *arena)
{
    Rrun__Evidence seen = *exit->evidence;
    seen.fingerprint = NULL;
    if (!seen.n_libraries) {
        auto_strings struct strings needed = { 0 };
        message_get_list(exit, from_runner, &needed);
        add_libraries(records, &needed, "", job->grafts, &seen, arena);
    }
    Rrun__Exit end = *exit;
    end.evidence = &seen;
    end.files = NULL;
    start->files = NULL;
    start->caller = bind_to_user(start->caller, job->user);
    /* Run again, a cold job is cold, and a warm one has the cache that it had. */
    if (start->jit_cache)
        start->jit_cache_of = exit->warm_cache.len ? exit->warm_cache : bytes_of(JIT_CACHE_NONE);

    Rrun__Record record = RRUN__RECORD__INIT;
    record.job = bytes_of(job->name);
    record.user = bytes_of(job->user);
    record.ended_s = time(NULL);
    record.start = start;
    record.exit = &end;
    record.tree = job->files.own;
    record.neighbours = job->neighbours.items;
    record.n_neighbours = job->neighbours.count;
    message_set_list(&record, devices, arena, job->devices);
    if (!ending_is_clean(ending_of(exit))) {
        record.fingerprint = exit->evidence->fingerprint;
        return archive_add_failure(records->archive, &record, job->files.common);
    }
    auto_buffer struct buffer runner = { 0 };
    facts_pack_recent(records->facts, &runner);
    return archive_add_pass(records->archive, &record, &runner, job->files.common);
}

void records_add_job(struct records *records, const struct ended_job *job, Rrun__Exit *exit,
                     struct arena *arena)
{
    Rrun__Evidence *out = exit->evidence = arena_new(arena, Rrun__Evidence, 1);
    rrun__evidence__init(out);
    out->isolation = bytes_of(describe_isolation(job->start, arena));
    out->driver = given_driver_describe(records->drivers, &job->driver, exit, arena);
    out->skipped_breakpoint = job->result->skipped_breakpoint;
    crashes_describe(&job->result->crash, out, arena);
    if (job->kernel_log)
        message_set_list(out, kernel_log, arena, job->kernel_log);
    struct ending ending = ending_of(exit);
    if (!ending_is_clean(ending)) {
        out->fingerprint = records_fingerprint(records, arena);
        add_libraries(records, &job->result->crash.libraries,
                      message_image(job->start) ? SANDBOX_RUNNER : "", job->grafts, out, arena);
    }
    Rrun__Start *start = secrets_remove(job->start, exit, arena);
    if (ending.kind != ENDING_NO_VERDICT)
        out->recorded = record(records, job, start, exit, arena);
}
