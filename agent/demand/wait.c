#include "agent/demand/wait.h"

#include "agent/demand/ahead.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <signal.h>
#include <unistd.h>

enum {
    DIGEST_QUESTIONS_MAX = 4,
    FEW_NEIGHBOURS = 128,
    FEW_STEPS = 3,
    KILL_CHECK_MS = 50
};

/* What a wait has left to a worker: reading ahead in `fd`, or with none making the object. */
struct disk_work {
    struct wait *wait; /* NULL once that is over */
    struct store *store;
    struct object object;
    int fd;
    size_t size;
    off_t offset;
};

static void close_question(struct wait *wait)
{
    if (wait->question_id)
        HASH_DEL(wait->view->client->asker->questions, wait);
    wait->question_id = 0;
}

static void wait_free(struct wait *wait)
{
    close_question(wait);
    want_end(&wait->want);
    if (wait->work)
        wait->work->wait = NULL;
    watch_clear(&wait->interrupted);
    if (wait->is_parked) {
        TAILQ_REMOVE(&wait->view->client->waits, wait, in_client);
        client_follow_waits(wait->view->client);
    }
    free(wait->name);
    free(wait);
}

static void reply_error(struct wait *wait, int code)
{
    if (wait->request)
        fuse_reply_err(wait->request, code);
    else
        wait->refuse(wait, code);
}

static void refuse(struct wait *wait, int code)
{
    reply_error(wait, code);
    wait_free(wait);
}

static uint64_t read_signals(const char *status, const char *label)
{
    const char *found = status ? strstr(status, label) : NULL;
    return found ? strtoull(found + strlen(label), NULL, 16) : 0;
}

static bool is_being_killed(pid_t thread)
{
    static const int harmless[] = { SIGCHLD, SIGCONT, SIGURG,  SIGWINCH,
                                    SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU };
    auto_free char *path = xformat("/proc/%d/status", thread),
                   *status = file_read_line(AT_FDCWD, path);
    uint64_t pending = read_signals(status, "\nSigPnd:") | read_signals(status, "\nShdPnd:");
    uint64_t spared = read_signals(status, "\nSigBlk:") | read_signals(status, "\nSigIgn:") |
                      read_signals(status, "\nSigCgt:");
    for (size_t i = 0; i < COUNT_OF(harmless); i++)
        spared |= 1ULL << (harmless[i] - 1);
    return pending & ~spared;
}

/* A local open() does not fail for a signal that is caught, so only a fatal one ends the wait. The
 * kernel tells of the first signal alone, and does not say which it was. */
static void check_for_kill(void *context)
{
    struct wait *wait = context;
    if (is_being_killed(fuse_req_ctx(wait->request)->pid))
        refuse(wait, EINTR);
    else
        watch_after(&wait->interrupted, KILL_CHECK_MS);
}

static void on_interrupt(fuse_req_t request, void *context)
{
    (void)request;
    struct wait *wait = context;
    if (!wait->interrupted.event)
        watch_init_timer(&wait->interrupted, check_for_kill, wait);
    watch_after(&wait->interrupted, 0);
}

void wait_advance(struct wait *wait)
{
    if (wait->try(wait)) {
        wait_free(wait);
    } else if (!wait->is_parked) {
        wait->is_parked = true;
        TAILQ_INSERT_TAIL(&wait->view->client->waits, wait, in_client);
        client_follow_waits(wait->view->client);
        if (wait->request)
            fuse_req_interrupt_func(wait->request, on_interrupt, wait);
    }
}

void wait_begin(const struct wait *wait)
{
    struct wait *copy = xalloc(sizeof *copy);
    *copy = *wait;
    copy->name = wait->name ? xstrdup(wait->name) : NULL;
    wait_advance(copy);
}

void wait_meet(const struct wait *wait, struct node *node)
{
    const struct view *view = wait->view;
    if (mirror_meet(view->mirror, node) && view->client && view->client->asker)
        view->client->has_met = true;
}

/* What came unasked is reported once a test turns out to need it. */
void wait_note_need(const struct wait *wait)
{
    struct demand_client *client = wait->view->client;
    if (!wait->node->came_unasked || !client || !client->asker)
        return;
    const char *name = client->tree->parts.has_image ? wait->name : NULL;
    client_note_answer(client, wait->node, name);
    wait->node->came_unasked = name != NULL;
}

static void abandon_others(struct demand_client *client, const struct wait *spared)
{
    list_each_safe(wait, &client->waits, in_client)
        if (wait != spared)
            refuse(wait, EIO);
}

void waits_abandon(struct demand_client *client)
{
    abandon_others(client, NULL);
}

