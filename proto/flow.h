/* Streams of bulk data on a link. A sender may be ahead of its receiver by FLOW_WINDOW_BYTES at
 * most, so a slow reader holds up only its own stream and costs bounded memory. */
#pragma once

#include "base/loop.h"
#include "proto/link.h"

#include <sys/queue.h>

enum {
    FLOW_WINDOW_BYTES = 2 * 1024 * 1024,
    /* Without this bound, a test that prints for ever would outlast any timeout on a slow link. */
    FLOW_HELD_MAX_BYTES = 512 * 1024 * 1024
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
    uint64_t packing_us; /* since the senders last paused */
    struct watch resume; /* armed while they do */
};

void flows_init(struct flows *flows, struct link *link);
bool flows_want(const struct frame *frame);
/* For a frame that flows_want(). The sender of a stream that nobody reads is told to stop. */
int flows_on_frame(struct flows *flows, const struct frame *frame, struct error *err);
void flows_on_room(struct flows *flows);

/* Says that a sink keeps only a stream's two ends, and the lines that hold `needed_text`, which may
 * be NULL. A sender that reads ahead may then leave bytes out, and `on_gap` says how many, in their
 * place. The sink must never give EAGAIN. Zeroed, it keeps everything. */
struct flow_excerpt {
    uint64_t head_bytes, tail_bytes;
    const char *needed_text;
    void (*on_gap)(void *context, uint64_t size_bytes);
    void *context;
};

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
    struct packer *packer;       /* for a CONTENT sender whose peer unpacks, or NULL */
    struct flow_excerpt excerpt; /* for a sink */
    bool is_unhurried;           /* for a source whose small frames may linger */
};

struct sender *sender_new(struct flows *flows, struct flow_key key, const struct flow_end *source);
/* For a plain descriptor that a test writes to: reads on while the link is behind, as far as
 * proto/readahead.h has room. `on_held` comes whenever sender_is_held() has changed. */
void sender_read_ahead(struct sender *sender, void (*on_held)(void *context), void *context);
/* Whether the writer has to wait for the link or for the peer. It is not so if the peer itself
 * waits for a slow reader, nor once FLOW_HELD_MAX_BYTES have been sent. Takes NULL. */
bool sender_is_held(const struct sender *sender);
/* Whether the writer has had to wait past that bound. Takes NULL. */
bool sender_has_flooded(const struct sender *sender);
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
