/* One job's use of its inputs: its tree on the runner, what it wrote, and what is learnt from how
 * it went. */
#pragma once

#include "controller/files/serve/supplier.h"

/* For inputs that were found. Sends their tree unless the runner has it, and fills in start->tree
 * and start->files. The caller then sends the Start. */
struct delivery *delivery_new(struct supplier *supplier, struct inputs *inputs, uint32_t job_id,
                              Rrun__Start *start);
/* The job runs. What it writes goes to `folder`, which is made only if it is needed, or with NULL
 * to its place among the caller's files. */
void delivery_on_running(struct delivery *delivery, const char *folder);
/* A further guess at what a job missed. */
struct delivery_guess {
    /* Called on a worker if the job failed. `output` is the end of what it printed. */
    void (*run)(void *context, const struct mentions *mentions, const struct tree *tree,
                const struct buffer *output, struct strings *notes);
    void (*release)(void *context); /* when the delivery is freed */
    void *context;
};
void delivery_set_guess(struct delivery *delivery, struct delivery_guess guess);
/* The job's Exit has come, or with NULL none will. From now on the delivery needs neither its
 * supplier, its link nor the Exit. Gives true if it has ended. Otherwise written files are still
 * being put in place, and `on_ended` follows on the loop unless the delivery is freed first. */
bool delivery_end(struct delivery *delivery, const Rrun__Exit *exit, loop_callback *on_ended,
                  void *context);
/* Once it has ended: why the Exit must not be trusted, or NULL. Written files could not be put in
 * place, or a file could not be served. */
const char *delivery_fault(const struct delivery *delivery);
/* Once it has ended: lines for the user. */
const struct strings *delivery_notes(const struct delivery *delivery);
/* Once it has ended: whether written files may have changed the caller's own. The job must then not
 * run again. */
bool delivery_has_applied(const struct delivery *delivery);
/* Allowed at any time. Takes NULL. */
void delivery_free(struct delivery *delivery);
