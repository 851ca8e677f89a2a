/* What a driver's folder holds. Every path here is as a test sees it, and has no link on its way
 * but for its last name. */
#pragma once

#include "controller/files/find/layers.h"
#include "proto/driver_names.h"

/* A library by which a program enters the driver. */
struct driver_door {
    const struct driver_entry *entry; /* NULL if only an ICD file tells that it is one */
    enum driver_api api;
    const char *path;     /* of the file itself, and not of a link */
    const char *manifest; /* the ICD file that names it, or NULL */
    bool has_own_name;    /* it is also there under the name by which a loader asks for it */
};

struct driver_contents {
    ARRAY(struct driver_door) doors; /* in the order of driver_entries */
    struct strings folders;          /* that hold shared libraries */
    struct strings libraries;        /* all in those */
    struct strings strays;           /* a sentence for each ICD file that leads to nothing */
    struct arena arena;
};

/* Looks in the usual places of an install prefix or a root, or failing that in those of each folder
 * inside. It may find nothing. */
void contents_read(const struct file_layer *layer, struct driver_contents *ret);
/* The first of its libraries with this name, or NULL. */
const char *contents_find(const struct driver_contents *contents, const char *name);
void contents_clear(struct driver_contents *contents);
/* Where the file lies on this machine, with links followed inside the layer, or NULL. */
char *contents_locate(const struct file_layer *layer, const char *path);
