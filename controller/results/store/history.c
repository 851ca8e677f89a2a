#include "controller/results/store/history.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/loop.h"
#include "base/path.h"

#include <endian.h>
#include <fcntl.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    APPLICATION_ID = 0x7272756e, /* "rrun" */
    LOCK_WAIT_MS = 2000,
    FEW_RECALLS = 256,
    /* Where user_version and application_id are, in the 32-bit words of a database's header. */
    HEADER_FORMAT = 60 / 4,
    HEADER_APPLICATION = 68 / 4
};

#define FROM_NEWER_RRUN "a newer rrun wrote it\nupgrade rrun, or name another with --history"

#define TODAY "(strftime('%s', 'now') / 86400)"
#define FORGOTTEN "day < " TODAY " - 90"

static const char schema[] =
    "CREATE TABLE durations (test TEXT PRIMARY KEY, ms INTEGER, day INTEGER) WITHOUT ROWID;"
    "CREATE TABLE outcomes (test TEXT, host TEXT, recent TEXT, day INTEGER,"
    "  PRIMARY KEY (test, host)) WITHOUT ROWID;"
    "CREATE TABLE suites (suite TEXT PRIMARY KEY, run TEXT, day INTEGER) WITHOUT ROWID;"
    "CREATE TABLE unfinished (suite TEXT, test TEXT, PRIMARY KEY (suite, test)) WITHOUT ROWID;";

static const char pruning[] =
    "DELETE FROM durations WHERE " FORGOTTEN "; DELETE FROM outcomes WHERE " FORGOTTEN ";"
    "DELETE FROM suites WHERE " FORGOTTEN ";"
    "DELETE FROM unfinished WHERE suite NOT IN (SELECT suite FROM suites);";

enum query {
    GET_FORMAT,
    GET_DURATION,
    GET_CASE_DURATIONS,
    GET_ALL_DURATIONS,
    COUNT_DURATIONS,
    GET_SUITE,
    GET_UNFINISHED,
    GET_RATES,
    GET_FAILING_RATES,
    ADD_DURATION,
    ADD_OUTCOME,
    ADD_SUITE,
    ADD_UNFINISHED,
    DROP_UNFINISHED,
    QUERY_COUNT
};

static const char *const queries[QUERY_COUNT] = {
    [GET_FORMAT] = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
                   " FROM pragma_application_id, pragma_user_version",
    [GET_DURATION] = "SELECT test, ms FROM durations WHERE test = ?1",
    /* '0' is the character after '/'. */
    [GET_CASE_DURATIONS] =
        "SELECT test, ms FROM durations WHERE test > ?1 || '/' AND test < ?1 || '0'",
    [GET_ALL_DURATIONS] = "SELECT test, ms FROM durations",
    [COUNT_DURATIONS] = "SELECT count(*) FROM (SELECT 1 FROM durations LIMIT ?1)",
    [GET_SUITE] = "SELECT run FROM suites WHERE suite = ?1",
    [GET_UNFINISHED] = "SELECT test FROM unfinished WHERE suite = ?1 ORDER BY test",
    [GET_RATES] = "SELECT test, host, recent FROM outcomes WHERE test = ?1 ORDER BY host",
    [GET_FAILING_RATES] = "SELECT test, host, recent FROM outcomes WHERE test IN"
                          " (SELECT test FROM outcomes WHERE instr(recent, 'F'))"
                          " ORDER BY test, host",
    /* A failure may come early, so it can only raise the estimate. */
    [ADD_DURATION] = "INSERT INTO durations VALUES (?1, ?3, " TODAY ") ON CONFLICT (test) DO UPDATE"
                     " SET ms = CASE ?2 WHEN 'F' THEN max(ms, ?3) ELSE (ms + ?3 + 1) / 2 END,"
                     " day = excluded.day",
    [ADD_OUTCOME] = "INSERT INTO outcomes VALUES (?1, ?2, ?3, " TODAY ") ON CONFLICT (test, host)"
                    " DO UPDATE SET recent = substr(recent || ?3, -?4), day = excluded.day",
    [ADD_SUITE] = "INSERT OR REPLACE INTO suites VALUES (?1, ?2, " TODAY ")",
    [ADD_UNFINISHED] = "INSERT OR IGNORE INTO unfinished VALUES (?1, ?2)",
    [DROP_UNFINISHED] = "DELETE FROM unfinished WHERE suite = ?1",
};

