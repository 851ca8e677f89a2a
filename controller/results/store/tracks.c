/* runs      The name and the commit of each run.
 * tracks    A track's last pass, and its streak: how many attempts have failed since, and which of
 *           `failures` was the first. `latest` is a `struct stored_time` for each of the last runs
 *           in which it passed.
 * failures  A track's latest failures, and the first of its streak.
 * days      A track's counts for each day, which past.h describes. */
#include "controller/results/store/tracks.h"

#include "base/clock.h"

#include <endian.h>

enum {
    DAY_MS = 86400 * 1000,
    FAILURES_KEPT = 10,
    ROOM_BYTES = 64 * 1024 * 1024,
    DAYS_ALWAYS_KEPT = 7
};

static int64_t today(void)
{
    return (int64_t)(clock_wall_ms() / DAY_MS);
}

static int64_t day_of(const struct attempt_note *note)
{
    return note->started_ms ? note->started_ms / DAY_MS : today();
}

static int64_t used_bytes(struct database *database)
{
    return database_run(database,
                        "SELECT (page_count - freelist_count) * page_size"
                        " FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
                        "");
}

static void forget(struct database *database)
{
    database_execute(database, "DELETE FROM days WHERE " SQL_FORGOTTEN ";"
                               "DELETE FROM tracks WHERE " SQL_FORGOTTEN ";"
                               "DELETE FROM failures WHERE track NOT IN (SELECT id FROM tracks)");
    for (int64_t day = today() - 90;
         day < today() - DAYS_ALWAYS_KEPT && used_bytes(database) > ROOM_BYTES; day++)
        database_run(database, "DELETE FROM days WHERE day <= ?", "i", day);
    database_execute(database,
                     "DELETE FROM runs WHERE day < ifnull((SELECT min(day) FROM days), day + 1)"
                     " AND id NOT IN (SELECT run FROM failures)"
                     " AND id NOT IN (SELECT pass_run FROM tracks)");
}

int64_t tracks_enter_run(struct database *database, const char *name, const char *commit,
                         const struct attempt_note *first)
{
    if (database_run(database, "SELECT day FROM runs ORDER BY id DESC LIMIT 1", "") < today())
        forget(database);
    /* Calls that share a run end in any order, and only the first to begin may know its commit.
     * The same name with another commit is another run. */
    json_auto_t *valid = event_string(commit);
    commit = json_string_value(valid);
    int64_t id = database_run(database,
                              "SELECT id FROM runs WHERE id = (SELECT max(id) FROM runs"
                              " WHERE name = ?1) AND ifnull(commit_id = ?2, true)",
                              "tt", name, commit);
    if (!id) {
        database_run(database, "INSERT INTO runs (name) VALUES (?)", "t", name);
        id = database_new_id(database);
    }
    database_run(database, "UPDATE runs SET commit_id = ifnull(?, commit_id), day = ? WHERE id = ?",
                 "tii", commit, day_of(first), id);
    return id;
}

size_t tracks_read_times(sqlite3_stmt *row, int column, struct stored_time *times)
{
    const void *blob = sqlite3_column_blob(row, column);
    size_t count = SMALLER((size_t)sqlite3_column_bytes(row, column) / sizeof *times, TIMES_KEPT);
    if (count)
        memcpy(times, blob, count * sizeof *times);
    return count;
}

struct track {
    int64_t id, streak, streak_start, pass_run;
    struct stored_time latest[TIMES_KEPT + 1];
    size_t latest_count;
};

static struct track find_track(struct database *database, const struct attempt_note *note)
{
    struct track track = { 0 };
    sqlite3_stmt *row =
        database_query(database,
                       "SELECT id, streak, streak_start, pass_run, latest FROM tracks"
                       " WHERE test = ? AND vary = ? AND model = ? AND host = ?",
                       "tttt", note->test, note->vary, note->model, note->host);
    while (database_next(database, row)) {
        track = (struct track){ sqlite3_column_int64(row, 0), sqlite3_column_int(row, 1),
                                sqlite3_column_int64(row, 2), sqlite3_column_int64(row, 3) };
        track.latest_count = tracks_read_times(row, 4, track.latest);
    }
    if (track.id)
        return track;
    database_run(database,
                 "INSERT INTO tracks (test, vary, model, host, streak, streak_start, pass_run)"
                 " VALUES (?, ?, ?, ?, 0, 0, 0)",
                 "tttt", note->test, note->vary, note->model, note->host);
    return (struct track){ database_new_id(database) };
}

