#include "controller/suite/blame/health.h"

#include "base/strings.h"

#include <stdlib.h>
#include <uthash.h>

/* While other tests are left, a longer streak is waited for: any that passes clears the device. A
 * timeout is too dear to wait for many of. */
enum {
    STREAK_LEAST = 3,
    STREAK_IN_MID_RUN = 5,
    TIMEOUT_WEIGHT = 2,
    PROVEN_MAX = 4,
    WITNESSES_MAX = PROVEN_MAX + 2
};

struct device_health {
    const struct site *site;
    struct witness first_pass, last_pass;
    ARRAY(struct past *) held;
    size_t streak, weight; /* of the different tests among those */
    struct witness witnesses[WITNESSES_MAX];
    size_t witness_count, witnesses_heard;
    size_t proven_count; /* the first witnesses, which are known to pass somewhere */
    bool examining, cleared, banned;
    size_t unexamined; /* failures since its last pass that stood without a witness */
    const struct test *last_failure;

    UT_hash_handle hh, by_site;
    char key[];
};

static struct device_health *find_state(const struct health *health, const char *host,
                                        const char *device)
{
    auto_free char *key = xformat("%s/%s", host, device);
    struct device_health *state;
    HASH_FIND_STR(health->devices, key, state);
    return state;
}

static struct device_health *state_of(struct health *health, const struct site *site)
{
    struct device_health *state;
    HASH_FIND(by_site, health->by_site, &site, sizeof site, state);
    if (state)
        return state;
    /* A host that comes back has new sites. */
    state = find_state(health, site->host, site->device);
    if (state) {
        HASH_DELETE(by_site, health->by_site, state);
    } else {
        auto_free char *key = xformat("%s/%s", site->host, site->device);
        state = xalloc(sizeof *state + strlen(key) + 1);
        memcpy(state->key, key, strlen(key));
        HASH_ADD_KEYPTR(hh, health->devices, state->key, strlen(key), state);
    }
    state->site = site;
    HASH_ADD(by_site, health->by_site, site, sizeof site, state);
    return state;
}

static void release(struct health *health, struct device_health *state, struct releases *out)
{
    array_each(past, &state->held)
        array_push(out, (struct release){ *past, state->banned });
    health->held -= state->held.count;
    state->held.count = state->streak = state->weight = 0;
    state->cleared = true;
}

static void add_witness(struct device_health *state, struct witness witness, size_t most)
{
    for (size_t i = 0; i < state->witness_count; i++)
        if (state->witnesses[i].test == witness.test)
            return;
    if (witness.test && state->witness_count < most)
        state->witnesses[state->witness_count++] = witness;
}

static void call_witness(const struct device_health *state, struct blame_actions *out)
{
    array_push(out, (struct blame_action){ BLAME_EXAMINE, .site = state->site,
                                           .witness = state->witnesses[state->witnesses_heard] });
}

/* What passed on the device itself goes first: it is the likeliest to clear it. */
static bool examine(struct health *health, struct device_health *state, struct blame_actions *out)
{
    state->witness_count = state->witnesses_heard = 0;
    add_witness(state, state->last_pass, PROVEN_MAX);
    bool has_peer = false;
    for (const struct device_health *peer = health->devices; peer; peer = peer->hh.next) {
        if (peer == state || !peer->last_pass.test ||
            !string_is(peer->site->kind, state->site->kind))
            continue;
        has_peer |= !peer->banned;
        add_witness(state, peer->last_pass, PROVEN_MAX);
        add_witness(state, peer->first_pass, PROVEN_MAX);
    }
    if (!has_peer)
        return false;
    state->proven_count = state->witness_count;
    add_witness(state, health->latest, WITNESSES_MAX);
    add_witness(state, health->midway, WITNESSES_MAX);
    state->examining = true;
    state->cleared = false;
    call_witness(state, out);
    return true;
}

static void examine_if_due(struct health *health, struct device_health *state,
                           struct blame_actions *out)
{
    if (!state->examining && state->streak >= STREAK_LEAST && state->weight >= STREAK_IN_MID_RUN)
        examine(health, state, out);
}

