#include "agent/trees/selection.h"

#include "base/arch.h"
#include "base/loop.h"
#include "base/path.h"
#include "proto/driver_names.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

struct chooser {
    const struct tree_parts *parts;
    const struct runner_paths *runner;
    struct loader *loader;
    struct selection *selection;
    bool is_too_old; /* one of the runner's libraries is, and the error says so */
};

bool selection_uses(const struct selection *selection, uint32_t group)
{
    return group < selection->group_count && selection->group_used[group];
}

/* Tests see nothing else of the runner, so nothing else counts. */
static bool is_visible(const struct chooser *chooser, const char *path)
{
    return path_below_any(path, strings_list(chooser->runner->system));
}

static char *find_command(const struct chooser *chooser, const char *name,
                          const struct strings *folders)
{
    array_each(folder, folders) {
        auto_free char *path = path_join(*folder, name);
        if (is_visible(chooser, path) && access(path, X_OK) == 0)
            return xstrdup(path);
    }
    return NULL;
}

static char *find_on_runner(struct chooser *chooser, const Rrun__Requirement *requirement)
{
    const char *name = text_of(requirement->name);
    if (name[0] == '/')
        return is_visible(chooser, name) && access(name, F_OK) == 0 ? xstrdup(name) : NULL;
    auto_strings struct strings folders = { 0 };
    for (size_t i = 0; i < requirement->n_searched; i++)
        if (is_visible(chooser, text_of(requirement->searched[i])))
            strings_add(&folders, text_of(requirement->searched[i]));
    const char *runners =
        requirement->is_command ? chooser->runner->commands : chooser->runner->libraries;
    strings_split(&folders, runners ? runners : "", ":");
    if (requirement->is_command)
        return find_command(chooser, name, &folders);
    char *path = loader_search(chooser->loader, name, strings_list(&folders));
    if (!path)
        path = loader_search_system(chooser->loader, name);
    if (path && !is_visible(chooser, path)) {
        free(path);
        return NULL;
    }
    return path;
}

static int check_versions(struct chooser *chooser, const Rrun__Requirement *requirement,
                          const char *path, struct error *err)
{
    const struct elf_file *library =
        requirement->n_versions ? loader_read(chooser->loader, path) : NULL;
    auto_strings struct strings versions = { 0 };
    message_get_list(requirement, versions, &versions);
    const char *name = text_of(requirement->name),
               *missing = library ? elf_file_lacks(library, &versions) : NULL;
    if (!missing)
        return 0;
    if (requirement->lacks_version_here)
        return error_set(
            err, 0,
            "version %s not found in the runner's %s, nor in this machine's\nneeded by %s\n"
            "add the folder of the %s that it was built with to LD_LIBRARY_PATH",
            missing, path, text_of(requirement->needed_by), name);
    return error_set(err, 0,
                     "version %s not found in the runner's %s\nneeded by %s\n"
                     "%sbuild against an older %s, or use a runner with a newer one",
                     missing, path, text_of(requirement->needed_by),
                     library_is_driver(name)
                         ? ""
                         : "pass --image caller to bring this machine's system along,\nor ",
                     name);
}

static int describe_missing(const Rrun__Requirement *requirement, struct error *err)
{
    const char *name = text_of(requirement->name), *needed_by = text_of(requirement->needed_by);
    if (string_matches_any(name, (const char *[]){ "/lib*/ld-linux-*", NULL }) &&
        !string_is(path_name(name), ARCH_LOADER))
        return error_set(err, 0,
                         "%s is for another architecture than the runner's " ARCH_NAME
                         ": it needs %s\nbuild it for " ARCH_NAME ", or use another runner",
                         needed_by, name);
    if (name[0] == '/' || requirement->is_command)
        return error_set(
            err, 0,
            "%s not found, here or on the runner\nneeded by %s\ninstall it on either machine", name,
            needed_by);
    auto_strings struct strings searched = { 0 };
    message_get_list(requirement, searched, &searched);
    auto_free char *folders = strings_join(&searched, ", ");
    return error_set(err, 0,
                     "%s not found\nneeded by %s; looked in %s%sthe runner's system folders\n"
                     "add its folder to LD_LIBRARY_PATH or, if it is a driver's, install that on "
                     "the runner or pass --driver",
                     name, needed_by, folders, searched.count ? " and " : "");
}

