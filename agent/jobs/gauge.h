/* Samples the GPU memory of running jobs, on a thread of its own, and tells the queue who holds how
 * much. It reads nothing while no job that is measured has run for 20 ms. */
#pragma once

#include "agent/queue/queue.h"
#include "sandbox/sandbox.h"

/* One job's figures. Zeroed, it is that of a job that is not measured. Others only read it. */
struct reading {
    bool is_sampled;
    uint64_t peak_bytes;    /* on any one of its devices */
    uint64_t beside_bytes;  /* the most that other jobs held there meanwhile */
    uint64_t outside_bytes; /* the least that was taken there by what is no job */
    uint64_t left_bytes;    /* that stayed taken after it was gone, on `left_on` */
    unsigned left_on;

    struct gauge *gauge; /* NULL unless it is being measured */
    struct ticket *ticket;
    const struct sandbox *sandbox;
    device_set devices, sampled_on;
    pid_t init_pid;
    bool lacks_sizes;
    uint64_t began_ms, ended_ms, first_round, least_unseen_bytes, most_unseen_bytes;
    loop_callback *on_settled;
    void *context;
    TAILQ_ENTRY(reading) in_gauge;
};

/* Both must outlive it. */
struct gauge *gauge_new(struct queue *queue, const struct agent_config *config);
/* Takes NULL. No reading may be left. Not for a running loop. */
void gauge_free(struct gauge *gauge);

/* For a job that has started. A device that it has to itself is measured only if `is_wanted`. */
void gauge_begin(struct gauge *gauge, struct reading *reading, struct ticket *ticket,
                 const struct sandbox *sandbox, bool is_wanted);
/* The job has ended. Gives true if the figures are final. Otherwise `on_settled` follows, once its
 * memory is seen to be free, or after two seconds. */
bool gauge_end(struct reading *reading, bool has_failed, loop_callback *on_settled, void *context);

static inline bool reading_is_open(const struct reading *reading)
{
    return reading->gauge != NULL;
}
