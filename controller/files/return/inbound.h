/* Takes a WRITTEN stream apart, into entries and the bytes of files. */
#pragma once

#include "proto/message.h"

/* The owner sets the fields up to `context`, and zeroes the rest. */
struct inbound {
    /* The entry has a clean path and a known kind, and stays valid until the next one. */
    void (*on_entry)(void *context, const Rrun__Entry *entry);
    void (*on_content)(void *context, const void *data, size_t size, bool is_last);
    void *context;
    struct buffer header;
    struct arena arena;
    uint64_t left_bytes;
};

/* Gives false if the stream makes no sense. */
bool inbound_add(struct inbound *inbound, const void *data, size_t size);
bool inbound_is_between_entries(const struct inbound *inbound);
void inbound_clear(struct inbound *inbound);
