/* The system-call filters.
 *
 * A spawner loads the long allow-list once, and every test inherits it: a call that is not on it
 * gets ENOSYS. Each init adds a short filter of deliberate denials, which get EPERM and are named.
 * Loading only the short one for each test is what keeps a start cheap. */
#pragma once

#include "base/error.h"

#include <linux/filter.h>

int filter_load_allow_list(struct error *err);
int filter_compile_denials(struct sock_fprog *ret, struct error *err);
/* Gives the descriptor on which denied calls arrive. */
int filter_load_denials(const struct sock_fprog *program, struct error *err);
/* Refuses one waiting call. Gives its name, or NULL if the caller has died meanwhile. */
char *filter_refuse_next(int listener_fd);
