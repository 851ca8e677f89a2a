#include "controller/hosts/dial.h"

#include "base/fd.h"
#include "base/loop.h"
#include "base/process.h"
#include "controller/hosts/tcp.h"
#include "proto/tls.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    SAID_MAX_BYTES = 1500
};

struct dial {
    const struct call *call;
    const struct address *address;
    dial_callback *done;
    void *context;
    struct watch begin;
    struct tls_context *tls;
    struct tcp_attempt *tcp;
    pid_t child;
    int said_fd; /* the child's stderr: a file, so that it never waits for us */
};

static void on_connected(void *context, int socket_fd, const struct error *err)
{
    struct dial *dial = context;
    dial->done(dial->context,
               socket_fd < 0 ? NULL
                             : tls_connect(dial->tls, socket_fd, dial->address->endpoint.host),
               err);
}

static int describe_command(const struct dial *dial, struct strings *words, struct error *err)
{
    const struct call *call = dial->call;
    if (dial->address->kind == ADDRESS_EXEC) {
        strings_split(words, "/bin/sh -c", " ");
        strings_add(words, dial->address->command);
        return 0;
    }
    if (dial->address->kind != ADDRESS_LOCAL)
        return error_set(err, 0, "this rrun reaches only local, tls:// and exec: hosts");
    if (access(call->agent_path, X_OK) < 0)
        return error_set(err, errno, "cannot run %s", call->agent_path),
               error_hint(err, "install rrun-agent beside rrun");
    strings_add(words, call->agent_path);
    strings_add(words, "stdio");
    if (call->options.home)
        strings_format(words, "--state=%s/agent", call->options.home);
    if (call->options.jobs)
        strings_format(words, "--slots=%d", (int)SMALLER(call->options.jobs, 4096));
    return 0;
}

static struct transport *start_child(struct dial *dial, struct error *err)
{
    auto_strings struct strings words = { 0 };
    if (describe_command(dial, &words, err) < 0)
        return NULL;
    int ends[2] = { -1, -1 };
    if ((dial->said_fd = fd_from_memory("stderr", "", 0)) >= 0 &&
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0)
        dial->child =
            process_spawn(strings_list(&words), (int[]){ ends[1], ends[1], dial->said_fd });
    fd_close(&ends[1]);
    if (dial->child > 0)
        return transport_from_fds(ends[0], ends[0]);
    error_format(err, errno, "cannot start %s", words.items[0]);
    fd_close(&ends[0]);
    return NULL;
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

struct dial *dial_start(const struct call *call, const struct address *address, dial_callback *done,
                        void *context)
{
    struct dial *dial = xalloc(sizeof *dial);
    *dial = (struct dial){
        .call = call, .address = address, .done = done, .context = context, .said_fd = -1
    };
    watch_init_timer(&dial->begin, begin, dial);
    watch_soon(&dial->begin);
    return dial;
}

void dial_explain(struct dial *dial, struct error *err)
{
    struct stat info;
    char said[SAID_MAX_BYTES + 1] = "";
    if (dial->said_fd >= 0 && fstat(dial->said_fd, &info) == 0 &&
        pread(dial->said_fd, said, SAID_MAX_BYTES, LARGER(info.st_size - SAID_MAX_BYTES, 0)) > 0 &&
        *string_trim(said))
        error_format(err, 0, "%s", string_trim(said));
}

void dial_free(struct dial *dial)
{
    if (!dial)
        return;
    watch_clear(&dial->begin);
    tcp_attempt_free(dial->tcp);
    tls_context_free(dial->tls);
    fd_close(&dial->said_fd);
    /* An agent ends by itself when its stream does, but a command that hangs would not. */
    if (dial->child > 0 && waitpid(dial->child, NULL, WNOHANG) == 0 &&
        dial->address->kind != ADDRESS_LOCAL)
        kill(-dial->child, SIGTERM);
    free(dial);
}
