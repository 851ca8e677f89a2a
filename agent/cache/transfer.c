#include "agent/cache/transfer.h"

#include "agent/cache/upload.h"
#include "proto/delta.h"
#include "proto/packing.h"

#include <uthash.h>

enum {
    /* A controller that is stopped in mid-file must not hold up others that have the same file. */
    STALL_MS = 10000,
    /* A call is asked for no more files at once than could take this much memory on their way to a
     * slow disk. Running tests may ask for as much again, so that they do not wait behind a tree.
     */
    ASKED_MAX_BYTES = 32 * 1024 * 1024,
    ASKED_FILE_OVERHEAD_BYTES = 8 * 1024
};

struct transfers {
    struct store *store;
    struct transfer *by_key;
};

struct supplier {
    struct transfers *transfers;
    struct caller caller;
    struct uploads *uploads;
    struct unpacker unpacker;
    uint32_t last_need_id;
    uint64_t asked_bytes;
    TAILQ_HEAD(, transfer) unasked;
    TAILQ_HEAD(, transfer) open_to_offer; /* they have been asked for */
};

struct transfer_key {
    struct digest digest;
    const struct workers *user; /* each has their own */
};

struct transfer {
    struct transfer_key key;
    TAILQ_HEAD(, want) wants;
    struct supplier *supplier; /* that of the first want */
    struct upload *upload;     /* NULL while it is among the supplier's `unasked` */
    uint32_t need_id;
    bool takes_offer, is_delta; /* these two are the upload's */
    bool has_delta_failed;
    uint64_t charge_bytes;
    struct watch stall; /* runs only once a second supplier wants the file */
    uint64_t progress_at_last_look;
    bool is_announcing;
    TAILQ_ENTRY(transfer) in_supplier;
    UT_hash_handle hh;
};

static void on_uploaded(void *context, int result, const struct error *err);

static void ask_for_more(struct supplier *supplier)
{
    struct transfer *transfer;
    while ((transfer = TAILQ_FIRST(&supplier->unasked))) {
        struct want *want = TAILQ_FIRST(&transfer->wants);
        if (supplier->asked_bytes >= (uint64_t)ASKED_MAX_BYTES * (want->need.path.len ? 2 : 1))
            return;
        TAILQ_REMOVE(&supplier->unasked, transfer, in_supplier);
        transfer->charge_bytes =
            SMALLER(want->object.size, FLOW_WINDOW_BYTES) + ASKED_FILE_OVERHEAD_BYTES;
        supplier->asked_bytes += transfer->charge_bytes;
        uint32_t id = transfer->need_id = ++supplier->last_need_id;
        transfer->upload = upload_new(supplier->uploads, &want->object, id, on_uploaded, transfer);
        transfer->is_delta = false;
        transfer->takes_offer =
            want->object.size >= DELTA_FILE_LEAST_BYTES && !transfer->has_delta_failed;
        if (transfer->takes_offer)
            TAILQ_INSERT_TAIL(&supplier->open_to_offer, transfer, in_supplier);
        want->need.unpacks = true;
        want->need.takes_offer = transfer->takes_offer;
        caller_send(&supplier->caller, id, &want->need);
    }
}

static void close_to_offer(struct transfer *transfer)
{
    if (transfer->takes_offer)
        TAILQ_REMOVE(&transfer->supplier->open_to_offer, transfer, in_supplier);
    transfer->takes_offer = false;
}

static void on_base_chosen(void *context, Rrun__Version *base)
{
    struct transfer *transfer = context;
    Rrun__Need need = TAILQ_FIRST(&transfer->wants)->need;
    need.takes_offer = false;
    need.answers_offer = true;
    need.base_version = base;
    transfer->is_delta = base != NULL;
    caller_send(&transfer->supplier->caller, transfer->need_id, &need);
}

int supplier_on_offer(struct supplier *supplier, const struct frame *frame, struct error *err)
{
    auto_arena struct arena arena = { 0 };
    const Rrun__Offer *offer = frame_unpack(frame, &arena, err);
    if (!offer)
        return -1;
    struct transfer *transfer;
    TAILQ_FOREACH(transfer, &supplier->open_to_offer, in_supplier)
        if (transfer->need_id == frame->id)
            break;
    /* An offer can cross the end of its want. */
    if (!transfer)
        return 0;
    close_to_offer(transfer);
    return upload_choose_base(transfer->upload, offer, on_base_chosen)
               ? 0
               : error_set(err, 0, "an offer came for a file that was being sent");
}

static void assign_to_first(struct transfer *transfer)
{
    const struct want *want = TAILQ_FIRST(&transfer->wants);
    struct supplier *supplier = transfer->supplier = want->supplier;
    transfer->progress_at_last_look = uploads_progress(supplier->uploads);
    if (want->need.path.len)
        TAILQ_INSERT_HEAD(&supplier->unasked, transfer, in_supplier);
    else
        TAILQ_INSERT_TAIL(&supplier->unasked, transfer, in_supplier);
    ask_for_more(supplier);
}