void waits_fail_client(struct demand_client *client, Rrun__Exit__Outcome outcome,
                       const struct error *err)
{
    client_fail(client, outcome, err);
    waits_abandon(client);
}

bool wait_fail(struct wait *wait, Rrun__Exit__Outcome outcome, const struct error *err)
{
    client_fail(wait->view->client, outcome, err);
    abandon_others(wait->view->client, wait);
    reply_error(wait, EIO);
    return true;
}

/* Answers the request if its job can no longer ask for anything. */
static bool is_cut_off(struct wait *wait)
{
    const struct demand_client *client = wait->view->client;
    struct error err;
    if (!client || !client->asker || client->has_failed) {
        reply_error(wait, EIO);
        return true;
    }
    if (!client->tree->is_forgotten)
        return false;
    error_format(&err, 0, "the test's files were withdrawn");
    return wait_fail(wait, RRUN__EXIT__OUTCOME__INPUT_CHANGED, &err);
}

bool wait_ask(struct wait *wait, const char *path, Rrun__Lookup__Want want)
{
    if (is_cut_off(wait))
        return true;
    struct demand_client *client = wait->view->client;
    struct asker *asker = client->asker;
    Rrun__Lookup lookup = RRUN__LOOKUP__INIT;
    lookup.tree = client->tree->id;
    lookup.path = bytes_of(path);
    lookup.want = want;
    auto_arena struct arena arena = { 0 };
    if (!wait->is_copy_up)
        ahead_add_guesses(client, wait->node, &lookup, &arena);
    /* The whole folder comes with the answer if it has no more names than this. The number grows
     * with each round trip that the folder has cost. */
    if (want == RRUN__LOOKUP__WANT__NAME) {
        lookup.few = (uint32_t)FEW_NEIGHBOURS << 2 * SMALLER(wait->node->questions, FEW_STEPS);
        wait->node->questions++;
    }
    wait->questions++;
    wait->asked_us = clock_us();
    wait->question_id = asker->last_question_id = LARGER(asker->last_question_id + 1, 1);
    HASH_ADD(hh, asker->questions, question_id, sizeof wait->question_id, wait);
    caller_send(&asker->caller, wait->question_id, &lookup);
    return false;
}

static int describe_change(const struct wait *wait, struct error *err)
{
    return error_set(err, 0, "%s changed while the test was using it",
                     text_of(wait->node->entry.path));
}

static void do_disk_work(void *context)
{
    struct disk_work *work = context;
    auto_free char *bytes = work->fd < 0 ? NULL : xrealloc(NULL, work->size);
    if (work->fd < 0)
        work->fd = store_open_object(work->store, &work->object);
    else if (pread(work->fd, bytes, work->size, work->offset) < 0)
        errno = 0; /* the loop's own read will report it */
    fd_close(&work->fd);
}

static void on_disk_work_done(void *context)
{
    struct disk_work *work = context;
    if (work->wait) {
        work->wait->work = NULL;
        wait_advance(work->wait);
    }
    store_spare(work->store, &work->object.digest, false);
    free(work);
}

static void start_disk_work(struct wait *wait, int fd)
{
    const struct demand_client *client = wait->view->client;
    struct disk_work *work = wait->work = xalloc(sizeof *work);
    *work = (struct disk_work){ wait, client->cache->store, entry_object(&wait->node->entry),
                                fd,   wait->size,           wait->offset };
    store_spare(work->store, &work->object.digest, true);
    work_submit(client->asker->caller.workers, do_disk_work, on_disk_work_done, work);
}

bool wait_read_ahead(struct wait *wait, int fd)
{
    wait->has_read_ahead = true;
    start_disk_work(wait, fd);
    return false;
}

static void on_fetched(struct want *want, int result, const struct error *err)
{
    struct wait *wait = want->context;
    if (result < 0) {
        waits_fail_client(wait->view->client, RRUN__EXIT__OUTCOME__FAULT, err);
        return;
    }
    if (result == STORE_MISMATCH)
        mirror_set_content(wait->view->mirror, wait->node, NULL);
    wait->has_fetched = result == 0;
    wait->has_copied = false;
    wait_advance(wait);
}

static void fetch(struct wait *wait)
{
    const struct demand_client *client = wait->view->client;
    want_end(&wait->want);
    wait->want = client_want(client, wait->node, on_fetched, wait);
    want_begin(&wait->want, client->asker->supplier);
}

