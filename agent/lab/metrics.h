/* Serves /metrics over plain HTTP, in Prometheus's text format. */
#pragma once

#include "agent/access/listener.h"

struct agent;

/* Gives NULL on failure. */
struct listener *metrics_listen(struct agent *agent, struct error *err);
