/* What a failed test lacked of the caller's environment, and the lines that say so. */
#pragma once

#include "controller/files/find/mentions.h"
#include "controller/files/find/tree.h"
#include "controller/plan/names.h"
#include "controller/plan/words.h"

/* Borrows `own`, and `names`, which looks for their names. `hints` are said in any case, and
 * `warnings` were said already. */
struct omissions *omissions_new(const struct own_variables *own, struct words *names,
                                bool inherit_env, const Rrun__Start *start,
                                const struct strings *hints, const struct strings *warnings);
/* `context` is the omissions. Names the variables and programs that the test lacked, and that its
 * command, its own files or its `output` mention. It reads files, so it is not for a loop, and only
 * one thread may call it. */
void omissions_name(void *context, const struct mentions *mentions, const struct tree *tree,
                    const struct buffer *output, struct strings *notes);
void omissions_free(void *context);
