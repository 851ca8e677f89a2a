/* A test's files, as the controller sees them. This is the only header here that the planner and
 * the dispatcher use. */
#pragma once

#include "controller/files/find/settings.h"
#include "controller/links/runner_link.h"
#include "proto/environment.h"

/* All that one call knows about the caller's files. Checks --send, --root and --hide. */
struct workspace *workspace_new(const struct file_settings *settings, struct error *err);
/* Forgets what it has seen of files, after a runner found that one had changed. */
void workspace_refresh(struct workspace *workspace);
void workspace_free(struct workspace *workspace);

/* Lists end with NULL. Relative paths start at `cwd`. */
struct inputs_request {
    const char *cwd; /* absolute */
    /* The paths of the program and of those that wrappers such as `not` will run, outermost first.
     * One that is missing or cannot be executed is an error. A name that only the runner can look
     * up is not among them, so the list can be empty. */
    const char *const *programs;
    const char *const *arguments;          /* from argv[1] on; any may name a file */
    const struct environment *environment; /* resolved */
    const char *const *send;               /* besides --send */
    /* Folders of files that earlier tests wrote, oldest first. NULL for a test that is linked to no
     * other; what a linked one writes comes back even with --discard. */
    const char *const *earlier;
};

/* On failure `ret_outcome` is NOT_FOUND, NOT_EXECUTABLE, or FAULT if the test is not to blame. */
struct inputs *inputs_find(struct workspace *workspace, const struct inputs_request *request,
                           Rrun__Exit__Outcome *ret_outcome, struct error *err);
void inputs_release(struct inputs *inputs);
/* Whether a test would find something at the absolute path: here, or in an `earlier` folder. */
bool inputs_exists(const char *path, const char *const *earlier);
/* A tree that is made already, with no roots and nothing written back. The bytes of its files are
 * in `folder`, named by their digests in hex; with NULL, the runner must have them. The message
 * must outlive the inputs. */
struct inputs *inputs_from_tree(const Rrun__Tree *tree, const char *folder);

/* Serves files to one ready host. Its deliveries are freed before it, and it before the host. */
struct supplier *supplier_new(struct workspace *workspace, struct runner_link *host);
/* For frames from TREE up to, but not including, START. */
int supplier_on_frame(struct supplier *supplier, const struct frame *frame, struct error *err);
void supplier_free(struct supplier *supplier);

/* One job's use of its inputs, which outlive it. Sends the tree unless the host has it, and fills
 * in start->tree and start->files. The caller then sends the Start. */
struct delivery *delivery_new(struct supplier *supplier, struct inputs *inputs, uint32_t job_id,
                              Rrun__Start *start);
/* The job runs. What it writes goes to `folder`, which is made only if it is needed, or with NULL
 * to its place among the caller's files. */
void delivery_on_running(struct delivery *delivery, const char *folder);
/* The job's Exit came. Fails if written files could not be put in place, or if the test must not
 * be blamed because a file could not be served. `notes` gets lines for the user. */
int delivery_finish(struct delivery *delivery, const Rrun__Exit *exit, struct strings *notes,
                    struct error *err);
/* Whether written files have begun to change the caller's own. The job must then not run again. */
bool delivery_has_applied(const struct delivery *delivery);
void delivery_free(struct delivery *delivery);