enum content wait_for_content(struct wait *wait, bool digest_only)
{
    if (is_cut_off(wait))
        return CONTENT_REFUSED;
    struct demand_client *client = wait->view->client;
    struct node *node = wait->node;
    struct error err;
    if (!node->entry.digest.len) {
        bool is_answered =
            wait->questions < DIGEST_QUESTIONS_MAX
                ? wait_ask(wait, text_of(node->entry.path), RRUN__LOOKUP__WANT__DIGEST)
                : describe_change(wait, &err) &&
                      wait_fail(wait, RRUN__EXIT__OUTCOME__INPUT_CHANGED, &err);
        /* The first pin's folder is made while the question travels. client_pin() tries again. */
        if (!is_answered && !client->pins_layer && !digest_only) {
            link_hurry(client->asker->caller.flows->link);
            (void)client_open_pins(client, &err);
        }
        return is_answered ? CONTENT_REFUSED : CONTENT_COMING;
    }
    if (digest_only)
        return CONTENT_THERE;
    ahead_note_use(client->mirror, node);
    int result = client_pin(client, node, &err);
    if (result == 0)
        return CONTENT_THERE;
    if (result < 0) {
        wait_fail(wait, RRUN__EXIT__OUTCOME__FAULT, &err);
        return CONTENT_REFUSED;
    }
    if (result == STORE_NEEDS_COPY && !wait->has_copied) {
        wait->has_copied = true;
        start_disk_work(wait, -1);
    } else if (!wait->has_fetched) {
        fetch(wait);
    } else { /* what came is not what the node now stands for, so begin again */
        wait->has_fetched = false;
        mirror_set_content(wait->view->mirror, node, NULL);
        return wait_for_content(wait, digest_only);
    }
    return CONTENT_COMING;
}

/* Gives false if the wait is over. */
static bool take_digest(struct wait *wait, const Rrun__Listing *listing)
{
    struct node *node = wait->node;
    const Rrun__Entry *entry = listing->n_children ? listing->children[0] : NULL;
    bool is_there = entry && entry->kind == RRUN__ENTRY__KIND__FILE && entry->digest.len;
    struct digest digest = is_there ? digest_from_bytes(entry->digest) : node->digest;
    struct error err;
    if (node->entry.digest.len)
        return true; /* another job was quicker */
    if (node->was_served && (!is_there || !digest_equal(&digest, &node->digest))) {
        describe_change(wait, &err);
        waits_fail_client(wait->view->client, RRUN__EXIT__OUTCOME__INPUT_CHANGED, &err);
        return false;
    }
    if (!is_there) {
        refuse(wait, ENOENT);
        return false;
    }
    mirror_set_content(wait->view->mirror, node, entry);
    return true;
}

static bool learn(const struct wait *wait, const Rrun__Listing *listing)
{
    return string_is(text_of(listing->folder), text_of(wait->node->entry.path))
               ? mirror_learn(wait->view->mirror, listing)
               : ahead_take_listing(wait->view->mirror, listing);
}

static void take_answer(struct wait *wait, const Rrun__Listing *listing)
{
    struct demand_client *client = wait->view->client;
    bool is_about_file = wait->node->entry.kind == RRUN__ENTRY__KIND__FILE;
    struct error err;
    if (listing->fault.len || (!is_about_file && !learn(wait, listing))) {
        error_format(&err, 0, "%s",
                     listing->fault.len ? text_of(listing->fault)
                                        : "the test looked at too many files");
        waits_fail_client(client, RRUN__EXIT__OUTCOME__FAULT, &err);
        return;
    }
    if (listing->more)
        return;
    close_question(wait);
    uint64_t trip_us = clock_us() - wait->asked_us, *least_us = &client->asker->least_trip_us;
    *least_us = *least_us ? SMALLER(*least_us, trip_us) : trip_us;
    if (is_about_file)
        ahead_take_digests(client, wait->node, listing);
    /* In an image only the names that a test needed are reported. Every program looks for a few in
     * /etc, and reporting the folder would make each later call send all of its listing. */
    if (wait->name && listing->complete && client->tree->parts.has_image)
        wait->node->came_unasked = true;
    else if (!is_about_file)
        client_note_answer(client, wait->node, listing->complete ? NULL : wait->name);
    if (listing->denied)
        refuse(wait, EACCES);
    else if (!is_about_file || take_digest(wait, listing))
        wait_advance(wait);
}

int wait_on_listing(struct asker *asker, const struct frame *frame, struct error *err)
{
    auto_arena struct arena arena = { 0 };
    const Rrun__Listing *listing = frame_unpack(frame, &arena, err);
    struct wait *wait;
    HASH_FIND(hh, asker->questions, &frame->id, sizeof frame->id, wait);
    if (listing && wait)
        take_answer(wait, listing);
    return listing ? 0 : -1;
}
