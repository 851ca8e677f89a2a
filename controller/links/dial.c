#include "controller/links/dial.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/loop.h"
#include "base/process.h"
#include "base/work.h"
#include "controller/links/bootstrap.h"
#include "controller/links/child.h"
#include "controller/links/slurm/slurm.h"
#include "controller/links/tcp.h"
#include "proto/tls.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    SAID_MAX_BYTES = 1500,
    CHATTER_SHOWN_BYTES = 300,
    QUESTION_MS = 120000, /* as long as sshd waits for a login */
    UPLOAD_DRAIN_MS = 60000,
};

struct dial {
    const struct address *address;
    dial_callback *done; /* NULL after dial_free() */
    void *context;
    struct watch begin;
    struct tls_context *tls;
    struct tcp_attempt *tcp;
    struct bootstrap *bootstrap;
    uint64_t started_ms;
    pid_t child;
    int up_fd, down_fd; /* to and from the child, until the transport takes them */
    int said_fd;        /* the child's stderr: a file, so that it never waits for us */
    off_t said_taken;

    /* While `is_scripting`, a worker has these and the bootstrap's agents. */
    bool is_scripting;
    const char *then;
    char *script;
    struct error script_error;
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

/* An agent ends by itself when its stream does. A login that hangs would not, so every other child
 * ends with this process. */
static void describe_child(const struct address *address, struct strings *arguments)
{
    strings_add(arguments, address->kind == ADDRESS_SSH ? CHILD_SSH : CHILD_COMMAND);
    strings_format(arguments, "%d", (int)getpid());
    if (address->kind == ADDRESS_SSH) {
        struct ssh_settings settings = address_ssh_settings(address);
        ssh_describe_child(&settings, arguments);
        return;
    }
    auto_strings struct strings unset = { 0 };
    if (address->node)
        slurm_list_job_variables(&unset);
    strings_format(arguments, "%zu", unset.count);
    strings_add_all(arguments, &unset);
    if (address->node)
        strings_add_all(arguments, &address->node->srun);
    strings_split(arguments, "/bin/sh -c", " ");
}

static int start_child(struct dial *dial, struct error *err)
{
    const struct address *address = dial->address;
    bool is_local = address->kind == ADDRESS_LOCAL;
    auto_strings struct strings words = { 0 };
    if (!is_local)
        describe_child(address, &words);
    else if (describe_local(address, &words, err) < 0)
        return -1;
    if (!is_local && address->kind != ADDRESS_EXEC &&
        !(dial->bootstrap = bootstrap_new(address->settings.agent_path, err)))
        return -1;
    /* A socket each way, or one program of a pipeline would set O_NONBLOCK for another. */
    int up[2] = { -1, -1 }, down[2] = { -1, -1 };
    if ((dial->said_fd = fd_from_memory("stderr", "", 0)) >= 0 &&
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, up) == 0 &&
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, down) == 0) {
        int fds[] = { up[1], down[1], dial->said_fd };
        dial->child =
            is_local ? process_spawn(strings_list(&words), fds) : child_spawn(&words, fds);
    }
    fd_close(&up[1]);
    fd_close(&down[1]);
    dial->up_fd = up[0];
    dial->down_fd = down[0];
    return dial->child > 0 ? 0 : error_set(err, errno, "cannot start a process for the connection");
}

/* `command` is NULL for a child that needs none. */
static void hand_over(struct dial *dial, const char *command)
{
    if (command)
        child_send_command(dial->up_fd, command);
    struct transport *stream = transport_from_fds(fd_take(&dial->down_fd), fd_take(&dial->up_fd));
    dial->done(dial->context, dial->bootstrap ? bootstrap_wrap(dial->bootstrap, stream) : stream,
               NULL);
}

static void make_script(void *context)
{
    struct dial *dial = context;
    dial->script = bootstrap_script(dial->bootstrap, dial->then, &dial->script_error);
}

static void release(struct dial *dial)
{
    bootstrap_free(dial->bootstrap);
    free(dial->script);
    free(dial);
}

static void on_script_made(void *context)
{
    struct dial *dial = context;
    dial->is_scripting = false;
    if (!dial->done) {
        release(dial);
    } else if (!dial->script) {
        struct error err = dial->script_error; /* the callback may free the dial */
        dial->done(dial->context, NULL, &err);
    } else {
        /* SSH hands its command to the user's login shell, which may be of any kind. */
        auto_free char *command =
            xformat(dial->address->node ? "%s" : "exec /bin/sh -c '%s'", dial->script);
        hand_over(dial, command);
    }
}

static void start_script(struct dial *dial)
{
    /* One thread, as bootstrap_script() asks. The process does not wait for it when it ends. */
    static struct workers *scripting;
    scripting = scripting ? scripting : workers_new(1);
    const struct address *address = dial->address;
    dial->then = address->node         ? SLURM_START_AGENT
                 : address->with_agent ? address->with_agent
                                       : "exec \"$agent\" stdio";
    dial->is_scripting = true;
    work_submit(scripting, make_script, on_script_made, dial);
}

static void begin(void *context)
{
    struct dial *dial = context;
    struct error err;
    if (dial->address->kind == ADDRESS_TLS) {
        if ((dial->tls = tls_context_new(dial->address->login.identity, TLS_USER, &err)))
            dial->tcp = tcp_connect(&dial->address->endpoint, on_connected, dial);
        else
            dial->done(dial->context, NULL, &err);
    } else if (start_child(dial, &err) < 0) {
        dial->done(dial->context, NULL, &err);
    } else if (dial->bootstrap) {
        start_script(dial);
    } else {
        hand_over(dial, dial->address->command);
    }
}

struct dial *dial_start(const struct address *address, dial_callback *done, void *context)
{
    struct dial *dial = xalloc(sizeof *dial);
    *dial = (struct dial){ .address = address,
                           .done = done,
                           .context = context,
                           .started_ms = clock_ms(),
                           .up_fd = -1,
                           .down_fd = -1,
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

void dial_free(struct dial *dial)
{
    if (!dial)
        return;
    watch_clear(&dial->begin);
    tcp_attempt_free(dial->tcp);
    tls_context_free(dial->tls);
    fd_close(&dial->up_fd);
    fd_close(&dial->down_fd);
    fd_close(&dial->said_fd);
    if (dial->child > 0 && dial->address->kind != ADDRESS_LOCAL)
        kill(-dial->child, SIGTERM);
    if (dial->child > 0)
        child_forget(dial->child);
    dial->done = NULL;
    if (!dial->is_scripting)
        release(dial);
}
