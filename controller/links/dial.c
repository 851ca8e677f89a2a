#include "controller/links/dial.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/loop.h"
#include "base/process.h"
#include "controller/links/bootstrap.h"
#include "controller/links/slurm/slurm.h"
#include "controller/links/tcp.h"
#include "controller/model/exit_codes.h"
#include "proto/tls.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    SAID_MAX_BYTES = 1500,
    CHATTER_SHOWN_BYTES = 300,
    QUESTION_MS = 120000, /* as long as sshd waits for a login */
    UPLOAD_DRAIN_MS = 60000,
};

struct dial {
    const struct address *address;
    dial_callback *done;
    void *context;
    struct watch begin;
    struct tls_context *tls;
    struct tcp_attempt *tcp;
    struct bootstrap *bootstrap;
    uint64_t started_ms;
    pid_t child;
    int said_fd; /* the child's stderr: a file, so that it never waits for us */
    off_t said_taken;
};

static const struct {
    const char *sign, *hint;
} hints[] = {
    { "REVOKED HOST KEY", "the host key is revoked; the host needs a new one" },
    { "HOST IDENTIFICATION HAS CHANGED",
      "the host key has changed; if that is expected, remove the old one from known_hosts" },
    { "Host key verification failed",
      "the host key is unknown; add it to known_hosts, or accept it on a terminal" },
    { "Permission denied (",
      "name a key that the host accepts with --ssh-key, or add one to ssh-agent; a passphrase is "
      "asked for only on a terminal" },
    { SSH_TURNED_AWAY, "check that this is sshd's port, and that it has not too many logins "
                       "pending (MaxStartups)" },
};

static void on_connected(void *context, int socket_fd, const struct error *err)
{
    struct dial *dial = context;
    dial->done(dial->context,
               socket_fd < 0 ? NULL
                             : tls_connect(dial->tls, socket_fd, dial->address->endpoint.host),
               err);
}

static int describe_local(const struct address *address, struct strings *words, struct error *err)
{
    if (access(address->settings.agent_path, X_OK) < 0)
        return error_set(err, errno, "cannot run %s", address->settings.agent_path),
               error_hint(err, "install rrun-agent beside rrun");
    strings_add(words, address->settings.agent_path);
    strings_add(words, "stdio");
    if (address->settings.home)
        strings_format(words, "--state=%s/agent", address->settings.home);
    if (address->settings.slots)
        strings_format(words, "--slots=%d", (int)SMALLER(address->settings.slots, 4096));
    return 0;
}

/* For SSH it is one word: the line for the login shell. */
static int describe_command(struct dial *dial, struct strings *words, struct error *err)
{
    const struct address *address = dial->address;
    if (address->kind == ADDRESS_LOCAL)
        return describe_local(dial->address, words, err);
    if (address->kind == ADDRESS_EXEC) {
        strings_split(words, "/bin/sh -c", " ");
        strings_add(words, address->command);
        return 0;
    }

    if (!(dial->bootstrap = bootstrap_new(dial->address->settings.agent_path, err)))
        return -1;
    const char *then = address->with_agent ? address->with_agent : "exec \"$agent\" stdio";
    auto_free char *script =
        bootstrap_script(dial->bootstrap, address->node ? SLURM_START_AGENT : then);
    if (address->node) {
        strings_add_all(words, &address->node->srun);
        strings_split(words, "/bin/sh -c", " ");
    }
    strings_format(words, address->node ? "%s" : "exec /bin/sh -c '%s'", script);
    return 0;
}

static _Noreturn void become_child(const struct dial *dial, const struct strings *words,
                                   pid_t parent)
{
    /* An agent ends by itself when its stream does, but a login that hangs would not. */
    if (dial->address->kind != ADDRESS_LOCAL &&
        (prctl(PR_SET_PDEATHSIG, SIGTERM) < 0 || getppid() != parent))
        _exit(EXIT_OWN_FAILURE);
    if (dial->address->kind == ADDRESS_SSH) {
        struct ssh_settings settings = address_ssh_settings(dial->address);
        ssh_carry(&settings, words->items[0]);
    }
    if (dial->address->node)
        slurm_clear_environment();
    execvp(words->items[0], words->items);
    dprintf(STDERR_FILENO, "cannot run %s: %s\n", words->items[0], strerror(errno));
    _exit(EXIT_NOT_FOUND);
}

