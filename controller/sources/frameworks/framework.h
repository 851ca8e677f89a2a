/* A test framework: one source that holds many cases, which can share a process. Each framework is
 * one `struct framework`, in a file of its own here, and is listed in table.c. It says only
 *
 *     how to list cases                 `listing_words`, `read_listing`
 *     how to name some of them          `name_cases`
 *     how to tell which began and ended `read_line`, which turns output into marks (reader.h)
 *
 * All else is written once, in suite/run/ and attempt/:
 *
 * - The source is listed by a job on a runner, once for each cell of the matrix. So with
 *   `--each kind`, each kind of device has its own list.
 * - Cases run alone, or in batches. A batch is split until its words fit a command line.
 * - Each case has its own log, timeout, retries and result.
 * - A case that is open when its process ends gets that end for its verdict, such as `crash`. The
 *   cases that had not begun get a new process. So they do after MARK_RUN_STOPPED.
 * - A case that hangs in a batch runs again alone, where the runner takes its stacks.
 * - If the marks do not account for the process's end, every case runs again alone, or first
 *   in ever smaller batches if the framework `takes_more_cases`.
 *
 * A framework that is written in Python gets the three from plugin.h. */
#pragma once

#include "controller/sources/catalog.h"

struct case_reader;
struct line;

struct listed_case {
    const char *name;
    const char *key;   /* what marks call it, if that is not `name` */
    const char *group; /* may be NULL; neighbours of one group share a batch, if they fit */
    /* NULL for the source's. They may skip the case, or give it labels, a timeout or devices. Cases
     * that differ in where they may run share no batch. */
    const struct test_traits *traits;
    bool runs_alone; /* it is never in a batch */
    bool is_fault;   /* it stands for cases that could not be listed, which any filter might want */
};

/* One listing of a source. */
struct case_list {
    const struct test *source;
    const char *text;    /* the job's stdout */
    const char *control; /* that of the second job, or NULL; see LISTING_NEEDS_CONTROL */
    bool runs_disabled;  /* by the framework's `run_disabled_variable` */
    struct arena *kept;  /* lasts for the run, and so is for traits */

    /* What `read_listing` fills in. */
    ARRAY(struct listed_case) cases;
    struct strings notices;
    struct arena strings; /* for the cases' own */
    int exit_codes[2];    /* with either of which a good listing ends */
};

enum listing_state {
    LISTING_SHOWN,  /* the program has shown that it made one, which may be empty */
    LISTING_ABSENT, /* a binary then runs as one test, and any other source has failed */
    /* The text does not tell enough. The program is asked again, with `control_word` as well. */
    LISTING_NEEDS_CONTROL,
};

/* The cases for one process, in the order of their listing. */
struct case_order {
    const struct test *const *cases;
    size_t count;
    enum {
        ORDER_MARKED,
        ORDER_WITH_REPORT, /* the same, but the marks were missing; only if `has_report` */
        ORDER_FOR_PERSON,  /* for the repro line of one case: the framework's usual output */
        /* No cases yet. At each MARK_CASES_WANTED it reads the words of ORDER_MARKED for some more
         * from stdin, each with a NUL after it, up to an empty one. Stdin's end is the run's. */
        ORDER_FED,
    } purpose;
    uint64_t timeout_ms; /* of a case that runs alone, after which it is killed; else 0 */
};

struct framework {
    const char *name; /* for people */
    const char *id;   /* for records, if another has the same name */

    /* A framework of binaries knows them by all of these texts in their constant data, or by a
     * library that matches one of these globs. Its cases are named SOURCE/CASE. */
    const char *const *signature, *const *libraries;
    bool needs_cases_option; /* without --cases, such a binary is one test */

    /* Any other has a prefix, such as "pytest:", and its cases have just their own names.
     * `make_source` gets the words after the prefix. It gives the command that all of the source's
     * jobs start with, and fills in their traits. It runs here, before any job. */
    const char *prefix;
    int (*make_source)(struct catalog *catalog, const struct strings *arguments,
                       struct strings *command, struct test_traits *traits, struct error *err);

    const char *needs; /* an ability that the agent must have, or NULL */
    /* For all of its jobs: NAME=VALUE sets, and NAME unsets. */
    const char *const *environment;
    /* Pairs of a variable that is unset there, and the option that a notice names in its place. */
    const char *const *stand_ins;
    const char *run_disabled_variable;

    /* The words of these two follow the source's `argv`, and are never taken for paths. */
    void (*listing_words)(struct strings *words);
    void (*name_cases)(const struct case_order *order, struct strings *words);

    enum listing_state (*read_listing)(struct case_list *list);
    const char *control_word;
    bool lists_labels; /* so that --label cannot rule a source out before it is listed */

    /* Tells the reader of each line, as output or as marks. `reader->state` starts as `state_size`
     * zeroed bytes. `finish_reading`, if any, follows the last line, and frees what that holds. */
    void (*read_line)(struct case_reader *reader, const struct line *line);
    void (*finish_reading)(struct case_reader *reader);
    size_t state_size;
    /* For marks that no newline follows: how much of an unfinished line to read now. Optional. */
    size_t (*size_of_open_mark)(const char *unfinished);
    /* Its usual output has the marks. So logs keep them, a binary that runs whole is read too, and
     * a repro line is the job as it ran. */
    bool marks_are_usual_output;
    bool has_report; /* see ORDER_WITH_REPORT and MARK_CASE_REPORTED */

    /* A process exits with 0, or with this if a case's status is a failure. 0 stands for any. */
    int failure_code;
    /* The least time allowed for a listing, and before, between and after cases. */
    uint64_t setup_timeout_ms;
    /* No case can spoil a later one unnoticed: each has its own processes, or the run stops when
     * one does. Otherwise what does not pass after a failure in its batch runs again alone. */
    bool keeps_cases_apart;
    /* Its processes understand ORDER_FED. Its cases then share processes unless --batch is 1. */
    bool takes_more_cases;
};
