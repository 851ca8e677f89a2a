#include "controller/links/bootstrap.h"

#include "base/arch.h"
#include "base/clock.h"
#include "base/digest.h"
#include "base/fd.h"
#include "base/files.h"
#include "proto/link.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define MARK "rrun-bootstrap "

enum {
    CHATTER_MAX_BYTES = 4 * 1024 * 1024,
    CHUNK_BYTES = 64 * 1024,
};

/* As `uname -m` prints them. */
static const char *const architectures[] = { "x86_64", "aarch64", "ppc64le", "riscv64" };

struct agent_file {
    int fd; /* -1 if there is none */
    struct stat info;
};

struct bootstrap {
    struct transport base;
    struct transport *stream;
    char *agent_path;
    struct agent_file agents[COUNT_OF(architectures)];
    const struct agent_file *sending;
    off_t sent;
    uint64_t last_sent_ms;
    struct buffer unread, chatter;
    size_t heard_bytes;
    bool done;
    unsigned owners; /* the transport is one, and a link may free that last */
};

/* An agent is stored under a name that holds its digest, once that has been checked. It is dated
 * far back and gets a stamp file, so that a later write to it shows without reading it again.
 * `head` must be drained even if the disk is full, since the stream goes on after the upload. */
static const char script_functions[] =
    "tell() { echo; echo " MARK "\"$@\"; }; "
    "start() { tell ready; proceed; exit; }; "
    "ours() { [ -O \"$1\" ] || return; [ -L \"$1\" ] && return 1; [ -d \"$1\" ]; }; "
    "places() { $1 \"${XDG_CACHE_HOME:-$HOME/.cache}/rrun\"; user=$(id -u); "
    "  for top in /var/tmp /tmp $XDG_RUNTIME_DIR /dev/shm; do $1 \"$top/rrun-$user\"; done; }; "
    "use() { agent=$1/bin/$name; "
    "  ours \"$1\" && [ -x \"$agent\" ] && [ \"$agent\" -ot \"$agent.ok\" ] && start; }; "
    "sum() { sha256sum || shasum -a 256 || openssl dgst -sha256 -r || echo none; }; "
    "drop() { rm -f \"$part\"; }; "
    "unfit() { echo \"$1\" >&2; drop; return 1; }; "
    "receive() { chmod 700 \"$part\"; "
    "  [ -x \"$part\" ] || unfit \"$1 does not allow programs\" || return; "
    "  tell send $machine; head -c $size | { cat >\"$part\" || cat >/dev/null; }; "
    "  case $(sum <\"$part\" 2>/dev/null) in $digest*) ;; "
    "  none) unfit \"there is no sha256sum to check the agent with\"; exit 1;; "
    "  *) unfit \"the agent did not arrive whole in $1\"; return;; esac; "
    "  \"$part\" --version >/dev/null || unfit \"the agent does not run from $1\"; }; "
    "store() { (umask 077; mkdir -p \"$1\" && ours \"$1\" && mkdir -p \"$1/bin\") || return; "
    "  find \"$1/bin\" -type f -atime +7 -exec rm -f {} + 2>/dev/null; agent=$1/bin/$name; "
    "  part=$(mktemp \"$1/bin/part.XXXXXX\") && receive \"$1\" || return; "
    "  touch -m -t 200001010000 \"$part\"; mv -f \"$part\" \"$agent\" || return; "
    "  touch \"$agent.ok\"; start; }; ";

static void report_unreadable(const struct bootstrap *bootstrap, struct error *err)
{
    error_format(err, errno, "cannot read %s", bootstrap->agent_path);
    error_append(err, "install rrun-agent beside rrun");
}

static const struct digest *digest_of_agent(const struct agent_file *agent, size_t architecture)
{
    /* A pool has many hosts, and they all get the same file. */
    static struct {
        ino_t inode;
        int64_t changed_ns;
        struct digest digest;
    } hashed[COUNT_OF(architectures)];

    __auto_type known = &hashed[architecture];
    int64_t changed_ns = file_time_ns(agent->info.st_ctim);
    if (known->inode != agent->info.st_ino || known->changed_ns != changed_ns) {
        known->inode = 0;
        if (digest_of_file(agent->fd, &known->digest) < 0)
            return NULL;
        known->inode = agent->info.st_ino;
        known->changed_ns = changed_ns;
    }
    return &known->digest;
}

