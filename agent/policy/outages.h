/* The holds that are in force. Ends each when its time is over, and keeps a daemon's in a file, so
 * that they outlive it. */
#pragma once

#include "agent/policy/holds.h"
#include "base/loop.h"
#include "base/work.h"

struct outages {
    struct holds holds; /* whoever changes these calls outages_commit() or outages_announce() */
    char *posted_path;  /* a copy, which binds the host's other agents while the daemon is down */
    char *save_fault;   /* why the holds are not in their file, or NULL */

    struct workers *lane;
    loop_callback *on_change;
    void *context;
    char *boot_id;
    char *path; /* NULL unless it is a daemon */
    bool is_posting;
    struct watch expiry;
};

/* Loads a daemon's holds, or for any other agent those that a daemon has posted. The files are
 * written on `lane`, which has one thread. */
int outages_open(struct outages *outages, const struct agent_config *config, const char *state_dir,
                 const struct devices *devices, struct workers *lane, loop_callback *on_change,
                 void *context, struct error *err);
/* The lane must have finished. */
void outages_close(struct outages *outages);

/* For the daemon that has the host's socket: keeps the posted copy from now on. Comes before the
 * loop runs. */
void outages_start_posting(struct outages *outages);
/* Puts a change of transient holds into force. */
void outages_announce(struct outages *outages);
/* The same for any change, and saves it. Work that is submitted to the lane after this finds the
 * holds saved, or `save_fault` set. */
void outages_commit(struct outages *outages);
