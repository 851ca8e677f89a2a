/* What the lab's commands write: text for people on stdout, and events to --json. */
#pragma once

#include "controller/results/answer.h"
#include "proto/message.h"

/* Takes the event. */
void output_event(struct answer *output, json_t *event);
void output_text(struct answer *output, const struct buffer *text);

/* As event_string(), for what a peer has sent. */
json_t *event_bytes(ProtobufCBinaryData bytes);
json_t *event_list(const ProtobufCBinaryData *list, size_t count);
