/* Frees the scratch space of tests that have ended. That can take seconds, so threads do it. */
#pragma once

struct cleaner *cleaner_new(void);
/* Waits for what is still to be freed. Not for a running loop. */
void cleaner_free(struct cleaner *cleaner);

/* Closes `written_fd`, which may be -1, and removes `folder`. Without a folder the scratch space is
 * a tmpfs, which the kernel frees within the last close(). */
void cleaner_discard(struct cleaner *cleaner, const char *folder, int written_fd);

/* Closes what may be the last descriptor of a large file with no name. */
void cleaner_close(struct cleaner *cleaner, int fd);

/* Gives -1 if a test can make its scratch folder at `path` now. If that disk is nearly full while
 * folders wait to be removed, gives a pipe that ends once they are gone. The caller closes it. */
int cleaner_open_room_gate(struct cleaner *cleaner, const char *path);