struct outcome_note {
    uint64_t duration_ms;
    bool passed;
};

/* The hash stands for the name. A clash would only misplace a test in the queue. */
struct known_duration {
    uint64_t name_hash, ms;
};

struct history {
    char *path;
    bool named_by_user;
    sqlite3 *db;
    sqlite3_stmt *statements[QUERY_COUNT];
    int fault; /* the first of SQLite's errors; later statements then do nothing */
    bool empty, given_up;
    bool is_foreign;        /* it is no history at all */
    struct buffer outcomes; /* not yet entered: a `struct outcome_note`, a test and a host each */

    ARRAY(struct known_duration) durations;
    size_t sorted_count, recall_count;
    bool has_all_durations;
};

struct history *history_new(const char *path, const char *state_folder)
{
    struct history *history = xalloc(sizeof *history);
    history->named_by_user = path;
    /* The leading "./" keeps SQLite from taking a name for a URI or for ":memory:". */
    if (path || state_folder) {
        auto_free char *plain = path ? xstrdup(path) : path_join(state_folder, "history.sqlite");
        history->path = path_join(".", plain);
    }
    history->given_up = !history->path;
    return history;
}

static void disconnect(struct history *history)
{
    for (size_t i = 0; i < QUERY_COUNT; i++) {
        sqlite3_finalize(history->statements[i]);
        history->statements[i] = NULL;
    }
    sqlite3_close(history->db);
    history->db = NULL;
    history->fault = SQLITE_OK;
}

void history_free(struct history *history)
{
    disconnect(history);
    buffer_clear(&history->outcomes);
    free(history->durations.items);
    free(history->path);
    free(history);
}

static void execute(struct history *history, const char *sql)
{
    if (!history->fault)
        history->fault = sqlite3_exec(history->db, sql, NULL, NULL, NULL);
}

/* Readies a query with its first two parameters. SQLite ignores a NULL statement. */
static sqlite3_stmt *begin(struct history *history, enum query query, const char *first,
                           const char *second)
{
    sqlite3_stmt **statement = &history->statements[query];
    if (!history->fault && !*statement)
        history->fault = sqlite3_prepare_v2(history->db, queries[query], -1, statement, NULL);
    if (*statement && first)
        sqlite3_bind_text(*statement, 1, first, -1, SQLITE_STATIC);
    if (*statement && second)
        sqlite3_bind_text(*statement, 2, second, -1, SQLITE_STATIC);
    return *statement;
}

/* Whether there is another row. A query that has come to its end holds no lock. */
static bool next(struct history *history, sqlite3_stmt *statement)
{
    if (history->fault)
        return false;
    int step = sqlite3_step(statement);
    if (step == SQLITE_ROW)
        return true;
    history->fault = step == SQLITE_DONE ? SQLITE_OK : step;
    sqlite3_reset(statement);
    return false;
}

static const char *column(sqlite3_stmt *statement, int index)
{
    const char *text = (const char *)sqlite3_column_text(statement, index);
    return text ? text : "";
}

enum owner {
    OWNER_UNKNOWN,
    OWNER_THIS_RRUN,
    OWNER_NEWER_RRUN
};

/* From the file's header, since SQLite calls a schema that is too new for it damaged. Closing the
 * file drops this process's locks on it, so there must be no connection. */
static enum owner read_owner(const char *path)
{
    uint32_t header[HEADER_APPLICATION + 1];
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (read(fd, header, sizeof header) != sizeof header ||
        be32toh(header[HEADER_APPLICATION]) != APPLICATION_ID)
        return OWNER_UNKNOWN;
    return be32toh(header[HEADER_FORMAT]) > HISTORY_FORMAT ? OWNER_NEWER_RRUN : OWNER_THIS_RRUN;
}

