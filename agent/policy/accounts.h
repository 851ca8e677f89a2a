/* The runner's users: what each one holds and has used, and what a connection's peer may ask. */
#pragma once

#include "agent/config/config.h"
#include "agent/queue/turns.h"
#include "base/work.h"
#include "proto/link.h"

#include <openssl/x509.h>
#include <uthash.h>

/* One for each name, for as long as the agent runs. */
struct account {
    struct user user;
    /* For the disk work of its jobs, so that no user's work waits behind another's. */
    struct workers *workers;
    unsigned connection_count, request_count; /* open, and not yet answered */
    size_t held_bytes, most_held_bytes;       /* by its jobs, lists of files and uploads */
    struct link_budget frames;                /* of all its connections */
    uint64_t job_count, busy_ms;
    UT_hash_handle hh;
};

struct accounts {
    struct account *by_name;
};

/* Who is at the other end of a connection. */
struct peer {
    struct account *account;
    bool is_admin;
    X509 *certificate; /* NULL unless it came by TLS */
};

/* Opens one if the name is new. */
struct account *accounts_get(struct accounts *accounts, const char *name) NEVER_NULL;
/* Waits for the work of all accounts. Not for a running loop. */
void accounts_finish_work(struct accounts *accounts);
void accounts_clear(struct accounts *accounts);

/* Fails if the peer may not start a job of that priority. */
int peer_check_job(const struct peer *peer, int priority, const struct agent_config *config,
                   struct error *err);
