#include "controller/files/find/missed.h"

#include "base/fd.h"
#include "base/loop.h"
#include "base/path.h"
#include "controller/files/find/places.h"

#include <ctype.h>
#include <limits.h>

enum {
    NAMED_MAX = 8,
    GUESSES_MAX = 4000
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
    if (trail.error || place_is_system(trail.end->path) ||
        !(S_ISREG(trail.end->mode) ||
          (S_ISDIR(trail.end->mode) && workspace_may_share(workspace, trail.end->path))) ||
        fence_hides(&workspace->fence, trail.end->path))
        return;
    /* A path such as /dev/fd/7 leads elsewhere in each process. */
    array_each(step, &trail.steps)
        if (place_is_kernels(step->fact->path))
            return;
    const struct file_layer *layer = tree_layer_of(guesser->tree, trail.end->path);
    auto_close int layers_fd = layer ? layer_open(layer, trail.end->path, &(struct stat){ 0 }) : -1;
    if (layers_fd >= 0)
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
                                         "to open",      "not exist", "ENOENT",   "not find",
                                         "n't find",     "n't exist", "not read", "n't read",
                                         "to read",      "not load",  "n't load", "to load",
                                         "missing" };
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (strcasestr(line, signs[i]))
            return true;
    return false;
}

/* Blanks each word such as "test.cpp:12" or "test.cpp(12)": a place in a source is no file that the
 * test looked for. */
static void drop_source_places(char *line)
{
    for (char *word = line; *word;) {
        size_t length = strcspn(word, " \t");
        for (size_t i = 1; i + 1 < length; i++)
            if (strchr(":(", word[i]) && isdigit((unsigned char)word[i + 1]))
                memset(word, ' ', i);
        word += length + strspn(word + length, " \t");
    }
}

static void scan_output(struct guesser *guesser, const struct strings *lines)
{
    array_each(line, lines) {
        if (!tells_of_missing_file(*line))
            continue;
        drop_source_places(*line);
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

/* The .git that git would have found here from `start`, if the test was not given it. */
static const char *find_withheld_repository(struct guesser *guesser, const char *start)
{
    const struct fact *folder = facts_resolve(&guesser->facts, start);
    while (folder && folder->path[1]) {
        const struct fact *git = facts_get_child(&guesser->facts, folder->path, ".git");
        if (!git->error)
            return fence_withholds(&guesser->tree->workspace->fence, git->path) ? git->path : NULL;
        auto_free char *parent = path_parent(folder->path);
        folder = facts_get(&guesser->facts, parent);
    }
    return NULL;
}

/* Where git's own words are captured, the caller of git tells that it failed. */
static void name_repository(struct guesser *guesser, const char *cwd, const struct strings *lines,
                            struct strings *notes)
{
    static const char *const signs[] = { "*ot a git repo*",
                                         "*InvalidGitRepository*",
                                         "*ould not find repository*",
                                         "*'git'*non-zero exit status 128*",
                                         "*git *exit* 128*",
                                         "*.git/*No such file*",
                                         "*No such file*.git/*",
                                         NULL };
    bool tells = false;
    array_each(line, lines)
        tells |= string_matches_any(*line, signs);
    const char *repository = tells ? find_withheld_repository(guesser, cwd) : NULL;
    if (repository)
        strings_format(notes,
                       "the test looked for a git repository, and .git is hidden; to let it read "
                       "the history, pass --root %s",
                       repository);
}

void missed_name(const struct mentions *mentions, const struct tree *tree, bool on_demand,
                 const struct buffer *output, struct strings *notes)
{
    loop_expect_off("guessing what a test missed");
    struct guesser guesser = { .tree = tree, .on_demand = on_demand };
    strings_add(&guesser.folders, mentions->cwd);
    auto_strings struct strings library_folders = { 0 };
    strings_split(&library_folders, mentions->library_path, ":");
    array_each(folder, &library_folders)
        if (**folder == '/')
            strings_add_new(&guesser.folders, *folder);
    auto_strings struct strings lines = { 0 };
    for (size_t at = 0; at < output->size; at += strlen(output->data + at) + 1)
        strings_split(&lines, output->data + at, "\r\n");
    name_repository(&guesser, mentions->cwd, &lines, notes);
    scan_output(&guesser, &lines);
    array_each(path, &guesser.found)
        strings_format(notes, "the test may have missed %s, which is here but %s", *path,
                       on_demand ? "outside the roots; pass --root with its folder, or --send"
                                 : "was not sent; pass --send");
    facts_clear(&guesser.facts);
    strings_clear(&guesser.folders);
    strings_clear(&guesser.found);
}
