#include "controller/results/store/history.h"

#include "base/files.h"
#include "controller/results/store/database.h"
#include "controller/results/store/notes.h"
#include "controller/results/store/tracks.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    FEW_RECALLS = 256
};

/* What a test usually takes. The hash stands for its name: a clash would only misplace a test. */
struct usual {
    uint64_t name_hash, ms, gpu_bytes;
};

struct history {
    struct database *database;
    struct attempt_notes notes; /* not yet entered */

    ARRAY(struct usual) usuals;
    size_t sorted_count, recall_count;
    bool has_all_usuals;
};

struct history *history_new(const char *path, const char *state_folder)
{
    struct history *history = xalloc(sizeof *history);
    history->database = database_new(path, state_folder);
    return history;
}

void history_free(struct history *history)
{
    database_free(history->database);
    attempt_notes_clear(&history->notes);
    free(history->usuals.items);
    free(history);
}

/* FNV-1a. */
static uint64_t hash_name(const char *name)
{
    uint64_t hash = 0xcbf29ce484222325;
    for (; *name; name++)
        hash = (hash ^ (uint8_t)*name) * 0x100000001b3;
    return hash;
}

#define SELECT_USUALS "SELECT test, ms, bytes FROM durations LEFT JOIN gpu_memory USING (test)"

static void keep_usuals(struct history *history, const char *sql, const char *test)
{
    sqlite3_stmt *row = database_query(history->database, sql, test ? "t" : "", test);
    while (database_next(history->database, row))
        array_push(&history->usuals,
                   (struct usual){ hash_name(database_text(row, 0)),
                                   (uint64_t)LARGER(sqlite3_column_int64(row, 1), 1),
                                   (uint64_t)LARGER(sqlite3_column_int64(row, 2), 0) });
}

/* Each query locks the file anew. So whenever the tests asked for have doubled, this looks whether
 * they are a fair part of the history, and then reads all of it at once. */
static bool is_cheaper_to_recall_all(struct history *history)
{
    size_t asked = ++history->recall_count;
    if (asked < FEW_RECALLS || (asked & (asked - 1)))
        return false;
    int64_t too_many = 4 * (int64_t)asked;
    return database_run(history->database, "SELECT count(*) FROM (SELECT 1 FROM durations LIMIT ?)",
                        "i", too_many) < too_many;
}

int history_recall(struct history *history, const char *test, bool with_cases, struct error *err)
{
    int readable = history->has_all_usuals ? 0 : database_open_to_read(history->database, err);
    if (readable <= 0)
        return readable;
    history->has_all_usuals = !test || is_cheaper_to_recall_all(history);
    if (history->has_all_usuals) {
        history->usuals.count = history->sorted_count = 0;
        keep_usuals(history, SELECT_USUALS, NULL);
    } else {
        json_auto_t *name = event_value(test); /* spelled as in the journal */
        keep_usuals(history, SELECT_USUALS " WHERE test = ?", json_string_value(name));
        /* '0' is the character after '/'. */
        if (with_cases)
            keep_usuals(history, SELECT_USUALS " WHERE test > ?1 || '/' AND test < ?1 || '0'",
                        json_string_value(name));
    }
    return database_settle(history->database, err);
}

static int compare_hashes(const void *left, const void *right)
{
    const struct usual *a = left, *b = right;
    return (a->name_hash > b->name_hash) - (a->name_hash < b->name_hash);
}

static struct usual usual_of(struct history *history, const char *test)
{
    if (!history->usuals.count)
        return (struct usual){ 0 };
    if (history->sorted_count != history->usuals.count)
        array_sort(&history->usuals, compare_hashes);
    history->sorted_count = history->usuals.count;
    json_auto_t *name = event_value(test);
    struct usual wanted = { hash_name(json_string_value(name)) };
    const struct usual *found = bsearch(&wanted, history->usuals.items, history->usuals.count,
                                        sizeof wanted, compare_hashes);
    return found ? *found : wanted;
}

