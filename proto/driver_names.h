/* Which files are a GPU driver's. The controller withholds its own, and the agent shows the
 * runner's in their place, so both go by this table. */
#pragma once

#include <stdbool.h>

/* Drivers and other programs share it, so it is mostly the runner's if that has one, and else the
 * caller's. */
#define DRM_LIBRARY "libdrm.so.2"

/* Files that work only in one version together. Each list ends with NULL. */
struct driver_family {
    const char *name;
    const char *libraries[14]; /* globs */
    const char *markers[6];    /* a system that has one of these libraries has the driver */
    const char *tools[8];
    const char *data;     /* a file or folder that it reads, or NULL */
    const char *compiler; /* how the name of one that it opens to build kernels begins, or NULL */
    bool matches_kernel;  /* it must be the kernel module's version, and so is the runner's */
};

enum driver_api {
    API_OTHER,
    API_LEVEL_ZERO, /* its loader opens drivers by their names */
    API_OPENCL,     /* these two loaders read manifests, or ICD files */
    API_VULKAN
};

/* A library by which a program enters a driver, and which gives the driver its version. */
struct driver_entry {
    const char *library; /* as a loader asks for it */
    const char *title;
    const char *vendor; /* of its GPUs, as their feature; NULL if it runs on the CPU */
    enum driver_api api;
    /* Unless the file's name tells: the word among its constants that follows `after`, or that
     * begins a string if that is "", and matches `glob`. */
    struct {
        const char *after, *glob;
    } version;
    bool is_runtime; /* programs link it, so it counts as their driver only with --driver */
};

/* Each ends with a zeroed one. Of several entries that a test has, the first is its driver. */
extern const struct driver_family driver_families[];
extern const struct driver_entry driver_entries[];

/* NULL for any other library. */
const struct driver_family *library_family(const char *name);
bool library_is_driver(const char *name);
/* Whether a driver that a job brings takes its place, also if that has none of this name. */
bool library_goes_with_driver(const char *name);
/* Whether a library or a tool of this name is the runner's in any image. */
bool name_is_always_runners(const char *name);
/* By a file's name, with any version after ".so". NULL for any other library. */
const struct driver_entry *library_entry(const char *name);
/* The `vendor` of a GPU with these features, which end with NULL, or NULL. */
const char *vendor_of_features(const char *const *features);
/* These work only with the loader that they came with, and so are always the system's. */
bool library_is_glibc(const char *name);
