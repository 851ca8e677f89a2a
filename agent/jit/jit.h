/* --jit-cache: the kernels that tests compile, kept for later tests. This is the only header here
 * that other folders use.
 *
 *     jit_use_begin      chooses a cache while the job waits
 *     jit_use_folder     what the sandbox shows of it
 *     jit_conclude       copies aside what the test added
 *     jit_use_offer      which goes into the cache once the test is known to have passed
 *
 * Each user's disk work is done in order on a thread of their own, so a call sees all that
 * earlier calls have added, unless tests of that cache are still running; see copies.c. */
#pragma once

#include "agent/cache/caller.h"
#include "agent/records/records.h"
#include "base/loop.h"

/* Touches no file until it is used. It borrows the last two. */
struct jit *jit_new(const char *state_dir, const struct sandbox_config *sandbox,
                    struct records *records);
void jit_set_limit(struct jit *jit, uint64_t limit_bytes);
/* Waits for the work that is under way, whose callbacks may end jobs. Both take NULL, and neither
 * is for a running loop. */
void jit_finish_work(struct jit *jit);
void jit_free(struct jit *jit);

/* What the jobs of one call of rrun share. It borrows `caller` and `user`. */
struct jit_call *jit_call_new(struct jit *jit, const struct caller *caller, const char *user);
/* After each of its uses is cancelled. What still awaits a verdict is dropped. */
void jit_call_free(struct jit_call *call);
/* Whether the frame is for jit_on_frame(): a VERDICT, or a LISTING that answers this floor. */
bool jit_wants(const struct frame *frame);
int jit_on_frame(struct jit_call *call, const struct frame *frame, struct error *err);

/* All that these point to must last until the use is freed. */
struct jit_job {
    const Rrun__Start *start;
    const struct environment *environment;
    const struct tree *tree; /* ready */
};

/* `on_chosen` comes once, and only then may the use be freed. Nothing here fails a job: at worst it
 * runs cold, with a note. */
struct jit_use *jit_use_begin(struct jit_call *call, struct jit_job job, loop_callback *on_chosen,
                              void *context);

/* The rest takes a NULL use as that of a job without --jit-cache. */

/* Has `on_chosen` come without waiting for the controller. */
void jit_use_cancel(struct jit_use *use);
/* For sandbox_spec.home. */
const char *jit_use_folder(const struct jit_use *use);
/* Not for the loop. Adds to `exit`, whose outcome is final. `written_fd` is from
 * sandbox_written_fd(), and `fetched` from demand_client_fetched(). */
void jit_conclude(struct jit_use *use, struct jit_job job, int written_fd,
                  const Rrun__Tree *fetched, Rrun__Exit *exit, struct arena *arena);
/* Just before the Exit is sent. */
void jit_use_offer(struct jit_use *use, const char *job_name);
/* Once the test's processes are gone. */
void jit_use_free(struct jit_use *use);
