#include "controller/results/publisher.h"

#include "base/digest.h"
#include "base/log.h"
#include "controller/results/backlog.h"
#include "controller/results/formats/display.h"
#include "controller/results/store/mask.h"

#include <stdlib.h>

enum {
    KNOWN_SETUPS = 4096,
    RECENT_SETUPS = 16,
    USUAL_EVENT_BYTES = 900,
    WAITING_ENTRIES_MAX = 1000
};

struct publisher {
    struct publisher_setup setup;
    /* Hashes of the setup events that were written, each of which says what results ran on. One
     * that has lost its place here is written again. */
    uint64_t known_setups[KNOWN_SETUPS];
    /* Most attempts ran on what a recent one did, and comparing is cheaper than hashing. */
    struct recent_setup {
        char *fingerprint;
        struct digest_hex id;
    } recent_setups[RECENT_SETUPS];
    size_t next_recent;
    size_t waiting_entries;
    bool warned_of_logs;
    struct watch flush;
};

struct waiting_entry {
    struct publisher *publisher;
    struct output_entry entry;
};

void publisher_say(const struct publisher *publisher, const char *text)
{
    auto_buffer struct buffer plain = { 0 };
    auto_free char *masked = mask_text(&publisher->setup.log_rules->secret_values, text);
    display_text(&plain, masked, strlen(masked));
    say("%s", buffer_text(&plain));
}

void publisher_warn(const struct publisher *publisher, const char *text)
{
    if (!publisher->setup.console->quiet)
        publisher_say(publisher, text);
}

void publisher_flush(const struct publisher *publisher)
{
    struct error err;
    if (publisher->setup.journal->unwritten.size &&
        journal_flush(publisher->setup.journal, &err) < 0)
        publisher_warn(publisher, err.text);
}

static void on_flush(void *context)
{
    publisher_flush(context);
}

struct publisher *publisher_new(struct publisher_setup setup)
{
    struct publisher *publisher = xalloc(sizeof *publisher);
    publisher->setup = setup;
    watch_init_timer(&publisher->flush, on_flush, publisher);
    return publisher;
}

void publisher_free(struct publisher *publisher)
{
    for (size_t i = 0; i < RECENT_SETUPS; i++)
        free(publisher->recent_setups[i].fingerprint);
    watch_clear(&publisher->flush);
    free(publisher);
}

void publisher_write(struct publisher *publisher, json_t *event)
{
    auto_buffer struct buffer json = { 0 };
    buffer_reserve(&json, USUAL_EVENT_BYTES);
    mask_event(&publisher->setup.log_rules->secret_values, event);
    event_dump(event, &json);
    /* A setup shares the journal's write with its result, and so do tests that never started, which
     * come by the thousand. */
    bool may_wait = event_is(event, "setup") && loop_is_here();
    if (event_is(event, "result")) {
        event_complete_result(event, &json);
        console_add_result(publisher->setup.console, event);
        may_wait = event_number(event, "attempts") == 0 && loop_is_here();
        if (publisher->setup.history)
            history_note_result(publisher->setup.history, event);
    } else if (event_is(event, "open")) {
        console_add_open(publisher->setup.console, event);
    }
    json_decref(event);
    reports_add_event(publisher->setup.reports, json.data);
    struct error err;
    if (journal_add(publisher->setup.journal, json.data, may_wait, &err) < 0)
        publisher_warn(publisher, err.text);
    if (may_wait)
        watch_soon(&publisher->flush);
}

/* Gives the id of the event that says what an attempt ran on. */
static struct digest_hex write_setup(struct publisher *publisher, const char *fingerprint)
{
    struct digest digest = digest_of(fingerprint, strlen(fingerprint));
    struct digest_hex id = digest_to_hex(&digest);
    uint64_t key;
    memcpy(&key, digest.bytes, sizeof key);
    id.text[2 * sizeof key] = 0;
    if (publisher->known_setups[key % KNOWN_SETUPS] == key)
        return id;
    publisher->known_setups[key % KNOWN_SETUPS] = key;
    json_t *event = event_create("setup");
    event_set_text(event, "id", id.text);
    event_set_text(event, "fingerprint", fingerprint);
    publisher_write(publisher, event);
    return id;
}

static struct digest_hex find_setup(struct publisher *publisher, const char *fingerprint)
{
    for (size_t i = 0; i < RECENT_SETUPS; i++)
        if (string_is(publisher->recent_setups[i].fingerprint, fingerprint))
            return publisher->recent_setups[i].id;
    struct recent_setup *oldest =
        &publisher->recent_setups[publisher->next_recent++ % RECENT_SETUPS];
    free(oldest->fingerprint);
    *oldest = (struct recent_setup){ xstrdup(fingerprint), write_setup(publisher, fingerprint) };
    return oldest->id;
}

/* Frees the logbook. The caller owns the fields. */
static json_t *take_attempt(struct publisher *publisher, struct logbook *logbook)
{
    struct digest_hex setup = { "" };
    if (logbook_fingerprint(logbook))
        setup = find_setup(publisher, logbook_fingerprint(logbook));
    if (logbook_error(logbook) && !publisher->warned_of_logs) {
        struct error err;
        error_format(&err, logbook_error(logbook), "cannot store the tests' output in %s",
                     publisher->setup.journal->run.folder);
        publisher_warn(publisher, err.text);
        publisher->warned_of_logs = true;
    }
    json_t *fields = logbook_close(logbook);
    if (*setup.text)
        event_set_text(fields, "setup", setup.text);
    return fields;
}

static void write_entry(void *context)
{
    auto_free struct waiting_entry *waiting = context;
    const struct output_entry *entry = &waiting->entry;
    struct publisher *publisher = waiting->publisher;
    json_t *earlier = entry->logbooks.count > 1 ? json_array() : NULL;
    for (size_t i = 0; i < entry->logbooks.count; i++) {
        json_t *attempt = take_attempt(publisher, entry->logbooks.items[i]);
        if (i + 1 < entry->logbooks.count)
            json_array_append_new(earlier, attempt);
        else
            json_object_update_missing_new(entry->event, attempt);
    }
    if (earlier)
        json_object_set_new(entry->event, "earlier", earlier);
    if (entry->said)
        publisher_say(publisher, entry->said);
    if (entry->event)
        publisher_write(publisher, entry->event);
    free(entry->said);
    free(entry->logbooks.items);
    if (publisher->waiting_entries-- > WAITING_ENTRIES_MAX)
        watch_soon(publisher->setup.on_room);
}

void publisher_add(struct publisher *publisher, struct output_entry entry)
{
    struct waiting_entry *waiting = xalloc(sizeof *waiting);
    *waiting = (struct waiting_entry){ publisher, entry };
    publisher->waiting_entries++;
    backlog_add(publisher->setup.log_rules->workers, NULL, write_entry, waiting);
}

bool publisher_is_full(const struct publisher *publisher)
{
    return publisher->waiting_entries > WAITING_ENTRIES_MAX;
}
