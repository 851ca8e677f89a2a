/* The exit codes that are rrun's own, and not a program's. */
#pragma once

enum {
    EXIT_USAGE = 2,
    EXIT_TIMED_OUT = 124,
    EXIT_OWN_FAILURE = 125,
    EXIT_CANNOT_EXECUTE = 126,
    EXIT_NOT_FOUND = 127
};
