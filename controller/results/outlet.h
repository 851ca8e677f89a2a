/* A file or stream that output goes to. While a pipe's reader lags, as `less` does, output waits in
 * memory, so that the event loop goes on answering the hosts. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/loop.h"

/* A zeroed outlet is closed, and drops what it is given. */
struct outlet {
    char *name; /* for errors */
    int fd;
    bool is_standard, is_file, is_new, is_stale;
    int error; /* the errno value of the first write that failed */
    struct buffer waiting;
    struct watch writable;
    struct watch *on_room; /* a timer that is run when the outlet is no longer full; may be NULL */
};

void outlet_open_standard(struct outlet *outlet, int fd);
/* "-" is stdout. What the file holds stays until outlet_begin(), and for good with `append`. */
int outlet_open(struct outlet *outlet, const char *path, bool append, struct error *err);
bool outlet_is_stdout(const struct outlet *outlet);
bool outlet_is_file(const struct outlet *outlet, const char *path);
bool outlet_same_place(const struct outlet *a, const struct outlet *b);
/* Whether `fd` leads to the same pipe or terminal. */
bool outlet_shares_stream(const struct outlet *outlet, int fd);
void outlet_begin(struct outlet *outlet);

/* Takes all that `text` holds, and leaves it empty. It waits for the reader only off the loop, and
 * only if the outlet is full. */
void outlet_take(struct outlet *outlet, struct buffer *text);
/* Whether so much waits that its writer should stop making more. */
bool outlet_is_full(const struct outlet *outlet);
/* Waits until all is written. Not for a running loop. */
void outlet_flush(struct outlet *outlet);
/* Fails if anything was lost. A file that was made but never begun is removed. */
int outlet_close(struct outlet *outlet, struct error *err);
