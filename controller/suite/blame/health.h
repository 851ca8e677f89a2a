/* Notices a device that fails everything.
 *
 * A failure on a device is held back until something passes there. If several different tests fail
 * in a row instead, witnesses run on it: tests that passed on other devices of its kind. Only if
 * all of them fail too is the device banned, and its failures run again elsewhere. */
#pragma once

#include "controller/suite/blame/events.h"

struct health {
    struct device_health *devices, *by_site;
    size_t held;
    /* Two more witnesses, from far along the queue: tests that need something which one machine
     * lacks tend to come together. `midway` was queued at the last power of two but one. */
    struct witness latest, midway, next_midway;
    size_t queued;
};

/* `released` gets the failures that are held no longer, and `out` what is to be done to devices. */

void health_on_queued(struct health *health, struct witness witness);
/* Gives whether it holds the trial, which has just failed. */
bool health_hold(struct health *health, struct past *past, struct blame_actions *out);
/* `witness` is NULL if the test would make a poor one. */
void health_on_pass(struct health *health, const struct site *site, const struct witness *witness,
                    struct releases *released, struct blame_actions *out);
void health_on_witness(struct health *health, const struct site *site, enum status status,
                       struct releases *released, struct blame_actions *out);
/* `devices` are ids between commas, or NULL. */
bool health_is_banned(const struct health *health, const char *host, const char *devices);
bool health_holds_any(const struct health *health);
/* Of the held failures, those on devices where no witness runs. */
size_t health_count_waiting(const struct health *health);
void health_release_waiting(struct health *health, struct releases *released);
/* For when no task is left: examines or lets go of one device's failures. False if none is held. */
bool health_resolve(struct health *health, struct releases *released, struct blame_actions *out);

/* Names the devices whose last tests all failed, where nothing could tell whose fault that was. */
void health_list_doubts(const struct health *health, struct blame_actions *out);
void health_clear(struct health *health);
