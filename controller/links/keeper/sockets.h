/* The folder of the user's keepers, with one socket for each. A socket is made or removed only
 * under a lock on the folder. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

int sockets_open_folder(const char *home, struct error *err);
/* These give a descriptor, or -1 with errno set. */
int sockets_connect(int folder_fd, const char *name);
int sockets_listen(int folder_fd, const char *name);
/* The process at the other end, or -1 if that is another user's. */
pid_t sockets_peer(int socket_fd);
/* The name that a listening socket was made under. */
char *sockets_name(int listen_fd) NEVER_NULL;
/* Gives -1 if somebody holds on to the lock, as a stopped process would. */
int sockets_lock(int folder_fd);
void sockets_unlock(int folder_fd);
