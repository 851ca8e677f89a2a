/* The layers beneath a test's workspace. Each is a folder on this machine that the test sees at
 * another path: its system at "/". Any thread may use them. */
#pragma once

#include "base/digest.h"
#include "base/error.h"
#include "proto/message.h"

#include <sys/stat.h>

enum {
    LAYERS_MAX = 2
};

struct file_layer {
    Rrun__Layer__Kind kind;
    char *name;                 /* as it was given */
    const char *at;             /* where the test sees it */
    char *source;               /* free of links; "/" stands for this machine's system folders */
    char *id;                   /* NULL unless it is known by a digest */
    char *handle;               /* see Layer.handle; may be NULL */
    struct strings environment; /* NAME=VALUE each */
    bool is_in_place;           /* the source is the user's folder, and not an unpacked copy */
    /* For an image: the same without its GPU drivers, to lie beneath a driver. */
    struct file_layer *driverless;
    bool withholds_drivers;
    /* For a driver; see Layer. */
    char *version, *title;
    struct strings manifests;
    struct strings loaded; /* libraries that are opened by name; the first must be able to load */
    bool is_open;
    int source_fd;
};

/* The layers of one job, the uppermost first. They outlive every tree that is made with them. */
struct layer_stack {
    const struct file_layer *items[LAYERS_MAX];
    size_t count;
};

int layer_open_source(struct file_layer *layer, struct error *err);
/* For an image that is complete. */
void layer_make_driverless(struct file_layer *image);
void layer_clear(struct file_layer *layer);
/* Whether it is part of this machine, so that the paths in it are meant for this machine. */
bool layer_is_installed(const struct file_layer *layer);
/* Where a clean path that the layer holds lies on this machine. */
char *layer_locate(const struct file_layer *layer, const char *path);
/* Opens a clean path with O_PATH, and follows no link. What the layer withholds is ENOENT. */
int layer_open(const struct file_layer *layer, const char *path, struct stat *ret);
/* Whether it withholds a file whose folder it serves. */
bool layer_withholds(const struct file_layer *layer, const char *path, mode_t mode);
/* A link's target as a test sees it. An absolute one in a driver leads inside that, if it can. */
char *layer_link_target(const struct file_layer *layer, const char *target);
/* The value of one of its variables, or NULL. */
const char *layer_variable(const struct file_layer *layer, const char *name);

/* Adds a layer beneath those that are there. */
void layers_push(struct layer_stack *stack, const struct file_layer *layer);
/* The layer that holds the path, or NULL. */
const struct file_layer *layers_find(const struct layer_stack *stack, const char *path);
/* NULL if the system is the runner's. */
const struct file_layer *layers_system(const struct layer_stack *stack);
/* NULL if the driver is the runner's or the image's. */
const struct file_layer *layers_driver(const struct layer_stack *stack);
void layers_hash(const struct layer_stack *stack, struct hasher *hasher);
/* As messages, which borrow from the layers. There are `stack->count` of them. */
Rrun__Layer **layers_describe(const struct layer_stack *stack, struct arena *arena);
