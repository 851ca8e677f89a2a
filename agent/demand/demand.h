/* Files on demand: the caller's roots, fetched as they are first used, and served to tests through
 * FUSE or in a real folder. This is the only header here that other folders use. */
#pragma once

#include "agent/cache/cache.h"
#include "agent/trees/tree.h"
#include "sandbox/sandbox.h"

/* With no `factory`, because the runner cannot make namespaces, there is no FUSE. */
struct demand *demand_open(struct cache *cache, struct sandbox_factory *factory,
                           const struct sandbox_config *sandbox);
/* After every session and client is freed. Takes NULL. */
void demand_close(struct demand *demand);
/* Why this runner offers no files on demand in its full sandbox, or NULL. */
const char *demand_fault(const struct demand *demand);

/* What the jobs of one call of rrun share. Its clients must be stopped before it is freed. */
struct demand_session *demand_session_new(struct demand *demand, const struct caller *caller,
                                          struct supplier *supplier);
void demand_session_free(struct demand_session *session);
/* For a LISTING frame. */
int demand_on_listing(struct demand_session *session, const struct frame *frame, struct error *err);

/* Neither is called once the client is stopped, and neither may stop or free it. */
struct demand_handlers {
    /* The job has begun or ceased to wait for a file, which must not count against its time. */
    void (*on_waiting)(void *context, bool is_waiting);
    /* Comes at most once: a file cannot be had, so the job must be killed and end this way. */
    void (*on_failed)(void *context, Rrun__Exit__Outcome outcome, const struct error *err);
};

/* One job's use of the roots of a ready tree, which must outlive it. It sets the spec's `fetched`.
 * Without FUSE it also sets `follows_paths`, and a `questions_fd` that is the caller's to close. */
struct demand_client *demand_client_new(struct demand_session *session, const struct tree *tree,
                                        struct sandbox_spec *spec,
                                        const struct demand_handlers *handlers, void *context,
                                        struct error *err);
/* Refuses the job's open and later requests, without which its processes could not even be killed.
 * It may be repeated. These two take NULL. */
void demand_client_stop(struct demand_client *client);
void demand_client_free(struct demand_client *client);

/* The rest is for any one thread, between stopping the client and freeing it. Each takes a NULL
 * client as one that met no file. */

/* Whether the files that the job opened still are as they were fetched. */
bool demand_client_is_intact(const struct demand_client *client);
/* A copy of what is known to be at the path, which may be GONE, or NULL. */
const Rrun__Entry *demand_client_find(const struct demand_client *client, const char *path,
                                      struct arena *arena);
/* Adds the paths of what is known of the folder's children. */
void demand_client_list(const struct demand_client *client, const char *folder,
                        struct strings *paths);
/* Sets all of the report but `wrote`. */
void demand_client_report(const struct demand_client *client, Rrun__FileReport *report,
                          struct arena *arena);
/* What the job opened and may have looked at, for snapshot_take(), or NULL. */
const Rrun__Tree *demand_client_fetched(const struct demand_client *client, bool has_failed,
                                        struct arena *arena);
