#include "controller/results/store/past.h"

#include "controller/results/store/tracks.h"

#include <endian.h>
#include <stdlib.h>

/* Far past any that rrun writes, and small enough to add up. */
#define COUNT_MAX 10000000
#define DAY_TOTAL_MAX_MS (INT64_C(1) << 40)

struct past_reader {
    struct past_tests *past;
    struct database *database;
    int64_t first_day;
    ARRAY(const char *) marks; /* for each track, its test's outcomes on its host, or NULL */
};

static const char *keep(struct past_reader *reader, sqlite3_stmt *row, int column)
{
    const char *text = database_text(row, column);
    return *text ? arena_strdup(&reader->past->arena, text) : "";
}

static uint32_t count_in(sqlite3_stmt *row, int column)
{
    int64_t count = sqlite3_column_int64(row, column);
    return count > 0 ? (uint32_t)SMALLER(count, COUNT_MAX) : 0;
}

/* Runs and tracks both start with their id. */
static int compare_ids(const void *left, const void *right)
{
    const int64_t *a = left, *b = right;
    return (*a > *b) - (*a < *b);
}

#define find_by_id(array, wanted)                                                                  \
    ((array)->count ? bsearch(&(int64_t){ wanted }, (array)->items, (array)->count,                \
                              sizeof *(array)->items, compare_ids)                                 \
                    : NULL)

const struct past_run *past_find_run(const struct past_tests *past, int64_t id)
{
    return find_by_id(&past->runs, id);
}

static void read_runs(struct past_reader *reader)
{
    sqlite3_stmt *row = database_query(reader->database,
                                       "SELECT id, day, name, commit_id FROM runs ORDER BY id", "");
    while (database_next(reader->database, row))
        array_push(&reader->past->runs,
                   (struct past_run){ sqlite3_column_int64(row, 0), count_in(row, 1),
                                      keep(reader, row, 2), keep(reader, row, 3) });
}

/* From five columns: the run, the time, the job, the device and the driver. */
static struct past_attempt read_attempt(struct past_reader *reader, sqlite3_stmt *row, int at)
{
    return (struct past_attempt){ past_find_run(reader->past, sqlite3_column_int64(row, at)),
                                  LARGER(sqlite3_column_int64(row, at + 1), 0),
                                  keep(reader, row, at + 2),
                                  keep(reader, row, at + 3),
                                  keep(reader, row, at + 4),
                                  "pass",
                                  "" };
}

static void read_times(struct past_reader *reader, sqlite3_stmt *row, int column,
                       struct past_track *track)
{
    struct stored_time stored[TIMES_KEPT];
    track->time_count = tracks_read_times(row, column, stored);
    track->times = arena_new(&reader->past->arena, struct past_time, track->time_count);
    for (size_t i = 0; i < track->time_count; i++)
        track->times[i] = (struct past_time){ le32toh(stored[i].run), le32toh(stored[i].ms) };
}

/* The table `outcomes` is all that an older rrun writes. It does not tell apart the tracks of a
 * test on one host, so it adds only to a track that is alone there. */
static void read_tracks(struct past_reader *reader)
{
    sqlite3_stmt *row = database_query(
        reader->database,
        "SELECT id, test, vary, model, host, max(own.day, ifnull(outcomes.day, 0)), streak,"
        " pass_run, pass_ms, pass_job, pass_device, pass_driver, latest, recent,"
        " (SELECT count(*) FROM tracks WHERE test = own.test AND host = own.host)"
        " FROM tracks AS own LEFT JOIN outcomes USING (test, host) WHERE own.day >= ? ORDER BY id",
        "i", reader->first_day);
    while (database_next(reader->database, row)) {
        struct past_track track = { sqlite3_column_int64(row, 0), keep(reader, row, 1),
                                    keep(reader, row, 2),         keep(reader, row, 3),
                                    keep(reader, row, 4),         count_in(row, 5),
                                    read_attempt(reader, row, 7), count_in(row, 6) };
        read_times(reader, row, 12, &track);
        track.has_ever_passed = track.pass.run;
        array_push(&reader->past->tracks, track);
        array_push(&reader->marks, count_in(row, 14) == 1 ? keep(reader, row, 13) : NULL);
    }
}

static void read_failures(struct past_reader *reader)
{
    sqlite3_stmt *row = database_query(
        reader->database,
        "SELECT track, run, time_ms, job, device, driver, status, ifnull(nullif(crash, ''), cause),"
        " streak AND failures.id >= streak_start FROM failures JOIN tracks ON track = tracks.id"
        " ORDER BY failures.id",
        "");
    while (database_next(reader->database, row)) {
        struct past_track *track = find_by_id(&reader->past->tracks, sqlite3_column_int64(row, 0));
        struct past_attempt failure = read_attempt(reader, row, 1);
        failure.status = keep(reader, row, 6);
        failure.cause = keep(reader, row, 7);
        failure.is_in_streak = count_in(row, 8);
        if (track && failure.run)
            array_push(&track->failures, failure);
    }
}

