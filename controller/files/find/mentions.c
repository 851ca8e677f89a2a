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

/* Gives what the word names, and adds its path to `found`, or else gives NULL. */
static const struct fact *consider_as(struct word_scan *scan, const char *word,
                                      struct strings *found, bool may_be_output)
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
        strings_add(found, path);
        return end;
    }
    const struct fact *cwd = facts_resolve(scan->facts, scan->mentions->cwd);
    auto_free char *parent = path_parent(end->path);
    bool is_covered =
        cwd && path_below(end->path, cwd->path) &&
        (string_is(parent, cwd->path) || workspace_may_share(scan->workspace, cwd->path));
    if (may_be_output && trail.error == ENOENT && parent[1] && !is_covered &&
        !place_is_system(parent))
        strings_add_new(&scan->mentions->outputs, path);
    return NULL;
}

static const struct fact *consider(struct word_scan *scan, const char *word)
{
    return consider_as(scan, word, &scan->mentions->named, true);
}

/* A variable, while its value is taken apart. */
struct value_scan {
    struct word_scan *scan;
    bool is_search_path;
    bool is_chosen; /* it was set for the test, and does not just come from the caller's shell */
};

/* Gives whether the text names something that exists. */
static bool reach(const struct value_scan *value, const char *text, bool may_be_output)
{
    struct mentions *mentions = value->scan->mentions;
    /* What follows "http:" is no path. */
    if (!strpbrk(text, "./") || string_after(text, "//"))
        return false;
    const struct fact *end =
        consider_as(value->scan, text, &mentions->reached, may_be_output && !value->is_search_path);
    if (!end && path_is_name(text) &&
        string_matches_any(text, (const char *[]){ "lib*.so*", NULL }))
        strings_add(&mentions->reached, text);
    struct file_facts *facts = value->scan->facts;
    if (end && S_ISDIR(end->mode) &&
        (value->is_search_path ||
         (!value->is_chosen && (!facts_get_child(facts, end->path, "bin")->error ||
                                !facts_get_child(facts, end->path, "lib")->error))))
        strings_add_new(&mentions->searched, end->path);
    return end;
}

/* Values are lists, or options such as log_path=/a:suppressions='/b c'. A path may hold any of the
 * separators too, so a text is split only if it names nothing as it is. */
static void scan_value(const struct value_scan *value, const char *text)
{
    static const char *const separators[] = { ":\n", ";,", "'\"", " \t", "=" };
    const char *next = NULL;
    for (size_t i = 0; !next && i < COUNT_OF(separators); i++)
        next = strpbrk(text, separators[i]) ? separators[i] : NULL;
    /* A blank alone does not split a path that is yet to be made. */
    bool is_one_path = !next || (text[0] == '/' && next[0] == ' ' && !strchr(text, '=') &&
                                 !strstr(text, " /") && !strstr(text, " -"));
    bool has_option =
        is_one_path && text[0] == '-' && text[1] && (text[2] == '/' || text[2] == '.');
    if (reach(value, text + (has_option ? 2 : 0), is_one_path) || is_one_path)
        return;
    auto_strings struct strings parts = { 0 };
    strings_split(&parts, text, next);
    array_each(part, &parts)
        scan_value(value, *part);
}

static void scan_setting(struct word_scan *scan, const char *name, const char *text, bool is_chosen)
{
    /* The loader's own rules find a preloaded library. */
    if (!string_is(name, "LD_PRELOAD") && strpbrk(text, "./"))
        scan_value(&(struct value_scan){ scan, variable_is_search_path(name), is_chosen }, text);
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
        /* As in: env VK_LAYER_PATH=/a:/b ./test */
        auto_free char *name = xstrndup(word, (size_t)(value - word));
        if (*name && !name[strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")])
            scan_setting(scan, name, value + 1, true);
    } else if (word[0] == '-' && word[1] && word[1] != '-' && (word[2] == '/' || word[2] == '.')) {
        consider(scan, word + 2);
    }
}

/* What only --inherit-env passes is left alone, as some of that names the caller's credentials. */
static void scan_variable(struct word_scan *scan, const Rrun__Variable *variable)
{
    if (!variable->secret && !variable->unrecorded)
        scan_setting(scan, text_of(variable->name), text_of(variable->value),
                     variable->layer != RRUN__VARIABLE__LAYER__CALLER);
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
    /* As on the runner, an image's entries follow the test's, and its LD_PRELOAD gives way. */
    const char *images = layer_variable(layers_system(&request->layers), name);
    if (value && *value && images && variable_is_search_path(name))
        return xformat("%s:%s", value, images);
    return xstrdup(value && *value ? value : images ? images : "");
}

/* As on the runner, a driver's folders come first. */
static char *copy_library_path(const struct inputs_request *request)
{
    const char *drivers = layer_variable(layers_driver(&request->layers), "LD_LIBRARY_PATH");
    auto_free char *others = copy_variable(request, "LD_LIBRARY_PATH");
    return xformat("%s%s%s", drivers ? drivers : "", drivers && *others ? ":" : "", others);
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
    layers_hash(&mentions->layers, &hasher);
    hash_list(&hasher, strings_list(programs));
    hash_list(&hasher, !inner || place_is_system(inner->path) ? request->arguments
                                                              : strings_list(&mentions->named));
    return hasher_finish(&hasher);
}

void mentions_make(const struct workspace *workspace, struct file_facts *facts,
                   const struct inputs_request *request, struct mentions *ret)
{
    *ret = (struct mentions){ .cwd = xstrdup(request->cwd),
                              .layers = request->layers,
                              .path = copy_variable(request, "PATH"),
                              .library_path = copy_library_path(request),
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
    hash_list(&hasher, strings_list(&ret->reached));
    hash_list(&hasher, strings_list(&ret->searched));
    hash_list(&hasher, strings_list(&ret->send));
    hash_list(&hasher, strings_list(&ret->earlier));
    ret->key = hasher_finish(&hasher);

    array_each(path, &ret->send) {
        const struct fact *sent = facts_resolve(facts, *path);
        if (sent && S_ISDIR(sent->mode))
            strings_add(&ret->sent_folders, *path);
    }
    /* A base is made without regard to layers, and so must keep out of an image's system. */
    array_each(path, &ret->send)
        if (place_is_system(*path) && layers_system(&ret->layers))
            strings_clear(&ret->sent_folders);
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
    strings_clear(&mentions->reached);
    strings_clear(&mentions->searched);
    strings_clear(&mentions->send);
    strings_clear(&mentions->sent_folders);
    strings_clear(&mentions->earlier);
}
