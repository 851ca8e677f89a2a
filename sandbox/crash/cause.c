#include "sandbox/crash/cause.h"

#include "sandbox/processes.h"

#include <unistd.h>

static const struct {
    int signal_number, code;
    const char *text;
} causes[] = {
    { SIGSEGV, SEGV_MAPERR, "address not mapped" },
    { SIGSEGV, SEGV_ACCERR, "no permission for this access" },
    { SIGSEGV, SEGV_PKUERR, "access denied by a protection key" },
    { SIGSEGV, SI_KERNEL, "general protection fault, as from a wild or misaligned pointer" },
    { SIGBUS, BUS_ADRALN, "misaligned address" },
    { SIGBUS, BUS_ADRERR, "nothing behind this mapped address, as past a file's end" },
    { SIGBUS, BUS_OBJERR, "hardware error at this address" },
    { SIGBUS, BUS_MCEERR_AR, "memory error in the hardware" },
    { SIGFPE, FPE_INTDIV, "integer division by zero, or its overflow" },
    { SIGFPE, FPE_INTOVF, "integer overflow" },
    { SIGFPE, FPE_FLTDIV, "floating-point division by zero" },
    { SIGFPE, FPE_FLTOVF, "floating-point overflow" },
    { SIGFPE, FPE_FLTUND, "floating-point underflow" },
    { SIGFPE, FPE_FLTRES, "inexact floating-point result" },
    { SIGFPE, FPE_FLTINV, "invalid floating-point operation" },
    { SIGILL, ILL_ILLOPC, "a trap, or an instruction that this processor lacks" },
    { SIGILL, ILL_ILLOPN, "a trap, or an instruction that this processor lacks" },
    { SIGILL, ILL_PRVOPC, "privileged instruction" },
    { SIGTRAP, TRAP_BRKPT, "breakpoint instruction" },
    { SIGTRAP, SI_KERNEL, "breakpoint instruction" },
    { SIGPIPE, SI_USER, "a write to a pipe or socket with no reader" },
    { SIGXFSZ, SI_USER, "a write past the limit on file size" },
    { SIGXCPU, SI_KERNEL, "the limit on processor time was reached" },
    { SIGALRM, SI_KERNEL, "an alarm that the process had set" },
};

bool signal_is_fault(const siginfo_t *info)
{
    int number = info->si_signo;
    return (number == SIGSEGV || number == SIGBUS || number == SIGFPE || number == SIGILL) &&
           info->si_code > 0;
}

bool signal_is_crash(int signal_number)
{
    static const int crashes[] = { SIGQUIT, SIGILL,  SIGTRAP, SIGABRT, SIGBUS,
                                   SIGFPE,  SIGSEGV, SIGXCPU, SIGXFSZ, SIGSYS };
    for (size_t i = 0; i < COUNT_OF(crashes); i++)
        if (crashes[i] == signal_number)
            return true;
    return false;
}

char *signal_cause(const siginfo_t *info, pid_t pid)
{
    bool was_sent =
        info->si_code == SI_USER || info->si_code == SI_TKILL || info->si_code == SI_QUEUE;
    if (was_sent && (info->si_pid == 0 || info->si_pid == getpid()))
        return xstrdup("sent from outside the test");
    if (was_sent && info->si_pid != pid) {
        auto_free char *name = process_read(info->si_pid, "comm");
        return name ? xformat("sent by process %d (%s)", info->si_pid, name)
                    : xformat("sent by process %d", info->si_pid);
    }
    for (size_t i = 0; i < COUNT_OF(causes); i++)
        if (causes[i].signal_number == info->si_signo && causes[i].code == info->si_code)
            return xstrdup(causes[i].text);
    return xstrdup(was_sent ? "raised by the process itself" : "sent by the kernel");
}