static int give_up(struct history *history, const char *why, struct error *err)
{
    disconnect(history);
    history->given_up = true;
    return error_set(err, 0, "cannot use the history in %s: %s", history->path, why);
}

/* Sets a damaged file aside, so that the next use starts anew. One that the user named may be
 * something else altogether, and is then left alone. */
static int settle_damage(struct history *history, struct error *err)
{
    const char *why = sqlite3_errstr(history->fault);
    int has_moved = false; /* another call has set it aside, and the file there now is sound */
    sqlite3_file_control(history->db, "main", SQLITE_FCNTL_HAS_MOVED, &has_moved);
    disconnect(history);
    enum owner owner = read_owner(history->path);
    if (owner == OWNER_NEWER_RRUN)
        return give_up(history, FROM_NEWER_RRUN, err);
    auto_free char *aside = xformat("%s.broken", history->path);
    bool is_ours = !history->named_by_user || owner == OWNER_THIS_RRUN;
    if (has_moved || (is_ours && rename(history->path, aside) == 0))
        return error_set(err, 0,
                         "cannot use the history in %s: %s\nit is now %s, and a new history begins",
                         history->path, why, aside);
    history->is_foreign = true;
    give_up(history, why, err);
    return error_hint(err, "name another with --history, or remove it if it is a damaged history");
}

/* Turns a fault into an error. */
static int settle(struct history *history, struct error *err)
{
    int fault = history->fault;
    if (!fault)
        return 0;
    /* With these queries, a plain SQLITE_ERROR means that a table is not as it should be. */
    if (fault == SQLITE_CORRUPT || fault == SQLITE_NOTADB || fault == SQLITE_ERROR)
        return settle_damage(history, err);
    int cause =
        fault == SQLITE_CANTOPEN || fault == SQLITE_IOERR ? sqlite3_system_errno(history->db) : 0;
    return give_up(history, cause ? strerror(cause) : sqlite3_errstr(fault), err);
}

static int check_format(struct history *history, struct error *err)
{
    int application = 0, format = 0;
    sqlite3_stmt *row = begin(history, GET_FORMAT, NULL, NULL);
    while (next(history, row)) {
        application = sqlite3_column_int(row, 0);
        format = sqlite3_column_int(row, 1);
        history->empty = !application && !format && !sqlite3_column_int(row, 2);
    }
    if (history->fault)
        return settle(history, err);
    if (history->empty || (application == APPLICATION_ID && format <= HISTORY_FORMAT))
        return 0;
    history->is_foreign = application != APPLICATION_ID;
    return give_up(history,
                   history->is_foreign
                       ? "it is another program's database\nname another with --history"
                       : FROM_NEWER_RRUN,
                   err);
}

