#include "agent/queue/turns.h"

#include <stdlib.h>

#define LOWER_FIRST(a, b) (((a) > (b)) - ((a) < (b)))

static int64_t rank_of(const struct turn *turn, int top_priority, uint64_t periods)
{
    if (turn->has_come)
        return INT64_MAX;
    uint64_t gap = (uint64_t)((int64_t)top_priority - turn->priority);
    uint64_t steps = SMALLER(turn->passed_over, periods);
    int64_t priority = turn->priority + (int64_t)SMALLER(steps, gap);
    bool overdue = turn->passed_over >= TURNS_OVERDUE_PASSES && periods >= TURNS_OVERDUE_PERIODS;
    bool urgent = !turn->in_suite || turn->passed_over >= TURNS_SINGLES_AHEAD;
    return priority * 3 + (overdue ? 2 : urgent);
}

static int compare_turns(const void *left, const void *right)
{
    const struct turn *a = *(struct turn *const *)left, *b = *(struct turn *const *)right;
    if (a->rank != b->rank)
        return LOWER_FIRST(b->rank, a->rank);
    bool by_arrival = a->has_come || (a->rank % 3 + 3) % 3 == 2;
    if (!by_arrival && a->user->running != b->user->running)
        return LOWER_FIRST(a->user->running, b->user->running);
    if (!by_arrival && a->user->last_turn != b->user->last_turn)
        return LOWER_FIRST(a->user->last_turn, b->user->last_turn);
    return LOWER_FIRST(a->number, b->number);
}

void turns_sort(struct turn **turns, size_t count, uint64_t now_ms, uint64_t ageing_ms)
{
    if (count < 2)
        return;
    int top_priority = turns[0]->priority;
    for (size_t i = 1; i < count; i++)
        top_priority = LARGER(top_priority, turns[i]->priority);
    for (size_t i = 0; i < count; i++)
        turns[i]->rank =
            rank_of(turns[i], top_priority, (now_ms - turns[i]->since_ms) / LARGER(ageing_ms, 1));
    qsort(turns, count, sizeof(struct turn *), compare_turns);
}

void turn_pass_over(struct turn *waiting, const struct turn *served, uint64_t now_ms)
{
    if (waiting->user == served->user && waiting->priority == served->priority &&
        waiting->in_suite == served->in_suite && waiting->number > served->number) {
        waiting->passed_over = 0;
        waiting->since_ms = now_ms;
    } else {
        waiting->passed_over++;
    }
}
