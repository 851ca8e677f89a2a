#include "controller/suite/run/sizes.h"

#include <stdlib.h>

enum {
    GUESS_MS = 10,          /* for a case, if history knows none of them */
    LAST_ROUND_BATCHES = 8, /* a slot's work is not divided once it is worth fewer batches' costs */
    LAST_ROUND_LEAST_MS = 2000,
    PROCESS_MAX_MS = 30 * 1000,
    PROCESS_MAX_STARTS = 20
};

/* Neighbouring cases that should stay together. */
struct case_piece {
    size_t first, count;
    double cost_ms;
};

/* A batch that is being filled. */
struct bin {
    size_t batch;
    double room_ms;
};

struct packing {
    const struct sizes_case *cases;
    double guess_ms;
    double whole_ms;        /* no piece up to this is cut */
    double slack_ms;        /* nor one that overfills a batch by less */
    ARRAY(struct bin) bins; /* a heap, with the most room first */
};

uint64_t sizes_process_max_ms(uint64_t start_ms)
{
    return LARGER(PROCESS_MAX_MS, PROCESS_MAX_STARTS * start_ms);
}

static double cost_of(const struct packing *packing, size_t index)
{
    uint64_t known_ms = packing->cases[index].expected_ms;
    return known_ms ? (double)known_ms : packing->guess_ms;
}

/* One more process on a GPU must save more time than its start takes from the others. */
static double count_gpu_slots(size_t gpus, double work_ms)
{
    size_t each = 1;
    while (work_ms / (double)(gpus * each * (each + 1)) > SIZES_GPU_START_MS)
        each++;
    return (double)(gpus * each);
}

/* A source gets slots by its part of the run's work. It gets none for less work than a quarter of
 * a start, unless that figure is only a guess. */
static size_t count_slots(struct sizes_pool pool, double work_ms, bool is_known)
{
    double rest_ms = (double)pool.others * (pool.other_ms > 0 ? pool.other_ms : work_ms);
    double slots = (double)pool.slots * (work_ms / (work_ms + rest_ms));
    if (is_known)
        slots = SMALLER(slots, work_ms * 4 / (double)LARGER(pool.start_ms, 1));
    if (is_known && pool.gpus)
        slots = SMALLER(slots, count_gpu_slots(pool.gpus, work_ms));
    size_t whole = (size_t)slots;
    return LARGER(whole + ((double)whole < slots), 1);
}

/* Adds rounds of equal batches, one for each slot. Their rooms shrink, so they are a heap. */
static void add_bins(struct packing *packing, size_t count, double total_ms, size_t slots,
                     struct sizes_pool pool, bool is_known)
{
    double most_ms = (double)sizes_process_max_ms(pool.start_ms);
    double last_ms = (double)(LAST_ROUND_BATCHES * LARGER(pool.batch_ms, 1));
    double slot_ms = total_ms / (double)slots;
    /* History counts no case as less than 1 ms, and a guess may be far further off. So for tiny
     * cases, more rounds of new processes would cost more than it seems. */
    if (pool.batch_ms >= pool.start_ms)
        last_ms = LARGER(last_ms, is_known ? LAST_ROUND_LEAST_MS : SMALLER(slot_ms / 2, most_ms));
    double left_ms = slot_ms;
    do {
        double room_ms = SMALLER(left_ms > last_ms ? left_ms * 2 / 3 : left_ms, most_ms);
        do {
            struct bin bin = { packing->bins.count, room_ms };
            array_push(&packing->bins, bin);
        } while (packing->bins.count % slots);
        left_ms -= room_ms;
    } while (left_ms > 0 && packing->bins.count < count);
}

static bool has_more_room(const struct bin *a, const struct bin *b)
{
    return a->room_ms > b->room_ms || (a->room_ms == b->room_ms && a->batch < b->batch);
}

