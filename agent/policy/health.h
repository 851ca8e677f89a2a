/* Takes a sick device out of service, and brings it back.
 *
 *     in service --(failed check, fatal error, unkillable process)--> quarantined
 *     quarantined --(reset hook if any, then a passing check)--> in service
 *
 * No test starts on a device while its check or reset is due. None that runs is killed for them. */
#pragma once

#include "agent/devices/kernel_log.h"
#include "agent/policy/hook.h"
#include "agent/policy/outages.h"
#include "agent/queue/queue.h"

struct device_health {
    struct health *owner;
    unsigned index;
    enum {
        HEALTH_IDLE,
        HEALTH_CHECK,
        HEALTH_RESET
    } step; /* due, or being taken */
    struct hook hook;
    struct watch interval, retry;
    uint64_t quarantine_count, hang_count;
};

struct health {
    const struct agent_config *config;
    const struct devices *offered;
    struct queue *queue;
    struct outages *outages;
    struct device_health *devices; /* one for each that is offered */
    size_t count;
    struct kernel_log kernel_log;
};

void health_open(struct health *health, const struct agent_config *config,
                 const struct devices *devices, struct queue *queue, struct outages *outages);
void health_close(struct health *health);
/* At the start and after a new config: notes broken drivers, and has every device checked. */
void health_review(struct health *health);
/* Starts the steps that are due and can be taken now. Gives the devices that have one due. */
device_set health_advance(struct health *health);
bool health_is_checking(const struct health *health, unsigned device);
/* Tries at once to bring a quarantined device back. With neither a check nor a reset hook, that
 * takes it `on_trust`. */
void health_recover(struct health *health, unsigned device, bool on_trust);

void health_on_job_ended(struct health *health, struct ticket *ticket, bool timed_out);
void health_on_child(struct health *health, pid_t pid, int wait_status);
