/* A caller's side: finding its keeper, or starting one. */
#include "controller/links/keeper/keeper.h"

#include "base/fd.h"
#include "base/files.h"
#include "controller/links/child.h"
#include "controller/links/keeper/reuse.h"
#include "controller/links/keeper/sockets.h"

#include <unistd.h>

/* Calls that never fit each other's keepers must not leave one each. */
enum {
    KEEPERS_PER_ADDRESS_MAX = 16
};

bool keeper_is_wanted(const struct address *address)
{
    /* A suite gains only where a login is slow or asks questions, and a Slurm allocation ends with
     * the call. */
    return address->settings.keep_ms && address->kind != ADDRESS_SLURM &&
           (address->settings.is_launcher || address->kind == ADDRESS_SSH);
}

static void add_option(struct strings *words, const char *name, const char *value)
{
    if (value)
        strings_format(words, "--%s=%s", name, value);
}

static void describe_keeper(const struct address *address, struct strings *words)
{
    static const char *const clients[] = { "auto", "libssh2", "openssh" };
    const struct link_settings *settings = &address->settings;
    const struct login *login = &address->login;
    strings_split(words, "keeper --config=/dev/null", " ");
    add_option(words, "home", settings->home);
    add_option(words, "identity", login->identity);
    add_option(words, "ssh-key", login->ssh_key);
    add_option(words, "known-hosts", login->known_hosts);
    add_option(words, "ssh-config", login->ssh_config);
    add_option(words, "ssh-client", login->ssh_client < 0 ? NULL : clients[login->ssh_client]);
    strings_format(words, "--connect-timeout=%.3f", (double)settings->connect_timeout_ms / 1000);
    strings_format(words, "--link-timeout=%.3f", (double)settings->link_timeout_ms / 1000);
    if (settings->verbose)
        strings_add(words, "-v");
    strings_split(words, "-- serve", " ");
    strings_format(words, "%d", (int)settings->slots);
    strings_format(words, "%d", (int)address->asker.pid);
    strings_add(words, address->asker.terminal ? address->asker.terminal : "");
    strings_add(words, address->text);
}

static int start_keeper(const struct address *address, int listen_fd)
{
    auto_strings struct strings words = { 0 };
    describe_keeper(address, &words);
    pid_t child = child_spawn(&words, (int[]){ listen_fd, -1, -1 });
    if (child > 0)
        child_forget(child); /* it ends as soon as the keeper has left it */
    return child < 0 ? -1 : 0;
}

/* Also removes the sockets of keepers that were killed. The folder must be locked. */
static size_t find_living(int folder_fd, const char *prefix, bool unlist, struct keeper_pids *ret)
{
    auto_strings struct strings names = { 0 };
    (void)folder_list(folder_fd, ".", &names);
    size_t count = 0;
    array_each(name, &names) {
        if (!string_after(*name, prefix))
            continue;
        auto_close int fd = sockets_connect(folder_fd, *name);
        if (unlist || (fd < 0 && errno == ECONNREFUSED))
            (void)unlinkat(folder_fd, *name, 0);
        count += fd >= 0;
        if (fd >= 0 && ret)
            array_push(&ret->list, sockets_peer(fd));
    }
    return count;
}

static int connect_locked(const struct address *address, int folder_fd, const char *name,
                          struct error *err)
{
    auto_close int fd = sockets_connect(folder_fd, name);
    if (fd >= 0)
        return fd_take(&fd);
    auto_free char *prefix = xstrndup(name, REUSE_ADDRESS_DIGITS);
    if (find_living(folder_fd, prefix, false, NULL) >= KEEPERS_PER_ADDRESS_MAX)
        return error_set(err, 0, "the host has %d keepers already", KEEPERS_PER_ADDRESS_MAX);
    auto_close int listen_fd = sockets_listen(folder_fd, name);
    if (listen_fd < 0 || (fd = sockets_connect(folder_fd, name)) < 0 ||
        start_keeper(address, listen_fd) < 0)
        return error_set(err, errno, "cannot start a keeper");
    return fd_take(&fd);
}

int keeper_connect(const struct address *address, struct error *err)
{
    auto_close int folder_fd = sockets_open_folder(address->settings.home, err);
    if (folder_fd < 0)
        return -1;
    struct digest_hex name = reuse_name(address);
    int fd = sockets_connect(folder_fd, name.text);
    if (fd >= 0)
        return fd;
    if (sockets_lock(folder_fd) < 0)
        return error_set(err, errno, "cannot lock the keepers' folder");
    fd = connect_locked(address, folder_fd, name.text, err);
    sockets_unlock(folder_fd);
    return fd;
}

int keeper_find(const struct address *address)
{
    struct error ignored;
    auto_close int folder_fd =
        keeper_is_wanted(address) ? sockets_open_folder(address->settings.home, &ignored) : -1;
    return folder_fd < 0 ? -1 : sockets_connect(folder_fd, reuse_name(address).text);
}

void keeper_give_up(const struct address *address, int socket_fd)
{
    struct error ignored;
    auto_close int folder_fd = sockets_open_folder(address->settings.home, &ignored);
    if (folder_fd < 0 || sockets_lock(folder_fd) < 0)
        return;
    /* Another caller may have replaced it already. */
    struct digest_hex name = reuse_name(address);
    auto_close int fd = sockets_connect(folder_fd, name.text);
    if (fd < 0 || sockets_peer(fd) == sockets_peer(socket_fd))
        (void)unlinkat(folder_fd, name.text, 0);
}

void keeper_find_all(const char *home, bool unlist, struct keeper_pids *ret)
{
    struct error ignored;
    auto_close int folder_fd = sockets_open_folder(home, &ignored);
    if (folder_fd >= 0 && sockets_lock(folder_fd) == 0)
        find_living(folder_fd, "", unlist, ret);
}
