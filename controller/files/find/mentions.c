#include "controller/files/find/mentions.h"

#include "base/lines.h"
#include "base/path.h"
#include "controller/files/find/places.h"

#include <limits.h>

enum {
    RESPONSE_FILE_MAX_BYTES = 256 * 1024
};

struct word_scan {
    const struct workspace *workspace;
    struct file_facts *facts;
    struct mentions *mentions;
};

static void scan_argument(struct word_scan *scan, const char *word, bool nested);

/* Gives what the word names, or NULL. */
static const struct fact *consider(struct word_scan *scan, const char *word)
{
    if (!*word || strlen(word) >= PATH_MAX)
        return NULL;
    auto_free char *path = path_join(scan->mentions->cwd, word);
    if (place_is_kernels(path) || path_below(path, "/etc"))
        return NULL;
    auto_trail struct trail trail = facts_follow(scan->facts, path);
    const struct fact *end = trail.end;
    if (place_is_kernels(end->path) || path_below(end->path, "/etc"))
        return NULL;
    if (!trail.error && (S_ISREG(end->mode) || S_ISDIR(end->mode))) {
        strings_add(&scan->mentions->named, path);
        return end;
    }
    const struct fact *cwd = facts_resolve(scan->facts, scan->mentions->cwd);
    auto_free char *parent = path_parent(end->path);
    bool is_covered =
        cwd && path_below(end->path, cwd->path) &&
        (string_is(parent, cwd->path) || workspace_may_share(scan->workspace, cwd->path));
    if (trail.error == ENOENT && parent[1] && !is_covered && !place_is_system(parent))
        strings_add_new(&scan->mentions->outputs, path);
    return NULL;
}

/* Tools differ in how they quote, so words are tried both with their blanks and without. */
static int split_response_line(void *words, char *line, unsigned number, struct error *err)
{
    (void)number, (void)err;
    strings_split(words, line, " \t\"'");
    if (strpbrk(line, " \t"))
        strings_split(words, line, "\"'");
    return 0;
}

static void scan_response_file(struct word_scan *scan, const struct fact *file)
{
    auto_strings struct strings words = { 0 };
    struct error ignored;
    if (S_ISREG(file->mode) && file->stamp.size <= RESPONSE_FILE_MAX_BYTES &&
        !fence_hides(&scan->workspace->fence, file->path))
        (void)lines_each(file->path, split_response_line, &words, &ignored);
    array_each(word, &words)
        scan_argument(scan, *word, true);
}

static void scan_argument(struct word_scan *scan, const char *word, bool nested)
{
    if (consider(scan, word))
        return;
    const struct fact *response = word[0] == '@' ? consider(scan, word + 1) : NULL;
    if (response && !nested)
        scan_response_file(scan, response);
    /* A word with a blank before its "=" is a script, not an option. */
    const char *value = word + strcspn(word, "= \t\n");
    if (*value == '=') {
        /* As in --gtest_output=xml:/path. */
        const char *colon = strchr(value, ':');
        if (!consider(scan, value + 1) && colon && colon[1] == '/' && colon[2] != '/')
            consider(scan, colon + 1);
    } else if (word[0] == '-' && word[1] && word[1] != '-' && (word[2] == '/' || word[2] == '.')) {
        consider(scan, word + 2);
    }
}

/* Not every variable: with --inherit-env, some name the caller's credentials. */
static void scan_variable(struct word_scan *scan, const Rrun__Variable *variable)
{
    static const char *const loaders[] = { "OCL_ICD_FILENAMES",      "OCL_ICD_VENDORS",
                                           "OPENCL_LAYERS",          "VK_ICD_FILENAMES",
                                           "VK_*DRIVER_FILES",       "VK_*LAYER_PATH",
                                           "UR_ADAPTERS_FORCE_LOAD", NULL };
    const char *name = text_of(variable->name);
    bool is_tests_own =
        variable->layer == RRUN__VARIABLE__LAYER__TEST && !variable_is_search_path(name);
    if (variable->secret || (!is_tests_own && !string_matches_any(name, loaders)))
        return;
    auto_strings struct strings parts = { 0 };
    strings_split(&parts, text_of(variable->value), ":");
    array_each(part, &parts)
        if (strpbrk(*part, "./"))
            consider(scan, *part);
}

