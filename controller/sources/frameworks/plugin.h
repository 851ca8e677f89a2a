/* For frameworks that are written in Python. rrun carries a plugin into the sandbox, which talks to
 * these functions through rrun_cases.py. Such a framework is little more than its command:
 *
 *     extern const char embedded_rrun_nose_py[]; // each *.py file in this folder is embedded
 *
 *     static int make_source(struct catalog *catalog, const struct strings *arguments,
 *                            struct test *source, struct error *err)
 *     {
 *         const char *plugin =
 *             plugin_carry(catalog, source, "rrun_nose.py", embedded_rrun_nose_py, err);
 *         ...set source->argv to a command that loads `plugin`...
 *     }
 *
 *     const struct framework framework_nose = {
 *         .name = "nose", .prefix = "nose:", .make_source = make_source, .failure_code = 1,
 *         PLUGIN_FRAMEWORK,
 *     };
 *
 * Each mark is one write, with a token that is new in each run. So no test prints one by chance,
 * and none is lost in a test's unfinished line. */
#pragma once

#include "controller/sources/frameworks/framework.h"

#define PLUGIN_FRAMEWORK                                                                           \
    .listing_words = plugin_listing_words, .name_cases = plugin_name_cases,                        \
    .read_listing = plugin_read_listing, .read_line = plugin_read_line, .lists_labels = true,      \
    .setup_timeout_ms = 10 * 60 * 1000

/* Has a file of that name and text sent with all of the source's jobs, in a folder that also holds
 * rrun_cases.py. Gives its absolute path, which is the same here, there and in the next run. */
const char *plugin_carry(struct catalog *catalog, struct test *source, const char *name,
                         const char *text, struct error *err);
/* The same for several files, up to one with no name. Gives their folder. */
struct plugin_file {
    const char *name, *text;
};
const char *plugin_carry_all(struct catalog *catalog, struct test *source,
                             const struct plugin_file *files, struct error *err);

/* Puts the folder of a carried `plugin` at the end of the jobs' PYTHONPATH. */
void plugin_make_importable(struct catalog *catalog, struct test *source, const char *plugin);

void plugin_listing_words(struct strings *words);
void plugin_name_cases(const struct case_order *order, struct strings *words);
enum listing_state plugin_read_listing(struct case_list *list);
void plugin_read_line(struct case_reader *reader, const struct line *line);