char *bootstrap_script(const struct bootstrap *bootstrap, const char *then, struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    buffer_format(&text,
                  "%sproceed() { %s; }; agent=$(command -v rrun-agent) && "
                  "[ \"$(\"$agent\" --version)\" = \"rrun-agent " RRUN_VERSION "\" ] && start; "
                  "set -- $(uname -sm); machine=$2; case $1-$2 in ",
                  script_functions, then);
    for (size_t i = 0; i < COUNT_OF(architectures); i++) {
        const struct agent_file *agent = &bootstrap->agents[i];
        const struct digest *digest = agent->fd < 0 ? NULL : digest_of_agent(agent, i);
        if (!digest && string_is(architectures[i], ARCH_NAME))
            return report_unreadable(bootstrap, err), NULL;
        if (!digest)
            continue;
        struct digest_hex hex = digest_to_hex(digest);
        buffer_format(&text,
                      "Linux-%s) name=rrun-agent-" RRUN_VERSION "-%.16s digest=%s size=%jd;; ",
                      architectures[i], hex.text, hex.text, (intmax_t)agent->info.st_size);
    }
    buffer_add_text(&text, "*) tell foreign \"$@\"; exit 1;; esac; "
                           "places use; trap drop EXIT; trap exit HUP PIPE TERM; places store; "
                           "echo found no folder that can hold and run rrun-agent >&2; "
                           "echo free some space there, or install rrun on the host >&2; exit 1");
    return xstrdup(buffer_text(&text));
}

struct bootstrap *bootstrap_new(const char *agent_path, struct error *err)
{
    struct bootstrap *bootstrap = xalloc(sizeof *bootstrap);
    bootstrap->agent_path = xstrdup(agent_path);
    bootstrap->owners = 1;
    int fault = 0;
    for (size_t i = 0; i < COUNT_OF(architectures); i++) {
        bool native = string_is(architectures[i], ARCH_NAME);
        auto_free char *path =
            native ? xstrdup(agent_path) : xformat("%s-%s", agent_path, architectures[i]);
        struct agent_file *agent = &bootstrap->agents[i];
        if ((agent->fd = open(path, O_RDONLY | O_CLOEXEC)) >= 0 &&
            fstat(agent->fd, &agent->info) < 0)
            fd_close(&agent->fd);
        if (agent->fd < 0 && native)
            fault = errno;
    }
    if (!fault)
        return bootstrap;
    errno = fault;
    report_unreadable(bootstrap, err);
    bootstrap_free(bootstrap);
    return NULL;
}

static int send_agent(struct bootstrap *bootstrap, struct error *err)
{
    while (bootstrap->sending && bootstrap->sent < bootstrap->sending->info.st_size) {
        char chunk[CHUNK_BYTES];
        ssize_t got = pread(bootstrap->sending->fd, chunk, sizeof chunk, bootstrap->sent);
        if (got <= 0)
            return error_set(err, got ? errno : EIO, "cannot read %s", bootstrap->agent_path);
        ssize_t written = bootstrap->stream->write(bootstrap->stream, chunk, (size_t)got, err);
        bootstrap->base.wants_write |= written == TRANSPORT_AGAIN;
        if (written < 0)
            break; /* if the script has gone, the next read finds that out */
        bootstrap->sent += written;
        bootstrap->last_sent_ms = clock_ms();
    }
    return 0;
}

static int refuse_foreign(const struct bootstrap *bootstrap, const char *system, struct error *err)
{
    const char *machine = string_after(system, "Linux ");
    if (!machine)
        return error_set(err, 0, "it runs %s, and a runner must be Linux", system);
    return error_set(err, 0,
                     "its architecture is %s, and there is no agent for that here\n"
                     "install rrun " RRUN_VERSION " on the host, or put a static agent at %s-%s%s",
                     machine, bootstrap->agent_path, machine,
                     string_is(machine, "aarch64") ? "\n'./dev package --arm64' builds one" : "");
}

