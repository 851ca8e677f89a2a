/* Without mounts: leads a call to where its files really lie. */
#pragma once

#include "sandbox/paths/answer.h"
#include "sandbox/paths/request.h"

/* The request's places are found, and ready for the call. */
enum served lead_call(struct answerer *answerer, const struct path_request *request);
enum served lead_exec(struct answerer *answerer, const struct path_request *request);
