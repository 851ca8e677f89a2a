/* Files without FUSE, and paths without mounts. The filter holds each call that takes a path, and
 * the init has what the path leads to fetched before the call goes on. Without mounts it also leads
 * the call to where that file really lies:
 *
 * - It makes a call that only reads, or that sets attributes, itself.
 * - It has the thread make any other with real paths, since a signal can withdraw a held call after
 *   the init has made it, and a second mkdir() would then fail.
 * - That takes ptrace. For a thread that a debugger traces, it does what it can by itself. */
#pragma once

#include "sandbox/crash/describe.h"
#include "sandbox/crash/tracer.h"
#include "sandbox/opens.h"
#include "sandbox/sandbox.h"

struct held_calls {
    ARRAY(struct held_call) list;
};

/* What a test's calls are answered with. It all stays the caller's. */
struct paths_tools {
    int calls_fd, channel_fd;
    struct tracer *tracer;
    const struct opens *opens;
};

/* Before any mount, and as the agent's user. */
struct paths *paths_open(const struct sandbox_config *config, const struct sandbox_spec *spec,
                         struct error *err);
int paths_enter(struct paths *paths, int scratch_fd, struct error *err);
/* Those holds, and all calls that take a path. The caller owns the program. */
struct sock_fprog paths_add_holds(const struct sock_fprog *holds);

/* These two wait for the agent, and give 0 or an errno value. */
int paths_enter_folder(struct paths *paths, const char *path);
/* Makes an exec of this process's, or of a child's, work although no filter holds it. */
int paths_prepare_exec(struct paths *paths, char **program, struct strings *arguments);

void paths_start(struct paths *paths, const struct paths_tools *tools);
/* Gives false for a call that is to go on as it is. Takes NULL. */
bool paths_take_call(struct paths *paths, const struct held_call *call);
/* When this is readable, the next function gives the calls to take once more. Takes NULL. */
int paths_answers_fd(const struct paths *paths);
void paths_take_answers(struct paths *paths, struct held_calls *ret);

/* How to reach the files that a crash report needs. Takes NULL. */
struct described_files paths_described_files(struct paths *paths);
