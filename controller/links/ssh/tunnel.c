/* Carries a command's streams through a libssh2 channel.
 *
 * After a partial send libssh2 refuses every other packet, though a read may need to send one. So
 * its sends always succeed, into a queue that the channel's window bounds. And any call may take in
 * packets that another call must pick up, so it sleeps only after a round that received nothing. */
#include "controller/links/ssh/login.h"

#include "base/fd.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

enum {
    CHUNK_BYTES = 256 * 1024,
    UNSENT_MAX_BYTES = 128 * 1024,
    WINDOW_BYTES = 4 * 1024 * 1024,
};

struct tunnel {
    struct ssh_login *login;
    LIBSSH2_CHANNEL *channel;
    struct buffer up, down, said;
    bool input_ended, end_sent, output_ended, moved;
};

static LIBSSH2_SEND_FUNC(send_or_queue)
{
    struct ssh_login *login = *abstract;
    if (login->queues_sends) {
        buffer_add(&login->unsent, buffer, length);
        return (ssize_t)length;
    }
    ssize_t sent = send(socket, buffer, length, flags | MSG_NOSIGNAL);
    return sent < 0 ? -errno : sent;
}

static LIBSSH2_RECV_FUNC(receive_and_note)
{
    struct ssh_login *login = *abstract;
    /* sshd leaves Nagle's algorithm on until a command runs, so a delayed ACK costs 40 ms. */
    if (!login->queues_sends)
        (void)setsockopt(socket, IPPROTO_TCP, TCP_QUICKACK, &(int){ 1 }, sizeof(int));
    ssize_t got = recv(socket, buffer, length, flags);
    int fault = got < 0 ? errno : 0;
    login->received |= got > 0;
    /* libssh2 also reads ssh-agent through this. */
    if (got <= 0 && fault != EAGAIN && socket == login->socket_fd && !login->ending)
        login->ending = xstrdup(fault ? strerror(fault) : "the server hung up");
    return fault ? -fault : got;
}

static LIBSSH2_DISCONNECT_FUNC(note_disconnect)
{
    (void)session, (void)reason, (void)language, (void)language_len;
    struct ssh_login *login = *abstract;
    if (!login->ending)
        login->ending = xformat("the server hung up: %.*s", message_len, message ? message : "");
}

#if LIBSSH2_VERSION_NUM >= 0x010b01
#define set_callback(session, kind, function)                                                      \
    libssh2_session_callback_set2(session, kind, (libssh2_cb_generic *)(function))
#else
#define set_callback(session, kind, function)                                                      \
    libssh2_session_callback_set(session, kind, (void *)(function))
#endif

void login_prepare_tunnel(struct ssh_login *login)
{
    set_callback(login->session, LIBSSH2_CALLBACK_SEND, send_or_queue);
    set_callback(login->session, LIBSSH2_CALLBACK_RECV, receive_and_note);
    set_callback(login->session, LIBSSH2_CALLBACK_DISCONNECT, note_disconnect);
}

const char *login_last_error(const struct ssh_login *login)
{
    char *text = login->ending;
    if (!text)
        libssh2_session_last_error(login->session, &text, NULL, 0);
    return text ? text : "";
}

static int report_loss(const struct ssh_login *login, struct error *err)
{
    error_format(err, 0, "the SSH connection was lost");
    return login->ending ? error_hint(err, "%s", login->ending) : -1;
}

static int write_some(struct tunnel *tunnel, int fd, struct buffer *buffer)
{
    ssize_t written = buffer->size ? write(fd, buffer->data, buffer->size) : 0;
    if (written > 0) {
        buffer_consume(buffer, (size_t)written);
        tunnel->moved = true;
    }
    return written < 0 && errno != EAGAIN ? -1 : 0;
}

static int move_up(struct tunnel *tunnel)
{
    struct buffer *up = &tunnel->up;
    /* A write that a new key exchange has interrupted must be repeated with the same bytes. */
    if (!up->size && !tunnel->input_ended) {
        ssize_t got = read(STDIN_FILENO, buffer_reserve(up, CHUNK_BYTES), CHUNK_BYTES);
        buffer_commit(up, got > 0 ? (size_t)got : 0);
        tunnel->input_ended = got == 0 || (got < 0 && errno != EAGAIN);
    }
    while (up->size && tunnel->login->unsent.size < UNSENT_MAX_BYTES) {
        ssize_t taken = libssh2_channel_write(tunnel->channel, up->data, up->size);
        if (taken == LIBSSH2_ERROR_EAGAIN || taken == 0)
            break;
        /* What the command has said is still to be read, even if it takes no more. */
        tunnel->input_ended |= taken < 0;
        buffer_consume(up, taken < 0 ? up->size : (size_t)taken);
        tunnel->moved = true;
    }
    if (tunnel->input_ended && !up->size && !tunnel->end_sent)
        tunnel->end_sent = libssh2_channel_send_eof(tunnel->channel) != LIBSSH2_ERROR_EAGAIN;
    return write_some(tunnel, tunnel->login->socket_fd, &tunnel->login->unsent);
}

