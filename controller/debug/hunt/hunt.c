#include "controller/debug/hunt/hunt.h"

#include "controller/debug/hunt/load.h"

#include <stdlib.h>

/* The cells of one host, device or kind. They take turns, so that whatever drifts with time
 * touches them all alike. */
struct hunt_place {
    struct hunt *hunt;
    struct hunt_cell *cells;
    size_t cell_count, turn;
    struct cell_room room;
    unsigned pending; /* trials */
    struct load load;
    bool load_failed;
};

struct hunt_trial {
    struct submission submission;
    struct hunt_place *place;
    struct hunt_cell *cell;
    unsigned number;
};

static void advance(struct hunt_place *place);

static void describe_trial(void *context, struct plan_request *ret, struct arena *arena)
{
    const struct hunt_trial *trial = context;
    subject_describe(trial->place->hunt->subject, trial->cell->cell->vary, ret, arena);
}

static void count(struct hunt *hunt, struct hunt_cell *cell, const struct outcome *outcome,
                  const struct verdict *verdict)
{
    if (outcome->kind != OUTCOME_RAN) {
        if (!cell->given_up)
            campaign_give_up(&hunt->campaign, cell->cell, verdict->reason);
        cell->given_up = hunt->incomplete = true;
    } else if (verdict->status == STATUS_SKIP) {
        cell->skips++;
    } else if (verdict->status == STATUS_PASS) {
        cell->tally.runs++;
        example_offer(&hunt->failures.pass, outcome, &hunt->failures.arena);
    } else {
        cell->tally.runs++;
        cell->tally.failures++;
        failures_add(&hunt->failures, outcome, verdict->reason);
        if (hunt->until_failure)
            campaign_stop(&hunt->campaign);
    }
}

static void on_trial_done(void *context, struct attempt *attempt, const struct outcome *outcome,
                          const struct verdict *verdict)
{
    auto_free struct hunt_trial *trial = context;
    struct hunt *hunt = trial->place->hunt;
    if (outcome->kind == OUTCOME_CANCELLED) {
        attempt_discard(attempt);
    } else {
        campaign_add_result(&hunt->campaign, attempt, outcome, verdict,
                            (struct result){ .test = hunt->test.name,
                                             .cell = trial->cell->cell->name,
                                             .vary = trial->cell->cell->vary,
                                             .repeat = trial->number });
        count(hunt, trial->cell, outcome, verdict);
        campaign_hold_if_behind(&hunt->campaign);
    }
    trial->place->pending--;
    advance(trial->place);
}

static struct hunt_cell *next_cell(struct hunt_place *place)
{
    for (size_t i = 0;
         i < place->cell_count && !place->hunt->campaign.is_stopped && !place->load_failed; i++) {
        struct hunt_cell *cell = &place->cells[(place->turn + i) % place->cell_count];
        if (!cell->given_up && cell->begun < place->hunt->trials)
            return cell;
    }
    return NULL;
}

static void add_trial(struct hunt_place *place, struct hunt_cell *cell,
                      const struct placement *placement)
{
    static const struct attempt_handlers handlers = { .describe = describe_trial,
                                                      .on_done = on_trial_done };
    struct hunt_trial *trial = xalloc(sizeof *trial);
    *trial =
        (struct hunt_trial){ { &place->hunt->campaign.attempts, &handlers, &place->hunt->test },
                             place,
                             cell,
                             ++cell->begun };
    place->turn = (size_t)(cell - place->cells) + 1;
    place->pending++;
    attempts_submit(&trial->submission, placement, 0);
}

/* Starts what is due, and ends the load after the last trial. Under load, no trial may wait at the
 * runner, where it would start while the load starts again. */
static void advance(struct hunt_place *place)
{
    const struct hunt *hunt = place->hunt;
    unsigned window = !hunt->load                     ? LARGER(place->room.shares, 1) * 2
                      : load_is_running(&place->load) ? LARGER(place->room.shares, 2) - 1
                                                      : 0;
    struct placement placement = hunt->subject->placement;
    cell_confine(place->cells->cell, &placement);
    struct hunt_cell *cell;
    while ((cell = next_cell(place)) && place->pending < window)
        add_trial(place, cell, &placement);
    /* Where the device has no share to spare, the load gets only the host's processors. */
    if (place->room.shares < 2)
        placement = (struct placement){ .host = placement.host };
    if (cell && hunt->load && !load_is_started(&place->load))
        load_start(&place->load, hunt->campaign.attempts.dispatch, &placement);
    else if (!cell && !place->pending)
        load_stop(&place->load);
}

static void on_load_change(void *context, const char *failure)
{
    struct hunt_place *place = context;
    if (failure) {
        results_notice(place->hunt->campaign.results, "incomplete", "giving up on %s: --load %s",
                       place->cells->cell->name ? place->cells->cell->name : "the hunt", failure);
        place->load_failed = place->hunt->incomplete = true;
    }
    advance(place);
}

static void begin_place(struct hunt_place *place)
{
    const struct hunt *hunt = place->hunt;
    place->room = cell_room_of(place->cells->cell, hunt->campaign.attempts.dispatch);
    place->load = (struct load){ .results = hunt->campaign.results,
                                 .words = hunt->load,
                                 .on_change = on_load_change,
                                 .context = place };
    unsigned loads = 0;
    array_each(other, &hunt->places)
        loads += hunt->load && string_is(other->cells->cell->host, place->cells->cell->host);
    if (place->room.slots && loads >= place->room.slots)
        on_load_change(place, "would leave the host no slot for the runs");
    else
        advance(place);
}

static void on_answered(void *context)
{
    struct hunt *hunt = context;
    struct subject *subject = hunt->subject;
    matrix_make_cells(&subject->matrix, subject->each, &subject->pool,
                      hunt->campaign.attempts.dispatch);
    array_each(cell, &subject->matrix.cells)
        array_push(&hunt->cells, (struct hunt_cell){ cell });
    size_t per_place = subject->matrix.variations.count;
    for (size_t i = 0; i < hunt->cells.count; i += per_place)
        array_push(&hunt->places, (struct hunt_place){ hunt, &hunt->cells.items[i], per_place });
    results_set_total(hunt->campaign.results, hunt->cells.count * hunt->trials);
    array_each(place, &hunt->places)
        begin_place(place);
}

void hunt_run(struct hunt *hunt, struct subject *subject, struct addresses *addresses,
              struct results *results)
{
    hunt->subject = subject;
    hunt->test = (struct test){ .name = subject->request.name, .traits = &test_plain_traits };
    hunt->campaign = (struct campaign){ "the hunt", results, .on_answered = on_answered, hunt };
    campaign_open(&hunt->campaign, addresses, &subject->pool, subject->planner);
    dispatch_run(hunt->campaign.attempts.dispatch);
    hunt->incomplete |= hunt->campaign.was_interrupted;
}

void hunt_clear(struct hunt *hunt)
{
    campaign_close(&hunt->campaign);
    failures_clear(&hunt->failures);
    free(hunt->cells.items);
    free(hunt->places.items);
}
