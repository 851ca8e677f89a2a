/* HOST[:PORT] as people write it, with brackets around an IPv6 address. */
#pragma once

#include "base/error.h"

struct endpoint {
    char host[256];
    int port; /* -1 if none was given */
};

int endpoint_parse(const char *text, struct endpoint *ret, struct error *err);
