/* Frames over a transport, and the pings that notice a silent peer.
 *
 * Frames leave in the order in which they were queued. Bulk data is queued only while
 * link_has_room(), so a signal or a ping never waits behind much of it. */
#pragma once

#include "proto/message.h"
#include "proto/transport.h"

#include <sys/queue.h>

#define LINK_BANNER "\nrrun-agent speaks\n"

enum {
    FRAME_HEADER_BYTES = 12,
    FRAME_MESSAGE_MAX_BYTES = 8 * 1024 * 1024,
    FRAME_DATA_MAX_BYTES = 64 * 1024,
    FRAME_FIRST_STREAM = 128,
    LINK_DEFAULT_SILENCE_MS = 20000,
};

struct frame {
    uint8_t type;
    uint32_t session, id;
    const void *payload;
    size_t size;
};

struct link_handlers {
    /* An error closes the link, and is told to the peer. */
    int (*on_frame)(void *context, const struct frame *frame, struct error *err);
    void (*on_room)(void *context);
    /* The last call. The owner frees the link, in it or later. err->code is EPIPE for a peer that
     * simply hung up, and ETIMEDOUT for a silent one. */
    void (*on_closed)(void *context, const struct error *err);
};

/* The memory that several links may take together, for frames that have partly arrived or have yet
 * to leave. Past it, the link that takes most is closed. All but `most_bytes` starts out zeroed. */
struct link_budget {
    size_t most_bytes, bytes;
    LIST_HEAD(, link) links;
};

enum link_side {
    LINK_AGENT,
    LINK_CONTROLLER
};

/* Takes the transport. No handler is ever called from within a link_ function. */
struct link *link_new(struct transport *transport, enum link_side side,
                      const struct link_handlers *handlers, void *context);
/* Writes what it can of the queue first. May be called from a handler. */
void link_free(struct link *link);

/* At most once. The budget must outlive the link. */
void link_set_budget(struct link *link, struct link_budget *budget);
/* Pings a quiet peer, and closes the link after this long a silence. 0 waits for ever. */
void link_set_silence(struct link *link, uint64_t silence_ms);
/* Stops and resumes reading, for an owner that has nowhere to put the frames. */
void link_pause(struct link *link, bool paused);

/* `message` is any of the protocol's top-level messages. */
void link_send(struct link *link, uint32_t session, uint32_t id, void *message);
void link_send_frame(struct link *link, const struct frame *frame);
/* Writes what is queued now, as far as it goes, and not after the rest of the loop's turn. */
void link_hurry(struct link *link);
/* Lets the frame that was just queued wait a few milliseconds for others, since each write wakes
 * the peer. It is for news on which the peer need not act at once. */
void link_let_linger(struct link *link);
bool link_has_room(const struct link *link);

/* Room for one frame of bulk data. link_commit() queues the first frame->size bytes of it. */
void *link_reserve(struct link *link);
void link_commit(struct link *link, const struct frame *frame);

void *frame_unpack(const struct frame *frame, struct arena *arena, struct error *err);