static void add_paths(struct strings *list, const char *cwd, const char *const *paths)
{
    for (; paths && *paths; paths++) {
        auto_free char *path = path_join(cwd, *paths);
        strings_add(list, path);
    }
}

static char *copy_variable(const struct inputs_request *request, const char *name)
{
    const char *value = request->environment ? environment_get(request->environment, name) : NULL;
    return xstrdup(value ? value : "");
}

static void hash_list(struct hasher *hasher, const char *const *list)
{
    for (; list && *list; list++)
        hasher_add_field(hasher, *list);
    hasher_add(hasher, "\377", 2);
}

/* What a shell or Python will read depends on all of its arguments. A test program mostly reads the
 * same files for every case, and its cases can then share a tree. */
static struct digest command_id_of(struct file_facts *facts, const struct mentions *mentions,
                                   const struct inputs_request *request)
{
    const struct strings *programs = &mentions->programs;
    const struct fact *inner =
        programs->count ? facts_resolve(facts, programs->items[programs->count - 1]) : NULL;
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_add_field(&hasher, mentions->cwd);
    hash_list(&hasher, strings_list(programs));
    hash_list(&hasher, !inner || place_is_system(inner->path) ? request->arguments
                                                              : strings_list(&mentions->named));
    return hasher_finish(&hasher);
}

void mentions_make(const struct workspace *workspace, struct file_facts *facts,
                   const struct inputs_request *request, struct mentions *ret)
{
    *ret = (struct mentions){ .cwd = xstrdup(request->cwd),
                              .path = copy_variable(request, "PATH"),
                              .library_path = copy_variable(request, "LD_LIBRARY_PATH"),
                              .preload = copy_variable(request, "LD_PRELOAD"),
                              .is_linked = request->earlier != NULL };
    add_paths(&ret->programs, ret->cwd, request->programs);
    add_paths(&ret->send, ret->cwd, strings_list(&workspace->settings.send));
    add_paths(&ret->send, ret->cwd, request->send);
    add_paths(&ret->earlier, workspace->settings.cwd, request->earlier);
    struct word_scan scan = { workspace, facts, ret };
    for (const char *const *word = request->arguments; word && *word; word++)
        scan_argument(&scan, *word, false);
    if (request->environment)
        array_each(variable, &request->environment->variables)
            scan_variable(&scan, *variable);
    ret->command_id = command_id_of(facts, ret, request);

    struct hasher hasher;
    hasher_start(&hasher);
    hasher_add(&hasher, &ret->command_id, sizeof ret->command_id);
    hasher_add(&hasher, &ret->is_linked, sizeof ret->is_linked);
    hash_list(&hasher, (const char *[]){ ret->path, ret->library_path, ret->preload, NULL });
    hash_list(&hasher, strings_list(&ret->named));
    hash_list(&hasher, strings_list(&ret->outputs));
    hash_list(&hasher, strings_list(&ret->send));
    hash_list(&hasher, strings_list(&ret->earlier));
    ret->key = hasher_finish(&hasher);

    array_each(path, &ret->send) {
        const struct fact *sent = facts_resolve(facts, *path);
        if (sent && S_ISDIR(sent->mode))
            strings_add(&ret->sent_folders, *path);
    }
    hasher_start(&hasher);
    hash_list(&hasher, strings_list(&ret->sent_folders));
    ret->base_key = hasher_finish(&hasher);
}

void mentions_clear(struct mentions *mentions)
{
    free(mentions->cwd);
    free(mentions->path);
    free(mentions->library_path);
    free(mentions->preload);
    strings_clear(&mentions->programs);
    strings_clear(&mentions->named);
    strings_clear(&mentions->outputs);
    strings_clear(&mentions->send);
    strings_clear(&mentions->sent_folders);
    strings_clear(&mentions->earlier);
}
