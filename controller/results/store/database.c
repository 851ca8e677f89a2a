#include "controller/results/store/database.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/loop.h"
#include "base/path.h"

#include <endian.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    APPLICATION_ID = 0x7272756e, /* "rrun" */
    HISTORY_FORMAT = 1,
    LOCK_WAIT_MS = 2000,
    /* Where user_version and application_id are, in the 32-bit words of a database's header. */
    HEADER_FORMAT = 60 / 4,
    HEADER_APPLICATION = 68 / 4
};

#define FROM_NEWER_RRUN "a newer rrun wrote it\nupgrade rrun, or name another with --history"

static const char first_tables[] =
    "CREATE TABLE durations (test TEXT PRIMARY KEY, ms INTEGER, day INTEGER) WITHOUT ROWID;"
    "CREATE TABLE outcomes (test TEXT, host TEXT, recent TEXT, day INTEGER,"
    "  PRIMARY KEY (test, host)) WITHOUT ROWID;"
    "CREATE TABLE suites (suite TEXT PRIMARY KEY, run TEXT, day INTEGER) WITHOUT ROWID;"
    "CREATE TABLE unfinished (suite TEXT, test TEXT, PRIMARY KEY (suite, test)) WITHOUT ROWID;";

/* An older rrun may share the file, and refuses one of a higher HISTORY_FORMAT. So that stays as it
 * is while tables are only added: each rrun leaves alone those that it does not know. A table never
 * changes its columns. tracks.c says what these hold. */
#define ADDED_TABLES(schema)                                                                       \
    "CREATE TABLE " schema ".runs (id INTEGER PRIMARY KEY, name TEXT, commit_id TEXT,"             \
    "  day INTEGER);"                                                                              \
    "CREATE INDEX " schema ".runs_by_name ON runs (name);"                                         \
    "CREATE TABLE " schema ".tracks (id INTEGER PRIMARY KEY, test TEXT, vary TEXT, model TEXT,"    \
    "  host TEXT, day INTEGER, streak INTEGER, streak_start INTEGER, pass_run INTEGER,"            \
    "  pass_ms INTEGER, pass_job TEXT, pass_device TEXT, pass_driver TEXT, latest BLOB,"           \
    "  UNIQUE (test, vary, model, host));"                                                         \
    "CREATE TABLE " schema ".failures (id INTEGER PRIMARY KEY, track INTEGER, run INTEGER,"        \
    "  time_ms INTEGER, job TEXT, device TEXT, driver TEXT, status TEXT, cause TEXT, crash TEXT);" \
    "CREATE INDEX " schema ".failures_by_track ON failures (track);"                               \
    "CREATE TABLE " schema ".days (day INTEGER, track INTEGER, first_run INTEGER,"                 \
    "  passes INTEGER, failures INTEGER, flakes INTEGER, recoveries INTEGER, retried INTEGER,"     \
    "  passes_ms INTEGER,"                                                                         \
    "  PRIMARY KEY (day, track)) WITHOUT ROWID;"                                                   \
    "CREATE TABLE " schema ".gpu_memory (test TEXT PRIMARY KEY, bytes INTEGER, day INTEGER)"       \
    "  WITHOUT ROWID;"

struct prepared {
    const char *sql;
    sqlite3_stmt *statement;
};

struct database {
    char *path;
    bool named_by_user;
    sqlite3 *db;
    ARRAY(struct prepared) statements;
    int fault; /* the first of SQLite's errors */
    bool empty, given_up;
    bool lacks_added_tables;
    bool is_foreign; /* it is no history at all */
};

struct database *database_new(const char *path, const char *state_folder)
{
    struct database *database = xalloc(sizeof *database);
    database->named_by_user = path;
    /* The leading "./" keeps SQLite from taking a name for a URI or for ":memory:". */
    if (path || state_folder) {
        auto_free char *plain = path ? xstrdup(path) : path_join(state_folder, "history.sqlite");
        database->path = path_join(".", plain);
    }
    database->given_up = !database->path;
    return database;
}