uint64_t history_duration_ms(struct history *history, const char *test)
{
    return usual_of(history, test).ms;
}

uint64_t history_gpu_bytes(struct history *history, const char *test)
{
    return usual_of(history, test).gpu_bytes;
}

/* While this file exists, a run could not be entered, so no suite's last run is known. */
static char *doubt_path(const struct history *history)
{
    return xformat("%s.doubt", database_path(history->database));
}

int history_unfinished(struct history *history, const char *suite, struct strings *tests,
                       struct error *err)
{
    struct database *database = history->database;
    int readable = database_open_to_read(database, err);
    if (readable < 0)
        return -1;
    bool is_known = false, has_ended = false;
    if (readable) {
        auto_free char *doubt = doubt_path(history);
        database_execute(database, "BEGIN");
        sqlite3_stmt *row =
            database_query(database, "SELECT run FROM suites WHERE suite = ?", "t", suite);
        while (database_next(database, row)) {
            is_known = true;
            has_ended = *database_text(row, 0) && access(doubt, F_OK) < 0;
        }
        row = database_query(database, "SELECT test FROM unfinished WHERE suite = ? ORDER BY test",
                             "t", suite);
        while (database_next(database, row))
            strings_add(tests, database_text(row, 0));
        database_execute(database, "COMMIT");
    }
    if (database_settle(database, err) < 0)
        return -1;
    if (has_ended)
        return 0;
    return error_set(
        err, 0, "%s\nrun them all once, with the same sources, --home and --history",
        is_known
            ? "the last run of these tests was killed, still runs, or is missing from the history"
            : "no earlier run of these tests is known");
}

int history_rates(struct history *history, const char *test, history_rate_visitor *visit,
                  void *context, struct error *err)
{
    struct database *database = history->database;
    int readable = database_open_to_read(database, err);
    if (readable <= 0)
        return readable;
    /* All are read first: `visit` may wait for a pager, and a reader's lock keeps writers out. */
    auto_strings struct strings cells = { 0 };
    const char *sql = test ? "SELECT test, host, recent FROM outcomes WHERE test = ? ORDER BY host"
                           : "SELECT test, host, recent FROM outcomes WHERE test IN"
                             " (SELECT test FROM outcomes WHERE instr(recent, 'F'))"
                             " ORDER BY test, host";
    sqlite3_stmt *row = database_query(database, sql, test ? "t" : "", test);
    while (database_next(database, row))
        for (int i = 0; i < 3; i++)
            strings_add(&cells, database_text(row, i));
    for (size_t i = 0; i < cells.count; i += 3) {
        struct history_rate rate = { cells.items[i], cells.items[i + 1], cells.items[i + 2] };
        for (const char *c = rate.recent; *c; c++, rate.attempts++)
            rate.failures += *c == 'F';
        visit(context, &rate);
    }
    return database_settle(database, err);
}

int history_past(struct history *history, const char *test, json_t *passes, json_t *failures,
                 struct error *err)
{
    int readable = database_open_to_read(history->database, err);
    if (readable <= 0)
        return readable;
    json_auto_t *name = event_value(test);
    tracks_read_past(history->database, json_string_value(name), passes, failures);
    return database_settle(history->database, err);
}

int history_read_all(struct history *history, int64_t first_day, struct past_tests *past,
                     struct error *err)
{
    int readable = database_open_to_read(history->database, err);
    if (readable <= 0)
        return readable;
    past_read(past, history->database, first_day);
    return database_settle(history->database, err);
}

void history_note_result(struct history *history, const json_t *result)
{
    attempt_notes_add(&history->notes, result);
}

