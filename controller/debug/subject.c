#include "controller/debug/subject.h"

#include "controller/debug/records/layered.h"
#include "controller/debug/records/replay.h"

#include <stdlib.h>

static const struct subject_replay *find_replay(const struct subject *subject,
                                                const struct strings *vary)
{
    struct layer_stack layers =
        call_layers_choose(planner_layers(subject->planner), strings_list(vary));
    array_each(replay, &subject->replays)
        if (memcmp(&replay->layers, &layers, sizeof layers) == 0)
            return replay;
    return NULL;
}

void subject_make_replays(struct subject *subject, const Rrun__Start *start, const Rrun__Tree *tree,
                          const char *spool, struct arena *arena)
{
    array_each(vary, &subject->matrix.variations) {
        if (find_replay(subject, vary))
            continue;
        struct subject_replay replay = { call_layers_choose(planner_layers(subject->planner),
                                                            strings_list(vary)),
                                         arena_copy(arena, start, sizeof *start) };
        replay.inputs =
            replay_files(subject->planner, strings_list(vary), replay.start, tree, spool, arena);
        array_push(&subject->replays, replay);
    }
}

void subject_release_replays(struct subject *subject)
{
    array_each(replay, &subject->replays)
        inputs_release(replay->inputs);
    free(subject->replays.items);
}

void subject_describe(const struct subject *subject, const struct strings *vary,
                      struct plan_request *ret, struct arena *arena)
{
    *ret = subject->request;
    ret->vary = strings_list(vary);
    const struct subject_replay *replay = find_replay(subject, vary);
    if (!replay)
        return;
    auto_strings struct strings variables = { 0 };
    array_each(word, vary)
        if (!call_layers_claim(planner_layers(subject->planner), *word))
            strings_add(&variables, *word);
    ret->start = replay_vary(replay->start, &variables, arena);
    ret->inputs = replay->inputs;
}

struct cell_room cell_room_of(const struct cell *cell, const struct dispatch *dispatch)
{
    struct cell_room room = { 0 };
    for (size_t i = 0; i < dispatch_host_count(dispatch); i++) {
        struct host_view host = dispatch_host(dispatch, i);
        for (const struct site *site = host.sites; site < host.sites + host.site_count; site++) {
            if (cell_has_site(cell, site)) {
                room.shares += site->shares;
                room.slots = site->hello->slots;
            }
        }
    }
    return room;
}
