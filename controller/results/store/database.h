/* The history's SQLite file: opening it, its format, and what follows when it is locked, damaged or
 * not ours. After SQLite's first error every statement does nothing, until database_settle(). */
#pragma once

#include "base/error.h"
#include "base/memory.h"

#include <sqlite3.h>

/* For SQL. A day is counted from 1970, in UTC. */
#define SQL_TODAY "(strftime('%s', 'now') / 86400)"
#define SQL_FORGOTTEN "day < " SQL_TODAY " - 90"

/* Opens nothing yet. `path` may be NULL, for the usual file in `state_folder`. */
struct database *database_new(const char *path, const char *state_folder) NEVER_NULL;
void database_free(struct database *database);
/* NULL if there is no place for a history. */
const char *database_path(const struct database *database);
/* Whether it is, or may be, a history that this process has failed to use. */
bool database_is_missed(const struct database *database);

/* Each gives 1 if the database is ready, 0 if there is nothing to read or it was given up, or -1.
 * The second begins a transaction. */
int database_open_to_read(struct database *database, struct error *err);
int database_open_to_write(struct database *database, struct error *err);
void database_disconnect(struct database *database);

void database_execute(struct database *database, const char *sql);
/* Readies `sql`, which must be a literal, with one parameter for each letter of `types`: 't' for
 * text, which must outlive the query, and 'i' for an int64_t. It may give NULL, which SQLite and
 * these functions take. */
sqlite3_stmt *database_query(struct database *database, const char *sql, const char *types, ...);
/* Whether there is another row. A query that has come to its end holds no lock. */
bool database_next(struct database *database, sqlite3_stmt *statement);
/* Runs a query to its end, and gives the first column of its last row, or 0. */
int64_t database_finish(struct database *database, sqlite3_stmt *statement);
#define database_run(database, ...) database_finish(database, database_query(database, __VA_ARGS__))
/* The id of the row that was last inserted. */
int64_t database_new_id(const struct database *database);
const char *database_text(sqlite3_stmt *statement, int index) NEVER_NULL;
/* Turns SQLite's first error into one for people. */
int database_settle(struct database *database, struct error *err);
