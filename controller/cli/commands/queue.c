/* rrun queue: who runs and who waits where. */
#include "base/table.h"
#include "base/units.h"
#include "controller/cli/hosts.h"
#include "controller/cli/lab.h"
#include "controller/lab/host_view.h"

#include <inttypes.h>

struct queue_options {
    int64_t cancel;
    char *reason;
};

#define OWN(field) offsetof(struct queue_options, field)
static const struct setting settings[] = {
    { "cancel", 0, SETTING_NUMBER, OWN(cancel), "TICKET",
      "End that job; only an admin may end another user's", .least = 1, .most = INT64_MAX },
    { "reason", 0, SETTING_TEXT, OWN(reason), "TEXT", "Told to the job's owner" },
    { 0 },
};

static const char *job_state(const Rrun__QueuedJob *job)
{
    return job->stuck ? "stuck" : job->running ? "running" : "waiting";
}

static json_t *job_event(const char *host, const Rrun__QueuedJob *job)
{
    return json_pack("{ss so sI ss so so so si sb sf}", "event", "job", "host", event_string(host),
                     "ticket", (json_int_t)job->ticket, "state", job_state(job), "user",
                     event_bytes(job->user), "test", event_bytes(job->name), "devices",
                     event_list(job->devices, job->n_devices), "priority", job->priority,
                     "in_suite", job->in_suite, "age_s", (double)job->age_ms / 1000);
}

static void add_row(const char *host, const Rrun__QueuedJob *job, struct table *table)
{
    auto_strings struct strings ids = { 0 };
    message_get_list(job, devices, &ids);
    auto_free char *ticket = xformat("%" PRIu64, job->ticket), *devices = strings_join(&ids, ","),
                   *priority = xformat("%d", job->priority);
    table_row(table, host, ticket, job_state(job), units_show_time(job->age_ms).text, devices,
              text_of(job->user), priority, text_of(job->name));
}

static void show(const struct survey *survey, struct answer *output)
{
    struct table table = { 0 };
    table_row(&table, "HOST", "TICKET", "STATE", "FOR", "DEVICE", "USER", "PRIORITY", "TEST");
    array_each(answer, &survey->answers) {
        output_event(output, host_view_event(answer));
        for (size_t i = 0; answer->reply && i < answer->reply->n_jobs; i++) {
            output_event(output, job_event(answer->name, answer->reply->jobs[i]));
            add_row(answer->name, answer->reply->jobs[i], &table);
        }
    }
    auto_buffer struct buffer text = { 0 };
    table_finish(&table, &text);
    if (survey->request.action == RRUN__LAB_REQUEST__ACTION__QUEUE)
        output_text(output, &text);
}

static int prepare(const struct call *call, struct survey *survey, struct error *err)
{
    const struct queue_options *own = call->own;
    if (call_refuse_operands(call, err) < 0 || hosts_of_call(call, &survey->addresses, err) < 0)
        return -1;
    if (own->reason && !own->cancel)
        return error_set(err, 0, "--reason goes with --cancel");
    if (own->cancel && survey->addresses.list.count != 1)
        return error_set(err, 0, "each host has tickets of its own\nname one host with -H");
    survey->request.action =
        own->cancel ? RRUN__LAB_REQUEST__ACTION__CANCEL : RRUN__LAB_REQUEST__ACTION__QUEUE;
    survey->request.ticket = (uint64_t)own->cancel;
    survey->request.reason = bytes_of(own->reason);
    return 0;
}

static int run(const struct call *call, struct error *err)
{
    auto_survey struct survey survey = { .request = RRUN__LAB_REQUEST__INIT };
    struct answer output;
    if (prepare(call, &survey, err) < 0 || answer_open(&output, &call->options.results, err) < 0)
        return COMMAND_MISUSED;
    if (call_survey(call, &survey, err) < 0)
        return answer_close(&output, COMMAND_MISUSED, err);
    show(&survey, &output);
    return answer_close(&output, survey_report_trouble(&survey), err);
}

const struct command command_queue = {
    .name = "queue",
    .usage = "[OPTIONS]\n-H HOST --cancel TICKET [--reason TEXT]",
    .summary = "Show who runs and who waits where",
    .details = "Waiting jobs are in the order of their turns, as things stand.\n"
               "Exits with 0, with 1 if a host refused, and with 125 if one gave no answer.",
    .topic = TOPIC_LAB,
    .groups = FOR_HOSTS | FOR_JSON,
    .settings = settings,
    .settings_size = sizeof(struct queue_options),
    .run = run,
};
