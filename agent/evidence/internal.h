/* The state that this folder's files share. */
#pragma once

#include "agent/agent.h"
#include "agent/evidence/archive.h"
#include "agent/evidence/evidence.h"
#include "agent/evidence/libraries.h"
#include "base/loader.h"

struct evidence {
    struct agent *agent;
    struct archive archive;
    struct libraries libraries;
    char *cpu_model;

    /* Passing jobs share a fingerprint that is taken at most once a second. */
    Rrun__Fingerprint *recent;
    uint64_t recent_ms;
    struct arena recent_arena;

    TAILQ_HEAD(, download) downloads;
};

/* By its path, or else by its name as a test would find it, since another runner may have it in
 * another folder. NULL if there is none. */
Rrun__Fact *evidence_find_library(struct evidence *evidence, struct loader *loader,
                                  const char *name, struct arena *arena);

/* Adds what the sandbox saw of crashes and of a timeout. */
void crashes_describe(const struct crash_report *report, Rrun__Evidence *evidence,
                      struct arena *arena);

/* Gives a copy of `start` that is fit to be stored, and makes `exit` so. */
Rrun__Start *secrets_remove(const Rrun__Start *start, Rrun__Exit *exit, struct arena *arena);
