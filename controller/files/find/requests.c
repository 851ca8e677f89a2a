#include "controller/files/find/requests.h"

#include "base/fd.h"
#include "base/path.h"
#include "controller/files/find/listing.h"

#include <fcntl.h>
#include <unistd.h>

enum {
    SENDING_MAX = 4,
    /* A running test waits for these, so they do not queue behind a large tree. */
    SENDING_ON_DEMAND_MAX = 16,
    REQUESTS_MAX = 4 * 1024 * 1024,
    LISTING_PART_CHILDREN = 1000
};

struct request {
    uint32_t id;
    struct offer *offer;
    struct requests *list;
    char *path;              /* of a file that is wanted on demand */
    const struct item *item; /* or else of one in the tree */
    uint64_t left_bytes;
    bool unpacks;
    int fd;
    struct sender *sender;
    struct reading *reading;
    TAILQ_ENTRY(request) in_list;
};

static void request_move(struct request *request, struct requests *list)
{
    struct supplier *supplier = request->offer->supplier;
    if (request->list)
        TAILQ_REMOVE(request->list, request, in_list);
    supplier->sending_count -= request->list == &supplier->sending;
    supplier->sending_count += list == &supplier->sending;
    request->list = list;
    if (list == &supplier->waiting && request->path)
        TAILQ_INSERT_HEAD(list, request, in_list);
    else if (list)
        TAILQ_INSERT_TAIL(list, request, in_list);
}

static struct request *request_new(struct offer *offer, uint32_t id, const char *path)
{
    struct request *request = xalloc(sizeof *request);
    *request =
        (struct request){ .id = id, .offer = offer, .path = path ? xstrdup(path) : NULL, .fd = -1 };
    offer->supplier->request_count++;
    return request;
}

static void request_free(struct request *request)
{
    request_move(request, NULL);
    request->offer->supplier->request_count--;
    sender_free(request->sender);
    fd_close(&request->fd);
    if (request->reading)
        fd_close(&request->reading->fd);
    free(request->reading);
    free(request->path);
    free(request);
}

void requests_drop(struct supplier *supplier, const struct offer *offer)
{
    struct requests *lists[] = { &supplier->waiting, &supplier->sending, &supplier->digesting };
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_each_safe(request, lists[i], in_list)
            if (request->offer == offer)
                request_free(request);
}

/* A file that has gone is only a change, which the runner notices by the digest. */
static void note_fault(struct request *request, int code)
{
    struct offer *offer = request->offer;
    const char *path = request->path ? request->path : text_of(request->item->entry.path);
    if (offer->fault)
        return;
    if (offer->inputs->is_given)
        offer->fault = xformat("the bytes of %s are neither here nor on the runner", path);
    else if (code != ENOENT && code != ENOTDIR && code != ELOOP)
        offer->fault = xformat("cannot read %s: %s", path, strerror(code));
}

/* Stops at the size that was digested, so a log that only grows still arrives. */
static ssize_t read_content(void *context, void *data, size_t size)
{
    struct request *request = context;
    if (!request->left_bytes)
        return 0;
    ssize_t got = read(request->fd, data, SMALLER(size, request->left_bytes));
    request->left_bytes -= got > 0 ? (size_t)got : 0;
    return got;
}

static void on_content_sent(void *context, int error)
{
    struct request *request = context;
    struct supplier *supplier = request->offer->supplier;
    if (error && error != EPIPE)
        note_fault(request, error);
    request_free(request);
    requests_send_more(supplier);
}

