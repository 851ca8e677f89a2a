#include "agent/jobs/company.h"

#include "base/clock.h"

#include <stdlib.h>

enum {
    PAST_MAX = 16384,
    NAME_MAX_BYTES = 500
};

/* One job's time on the runner. */
struct visit {
    device_set devices;
    uint64_t from_us, to_us;
    const char *name; /* follows `job` */
    TAILQ_ENTRY(visit) in_list;
    char job[];
};

void company_init(struct company *company)
{
    *company = (struct company){ 0 };
    TAILQ_INIT(&company->present);
    TAILQ_INIT(&company->past);
}

/* Anybody may read a record, and a name can hold a secret's value. */
static const char *public_name(const Rrun__Start *start)
{
    for (size_t i = 0; i < start->n_environment; i++)
        if (start->environment[i]->secret)
            return "";
    return text_of(start->name.len ? start->name : start->program);
}

struct visit *company_enter(struct company *company, const char *job, const Rrun__Start *start,
                            device_set devices)
{
    const char *name = public_name(start);
    size_t job_size = strlen(job) + 1, name_size = strnlen(name, NAME_MAX_BYTES);
    struct visit *visit = xalloc(sizeof *visit + job_size + name_size + 1);
    visit->devices = devices;
    visit->from_us = clock_us();
    memcpy(visit->job, job, job_size);
    visit->name = memcpy(visit->job + job_size, name, name_size);
    TAILQ_INSERT_TAIL(&company->present, visit, in_list);
    return visit;
}

static void add_if_neighbour(const struct visit *own, const struct visit *other,
                             struct neighbours *ret, struct arena *arena)
{
    bool is_beside = own->devices ? own->devices & other->devices : !other->devices;
    if (!is_beside || ret->count == COMPANY_NEIGHBOURS_MAX)
        return;
    Rrun__Neighbour *neighbour = arena_new(arena, Rrun__Neighbour, 1);
    rrun__neighbour__init(neighbour);
    neighbour->job = bytes_copy(arena, other->job);
    neighbour->name = bytes_copy(arena, other->name);
    neighbour->from_ms = (int64_t)(other->from_us - own->from_us) / 1000;
    neighbour->to_ms = (int64_t)((other->to_us ? other->to_us : own->to_us) - own->from_us) / 1000;
    ret->items[ret->count++] = neighbour;
}

static void list_neighbours(const struct company *company, const struct visit *own,
                            struct neighbours *ret, struct arena *arena)
{
    Rrun__Neighbour *found[COMPANY_NEIGHBOURS_MAX];
    ret->items = found;
    const struct visit *other;
    TAILQ_FOREACH(other, &company->present, in_list)
        add_if_neighbour(own, other, ret, arena);
    TAILQ_FOREACH_REVERSE(other, &company->past, visits, in_list)
    {
        if (other->to_us < own->from_us)
            break;
        add_if_neighbour(own, other, ret, arena);
    }
    ret->items = arena_copy(arena, found, ret->count * sizeof(Rrun__Neighbour *));
}

static void forget_needless(struct company *company)
{
    const struct visit *oldest = TAILQ_FIRST(&company->present);
    list_each_safe(past, &company->past, in_list) {
        if (oldest && past->to_us >= oldest->from_us && company->past_count <= PAST_MAX)
            break;
        TAILQ_REMOVE(&company->past, past, in_list);
        company->past_count--;
        free(past);
    }
}

void company_leave(struct company *company, struct visit *visit, struct neighbours *ret,
                   struct arena *arena)
{
    if (!visit)
        return;
    visit->to_us = clock_us();
    TAILQ_REMOVE(&company->present, visit, in_list);
    if (ret)
        list_neighbours(company, visit, ret, arena);
    TAILQ_INSERT_TAIL(&company->past, visit, in_list);
    company->past_count++;
    forget_needless(company);
}
