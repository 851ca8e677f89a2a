/* A test's files, from its command to a tree that is ready to send. Tests whose commands mention
 * the same files share their inputs. These functions are for the loop's thread; they hand the disk
 * work to others. */
#pragma once

#include "base/loop.h"
#include "controller/files/find/mentions.h"
#include "controller/files/find/packed.h"

#include <sys/queue.h>

struct inputs_cache *inputs_cache_new(const struct workspace *workspace);
/* Forgets what it has seen of files, after a runner found that one had changed. */
void inputs_cache_refresh(struct inputs_cache *cache);
/* After workspace_close(). */
void inputs_cache_free(struct inputs_cache *cache);

/* Starts to find the files, unless they are known. The caller awaits them, and releases them. */
struct inputs *inputs_find(struct inputs_cache *cache, const struct inputs_request *request);
/* file_is_program(), which is asked once for each path. */
bool inputs_is_program(struct inputs_cache *cache, const char *path);
/* Whether a command would find the path below one of its roots, and not hidden. The path may be
 * relative to `cwd`, and need not exist. `programs` is as in inputs_request, or NULL. Roots that
 * only a library or a variable brings do not count. */
bool inputs_in_roots(struct inputs_cache *cache, const char *cwd, const char *const *programs,
                     const char *path);
/* A tree that is made already, with no roots and nothing written back. The bytes of its files are
 * in `folder`, named by their digests in hex; with NULL, the runner must have them. The message
 * must outlive the inputs. Not for a running loop. */
struct inputs *inputs_from_tree(const Rrun__Tree *tree, const char *folder);
/* The same, above the request's layers, which are served on demand. Its environment says where a
 * driver's needs are looked for. */
struct inputs *inputs_from_tree_in(const struct workspace *workspace,
                                   const struct inputs_request *request, const Rrun__Tree *tree,
                                   const char *folder);
void inputs_release(struct inputs *inputs);

/* The owner sets the first two fields, and zeroes the rest. */
struct inputs_wait {
    loop_callback *on_done;
    void *context;
    struct milestone *milestone;
    TAILQ_ENTRY(inputs_wait) in_milestone;
};

/* Each gives true if there is nothing to wait for; otherwise `on_done` follows. The first waits
 * until the files are found or inputs_error() says why not. */
bool inputs_await_found(struct inputs *inputs, struct inputs_wait *wait);
/* The second, for inputs that were found, waits until they are hashed and packed. Ask again after
 * `on_done`. A runner that cannot fetch files `on_demand` needs a larger tree, which is begun now.
 */
bool inputs_await_packed(struct inputs *inputs, bool on_demand, struct inputs_wait *wait);
/* Harmless if it does not wait. */
void inputs_wait_cancel(struct inputs_wait *wait);
/* Why the files could not be found, or NULL. `ret_outcome` is then NOT_FOUND, NOT_EXECUTABLE, or
 * FAULT if the test is not to blame. */
const char *inputs_error(const struct inputs *inputs, Rrun__Exit__Outcome *ret_outcome);

/* These are for inputs that were found. Any thread may read what they give, but a tree's parts and
 * its files' sizes, times and digests only once it is packed. While the larger tree is not found,
 * or if it failed, they give the one for `on_demand`. */
const struct tree *inputs_tree(const struct inputs *inputs, bool on_demand);
const struct parts *inputs_parts(const struct inputs *inputs, bool on_demand);
const struct mentions *inputs_mentions(const struct inputs *inputs);
/* The large sent folders that lie beneath the tree and that other inputs share too, or NULL. */
struct inputs *inputs_base(const struct inputs *inputs);

/* A pin keeps inputs in memory, but not in the cache. */
struct inputs *inputs_pin(struct inputs *inputs);
void inputs_unpin(struct inputs *inputs);
/* Whether another job may yet come with these inputs. */
bool inputs_are_wanted(const struct inputs *inputs);

/* Whether a test would find something at the absolute path: here, or in an `earlier` folder. */
bool inputs_exists(const char *path, const char *const *earlier);