static int move_down(struct tunnel *tunnel)
{
    /* Both reads must ask for the same size. When a new key exchange interrupts the window
     * adjustment of one, the other sends it but books an amount that it works out from its own
     * size, and libssh2 silently drops what then arrives beyond the window in its books. */
    char *said = buffer_reserve(&tunnel->said, CHUNK_BYTES);
    ssize_t got;
    while ((got = libssh2_channel_read_stderr(tunnel->channel, said, CHUNK_BYTES)) > 0)
        (void)fd_write_all(STDERR_FILENO, said, (size_t)got);
    if (!tunnel->down.size && (got == 0 || got == LIBSSH2_ERROR_EAGAIN)) {
        got = libssh2_channel_read(tunnel->channel, buffer_reserve(&tunnel->down, CHUNK_BYTES),
                                   CHUNK_BYTES);
        buffer_commit(&tunnel->down, got > 0 ? (size_t)got : 0);
        tunnel->output_ended = got <= 0 && libssh2_channel_eof(tunnel->channel) == 1;
    }
    if (got < 0 && got != LIBSSH2_ERROR_EAGAIN)
        return -1;
    return write_some(tunnel, STDOUT_FILENO, &tunnel->down);
}

static void await_work(const struct tunnel *tunnel)
{
    const struct ssh_login *login = tunnel->login;
    struct pollfd waits[] = {
        { tunnel->up.size || tunnel->input_ended ? -1 : STDIN_FILENO, POLLIN, 0 },
        { tunnel->down.size ? STDOUT_FILENO : -1, POLLOUT, 0 },
        { login->socket_fd, (short)(POLLIN | (login->unsent.size ? POLLOUT : 0)), 0 },
    };
    (void)poll(waits, COUNT_OF(waits), -1);
}

static int carry(struct tunnel *tunnel, struct error *err)
{
    struct ssh_login *login = tunnel->login;
    if (fd_set_nonblocking(STDIN_FILENO) < 0 || fd_set_nonblocking(STDOUT_FILENO) < 0)
        return error_set(err, errno, "cannot use stdin and stdout");
    /* What waits in the kernel's send queue would hold up signals and pings. */
    (void)setsockopt(login->socket_fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){ CHUNK_BYTES },
                     sizeof(int));
    libssh2_session_set_blocking(login->session, 0);
    login->queues_sends = true;
    while (!tunnel->output_ended) {
        tunnel->moved = login->received = false;
        if (move_up(tunnel) < 0 || move_down(tunnel) < 0)
            return report_loss(login, err);
        if (!tunnel->moved && !login->received && !tunnel->output_ended)
            await_work(tunnel);
    }
    login->queues_sends = false;
    (void)fd_write_all(login->socket_fd, login->unsent.data, login->unsent.size);
    libssh2_session_set_blocking(login->session, 1);
    return 0;
}

static int collect_status(const struct tunnel *tunnel, struct error *err)
{
    char *signal_name = NULL;
    if (libssh2_channel_wait_closed(tunnel->channel) != 0)
        return report_loss(tunnel->login, err);
    libssh2_channel_get_exit_signal(tunnel->channel, &signal_name, NULL, NULL, NULL, NULL, NULL);
    if (!signal_name)
        return libssh2_channel_get_exit_status(tunnel->channel);
    error_format(err, 0, "the remote command was killed by SIG%s", signal_name);
    libssh2_free(tunnel->login->session, signal_name);
    return -1;
}

int login_run(struct ssh_login *login, const char *command, struct error *err)
{
    static const char kind[] = "session", request[] = "exec";
    struct tunnel tunnel = { .login = login };
    tunnel.channel = libssh2_channel_open_ex(login->session, kind, sizeof kind - 1, WINDOW_BYTES,
                                             LIBSSH2_CHANNEL_PACKET_DEFAULT, NULL, 0);
    if (!tunnel.channel ||
        libssh2_channel_process_startup(tunnel.channel, request, sizeof request - 1, command,
                                        (unsigned)strlen(command)) != 0)
        return error_set(err, 0, "the server would not run a command: %s", login_last_error(login));
    int status = carry(&tunnel, err) < 0 ? -1 : collect_status(&tunnel, err);
    buffer_clear(&tunnel.up);
    buffer_clear(&tunnel.down);
    buffer_clear(&tunnel.said);
    return status;
}