static void add_failure(struct database *database, struct track track, int64_t run,
                        const struct attempt_note *note)
{
    database_run(database, "INSERT INTO failures VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                 "iiitttttt", track.id, run, note->started_ms, note->job, note->device,
                 note->driver, status_name(note->status), note->cause, note->crash);
    /* A retry may pass on another host, and this track would then seem to be failing still. */
    if (!note->passed_later && !track.streak++)
        track.streak_start = database_new_id(database);
    database_run(database, "UPDATE tracks SET day = ?, streak = ?, streak_start = ? WHERE id = ?",
                 "iiii", day_of(note), track.streak, track.streak_start, track.id);
    database_run(database,
                 "DELETE FROM failures WHERE track = ?1 AND id != ?2 AND id <= (SELECT id"
                 " FROM failures WHERE track = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?3)",
                 "iii", track.id, track.streak_start, (int64_t)FAILURES_KEPT);
}

static void add_pass(struct database *database, struct track track, int64_t run,
                     const struct attempt_note *note)
{
    if (track.pass_run != run)
        track.latest[track.latest_count++] =
            (struct stored_time){ htole32((uint32_t)run), htole32((uint32_t)note->duration_ms) };
    size_t kept = SMALLER(track.latest_count, TIMES_KEPT);
    sqlite3_stmt *update = database_query(
        database,
        "UPDATE tracks SET day = ?, streak = 0, streak_start = 0, pass_run = ?, pass_ms = ?,"
        " pass_job = ?, pass_device = ?, pass_driver = ?, latest = ?8 WHERE id = ?7",
        "iiittti", day_of(note), run, note->started_ms, note->job, note->device, note->driver,
        track.id);
    sqlite3_bind_blob(update, 8, track.latest + track.latest_count - kept,
                      (int)(kept * sizeof *track.latest), SQLITE_STATIC);
    database_finish(database, update);
}

/* An older rrun that shares the file writes only `outcomes`, which does not tell apart the tracks
 * of a test on one host. */
static bool has_passed_unseen(struct database *database, const struct attempt_note *note)
{
    return database_run(database,
                        "SELECT recent LIKE '%.' AND (SELECT count(*) FROM tracks"
                        " WHERE test = ?1 AND host = ?2) = 1"
                        " FROM outcomes WHERE test = ?1 AND host = ?2",
                        "tt", note->test, note->host);
}

void tracks_add(struct database *database, int64_t run, const struct attempt_note *note)
{
    struct track track = find_track(database, note);
    if (track.streak && has_passed_unseen(database, note))
        track.streak = track.streak_start = 0;
    int64_t ended = note->passed ? track.streak : 0, retried = note->passed_later;
    if (ended && run == database_run(database, "SELECT run FROM failures WHERE id = ?", "i",
                                     track.streak_start)) {
        retried = ended;
        ended = 0;
    }
    if (note->passed)
        add_pass(database, track, run, note);
    else
        add_failure(database, track, run, note);
    database_run(
        database,
        "INSERT INTO days VALUES (?1, ?2, ?3, ?4, NOT ?4, ?5, ?6, ?7, ?8)"
        " ON CONFLICT (day, track) DO UPDATE SET passes = passes + ?4,"
        " failures = failures + (NOT ?4), flakes = flakes + ?5,"
        " recoveries = recoveries + ?6, retried = retried + ?7, passes_ms = passes_ms + ?8",
        "iiiiiiii", day_of(note), track.id, run, (int64_t)note->passed,
        retried + (ended <= LONGEST_FLAKE ? ended : 0), (int64_t)(ended && ended <= SHORT_STREAK),
        retried, note->passed ? note->duration_ms : INT64_C(0));
}

/* The columns of `sql` are the time, `vary`, and then fields under their own names. */
static void read_attempts(struct database *database, const char *sql, const char *test,
                          json_t *attempts)
{
    sqlite3_stmt *row = database_query(database, sql, "t", test);
    while (database_next(database, row)) {
        json_t *attempt = json_object(), *vary = json_loads(database_text(row, 1), 0, NULL);
        event_set_seconds(attempt, "started", (uint64_t)sqlite3_column_int64(row, 0));
        json_object_set_new(attempt, "vary", vary ? vary : json_object());
        for (int i = 2; i < sqlite3_column_count(row); i++)
            event_set_text(attempt, sqlite3_column_name(row, i), database_text(row, i));
        json_array_append_new(attempts, attempt);
    }
}

void tracks_read_past(struct database *database, const char *test, json_t *passes, json_t *failures)
{
    read_attempts(database,
                  "SELECT pass_ms, vary, 'pass' AS status, name AS run, commit_id AS \"commit\","
                  " pass_job AS job, host, pass_device AS device, model, pass_driver AS driver"
                  " FROM tracks JOIN runs ON runs.id = pass_run WHERE test = ?"
                  " ORDER BY pass_ms DESC",
                  test, passes);
    read_attempts(database,
                  "SELECT time_ms, vary, status, name AS run, commit_id AS \"commit\", job, host,"
                  " device, model, driver, cause AS reason, crash FROM tracks"
                  " JOIN failures ON track = tracks.id JOIN runs ON runs.id = run WHERE test = ?"
                  " ORDER BY time_ms DESC, failures.id DESC",
                  test, failures);
}
