/* Asks a controller what it now has at the paths of a cache's libraries. For the loop. */
#pragma once

#include "agent/cache/caller.h"
#include "agent/jit/libraries.h"

/* One round of questions at a time, for one call. Zeroed, it needs only `caller`. */
struct jit_questions {
    const struct caller *caller;
    uint32_t tree_id, first_id;
    ARRAY(struct library *) list; /* each is NULL once it is answered */
    size_t asked, answered;
};

/* The answers go into the digests of `unknown`, which must last until the round is over. */
void questions_begin(struct jit_questions *questions, uint32_t tree_id,
                     struct library_set *unknown);
/* Gives true if that was the round's last answer. */
bool questions_take_answer(struct jit_questions *questions, uint32_t id,
                           const Rrun__Listing *listing);
/* Answers that are still to come will be ignored. */
void questions_end(struct jit_questions *questions);

/* Files on demand count the ids of their Lookups up from 1. */
#define JIT_QUESTION_BIT 0x80000000U