static void connect_to_file(struct history *history, int flags)
{
    history->fault = sqlite3_open_v2(history->path, &history->db, flags, NULL);
    sqlite3_busy_timeout(history->db, LOCK_WAIT_MS);
    /* The file may come from a CI cache that other jobs write, so it gets to run no SQL. */
    sqlite3_db_config(history->db, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
    sqlite3_db_config(history->db, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
}

/* Gives 1 if there is something to read. */
static int open_to_read(struct history *history, struct error *err)
{
    loop_expect_off("reading the history");
    if (!history->db && !history->given_up && !history->empty) {
        history->empty = access(history->path, F_OK) < 0;
        if (history->empty)
            return 0;
        connect_to_file(history, SQLITE_OPEN_READWRITE);
        if (check_format(history, err) < 0)
            return -1;
    }
    return history->db && !history->empty;
}

/* FNV-1a. */
static uint64_t hash_name(const char *name)
{
    uint64_t hash = 0xcbf29ce484222325;
    for (; *name; name++)
        hash = (hash ^ (uint8_t)*name) * 0x100000001b3;
    return hash;
}

static void keep_durations(struct history *history, enum query query, const char *test)
{
    for (sqlite3_stmt *row = begin(history, query, test, NULL); next(history, row);)
        array_push(&history->durations,
                   (struct known_duration){ hash_name(column(row, 0)),
                                            (uint64_t)LARGER(sqlite3_column_int64(row, 1), 1) });
}

/* Each query locks the file anew. So whenever the tests asked for have doubled, this looks whether
 * they are a fair part of the history, and then reads all of it at once. */
static bool is_cheaper_to_recall_all(struct history *history)
{
    size_t asked = ++history->recall_count;
    if (asked < FEW_RECALLS || (asked & (asked - 1)))
        return false;
    int64_t too_many = 4 * (int64_t)asked;
    sqlite3_stmt *row = begin(history, COUNT_DURATIONS, NULL, NULL);
    sqlite3_bind_int64(row, 1, too_many);
    bool is_cheaper = false;
    while (next(history, row))
        is_cheaper = sqlite3_column_int64(row, 0) < too_many;
    return is_cheaper;
}

int history_recall(struct history *history, const char *test, bool with_cases, struct error *err)
{
    int readable = history->has_all_durations ? 0 : open_to_read(history, err);
    if (readable <= 0)
        return readable;
    history->has_all_durations = !test || is_cheaper_to_recall_all(history);
    if (history->has_all_durations) {
        history->durations.count = history->sorted_count = 0;
        keep_durations(history, GET_ALL_DURATIONS, NULL);
    } else {
        json_auto_t *name = event_value(test); /* spelled as in the journal */
        keep_durations(history, GET_DURATION, json_string_value(name));
        if (with_cases)
            keep_durations(history, GET_CASE_DURATIONS, json_string_value(name));
    }
    return settle(history, err);
}

static int compare_hashes(const void *left, const void *right)
{
    const struct known_duration *a = left, *b = right;
    return (a->name_hash > b->name_hash) - (a->name_hash < b->name_hash);
}

uint64_t history_duration_ms(struct history *history, const char *test)
{
    if (!history->durations.count)
        return 0;
    if (history->sorted_count != history->durations.count)
        array_sort(&history->durations, compare_hashes);
    history->sorted_count = history->durations.count;
    json_auto_t *name = event_value(test);
    struct known_duration wanted = { hash_name(json_string_value(name)) };
    const struct known_duration *found = bsearch(
        &wanted, history->durations.items, history->durations.count, sizeof wanted, compare_hashes);
    return found ? found->ms : 0;
}

/* While this file exists, a run could not be entered, so no suite's last run is known. */
static char *doubt_path(const struct history *history)
{
    return xformat("%s.doubt", history->path);
}

int history_unfinished(struct history *history, const char *suite, struct strings *tests,
                       struct error *err)
{
    int readable = open_to_read(history, err);
    if (readable < 0)
        return -1;
    bool is_known = false, has_ended = false;
    if (readable) {
        auto_free char *doubt = doubt_path(history);
        execute(history, "BEGIN");
        for (sqlite3_stmt *row = begin(history, GET_SUITE, suite, NULL); next(history, row);) {
            is_known = true;
            has_ended = *column(row, 0) && access(doubt, F_OK) < 0;
        }
        for (sqlite3_stmt *row = begin(history, GET_UNFINISHED, suite, NULL); next(history, row);)
            strings_add(tests, column(row, 0));
        execute(history, "COMMIT");
    }
    if (settle(history, err) < 0)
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
    int readable = open_to_read(history, err);
    if (readable <= 0)
        return readable;
    /* All are read first: `visit` may wait for a pager, and a reader's lock keeps writers out. */
    auto_strings struct strings cells = { 0 };
    sqlite3_stmt *row = begin(history, test ? GET_RATES : GET_FAILING_RATES, test, NULL);
    while (next(history, row))
        for (int i = 0; i < 3; i++)
            strings_add(&cells, column(row, i));
    for (size_t i = 0; i < cells.count; i += 3) {
        struct history_rate rate = { cells.items[i], cells.items[i + 1], cells.items[i + 2] };
        for (const char *c = rate.recent; *c; c++, rate.attempts++)
            rate.failures += *c == 'F';
        visit(context, &rate);
    }
    return settle(history, err);
}

void history_note_result(struct history *history, const json_t *result)
{
    const json_t *attempt;
    for (size_t i = 0; (attempt = event_attempt(result, i)); i++) {
        enum status status = event_status(attempt);
        if (!status_ran(status))
            continue;
        /* The rates are of what the program did, whatever was expected of it. */
        struct outcome_note note = { event_duration_ms(attempt), status == STATUS_PASS ||
                                                                     status == STATUS_XPASS ||
                                                                     status == STATUS_FLAKY };
        buffer_add(&history->outcomes, &note, sizeof note);
        buffer_add_field(&history->outcomes, event_text(result, "test"));
        buffer_add_field(&history->outcomes, event_text(attempt, "host"));
    }
}

static void add_outcomes(struct history *history)
{
    for (size_t at = 0; at < history->outcomes.size;) {
        struct outcome_note note;
        memcpy(&note, history->outcomes.data + at, sizeof note);
        const char *test = history->outcomes.data + at + sizeof note,
                   *host = test + strlen(test) + 1, *mark = note.passed ? "." : "F";
        at += sizeof note + strlen(test) + strlen(host) + 2;

        sqlite3_stmt *add = begin(history, ADD_OUTCOME, test, host);
        sqlite3_bind_text(add, 3, mark, -1, SQLITE_STATIC);
        sqlite3_bind_int(add, 4, HISTORY_WINDOW);
        next(history, add);
        add = begin(history, ADD_DURATION, test, mark);
        sqlite3_bind_int64(add, 3, (int64_t)note.duration_ms);
        next(history, add);
    }
}

static void add_suite(struct history *history, const struct history_update *update)
{
    next(history, begin(history, DROP_UNFINISHED, update->suite, NULL));
    next(history, begin(history, ADD_SUITE, update->suite, update->run ? update->run : ""));
    for (size_t i = 0; update->run && i < update->unfinished->count; i++)
        next(history, begin(history, ADD_UNFINISHED, update->suite, update->unfinished->items[i]));
}

static int open_to_write(struct history *history, struct error *err)
{
    disconnect(history);
    auto_free char *parent = path_parent(history->path);
    (void)folder_make(AT_FDCWD, parent, 0777);
    connect_to_file(history, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE);
    /* Waiting for the disk would cost each launcher call more than its test. With no
     * spills, readers are kept out only for the commit. WAL would not work in a home on NFS. */
    execute(history, "PRAGMA synchronous = OFF; PRAGMA cache_spill = OFF; BEGIN IMMEDIATE");
    if (check_format(history, err) < 0)
        return -1;
    if (history->empty) {
        auto_free char *setup = xformat("%s PRAGMA application_id = %d; PRAGMA user_version = %d",
                                        schema, APPLICATION_ID, HISTORY_FORMAT);
        execute(history, setup);
        history->empty = false;
    }
    return 0;
}

static int add(struct history *history, const struct history_update *update, struct error *err)
{
    if (open_to_write(history, err) < 0)
        return -1;
    if (update->run)
        add_outcomes(history);
    auto_free char *doubt = doubt_path(history);
    bool is_in_doubt = access(doubt, F_OK) == 0;
    if (is_in_doubt)
        execute(history, "UPDATE suites SET run = ''");
    if (update->suite)
        add_suite(history, update);
    if (update->prune)
        execute(history, pruning);
    execute(history, "COMMIT");
    if (is_in_doubt && !history->fault)
        (void)unlink(doubt);
    return settle(history, err);
}

int history_add(struct history *history, const struct history_update *update, struct error *err)
{
    loop_expect_off("writing the history");
    int result = history->given_up ? 0 : add(history, update, err);
    disconnect(history);
    if (update->suite && history->path && history->given_up && !history->is_foreign) {
        auto_free char *doubt = doubt_path(history);
        (void)file_replace(doubt, "", 0, 0644);
    }
    return result;
}