static struct transport *start_child(struct dial *dial, struct error *err)
{
    auto_strings struct strings words = { 0 };
    if (describe_command(dial, &words, err) < 0)
        return NULL;
    /* A socket each way, or one program of a pipeline would set O_NONBLOCK for another. */
    int up[2] = { -1, -1 }, down[2] = { -1, -1 };
    pid_t parent = getpid();
    if ((dial->said_fd = fd_from_memory("stderr", "", 0)) >= 0 &&
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, up) == 0 &&
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, down) == 0 &&
        (dial->child = process_fork((int[]){ up[1], down[1], dial->said_fd })) == 0)
        become_child(dial, &words, parent);
    fd_close(&up[1]);
    fd_close(&down[1]);
    if (dial->child <= 0) {
        error_format(err, errno, "cannot start a process for the connection");
        fd_close(&up[0]);
        fd_close(&down[0]);
        return NULL;
    }
    struct transport *stream = transport_from_fds(down[0], up[0]);
    return dial->bootstrap ? bootstrap_wrap(dial->bootstrap, stream) : stream;
}

static void begin(void *context)
{
    struct dial *dial = context;
    struct error err;
    if (dial->address->kind != ADDRESS_TLS)
        dial->done(dial->context, start_child(dial, &err), &err);
    else if ((dial->tls = tls_context_new(dial->address->login.identity, TLS_USER, &err)))
        dial->tcp = tcp_connect(&dial->address->endpoint, on_connected, dial);
    else
        dial->done(dial->context, NULL, &err);
}

struct dial *dial_start(const struct address *address, dial_callback *done, void *context)
{
    struct dial *dial = xalloc(sizeof *dial);
    *dial = (struct dial){ .address = address,
                           .done = done,
                           .context = context,
                           .started_ms = clock_ms(),
                           .said_fd = -1 };
    watch_init_timer(&dial->begin, begin, dial);
    watch_soon(&dial->begin);
    return dial;
}

uint64_t dial_excused_until_ms(const struct dial *dial)
{
    uint64_t sent_ms = dial->bootstrap ? bootstrap_last_sent_ms(dial->bootstrap) : 0;
    if (sent_ms)
        return sent_ms + UPLOAD_DRAIN_MS;
    return dial->address->asker.terminal ? dial->started_ms + QUESTION_MS : 0;
}

char *dial_take_said(struct dial *dial)
{
    struct stat info;
    char said[SAID_MAX_BYTES + 1] = "";
    if (dial->said_fd < 0 || fstat(dial->said_fd, &info) < 0 ||
        pread(dial->said_fd, said, SAID_MAX_BYTES,
              LARGER(info.st_size - SAID_MAX_BYTES, dial->said_taken)) < 0)
        return xstrdup("");
    dial->said_taken = info.st_size;
    auto_strings struct strings lines = { 0 };
    strings_split(&lines, string_trim(said), "\r\n");
    return strings_join(&lines, "\n");
}

void dial_explain(struct dial *dial, bool agent_answered, struct error *err)
{
    auto_free char *said = dial_take_said(dial);
    bool hung_up = err->code == EPIPE || err->code == ECONNRESET;
    if (*said && hung_up)
        error_format(err, 0, "%s", said);
    else if (*said && err->code == ETIMEDOUT)
        error_append(err, "%s", said);
    else if (hung_up && !agent_answered && dial->child > 0)
        error_format(err, 0, "%s ended before rrun-agent answered",
                     dial->address->kind == ADDRESS_SSH ? "the login" : "the command");
    if (agent_answered)
        return;
    const char *chatter = dial->bootstrap ? bootstrap_chatter(dial->bootstrap) : "";
    size_t size = strlen(chatter);
    if (size && (hung_up || err->code == ETIMEDOUT))
        error_append(err, "it printed: %s", chatter + size - SMALLER(size, CHATTER_SHOWN_BYTES));
    for (size_t i = 0; i < COUNT_OF(hints); i++)
        if (strstr(said, hints[i].sign)) {
            error_append(err, "%s", hints[i].hint);
            return;
        }
    if (dial->address->kind == ADDRESS_EXEC && !*said)
        error_append(err, "its stdin and stdout must be those of 'rrun-agent stdio'; docker and "
                          "kubectl need -i for that");
}

/* Nothing waits for a child, so each is collected by a later call. */
static void reap_later(pid_t child)
{
    static ARRAY(pid_t) ending;
    array_push(&ending, child);
    size_t kept = 0;
    array_each(pid, &ending)
        if (waitpid(*pid, NULL, WNOHANG) == 0)
            ending.items[kept++] = *pid;
    ending.count = kept;
}

void dial_free(struct dial *dial)
{
    if (!dial)
        return;
    watch_clear(&dial->begin);
    tcp_attempt_free(dial->tcp);
    tls_context_free(dial->tls);
    bootstrap_free(dial->bootstrap);
    fd_close(&dial->said_fd);
    /* The child may not have made its process group yet. */
    if (dial->child > 0 && dial->address->kind != ADDRESS_LOCAL && kill(-dial->child, SIGTERM) < 0)
        kill(dial->child, SIGTERM);
    if (dial->child > 0)
        reap_later(dial->child);
    free(dial);
}
