/* The layers of a recorded job that runs again: its own, or others that the call names. */
#pragma once

#include "controller/debug/records/replay.h"

/* Gives the job's files, and sets its layers in `start`. A layer that the call names, by `vary` if
 * it has several, takes the place of the recorded one. Otherwise the recorded files stay, and the
 * rest of their layer is served if this machine still has it. `spool` is as for inputs_from_tree().
 * The planner, the tree and the arena must outlive the inputs. Not for a running loop. */
struct inputs *replay_files(struct planner *planner, const char *const *vary, Rrun__Start *start,
                            const Rrun__Tree *recorded, const char *spool, struct arena *arena);
/* The same with no variation. Unless the call overrides, the recorded layers stay. */
struct inputs *replay_files_in_scope(enum replay_scope scope, struct planner *planner,
                                     Rrun__Start *start, const Rrun__Tree *recorded,
                                     const char *spool, struct arena *arena);
/* Gives a job the system or the driver of another record. */
void replay_take_layer(Rrun__Start *start, Rrun__Tree *tree, Rrun__Layer__Kind kind,
                       const Rrun__Record *from, struct arena *arena);
