#include "controller/debug/subject.h"

#include "controller/debug/records/replay.h"

void subject_describe(const struct subject *subject, const struct strings *vary,
                      struct plan_request *ret, struct arena *arena)
{
    *ret = subject->request;
    ret->vary = strings_list(vary);
    if (ret->start)
        ret->start = replay_vary(ret->start, vary, arena);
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