void database_disconnect(struct database *database)
{
    array_each(prepared, &database->statements)
        sqlite3_finalize(prepared->statement);
    database->statements.count = 0;
    sqlite3_close(database->db);
    database->db = NULL;
    database->fault = SQLITE_OK;
}

void database_free(struct database *database)
{
    database_disconnect(database);
    free(database->statements.items);
    free(database->path);
    free(database);
}

const char *database_path(const struct database *database)
{
    return database->path;
}

bool database_is_missed(const struct database *database)
{
    return database->path && database->given_up && !database->is_foreign;
}

void database_execute(struct database *database, const char *sql)
{
    if (!database->fault)
        database->fault = sqlite3_exec(database->db, sql, NULL, NULL, NULL);
}

static sqlite3_stmt *prepare(struct database *database, const char *sql)
{
    if (database->fault)
        return NULL;
    array_each(prepared, &database->statements)
        if (prepared->sql == sql)
            return prepared->statement;
    sqlite3_stmt *statement = NULL;
    database->fault = sqlite3_prepare_v2(database->db, sql, -1, &statement, NULL);
    if (statement)
        array_push(&database->statements, (struct prepared){ sql, statement });
    return statement;
}

sqlite3_stmt *database_query(struct database *database, const char *sql, const char *types, ...)
{
    sqlite3_stmt *statement = prepare(database, sql);
    va_list args;
    va_start(args, types);
    for (int i = 0; statement && types[i]; i++) {
        if (types[i] == 't')
            sqlite3_bind_text(statement, i + 1, va_arg(args, const char *), -1, SQLITE_STATIC);
        else
            sqlite3_bind_int64(statement, i + 1, va_arg(args, int64_t));
    }
    va_end(args);
    return statement;
}

bool database_next(struct database *database, sqlite3_stmt *statement)
{
    if (database->fault)
        return false;
    int step = sqlite3_step(statement);
    if (step == SQLITE_ROW)
        return true;
    database->fault = step == SQLITE_DONE ? SQLITE_OK : step;
    sqlite3_reset(statement);
    return false;
}

const char *database_text(sqlite3_stmt *statement, int index)
{
    const char *text = (const char *)sqlite3_column_text(statement, index);
    return text ? text : "";
}

int64_t database_finish(struct database *database, sqlite3_stmt *statement)
{
    int64_t value = 0;
    while (database_next(database, statement))
        value = sqlite3_column_int64(statement, 0);
    return value;
}

