#include "proto/ending.h"

#include <sys/wait.h>

static enum ending_kind kind_of(Rrun__Exit__Outcome outcome, int code)
{
    switch (outcome) {
    case RRUN__EXIT__OUTCOME__ENDED:
        return code < 0                 ? ENDING_CRASHED
               : code == 0              ? ENDING_PASSED
               : code == EXIT_CODE_SKIP ? ENDING_SKIPPED
                                        : ENDING_FAILED;
    case RRUN__EXIT__OUTCOME__TIMEOUT:
        return ENDING_TIMED_OUT;
    case RRUN__EXIT__OUTCOME__OUT_OF_MEMORY:
        return ENDING_OUT_OF_MEMORY;
    default:
        return ENDING_NO_VERDICT;
    }
}

struct ending ending_of(const Rrun__Exit *exit)
{
    int status = (int)exit->wait_status, code = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    return (struct ending){ .kind = kind_of(exit->outcome, code),
                            .code = code,
                            .signal = code < 0 ? WTERMSIG(status) : 0 };
}
