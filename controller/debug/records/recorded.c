#include "controller/debug/records/recorded.h"

#include "controller/debug/records/question.h"

#include <stdlib.h>

enum {
    JOB_DIGITS = 12
};

bool recorded_is_job(const char *text)
{
    return strspn(text, "0123456789abcdef") == JOB_DIGITS &&
           (!text[JOB_DIGITS] || (text[JOB_DIGITS] == '@' && text[JOB_DIGITS + 1]));
}

int recorded_ask(struct recorded *recorded, const struct strings *paths, struct error *err)
{
    struct question question = { RRUN__RECORD_REQUEST__INIT, .is_given_up = recorded->is_given_up };
    question.request.kind =
        recorded->job ? RRUN__RECORD_REQUEST__KIND__RECORD : RRUN__RECORD_REQUEST__KIND__RUNNER;
    question.request.job = bytes_of(recorded->job);
    message_set_list(&question.request, libraries, &recorded->arena, paths);
    const Rrun__RecordReply *reply =
        question_ask(recorded->runner.list.items, &question, &recorded->arena, err);
    if (!reply)
        return -1;
    const Rrun__Record *record = reply->record;
    if (!reply->fingerprint ||
        (recorded->job && !(record && record->start && record->start->n_arguments && record->exit &&
                            record->exit->evidence && record->fingerprint)))
        return error_set(err, 0, "%s: its answer is incomplete", recorded->host);
    recorded->now = reply;
    if (!recorded->job)
        return 0;
    recorded->record = record;
    recorded->is_own = question.is_own;
    auto_strings struct strings ids = { 0 };
    message_get_list(record, devices, &ids);
    auto_free char *devices = strings_join(&ids, ",");
    recorded->devices = arena_strdup(&recorded->arena, devices);
    return 0;
}

int recorded_check_files(const struct recorded *recorded, struct error *err)
{
    if (!recorded->record->tree)
        return error_set(err, 0, "%s: job %s used too many files to be run from its record",
                         recorded->host, recorded->job);
    if (recorded->now->missing_file.len)
        return error_set(err, 0,
                         "%s no longer has %s, which job %s used\nrun the test again from its "
                         "checkout, which sends the file",
                         recorded->host, text_of(recorded->now->missing_file), recorded->job);
    return 0;
}

void recorded_clear(struct recorded *recorded)
{
    addresses_clear(&recorded->runner);
    arena_clear(&recorded->arena);
}
