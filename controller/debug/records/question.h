/* One RecordRequest and its answer, on a connection of its own. */
#pragma once

#include "controller/links/runner_link.h"

struct question {
    Rrun__RecordRequest request;
    /* For FILES: takes the stream that follows the reply. It fails with `err` set. */
    int (*on_data)(void *context, const Rrun__RecordReply *reply, const char *data, size_t size,
                   struct error *err);
    void *context;
    const bool *is_given_up; /* if it points to true once the loop is told to quit; may be NULL */
    /* Part of the answer: whether the job is known to be this user's. That takes a second request,
     * which is made only for a job that had a secret. */
    bool is_own;
};

/* Runs the loop until the answer is there. The reply lives in `arena`, and holds no error:
 * the runner's own becomes `err`, with the code ENOENT. */
const Rrun__RecordReply *question_ask(const struct address *address, struct question *question,
                                      struct arena *arena, struct error *err);
