#include "agent/evidence/internal.h"

#include "base/clock.h"
#include "base/path.h"
#include "proto/ending.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>

enum {
    RECENT_MS = 1000
};

struct evidence *evidence_new(struct agent *agent)
{
    struct evidence *evidence = xalloc(sizeof *evidence);
    evidence->agent = agent;
    evidence->libraries.sandbox = &agent->sandbox;
    archive_init(&evidence->archive, agent->state.path, &agent->store, &agent->config);
    TAILQ_INIT(&evidence->downloads);
    return evidence;
}

void evidence_free(struct evidence *evidence)
{
    if (!evidence)
        return;
    archive_close(&evidence->archive);
    libraries_clear(&evidence->libraries);
    arena_clear(&evidence->recent_arena);
    free(evidence->cpu_model);
    free(evidence);
}

static Rrun__Fingerprint *recent_fingerprint(struct evidence *evidence)
{
    if (!evidence->recent || clock_ms() - evidence->recent_ms >= RECENT_MS) {
        arena_clear(&evidence->recent_arena);
        evidence->recent = evidence_fingerprint(evidence, &evidence->recent_arena);
        evidence->recent_ms = clock_ms();
    }
    return evidence->recent;
}

static const char *describe_isolation(const Rrun__Start *start)
{
    if (start->isolation == RRUN__ISOLATION__FULL)
        return start->net ? "full, with network" : "full";
    return start->isolation == RRUN__ISOLATION__OFF ? "off" : "no-namespaces";
}

static int by_name(const void *a, const void *b)
{
    return strcmp(text_of((*(Rrun__Fact *const *)a)->name),
                  text_of((*(Rrun__Fact *const *)b)->name));
}

static void add_libraries(struct evidence *evidence, const struct strings *paths,
                          const struct strings *grafts, Rrun__Evidence *out, struct arena *arena)
{
    out->libraries = arena_new(arena, Rrun__Fact *, paths->count);
    array_each(path, paths) {
        Rrun__Fact *library = path_below_any(*path, strings_list(grafts))
                                  ? NULL
                                  : library_describe(&evidence->libraries, *path, arena);
        if (library)
            out->libraries[out->n_libraries++] = library;
    }
    qsort(out->libraries, out->n_libraries, sizeof(Rrun__Fact *), by_name);
}

static bool has_failed(const Rrun__Exit *exit)
{
    int status = (int)exit->wait_status;
    return exit->outcome != RRUN__EXIT__OUTCOME__ENDED || !WIFEXITED(status) ||
           (WEXITSTATUS(status) != 0 && WEXITSTATUS(status) != EXIT_CODE_SKIP);
}

/* Where the loaded libraries are not known, those that the program needs stand in for them. */
static bool record(struct evidence *evidence, const struct ended_job *job, Rrun__Start *start,
                   const Rrun__Exit *exit, struct arena *arena)
{
    Rrun__Evidence seen = *exit->evidence;
    seen.fingerprint = NULL;
    if (!seen.n_libraries) {
        auto_strings struct strings needed = { 0 };
        message_get_list(exit, from_runner, &needed);
        add_libraries(evidence, &needed, job->grafts, &seen, arena);
    }
    Rrun__Exit end = *exit;
    end.evidence = &seen;
    end.files = NULL;
    start->files = NULL;

    Rrun__Record record = RRUN__RECORD__INIT;
    record.job = bytes_of(job->name);
    record.ended_s = time(NULL);
    record.start = start;
    record.exit = &end;
    record.tree = job->files.own;
    message_set_list(&record, devices, arena, job->devices);
    record.fingerprint =
        has_failed(exit) ? exit->evidence->fingerprint : recent_fingerprint(evidence);
    return (has_failed(exit) ? archive_add_failure : archive_add_pass)(&evidence->archive, &record,
                                                                       job->files.common);
}

void evidence_on_exit(struct evidence *evidence, const struct ended_job *job, Rrun__Exit *exit,
                      struct arena *arena)
{
    Rrun__Evidence *out = exit->evidence = arena_new(arena, Rrun__Evidence, 1);
    rrun__evidence__init(out);
    out->isolation = bytes_of(describe_isolation(job->start));
    crashes_describe(&job->result->crash, out, arena);
    if (job->kernel_log)
        message_set_list(out, kernel_log, arena, job->kernel_log);
    if (has_failed(exit)) {
        out->fingerprint = evidence_fingerprint(evidence, arena);
        add_libraries(evidence, &job->result->crash.libraries, job->grafts, out, arena);
    }
    Rrun__Start *start = secrets_remove(job->start, exit, arena);
    if (exit->outcome == RRUN__EXIT__OUTCOME__ENDED ||
        exit->outcome == RRUN__EXIT__OUTCOME__TIMEOUT ||
        exit->outcome == RRUN__EXIT__OUTCOME__OUT_OF_MEMORY)
        out->recorded = record(evidence, job, start, exit, arena);
}
