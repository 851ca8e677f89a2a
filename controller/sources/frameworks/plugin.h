/* For frameworks that are written in Python. rrun carries a plugin into the sandbox, which talks to
 * these functions through rrun_cases.py. Such a framework is little more than its command; pytest.c
 * is the shortest. The build embeds each NAME.py of this folder as embedded_NAME_py.
 *
 * Each mark is one write, with a token that is new in each run. So no test prints one by chance,
 * and none is lost in a test's unfinished line. */
#pragma once

#include "controller/sources/frameworks/framework.h"

#define PLUGIN_FRAMEWORK                                                                           \
    .listing_words = plugin_listing_words, .name_cases = plugin_name_cases,                        \
    .read_listing = plugin_read_listing, .read_line = plugin_read_line, .lists_labels = true,      \
    .setup_timeout_ms = 10 * 60 * 1000

struct plugin_file {
    const char *name, *text;
};

/* Writes `files`, up to one with no name, and rrun_cases.py into a folder, for the source's jobs to
 * send. Gives its absolute path, which is the same here, there and in the next run. */
const char *plugin_write(struct catalog *catalog, const struct plugin_file *files,
                         struct error *err);

void plugin_listing_words(struct strings *words);
void plugin_name_cases(const struct case_order *order, struct strings *words);
enum listing_state plugin_read_listing(struct case_list *list);
void plugin_read_line(struct case_reader *reader, const struct line *line);
