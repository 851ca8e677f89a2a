/* Tells which kind a source on the command line is, and has that kind's reader add its tests. */
#pragma once

#include "controller/sources/catalog.h"

int source_read(struct catalog *catalog, const char *source, struct error *err);
