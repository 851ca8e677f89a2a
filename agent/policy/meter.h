/* Measures what users hold and reserve on a daemon, and has that entered in its ledger. A job costs
 * it a few sums; the ledger is saved on a thread, a minute later. */
#pragma once

#include "agent/policy/holds.h"
#include "agent/queue/queue.h"
#include "proto/message.h"

/* `queue` and `holds` must outlive it. */
struct meter *meter_new(const char *state_dir, struct queue *queue, const struct holds *holds);
/* Saves the ledger, so it is not for a running loop. This and the next three take NULL. */
void meter_free(struct meter *meter);

void meter_on_queue_changed(struct meter *meter);
void meter_on_holds_changed(struct meter *meter);
/* Counts what a granted ticket has held since it was last counted. */
void meter_count(struct meter *meter, struct ticket *ticket);

/* Calls `done` on the loop with the ledger's last `span_ms`, which lasts for that call. */
typedef void meter_reader(void *context, Rrun__Ledger *ledger);
void meter_read(struct meter *meter, uint64_t span_ms, meter_reader *done, void *context);
