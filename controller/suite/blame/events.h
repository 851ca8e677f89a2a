/* What blame is told, and what it answers. See blame.h. */
#pragma once

#include "controller/model/site.h"
#include "controller/model/status.h"

/* A test and a cell to run it in. Blame only compares and hands back these pointers. */
struct witness {
    const struct test *test;
    const struct cell *cell;
};

/* When a job was on a device, by any one clock. */
struct device_time {
    const struct site *site;
    uint64_t from_ms, to_ms;
};

/* What an attempt shows of its device's memory. The figures are those of an Exit's GpuMemory. */
struct memory_facts {
    bool names_shortage; /* it printed that memory ran out */
    bool was_crowded;
    uint64_t peak_bytes, beside_bytes, room_bytes;
};

/* What is known of one attempt. */
struct attempt_facts {
    enum status status; /* before rules; only a framework says xfail or xpass here */
    size_t number;      /* among the trial's attempts, from 1 */
    struct device_time time;
    bool had_company; /* another job, of any user, shared its device */
    bool disturbed;   /* the runner saw the device hang or break down under it */
    bool expected_to_fail, expected_flaky; /* by a rule that holds where it ran */
    const struct site *as_run;             /* for rules; blame only keeps it */
    bool can_move;                         /* the trial could run on another device of that kind */
    struct memory_facts memory;
};

/* What blame remembers of one trial. The trial keeps it, and sets the first two. */
struct past {
    struct witness subject;
    bool can_testify; /* it runs by itself on one device, and so could be a witness */
    struct attempt_facts last;
    struct attempt_facts counted; /* the last failure that counts against the test */
    unsigned failures, retries;
    bool alone;                /* further attempts get a device to themselves */
    bool suspect;              /* it timed out while it shared one */
    struct device_time shared; /* of its last failure that was not alone */
    bool is_weighed;           /* it runs alone to show whether `counted` lacked memory */
    enum {
        SHORTAGE_NONE, /* no failure was put down to a lack of memory */
        SHORTAGE_PROVEN,
        SHORTAGE_CLAIMED /* the test said so, and no figures could show otherwise */
    } shortage;
};

struct blame_event {
    enum {
        BLAME_QUEUED,     /* `witness`, which can testify, has joined the queue */
        BLAME_JOB_BEGAN,  /* `job` runs at `site` */
        BLAME_JOB_ENDED,  /* `job` is over, and may have `hung`; told before its attempts are */
        BLAME_JUDGED,     /* `past` had `attempt`, on `devices` */
        BLAME_LEFT_BATCH, /* the same, but the batch may be the cause; STATUS_LOST does not count */
        BLAME_NO_RUN,     /* `past` got no further attempt, and would end as `attempt.status` */
        BLAME_TESTIFIED,  /* the witness at `site` had `attempt` */
        BLAME_IDLE,       /* no task is left, so waiting will show nothing more */
        BLAME_HURRY,      /* failures that only wait for other jobs' ends are to wait no longer */
        BLAME_RUN_ENDED,
    } kind;
    struct past *past;
    struct attempt_facts attempt;
    const char *devices; /* ids between commas, or NULL */
    struct witness witness;
    const struct site *site;
    const void *job; /* any pointer that no other running job has */
    bool hung;
};

struct blame_action {
    enum blame_action_kind {
        BLAME_SETTLE,    /* `past` ends as `status`, by its attempts up to `past->last` */
        BLAME_RETRY,     /* `past` runs again */
        BLAME_RUN_ALONE, /* the same, with a device to itself */
        BLAME_HOLD,      /* `past` waits: a later event brings one of the three above */
        BLAME_EXAMINE,   /* `witness` is to run at `site` */
        BLAME_BAN,       /* `site` failed `failures` tests and then `witness`: stop using it */
        BLAME_DOUBT,     /* the last tests at `site` all failed, and nothing could show why */
    } kind;
    struct past *past;
    enum status status;
    /* If set, why the attempt `excused` of `past` does not count against the test. */
    const char *excuse;
    struct attempt_facts excused;
    const struct site *site;
    struct witness witness;
    size_t failures;
    bool had_passed; /* something passed at `site` earlier */
};

struct blame_actions {
    struct blame_action *items;
    size_t count, capacity;
};

/* Trials that are held no longer, and whether something else turned out to be at fault. */
struct releases {
    struct release {
        struct past *past;
        bool is_victim;
    } * items;
    size_t count, capacity;
};
