#include "controller/files/serve/delivery.h"

#include "controller/files/find/missed.h"
#include "controller/files/find/remembered.h"
#include "controller/files/return/writeback.h"
#include "proto/ending.h"

enum {
    OUTPUT_TAIL_BYTES = 4096
};

struct delivery {
    uint32_t job_id;
    struct inputs *inputs; /* pinned */
    struct flows *flows;
    struct remote_tree *remote; /* NULL once it has left the link */
    bool on_demand;
    Rrun__FileUse use;
    struct writeback *writeback;
    struct tap *taps[2];
    char *fault;
    loop_callback *on_ended;
    void *context;
    bool is_reviewing, is_freed;
    /* The worker's while `is_reviewing`. */
    const struct tree *tree; /* as the job had it; NULL if there is nothing to learn */
    bool has_failed;
    struct remembered touched;
    struct buffer tails[2];
    struct strings notes;
    struct delivery_guess guess;
};

struct delivery *delivery_new(struct supplier *supplier, struct inputs *inputs, uint32_t job_id,
                              Rrun__Start *start)
{
    struct delivery *delivery = xalloc(sizeof *delivery);
    *delivery = (struct delivery){ .job_id = job_id,
                                   .inputs = inputs_pin(inputs),
                                   .flows = supplier_flows(supplier),
                                   .remote = remote_tree_take(supplier, inputs, start->isolation),
                                   .use = RRUN__FILE_USE__INIT };
    delivery->on_demand = remote_tree_is_on_demand(delivery->remote);
    const struct tree *tree = inputs_tree(inputs, true);
    delivery->use.returned = xalloc(tree->scopes.count * sizeof *delivery->use.returned);
    array_each(scope, &tree->scopes)
        if (!start->returns_nothing &&
            (!tree->workspace->settings.discard || inputs_mentions(inputs)->is_linked))
            delivery->use.returned[delivery->use.n_returned++] = bytes_of(*scope);
    start->tree = remote_tree_id(delivery->remote);
    start->files = &delivery->use;
    return delivery;
}

static bool is_given(const struct delivery *delivery)
{
    return inputs_tree(delivery->inputs, true)->is_given;
}

static void keep_tail(void *context, const void *data, size_t size)
{
    struct buffer *tail = context;
    size_t kept = SMALLER(size, OUTPUT_TAIL_BYTES);
    buffer_add(tail, (const char *)data + size - kept, kept);
    buffer_consume(tail, tail->size - SMALLER(tail->size, OUTPUT_TAIL_BYTES));
}

void delivery_on_running(struct delivery *delivery, const char *folder)
{
    if (delivery->taps[0] || is_given(delivery))
        return;
    const Rrun__Frame streams[] = { RRUN__FRAME__STDOUT, RRUN__FRAME__STDERR };
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        delivery->taps[i] = tap_new(delivery->flows, runner_link_key(delivery->job_id, streams[i]),
                                    keep_tail, &delivery->tails[i]);
    if (delivery->use.n_returned)
        delivery->writeback =
            writeback_new(delivery->inputs, delivery->flows,
                          runner_link_key(delivery->job_id, RRUN__FRAME__WRITTEN), folder);
}

static void leave_link(struct delivery *delivery)
{
    if (!delivery->remote)
        return;
    for (size_t i = 0; i < COUNT_OF(delivery->taps); i++)
        tap_free(delivery->taps[i]);
    remote_tree_release(delivery->remote);
    delivery->remote = NULL;
}

static bool has_touched(const struct remembered *touched)
{
    return touched->opened.count || touched->looked_up.count || touched->listed.count;
}

static void run_review(void *context)
{
    struct delivery *delivery = context;
    const struct mentions *mentions = inputs_mentions(delivery->inputs);
    if (has_touched(&delivery->touched))
        remembered_add(delivery->tree, &mentions->command_id, &delivery->touched);
    if (!delivery->has_failed)
        return;
    struct buffer *output = &delivery->tails[1];
    buffer_add_text(output, "\n");
    buffer_add(output, buffer_text(&delivery->tails[0]), delivery->tails[0].size);
    strings_add_all(&delivery->notes, &delivery->tree->hints);
    missed_name(mentions, delivery->tree, delivery->on_demand, output, &delivery->notes);
    if (delivery->guess.run)
        delivery->guess.run(delivery->guess.context, mentions, delivery->tree, output,
                            &delivery->notes);
}

