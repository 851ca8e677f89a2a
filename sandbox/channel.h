/* What the agent, a spawner and an init say to each other. All three are the same program, so
 * structs travel as they are, and nothing here needs a version. */
#pragma once

#include "base/buffer.h"
#include "sandbox/sandbox.h"

/* The descriptors of a request to a spawner, for an init. */
enum {
    SPAWN_CHANNEL,
    SPAWN_CGROUP,
    SPAWN_FDS
};

/* Those of the first message to an init, which gives it its test. */
enum {
    TEST_SPEC,
    TEST_STDIN,
    TEST_STDOUT,
    TEST_STDERR,
    TEST_ROOM_GATE, /* see cleaner_open_room_gate() */
    TEST_QUESTIONS,
    TEST_CORE,
    TEST_FDS
};

enum report_kind {
    REPORT_READY,  /* from a spawner, with /dev/fuse or a `text` that says why not */
    REPORT_CLONED, /* from a spawner, with a pidfd of the init */
    REPORT_BROKE,
    REPORT_EXEC_FAILED, /* `value` is the errno */
    REPORT_TERMINAL,    /* with the master side */
    REPORT_STARTED,     /* with the folder of written files */
    REPORT_NOTE,
    REPORT_DENIED,   /* `text` names the system call */
    REPORT_REFUSED,  /* `text` is a sentence on something else that was denied */
    REPORT_UNSERVED, /* `text` says why a path was not followed; `value` is 1 if a call failed */
    REPORT_OPENED,   /* `value` is the file's place among the watched ones */
    REPORT_KILLED,   /* for the limit that `text` names */
    REPORT_OUT_OF_MEMORY,
    REPORT_SKIPPED_BREAKPOINT,
    REPORT_EXITED, /* `value` is the wait status */
    REPORT_CRASH,  /* with a file that holds a crash report; `value` is 1 if a better one follows */
    REPORT_PAUSE, /* `value` is 1 as the init begins work that the timeout must not count, then 0 */
    REPORT_CORE,  /* the core file is complete; `value` is its process */
    REPORT_GONE,
};

struct report {
    enum report_kind kind;
    int value;
    uint64_t duration_us;
    uint64_t time_us; /* when it happened, on clock_us(); report_send() fills in a 0 */
    char text[sizeof(struct error)];
};

void report_send(int channel_fd, const struct report *report, int fd);
void report_error(int channel_fd, const struct error *err);
void report_note(int channel_fd, const char *format, ...) PRINTF(2, 3);
/* As recv(). `ret_fd` is -1 if none came. */
ssize_t report_receive(int channel_fd, struct report *report, int *ret_fd);

/* From the agent to an init. */
struct init_order {
    int signal_number;
    enum {
        ORDER_START, /* the first, unless the test is not to run */
        ORDER_TEST,
        ORDER_GROUP,
        ORDER_ALL,     /* always with SIGKILL */
        ORDER_ALL_LATE /* the time is up */
    } target;
};

/* What a reader gives lives as long as the process. The writer gives a descriptor. */
int config_write(const struct sandbox_config *config, enum sandbox_level level);
int config_read(int fd, struct sandbox_config *config, enum sandbox_level *ret_level);
/* `fds[TEST_SPEC]` is for these two alone. */
int spec_send(int channel_fd, const struct sandbox_spec *spec, int fds[TEST_FDS]);
int spec_receive(int channel_fd, struct sandbox_spec *spec, int fds[TEST_FDS]);
