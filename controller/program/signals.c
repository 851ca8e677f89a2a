#include "controller/program/signals.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/process.h"
#include "controller/program/terminal.h"

#include <sys/signalfd.h>
#include <unistd.h>

static const int relayed[] = { SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2,
                               SIGALRM, SIGABRT, SIGTSTP, SIGCONT, SIGWINCH };

/* By a timer, so that the program's own stop has been sent by then. */
static void stop_self(void *context)
{
    const struct signal_relay *relay = context;
    terminal_restore();
    uint64_t stopped_ms = clock_ms();
    kill(getpid(), SIGSTOP);
    if (relay->link_timeout_ms && clock_ms() - stopped_ms > relay->link_timeout_ms)
        say("this was stopped for longer than --link-timeout, after which a runner frees its GPU");
    if (relay->has_terminal && relay->task)
        terminal_make_raw();
}

static void on_signal(void *context)
{
    struct signal_relay *relay = context;
    struct signalfd_siginfo info;
    if (read(relay->fd, &info, sizeof info) != sizeof info || !relay->task)
        return;
    int number = (int)info.ssi_signo;
    if (number == SIGWINCH) {
        Rrun__Resize size = terminal_size();
        if (relay->has_terminal)
            task_resize(relay->task, size.rows, size.columns);
    } else if (number == SIGTSTP || number == SIGCONT) {
        /* The program's group has no parent in its session, so the kernel would drop a SIGTSTP. */
        task_signal(relay->task, number == SIGTSTP ? SIGSTOP : SIGCONT, true);
        if (number == SIGTSTP)
            watch_after(&relay->stop, 1);
    } else if (!task_signal(relay->task, number, info.ssi_code == SI_KERNEL)) {
        /* No program is there to take it. Our end also ends whatever waits on a runner. */
        terminal_restore();
        process_die_by(number);
    }
}

void signal_relay_start(struct signal_relay *relay)
{
    sigset_t wanted;
    sigemptyset(&wanted);
    for (size_t i = 0; i < COUNT_OF(relayed); i++) {
        /* One that is ignored, as under nohup, would not have reached the program either. */
        struct sigaction action;
        if (sigaction(relayed[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&wanted, relayed[i]);
    }
    /* In the background, reading the terminal then fails instead of stopping us. */
    signal(SIGTTIN, SIG_IGN);
    relay->fd = signalfd(-1, &wanted, SFD_CLOEXEC | SFD_NONBLOCK);
    sigprocmask(SIG_BLOCK, relay->fd >= 0 ? &wanted : NULL, &relay->mask_before);
    watch_init_timer(&relay->stop, stop_self, relay);
    if (relay->fd >= 0) {
        watch_init_read(&relay->readable, relay->fd, on_signal, relay);
        watch_start(&relay->readable);
    }
}

void signal_relay_stop(struct signal_relay *relay)
{
    watch_clear(&relay->readable);
    watch_clear(&relay->stop);
    fd_close(&relay->fd);
    sigprocmask(SIG_SETMASK, &relay->mask_before, NULL);
}
