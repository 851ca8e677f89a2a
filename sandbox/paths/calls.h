/* The system calls that take a path or change a file's attributes, and what their arguments are. */
#pragma once

#include "sandbox/filter.h"

enum path_action {
    PATH_LOOK, /* reads attributes */
    PATH_READ_LINK,
    PATH_OPEN,
    PATH_ALTER, /* changes attributes, or the size */
    PATH_MAKE,
    PATH_REMOVE,
    PATH_RENAME,
    PATH_LINK,
    PATH_ENTER,
    PATH_TELL_FOLDER,
    PATH_EXECUTE,
    PATH_WATCH,
    PATH_BIND,
    PATH_CONNECT
};

struct path_call {
    const char *name;
    enum path_action action;
    /* A letter for each argument:
     *   p  a path                 d  the folder in which the next path starts
     *   f  an open file           a  a socket's address, before its size
     *   F  AT_ flags              x  open()'s flags, before its mode
     *   h  a struct open_how      w  inotify's mask
     *   s  a string               -  a number
     *   i  `size` bytes to read   I  bytes to read, before their count
     *   o  `size` bytes to write  O  room to write to, before its size */
    const char *shape;
    size_t size;
    /* If it takes an open file, or follows no last link: the like call that follows a path. */
    const char *following;
};

/* Adds to `code` the start of a filter, which holds them all. */
void path_calls_hold(struct buffer *code);
/* After path_calls_hold(). NULL for any other call. */
const struct path_call *path_call_find(int number);
int path_call_following(const struct path_call *kind, int number);
/* The place of the first argument with that letter, or -1. */
int path_call_argument(const struct path_call *kind, char letter);
