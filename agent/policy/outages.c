#include "agent/policy/outages.h"

#include "agent/policy/audit.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

struct holds_saving {
    struct outages *outages;
    const char *path, *posted_path; /* either may be NULL */
    struct buffer text;
    bool is_empty;
    int code, posted_code; /* errno values */
};

static int write_text(const char *path, const struct buffer *text)
{
    return path && file_replace_durably(path, text->data, text->size, 0644) < 0 ? errno : 0;
}

static void write_files(void *context)
{
    struct holds_saving *saving = context;
    loop_expect_off("saving the holds");
    saving->code = write_text(saving->path, &saving->text);
    if (saving->posted_path && saving->is_empty)
        (void)unlink(saving->posted_path);
    else
        saving->posted_code = write_text(saving->posted_path, &saving->text);
}

static void on_written(void *context)
{
    struct holds_saving *saving = context;
    struct outages *outages = saving->outages;
    free(outages->save_fault);
    outages->save_fault = NULL;
    if (saving->code) {
        outages->save_fault =
            xformat("drains and reservations will not survive a restart: cannot write %s: %s",
                    saving->path, strerror(saving->code));
        audit("%s", outages->save_fault);
    }
    if (saving->posted_code)
        audit("drains and reservations will bind nobody while the daemon is down: cannot write "
              "%s: %s",
              saving->posted_path, strerror(saving->posted_code));
    buffer_clear(&saving->text);
    free(saving);
}

static struct holds_saving *saving_new(struct outages *outages, const char *path)
{
    struct holds_saving *saving = xalloc(sizeof *saving);
    *saving =
        (struct holds_saving){ outages, path, outages->is_posting ? outages->posted_path : NULL,
                               .is_empty = !outages->holds.list.count };
    holds_format(&outages->holds, outages->boot_id, &saving->text);
    return saving;
}

void outages_start_posting(struct outages *outages)
{
    outages->is_posting = true;
    struct holds_saving *saving = saving_new(outages, NULL);
    write_files(saving);
    on_written(saving);
}

void outages_announce(struct outages *outages)
{
    uint64_t now_ms = clock_wall_ms(), next_ms = holds_expire(&outages->holds, now_ms);
    if (next_ms)
        watch_after(&outages->expiry, next_ms - now_ms);
    else
        watch_stop(&outages->expiry);
    outages->on_change(outages->context);
}

void outages_commit(struct outages *outages)
{
    outages_announce(outages);
    if (outages->path)
        work_submit(outages->lane, write_files, on_written, saving_new(outages, outages->path));
}

static void on_expiry(void *context)
{
    outages_announce(context);
}

int outages_open(struct outages *outages, const struct agent_config *config, const char *state_dir,
                 const struct devices *devices, struct workers *lane, loop_callback *on_change,
                 void *context, struct error *err)
{
    char *boot_id = file_read_line(AT_FDCWD, "/proc/sys/kernel/random/boot_id");
    *outages = (struct outages){ .holds.devices = devices,
                                 .lane = lane,
                                 .on_change = on_change,
                                 .context = context,
                                 .boot_id = boot_id ? boot_id : xstrdup("unknown"),
                                 .path = config->is_daemon ? path_join(state_dir, "holds") : NULL };
    watch_init_timer(&outages->expiry, on_expiry, outages);
    /* The copy lies beside the daemon's socket, where the host's other agents look for it. */
    if (!string_is(config->socket, "no") && !config->granted)
        outages->posted_path =
            xformat("%s.holds", config->socket ? config->socket : AGENT_SOCKET_PATH);
    const char *path = config->is_daemon ? outages->path : outages->posted_path;
    if (path && holds_load(&outages->holds, path, outages->boot_id, err) < 0)
        return -1;
    array_each(hold, &outages->holds.list)
        hold->borrowed = !config->is_daemon;
    return 0;
}

void outages_close(struct outages *outages)
{
    watch_clear(&outages->expiry);
    holds_clear(&outages->holds);
    free(outages->path);
    free(outages->posted_path);
    free(outages->boot_id);
    free(outages->save_fault);
}
