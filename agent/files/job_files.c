#include "agent/files/job_files.h"

#include "agent/agent.h"
#include "agent/files/demand/mount.h"
#include "agent/files/demand/wait.h"
#include "agent/files/intact.h"
#include "agent/files/outbound.h"
#include "agent/session.h"
#include "base/clock.h"
#include "base/path.h"

#include <fcntl.h>
#include <stdio.h>

/* Each list of a report; all of Exit must fit in one frame. */
enum {
    REPORTED_MAX = 10000,
    REPORTED_MAX_BYTES = 1024 * 1024
};

struct pin_path {
    char text[48];
};

struct job_files *job_files_new(struct session *session, uint32_t job_id, const Rrun__Start *start,
                                struct tree *tree, struct sandbox_spec *spec, struct error *err)
{
    if (tree->base && spec->level != SANDBOX_FULL) {
        error_format(err, 0, "a tree with a base needs the full sandbox");
        return NULL;
    }
    /* A base with no file can be the very same layer, and an overlay takes each only once. */
    spec->base = tree->base && tree->base->layer != tree->layer ? tree->base->layer->name : NULL;
    struct job_files *files = xalloc(sizeof *files);
    *files = (struct job_files){
        .job_id = job_id, .agent = session->agent, .session = session, .start = start, .tree = tree
    };
    TAILQ_INIT(&files->waits);
    if (!tree->parts.roots.count || spec->level != SANDBOX_FULL)
        return files;
    files->mirror = mirror_take(session, tree);
    files->view = view_take(files->agent->mount, files->mirror, files, err);
    if (!files->view) {
        job_files_free(files);
        return NULL;
    }
    spec->fetched = files->view->name;
    return files;
}

void job_files_attach(struct job_files *files, struct sandbox *sandbox)
{
    files->sandbox = sandbox;
}

void job_files_fail(struct job_files *files, Rrun__Exit__Outcome outcome, const struct error *err)
{
    if (files->fault)
        return;
    files->failure = outcome;
    files->fault = xstrdup(err->text);
    if (files->mirror)
        mirror_retire(files->mirror);
    if (files->sandbox && files->session && !files->has_ended)
        sandbox_kill(files->sandbox);
    if (err->code == ENOSPC || err->code == EDQUOT)
        layers_evict_all_idle(&files->agent->layers);
}

void job_files_follow_waits(struct job_files *files)
{
    bool is_waiting = !TAILQ_EMPTY(&files->waits);
    if (is_waiting == (files->waiting_since_us != 0))
        return;
    if (!is_waiting)
        files->waited_us += clock_us() - files->waiting_since_us;
    files->waiting_since_us = is_waiting ? clock_us() : 0;
    if (files->sandbox && files->session && !files->has_ended)
        sandbox_pause_clock(files->sandbox, is_waiting);
}

void job_files_note_answer(struct job_files *files, const struct node *folder, const char *name)
{
    struct strings *list = name ? &files->looked_up : &files->listed;
    auto_free char *path = path_join(text_of(folder->entry.path), name ? name : "");
    if (list->count < REPORTED_MAX)
        strings_add(list, path);
}

static struct pin_path path_of_pin(const struct job_files *files, const struct node *node)
{
    struct pin_path path;
    snprintf(path.text, sizeof path.text, "%s/%u", files->fetched->name, node->number);
    return path;
}

int job_files_pin(struct job_files *files, struct node *node, struct error *err)
{
    struct layers *layers = &files->agent->layers;
    struct pin *pin;
    HASH_FIND_PTR(files->pins, &node, pin);
    if (pin)
        return 0;
    if (!files->fetched && !(files->fetched = layer_new(layers, &node->digest, err)))
        return -1;
    struct object object = entry_object(&node->entry);
    int result =
        store_link(layers->store, &object, layers->trees_fd, path_of_pin(files, node).text, err);
    if (result != 0)
        return result;
    pin = xalloc(sizeof *pin);
    pin->node = node;

    HASH_ADD_PTR(files->pins, node, pin);
    return 0;
}

int job_files_open_fetched(const struct job_files *files, const struct node *node)
{
    return openat(files->agent->layers.trees_fd, path_of_pin(files, node).text,
                  O_RDONLY | O_CLOEXEC);
}

