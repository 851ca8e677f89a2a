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
static void pass_active_environment(struct catalog *catalog, struct test *source)
{
    auto_strings struct strings variables = { 0 };
    list_each(name, ((const char *[]){ "CONDA_PREFIX", "VIRTUAL_ENV", NULL }))
        if (getenv(*name))
            strings_format(&variables, "%s=%s", *name, getenv(*name));
    struct test_traits *traits = arena_copy(&catalog->arena, source->traits, sizeof *traits);
    traits->environment = catalog_keep_list(catalog, &variables);
    source->traits = traits;
}

static int make_source(struct catalog *catalog, const struct strings *arguments,
                       struct test *source, struct error *err)
{
    auto_strings struct strings words = { 0 };
    size_t size;
    if (words_split(catalog->pytest ? catalog->pytest : "pytest", &words, &size, err) < 0)
        return error_context(err, "--pytest");
    if (!words.count)
        return error_set(err, 0, "--pytest needs a command, such as 'python3 -m pytest'");
    array_each(word, arguments)
        if (check_argument(catalog, *word, err) < 0)
            return -1;
    const char *plugin =
        plugin_carry(catalog, source, "rrun_pytest.py", embedded_rrun_pytest_py, err);
    if (!plugin)
        return -1;
    plugin_make_importable(catalog, source, plugin);
    pass_active_environment(catalog, source);
    strings_add(&words, "-p");
    strings_add(&words, "rrun_pytest");
    strings_add_all(&words, arguments);
    source->argv = catalog_keep_list(catalog, &words);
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