static void ask_next_or_end(struct transfer *transfer)
{
    struct supplier *former = transfer->supplier;
    close_to_offer(transfer);
    if (transfer->upload)
        former->asked_bytes -= transfer->charge_bytes;
    else
        TAILQ_REMOVE(&former->unasked, transfer, in_supplier);
    upload_free(transfer->upload);
    transfer->upload = NULL;
    if (!TAILQ_EMPTY(&transfer->wants)) {
        assign_to_first(transfer);
    } else {
        HASH_DEL(former->transfers->by_key, transfer);
        watch_clear(&transfer->stall);
        free(transfer);
    }
    ask_for_more(former);
}

static void leave_transfer(struct want *want)
{
    TAILQ_REMOVE(&want->transfer->wants, want, in_transfer);
    want->transfer = NULL;
}

/* A failure is only that of the want that was asked. A callback may end other wants, or begin one
 * again, which then waits for the next upload. */
static void on_uploaded(void *context, int result, const struct error *err)
{
    struct transfer *transfer = context;
    /* Either side's base may be damaged, which only the whole file can tell from a change. */
    if (result == STORE_MISMATCH && transfer->is_delta) {
        transfer->has_delta_failed = true;
        ask_next_or_end(transfer);
        return;
    }
    size_t count = 0;
    struct want *want;
    TAILQ_FOREACH(want, &transfer->wants, in_transfer)
        count++;
    transfer->is_announcing = true;
    for (count = result == 0 ? count : 1; count && (want = TAILQ_FIRST(&transfer->wants));
         count--) {
        leave_transfer(want);
        want->done(want, result, err);
    }
    transfer->is_announcing = false;
    ask_next_or_end(transfer);
}

static void on_stall_check(void *context)
{
    struct transfer *transfer = context;
    struct want *other = TAILQ_FIRST(&transfer->wants);
    while (other && other->supplier == transfer->supplier)
        other = TAILQ_NEXT(other, in_transfer);
    if (!other)
        return;
    watch_after(&transfer->stall, STALL_MS);
    if (uploads_progress(transfer->supplier->uploads) != transfer->progress_at_last_look) {
        transfer->progress_at_last_look = uploads_progress(transfer->supplier->uploads);
        return;
    }
    TAILQ_REMOVE(&transfer->wants, other, in_transfer);
    TAILQ_INSERT_HEAD(&transfer->wants, other, in_transfer);
    ask_next_or_end(transfer);
}

void want_begin(struct want *want, struct supplier *supplier)
{
    struct transfers *transfers = supplier->transfers;
    struct transfer_key key = { want->object.digest, supplier->caller.workers };
    struct transfer *transfer;
    HASH_FIND(hh, transfers->by_key, &key, sizeof key, transfer);
    if (!transfer) {
        transfer = xalloc(sizeof *transfer);
        transfer->key = key;
        TAILQ_INIT(&transfer->wants);
        HASH_ADD(hh, transfers->by_key, key, sizeof key, transfer);
    }
    store_spare(transfers->store, &want->object.digest, true);
    want->supplier = supplier;
    want->transfer = transfer;
    TAILQ_INSERT_TAIL(&transfer->wants, want, in_transfer);
    if (!transfer->supplier) {
        assign_to_first(transfer);
    } else if (transfer->supplier != supplier && !transfer->stall.armed) {
        if (!transfer->stall.event)
            watch_init_timer(&transfer->stall, on_stall_check, transfer);
        transfer->progress_at_last_look = uploads_progress(transfer->supplier->uploads);
        watch_after(&transfer->stall, STALL_MS);
    }
}

void want_end(struct want *want)
{
    if (want->supplier)
        store_spare(want->supplier->transfers->store, &want->object.digest, false);
    want->supplier = NULL;
    struct transfer *transfer = want->transfer;
    if (!transfer)
        return;
    bool was_first = want == TAILQ_FIRST(&transfer->wants);
    leave_transfer(want);
    if (was_first && !transfer->is_announcing)
        ask_next_or_end(transfer);
}

struct supplier *supplier_new(struct transfers *transfers, const struct caller *caller)
{
    struct supplier *supplier = xalloc(sizeof *supplier);
    *supplier = (struct supplier){ transfers, *caller, uploads_new(transfers->store, caller) };
    TAILQ_INIT(&supplier->unasked);
    TAILQ_INIT(&supplier->open_to_offer);
    return supplier;
}

void supplier_free(struct supplier *supplier)
{
    uploads_free(supplier->uploads);
    *supplier->caller.held_bytes -= unpacker_memory_bytes(&supplier->unpacker);
    unpacker_clear(&supplier->unpacker);
    free(supplier);
}

int supplier_on_packed(struct supplier *supplier, const struct frame *frame, struct error *err)
{
    struct frame content;
    *supplier->caller.held_bytes -= unpacker_memory_bytes(&supplier->unpacker);
    int result = unpacker_unpack(&supplier->unpacker, frame, &content, err);
    *supplier->caller.held_bytes += unpacker_memory_bytes(&supplier->unpacker);
    return result < 0 ? -1 : flows_on_frame(supplier->caller.flows, &content, err);
}

struct transfers *transfers_new(struct store *store)
{
    struct transfers *transfers = xalloc(sizeof *transfers);
    transfers->store = store;
    return transfers;
}

void transfers_free(struct transfers *transfers)
{
    free(transfers);
}