static ssize_t read_written(void *context, void *data, size_t size)
{
    struct job_files *files = context;
    struct error err;
    ssize_t got = outbound_read(files->outbound, data, size, &err);
    if (got < 0) {
        job_files_fail(files, RRUN__EXIT__OUTCOME__FAULT, &err);
        errno = EIO;
    }
    return got;
}

static void stop_returning(struct job_files *files)
{
    sender_free(files->sender);
    outbound_free(files->outbound);
    files->sender = NULL;
    files->outbound = NULL;
    files->is_returned = true;
}

static void on_written_sent(void *context, int error)
{
    struct job_files *files = context;
    files->wrote = !error || error == EPIPE;
    stop_returning(files);
    files->done(files->context);
}

bool job_files_return(struct job_files *files, loop_callback *done, void *context)
{
    if (files->has_ended)
        return files->is_returned;
    files->has_ended = true;
    waits_abandon(files);
    const Rrun__FileUse *use = files->start->files;
    int folder_fd = files->sandbox ? sandbox_written_fd(files->sandbox) : -1;
    struct error err;
    if (use && use->n_returned && folder_fd >= 0 && !files->fault &&
        outbound_new(files, folder_fd, &files->outbound, &err) < 0)
        job_files_fail(files, RRUN__EXIT__OUTCOME__FAULT, &err);
    files->is_returned = !files->outbound;
    files->done = done;
    files->context = context;
    struct flow_end source = {
        .fd = -1, .read = read_written, .done = on_written_sent, .context = files
    };
    if (files->outbound)
        files->sender =
            sender_new(files->session->flows,
                       session_key(files->session, files->job_id, RRUN__FRAME__WRITTEN), &source);
    return files->is_returned;
}

static ProtobufCBinaryData *report_list(const struct strings *paths, size_t *ret_count,
                                        struct arena *arena)
{
    size_t bytes = 0;
    for (*ret_count = 0; *ret_count < paths->count && bytes < REPORTED_MAX_BYTES; ++*ret_count)
        bytes += strlen(paths->items[*ret_count]);
    return bytes_copy_list(arena, paths);
}

void job_files_describe(struct job_files *files, Rrun__Exit *exit, struct arena *arena)
{
    auto_strings struct strings opened = { 0 };
    for (const struct pin *pin = files->pins; pin && opened.count < REPORTED_MAX;
         pin = pin->hh.next)
        strings_add(&opened, text_of(pin->node->entry.path));
    Rrun__FileReport *report = exit->files = arena_new(arena, Rrun__FileReport, 1);
    rrun__file_report__init(report);
    report->wrote = files->wrote;
    report->waited_us = files->waited_us;
    report->opened = report_list(&opened, &report->n_opened, arena);
    report->looked_up = report_list(&files->looked_up, &report->n_looked_up, arena);
    report->listed = report_list(&files->listed, &report->n_listed, arena);

    files->has_failed = exit->wait_status || exit->outcome != RRUN__EXIT__OUTCOME__ENDED;
    if (files->notes.count) {
        message_get_list(exit, notes, &files->notes);
        message_set_list(exit, notes, arena, &files->notes);
    }
    if (exit->outcome == RRUN__EXIT__OUTCOME__CANCELLED)
        return;
    if (files->fault) {
        exit->outcome = files->failure;
        exit->reason = bytes_copy(arena, files->fault);
    } else if (!intact_check(files->tree)) {
        exit->outcome = RRUN__EXIT__OUTCOME__FAULT;
        exit->reason = bytes_of("one of the test's files was damaged in the runner's cache");
    }
}

void job_files_detach(struct job_files *files)
{
    if (!files)
        return;
    waits_abandon(files);
    stop_returning(files);
    files->session = NULL;
}

void job_files_free(struct job_files *files)
{
    if (!files)
        return;
    files->has_ended = true;
    job_files_detach(files);
    struct pin *pin = files->pins;
    HASH_CLEAR(hh, files->pins);
    for (struct pin *next; pin; pin = next) {
        next = pin->hh.next;
        free(pin);
    }
    layer_release(&files->agent->layers, files->fetched);
    if (files->view)
        view_release(files->view);
    if (files->mirror)
        mirror_release(files->mirror);
    strings_clear(&files->looked_up);
    strings_clear(&files->listed);
    strings_clear(&files->notes);
    free(files->fault);
    free(files);
}
