/* One attempt at one test: files, then a share, then the sandbox, then its output, then Exit. */
#pragma once

#include "agent/session.h"

int job_on_start(struct session *session, const struct frame *frame, struct error *err);
int job_on_signal(struct session *session, const struct frame *frame, struct error *err);
int job_on_resize(struct session *session, const struct frame *frame, struct error *err);
int job_on_cancel(struct session *session, const struct frame *frame, struct error *err);

/* The tree is ready, or has failed. */
void jobs_on_tree_settled(struct session *session, const struct tree *tree);
/* Kills the session's jobs. Each keeps its share until its processes are gone. */
void jobs_abandon(struct session *session);
