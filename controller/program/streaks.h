/* Keeps launcher calls off a site, a device or a host, that fails every program.
 *
 * Such a site is always the first to be free, so it would get nearly all calls. No call can see
 * that by itself, so they keep each site's streak of failures in a file that they share. Unlike a
 * suite they run no witness and no retry: each failure stands, and only later calls go elsewhere.
 */
#pragma once

#include "controller/dispatch/dispatch.h"

/* The file lies in `folder`. */
struct streaks *streaks_new(const char *folder);
void streaks_free(struct streaks *streaks);
/* Whether a site at one of these addresses is being avoided. */
bool streaks_concern(struct streaks *streaks, const struct addresses *addresses);
/* Bans each site that is being avoided, if the call can use another of its kind. */
void streaks_steer(struct streaks *streaks, struct dispatch *dispatch);

enum streak_event {
    STREAK_UNCHANGED,
    STREAK_PASS,
    STREAK_FAILURE,
    STREAK_TIMEOUT,
    STREAK_NOT_STARTED /* it counts against every device of the runner */
};

/* What an end says about its site. */
enum streak_event streak_event_of(const struct outcome *outcome);
/* Records how `command` did at the site. Gives a line for people if calls avoid the site from now
 * on, or else NULL. It may wait for a lock, so it is not for a running loop. */
char *streaks_record(struct streaks *streaks, struct dispatch *dispatch, const struct site *site,
                     const char *command, enum streak_event event);
