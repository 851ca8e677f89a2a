#include "controller/lab/change.h"

#include "base/log.h"
#include "controller/lab/host_view.h"

static bool is_meant(const struct survey *survey, const Rrun__DeviceStatus *status)
{
    /* A card's name also stands for its other parts, such as gpu0.1. */
    const char *id = text_of(status->device->id), *dot = strrchr(id, '.');
    auto_free char *card = xstrndup(id, dot ? (size_t)(dot - id) : strlen(id));
    return !survey->request.n_devices || message_list_has(&survey->request, devices, id) ||
           message_list_has(&survey->request, devices, card);
}

static bool is_busy(const struct survey *survey, const Rrun__LabReply *reply)
{
    for (size_t i = 0; i < reply->n_devices; i++)
        if (is_meant(survey, reply->devices[i]) &&
            (reply->devices[i]->shares_used || reply->devices[i]->checking))
            return true;
    return !survey->request.n_devices && reply->slots_used;
}

/* Gives whether a device that was named to resume is still drained or quarantined. */
static bool report_still_out(const struct survey *survey, const struct host_answer *answer)
{
    bool found = false;
    for (size_t i = 0; i < survey->request.n_devices; i++) {
        const Rrun__Outage *outage =
            host_view_outage(answer->reply, text_of(survey->request.devices[i]));
        if (outage && outage->kind != RRUN__OUTAGE__KIND__RESERVED) {
            say("%s: still out of service: %s", answer->name, text_of(outage->text));
            found = true;
        }
    }
    return found;
}

int change_show(const struct survey *survey, struct answer *output)
{
    int status = survey_report_trouble(survey);
    bool changed = false;
    array_each(answer, &survey->answers) {
        output_event(output, host_view_event(answer));
        if (!answer->reply || answer->reply->refusal.len)
            continue;
        changed = true;
        if (survey->request.action == RRUN__LAB_REQUEST__ACTION__RESUME &&
            report_still_out(survey, answer))
            status = LARGER(status, EXIT_DECLINED);
    }
    if (changed && !survey->quiet) {
        auto_buffer struct buffer text = { 0 };
        host_view_table(survey, false, &text);
        output_text(output, &text);
    }
    return status;
}

void change_prepare(struct survey *survey, Rrun__LabRequest__Action action,
                    const struct change_options *options, struct arena *arena)
{
    survey->request.action = action;
    survey->request.reason = bytes_of(options->reason);
    survey->request.duration_ms = options->duration_ms;
    message_set_list(&survey->request, devices, arena, &options->devices);
    if (options->wait)
        survey->is_pending = is_busy;
    else if (action == RRUN__LAB_REQUEST__ACTION__RESUME)
        survey->is_pending = survey_is_checking;
}