static int meet(struct chooser *chooser, const Rrun__Requirement *requirement, struct error *err)
{
    struct selection *selection = chooser->selection;
    auto_free char *path = find_on_runner(chooser, requirement);
    if (path) {
        strings_add_new(&selection->from_runner, path);
        if (!requirement->lenient && !chooser->is_too_old)
            chooser->is_too_old = check_versions(chooser, requirement, path, err) < 0;
        return 0;
    }
    if (!requirement->group || requirement->group > chooser->parts->requirements.count)
        return requirement->lenient ? 0 : describe_missing(requirement, err);
    selection->group_used[requirement->group] = true;
    strings_add_new(&selection->sent_instead, text_of(requirement->name));
    const char *folder = text_of(requirement->folder);
    if (*folder && !loader_is_default_folder(chooser->loader, folder))
        strings_add_new(&selection->library_folders, folder);
    return 0;
}

/* Using one group can bring further requirements into force. A missing library is told of before
 * one that is too old, since a folder that was forgotten often holds both. */
static int meet_all(struct chooser *chooser, struct error *err)
{
    size_t count = chooser->parts->requirements.count;
    auto_free bool *met = xalloc(count);
    for (bool again = true; again;) {
        again = false;
        for (size_t i = 0; i < count; i++) {
            const Rrun__Requirement *requirement = chooser->parts->requirements.items[i];
            if (met[i] ||
                (requirement->within && !selection_uses(chooser->selection, requirement->within)))
                continue;
            met[i] = again = true;
            if (meet(chooser, requirement, err) < 0)
                return -1;
        }
    }
    return chooser->is_too_old ? -1 : 0;
}

static bool is_wanted(const struct chooser *chooser, const Rrun__Entry *entry)
{
    bool wanted = !entry->n_groups;
    for (size_t i = 0; i < entry->n_groups; i++)
        wanted |= selection_uses(chooser->selection, entry->groups[i]);
    return wanted;
}

static void choose_entry(struct chooser *chooser, uint32_t index)
{
    struct selection *selection = chooser->selection;
    const Rrun__Entry *entry = chooser->parts->entries.items[index];
    const char *path = text_of(entry->path);
    if (!is_wanted(chooser, entry) || entry->kind == RRUN__ENTRY__KIND__GONE)
        return;
    if (!chooser->parts->has_image && is_visible(chooser, path) &&
        !path_below_any(path, strings_list(&selection->grafts))) {
        struct stat info;
        bool runner_has_it = lstat(path, &info) == 0,
             is_top = strings_contain(chooser->runner->system, path);
        bool merges = entry->kind == RRUN__ENTRY__KIND__FOLDER && !entry->replaces &&
                      runner_has_it && S_ISDIR(info.st_mode);
        if (runner_has_it && (entry->runner_first || is_top || merges)) {
            strings_add(&selection->passed_over, path);
            return;
        }
        if (!is_top)
            strings_add(&selection->grafts, path);
    }
    array_push(&selection->entries, index);
}

int selection_make(const struct tree_parts *parts, const struct runner_paths *runner,
                   struct loader *loader, struct selection *ret, struct error *err)
{
    loop_expect_off("selecting from a tree");
    struct chooser chooser = { parts, runner, loader, ret };
    ret->group_count = parts->requirements.count + 1;
    ret->group_used = xalloc(ret->group_count);
    strings_add_all(&ret->library_folders, &parts->library_folders);
    if (meet_all(&chooser, err) < 0)
        return -1;
    for (uint32_t i = 0; i < parts->entries.count; i++)
        choose_entry(&chooser, i);
    return 0;
}

void selection_clear(struct selection *selection)
{
    free(selection->entries.items);
    free(selection->group_used);
    strings_clear(&selection->grafts);
    strings_clear(&selection->beneath);
    strings_clear(&selection->driver_folders);
    strings_clear(&selection->replaced);
    strings_clear(&selection->passed_over);
    strings_clear(&selection->library_folders);
    strings_clear(&selection->from_runner);
    strings_clear(&selection->sent_instead);
    *selection = (struct selection){ 0 };
}