void delivery_set_guess(struct delivery *delivery, struct delivery_guess guess)
{
    delivery->guess = guess;
}

static void on_reviewed(void *context)
{
    struct delivery *delivery = context;
    delivery->is_reviewing = false;
    if (delivery->is_freed)
        delivery_free(delivery);
    else if (delivery->has_failed)
        delivery->on_ended(delivery->context);
}

static void set_fault(struct delivery *delivery, const char *fault)
{
    if (!fault)
        return;
    free(delivery->fault);
    delivery->fault = xstrdup(fault);
}

static void take_writeback(struct delivery *delivery)
{
    const struct writeback_result *result = writeback_result(delivery->writeback);
    strings_add_all(&delivery->notes, &result->notes);
    set_fault(delivery, result->fault);
    /* With nothing on demand, a command that is run again should at least find what it wrote
     * itself. */
    if (!delivery->on_demand)
        strings_add_all(&delivery->touched.opened, &result->placed);
}

/* Remembers what the test touched, and guesses what a failed one missed. Gives true unless there
 * are guesses to wait for. */
static bool review(struct delivery *delivery)
{
    if (delivery->writeback)
        take_writeback(delivery);
    delivery->is_reviewing = delivery->tree && !delivery->fault &&
                             (delivery->has_failed || has_touched(&delivery->touched));
    if (delivery->is_reviewing)
        work_submit(delivery->tree->workspace->writer, run_review, on_reviewed, delivery);
    return !delivery->is_reviewing || !delivery->has_failed;
}

static void on_written_back(void *context)
{
    struct delivery *delivery = context;
    if (review(delivery))
        delivery->on_ended(delivery->context);
}

static void take_exit(struct delivery *delivery, const Rrun__Exit *exit)
{
    const Rrun__FileReport *report = exit->files;
    if (exit->outcome == RRUN__EXIT__OUTCOME__FAULT ||
        exit->outcome == RRUN__EXIT__OUTCOME__INPUT_CHANGED)
        set_fault(delivery, remote_tree_retire(delivery->remote));
    if (report && report->wrote && !delivery->writeback)
        set_fault(delivery, "the files that the test wrote did not arrive");
    if (is_given(delivery))
        return;
    delivery->tree = inputs_tree(delivery->inputs, delivery->on_demand);
    enum ending_kind kind = ending_of(exit).kind;
    /* A test may skip itself for want of a file too. */
    delivery->has_failed =
        kind == ENDING_SKIPPED || kind == ENDING_FAILED || kind == ENDING_CRASHED;
    if (report) {
        message_get_list(report, opened, &delivery->touched.opened);
        message_get_list(report, looked_up, &delivery->touched.looked_up);
        message_get_list(report, listed, &delivery->touched.listed);
    }
}

bool delivery_end(struct delivery *delivery, const Rrun__Exit *exit, loop_callback *on_ended,
                  void *context)
{
    delivery->on_ended = on_ended;
    delivery->context = context;
    if (exit)
        take_exit(delivery, exit);
    leave_link(delivery);
    if (delivery->writeback && !writeback_end(delivery->writeback, exit, on_written_back, delivery))
        return false;
    return review(delivery);
}

const char *delivery_fault(const struct delivery *delivery)
{
    return delivery->fault;
}

const struct strings *delivery_notes(const struct delivery *delivery)
{
    return &delivery->notes;
}

bool delivery_has_applied(const struct delivery *delivery)
{
    return delivery && delivery->writeback && writeback_has_applied(delivery->writeback);
}

void delivery_free(struct delivery *delivery)
{
    if (!delivery)
        return;
    delivery->is_freed = true;
    if (delivery->is_reviewing)
        return;
    leave_link(delivery);
    writeback_free(delivery->writeback);
    for (size_t i = 0; i < COUNT_OF(delivery->tails); i++)
        buffer_clear(&delivery->tails[i]);
    remembered_clear(&delivery->touched);
    strings_clear(&delivery->notes);
    if (delivery->guess.release)
        delivery->guess.release(delivery->guess.context);
    inputs_unpin(delivery->inputs);
    free(delivery->fault);
    free(delivery->use.returned);
    free(delivery);
}
