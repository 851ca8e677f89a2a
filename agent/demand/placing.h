/* The real folder of a view without FUSE, and the disk work of putting a mirror's nodes into it. */
#pragma once

#include "agent/cache/cache.h"
#include "agent/demand/mirror.h"
#include "base/work.h"

enum placed {
    PLACED_NOT,
    PLACED_NAME, /* a file may be a hole still */
    PLACED_CONTENT
};

struct view_folder *placing_open(struct cache *cache, struct error *err);
/* Work that is under way ends unreported. Takes NULL. */
void placing_close(struct view_folder *folder);
/* Its name in trees/. */
const char *placing_name(const struct view_folder *folder);

bool placing_has(const struct view_folder *folder, const struct node *node, enum placed wanted);
bool placing_is_busy(const struct view_folder *folder);
/* The nodes are of one folder, which is placed. For their content, their objects must be pinned.
 * `done` gets NULL if all went well. */
void placing_begin(struct view_folder *folder, struct node *const *nodes, size_t count,
                   enum placed wanted, struct workers *workers,
                   void (*done)(void *context, const struct error *err), void *context);
/* Whether a file that has its content still is as it was placed. If not, the folder is spoilt. For
 * the loop, or for the one thread that concludes its job. */
bool placing_is_intact(struct view_folder *folder, const Rrun__Entry *entry);
bool placing_is_spoilt(const struct view_folder *folder);
