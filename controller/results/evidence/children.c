#include "controller/results/evidence/children.h"

#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "proto/ending.h"

#include <signal.h>

enum {
    SHOWN_MAX = 2,        /* a crash, and a wrapper that passed its signal on */
    CODE_TIMED_OUT = 124, /* from timeout(1) */
    CODE_SIGNALLED = 128  /* from a shell, with the signal added */
};

static bool has_crashed(const Rrun__Crash *child)
{
    static const uint32_t crashes[] = { SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS };
    for (size_t i = 0; i < COUNT_OF(crashes); i++)
        if (child->signal == crashes[i])
            return !string_after(text_of(child->cause), "sent by process");
    return false;
}

bool children_is_shown(const Rrun__Exit *exit, size_t index)
{
    const Rrun__Evidence *evidence = exit->evidence;
    const Rrun__Crash *child = evidence->crashes[index];
    struct ending ending = ending_of(exit);
    if (!child->is_child || !ending_is_exit(ending))
        return true;
    if (!has_crashed(child))
        return index + 1 == evidence->n_crashes &&
               (ending.code == CODE_TIMED_OUT ||
                (uint32_t)ending.code == CODE_SIGNALLED + child->signal);
    size_t later = 0;
    for (size_t i = index + 1; i < evidence->n_crashes; i++)
        later += has_crashed(evidence->crashes[i]);
    return later < SHOWN_MAX;
}

void children_sum_up(const Rrun__Exit *exit, struct buffer *out)
{
    const Rrun__Evidence *evidence = exit->evidence;
    if (ending_is_clean(ending_of(exit)))
        return;
    auto_strings struct strings kinds = { 0 };
    size_t count = evidence->more_processes;
    for (size_t i = 0; i < evidence->n_crashes; i++) {
        const Rrun__Crash *child = evidence->crashes[i];
        if (children_is_shown(exit, i))
            continue;
        const char *name = child->stack ? path_name(text_of(child->stack->program)) : "";
        auto_free char *kind =
            xformat("%s%s%s", name, *name ? " by " : "", signal_name_of((int)child->signal).text);
        strings_add_new(&kinds, kind);
        count++;
    }
    auto_free char *listed = strings_join(&kinds, ", ");
    buffer_format(out, "%zu child process%s died, perhaps on purpose (", count,
                  count == 1 ? "" : "es");
    text_escape_string(out, listed);
    buffer_add_text(out, "); 'rrun show -H HOST JOB' has stacks\n");
}
