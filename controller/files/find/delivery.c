/* One job's use of its inputs: its tree, what it wrote, and what is learnt from how it went. */
#include "controller/files/serve/delivery.h"
#include "base/files.h"
#include "base/log.h"
#include "base/path.h"
#include "controller/files/find/missed.h"
#include "controller/files/find/remembered.h"
#include "controller/files/find/supplier.h"
#include "controller/files/find/written.h"

#include <fcntl.h>
#include <unistd.h>

enum {
    OUTPUT_TAIL_BYTES = 4096
};

struct delivery {
    uint32_t job_id;
    struct offer *offer;
    bool on_demand, stream_ended;
    Rrun__FileUse use;
    char *folder;
    struct receiver *receiver;
    struct written *written;
    struct tap *taps[2];
    struct buffer tails[2];
    struct strings notes;
    char *fault;
    bool has_applied;
};

static const char *why_no_demand(const struct runner_link *host)
{
    const Rrun__FileService *service = host->hello->files;
    if (!service)
        return "its agent is too old";
    return service->no_demand.len ? text_of(service->no_demand) : NULL;
}

/* A launcher is called once for each test, so "once" must outlast the call. */
static void explain_no_demand(struct supplier *supplier, const char *why)
{
    const struct file_settings *settings = &supplier->workspace->settings;
    if (supplier->has_explained || settings->quiet)
        return;
    supplier->has_explained = true;
    auto_free char *line =
        xformat("%s cannot fetch files on demand: %s", supplier->host->address->name, why);
    struct digest digest = digest_of(line, strlen(line));
    auto_free char *folder = path_join(settings->cache_dir, "said"),
                   *mark = xformat("%s/%.16s", folder, digest_to_hex(&digest).text);
    (void)folder_make(AT_FDCWD, folder, 0700);
    if (mkdir(mark, 0700) == 0 || errno != EEXIST || settings->verbose)
        say("%s\na test there gets only the files that are known beforehand; name others with "
            "--send",
            line);
}

struct delivery *delivery_new(struct supplier *supplier, struct inputs *inputs, uint32_t job_id,
                              Rrun__Start *start)
{
    const char *why = why_no_demand(supplier->host);
    bool has_mounts = start->isolation == RRUN__ISOLATION__FULL;
    struct delivery *delivery = xalloc(sizeof *delivery);
    *delivery = (struct delivery){ .job_id = job_id,
                                   .on_demand = has_mounts && !why,
                                   .use = RRUN__FILE_USE__INIT };
    delivery->offer = offer_take(supplier, inputs, delivery->on_demand);
    const struct inventory *inventory = delivery->offer->inventory;
    if (why && has_mounts && inventory->roots.count && !supplier->host->hello->isolation_fault.len)
        explain_no_demand(supplier, why);

    delivery->use.returned = xalloc(inventory->scopes.count * sizeof *delivery->use.returned);
    array_each(scope, &inventory->scopes)
        if (!supplier->workspace->settings.discard || inputs->wishes.is_linked)
            delivery->use.returned[delivery->use.n_returned++] = bytes_of(*scope);
    start->tree = delivery->offer->id;
    start->files = &delivery->use;
    return delivery;
}

static ssize_t on_written_bytes(void *context, const void *data, size_t size)
{
    struct delivery *delivery = context;
    if (!delivery->written)
        delivery->written = written_new(delivery->offer->inventory, delivery->folder);
    if (written_add(delivery->written, data, size))
        return (ssize_t)size;
    errno = EPROTO;
    return -1;
}

static void on_written_end(void *context, int error)
{
    ((struct delivery *)context)->stream_ended = !error;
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
    struct flows *flows = &delivery->offer->supplier->host->flows;
    if (delivery->taps[0] || delivery->offer->inputs->is_given)
        return;
    const Rrun__Frame streams[] = { RRUN__FRAME__STDOUT, RRUN__FRAME__STDERR };
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        delivery->taps[i] = tap_new(flows, runner_link_key(delivery->job_id, streams[i]), keep_tail,
                                    &delivery->tails[i]);
    delivery->folder = folder ? xstrdup(folder) : NULL;
    struct flow_end sink = {
        .fd = -1, .write = on_written_bytes, .done = on_written_end, .context = delivery
    };
    if (delivery->use.n_returned)
        delivery->receiver =
            receiver_new(flows, runner_link_key(delivery->job_id, RRUN__FRAME__WRITTEN), &sink);
}

