/* The command that --load keeps running beside a place's runs. */
#include "controller/debug/hunt/place.h"

static void describe_load(void *context, struct plan_request *ret, struct arena *arena)
{
    (void)arena;
    const struct hunt *hunt = ((const struct place *)context)->hunt;
    *ret = (struct plan_request){ .name = "--load", .words = hunt->load, .timeout_ms = UINT32_MAX };
}

static void on_load_running(void *context, const struct site *site, const char *job,
                            struct task_streams *ret)
{
    (void)site, (void)job;
    struct place *place = context;
    place->load_attempt = results_new_logbook(place->hunt->results, "load");
    ret->written_folder = logbook_folder(place->load_attempt);
    place_advance(place);
}

static void end_attempt(struct place *place)
{
    if (place->load_attempt)
        logbook_discard(place->load_attempt);
    place->load_attempt = NULL;
}

static bool on_load_fault(void *context, const struct outcome *outcome)
{
    (void)outcome;
    end_attempt(context);
    return true;
}

static void fail_load(struct place *place, const char *why)
{
    results_notice(place->hunt->results, "incomplete", "giving up on %s: --load %s",
                   place->cells->cell->name ? place->cells->cell->name : "the hunt", why);
    place->load_failed = place->hunt->incomplete = true;
}

static void on_load_done(void *context, const struct outcome *outcome)
{
    struct place *place = context;
    place->load = NULL;
    end_attempt(place);
    bool ended_well = outcome->kind == OUTCOME_RAN && !outcome->exit->wait_status;
    if (!ended_well && outcome->kind != OUTCOME_CANCELLED) {
        auto_free char *why =
            xformat("failed: %s", outcome->reason ? outcome->reason : "it did not exit with 0");
        fail_load(place, why);
    }
    place_advance(place);
}

/* Where the device has no share to spare, the load gets only the host's processors. */
void place_add_load(struct place *place)
{
    static const struct task_handlers handlers = { describe_load, NULL, on_load_running,
                                                   on_load_fault, on_load_done };
    struct placement placement = place_placement(place);
    if (place->shares < 2)
        placement = (struct placement){ .host = placement.host };
    place->load = dispatch_add(place->hunt->dispatch, &placement, UINT32_MAX, &handlers, place);
}

void place_check_room_for_load(struct place *place)
{
    unsigned loads = 0;
    array_each(other, &place->hunt->places)
        loads += string_is(other->cells->cell->host, place->cells->cell->host);
    if (place->slots && loads >= place->slots)
        fail_load(place, "would leave the host no slot for the runs");
}
