#include "agent/policy/hook.h"

#include "agent/devices/steer.h"
#include "base/fd.h"
#include "base/process.h"
#include "base/units.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    PIPE_BYTES = 64 * 1024,
    TAIL_BYTES = 300
};

static void on_output(void *context)
{
    struct hook *hook = context;
    ssize_t got = read(hook->output_fd, buffer_reserve(&hook->tail, PIPE_BYTES), PIPE_BYTES);
    buffer_commit(&hook->tail, got > 0 ? (size_t)got : 0);
    if (got == 0)
        watch_stop(&hook->output);
    if (hook->tail.size > TAIL_BYTES)
        buffer_consume(&hook->tail, hook->tail.size - TAIL_BYTES);
}

static void close_down(struct hook *hook)
{
    hook->pid = 0;
    watch_clear(&hook->output);
    watch_clear(&hook->deadline);
    fd_close(&hook->output_fd);
    buffer_clear(&hook->tail);
}

/* `how` is NULL for success. */
static void finish(struct hook *hook, const char *how)
{
    on_output(hook);
    const char *said = string_trim(hook->tail.data), *line_end = strrchr(said, '\n');
    auto_free char *failure =
        how ? xformat("%s%s%s", how, *said ? ": " : "", line_end ? line_end + 1 : said) : NULL;
    close_down(hook);
    hook->on_done(hook->context, failure);
}

/* It is not waited for, since it may be stuck in the driver. */
static void on_deadline(void *context)
{
    struct hook *hook = context;
    kill(-hook->pid, SIGKILL);
    auto_free char *how = xformat("did not end within %s", units_show_time(hook->timeout_ms).text);
    finish(hook, how);
}

void hook_on_child(struct hook *hook, pid_t pid, int wait_status)
{
    if (pid != hook->pid)
        return;
    auto_free char *how = WIFSIGNALED(wait_status)
                              ? xformat("died of %s", signal_name_of(WTERMSIG(wait_status)).text)
                              : xformat("exited with %d", WEXITSTATUS(wait_status));
    finish(hook, wait_status ? how : NULL);
}

static void build_command(const char *command, const struct device *device,
                          const struct agent_config *config, struct strings *words)
{
    auto_free char *nodes = strings_join(&device->nodes, " ");
    strings_add(words, "/usr/bin/env");
    array_each(variable, &config->environment.variables)
        strings_format(words, "%s=%s", text_of((*variable)->name), text_of((*variable)->value));
    strings_format(words, "RRUN_DEVICE=%s", device->id);
    strings_format(words, "RRUN_DEVICE_NODES=%s", nodes);
    strings_format(words, "RRUN_DEVICE_PCI=%s", device->pci ? device->pci : "");
    if (device->uuid)
        strings_format(words, "CUDA_VISIBLE_DEVICES=%s", device->uuid);
    devices_steer(&(struct devices){ { (struct device *)device, 1 } }, device_set_of(0), false,
                  &config->environment, words);
    strings_split(words, "/bin/sh -c", " ");
    strings_add(words, command);
}

int hook_start(struct hook *hook, const char *command, const struct device *device,
               const struct agent_config *config, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_set(err, errno, "cannot run '%s'", command);
    auto_close int read_fd = ends[0], write_fd = ends[1];
    auto_strings struct strings words = { 0 };
    build_command(command, device, config, &words);
    pid_t pid = process_spawn(strings_list(&words), (int[]){ -1, write_fd, write_fd });
    if (pid < 0)
        return error_set(err, errno, "cannot run '%s'", command);
    hook->pid = pid;
    hook->timeout_ms = config->check_timeout_ms;
    hook->output_fd = fd_take(&read_fd);
    (void)fd_set_nonblocking(hook->output_fd);
    watch_init_read(&hook->output, hook->output_fd, on_output, hook);
    watch_start(&hook->output);
    watch_init_timer(&hook->deadline, on_deadline, hook);
    if (hook->timeout_ms)
        watch_after(&hook->deadline, hook->timeout_ms);
    return 0;
}

void hook_cancel(struct hook *hook)
{
    if (!hook->pid)
        return;
    kill(-hook->pid, SIGKILL);
    close_down(hook);
}
