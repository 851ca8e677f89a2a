/* rrun keeper: the processes that hold connections open between calls. */
#include "controller/links/keeper/keeper.h"
#include "controller/cli/hosts.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/text.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    COMMAND_LINE_MAX_BYTES = 1024 * 1024
};

/* The operands with which a caller starts a keeper. Its socket is on stdin. */
enum {
    SERVE_SLOTS = 1,
    SERVE_ASKER,
    SERVE_TERMINAL,
    SERVE_ADDRESS,
    SERVE_OPERANDS
};

static int serve(const struct call *call, struct error *err)
{
    char **operands = call->operands.items;
    struct addresses addresses = { 0 };
    struct address *address = hosts_add_literal(&addresses, call, operands[SERVE_ADDRESS], err);
    int result = -1;
    if (address) {
        address->settings.slots = strtol(operands[SERVE_SLOTS], NULL, 10);
        address->asker =
            (struct ssh_asker){ *operands[SERVE_TERMINAL] ? operands[SERVE_TERMINAL] : NULL,
                                (pid_t)strtol(operands[SERVE_ASKER], NULL, 10) };
        int listen_fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3);
        close(STDIN_FILENO);
        fd_fill_standard();
        result = keeper_serve(address, listen_fd, err);
    }
    addresses_clear(&addresses);
    return result < 0 ? COMMAND_FAILED : 0;
}

/* NULL for any other process: until a keeper has started, its socket names the caller. */
static char *address_of_keeper(pid_t pid)
{
    auto_free char *path = xformat("/proc/%d/cmdline", (int)pid);
    auto_buffer struct buffer words = { 0 }, shown = { 0 };
    if (file_read(AT_FDCWD, path, COMMAND_LINE_MAX_BYTES, &words) < 0 ||
        strlen(buffer_text(&words)) >= words.size ||
        !string_is(words.data + strlen(words.data) + 1, "keeper"))
        return NULL;
    const char *last = (const char *)memrchr(words.data, 0, words.size - 1) + 1;
    text_escape_string(&shown, last);
    return xstrdup(buffer_text(&shown));
}

static int run(const struct call *call, struct error *err)
{
    const char *action = call->operands.count ? call->operands.items[0] : "list";
    if (string_is(action, "serve") && call->operands.count == SERVE_OPERANDS)
        return serve(call, err);
    bool stops = string_is(action, "stop");
    if (call->operands.count > 1 || (!stops && !string_is(action, "list")))
        return misused(err, "expected 'rrun keeper list' or 'rrun keeper stop'");
    struct keeper_pids keepers = { 0 };
    keeper_find_all(call->options.home, stops, &keepers);
    array_each(pid, &keepers.list) {
        auto_free char *address = address_of_keeper(*pid);
        if (address && stops)
            kill(*pid, SIGHUP);
        else if (address)
            printf("%d\t%s\n", (int)*pid, address);
    }
    free(keepers.list.items);
    return 0;
}

const struct command command_keeper = {
    .name = "keeper",
    .usage = "[list|stop]",
    .summary = "List or close the connections that are kept open between calls",
    .details = "'list' prints the process and the address of each. After 'stop', calls that are\n"
               "running finish, and later ones connect anew.",
    .topic = TOPIC_SETUP,
    .groups = FOR_HOSTS,
    .run = run,
};
