/* The state that this folder's files share. */
#pragma once

#include "agent/agent.h"
#include "agent/evidence/archive.h"
#include "agent/evidence/evidence.h"
#include "agent/evidence/libraries.h"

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

/* Adds what the sandbox saw of crashes and of a timeout. */
void crashes_describe(const struct crash_report *report, Rrun__Evidence *evidence,
                      struct arena *arena);

/* Gives a copy of `start` that is fit to be stored, and makes `exit` so. */
Rrun__Start *secrets_remove(const Rrun__Start *start, Rrun__Exit *exit, struct arena *arena);
