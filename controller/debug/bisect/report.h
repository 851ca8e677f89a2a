/* What a bisection found, for people and as an event. `names` has each version as it was given. */
#pragma once

#include "controller/debug/bisect/bisect.h"

void bisection_render(const struct bisection *found, const struct strings *names,
                      struct buffer *out);
/* The fields of the `bisect` event. */
struct json_t *bisection_fields(const struct bisection *found, const struct strings *names);
