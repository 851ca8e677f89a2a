/* Streams of bulk data on a link. A sender may be ahead of its receiver by FLOW_WINDOW_BYTES at
 * most, so a slow reader holds up only its own stream and costs bounded memory. */
#pragma once

#include "proto/link.h"

#include <sys/queue.h>

enum {
    FLOW_WINDOW_BYTES = 2 * 1024 * 1024
};

struct flow_key {
    uint32_t session, id, type;
};

/* All the streams of one link. */
struct flows {
    struct link *link;
    struct sender *senders;
    struct receiver *receivers;
    struct tap *taps;
    TAILQ_HEAD(, sender) ready;
};

void flows_init(struct flows *flows, struct link *link);
bool flows_want(const struct frame *frame);
/* For a frame that flows_want(). The sender of a stream that nobody reads is told to stop. */
int flows_on_frame(struct flows *flows, const struct frame *frame, struct error *err);
void flows_on_room(struct flows *flows);

/* `read` and `write` work as the system calls do. After EAGAIN they are called again once `fd` is
 * ready; with no descriptor (-1), once the owner wakes the stream. Without the callback, `fd`
 * itself is used.
 *
 * `done` is the last call, and the owner frees the stream, in it or later. `error` is 0 at the
 * stream's end, EPIPE if the receiver gave up, or what `read` or `write` failed with. */
struct flow_end {
    int fd;
    ssize_t (*read)(void *context, void *data, size_t size);
    ssize_t (*write)(void *context, const void *data, size_t size);
    void (*done)(void *context, int error);
    void *context;
    struct packer *packer; /* for a CONTENT sender whose peer unpacks, or NULL */
};

struct sender *sender_new(struct flows *flows, struct flow_key key, const struct flow_end *source);
/* The source has more. It is read later, never from within this function. */
void sender_wake(struct sender *sender);
/* Ends the stream once the source has nothing more at hand, even if somebody keeps it open. */
void sender_drain(struct sender *sender);
void sender_free(struct sender *sender);

struct receiver *receiver_new(struct flows *flows, struct flow_key key,
                              const struct flow_end *sink);
/* The sink has room again. What waits is written at once, so this may call `write` and `done`. */
void receiver_wake(struct receiver *receiver);
/* Nothing more will arrive, and the link may go away. Gives true if all is written already;
 * otherwise `done` follows. */
bool receiver_finish(struct receiver *receiver);
void receiver_free(struct receiver *receiver);

/* Sees the bytes of somebody else's stream as they arrive. */
typedef void tap_callback(void *context, const void *data, size_t size);
struct tap *tap_new(struct flows *flows, struct flow_key key, tap_callback *see, void *context);
void tap_free(struct tap *tap);
