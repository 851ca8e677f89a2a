/* Takes what a test wrote, and once all of it is here has it applied (transaction.h). No path in
 * the stream is trusted: nothing outside the tree's scopes is touched, no link is followed, and no
 * folder is emptied but name by name. */
#pragma once

#include "controller/files/find/tree.h"

/* Files go to their absolute paths below `folder`, or with NULL among the caller's own. */
struct written *written_new(const struct tree *tree, const char *folder);
/* Takes only the files and links that --collect matches, and puts them among the caller's own. */
struct written *written_new_collector(const struct tree *tree);
/* Takes the next bytes of a WRITTEN stream. Gives false if the stream makes no sense. */
bool written_add(struct written *written, const void *data, size_t size);
/* Nothing changes before this, nor at all unless the whole stream could be stored. Fails if
 * anything could not be put in place. `placed` gets the files and links that were put among the
 * caller's. */
int written_finish(struct written *written, bool is_whole, struct strings *notes,
                   struct strings *placed, struct error *err);
void written_free(struct written *written);
