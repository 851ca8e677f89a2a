/* Serves /metrics over plain HTTP, in Prometheus's text format. */
#pragma once

#include "agent/server/connection.h"
#include "agent/server/listener.h"

/* Gives NULL on failure. */
struct listener *metrics_listen(struct connections *connections, struct error *err);
