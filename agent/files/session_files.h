/* What the trees and jobs of one session share. For this folder only. */
#pragma once

#include "agent/session.h"
#include "base/loader.h"
#include "proto/packing.h"

struct session_files {
    struct loader loader; /* of the runner's own libraries */
    TAILQ_HEAD(, mirror) mirrors;
    struct wait *questions; /* by the id of their Lookup */
    uint32_t last_question_id;
    struct unpacker unpacker;
};

struct session_files *session_files_of(struct session *session);
