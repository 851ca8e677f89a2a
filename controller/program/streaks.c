#include "controller/program/streaks.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "base/units.h"
#include "proto/ending.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#define FILE_NAME "streaks-1" /* the number is the version of struct streak */

enum {
    STREAK_LENGTH = 5,
    TIMEOUT_WEIGHT = 2, /* a timeout is too dear to wait for many of */
    AVOIDED_FOR_MS = 5 * 60 * 1000,
    REMEMBERED_FOR_MS = 60 * 60 * 1000,
    STREAKS_MAX = 1024,
    LOCK_TRIES = 200,
    LOCK_RETRY_MS = 1
};

/* The file is an array of these. Names are kept as hashes. */
struct streak {
    uint64_t address, device, kind;
    uint64_t last_ms;                         /* of the last failure, by clock_wall_ms() */
    uint64_t length, commands[STREAK_LENGTH]; /* the last to fail come first */
};

struct streaks {
    char *folder, *path;
    ARRAY(struct streak) list;
    bool has_banned; /* a site, for this call */
    bool has_several_runners;
};

static uint64_t hash_of(const char *text)
{
    uint64_t hash = 0;
    if (text)
        memcpy(&hash, digest_of(text, strlen(text)).bytes, sizeof hash);
    return hash;
}

/* A time in the future, after the clock was set back, is as old as can be. */
static uint64_t age_ms(const struct streak *streak)
{
    return clock_wall_ms() - streak->last_ms;
}

static bool is_avoided(const struct streak *streak)
{
    return streak && streak->length == STREAK_LENGTH && age_ms(streak) < AVOIDED_FOR_MS;
}

/* Readers take no lock: what a write in progress can garble only sends one call elsewhere. */
static void load(struct streaks *streaks)
{
    auto_buffer struct buffer bytes = { 0 };
    struct streak streak;
    (void)file_read(AT_FDCWD, streaks->path, STREAKS_MAX * sizeof streak, &bytes);
    streaks->list.count = 0;
    for (size_t at = 0; at + sizeof streak <= bytes.size; at += sizeof streak) {
        memcpy(&streak, bytes.data + at, sizeof streak);
        if (streak.length && streak.length <= STREAK_LENGTH && age_ms(&streak) < REMEMBERED_FOR_MS)
            array_push(&streaks->list, streak);
    }
}

/* A new driver makes another kind, and so ends a streak. */
static struct streak *find(const struct streaks *streaks, const struct site *site)
{
    uint64_t address = hash_of(site->address), device = hash_of(site->device);
    array_each(streak, &streaks->list)
        if (streak->address == address && streak->device == device &&
            streak->kind == hash_of(site->kind))
            return streak;
    return NULL;
}

/* Only a site of the same kind will do, or failures that are real on one kind would be hidden. */
static bool has_stand_in(const struct streaks *streaks, const struct site_list *choices,
                         const struct site *site)
{
    array_each(other, choices)
        if (string_is((*other)->kind, site->kind) && !is_avoided(find(streaks, *other)))
            return true;
    return false;
}

struct streaks *streaks_new(const char *folder)
{
    struct streaks *streaks = xalloc(sizeof *streaks);
    *streaks = (struct streaks){ xstrdup(folder), path_join(folder, FILE_NAME) };
    return streaks;
}

void streaks_free(struct streaks *streaks)
{
    if (!streaks)
        return;
    free(streaks->folder);
    free(streaks->path);
    free(streaks->list.items);
    free(streaks);
}

bool streaks_concern(struct streaks *streaks, const struct addresses *addresses)
{
    load(streaks);
    array_each(streak, &streaks->list)
        array_each(address, &addresses->list)
            if (is_avoided(streak) && streak->address == hash_of(address->text))
                return true;
    return false;
}

void streaks_steer(struct streaks *streaks, struct dispatch *dispatch)
{
    struct site_list choices = { 0 };
    dispatch_list_choices(dispatch, NULL, &choices);
    if (choices.count > 1)
        load(streaks);
    array_each(site, &choices) {
        if (!is_avoided(find(streaks, *site)) || !has_stand_in(streaks, &choices, *site))
            continue;
        dispatch_ban(dispatch, *site, "it is avoided, since its last programs all failed");
        streaks->has_banned = true;
    }
    free(choices.items);
}

enum streak_event streak_event_of(const struct outcome *outcome)
{
    if (outcome->kind == OUTCOME_NOT_FOUND || outcome->kind == OUTCOME_NOT_EXECUTABLE)
        return outcome->site ? STREAK_NOT_STARTED : STREAK_UNCHANGED;
    if (outcome->kind != OUTCOME_RAN || strchr(outcome->devices, ','))
        return STREAK_UNCHANGED;
    struct ending ending = ending_of(outcome->exit);
    /* A sick GPU can make tests skip themselves, and these signals are the caller's doing. */
    if (ending.kind == ENDING_SKIPPED ||
        (ending.kind == ENDING_CRASHED && (ending.signal == SIGPIPE || ending.signal == SIGINT ||
                                           ending.signal == SIGTERM || ending.signal == SIGHUP)))
        return STREAK_UNCHANGED;
    return ending.kind == ENDING_PASSED      ? STREAK_PASS
           : ending.kind == ENDING_TIMED_OUT ? STREAK_TIMEOUT
                                             : STREAK_FAILURE;
}

/* A command that fails at two sites of a kind says nothing about either, unless both are one
 * runner's, which may be sick as a whole. Gives whether it had failed at another. */
