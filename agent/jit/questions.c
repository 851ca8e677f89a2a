#include "agent/jit/questions.h"

#include <stdlib.h>

enum {
    OPEN_MAX = 256
};

static void ask_more(struct jit_questions *questions)
{
    for (; questions->asked < SMALLER(questions->list.count, questions->answered + OPEN_MAX);
         questions->asked++) {
        Rrun__Lookup lookup = RRUN__LOOKUP__INIT;
        lookup.tree = questions->tree_id;
        lookup.path = bytes_of(questions->list.items[questions->asked]->path);
        lookup.want = RRUN__LOOKUP__WANT__DIGEST;
        caller_send(questions->caller,
                    JIT_QUESTION_BIT | (questions->first_id + (uint32_t)questions->asked), &lookup);
    }
}

void questions_begin(struct jit_questions *questions, uint32_t tree_id, struct library_set *unknown)
{
    questions->tree_id = tree_id;
    for (struct library *library = unknown->by_path; library; library = library->hh.next)
        array_push(&questions->list, library);
    ask_more(questions);
}

bool questions_take_answer(struct jit_questions *questions, uint32_t id,
                           const Rrun__Listing *listing)
{
    uint32_t place = (id - questions->first_id) & ~JIT_QUESTION_BIT;
    if (place >= questions->asked || !questions->list.items[place])
        return false;
    questions->list.items[place]->digest =
        library_digest_of_entry(listing->n_children == 1 ? listing->children[0] : NULL);
    questions->list.items[place] = NULL;
    questions->answered++;
    ask_more(questions);
    return questions->answered == questions->list.count;
}

void questions_end(struct jit_questions *questions)
{
    free(questions->list.items);
    *questions =
        (struct jit_questions){ questions->caller,
                                .first_id = questions->first_id + (uint32_t)questions->asked };
}