static int on_line(struct bootstrap *bootstrap, const char *line, struct error *err)
{
    const char *rest;
    if (string_is(line, MARK "ready")) {
        bootstrap->done = true;
    } else if ((rest = string_after(line, MARK "foreign "))) {
        return refuse_foreign(bootstrap, rest, err);
    } else if ((rest = string_after(line, MARK "send "))) {
        for (size_t i = 0; i < COUNT_OF(architectures); i++)
            if (string_is(rest, architectures[i]) && bootstrap->agents[i].fd >= 0)
                bootstrap->sending = &bootstrap->agents[i];
        bootstrap->sent = 0;
    } else if (*line) {
        buffer_format(&bootstrap->chatter, "%s\n", line);
    }
    return 0;
}

/* Each line's break stays in `unread` until the next line is whole, as the banner starts
 * with one. */
static int take_lines(struct bootstrap *bootstrap, struct error *err)
{
    struct buffer *unread = &bootstrap->unread;
    for (const char *end;
         !bootstrap->done && (end = memchr(unread->data + 1, '\n', unread->size - 1));) {
        /* A key whose forced command is the agent never runs the script. */
        if (string_after(unread->data, LINK_BANNER)) {
            bootstrap->done = true;
            return 0;
        }
        size_t size = (size_t)(end - unread->data);
        auto_free char *line = xstrndup(unread->data + 1, size - 1);
        if (on_line(bootstrap, line, err) < 0)
            return -1;
        buffer_consume(unread, size + bootstrap->done);
    }
    if (!bootstrap->done && bootstrap->heard_bytes > CHATTER_MAX_BYTES)
        return error_set(err, 0, "the login prints without end, and never runs rrun's command");
    return 0;
}

static ssize_t wrapped_read(struct transport *transport, void *data, size_t size, struct error *err)
{
    struct bootstrap *bootstrap = (struct bootstrap *)transport;
    struct transport *stream = bootstrap->stream;
    struct buffer *unread = &bootstrap->unread;
    while (!bootstrap->done) {
        if (send_agent(bootstrap, err) < 0)
            return TRANSPORT_FAILED;
        ssize_t got = stream->read(stream, buffer_reserve(unread, CHUNK_BYTES), CHUNK_BYTES, err);
        if (got == 0)
            buffer_add_text(&bootstrap->chatter, unread->data + 1);
        if (got <= 0)
            return got;
        buffer_commit(unread, (size_t)got);
        bootstrap->heard_bytes += (size_t)got;
        if (take_lines(bootstrap, err) < 0)
            return TRANSPORT_FAILED;
    }
    if (!unread->size) {
        transport->buffers_input = false;
        return stream->read(stream, data, size, err);
    }
    size = SMALLER(size, unread->size);
    memcpy(data, unread->data, size);
    buffer_consume(unread, size);
    return (ssize_t)size;
}

static ssize_t wrapped_write(struct transport *transport, const void *data, size_t size,
                             struct error *err)
{
    struct transport *stream = ((struct bootstrap *)transport)->stream;
    ssize_t written = stream->write(stream, data, size, err);
    transport->wants_write |= written == TRANSPORT_AGAIN;
    return written;
}

static void wrapped_free(struct transport *transport)
{
    struct transport *stream = ((struct bootstrap *)transport)->stream;
    stream->free(stream);
    bootstrap_free((struct bootstrap *)transport);
}

struct transport *bootstrap_wrap(struct bootstrap *bootstrap, struct transport *stream)
{
    bootstrap->stream = stream;
    bootstrap->owners++;
    bootstrap->base = (struct transport){ .read_fd = stream->read_fd,
                                          .write_fd = stream->write_fd,
                                          .buffers_input = true,
                                          .read = wrapped_read,
                                          .write = wrapped_write,
                                          .free = wrapped_free };
    buffer_add_text(&bootstrap->unread, "\n");
    return &bootstrap->base;
}

uint64_t bootstrap_last_sent_ms(const struct bootstrap *bootstrap)
{
    return bootstrap->last_sent_ms;
}

const char *bootstrap_chatter(const struct bootstrap *bootstrap)
{
    return bootstrap->done ? "" : buffer_text(&bootstrap->chatter);
}

void bootstrap_free(struct bootstrap *bootstrap)
{
    if (!bootstrap || --bootstrap->owners)
        return;
    for (size_t i = 0; i < COUNT_OF(architectures); i++)
        fd_close(&bootstrap->agents[i].fd);
    buffer_clear(&bootstrap->unread);
    buffer_clear(&bootstrap->chatter);
    free(bootstrap->agent_path);
    free(bootstrap);
}
