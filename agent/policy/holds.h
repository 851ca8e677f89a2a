/* What keeps a device or the whole host out of general service: drains, reservations and
 * quarantines. This is the list and its file format; outages.h has those that are in force. */
#pragma once

#include "agent/devices/device.h"
#include "agent/queue/slots.h"

enum {
    WHOLE_HOST = -1
};

/* There is at most one of each kind for a device, and for the host. */
struct hold {
    Rrun__Outage__Kind kind;
    int device; /* its place in the list, or WHOLE_HOST */
    char *user, *reason;
    uint64_t until_ms; /* by clock_wall_ms(), or 0 */
    bool transient;    /* it is found anew at each start, and so not kept */
    bool borrowed;     /* from a daemon that is down, which alone can lift it */
};

struct holds {
    const struct devices *devices;
    ARRAY(struct hold) list;
};

struct hold *holds_find(const struct holds *holds, Rrun__Outage__Kind kind, int device);
/* Copies the user and the reason, and replaces a hold of the same kind on the same thing. */
void holds_put(struct holds *holds, struct hold hold, const char *user, const char *reason);
/* Gives whether there was one. */
bool holds_lift(struct holds *holds, Rrun__Outage__Kind kind, int device);
/* Lifts those whose time is over. Gives when the next one ends, or 0. */
uint64_t holds_expire(struct holds *holds, uint64_t now_ms);
void holds_clear(struct holds *holds);

bool hold_binds(const struct hold *hold, const char *user);
void hold_describe(const struct holds *holds, const struct hold *hold, struct buffer *out);
/* As queue_rules.admits. */
bool holds_admit(const struct holds *holds, const char *user, const struct claim *claim,
                 device_set *ret_closed, struct error *why);

/* A quarantine lasts until the machine starts again, so the file notes `boot_id`. */
int holds_load(struct holds *holds, const char *path, const char *boot_id, struct error *err);
void holds_format(const struct holds *holds, const char *boot_id, struct buffer *out);
