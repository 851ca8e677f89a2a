#include "controller/debug/records/recorded.h"
#include "controller/cli/hosts.h"

#include "controller/debug/records/question.h"

#include <errno.h>
#include <stdlib.h>

enum {
    JOB_DIGITS = 12
};

bool recorded_is_job(const char *text)
{
    return strspn(text, "0123456789abcdef") == JOB_DIGITS &&
           (!text[JOB_DIGITS] || (text[JOB_DIGITS] == '@' && text[JOB_DIGITS + 1]));
}

int recorded_ask_libraries(const struct call *call, struct recorded *recorded,
                           const struct strings *paths, struct error *err)
{
    struct question question = { RRUN__RECORD_REQUEST__INIT };
    question.request.kind =
        recorded->job ? RRUN__RECORD_REQUEST__KIND__RECORD : RRUN__RECORD_REQUEST__KIND__RUNNER;
    question.request.job = bytes_of(recorded->job);
    message_set_list(&question.request, libraries, &recorded->arena, paths);
    const Rrun__RecordReply *reply =
        question_ask(call, recorded->host, &question, &recorded->arena, err);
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
    auto_strings struct strings ids = { 0 };
    message_get_list(record, devices, &ids);
    auto_free char *devices = strings_join(&ids, ",");
    recorded->devices = arena_strdup(&recorded->arena, devices);
    return 0;
}

int recorded_open_host(const struct call *call, const char *host, struct recorded *ret,
                       struct error *err)
{
    /* A Slurm address stands for a node, which has a name of its own. */
    __attribute__((cleanup(addresses_clear))) struct addresses addresses = { 0 };
    if (hosts_add(&addresses, call, host, err) < 0)
        return -1;
    ret->address = arena_strdup(&ret->arena, host);
    ret->host = arena_strdup(&ret->arena, addresses.list.items[0].name);
    return recorded_ask_libraries(call, ret, &(struct strings){ 0 }, err);
}

int recorded_open_job(const struct call *call, const char *text, struct recorded *ret,
                      struct error *err)
{
    ret->job = arena_copy(&ret->arena, text, JOB_DIGITS);
    if (text[JOB_DIGITS])
        return recorded_open_host(call, text + JOB_DIGITS + 1, ret, err);
    __attribute__((cleanup(addresses_clear))) struct addresses addresses = { 0 };
    if (hosts_of_call(call, &addresses, err) < 0)
        return -1;
    auto_buffer struct buffer answers = { 0 };
    bool all_answered = true;
    array_each(address, &addresses.list) {
        if (recorded_open_host(call, address->name, ret, err) == 0)
            return 0;
        all_answered &= err->code == ENOENT;
        buffer_format(&answers, "\n%.*s", (int)strcspn(err->text, "\n"), err->text);
    }
    if (addresses.list.count > 1)
        error_format(err, 0, "no host gave a record of job %s%s", ret->job, buffer_text(&answers));
    err->code = all_answered ? ENOENT : 0;
    return -1;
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
    arena_clear(&recorded->arena);
}
