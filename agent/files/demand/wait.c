#include "agent/files/demand/wait.h"

#include "agent/agent.h"
#include "agent/files/demand/mount.h"
#include "agent/files/demand/operations.h"
#include "agent/files/session_files.h"
#include "base/files.h"
#include "base/path.h"

#include <signal.h>

enum {
    DIGEST_QUESTIONS_MAX = 4,
    FEW_NEIGHBOURS = 128,
    FEW_STEPS = 3,
    KILL_CHECK_MS = 50
};

static void close_question(struct wait *wait)
{
    if (wait->question_id)
        HASH_DEL(wait->view->job->session->files->questions, wait);
    wait->question_id = 0;
}

static void wait_free(struct wait *wait)
{
    close_question(wait);
    want_cancel(&wait->want);
    watch_clear(&wait->interrupted);
    if (wait->is_parked) {
        TAILQ_REMOVE(&wait->view->job->waits, wait, in_job);
        job_files_follow_waits(wait->view->job);
    }
    free(wait->name);
    free(wait);
}

static void refuse(struct wait *wait, int code)
{
    fuse_reply_err(wait->request, code);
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

static void advance(struct wait *wait)
{
    if (wait->try(wait)) {
        wait_free(wait);
    } else if (!wait->is_parked) {
        wait->is_parked = true;
        TAILQ_INSERT_TAIL(&wait->view->job->waits, wait, in_job);
        job_files_follow_waits(wait->view->job);
        fuse_req_interrupt_func(wait->request, on_interrupt, wait);
    }
}

void wait_begin(const struct wait *wait)
{
    struct wait *copy = xalloc(sizeof *copy);
    *copy = *wait;
    copy->name = wait->name ? xstrdup(wait->name) : NULL;
    advance(copy);
}

static void abandon_others(struct job_files *job, const struct wait *spared)
{
    list_each_safe(wait, &job->waits, in_job)
        if (wait != spared)
            refuse(wait, EIO);
}

void waits_abandon(struct job_files *job)
{
    abandon_others(job, NULL);
}

void waits_fail_job(struct job_files *job, Rrun__Exit__Outcome outcome, const struct error *err)
{
    job_files_fail(job, outcome, err);
    waits_abandon(job);
}

bool wait_fail(struct wait *wait, Rrun__Exit__Outcome outcome, const struct error *err)
{
    job_files_fail(wait->view->job, outcome, err);
    abandon_others(wait->view->job, wait);
    fuse_reply_err(wait->request, EIO);
    return true;
}

/* Answers the request if its job can no longer ask for anything. */
static bool is_cut_off(struct wait *wait)
{
    const struct job_files *job = wait->view->job;
    struct error err;
    if (!job || !job->session || job->fault || job->has_ended) {
        fuse_reply_err(wait->request, EIO);
        return true;
    }
    if (job->tree->session)
        return false;
    error_format(&err, 0, "the test's files were withdrawn");
    return wait_fail(wait, RRUN__EXIT__OUTCOME__INPUT_CHANGED, &err);
}

bool wait_ask(struct wait *wait, const char *path, Rrun__Lookup__Want want)
{
    if (is_cut_off(wait))
        return true;
    struct job_files *job = wait->view->job;
    struct session_files *files = session_files_of(job->session);
    Rrun__Lookup lookup = RRUN__LOOKUP__INIT;
    lookup.tree = job->tree->id;
    lookup.path = bytes_of(path);
    lookup.want = want;
    /* A huge folder is not worth sending for one name, but each round trip makes it more so. */
    if (want == RRUN__LOOKUP__WANT__NAME) {
        lookup.few = (uint32_t)FEW_NEIGHBOURS << 2 * SMALLER(wait->node->questions, FEW_STEPS);
        wait->node->questions++;
    }
    wait->questions++;
    wait->question_id = files->last_question_id = LARGER(files->last_question_id + 1, 1);
    HASH_ADD(hh, files->questions, question_id, sizeof wait->question_id, wait);
    session_send(job->session, wait->question_id, &lookup);

    return false;
}

static int describe_change(const struct wait *wait, struct error *err)
{
    return error_set(err, 0, "%s changed while the test was using it",
                     text_of(wait->node->entry.path));
}

static void on_fetched(struct want *want, int result, const struct error *cause)
{
    struct wait *wait = want->context;
    struct job_files *job = wait->view->job;
    /* It is pinned at once, before anything can evict it. */
    struct error err = *cause;
    if (result == 0 && (result = job_files_pin(job, wait->node, &err)) == STORE_MISSING)
        result = STORE_MISMATCH;
    if (result < 0) {
        waits_fail_job(job, RRUN__EXIT__OUTCOME__FAULT, &err);
        return;
    }
    if (result == STORE_MISMATCH)
        wait->node->entry.digest = bytes_of(NULL);
    advance(wait);
}

enum content wait_for_content(struct wait *wait, bool digest_only)
{
    if (is_cut_off(wait))
        return CONTENT_REFUSED;
    struct job_files *job = wait->view->job;
    struct node *node = wait->node;
    struct error err;
    if (!node->entry.digest.len) {
        bool is_answered =
            wait->questions < DIGEST_QUESTIONS_MAX
                ? wait_ask(wait, text_of(node->entry.path), RRUN__LOOKUP__WANT__DIGEST)
                : describe_change(wait, &err) &&
                      wait_fail(wait, RRUN__EXIT__OUTCOME__INPUT_CHANGED, &err);
        return is_answered ? CONTENT_REFUSED : CONTENT_COMING;
    }
    int result = digest_only ? 0 : job_files_pin(job, node, &err);
    if (result == 0)
        return CONTENT_THERE;
    if (result < 0) {
        wait_fail(wait, RRUN__EXIT__OUTCOME__FAULT, &err);
        return CONTENT_REFUSED;
    }
    wait->want = (struct want){ .session = job->session,
                                .need = RRUN__NEED__INIT,
                                .object = entry_object(&node->entry),
                                .done = on_fetched,
                                .context = wait };
    wait->want.need.tree = job->tree->id;
    wait->want.need.path = node->entry.path;
    wait->want.need.size = node->entry.size;
    transfers_add(&job->agent->transfers, &wait->want);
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
        waits_fail_job(wait->view->job, RRUN__EXIT__OUTCOME__INPUT_CHANGED, &err);
        return false;
    }
    if (!is_there) {
        refuse(wait, ENOENT);
        return false;
    }
    if (!node->was_served) {
        node->has_changed |=
            entry->size != node->entry.size || entry->mtime_ns != node->entry.mtime_ns;
        node->entry.size = entry->size;
        node->entry.mtime_ns = entry->mtime_ns;
    }
    node->digest = digest;
    node->entry.digest = (ProtobufCBinaryData){ sizeof digest, node->digest.bytes };
    return true;
}

