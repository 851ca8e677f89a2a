#include "agent/demand/folder.h"

#include "agent/demand/wait.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <sys/socket.h>
#include <unistd.h>

static void answer(struct wait *wait, int code)
{
    struct sandbox_answer answer = { wait->init_question, code };
    (void)send(wait->view->client->questions_fd, &answer, sizeof answer, MSG_NOSIGNAL);
}

static bool give(struct wait *wait, int code)
{
    answer(wait, code);
    return true;
}

static void on_placed(void *context, const struct error *err)
{
    struct demand_client *client = context;
    if (err) {
        waits_fail_client(client, RRUN__EXIT__OUTCOME__FAULT, err);
        return;
    }
    /* One that goes on may end others, so the search starts afresh each time. */
    for (struct wait *wait = TAILQ_FIRST(&client->waits);
         wait && !placing_is_busy(client->view->folder);) {
        if (wait->awaits_placing) {
            wait->awaits_placing = false;
            wait_advance(wait);
            wait = TAILQ_FIRST(&client->waits);
        } else {
            wait = TAILQ_NEXT(wait, in_client);
        }
    }
}

/* Gives true if the nodes, which are of one folder, are there as far as that. Otherwise the wait is
 * tried again later. */
static bool are_placed(struct wait *wait, struct node *const *nodes, size_t count,
                       enum placed wanted)
{
    struct demand_client *client = wait->view->client;
    struct view_folder *folder = wait->view->folder;
    size_t placed = 0;
    while (placed < count && placing_has(folder, nodes[placed], wanted))
        placed++;
    if (placed == count)
        return true;
    if (!placing_is_busy(folder))
        placing_begin(folder, nodes + placed, count - placed, wanted, client->asker->caller.workers,
                      on_placed, client);
    wait->awaits_placing = true;
    return false;
}

static bool try_children(struct wait *wait)
{
    struct node *folder = wait->node;
    if (!folder->complete && !wait->questions)
        return wait_ask(wait, text_of(folder->entry.path), RRUN__LOOKUP__WANT__CHILDREN);
    wait_note_need(wait);
    array_each(child, &folder->children)
        wait_meet(wait, *child);
    return are_placed(wait, folder->children.items, folder->children.count, PLACED_NAME) &&
           give(wait, 0);
}

static bool try_file(struct wait *wait)
{
    enum content state = wait_for_content(wait, wait->is_copy_up);
    if (state != CONTENT_THERE)
        return state == CONTENT_REFUSED;
    wait->node->was_served = true;
    if (!are_placed(wait, &wait->node, 1, wait->is_copy_up ? PLACED_NAME : PLACED_CONTENT))
        return false;
    if (wait->is_copy_up || placing_is_intact(wait->view->folder, &wait->node->entry))
        return give(wait, 0);
    struct error err;
    error_format(&err, 0, "%s was damaged in the runner's cache", text_of(wait->node->entry.path));
    return wait_fail(wait, RRUN__EXIT__OUTCOME__FAULT, &err);
}

static bool try_name(struct wait *wait)
{
    auto_free char *path = path_join(text_of(wait->node->entry.path), wait->name);
    struct node *node = mirror_find(wait->view->mirror, path);
    if (!node && !wait->node->complete && !wait->questions)
        return wait_ask(wait, path, RRUN__LOOKUP__WANT__NAME);
    wait_note_need(wait);
    if (!node || node->entry.kind == RRUN__ENTRY__KIND__GONE)
        return give(wait, 0);
    wait_meet(wait, node);
    if (wait->init_wants == SANDBOX_WANT_CHILDREN && node->entry.kind == RRUN__ENTRY__KIND__FOLDER)
        wait->try = try_children;
    else if (wait->init_wants >= SANDBOX_WANT_DIGEST && node->entry.kind == RRUN__ENTRY__KIND__FILE)
        wait->try = try_file;
    else
        return are_placed(wait, &node, 1, PLACED_NAME) && give(wait, 0);
    wait->node = node;
    wait->questions = 0;
    wait->is_copy_up = wait->init_wants == SANDBOX_WANT_DIGEST;
    free(wait->name);
    wait->name = NULL;
    return wait->try(wait);
}

/* The init asks about a folder before it does about a name in it. */
static void take_question(struct demand_client *client, const struct sandbox_question *question)
{
    auto_free char *parent = path_parent(question->path);
    struct wait wait = { .view = client->view,
                         .node = mirror_find(client->mirror, parent),
                         .try = question->path[1] ? try_name : try_children,
                         .refuse = answer,
                         .name = question->path[1] ? (char *)path_name(question->path) : NULL,
                         .init_question = question->id,
                         .init_wants = question->want };
    if (client->has_failed)
        answer(&wait, EIO);
    else if (!path_is_clean(question->path) || !wait.node ||
             wait.node->entry.kind != RRUN__ENTRY__KIND__FOLDER ||
             !placing_has(client->view->folder, wait.node, PLACED_NAME))
        answer(&wait, ENOENT);
    else
        wait_begin(&wait);
}

static void on_questions(void *context)
{
    struct demand_client *client = context;
    for (int i = 0; i < SANDBOX_QUESTIONS_MAX; i++) {
        struct sandbox_question question;
        ssize_t got = recv(client->questions_fd, &question, sizeof question - 1, 0);
        if (got <= (ssize_t)offsetof(struct sandbox_question, path)) {
            if (got >= 0 || errno != EAGAIN)
                watch_stop(&client->questions_watch);
            return;
        }
        ((char *)&question)[got] = 0;
        take_question(client, &question);
    }
}

static void drop_folder(struct view *view)
{
    placing_close(view->folder);
    view->folder = NULL;
}

int folder_serve(struct demand_client *client, struct error *err)
{
    struct view *view = client->view;
    int ends[2];
    if (view->folder && placing_is_spoilt(view->folder))
        drop_folder(view);
    if (!view->folder && !(view->folder = placing_open(client->cache, err)))
        return -1;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return error_set(err, errno, "cannot serve the test's files");
    client->questions_fd = ends[0];
    (void)fd_set_nonblocking(client->questions_fd);
    watch_init_read(&client->questions_watch, client->questions_fd, on_questions, client);
    watch_start(&client->questions_watch);
    return ends[1];
}

/* The next job must not meet files that are half made. */
void folder_stop(struct demand_client *client)
{
    struct view *view = client->view;
    watch_clear(&client->questions_watch);
    fd_close(&client->questions_fd);
    if (view->folder && placing_is_busy(view->folder))
        drop_folder(view);
}
