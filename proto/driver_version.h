/* Tells one build of a library from another, by reading it. None of its code runs, so the file may
 * be anyone's. */
#pragma once

#include "proto/driver_names.h"

/* The name of the fact that tells of a runner's driver where it has no GPU. */
#define FACT_CPU_DRIVER "OpenCL CPU"

/* The version of the driver library that is open as `fd`, or NULL. `name` is the file's own, and
 * not a link's. It may read megabytes, so it is not for a running loop. */
char *driver_version(int fd, const char *name);
char *driver_version_at(const char *path);
/* Whether the library's constants hold the text. Not for a running loop. */
bool library_mentions(const char *path, const char *text);
/* "build 5be1c07a93d2f648", or NULL if the file has no build id. */
char *library_build(const char *path);
