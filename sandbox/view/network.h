/* A test's private network: its namespace, and the files that describe it. */
#pragma once

#include "base/error.h"
#include "base/strings.h"

/* Gives a descriptor of a new network namespace, which is now this process's, with loopback up. */
int network_enter_new(struct error *err);
/* Covers the files in which the runner's addresses and interfaces would show, and adds each mount
 * point to `covers`. This process must be in the template, and in the runner's network. */
void network_cover_files(struct strings *covers);