static void explain_failure(struct delivery *delivery, struct strings *notes)
{
    const struct offer *offer = delivery->offer;
    struct buffer *output = &delivery->tails[1];
    buffer_add_text(output, "\n");
    buffer_add(output, buffer_text(&delivery->tails[0]), delivery->tails[0].size);
    strings_add_all(notes, &offer->inventory->hints);
    missed_name(offer->inputs, offer->inventory, delivery->on_demand, output, notes);
}

/* Without FUSE, a command that is run again should at least find what it wrote itself. */
static void remember(const struct delivery *delivery, const Rrun__FileReport *report)
{
    auto_arena struct arena arena = { 0 };
    Rrun__FileReport touched = *report;
    if (!delivery->on_demand && delivery->written)
        message_set_list(&touched, opened, &arena, written_placed(delivery->written));
    remembered_add(delivery->offer->inventory, &delivery->offer->inputs->wishes.habit, &touched);
}

int delivery_finish(struct delivery *delivery, const Rrun__Exit *exit, struct strings *notes,
                    struct error *err)
{
    struct offer *offer = delivery->offer;
    const Rrun__FileReport *report = exit->files;
    bool is_our_fault = exit->outcome == RRUN__EXIT__OUTCOME__FAULT ||
                        exit->outcome == RRUN__EXIT__OUTCOME__INPUT_CHANGED;
    offer->retired |= is_our_fault;
    if (offer->base)
        offer->base->retired |= is_our_fault;
    const char *fault = offer->fault || !offer->base ? offer->fault : offer->base->fault;
    bool is_whole = report && report->wrote && delivery->stream_ended;
    if (delivery->written && written_finish(delivery->written, is_whole, notes, err) < 0)
        return -1;
    if (report && report->wrote && !delivery->stream_ended)
        return error_set(err, 0, "the files that the test wrote did not arrive");
    if (is_our_fault && fault)
        return error_set(err, 0, "%s", fault);
    if (offer->inputs->is_given)
        return 0;
    if (report)
        remember(delivery, report);
    if (exit->outcome == RRUN__EXIT__OUTCOME__ENDED && exit->wait_status)
        explain_failure(delivery, notes);
    return 0;
}

bool delivery_has_applied(const struct delivery *delivery)
{
    return delivery && (delivery->has_applied || (delivery->written && !delivery->folder));
}

static void leave_link(struct delivery *delivery)
{
    if (!delivery->offer)
        return;
    delivery->has_applied = delivery_has_applied(delivery);
    for (size_t i = 0; i < COUNT_OF(delivery->taps); i++) {
        tap_free(delivery->taps[i]);
        buffer_clear(&delivery->tails[i]);
    }
    receiver_free(delivery->receiver);
    written_free(delivery->written);
    offer_release(delivery->offer);
    delivery->offer = NULL;
    delivery->written = NULL;
}

bool delivery_end(struct delivery *delivery, const Rrun__Exit *exit, loop_callback *on_ended,
                  void *context)
{
    (void)on_ended, (void)context;
    struct error err;
    if (exit && delivery_finish(delivery, exit, &delivery->notes, &err) < 0)
        delivery->fault = xstrdup(err.text);
    leave_link(delivery);
    return true;
}

const char *delivery_fault(const struct delivery *delivery)
{
    return delivery->fault;
}

const struct strings *delivery_notes(const struct delivery *delivery)
{
    return &delivery->notes;
}

void delivery_free(struct delivery *delivery)
{
    if (!delivery)
        return;
    leave_link(delivery);
    strings_clear(&delivery->notes);
    free(delivery->fault);
    free(delivery->use.returned);
    free(delivery->folder);
    free(delivery);
}
