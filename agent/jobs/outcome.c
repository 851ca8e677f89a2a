#include "agent/jobs/outcome.h"

#include "base/units.h"
#include "proto/calls.h"
#include "proto/ending.h"
#include "proto/flow.h"

#include <signal.h>

static void describe_exec_failure(int code, Rrun__Exit *exit, struct arena *arena)
{
    /* Only some errors are about the program. The others are the runner's own trouble. */
    bool about_program = code == EACCES || code == ENOEXEC || code == E2BIG || code == EISDIR ||
                         code == ELOOP || code == ELIBBAD;
    exit->outcome = code == ENOENT || code == ENOTDIR ? RRUN__EXIT__OUTCOME__NOT_FOUND
                    : about_program                   ? RRUN__EXIT__OUTCOME__NOT_EXECUTABLE
                                                      : RRUN__EXIT__OUTCOME__FAULT;
    exit->reason =
        bytes_of(arena_format(arena, "the runner cannot execute it: %s", strerror(code)));
}

/* Libraries probe for calls and do without, so a denial is news only if the test does not pass.
 * After an exit with 0, only the controller can tell that. */
static void describe_notes(const struct sandbox_result *result, Rrun__Exit *exit,
                           struct arena *arena)
{
    auto_strings struct strings notes = { 0 }, hints = { 0 };
    array_each(call, &result->denied_calls) {
        const char *name = allowable_calls_find(*call);
        strings_format(ending_of(exit).kind == ENDING_PASSED ? &hints : &notes,
                       "the sandbox denied the system call %s; %s%s allows it", *call,
                       name ? "--allow-call " : "--sandbox off", name ? name : "");
    }
    strings_add_all(ending_of(exit).kind == ENDING_PASSED ? &hints : &notes, &result->refusals);
    strings_add_all(&notes, &result->notes);
    message_set_list(exit, notes, arena, &notes);
    message_set_list(exit, hints, arena, &hints);
}

void outcome_describe(const struct sandbox_result *result, const struct sandbox_limits *limits,
                      const char *timeout_name, Rrun__Exit *exit, struct arena *arena)
{
    exit->wait_status = (uint32_t)result->wait_status;
    exit->duration_us = result->duration_us;
    exit->memory_limit_by = bytes_of(result->memory_limit_by);
    switch (result->outcome) {
    case SANDBOX_ENDED:
        exit->outcome = RRUN__EXIT__OUTCOME__ENDED;
        exit->reason = result->killed_for ? bytes_copy(arena, result->killed_for) : bytes_of(NULL);
        break;
    case SANDBOX_TIMED_OUT:
        exit->outcome = RRUN__EXIT__OUTCOME__TIMEOUT;
        exit->reason = bytes_of(arena_format(arena, "timed out after %s%s%s",
                                             units_show_time(limits->timeout_ms).text,
                                             *timeout_name ? ", its " : "", timeout_name));
        break;
    case SANDBOX_OUT_OF_MEMORY:
        exit->outcome = RRUN__EXIT__OUTCOME__OUT_OF_MEMORY;
        exit->reason = bytes_of(arena_format(arena, "killed at its memory limit of %s (by %s)",
                                             units_show_size(limits->memory_bytes).text,
                                             result->memory_limit_by));
        break;
    case SANDBOX_EXEC_FAILED:
        describe_exec_failure(result->error.code, exit, arena);
        break;
    case SANDBOX_UNSERVED:
        exit->outcome = RRUN__EXIT__OUTCOME__REFUSED;
        exit->reason = bytes_copy(arena, result->error.text);
        break;
    case SANDBOX_BROKE:
        exit->reason = bytes_copy(arena, result->error.text);
        break;
    }
    describe_notes(result, exit, arena);
}

void outcome_explain_flood(Rrun__Exit *exit, struct arena *arena)
{
    exit->reason =
        bytes_of(arena_format(arena, "%s; past %s of output, waits for the link count too",
                              text_of(exit->reason), units_show_size(FLOW_HELD_MAX_BYTES).text));
}

void outcome_excuse_sigterm(Rrun__Exit *exit)
{
    /* A shell whose child got the signal exits with 128 and its number. */
    struct ending ending = ending_of(exit);
    if (exit->outcome != RRUN__EXIT__OUTCOME__ENDED ||
        (ending.signal != SIGTERM && ending.code != 128 + SIGTERM))
        return;
    exit->outcome = RRUN__EXIT__OUTCOME__FAULT;
    exit->reason = bytes_of("the test got SIGTERM while the agent was being stopped");
}