static int open_content(struct request *request)
{
    const struct item *item = request->item;
    struct stat info;
    errno = ENOENT;
    if (item && item->source && request->offer->inputs->is_given)
        return open(item->source, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (item)
        return item->source ? fence_open_file(item->source, &info) : -1;
    if (listing_may_serve(request->offer->inventory, request->path))
        return fence_open_file(request->path, &info);
    errno = ENOENT;
    return -1;
}

void requests_send_more(struct supplier *supplier)
{
    struct request *request;
    while ((request = TAILQ_FIRST(&supplier->waiting)) &&
           supplier->sending_count < (request->path ? SENDING_ON_DEMAND_MAX : SENDING_MAX)) {
        request_move(request, &supplier->sending);
        request->fd = open_content(request);
        if (request->fd < 0) {
            note_fault(request, errno);
            request->left_bytes = 0;
        }
        struct flow_end source = { .fd = -1,
                                   .read = read_content,
                                   .done = on_content_sent,
                                   .context = request,
                                   .packer = request->unpacks ? &supplier->packer : NULL };
        request->sender = sender_new(&supplier->host->flows,
                                     runner_link_key(request->id, RRUN__FRAME__CONTENT), &source);
    }
}

static int on_need(struct offer *offer, uint32_t id, const Rrun__Need *need, struct error *err)
{
    const struct inventory *inventory = offer->inventory;
    const struct item *item = offer->sent && need->entry < inventory->items.count
                                  ? inventory->items.items[need->entry]
                                  : NULL;
    if (!need->path.len && (!item || item->entry.kind != RRUN__ENTRY__KIND__FILE))
        return error_set(err, 0, "the agent asked for a file that is not in the tree");
    struct request *request = request_new(offer, id, need->path.len ? text_of(need->path) : NULL);
    request->item = need->path.len ? NULL : item;
    request->left_bytes = need->path.len ? need->size : item->entry.size;
    /* Between two processes of one machine, a low rate only means that it is busy. */
    request->unpacks = need->unpacks && offer->supplier->host->address->kind != ADDRESS_LOCAL;
    request_move(request, &offer->supplier->waiting);
    requests_send_more(offer->supplier);
    return 0;
}

static void send_listing(const struct offer *offer, uint32_t id, const Rrun__Listing *listing)
{
    Rrun__Listing part = *listing;
    size_t left = listing->n_children;
    do {
        part.n_children = SMALLER(left, LISTING_PART_CHILDREN);
        left -= part.n_children;
        part.more = left > 0;
        part.complete = listing->complete && !left;
        runner_link_send(offer->supplier->host, id, &part);
        if (left)
            part.children += part.n_children;
    } while (left);
}

/* `digest` is NULL if reading failed with `code`. */
static void answer_digest(struct request *request, const struct stamp *stamp, struct digest *digest,
                          int code)
{
    auto_arena struct arena arena = { 0 };
    Rrun__Listing *listing = listing_of_name(request->offer->inventory, request->path, 0, &arena);
    Rrun__Entry *entry = listing->children[0];
    if (entry->kind == RRUN__ENTRY__KIND__FILE && digest) {
        entry->size = stamp->size;
        entry->mtime_ns = stamp->mtime_ns;
        entry->digest = (ProtobufCBinaryData){ sizeof *digest, digest->bytes };
    } else if (entry->kind == RRUN__ENTRY__KIND__FILE) {
        entry->kind = RRUN__ENTRY__KIND__GONE;
        listing_fail(listing, code, request->path, &arena);
    }
    send_listing(request->offer, request->id, listing);
    request_free(request);
}

static void digest_some(struct request *request)
{
    struct digests *digests = &request->offer->supplier->workspace->digests;
    struct digest digest;
    if (!request->reading) {
        struct stat info = { 0 };
        bool may_serve = listing_may_serve(request->offer->inventory, request->path);
        auto_close int fd = may_serve ? fence_open_file(request->path, &info) : -1;
        struct stamp stamp = stamp_of(&info);
        if (fd < 0 || digests_find(digests, request->path, &stamp, &digest)) {
            answer_digest(request, &stamp, fd < 0 ? NULL : &digest, may_serve ? errno : ENOENT);
            return;
        }
        request->reading = xalloc(sizeof *request->reading);
        reading_start(request->reading, fd_take(&fd));
    }
    int64_t budget_bytes = READING_STEP_BYTES;
    int result = reading_step(request->reading, digests, request->path, &budget_bytes, &digest);
    struct stamp stamp = request->reading->stamp;
    stamp.size = request->reading->size;
    if (result)
        answer_digest(request, &stamp, result < 0 ? NULL : &digest, errno);
}

/* The first few advance together, so that small files need not wait for a huge one. */
void requests_digest_some(struct supplier *supplier)
{
    size_t count = 0;
    list_each_safe(request, &supplier->digesting, in_list) {
        if (count++ == SENDING_ON_DEMAND_MAX)
            break;
        digest_some(request);
    }
}

static void on_lookup(struct offer *offer, uint32_t id, const Rrun__Lookup *lookup)
{
    struct supplier *supplier = offer->supplier;
    auto_arena struct arena arena = { 0 };
    if (lookup->want != RRUN__LOOKUP__WANT__DIGEST) {
        const char *path = text_of(lookup->path);
        send_listing(offer, id,
                     lookup->want == RRUN__LOOKUP__WANT__CHILDREN
                         ? listing_of_folder(offer->inventory, path, SIZE_MAX, &arena)
                         : listing_of_name(offer->inventory, path, lookup->few, &arena));
        return;
    }
    request_move(request_new(offer, id, text_of(lookup->path)), &supplier->digesting);
    watch_after(&supplier->work, 0);
}

int requests_on_frame(struct supplier *supplier, const struct frame *frame, struct error *err)
{
    auto_arena struct arena arena = { 0 };
    const void *message = frame_unpack(frame, &arena, err);
    if (!message)
        return -1;
    if (supplier->request_count >= REQUESTS_MAX)
        return error_set(err, 0, "the agent asked for too many files at once");
    const Rrun__Need *need = frame->type == RRUN__FRAME__NEED ? message : NULL;
    const Rrun__Lookup *lookup = need ? NULL : message;
    uint32_t tree_id = need ? need->tree : lookup->tree;
    struct offer *offer;
    HASH_FIND(hh, supplier->offers, &tree_id, sizeof tree_id, offer);
    /* A request can cross the Forget of its tree. */
    if (offer && need)
        return on_need(offer, frame->id, need, err);
    if (offer)
        on_lookup(offer, frame->id, lookup);
    return 0;
}
