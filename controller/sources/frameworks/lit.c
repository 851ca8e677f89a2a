/* LLVM's lit. The suite's own lit lists and runs the tests on a runner, through rrun_lit.py. */
#include "base/path.h"
#include "base/process.h"
#include "base/words.h"
#include "controller/sources/frameworks/plugin.h"
#include "controller/sources/json_bytes.h"
#include "proto/environment.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    SURVEY_TIMEOUT_MS = 60 * 1000
};

extern const char embedded_rrun_lit_py[], embedded_rrun_lit_shell_py[],
    embedded_rrun_lit_survey_py[], embedded_rrun_lit_variables_py[], embedded_rrun_lit_watch_py[];

static const struct plugin_file files[] = {
    { "lit.cfg", "import os, sys\n"
                 "sys.path.insert(0, os.path.dirname(__file__))\n"
                 "import rrun_lit\n"
                 "rrun_lit.main(lit_config.params, os.path.dirname(__file__))\n" },
    { "rrun_lit.py", embedded_rrun_lit_py },
    { "rrun_lit_shell.py", embedded_rrun_lit_shell_py },
    { "rrun_lit_survey.py", embedded_rrun_lit_survey_py },
    { "rrun_lit_variables.py", embedded_rrun_lit_variables_py },
    { "rrun_lit_watch.py", embedded_rrun_lit_watch_py },
    { 0 },
};

static bool is_in_path(const char *name)
{
    auto_strings struct strings folders = { 0 };
    strings_split(&folders, getenv("PATH") ? getenv("PATH") : "", ":");
    array_each(folder, &folders) {
        auto_free char *path = path_join(*folder, name);
        if (access(path, X_OK) == 0)
            return true;
    }
    return false;
}

static int add_command(const struct catalog *catalog, struct strings *words, struct error *err)
{
    size_t size;
    if (catalog->lit && words_split(catalog->lit, words, &size, err) < 0)
        return error_context(err, "--lit");
    if (words->count)
        return 0;
    const char *name = is_in_path("lit") ? "lit" : is_in_path("llvm-lit") ? "llvm-lit" : NULL;
    if (!name)
        return error_set(err, 0,
                         "neither lit nor llvm-lit is in PATH\n"
                         "name yours, as in --lit build/bin/llvm-lit");
    strings_add(words, name);
    return 0;
}

/* Asks lit here where it is installed and where the suite lies, since a runner can ask for files
 * only below the roots. That also finds a mistake in the arguments before any runner is used. */
static int survey(struct catalog *catalog, const struct strings *command, struct strings *send,
                  struct strings *variables, struct error *err)
{
    auto_strings struct strings words = { 0 };
    strings_add_all(&words, command);
    strings_add(&words, "--rrun-survey");
    auto_buffer struct buffer out = { 0 };
    if (process_capture(strings_list(&words), SURVEY_TIMEOUT_MS, &out, err) < 0)
        return -1;
    const char *line = strstr(buffer_text(&out), "\n{");
    json_auto_t *found = line ? json_load_any_bytes(line, JSON_DISABLE_EOF_CHECK, NULL) : NULL;
    const char *package, *folders;
    json_t *python_path, *notices;
    if (json_unpack(found, "{s:s, s:s, s:o, s:o}", "package", &package, "folders", &folders,
                    "pythonpath", &python_path, "notices", &notices) < 0)
        return error_set(err, 0, "%s does not act as lit does\n--lit COMMAND names lit",
                         command->items[0]);
    strings_add(send, package);
    /* Nothing reads it, but a folder that a variable names is a root. */
    strings_format(variables, "RRUN_LIT_FOLDERS=%s", folders);
    if (json_is_string(python_path))
        strings_format(variables, "PYTHONPATH=%s%s%s",
                       getenv("PYTHONPATH") ? getenv("PYTHONPATH") : "",
                       getenv("PYTHONPATH") ? ":" : "", json_string_value(python_path));
    for (size_t i = 0; i < json_array_size(notices); i++)
        strings_add_new(&catalog->warnings, json_string_value(json_array_get(notices, i)));
    return 0;
}

static int make_source(struct catalog *catalog, const struct strings *arguments,
                       struct strings *command, struct test_traits *traits, struct error *err)
{
    if (add_command(catalog, command, err) < 0)
        return -1;
    const char *folder = plugin_write(catalog, files, err);
    if (!folder)
        return -1;
    strings_split(command, "--config-prefix=lit --", " ");
    strings_add(command, folder);
    strings_add_all(command, arguments);

    auto_strings struct strings send = { 0 }, variables = { 0 };
    strings_add(&send, folder);
    /* A name that this machine lacks is left to the runner's PATH. */
    bool is_here = strchr(command->items[0], '/') || is_in_path(command->items[0]);
    if (is_here && survey(catalog, command, &send, &variables, err) < 0)
        return -1;
    if (!catalog->skips_pin_conflict)
        strings_add(&variables, "RRUN_LIT_CONFLICT=not-run");
    traits->send = catalog_keep_list(catalog, &send);
    traits->environment = catalog_keep_list(catalog, &variables);
    traits->timeout_is_default = true; /* lit's limit is a suite's, not one test's own */
    return 0;
}

const struct framework framework_lit = {
    .name = "lit",
    .prefix = "lit:",
    .make_source = make_source,
    .needs = ABILITY_ROLES,
    .failure_code = 1,
    .keeps_cases_apart = true,
    .takes_more_cases = true,
    PLUGIN_FRAMEWORK,
};
