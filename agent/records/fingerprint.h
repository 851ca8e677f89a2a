/* The facts about this runner that can decide a test's result. */
#pragma once

#include "agent/devices/installed.h"
#include "base/loader.h"
#include "sandbox/sandbox.h"

/* These three are for the loop, and the rest is for any other thread. */
struct runner_facts *facts_new(const struct sandbox_config *sandbox,
                               struct installed_drivers *drivers);
/* Copies what it is given. */
void facts_configure(struct runner_facts *facts, const struct strings *features,
                     const struct environment *environment, const struct devices *devices);
void facts_free(struct runner_facts *facts);

Rrun__Fingerprint *facts_fingerprint(struct runner_facts *facts, struct arena *arena);
/* Adds a packed Record that holds only the fingerprint. That may be a second old, so that the many
 * jobs that pass cost little. */
void facts_pack_recent(struct runner_facts *facts, struct buffer *out);

/* NULL for anything but an ELF file that tests can see. */
Rrun__Fact *facts_describe_library(struct runner_facts *facts, const char *path,
                                   struct arena *arena);
/* By its path, or else by its name as a test would find it, since another runner may have it in
 * another folder. */
Rrun__Fact *facts_find_library(struct runner_facts *facts, struct loader *loader, const char *name,
                               struct arena *arena);