static void take_answer(struct wait *wait, const Rrun__Listing *listing)
{
    struct job_files *job = wait->view->job;
    bool is_about_file = wait->node->entry.kind == RRUN__ENTRY__KIND__FILE;
    struct error err;
    if (listing->fault.len || (!is_about_file && !mirror_learn(wait->view->mirror, listing))) {
        error_format(&err, 0, "%s",
                     listing->fault.len ? text_of(listing->fault)
                                        : "the test looked at too many files");
        waits_fail_job(job, RRUN__EXIT__OUTCOME__FAULT, &err);
        return;
    }
    if (listing->more)
        return;
    close_question(wait);
    if (!is_about_file)
        job_files_note_answer(job, wait->node, listing->complete ? NULL : wait->name);
    if (listing->denied)
        refuse(wait, EACCES);
    else if (!is_about_file || take_digest(wait, listing))
        advance(wait);
}

int wait_on_listing(struct session *session, const struct frame *frame, struct error *err)
{
    auto_arena struct arena arena = { 0 };
    const Rrun__Listing *listing = frame_unpack(frame, &arena, err);
    struct wait *wait;
    HASH_FIND(hh, session_files_of(session)->questions, &frame->id, sizeof frame->id, wait);
    if (listing && wait)
        take_answer(wait, listing);
    return listing ? 0 : -1;
}
