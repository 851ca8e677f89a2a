/* One LabRequest to many hosts at once, and their answers. */
#pragma once

#include "base/loop.h"
#include "controller/links/runner_link.h"
#include "controller/model/exit_codes.h"

/* The exit codes of the lab's commands, beside 0, EXIT_USAGE and, for a host that gave no answer,
 * EXIT_OWN_FAILURE. */
enum {
    EXIT_DECLINED = 1 /* a host refused, or is not as it should be */
};

struct host_answer {
    const char *name;
    /* Either `fault` is set, or these two are. */
    const Rrun__Hello *hello;
    const Rrun__LabReply *reply;
    char *fault;
    uint64_t asked_ms, answered_ms; /* by clock_wall_ms() */

    struct survey *survey;
    const struct address *address;
    struct runner_link *link;
    struct arena arena;
    struct watch again;
    uint64_t first_reply_ms;
    bool is_settled;
};

struct survey {
    bool quiet;
    Rrun__LabRequest request;
    /* While this holds for a reply, the host is asked for its status again, but only for
     * `patience_ms` unless that is 0. */
    bool (*is_pending)(const struct survey *survey, const Rrun__LabReply *reply);
    uint64_t patience_ms;
    /* If set, the survey goes on until this gives false. Lost hosts are dialled again. */
    bool (*on_round)(struct survey *survey);
    uint64_t round_ms;
    void *context;

    struct addresses addresses;
    ARRAY(struct host_answer) answers; /* in the order of the addresses */
    struct watch round;
};

/* Asks the hosts in `addresses`, and fails only if there is none. */
int survey_run(struct survey *survey, struct error *err);
void survey_clear(struct survey *survey);
#define auto_survey __attribute__((cleanup(survey_clear)))

/* Says which hosts gave no answer or refused, and what they warn of. Gives the exit code. */
int survey_report_trouble(const struct survey *survey);
/* An `is_pending` that waits for the devices' checks. */
bool survey_is_checking(const struct survey *survey, const Rrun__LabReply *reply);
