#include "proto/endpoint.h"

#include "base/units.h"

#include <string.h>

int endpoint_parse(const char *text, struct endpoint *ret, struct error *err)
{
    *ret = (struct endpoint){ .port = -1 };
    const char *host = text, *rest;
    size_t size;
    if (text[0] == '[') {
        size = strcspn(++host, "]");
        if (!host[size])
            return error_set(err, 0, "'%s' lacks its closing ]", text);
        rest = host + size + 1;
    } else {
        bool bare_ipv6 = strchr(text, ':') != strrchr(text, ':');
        size = bare_ipv6 ? strlen(text) : strcspn(text, ":");
        rest = host + size;
    }
    if (!size || size >= sizeof ret->host || host[0] == '-' || strcspn(host, " \t\n/@") < size ||
        (*rest && *rest != ':'))
        return error_set(err, 0, "'%s' is not HOST or HOST:PORT", text);
    memcpy(ret->host, host, size);
    int64_t port = -1;
    if (*rest && units_parse_integer(rest + 1, 0, 65535, &port, err) < 0)
        return error_context(err, "bad port in '%s'", text);
    ret->port = (int)port;
    return 0;
}
