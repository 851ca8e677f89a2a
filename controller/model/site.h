/* Where a test can run: one device of a host, or a host itself if the test takes no device. */
#pragma once

#include "controller/model/expression.h"
#include "proto/message.h"

/* A site lives as long as its dispatcher. */
struct site {
    const char *host;
    const char *address; /* what -H takes for it where there is no config */
    const char *device;  /* NULL for the host itself */
    const char *model;   /* "" if unknown */
    struct facts facts;
    const char
        *kind;       /* alike for sites of one model, features and driver; fit for people to read */
    unsigned shares; /* how many tests it runs at once */
    uint64_t memory_bytes; /* of a device; 0 if unknown */
    const char *fault;     /* why its driver does not work, or NULL */
    const Rrun__Hello *hello;
    bool is_as_run;                 /* its driver is one that a job had */
    struct site_variants *variants; /* for site_as_run() */
};

enum {
    SITE_DEVICES_MAX = 64
};

struct sites {
    struct site *host;    /* the host itself */
    struct site *devices; /* in the order of the Hello */
    size_t device_count;
};

struct sites sites_from_hello(const char *host_name, const char *address, const Rrun__Hello *hello,
                              struct arena *arena);
/* For a call all of whose jobs bring this driver. `version` is "" if it is unknown. */
void sites_assume_driver(struct sites *sites, const char *version, const char *title,
                         struct arena *arena);
/* Its facts for a job that brings a driver of this version, or with NULL for one that does not. */
struct facts site_facts(const struct site *site, const char *driver);
/* The site with the driver that a job had there, for rules and reports. Only the site itself can be
 * told from others by its address. `exit` may be NULL. */
const struct site *site_as_run(const struct site *site, const Rrun__Exit *exit);
/* The device's bit in a set of devices, or 0 if the host has none of that id. */
uint64_t sites_find(const struct sites *sites, const char *id);
