/* pytest, through the plugin in rrun_pytest.py. */
#include "base/words.h"
#include "controller/sources/frameworks/plugin.h"

#include <stdlib.h>

extern const char embedded_rrun_pytest_py[];

/* What pytest does for a whole run is rrun's to do, since each pytest sees only a part. */
static const struct {
    const char *globs[4], *remedy;
} whole_run_options[] = {
    { { "-x", "--exitfirst", "--maxfail*" }, "does not stop the run; pass rrun --fail-fast" },
    { { "-n*", "--numprocesses*" }, "is ignored; rrun spreads the tests, and has -j for a limit" },
    { { "--junitxml*", "--junit-xml*" }, "gets no report of the whole run; pass rrun --junit" },
    { { "--lf", "--last-failed" }, "does not know rrun's failures; pass rrun --rerun-failed" },
};

static int check_argument(struct catalog *catalog, const char *word, struct error *err)
{
    if (string_among(word, (const char *[]){ "--co", "--collect-only", "--collectonly", NULL }))
        return error_set(err, 0, "%s would run no test; to see their names, pass rrun --list",
                         word);
    for (size_t i = 0; i < COUNT_OF(whole_run_options); i++)
        if (string_matches_any(word, whole_run_options[i].globs))
            strings_format(&catalog->warnings, "pytest's %s %s", word, whole_run_options[i].remedy);
    return 0;
}

/* Libraries such as CuPy look for their toolkit through these. */
static const char *const *keep_active_environment(struct catalog *catalog)
{
    auto_strings struct strings variables = { 0 };
    list_each(name, ((const char *[]){ "CONDA_PREFIX", "VIRTUAL_ENV", NULL }))
        if (getenv(*name))
            strings_format(&variables, "%s=%s", *name, getenv(*name));
    return catalog_keep_list(catalog, &variables);
}

static int make_source(struct catalog *catalog, const struct strings *arguments,
                       struct strings *command, struct test_traits *traits, struct error *err)
{
    static const struct plugin_file files[] = { { "rrun_pytest.py", embedded_rrun_pytest_py },
                                                { 0 } };
    size_t size;
    if (words_split(catalog->pytest ? catalog->pytest : "pytest", command, &size, err) < 0)
        return error_context(err, "--pytest");
    if (!command->count)
        return error_set(err, 0, "--pytest needs a command, such as 'python3 -m pytest'");
    array_each(word, arguments)
        if (check_argument(catalog, *word, err) < 0)
            return -1;
    const char *folder = plugin_write(catalog, files, err);
    if (!folder)
        return -1;
    const char *send[] = { folder, NULL };
    traits->send = arena_copy(&catalog->arena, send, sizeof send);
    traits->python_folder = folder;
    traits->environment = keep_active_environment(catalog);
    strings_split(command, "-p rrun_pytest", " ");
    strings_add_all(command, arguments);
    return 0;
}

const struct framework framework_pytest = {
    .name = "pytest",
    .prefix = "pytest:",
    .make_source = make_source,
    .failure_code = 1,
    .keeps_cases_apart = true,
    .takes_more_cases = true,
    PLUGIN_FRAMEWORK,
};
