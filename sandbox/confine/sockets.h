/* Keeps a test that shares the runner's network to its own sockets.
 *
 * The init makes each of the test's IP sockets and ties it to the loopback interface, which the
 * test cannot undo unseen. So the kernel keeps other machines out. On this machine, an address may
 * be used only if the socket behind it is one of the test's. */
#pragma once

#include "sandbox/confine/verdict.h"
#include "sandbox/filter.h"
#include "sandbox/sandbox.h"

struct sockets {
    const struct sandbox_config *config;
    const struct sandbox_spec *spec;
    ARRAY(ino_t) own; /* every IP socket that it has had, and each with an abstract name */
};

/* For socket() of an IP family, bind(), connect() and the calls that send to an address. */
struct guard_verdict sockets_judge(struct sockets *sockets, const struct held_call *call);
