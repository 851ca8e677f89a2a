#include "agent/records/requests.h"

#include "agent/records/archive.h"
#include "agent/records/fingerprint.h"
#include "base/fd.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    LIBRARIES_MAX = 4096,
    DOWNLOADS_PER_SESSION_MAX = 8,
    PIECE_BYTES = 1024 * 1024
};

struct record_requests {
    struct records *records;
    struct caller caller;
    TAILQ_HEAD(, record_request) open;
    size_t download_count;
};

/* A worker finds its answer. One that asks for a record's files then sends them, a piece at a
 * time. */
struct record_request {
    struct record_requests *requests; /* NULL once the call is over */
    struct records *records;
    struct workers *workers;
    uint32_t id;
    const Rrun__RecordRequest *message;
    struct arena message_arena;
    struct sender *sender;
    bool is_working;
    TAILQ_ENTRY(record_request) in_open;

    /* The worker's, while is_working. */
    struct buffer out;      /* the packed reply, and then each piece of the files */
    const Rrun__Tree *tree; /* NULL unless there are files to send */
    struct arena arena;
    size_t next_entry;
    int fd;
};

static bool is_download(const Rrun__RecordRequest *message)
{
    return message->kind == RRUN__RECORD_REQUEST__KIND__FILES;
}

static void destroy(void *context)
{
    struct record_request *request = context;
    fd_close(&request->fd);
    buffer_clear(&request->out);
    arena_clear(&request->arena);
    arena_clear(&request->message_arena);
    free(request);
}

/* Is called again when work that was under way is done. */
static void request_end(struct record_request *request)
{
    if (request->requests) {
        TAILQ_REMOVE(&request->requests->open, request, in_open);
        request->requests->download_count -= is_download(request->message);
        sender_free(request->sender);
        request->requests = NULL;
    }
    if (request->is_working)
        return;
    caller_disown(&request->message_arena);
    work_submit(request->workers, destroy, NULL, request);
}

/* A file that is gone ends the stream early, which the controller notices by its size. */
static void read_piece(void *context)
{
    struct record_request *request = context;
    struct buffer *out = &request->out;
    while (request->tree && out->size < PIECE_BYTES) {
        size_t room = PIECE_BYTES - out->size;
        ssize_t got = request->fd < 0 ? 0 : read(request->fd, buffer_reserve(out, room), room);
        if (got > 0) {
            buffer_commit(out, (size_t)got);
            continue;
        }
        fd_close(&request->fd);
        const Rrun__Entry *entry = got == 0 && request->next_entry < request->tree->n_entries
                                       ? request->tree->entries[request->next_entry++]
                                       : NULL;
        if (!entry ||
            (entry_has_content(entry) &&
             (request->fd = archive_open_file(records_archive(request->records), entry)) < 0))
            request->tree = NULL;
    }
}

static void on_piece_read(void *context)
{
    struct record_request *request = context;
    request->is_working = false;
    if (request->requests)
        sender_wake(request->sender);
    else
        request_end(request);
}

static ssize_t take_from_piece(void *context, void *data, size_t size)
{
    struct record_request *request = context;
    if (!request->is_working && !request->out.size && request->tree) {
        request->is_working = true;
        work_submit(request->workers, read_piece, on_piece_read, request);
    }
    if (request->is_working) {
        errno = EAGAIN;
        return -1;
    }
    size = SMALLER(size, request->out.size);
    memcpy(data, buffer_text(&request->out), size);
    buffer_consume(&request->out, size);
    return (ssize_t)size;
}

static void on_sent(void *context, int error)
{
    (void)error;
    request_end(context);
}

static void describe_libraries(struct records *records, const struct strings *paths,
                               Rrun__RecordReply *reply, struct arena *arena)
{
    struct loader loader = { 0 };
    reply->libraries = arena_new(arena, Rrun__Fact *, paths->count);
    for (size_t i = 0; i < SMALLER(paths->count, LIBRARIES_MAX); i++) {
        const char *path = paths->items[i];
        Rrun__Fact *library = facts_find_library(records_facts(records), &loader, path, arena);
        if (library) {
            library->name = bytes_copy(arena, path);
            reply->libraries[reply->n_libraries++] = library;
        }
    }
    loader_clear(&loader);
}

