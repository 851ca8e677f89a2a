#include "controller/files/find/missed.h"

#include "base/files.h"
#include "base/loop.h"
#include "base/path.h"
#include "controller/files/find/places.h"

#include <fcntl.h>
#include <limits.h>

enum {
    NAMED_MAX = 8,
    GUESSES_MAX = 4000,
    PROGRAM_MAX_BYTES = 32 * 1024 * 1024
};

struct guesser {
    const struct tree *tree;
    bool on_demand;
    struct file_facts facts;
    struct strings folders; /* where a relative name may start */
    struct strings found;
    size_t guesses;
};

static void guess_path(struct guesser *guesser, const char *path)
{
    const struct workspace *workspace = guesser->tree->workspace;
    auto_trail struct trail trail = facts_follow(&guesser->facts, path);
    if (trail.error || !S_ISREG(trail.end->mode) || place_is_system(trail.end->path) ||
        fence_hides(&workspace->fence, trail.end->path))
        return;
    bool was_there = true;
    array_each(step, &trail.steps)
        was_there &= tree_find_sent(guesser->tree, step->fact->path) ||
                     (guesser->on_demand && tree_has_root_of(guesser->tree, step->fact->path));
    if (!was_there && guesser->found.count < NAMED_MAX)
        strings_add_new(&guesser->found, path_is_clean(path) ? path : trail.end->path);
}

static void guess(struct guesser *guesser, const char *word)
{
    if (strlen(word) >= PATH_MAX || !strpbrk(word, "./") || guesser->guesses++ >= GUESSES_MAX)
        return;
    array_each(folder, &guesser->folders) {
        auto_free char *path = path_join(*folder, word);
        guess_path(guesser, path);
    }
}

static bool tells_of_missing_file(const char *line)
{
    static const char *const signs[] = { "No such file", "not found", "not open", "n't open",
                                         "to open",      "not exist", "ENOENT",   "not find" };
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (strcasestr(line, signs[i]))
            return true;
    return false;
}

static void scan_output(struct guesser *guesser, const struct buffer *output)
{
    auto_strings struct strings lines = { 0 };
    for (size_t at = 0; at < output->size; at += strlen(output->data + at) + 1)
        strings_split(&lines, output->data + at, "\r\n");
    array_each(line, &lines) {
        /* With files on demand, a path in the output is seldom one that was missed. */
        if (guesser->on_demand && !tells_of_missing_file(*line))
            continue;
        auto_strings struct strings words = { 0 };
        strings_split(&words, *line, "'\"`:");
        strings_split(&words, *line, "'\"`: \t,;()[]<>=");
        array_each(word, &words) {
            guess(guesser, string_trim(*word));
            if (string_ends_with(*word, ".")) {
                (*word)[strlen(*word) - 1] = 0;
                guess(guesser, *word);
            }
        }
    }
}

/* Sources are named in debug information and assertions, not opened. */
static bool is_source(const char *name)
{
    static const char *const globs[] = { "*.c", "*.cc",  "*.cpp", "*.cxx", "*.cu",
                                         "*.h", "*.hpp", "*.rs",  "*.o",   NULL };
    return string_matches_any(name, globs);
}

static void scan_program(struct guesser *guesser, const char *path)
{
    auto_buffer struct buffer bytes = { 0 };
    if (place_is_system(path) || file_read(AT_FDCWD, path, PROGRAM_MAX_BYTES, &bytes) < 0)
        return;
    size_t start = 0;
    for (size_t at = 0; at <= bytes.size && bytes.size; at++) {
        unsigned char byte = (unsigned char)bytes.data[at];
        if (byte > ' ' && byte < 127 && !strchr("'\"<>;|()", byte))
            continue;
        bytes.data[at] = 0;
        if (at - start >= 5 && !is_source(bytes.data + start))
            guess(guesser, bytes.data + start);
        start = at + 1;
    }
}

void missed_name(const struct mentions *mentions, const struct tree *tree, bool on_demand,
                 const struct buffer *output, struct strings *notes)
{
    loop_expect_off("guessing what a test missed");
    struct guesser guesser = { .tree = tree, .on_demand = on_demand };
    const struct strings *programs = &mentions->programs;
    strings_add(&guesser.folders, mentions->cwd);
    auto_strings struct strings library_folders = { 0 };
    strings_split(&library_folders, mentions->library_path, ":");
    array_each(folder, &library_folders)
        if (**folder == '/')
            strings_add_new(&guesser.folders, *folder);
    scan_output(&guesser, output);
    if (!on_demand && !guesser.found.count && programs->count)
        scan_program(&guesser, programs->items[programs->count - 1]);
    array_each(path, &guesser.found)
        strings_format(notes, "the test may have missed %s, which is here but %s", *path,
                       on_demand ? "outside the roots; pass --root with its folder, or --send"
                                 : "was not sent; pass --send");
    facts_clear(&guesser.facts);
    strings_clear(&guesser.folders);
    strings_clear(&guesser.found);
}
