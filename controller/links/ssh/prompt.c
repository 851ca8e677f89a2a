#include "controller/links/ssh/prompt.h"

#include "base/fd.h"
#include "base/process.h"
#include "base/strings.h"
#include "base/text.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#define ASKER_VARIABLE "RRUN_ASKPASS_FOR"

enum {
    ANSWER_MAX_BYTES = 4096,
    ASKER_CHECK_MS = 50,
    WITHDRAWAL_ROUNDS = 10,
};

struct ssh_asker ssh_asker_here(void)
{
    static char path[256];
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (!isatty(fd) || ttyname_r(fd, path, sizeof path) != 0)
            continue;
        pid_t foreground = tcgetpgrp(fd);
        if (foreground < 0 || foreground == getpgrp())
            return (struct ssh_asker){ path, getpid() };
    }
    return (struct ssh_asker){ 0 };
}

static int open_terminal(const struct ssh_asker *asker)
{
    return asker->terminal ? open(asker->terminal, O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC) : -1;
}

/* A question holds a flock() on the terminal. */
bool ssh_question_is_open(void)
{
    struct ssh_asker self = ssh_asker_here();
    auto_close int fd = open_terminal(&self);
    return fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK;
}

/* An asker that wants no more questions locks the terminal's byte of its own number. */
static struct flock refusal_of(const struct ssh_asker *asker)
{
    return (struct flock){ .l_type = F_WRLCK, .l_start = asker->pid, .l_len = 1 };
}

void ssh_stop_asking(void)
{
    static int fd = -1;
    struct ssh_asker self = ssh_asker_here();
    struct flock refusal = refusal_of(&self);
    if (fd >= 0 || (fd = open_terminal(&self)) < 0 || fcntl(fd, F_OFD_SETLK, &refusal) < 0)
        return;
    for (int round = 0; round < WITHDRAWAL_ROUNDS && ssh_question_is_open(); round++)
        (void)poll(NULL, 0, ASKER_CHECK_MS);
}

static bool is_there(const struct ssh_asker *asker, int fd)
{
    struct flock refusal = refusal_of(asker);
    return kill(asker->pid, 0) == 0 &&
           (fcntl(fd, F_OFD_GETLK, &refusal) < 0 || refusal.l_type == F_UNLCK);
}

/* The server writes parts of a question, and must not get to control the terminal. */
static void show(int fd, const char *question)
{
    auto_buffer struct buffer text = { 0 };
    buffer_add_text(&text, "\r\033[K"); /* over a progress line */
    for (const char *line = question; *line; line += *line != 0) {
        size_t size = strcspn(line, "\n");
        text_escape(&text, line, size - (size && line[size - 1] == '\r'));
        line += size;
        buffer_add_text(&text, *line ? "\n" : "");
    }
    (void)fd_write_all(fd, text.data, text.size);
}

static char *read_answer(const struct ssh_asker *asker, int fd, int signal_fd)
{
    char *answer = xalloc(ANSWER_MAX_BYTES);
    for (size_t size = 0; size < ANSWER_MAX_BYTES;) {
        struct pollfd waits[] = { { fd, POLLIN, 0 }, { signal_fd, POLLIN, 0 } };
        if (poll(waits, COUNT_OF(waits), ASKER_CHECK_MS) < 0 || waits[1].revents ||
            !is_there(asker, fd))
            break;
        ssize_t got = read(fd, answer + size, 1);
        if (got == 0 || (got < 0 && errno != EAGAIN))
            break;
        if (got > 0 && answer[size++] == '\n') {
            answer[size - 1] = 0;
            return answer;
        }
    }
    prompt_forget(&answer);
    return NULL;
}