static bool excuse_elsewhere(struct streaks *streaks, const struct streak *own, uint64_t command)
{
    bool had_failed = false;
    array_each(streak, &streaks->list) {
        if (streak == own || streak->kind != own->kind ||
            (streaks->has_several_runners && streak->address == own->address))
            continue;
        size_t kept = 0;
        for (size_t i = 0; i < streak->length; i++)
            if (streak->commands[i] != command)
                streak->commands[kept++] = streak->commands[i];
        had_failed |= kept < streak->length;
        streak->length = kept;
    }
    return had_failed;
}

/* Gives whether the site is avoided from now on, and was not before. */
static bool add_failure(struct streaks *streaks, const struct site *site, uint64_t command,
                        unsigned weight)
{
    struct streak *streak = find(streaks, site);
    if (!streak) {
        array_push(&streaks->list, (struct streak){ hash_of(site->address), hash_of(site->device),
                                                    hash_of(site->kind) });
        streak = &streaks->list.items[streaks->list.count - 1];
    }
    bool was_avoided = is_avoided(streak);
    if (excuse_elsewhere(streaks, streak, command))
        return false;
    for (; weight; weight--) {
        memmove(streak->commands + 1, streak->commands, sizeof streak->commands - sizeof command);
        streak->commands[0] = command;
        streak->length = SMALLER(streak->length + 1, STREAK_LENGTH);
    }
    streak->last_ms = clock_wall_ms();
    return !was_avoided && is_avoided(streak);
}

/* For when the last site of a kind has failed as the others did: then the programs are at fault,
 * as after a broken build, and the pool must be whole again once they are mended. */
static void acquit_kind(struct streaks *streaks, uint64_t kind)
{
    array_each(streak, &streaks->list)
        if (streak->kind == kind)
            streak->length = 0;
}

static bool any_is_silent(const struct dispatch *dispatch)
{
    for (size_t i = 0; i < dispatch_host_count(dispatch); i++)
        if (!dispatch_host(dispatch, i).site_count && !dispatch_host(dispatch, i).trouble)
            return true;
    return false;
}

/* Gives -1 if the folder is read-only, or if a stopped process holds the lock. */
static int open_locked(const struct streaks *streaks)
{
    (void)folder_make(AT_FDCWD, streaks->folder, 0700);
    auto_close int fd = open(streaks->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    for (int i = 0; fd >= 0 && i < LOCK_TRIES; i++) {
        if (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
            return fd_take(&fd);
        (void)poll(NULL, 0, LOCK_RETRY_MS);
    }
    return -1;
}

static int store(const struct streaks *streaks, int fd)
{
    size_t size = SMALLER(streaks->list.count, STREAKS_MAX) * sizeof(struct streak);
    return fd_write_all(fd, streaks->list.items, size) < 0 ? -1 : ftruncate(fd, (off_t)size);
}

static char *describe_avoidance(const struct site *site)
{
    return xformat("the last programs on %s%s%s all failed, so calls avoid it for %s; if it is at "
                   "fault, run those again, and see 'rrun doctor'",
                   site->host, site->device ? ", " : "", site->device ? site->device : "",
                   units_show_time(AVOIDED_FOR_MS).text);
}

/* Gives a site that is avoided from now on, or NULL. */
static const struct site *blame(struct streaks *streaks, const struct dispatch *dispatch,
                                const struct site_list *choices, const struct site *site,
                                uint64_t command, enum streak_event event)
{
    const struct site *avoided = NULL;
    array_each(choice, choices) {
        bool is_blamed =
            string_is((*choice)->address, site->address) &&
            (event == STREAK_NOT_STARTED || hash_of((*choice)->device) == hash_of(site->device));
        if (!is_blamed ||
            !add_failure(streaks, *choice, command, event == STREAK_TIMEOUT ? TIMEOUT_WEIGHT : 1))
            continue;
        if (any_is_silent(dispatch) || has_stand_in(streaks, choices, *choice))
            avoided = *choice;
        else
            acquit_kind(streaks, hash_of((*choice)->kind));
    }
    return avoided;
}

static void end_streak(struct streaks *streaks, const struct site *site)
{
    load(streaks);
    auto_close int fd = find(streaks, site) ? open_locked(streaks) : -1;
    if (fd < 0)
        return;
    load(streaks);
    if (find(streaks, site))
        find(streaks, site)->length = 0;
    (void)store(streaks, fd);
}

char *streaks_record(struct streaks *streaks, struct dispatch *dispatch, const struct site *site,
                     const char *command, enum streak_event event)
{
    if (event == STREAK_PASS)
        end_streak(streaks, site);
    if (event == STREAK_PASS || event == STREAK_UNCHANGED)
        return NULL;
    struct site_list choices = { 0 };
    dispatch_list_choices(dispatch, NULL, &choices);
    streaks->has_several_runners = dispatch_host_count(dispatch) > 1;
    /* A call that had no choice may well be somebody's look into a failure there. */
    bool had_choice = choices.count > 1 || streaks->has_several_runners || streaks->has_banned;
    auto_close int fd = had_choice ? open_locked(streaks) : -1;
    const struct site *avoided = NULL;
    if (fd >= 0) {
        load(streaks);
        avoided = blame(streaks, dispatch, &choices, site, hash_of(command), event);
    }
    free(choices.items);
    return fd >= 0 && store(streaks, fd) == 0 && avoided ? describe_avoidance(avoided) : NULL;
}
