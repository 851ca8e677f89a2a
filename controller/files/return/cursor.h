/* The one folder that is being worked in. It is reached without following a link, and stays open,
 * since the next file is mostly in the same one. Failures give -1 and set errno. */
#pragma once

#include "controller/files/find/workspace.h"

struct cursor {
    const char *top; /* what paths are below; made when it is first needed */
    int top_fd, fd;
    char *path;
    bool has_turn;
};

struct cursor cursor_below(const char *top);
/* These give a descriptor that lasts until another folder is entered. */
int cursor_enter(struct cursor *cursor, const char *folder);
/* Enters the folder, or else the nearest one above it that is there. */
int cursor_enter_nearest(struct cursor *cursor, const char *folder);
/* Waits until no other call of rrun is changing the folder, and keeps them out until it is left. */
int cursor_take_turn(struct cursor *cursor, const struct workspace *workspace);
/* Makes the folder's names survive a power cut. */
int cursor_sync(const struct cursor *cursor);
/* It can be used again afterwards. */
void cursor_leave(struct cursor *cursor);