static void sink_first_bin(struct packing *packing)
{
    struct bin *bins = packing->bins.items, first = bins[0];
    size_t place = 0;
    for (size_t child; (child = 2 * place + 1) < packing->bins.count; place = child) {
        child += child + 1 < packing->bins.count && has_more_room(&bins[child + 1], &bins[child]);
        if (!has_more_room(&bins[child], &first))
            break;
        bins[place] = bins[child];
    }
    bins[place] = first;
}

static void pack(struct packing *packing, struct case_piece piece, size_t *batches)
{
    bool is_whole = piece.cost_ms <= packing->whole_ms;
    double slack_ms = packing->slack_ms;
    while (piece.count) {
        struct bin *bin = &packing->bins.items[0];
        bool fits = is_whole || piece.cost_ms <= LARGER(bin->room_ms, 0) + slack_ms;
        double room_ms = LARGER(bin->room_ms, slack_ms), taken_ms = 0;
        do {
            taken_ms += cost_of(packing, piece.first);
            batches[piece.first++] = bin->batch;
        } while (--piece.count && (fits || taken_ms + cost_of(packing, piece.first) / 2 < room_ms));
        piece.cost_ms -= taken_ms;
        bin->room_ms -= taken_ms;
        sink_first_bin(packing);
    }
}

static int compare_pieces(const void *left, const void *right)
{
    const struct case_piece *a = left, *b = right;
    if (a->cost_ms != b->cost_ms)
        return a->cost_ms < b->cost_ms ? 1 : -1;
    return (a->first > b->first) - (a->first < b->first);
}

static size_t drop_empty_batches(size_t *batches, size_t count, size_t batch_count)
{
    auto_free size_t *numbers = xalloc(batch_count * sizeof *numbers);
    for (size_t i = 0; i < count; i++)
        numbers[batches[i]] = 1;
    size_t used = 0;
    for (size_t i = 0; i < batch_count; i++)
        if (numbers[i])
            numbers[i] = used++;
    for (size_t i = 0; i < count; i++)
        batches[i] = numbers[batches[i]];
    return used;
}

/* The longest piece goes to the emptiest batch, and so on. Cases that look alike are thereby dealt
 * in turns, so that a row of slow ones, which history has yet to show, is shared by all slots. */
struct sizes sizes_choose(const struct sizes_case *cases, size_t count, struct sizes_pool pool,
                          size_t *ret_batches)
{
    if (!count)
        return (struct sizes){ 0 };
    size_t known = 0;
    double known_ms = 0;
    for (size_t i = 0; i < count; i++) {
        known += cases[i].expected_ms > 0;
        known_ms += (double)cases[i].expected_ms;
    }
    struct packing packing = { cases, known ? known_ms / (double)known : GUESS_MS };
    double total_ms = packing.guess_ms * (double)count;
    bool is_known = known * 2 > count;
    size_t slots = SMALLER(count_slots(pool, total_ms, is_known), count);
    add_bins(&packing, count, total_ms, slots, pool, is_known);

    ARRAY(struct case_piece) pieces = { 0 };
    for (size_t i = 0; i < count; i++) {
        if (!i || !cases[i].joins_previous)
            array_push(&pieces, (struct case_piece){ i });
        pieces.items[pieces.count - 1].count++;
        pieces.items[pieces.count - 1].cost_ms += cost_of(&packing, i);
    }
    array_sort(&pieces, compare_pieces);
    /* A cut repeats a set-up, so it must promise a gain. On a guess, only an idle slot does. */
    double slot_ms = SMALLER(total_ms / (double)slots, (double)sizes_process_max_ms(pool.start_ms));
    packing.whole_ms = is_known ? LARGER(slot_ms / 2, (double)pool.start_ms / 8) : slot_ms;
    packing.slack_ms = packing.bins.items[0].room_ms / 8;
    array_each(piece, &pieces)
        pack(&packing, *piece, ret_batches);
    free(pieces.items);
    free(packing.bins.items);
    size_t batches = drop_empty_batches(ret_batches, count, packing.bins.count);
    return (struct sizes){ batches, SMALLER(slots, batches), total_ms };
}
