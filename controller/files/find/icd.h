/* The files in which the OpenCL and Vulkan loaders read where a driver or a layer is. */
#pragma once

#include "controller/files/find/finder.h"

struct icd_libraries {
    struct strings drivers, layers;
};

/* Adds the paths of the manifests that a loader finds if it is pointed at the folder. */
void icd_list_manifests(const char *folder, struct strings *paths);
/* Adds what the manifest names to `libraries`: absolute paths, and bare names for the dynamic
 * loader to look up. Any other file names nothing. */
void icd_read_manifest(struct finder *finder, const char *cwd, const char *path,
                       struct icd_libraries *libraries);
/* The same, for the text of the manifest at `path`. */
void icd_parse_manifest(const char *path, const char *text, const char *cwd,
                        struct icd_libraries *libraries);
/* A Vulkan driver's manifest, changed to name that library. */
char *icd_point_vulkan_at(const char *text, const char *library);
