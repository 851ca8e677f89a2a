/* Tells one build of the runner's libraries and programs from another. */
#pragma once

#include "proto/message.h"
#include "sandbox/sandbox.h"

/* Remembers each file until it changes. Zeroed, it needs only `sandbox`. It is for one
 * thread at a time. */
struct libraries {
    const struct sandbox_config *sandbox;
    struct known_library *known;
};

/* Named by its folder and soname, which outlast an upgrade. NULL for anything but an ELF file that
 * tests can see. */
Rrun__Fact *library_describe(struct libraries *libraries, const char *path, struct arena *arena);
void libraries_clear(struct libraries *libraries);

/* Whether tests see the runner's file at that path, in which no link is followed. */
bool is_seen_by_tests(const struct sandbox_config *sandbox, const char *path);
Rrun__Fact *fact_new(struct arena *arena, Rrun__Fact__Kind kind, const char *name,
                     const char *value);