static char *ask_on(const struct ssh_asker *asker, int fd, int signal_fd, const char *question,
                    bool is_secret)
{
    struct termios before, during, after;
    if (tcgetattr(fd, &before) < 0)
        return NULL;
    during = before;
    during.c_iflag |= ICRNL;
    during.c_oflag |= OPOST;
    during.c_lflag =
        (during.c_lflag & ~(tcflag_t)ECHO) | ICANON | ISIG | (is_secret ? ECHONL : ECHO);
    if (tcsetattr(fd, TCSAFLUSH, &during) < 0)
        return NULL;
    show(fd, question);
    char *answer = read_answer(asker, fd, signal_fd);
    /* If the asker has ended, its shell may have set the terminal up anew. Half an answer is
     * not for the next reader. */
    if (tcgetattr(fd, &after) == 0 && after.c_lflag == during.c_lflag)
        (void)tcsetattr(fd, answer ? TCSANOW : TCSAFLUSH, &before);
    return answer;
}

char *prompt_ask(const struct ssh_asker *asker, const char *question, bool is_secret)
{
    auto_close int fd = open_terminal(asker);
    if (fd < 0 || flock(fd, LOCK_EX) < 0 || !is_there(asker, fd))
        return NULL;
    /* SIGTERM waits until the terminal echoes again. */
    sigset_t ending, usual;
    sigemptyset(&ending);
    sigaddset(&ending, SIGTERM);
    sigprocmask(SIG_BLOCK, &ending, &usual);
    auto_close int signal_fd = signalfd(-1, &ending, SFD_CLOEXEC);
    char *answer = ask_on(asker, fd, signal_fd, question, is_secret);
    sigprocmask(SIG_SETMASK, &usual, NULL);
    return answer;
}

void prompt_tell(const struct ssh_asker *asker, const char *text)
{
    auto_close int fd = open_terminal(asker);
    if (fd >= 0 && flock(fd, LOCK_EX) == 0 && is_there(asker, fd))
        show(fd, text);
}

void prompt_forget(char **answer)
{
    if (*answer)
        explicit_bzero(*answer, ANSWER_MAX_BYTES);
    free(*answer);
    *answer = NULL;
}

void prompt_set_askpass(const struct ssh_asker *asker)
{
    auto_free char *self = asker->terminal ? process_own_path() : NULL;
    if (!self) {
        /* A user who insists on an askpass program keeps it. */
        if (!string_is(getenv("SSH_ASKPASS_REQUIRE"), "force"))
            setenv("SSH_ASKPASS_REQUIRE", "never", 1);
        return;
    }
    auto_free char *value = xformat("%d %s", (int)asker->pid, asker->terminal);
    setenv(ASKER_VARIABLE, value, 1);
    setenv("SSH_ASKPASS", self, 1);
    setenv("SSH_ASKPASS_REQUIRE", "force", 1);
    setenv("DISPLAY", "none", 0); /* before OpenSSH 8.4, askpass is used only if this is set */
}

bool prompt_helper_main(int argc, char **argv, int *ret_status)
{
    const char *value = getenv(ASKER_VARIABLE), *blank = value ? strchr(value, ' ') : NULL;
    if (!blank || argc != 2)
        return false;
    struct ssh_asker asker = { blank + 1, (pid_t)strtol(value, NULL, 10) };
    const char *question = argv[1], *kind = getenv("SSH_ASKPASS_PROMPT");
    bool confirms = string_is(kind, "confirm");
    if (string_is(kind, "none")) { /* as to touch a security key */
        auto_free char *line = xformat("%s\n", question);
        prompt_tell(&asker, line);
        *ret_status = 0;
        return true;
    }
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    auto_forget char *answer = prompt_ask(
        &asker, question, !confirms && !strstr(question, "yes/no") && !strstr(question, "'yes'"));
    /* ssh would send empty answers, which count towards a lockout, so the login's group
     * is ended. */
    if (!answer && !confirms) {
        dprintf(STDERR_FILENO, "the login's question was not answered\n");
        kill(0, SIGTERM);
    }
    if (confirms)
        *ret_status = !string_is(answer, "yes");
    else
        *ret_status = !answer || dprintf(STDOUT_FILENO, "%s\n", answer) < 0;
    return true;
}