int64_t database_new_id(const struct database *database)
{
    return sqlite3_last_insert_rowid(database->db);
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

static int give_up(struct database *database, const char *why, struct error *err)
{
    database_disconnect(database);
    database->given_up = true;
    return error_set(err, 0, "cannot use the history in %s: %s", database->path, why);
}

/* Sets a damaged file aside, so that the next use starts anew. One that the user named may be
 * something else altogether, and is then left alone. */
static int settle_damage(struct database *database, struct error *err)
{
    const char *why = sqlite3_errstr(database->fault);
    int has_moved = false; /* another call has set it aside, and the file there now is sound */
    sqlite3_file_control(database->db, "main", SQLITE_FCNTL_HAS_MOVED, &has_moved);
    database_disconnect(database);
    enum owner owner = read_owner(database->path);
    if (owner == OWNER_NEWER_RRUN)
        return give_up(database, FROM_NEWER_RRUN, err);
    auto_free char *aside = xformat("%s.broken", database->path);
    bool is_ours = !database->named_by_user || owner == OWNER_THIS_RRUN;
    if (has_moved || (is_ours && rename(database->path, aside) == 0))
        return error_set(err, 0,
                         "cannot use the history in %s: %s\nit is now %s, and a new history begins",
                         database->path, why, aside);
    database->is_foreign = true;
    give_up(database, why, err);
    return error_hint(err, "name another with --history, or remove it if it is a damaged history");
}

int database_settle(struct database *database, struct error *err)
{
    int fault = database->fault;
    if (!fault)
        return 0;
    /* With these queries, a plain SQLITE_ERROR means that a table is not as it should be. */
    if (fault == SQLITE_CORRUPT || fault == SQLITE_NOTADB || fault == SQLITE_ERROR)
        return settle_damage(database, err);
    int cause =
        fault == SQLITE_CANTOPEN || fault == SQLITE_IOERR ? sqlite3_system_errno(database->db) : 0;
    return give_up(database, cause ? strerror(cause) : sqlite3_errstr(fault), err);
}

static int check_format(struct database *database, struct error *err)
{
    int application = 0, format = 0;
    sqlite3_stmt *row =
        database_query(database,
                       "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master),"
                       " (SELECT count(*) FROM sqlite_master WHERE name = 'tracks')"
                       " FROM pragma_application_id, pragma_user_version",
                       "");
    while (database_next(database, row)) {
        application = sqlite3_column_int(row, 0);
        format = sqlite3_column_int(row, 1);
        database->empty = !application && !format && !sqlite3_column_int(row, 2);
        database->lacks_added_tables = !sqlite3_column_int(row, 3);
    }
    if (database->fault)
        return database_settle(database, err);
    if (database->empty || (application == APPLICATION_ID && format <= HISTORY_FORMAT))
        return 0;
    database->is_foreign = application != APPLICATION_ID;
    return give_up(database,
                   database->is_foreign
                       ? "it is another program's database\nname another with --history"
                       : FROM_NEWER_RRUN,
                   err);
}

static void connect_to_file(struct database *database, int flags)
{
    /* Counting its memory takes SQLite a lock for each allocation. It heeds only the first call. */
    (void)sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
    database->fault =
        sqlite3_open_v2(database->path, &database->db, flags | SQLITE_OPEN_NOMUTEX, NULL);
    sqlite3_busy_timeout(database->db, LOCK_WAIT_MS);
    /* The file may come from a CI cache that other jobs write, so it gets to run no SQL. */
    sqlite3_db_config(database->db, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
    sqlite3_db_config(database->db, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
}

int database_open_to_read(struct database *database, struct error *err)
{
    loop_expect_off("reading the history");
    if (!database->db && !database->given_up && !database->empty) {
        database->empty = access(database->path, F_OK) < 0;
        if (database->empty)
            return 0;
        connect_to_file(database, SQLITE_OPEN_READWRITE);
        if (check_format(database, err) < 0)
            return -1;
        /* Reading changes no file, so empty tables in memory stand in. */
        if (database->lacks_added_tables && !database->empty)
            database_execute(database, "PRAGMA temp_store = MEMORY;" ADDED_TABLES("temp"));
    }
    return database->db && !database->empty;
}

int database_open_to_write(struct database *database, struct error *err)
{
    loop_expect_off("writing the history");
    if (database->given_up)
        return 0;
    database_disconnect(database);
    auto_free char *parent = path_parent(database->path);
    (void)folder_make(AT_FDCWD, parent, 0777);
    connect_to_file(database, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE);
    /* Changed pages stay in the cache, and would crowd all others out of the usual 2 MiB. */
    database_execute(database, "PRAGMA cache_size = -65536");
    /* Waiting for the disk would cost each launcher call more than its test. With no
     * spills, readers are kept out only for the commit. WAL would not work in a home on NFS. */
    database_execute(database,
                     "PRAGMA synchronous = OFF; PRAGMA cache_spill = OFF; BEGIN IMMEDIATE");
    if (check_format(database, err) < 0)
        return -1;
    if (database->empty) {
        auto_free char *setup = xformat("%s PRAGMA application_id = %d; PRAGMA user_version = %d",
                                        first_tables, APPLICATION_ID, HISTORY_FORMAT);
        database_execute(database, setup);
        database->empty = false;
    }
    if (database->lacks_added_tables)
        database_execute(database, ADDED_TABLES("main"));
    return 1;
}