static void add_record(struct records *records, Rrun__Record *record, Rrun__RecordReply *reply,
                       struct strings *libraries)
{
    reply->record = record;
    const Rrun__Evidence *seen = record->exit ? record->exit->evidence : NULL;
    for (size_t i = 0; seen && i < seen->n_libraries; i++)
        strings_add(libraries, text_of(seen->libraries[i]->name));
    if (rrun__record__get_packed_size(record) > FRAME_MESSAGE_MAX_BYTES / 8 * 7)
        record->tree = NULL;
    for (size_t i = 0; record->tree && !reply->missing_file.len && i < record->tree->n_entries;
         i++) {
        const Rrun__Entry *entry = record->tree->entries[i];
        if (!entry_has_content(entry))
            continue;
        auto_close int fd = archive_open_file(records_archive(records), entry);
        if (fd < 0)
            reply->missing_file = entry->path;
    }
}

static void answer(void *context)
{
    struct record_request *request = context;
    const Rrun__RecordRequest *message = request->message;
    struct archive *archive = records_archive(request->records);
    struct arena *arena = &request->arena;
    if (message->kind == RRUN__RECORD_REQUEST__KIND__CASES) {
        archive_add_cases(archive, text_of(message->job), message->cases, message->n_cases);
        return;
    }
    struct error err;
    Rrun__RecordReply reply = RRUN__RECORD_REPLY__INIT;
    Rrun__Record *record = NULL;
    if (message->kind > RRUN__RECORD_REQUEST__KIND__KEEP)
        reply.error = bytes_of("this agent does not know the request\nupgrade it");
    else if (message->kind != RRUN__RECORD_REQUEST__KIND__RUNNER &&
             !(record = archive_find(archive, text_of(message->job), arena, &err)))
        reply.error = bytes_of(err.text);

    if (message->kind != RRUN__RECORD_REQUEST__KIND__KEEP) {
        auto_strings struct strings libraries = { 0 };
        message_get_list(message, libraries, &libraries);
        if (record)
            add_record(request->records, record, &reply, &libraries);
        reply.fingerprint = records_fingerprint(request->records, arena);
        describe_libraries(request->records, &libraries, &reply, arena);
        message_pack(&reply.base, &request->out);
    } else if (record) {
        (void)archive_add_failure(archive, record, NULL);
    }
    request->tree = is_download(message) && record && !reply.missing_file.len ? record->tree : NULL;
    if (!request->tree)
        arena_clear(arena);
}

static void on_answered(void *context)
{
    struct record_request *request = context;
    const struct caller *caller = request->requests ? &request->requests->caller : NULL;
    request->is_working = false;
    records_prune(request->records);
    if (caller && request->out.size)
        link_send_frame(caller->flows->link,
                        &(struct frame){ RRUN__FRAME__RECORD_REPLY, caller->session, request->id,
                                         request->out.data, request->out.size });
    buffer_clear(&request->out);
    struct flow_end source = {
        .fd = -1, .read = take_from_piece, .done = on_sent, .context = request
    };
    if (caller && request->tree)
        request->sender = sender_new(
            caller->flows, caller_key(caller, request->id, RRUN__FRAME__RECORDED), &source);
    else
        request_end(request);
}

static bool may_download(const struct record_requests *requests, uint32_t id)
{
    const struct record_request *request;
    TAILQ_FOREACH(request, &requests->open, in_open)
        if (request->id == id && is_download(request->message))
            return false;
    return requests->download_count < DOWNLOADS_PER_SESSION_MAX;
}

int record_requests_on_frame(struct record_requests *requests, const struct frame *frame,
                             struct error *err)
{
    struct record_request *request = xalloc(sizeof *request);
    *request = (struct record_request){ requests,
                                        requests->records,
                                        requests->caller.workers,
                                        frame->id,
                                        .message_arena.shared_bytes = requests->caller.held_bytes,
                                        .is_working = true,
                                        .fd = -1 };
    const Rrun__RecordRequest *message = frame_unpack(frame, &request->message_arena, err);
    if (!message || (is_download(message) && !may_download(requests, frame->id))) {
        if (message)
            error_format(err, 0, "request %u for a record's files is one too many", frame->id);
        destroy(request);
        return -1;
    }
    request->message = message;
    requests->download_count += is_download(message);
    TAILQ_INSERT_TAIL(&requests->open, request, in_open);
    work_submit(request->workers, answer, on_answered, request);
    return 0;
}

struct record_requests *record_requests_new(struct records *records, const struct caller *caller)
{
    struct record_requests *requests = xalloc(sizeof *requests);
    *requests = (struct record_requests){ records, *caller };
    TAILQ_INIT(&requests->open);
    return requests;
}

void record_requests_free(struct record_requests *requests)
{
    list_each_safe(request, &requests->open, in_open)
        request_end(request);
    free(requests);
}
