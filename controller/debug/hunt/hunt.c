#include "controller/cli/settings.h"
#include "controller/debug/hunt/place.h"

#include <signal.h>
#include <stdlib.h>

void hunt_stop(struct hunt *hunt)
{
    hunt->stopped = true;
    dispatch_cancel_all(hunt->dispatch);
}

struct placement place_placement(const struct place *place)
{
    struct placement placement = place->hunt->placement;
    cell_confine(place->cells->cell, &placement);
    return placement;
}

static struct hunt_cell *next_cell(struct place *place)
{
    for (size_t i = 0; i < place->cell_count && !place->hunt->stopped && !place->load_failed; i++) {
        struct hunt_cell *cell = &place->cells[(place->turn + i) % place->cell_count];
        if (!cell->given_up && cell->begun < place->hunt->runs)
            return cell;
    }
    return NULL;
}

/* Under load, no run may wait at the runner, where it would start while the load starts again. */
void place_advance(struct place *place)
{
    const struct hunt *hunt = place->hunt;
    unsigned window = !hunt->load           ? LARGER(place->shares, 1) * 2
                      : place->load_attempt ? LARGER(place->shares, 2) - 1
                                            : 0;
    struct hunt_cell *cell;
    while ((cell = next_cell(place)) && place->pending < window)
        place_add_run(place, cell);
    if (cell && hunt->load && !place->load)
        place_add_load(place);
    else if (!cell && !place->pending && place->load)
        task_cancel(place->load);
}

static void measure_place(struct place *place)
{
    const struct dispatch *dispatch = place->hunt->dispatch;
    for (size_t i = 0; i < dispatch_host_count(dispatch); i++) {
        struct host_view host = dispatch_host(dispatch, i);
        for (const struct site *site = host.sites; site < host.sites + host.site_count; site++) {
            if (cell_has_site(place->cells->cell, site)) {
                place->shares += site->shares;
                place->slots = site->hello->slots;
            }
        }
    }
}

static void on_answered(void *context)
{
    struct hunt *hunt = context;
    matrix_make_cells(
        &hunt->matrix, hunt->call->options.each,
        &(struct pool_settings){ hunt->call->options.require, hunt->call->options.devices },
        hunt->dispatch);
    array_each(cell, &hunt->matrix.cells)
        array_push(&hunt->cells, (struct hunt_cell){ cell });
    size_t per_place = hunt->matrix.variations.count;
    for (size_t i = 0; i < hunt->cells.count; i += per_place)
        array_push(&hunt->places, (struct place){ hunt, &hunt->cells.items[i], per_place });
    results_set_total(hunt->results, hunt->cells.count * hunt->runs);
    array_each(place, &hunt->places) {
        measure_place(place);
        if (hunt->load)
            place_check_room_for_load(place);
        place_advance(place);
    }
}

static void on_notice(void *context, const char *text)
{
    results_say(((struct hunt *)context)->results, "%s", text);
}

static void on_signal(void *context)
{
    struct hunt *hunt = context;
    if (!hunt->stopped)
        results_notice(hunt->results, "stopped", "the hunt was interrupted");
    hunt->incomplete = true;
    hunt_stop(hunt);
}

int hunt_run(struct hunt *hunt, struct planner *planner, struct error *err)
{
    struct dispatch_settings settings = { .on_answered = on_answered,
                                          .on_notice = on_notice,
                                          .context = hunt };
    if (!(hunt->dispatch = call_new_dispatch(hunt->call, NULL, planner, &settings, err)))
        return -1;
    struct watch interrupt = { 0 }, terminate = { 0 };
    watch_signal(&interrupt, SIGINT, on_signal, hunt);
    watch_signal(&terminate, SIGTERM, on_signal, hunt);
    dispatch_run(hunt->dispatch);
    watch_clear(&interrupt);
    watch_clear(&terminate);
    return 0;
}

void hunt_clear(struct hunt *hunt)
{
    dispatch_free(hunt->dispatch);
    matrix_clear(&hunt->matrix);
    free(hunt->cells.items);
    free(hunt->places.items);
    free(hunt->failures.items);
    arena_clear(&hunt->arena);
}
