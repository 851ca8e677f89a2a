/* Files that rrun finds on disk: programs and past runs; and a runner's ledger. */
#include "../fuzz.h"

#include "base/files.h"
#include "base/path.h"
#include "controller/files/find/inputs.h"
#include "controller/lab/usage.h"
#include "controller/results/formats/formats.h"
#include "controller/results/store/database.h"
#include "controller/results/trends/trends.h"
#include "controller/sources/frameworks/table.h"

#include <fcntl.h>
#include <unistd.h>

/* The input is a program or a script, and also the library `libself.so` beside it. */
FUZZ_TARGET(elf)
{
    auto_free char *program = path_join(scratch, input_save(input, "program"));
    input_save(input, "libself.so");
    (void)framework_of_binary(program);

    struct file_settings settings = {
        .cwd = scratch, .cache_dir = scratch, .has_mounts = true, .quiet = true
    };
    struct error err;
    struct workspace *workspace = workspace_new(&settings, &err);
    require(workspace);
    struct environment none = { 0 };
    struct inputs_request request = { .cwd = scratch,
                                      .programs = (const char *[]){ program, NULL },
                                      .arguments = (const char *[]){ NULL },
                                      .environment = &none };
    struct inputs_cache *cache = inputs_cache_new(workspace);
    inputs_release(inputs_find(cache, &request));
    workspace_close(workspace);
    inputs_cache_free(cache);
    workspace_free(workspace);
}

static void check_is_plain(const char *path)
{
    auto_buffer struct buffer text = { 0 };
    require(file_read(AT_FDCWD, path, SIZE_MAX, &text) == 0);
    for (size_t i = 0; i < text.size; i++)
        require((uint8_t)text.data[i] >= ' ' || text.data[i] == '\n' || text.data[i] == '\t');
    require(!strstr(buffer_text(&text), "##["));
}

/* The input is a run's journal, and also the log named `log`. */
FUZZ_TARGET(journal)
{
    require(folder_make(AT_FDCWD, "journal", 0700) == 0 &&
            folder_make(AT_FDCWD, "logs", 0700) == 0);
    input_save(input, "journal/1.jsonl");
    input_save(input, "logs/log");
    auto_run struct run run = { 0 };
    auto_overview struct overview overview = { 0 };
    struct outlet outlet;
    struct error err;
    require(run_find(&run, NULL, scratch, &err) == 0);
    if (overview_read(&overview, &run, &err) < 0)
        return;
    require(outlet_open(&outlet, "reports", false, &err) == 0);
    outlet_begin(&outlet);
    summary_write(&overview, (struct summary_style){ 0 }, &outlet);
    github_write(&overview, &outlet);
    junit_write(&overview, &outlet);
    html_write(&overview, &outlet);
    require(outlet_close(&outlet, &err) == 0);
    check_is_plain("reports");
}

static void answer_begin(struct answer *answer)
{
    char json[] = "events", html[] = "page";
    struct error err;
    require(answer_open(answer, &(struct results_options){ .json = json, .html = html }, &err) ==
            0);
}

static void answer_end(struct answer *answer)
{
    struct error err;
    require(answer_close(answer, 0, &err) == 0);
    check_is_plain("events");
    check_is_plain("page");
}

/* A table's name and its values, with tabs between them. "@N" stands for the day N days ago. */
static void insert_row(sqlite3 *db, char *line)
{
    static const char *const tables[] = { "runs",       "tracks",   "failures",  "days",
                                          "gpu_memory", "outcomes", "durations", NULL };
    const char *table = strsep(&line, "\t");
    if (!line || !string_among(table, tables))
        return;
    auto_buffer struct buffer sql = { 0 };
    buffer_format(&sql, "REPLACE INTO %s VALUES (", table);
    for (const char *value; (value = strsep(&line, "\t"));) {
        char *literal = *value == '@' ? sqlite3_mprintf("%s - %Q", SQL_TODAY, value + 1)
                                      : sqlite3_mprintf("%Q", *value ? value : NULL);
        buffer_format(&sql, "%s%s", literal, line ? "," : ")");
        sqlite3_free(literal);
    }
    (void)sqlite3_exec(db, sql.data, NULL, NULL, NULL);
}

static void add_run(struct history *history, const char *status)
{
    json_auto_t *result = json_pack("{ss ss ss si}", "test", "test", "host", "host", "status",
                                    status, "started", 1800000000);
    struct error err;
    history_note_result(history, result);
    (void)history_add(history, &(struct history_update){ status, .prune = true }, &err);
}

/* Each line is a row of the history. SQLite's own reading of the file is left to its makers. */
FUZZ_TARGET(history)
{
    (void)unlink("history");
    struct history *history = history_new("history", NULL);
    add_run(history, "pass");
    sqlite3 *db;
    require(sqlite3_open("history", &db) == SQLITE_OK &&
            sqlite3_exec(db, "PRAGMA synchronous = OFF; BEGIN; SELECT * FROM tracks", NULL, NULL,
                         NULL) == SQLITE_OK);
    while (input.size) {
        auto_free char *line = input_take_line(&input);
        insert_row(db, line);
    }
    require(sqlite3_exec(db, "COMMIT", NULL, NULL, NULL) == SQLITE_OK && !sqlite3_close(db));

    struct error err;
    json_auto_t *passes = json_array(), *failures = json_array();
    (void)history_recall(history, NULL, true, &err);
    (void)history_past(history, "test", passes, failures, &err);
    struct trends_settings wanted = { 30 * UINT64_C(86400000), 20, &(struct strings){ 0 } };
    struct answer answer;
    answer_begin(&answer);
    (void)trends_answer(&answer, history, &wanted, &err);
    answer_end(&answer);
    add_run(history, "fail");
    history_free(history);
}

/* The input is a LabReply, of which `rrun usage` shows the ledger. */
FUZZ_TARGET(usage)
{
    auto_arena struct arena arena = { 0 };
    struct error err;
    struct host_answer host = { "runner", &(Rrun__Hello)RRUN__HELLO__INIT,
                                message_unpack(&rrun__lab_reply__descriptor, input.text, input.size,
                                               &arena, &err) };
    if (!host.reply)
        return;
    for (size_t i = 0; i < host.reply->n_devices; i++)
        if (!host.reply->devices[i]->device)
            return; /* as survey_run() refuses it */
    struct answer answer;
    answer_begin(&answer);
    (void)usage_show(&(struct survey){ .answers = { &host, 1, 1 } }, &answer);
    answer_end(&answer);
}
