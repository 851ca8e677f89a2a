#include "controller/cli/lab.h"

#include "controller/cli/hosts.h"

int call_survey(const struct call *call, struct survey *survey, struct error *err)
{
    survey->quiet = call->options.quiet;
    if (!survey->addresses.list.count && hosts_of_call(call, &survey->addresses, err) < 0)
        return -1;
    return survey_run(survey, err);
}

static int check_usage(const struct call *call, struct error *err)
{
    const struct change_options *own = call->own;
    if (call_refuse_operands(call, err) < 0)
        return -1;
    /* A default pool must not be drained by a slip. */
    if (!call_names_hosts(call))
        return error_set(err, 0, "name what to %s with -H or --pool", call->command->name);
    if (call_typed(call, "device") && !own->devices.count)
        return error_set(err, 0, "--device is empty\nleave it out to mean the whole host");
    return 0;
}

int call_change(const struct call *call, Rrun__LabRequest__Action action, struct error *err)
{
    auto_arena struct arena arena = { 0 };
    auto_survey struct survey survey = { .request = RRUN__LAB_REQUEST__INIT };
    change_prepare(&survey, action, call->own, &arena);
    struct answer output;
    if (check_usage(call, err) < 0 || answer_open(&output, &call->options.results, err) < 0)
        return COMMAND_MISUSED;
    int status =
        call_survey(call, &survey, err) < 0 ? COMMAND_MISUSED : change_show(&survey, &output);
    return answer_close(&output, status, err);
}
