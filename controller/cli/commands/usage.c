/* rrun usage: who used the hosts, from their daemons' ledgers. */
#include "controller/cli/lab.h"

#include "controller/lab/usage.h"

#define USUAL_SPAN_MS (30 * UINT64_C(86400000))

struct usage_options {
    uint64_t since_ms;
    char *html;
};

static const struct setting settings[] = {
    { "since", 0, SETTING_TIME, offsetof(struct usage_options, since_ms), "TIME",
      "How far back to look (30d)" },
    { "html", 0, SETTING_TEXT, offsetof(struct usage_options, html), "FILE",
      "Write a page with plots over time" },
    { 0 },
};

static int run(const struct call *call, struct error *err)
{
    const struct usage_options *own = call->own;
    auto_survey struct survey survey = { .request = RRUN__LAB_REQUEST__INIT };
    survey.request.action = RRUN__LAB_REQUEST__ACTION__STATUS;
    survey.request.usage_ms = call_typed(call, "since") ? LARGER(own->since_ms, 1) : USUAL_SPAN_MS;
    struct results_options reports = { .json = call->options.results.json, .html = own->html };
    struct answer output;
    if (call_refuse_operands(call, err) < 0 || answer_open(&output, &reports, err) < 0)
        return COMMAND_MISUSED;
    int status =
        call_survey(call, &survey, err) < 0 ? COMMAND_MISUSED : usage_show(&survey, &output);
    return answer_close(&output, status, err);
}

const struct command command_usage = {
    .name = "usage",
    .usage = "[OPTIONS]",
    .summary = "Show who used and reserved which GPUs, and how long they waited",
    .details =
        "Exits with 0, with 1 if a host keeps no ledger, and with 125 if one gave no answer.",
    .topic = TOPIC_LAB,
    .groups = FOR_HOSTS | FOR_JSON,
    .settings = settings,
    .settings_size = sizeof(struct usage_options),
    .run = run,
};
