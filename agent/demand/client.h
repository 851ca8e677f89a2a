/* What one job has done with files on demand: which it has opened and asked for, and how long it
 * has waited. */
#pragma once

#include "agent/demand/demand.h"
#include "agent/demand/mirror.h"
#include "base/loop.h"

/* How the jobs of one call ask its controller. */
struct asker {
    struct caller caller;
    struct supplier *supplier;
    struct wait *questions; /* by the id of their Lookup */
    uint32_t last_question_id;
    uint64_t least_trip_us; /* from a question to its answer; 0 before the first */
};

struct demand_client {
    struct cache *cache;
    const struct tree *tree;
    struct asker *asker; /* NULL once it is stopped */
    struct kept_mirror *kept;
    struct mirror *mirror;
    struct view *view;
    struct demand_handlers handlers;
    void *context;
    bool has_failed;
    bool has_folder; /* it is served without FUSE */
    bool has_met;    /* it added to the mirror's `met` */
    TAILQ_HEAD(, wait) waits;
    TAILQ_HEAD(, guessed_files) guessed; /* the newest first */
    uint64_t waiting_since_us, waited_us;
    struct strings looked_up, listed;
    int questions_fd; /* without FUSE, from the job's init; otherwise -1 */
    struct watch questions_watch;

    /* A file that the job opens is pinned: it gets a link in this layer, and so stays cached. */
    struct layer *pins_layer;
    int pins_fd;
    struct pin *pins;
    struct arena pins_arena;
};

void client_fail(struct demand_client *client, Rrun__Exit__Outcome outcome,
                 const struct error *err);
/* After `waits` changed. */
void client_follow_waits(struct demand_client *client);
/* For the report: the job had to ask for a name in the folder, or with NULL got all of it. */
void client_note_answer(struct demand_client *client, const struct node *folder, const char *name);
/* A want for the bytes of a file whose digest is known. */
struct want client_want(const struct demand_client *client, const struct node *file,
                        want_callback *done, void *context);
/* Gives what store_try_link() does. */
int client_pin(struct demand_client *client, const struct node *node, struct error *err);
int client_open_pinned(const struct demand_client *client, const struct node *node);
/* Makes the folder for the pins, unless it is there. */
int client_open_pins(struct demand_client *client, struct error *err);
void client_clear(struct demand_client *client);
