/* The denied system calls that a job may ask to have, as --allow-call and an agent's `allow` name
 * them. A set of them has the bit 1 << N for the Nth name. */
#pragma once

#include "base/error.h"
#include "proto/message.h"

#define ABILITY_ALLOW_CALL "allow-call"
#define ALLOWABLE_CALLS_TEXT "perf_event_open, io_uring, userfaultfd or bpf"

/* A name stands for every system call that starts with it. The list ends with NULL. */
extern const char *const allowable_calls[];

int allowable_calls_parse(const struct strings *names, uint32_t *ret, struct error *err);
/* Gives false if the set has a bit that this version does not know. */
bool allowable_calls_list(uint32_t set, struct strings *names);
/* Sets the job's calls, and keeps its `needs` in step. The old list is left as it was. */
void start_allow_calls(Rrun__Start *start, uint32_t set, struct arena *arena);
/* The name that allows this system call, or NULL. */
const char *allowable_calls_find(const char *call);