static void add_outcome(struct database *database, const struct attempt_note *note, int64_t today)
{
    /* The rates are of what the program did, whatever was expected of it. */
    const char *mark = note->passed ? "." : "F";
    database_run(database,
                 "INSERT INTO outcomes VALUES (?1, ?2, ?3, ?5) ON CONFLICT (test, host)"
                 " DO UPDATE SET recent = substr(recent || ?3, -?4), day = excluded.day",
                 "tttii", note->test, note->host, mark, (int64_t)HISTORY_WINDOW, today);
    /* A failure may come early, so it can only raise an estimate. */
    database_run(database,
                 "INSERT INTO durations VALUES (?1, ?3, ?4) ON CONFLICT (test) DO UPDATE"
                 " SET ms = CASE ?2 WHEN 'F' THEN max(ms, ?3) ELSE (ms + ?3 + 1) / 2 END,"
                 " day = excluded.day",
                 "ttii", note->test, mark, note->duration_ms, today);
    /* Too little memory fails a test and too much only makes it wait, and a sample can miss the
     * peak. So the estimate rises at once, and sinks by an eighth of the gap with each pass. */
    if (note->gpu_bytes)
        database_run(database,
                     "INSERT INTO gpu_memory VALUES (?1, ?3, ?4) ON CONFLICT (test)"
                     " DO UPDATE SET day = excluded.day, bytes = max(?3,"
                     " CASE ?2 WHEN 'F' THEN bytes ELSE bytes - (bytes - ?3) / 8 END)",
                     "ttii", note->test, mark, note->gpu_bytes, today);
}

static void add_attempts(struct history *history, const struct history_update *update)
{
    int64_t run = 0, today = database_run(history->database, "SELECT " SQL_TODAY, "");
    struct attempt_note note;
    for (size_t at = 0; attempt_notes_next(&history->notes, &at, &note);) {
        if (!run)
            run = tracks_enter_run(history->database, update->run, update->commit, &note);
        tracks_add(history->database, run, &note);
        add_outcome(history->database, &note, today);
    }
}

static void add_suite(struct database *database, const struct history_update *update)
{
    database_run(database, "DELETE FROM unfinished WHERE suite = ?", "t", update->suite);
    database_run(database, "INSERT OR REPLACE INTO suites VALUES (?, ?, " SQL_TODAY ")", "tt",
                 update->suite, update->run ? update->run : "");
    for (size_t i = 0; update->run && i < update->unfinished->count; i++)
        database_run(database, "INSERT OR IGNORE INTO unfinished VALUES (?, ?)", "tt",
                     update->suite, update->unfinished->items[i]);
}

static const char pruning[] =
    "DELETE FROM durations WHERE " SQL_FORGOTTEN "; DELETE FROM outcomes WHERE " SQL_FORGOTTEN ";"
    "DELETE FROM suites WHERE " SQL_FORGOTTEN "; DELETE FROM gpu_memory WHERE " SQL_FORGOTTEN ";"
    "DELETE FROM unfinished WHERE suite NOT IN (SELECT suite FROM suites);";

static int add(struct history *history, const struct history_update *update, struct error *err)
{
    struct database *database = history->database;
    int writable = database_open_to_write(database, err);
    if (writable <= 0)
        return writable;
    if (update->run)
        add_attempts(history, update);
    auto_free char *doubt = doubt_path(history);
    bool is_in_doubt = access(doubt, F_OK) == 0;
    if (is_in_doubt)
        database_execute(database, "UPDATE suites SET run = ''");
    if (update->suite)
        add_suite(database, update);
    if (update->prune)
        database_execute(database, pruning);
    database_execute(database, "COMMIT");
    if (database_settle(database, err) < 0)
        return -1;
    if (is_in_doubt)
        (void)unlink(doubt);
    return 0;
}

int history_add(struct history *history, const struct history_update *update, struct error *err)
{
    int result = add(history, update, err);
    database_disconnect(history->database);
    if (update->suite && database_is_missed(history->database)) {
        auto_free char *doubt = doubt_path(history);
        (void)file_replace(doubt, "", 0, 0644);
    }
    return result;
}