bool health_hold(struct health *health, struct past *past, struct blame_actions *out)
{
    const struct site *site = past->last.time.site;
    if (!site->device)
        return false;
    struct device_health *state = state_of(health, site);
    if (!past->last.can_move) {
        state->unexamined += state->last_failure != past->subject.test;
        state->last_failure = past->subject.test;
        return false;
    }
    bool is_new = true;
    for (size_t i = 0; state->weight < STREAK_IN_MID_RUN && i < state->held.count; i++)
        is_new &= state->held.items[i]->subject.test != past->subject.test;
    state->streak += is_new;
    state->weight += !is_new ? 0 : past->last.status == STATUS_TIMEOUT ? TIMEOUT_WEIGHT : 1;
    array_push(&state->held, past);
    health->held++;
    examine_if_due(health, state, out);
    return true;
}

void health_on_queued(struct health *health, struct witness witness)
{
    health->latest = witness;
    size_t count = ++health->queued;
    if ((count & (count - 1)) == 0) {
        health->midway = health->next_midway;
        health->next_midway = health->latest;
    }
}

void health_on_pass(struct health *health, const struct site *site, const struct witness *witness,
                    struct releases *released, struct blame_actions *out)
{
    if (!site->device)
        return;
    struct device_health *state = state_of(health, site);
    state->unexamined = 0;
    release(health, state, released);
    if (!witness)
        return;
    state->last_pass = *witness;
    if (state->first_pass.test)
        return;
    state->first_pass = state->last_pass;
    for (struct device_health *other = health->devices; other; other = other->hh.next)
        examine_if_due(health, other, out);
}

static void ban(struct device_health *state, struct blame_actions *out)
{
    state->banned = true;
    array_push(out, (struct blame_action){ BLAME_BAN, .site = state->site,
                                           .witness = state->witnesses[state->proven_count - 1],
                                           .failures = state->held.count });
}

void health_on_witness(struct health *health, const struct site *site, enum status status,
                       struct releases *released, struct blame_actions *out)
{
    struct device_health *state = state_of(health, site);
    /* A witness that has passed nowhere may well be unable to run. */
    bool failed =
        status_ran(status) ? status != STATUS_PASS : state->witnesses_heard >= state->proven_count;
    if (failed && !state->cleared && ++state->witnesses_heard < state->witness_count) {
        call_witness(state, out);
        return;
    }
    state->examining = false;
    if (state->cleared) {
        examine_if_due(health, state, out);
        return;
    }
    if (failed)
        ban(state, out);
    release(health, state, released);
}

bool health_is_banned(const struct health *health, const char *host, const char *devices)
{
    auto_strings struct strings ids = { 0 };
    strings_split(&ids, devices ? devices : "", ",");
    array_each(id, &ids) {
        const struct device_health *state = find_state(health, host, *id);
        if (state && state->banned)
            return true;
    }
    return false;
}

bool health_holds_any(const struct health *health)
{
    return health->held > 0;
}

size_t health_count_waiting(const struct health *health)
{
    size_t count = 0;
    for (const struct device_health *state = health->devices; state; state = state->hh.next)
        count += state->examining ? 0 : state->held.count;
    return count;
}

void health_release_waiting(struct health *health, struct releases *released)
{
    for (struct device_health *state = health->devices; state; state = state->hh.next) {
        if (state->examining)
            continue;
        state->unexamined += state->streak;
        release(health, state, released);
    }
}

bool health_resolve(struct health *health, struct releases *released, struct blame_actions *out)
{
    if (!health->held)
        return false;
    /* Short streaks go first, since what their retries find may give the others a witness. */
    struct device_health *chosen = NULL;
    for (struct device_health *state = health->devices; state; state = state->hh.next)
        if (state->held.count && (!chosen || state->streak < chosen->streak))
            chosen = state;
    if (chosen && (chosen->streak < STREAK_LEAST || !examine(health, chosen, out))) {
        chosen->unexamined += chosen->streak;
        release(health, chosen, released);
    }
    return true;
}

void health_list_doubts(const struct health *health, struct blame_actions *out)
{
    for (const struct device_health *state = health->devices; state; state = state->hh.next)
        if (state->unexamined >= STREAK_IN_MID_RUN && !state->banned)
            array_push(out, (struct blame_action){ BLAME_DOUBT, .site = state->site,
                                                   .had_passed = state->first_pass.test != NULL });
}

void health_clear(struct health *health)
{
    struct device_health *state = health->devices;
    HASH_CLEAR(by_site, health->by_site);
    HASH_CLEAR(hh, health->devices);
    for (struct device_health *next; state; state = next) {
        next = state->hh.next;
        free(state->held.items);
        free(state);
    }
}
