#include "controller/debug/why/sources.h"

#include "proto/ending.h"

int why_sources_open_job(const struct why_sources *sources, const char *host, const char *job,
                         const struct strings *libraries, struct recorded *ret, struct error *err)
{
    ret->job = arena_strdup(&ret->arena, job);
    ret->is_given_up = sources->is_stopped;
    if (sources->find_runner(sources->context, host, ret, err) < 0 ||
        recorded_ask(ret, libraries ? libraries : &(struct strings){ 0 }, err) < 0)
        return -1;
    return recorded_check_files(ret, err);
}

struct host_view why_sources_host(const struct why_sources *sources, const char *host)
{
    const struct dispatch *dispatch = sources->reruns.dispatch;
    for (size_t i = 0; i < dispatch_host_count(dispatch); i++)
        if (string_is(dispatch_host(dispatch, i).name, host))
            return dispatch_host(dispatch, i);
    return (struct host_view){ 0 };
}

bool record_hung_device(const Rrun__Record *record)
{
    return ending_of(record->exit).kind == ENDING_TIMED_OUT && record->exit->evidence->n_kernel_log;
}
