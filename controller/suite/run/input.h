/* A job's stdin, for bytes that the controller comes up with while the job runs. */
#pragma once

#include "proto/flow.h"

struct fed_input *fed_input_new(void) NEVER_NULL;
/* For the job's task_streams. */
struct flow_end fed_input_source(struct fed_input *input);
void fed_input_add(struct fed_input *input, const void *data, size_t size);
/* The input ends after what was added. */
void fed_input_end(struct fed_input *input);
/* Takes NULL. */
void fed_input_free(struct fed_input *input);
