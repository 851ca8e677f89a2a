#include "agent/policy/trust.h"

#include "agent/policy/audit.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/log.h"
#include "base/path.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <unistd.h>

enum {
    EXPIRY_REMINDER_MS = 24 * 3600 * 1000,
    BROUGHT_LISTS_MAX = 32 /* that wait to be kept; each may fill a frame */
};

struct trust {
    struct tls_context *tls;
    char *identity_path;
    char *kept_path; /* of the revocation list that controllers bring */
    struct workers *lane;
    struct trust_handlers handlers;
    unsigned brought_count;
    int changes_fd;
    struct watch changes, sweep, reminder;
};

struct brought_list {
    struct trust *trust;
    struct revoked revoked; /* holds a reference to its authority */
    char *pem;
    bool has_failed;
    struct error err;
    void (*done)(void *context, const struct error *err);
    void *context;
};

static void sweep(void *context)
{
    struct trust *trust = context;
    struct error err;
    if (tls_refresh_revoked(trust->tls, &err) < 0)
        audit("%s", err.text);
    trust->handlers.on_distrust(trust->handlers.context);
}

static void on_folder_change(void *context)
{
    struct trust *trust = context;
    _Alignas(struct inotify_event) char events[sizeof(struct inotify_event) + NAME_MAX + 1];
    ssize_t size = read(trust->changes_fd, events, sizeof events);
    for (ssize_t at = 0; at < size;) {
        const struct inotify_event *event = (void *)(events + at);
        if (!event->len || string_is(event->name, REVOKED_FILE))
            watch_soon(&trust->sweep);
        at += (ssize_t)(sizeof *event + event->len);
    }
}

static void remind_of_expiry(void *context)
{
    struct trust *trust = context;
    auto_strings struct strings warnings = { 0 };
    certificate_warn_of_expiry(tls_own_certificate(trust->tls), "this runner's", &warnings);
    array_each(warning, &warnings)
        say("%s", *warning);
    trust->handlers.on_new_day(trust->handlers.context);
    watch_after(&trust->reminder, EXPIRY_REMINDER_MS);
}

void trust_reload(struct trust *trust)
{
    struct error err;
    if (tls_context_reload(trust->tls, trust->identity_path, &err) < 0)
        say("the old identity stays in use: %s", err.text);
    remind_of_expiry(trust);
    sweep(trust);
}

/* It is compared with the kept list, since the one in force may come from a file that will not
 * last. The kept text stays, behind the new one, if it revokes somebody whom that does not. */
static int keep(const struct brought_list *list, struct error *err)
{
    const char *path = list->trust->kept_path;
    auto_revoked struct revoked kept = { list->revoked.authority }, both = kept;
    auto_buffer struct buffer old = { 0 }, text = { 0 };
    if (revoked_load(&kept, path, &old, err) < 0 && err->code != EKEYREJECTED)
        return -1;
    if (revoked_add(&both, &list->revoked, err) < 0)
        return -1;
    bool old_has_more = revoked_add(&both, &kept, err) != 0;
    if (revoked_add(&kept, &list->revoked, err) == 0)
        return 0;
    bool is_whole = revoked_format(&list->revoked, &text);
    buffer_add(&text, old.data, old_has_more ? old.size : 0);
    errno = is_whole ? EFBIG : ENOMEM;
    if (!is_whole || text.size > REVOKED_MAX_BYTES ||
        file_replace_durably(path, text.data, text.size, 0644) < 0)
        return error_set(err, errno, "the list holds only until a restart: cannot write %s", path);
    return 0;
}

static void check_and_keep(void *context)
{
    struct brought_list *list = context;
    list->has_failed =
        revoked_take(&list->revoked, list->pem, &list->err) < 0 || keep(list, &list->err) < 0;
}

static void on_kept(void *context)
{
    struct brought_list *list = context;
    struct error ignored;
    list->trust->brought_count--;
    (void)revoked_add(tls_revoked(list->trust->tls), &list->revoked, &ignored);
    watch_after(&list->trust->sweep, 0);
    list->done(list->context, list->has_failed ? &list->err : NULL);
    revoked_clear(&list->revoked);
    X509_free(list->revoked.authority);
    free(list->pem);
    free(list);
}

void trust_take_revoked(struct trust *trust, const char *pem,
                        void (*done)(void *context, const struct error *err), void *context)
{
    if (trust->brought_count == BROUGHT_LISTS_MAX) {
        struct error err;
        error_format(&err, 0, "the runner is busy with other revocation lists\ntry again");
        done(context, &err);
        return;
    }
    trust->brought_count++;
    struct brought_list *list = xalloc(sizeof *list);
    *list = (struct brought_list){ trust,
                                   { tls_revoked(trust->tls)->authority },
                                   xstrdup(pem),
                                   .done = done,
                                   .context = context };
    X509_up_ref(list->revoked.authority); /* a reload may replace it meanwhile */
    work_submit(trust->lane, check_and_keep, on_kept, list);
}

struct trust *trust_new(const char *identity_path, struct error *err)
{
    struct tls_context *tls = tls_context_new(identity_path, TLS_RUNNER, err);
    if (!tls)
        return NULL;
    struct trust *trust = xalloc(sizeof *trust);
    *trust = (struct trust){ tls, xstrdup(identity_path), .changes_fd = -1 };
    return trust;
}

int trust_start(struct trust *trust, const char *state_dir, struct workers *lane,
                struct trust_handlers handlers, struct error *err)
{
    trust->kept_path = path_join(state_dir, REVOKED_FILE);
    trust->lane = lane;
    trust->handlers = handlers;
    tls_add_revoked_path(trust->tls, trust->kept_path);
    if (tls_refresh_revoked(trust->tls, err) < 0)
        return -1;
    watch_init_timer(&trust->sweep, sweep, trust);
    watch_init_timer(&trust->reminder, remind_of_expiry, trust);
    if ((trust->changes_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) >= 0) {
        watch_init_read(&trust->changes, trust->changes_fd, on_folder_change, trust);
        watch_start(&trust->changes);
    }
    auto_free char *folder = path_parent(trust->identity_path);
    if (inotify_add_watch(trust->changes_fd, folder, IN_CLOSE_WRITE | IN_MOVED_TO) < 0)
        say("cannot watch %s: %s\na new " REVOKED_FILE
            " there ends open connections only on SIGHUP",
            folder, strerror(errno));
    remind_of_expiry(trust);
    return 0;
}

void trust_free(struct trust *trust)
{
    if (!trust)
        return;
    watch_clear(&trust->changes);
    watch_clear(&trust->sweep);
    watch_clear(&trust->reminder);
    fd_close(&trust->changes_fd);
    tls_context_free(trust->tls);
    free(trust->identity_path);
    free(trust->kept_path);
    free(trust);
}

struct tls_context *trust_tls(const struct trust *trust)
{
    return trust->tls;
}
