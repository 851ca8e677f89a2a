/* Where the lab's commands write: text for people on stdout, and JSON Lines to --json. */
#pragma once

#include "controller/call.h"
#include "proto/message.h"

#include <jansson.h>

struct output {
    const char *json_path;
    int json_fd;     /* -1 without --json */
    bool wants_text; /* not if the JSON goes to stdout */
    int failure;     /* the errno of the first write that failed */
};

int output_open(struct output *output, const struct call *call, struct error *err);
/* Gives `status`, or COMMAND_FAILED if something could not be written. */
int output_close(struct output *output, int status, struct error *err);
/* Takes the event. */
void output_event(struct output *output, json_t *event);
void output_text(struct output *output, const struct buffer *text);

/* Whatever bytes a peer has sent, these are valid. Nothing, or an empty text, is null. */
json_t *event_text(const char *text);
json_t *event_bytes(ProtobufCBinaryData bytes);
json_t *event_list(const ProtobufCBinaryData *list, size_t count);

struct table {
    ARRAY(struct strings) rows;
};

/* `cells` ends with NULL. */
void table_add(struct table *table, const char *const *cells);
#define table_row(table, ...) table_add(table, (const char *[]){ __VA_ARGS__, NULL })
/* Lines the columns up, with control characters escaped, and empties the table. */
void table_finish(struct table *table, struct buffer *out);
