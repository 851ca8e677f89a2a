#include "agent/jobs/preparation.h"

#include "agent/jobs/relocate.h"

#include <stdlib.h>

static void finish(void *context)
{
    struct preparation *preparation = context;
    preparation->is_busy = false;
    preparation->done(preparation->context);
}

static void choose_cache(void *context)
{
    struct preparation *preparation = context;
    const Rrun__Start *start = preparation->job.start;
    if (preparation->fault || preparation->is_abandoned || !start->jit_cache ||
        string_is(text_of(start->jit_cache_of), JIT_CACHE_NONE))
        finish(preparation);
    else
        preparation->jit =
            jit_use_begin(preparation->jit_call, preparation->job, finish, preparation);
}

static void set_fault(struct preparation *preparation, Rrun__Exit__Outcome failure,
                      const char *reason)
{
    preparation->failure = failure;
    preparation->fault = xstrdup(reason);
}

static void check_rpath(void *context)
{
    struct preparation *preparation = context;
    struct error err;
    if (relocate_check_rpath(preparation->job.tree, &err) < 0)
        set_fault(preparation, RRUN__EXIT__OUTCOME__REFUSED, err.text);
}

void preparation_follow_tree(struct preparation *preparation)
{
    const struct tree *tree = preparation->job.tree;
    if (tree->state == TREE_FAILED) {
        set_fault(preparation, tree->failure, tree->reason);
        finish(preparation);
    } else if (tree->state == TREE_READY) {
        preparation->is_busy = true;
        if (tree->parts.rpath_libraries.count &&
            sandbox_copies_tree((enum sandbox_level)preparation->job.start->isolation))
            work_submit(preparation->workers, check_rpath, choose_cache, preparation);
        else
            choose_cache(preparation);
    }
}

void preparation_abandon(struct preparation *preparation)
{
    preparation->is_abandoned = true;
    jit_use_cancel(preparation->jit);
}

void preparation_clear(struct preparation *preparation)
{
    jit_use_free(preparation->jit);
    free(preparation->fault);
}