static void read_days(struct past_reader *reader)
{
    sqlite3_stmt *row = database_query(reader->database,
                                       "SELECT track, day, first_run, passes, failures, flakes,"
                                       " recoveries, retried, passes_ms FROM days WHERE day >= ?"
                                       " ORDER BY day",
                                       "i", reader->first_day);
    while (database_next(reader->database, row)) {
        struct past_track *track = find_by_id(&reader->past->tracks, sqlite3_column_int64(row, 0));
        int64_t passes_ms = LARGER(sqlite3_column_int64(row, 8), 0);
        if (track)
            array_push(&track->days,
                       (struct past_day){
                           (int32_t)count_in(row, 1), (uint32_t)sqlite3_column_int64(row, 2),
                           count_in(row, 3), count_in(row, 4), count_in(row, 5), count_in(row, 6),
                           count_in(row, 7), (float)SMALLER(passes_ms, DAY_TOTAL_MAX_MS) });
    }
}

/* Counts the first `size` marks, and gives how many failures they end with. */
static unsigned count_marks(struct past_day *sum, const char *marks, size_t size)
{
    unsigned streak = 0;
    for (size_t i = 0; i < size; i++) {
        if (marks[i] == 'F') {
            sum->failures++;
            streak++;
            continue;
        }
        sum->passes++;
        sum->flakes += streak <= LONGEST_FLAKE ? streak : 0;
        sum->recoveries += streak && streak <= SHORT_STREAK;
        streak = 0;
    }
    return streak;
}

/* `has_all_days` says that the days of the track reach back to its first attempt. */
static void add_marks(struct past_track *track, const char *marks, bool has_all_days)
{
    size_t size = strlen(marks), dated = 0;
    array_each(day, &track->days)
        dated += day->passes + day->failures;
    if (has_all_days && dated < size)
        count_marks(&track->undated, marks, size - dated);
    track->has_ever_passed |= strchr(marks, '.') != NULL;
    /* An older rrun has seen it pass since. */
    if (string_ends_with(marks, "."))
        track->streak = 0;
}

static void read_old_tracks(struct past_reader *reader)
{
    sqlite3_stmt *row = database_query(reader->database,
                                       "SELECT test, host, day, recent FROM outcomes AS own"
                                       " WHERE day >= ? AND NOT EXISTS (SELECT 1 FROM tracks"
                                       " WHERE test = own.test AND host = own.host)",
                                       "i", reader->first_day);
    while (database_next(reader->database, row)) {
        struct past_track track = { .test = keep(reader, row, 0),
                                    .vary = "",
                                    .model = "",
                                    .host = keep(reader, row, 1),
                                    .last_day = count_in(row, 2) };
        const char *marks = database_text(row, 3);
        track.streak = count_marks(&track.undated, marks, strlen(marks));
        track.has_ever_passed = track.undated.passes;
        array_push(&reader->past->tracks, track);
    }
}

static int compare_tracks(const void *left, const void *right)
{
    const struct past_track *a = left, *b = right;
    int order = strcmp(a->test, b->test);
    order = order ? order : strcmp(a->vary, b->vary);
    order = order ? order : strcmp(a->model, b->model);
    return order ? order : strcmp(a->host, b->host);
}

void past_read(struct past_tests *past, struct database *database, int64_t first_day)
{
    struct past_reader reader = { past, database, first_day };
    database_execute(database, "BEGIN");
    read_runs(&reader);
    read_tracks(&reader);
    read_failures(&reader);
    read_days(&reader);
    bool has_all_days =
        !database_run(database, "SELECT 1 FROM days WHERE day < ? LIMIT 1", "i", first_day);
    for (size_t i = 0; i < reader.marks.count; i++)
        if (reader.marks.items[i])
            add_marks(&past->tracks.items[i], reader.marks.items[i], has_all_days);
    read_old_tracks(&reader);
    database_execute(database, "COMMIT");
    array_sort(&past->tracks, compare_tracks);
    free(reader.marks.items);
}

void past_clear(struct past_tests *past)
{
    array_each(track, &past->tracks) {
        free(track->failures.items);
        free(track->days.items);
    }
    free(past->tracks.items);
    free(past->runs.items);
    arena_clear(&past->arena);
}
