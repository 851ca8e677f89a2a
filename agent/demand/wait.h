/* A FUSE request, or an init's question, that may have to wait for the controller, or for the disk.
 */
#pragma once

#include "agent/demand/client.h"
#include "agent/demand/view.h"
#include "base/loop.h"

struct wait {
    struct fuse_req *request; /* NULL for an init's question */
    struct view *view;
    struct node *node;
    /* Gives true if it has answered the request, or false if it has asked for what it lacks. It is
     * then called again when that has come. */
    bool (*try)(struct wait *wait);
    size_t size;
    off_t offset;
    char *name;
    bool is_copy_up;
    /* Only for an init's question. */
    void (*refuse)(struct wait *wait, int code);
    uint32_t init_question;
    enum sandbox_want init_wants;
    bool awaits_placing;

    unsigned questions; /* how many it has asked */

    bool has_copied, has_fetched, has_read_ahead; /* what has been tried */

    bool is_parked;
    uint32_t question_id; /* of the one that is open, or 0 */
    uint64_t asked_us;
    struct want want;
    struct disk_work *work;
    struct watch interrupted;
    TAILQ_ENTRY(wait) in_client;
    UT_hash_handle hh;
};

enum content {
    CONTENT_THERE,
    CONTENT_COMING,
    CONTENT_REFUSED /* the request has been answered */
};

void wait_begin(const struct wait *wait);
/* Tries it again, which may free it. */
void wait_advance(struct wait *wait);
/* For the job's record: it has looked at the node. */
void wait_meet(const struct wait *wait, struct node *node);
/* For the job's report: it needs the wait's name or folder. */
void wait_note_need(const struct wait *wait);
/* These three give what `try` should give. */
bool wait_ask(struct wait *wait, const char *path, Rrun__Lookup__Want want);
/* Takes `fd`, and has the part of it that the request reads brought into memory. */
bool wait_read_ahead(struct wait *wait, int fd);
bool wait_fail(struct wait *wait, Rrun__Exit__Outcome outcome, const struct error *err);
/* Gets the node's bytes into the job's folder of fetched files, or only settles what they are. */
enum content wait_for_content(struct wait *wait, bool digest_only);

int wait_on_listing(struct asker *asker, const struct frame *frame, struct error *err);
/* Answers all of the job's requests with an error, or its processes could not even be killed. */
void waits_abandon(struct demand_client *client);
/* The same, and ends the job as the runner's failure. */
void waits_fail_client(struct demand_client *client, Rrun__Exit__Outcome outcome,
                       const struct error *err);
