#include "controller/files/find/closure.h"

#include "base/path.h"
#include "base/script.h"
#include "controller/files/find/drivers.h"
#include "controller/files/find/places.h"
#include "controller/files/find/search.h"
#include "proto/layers.h"

#include <fcntl.h>
#include <unistd.h>

enum {
    INTERPRETERS_MAX = 5 /* as in Linux */
};

struct closure_walk {
    struct tree *tree;
    struct finder *finder;
    const struct mentions *mentions;
    bool lenient;
    struct error *err;
    struct arena arena;
    ARRAY(struct loaded_object *) objects; /* of the program at hand, in the order of loading */
    bool has_own_glibc;
    bool is_images_preload;         /* the library at hand is named by the image's LD_PRELOAD */
    const struct file_layer *image; /* NULL on the runner's system */
    const char *loader_path;        /* of the program at hand, if it is the image's */
};

static bool covers(const Rrun__Requirement *known, const char *name, uint32_t within, bool lenient,
                   const struct strings *versions)
{
    if (!string_is(text_of(known->name), name) || (known->within && known->within != within) ||
        (known->lenient && !lenient))
        return false;
    for (size_t i = 0; versions && i < versions->count; i++)
        if (!message_list_has(known, versions, versions->items[i]))
            return false;
    return true;
}

/* Callers fill in more of the result. So one that says nothing new is made too, but is not sent. */
static Rrun__Requirement *require(struct closure_walk *walk, const char *name,
                                  const struct loaded_object *by, uint32_t group,
                                  const struct strings *versions)
{
    struct tree *tree = walk->tree;
    bool is_new = true;
    array_each(known, &tree->requirements)
        is_new = is_new && !((*known)->group == group &&
                             covers(*known, name, by->group, walk->lenient, versions));
    struct arena *arena = is_new ? &tree->arena : &walk->arena;
    Rrun__Requirement *requirement = arena_new(arena, Rrun__Requirement, 1);
    rrun__requirement__init(requirement);
    requirement->name = bytes_copy(arena, name);
    requirement->needed_by = bytes_copy(arena, by->path);
    requirement->group = group;
    requirement->within = by->group;
    requirement->lenient = walk->lenient;
    if (versions)
        message_set_list(requirement, versions, arena, versions);
    if (is_new)
        array_push(&tree->requirements, requirement);
    return requirement;
}

/* Where a path's chain of links enters the runner's system folders, or NULL if it never does. */
static const struct trail_step *find_system_step(const struct closure_walk *walk,
                                                 const struct trail *trail)
{
    array_each(step, &trail->steps)
        if (step->is_last && tree_leaves_to_runner(walk->tree, step->fact->path))
            return step;
    return NULL;
}

/* Gives 1 if the file at the trail's end is now in the tree, 0 if it cannot be sent, or -1.
 * `ret_group` is 0 unless it is a system file, which goes only to a runner that lacks it. */
static int add_file(struct closure_walk *walk, const struct trail *trail,
                    const struct loaded_object *by, uint32_t *ret_group)
{
    const struct trail_step *system = find_system_step(walk, trail);
    bool sendable = !trail->error && tree_may_send(walk->tree, trail->end);
    if (!sendable && !system && !walk->lenient)
        return errno == EPERM
                   ? error_set(walk->err, 0,
                               "%s is hidden, but needed by %s\nmove it, or change --hide",
                               trail->end->path, by->path)
                   : error_set(walk->err, errno, "cannot read %s, which %s needs", trail->end->path,
                               by->path);
    struct tree_item *known = tree_find(walk->tree, trail->end->path);
    *ret_group = !system || !sendable    ? 0
                 : known && known->group ? known->group
                                         : ++walk->tree->last_group;
    array_each(step, &trail->steps) {
        bool is_callers =
            !tree_leaves_to_runner(walk->tree, step->fact->path) && (!system || step < system);
        if (sendable || (is_callers && system))
            tree_add(walk->tree, step->fact, is_callers ? 0 : *ret_group);
    }
    if (*ret_group)
        tree_find(walk->tree, trail->end->path)->group = *ret_group;
    return sendable;
}

static struct loaded_object *add_object(struct closure_walk *walk, const char *name,
                                        const char *path, const char *bytes,
                                        const struct loaded_object *loader, uint32_t group)
{
    auto_free char *folder = path_parent(path);
    struct loaded_object *object = arena_new(&walk->arena, struct loaded_object, 1);
    *object = (struct loaded_object){ .name = arena_strdup(&walk->arena, name),
                                      .path = arena_strdup(&walk->arena, path),
                                      .origin = arena_strdup(&walk->arena, folder),
                                      .elf = loader_read(&walk->finder->loader, bytes),
                                      .loader = loader,
                                      .group = group };
    if (object->elf)
        array_push(&walk->objects, object);
    return object;
}

/* An image is all here, so what it lacks is known before any runner is asked. */
static int fail_in_image(struct closure_walk *walk, const char *name,
                         const struct loaded_object *by, const char *remedy)
{
    if (walk->lenient)
        return 0;
    return error_set(walk->err, 0, "%s not found in the image %s\nneeded by %s\n%s", name,
                     walk->image->name, by->path, remedy);
}

static int check_versions(struct closure_walk *walk, const struct elf_need *need,
                          const struct loaded_object *by, const struct loaded_object *library)
{
    const struct fact *file =
        walk->image && library->elf ? facts_resolve(&walk->finder->facts, library->path) : NULL;
    const char *missing =
        file && file->layer ? elf_file_lacks(library->elf, &need->versions) : NULL;
    if (!missing)
        return 0;
    auto_free char *what = xformat("version %s of %s", missing, library->path);
    return fail_in_image(walk, what, by, "build in that image, or pass --image caller");
}

static void require_library(struct closure_walk *walk, const struct elf_need *need,
                            const struct loaded_object *by, const struct library_search *search,
                            const struct loaded_object *found)
{
    Rrun__Requirement *requirement =
        require(walk, need->name, by, found ? found->group : 0, &need->versions);
    message_set_list(requirement, searched, &walk->tree->arena, &search->folders);
    bool is_searched =
        found && !place_is_system(found->path) && strings_contain(&search->folders, found->origin);
    requirement->folder =
        bytes_copy(&walk->tree->arena, found && !is_searched ? found->origin : NULL);
    requirement->lacks_version_here =
        found && found->elf && elf_file_lacks(found->elf, &need->versions);
}

/* Marks the caller's copies of a part of glibc as missing, so that none comes on demand. */
static void shut_out(struct closure_walk *walk, const struct library_search *search,
                     const char *name)
{
    array_each(folder, &search->folders) {
        const struct fact *real = facts_resolve(&walk->finder->facts, *folder);
        const struct fact *copy =
            real ? facts_get_child(&walk->finder->facts, real->path, name) : NULL;
        if (copy && !copy->error && library_is_glibc(name) &&
            workspace_may_share(walk->finder->workspace, real->path) &&
            !tree_find_sent(walk->tree, copy->path) &&
            tree_add_path(walk->tree, &walk->finder->facts, real->path))
            tree_put(walk->tree, copy->path, NULL);
    }
}

static void note_own_library(struct closure_walk *walk, const struct library_search *search,
                             size_t place, const struct loaded_object *library)
{
    struct tree *tree = walk->tree;
    strings_add_new(&tree->libraries, library->path);
    if (place == search->folders.count) {
        strings_add_new(&tree->library_folders, library->origin);
    } else if (strings_contain(&search->absolute, search->folders.items[place])) {
        strings_add_new(&tree->runpath_folders, library->origin);
        if (place < search->rpath_count)
            strings_add_new(&tree->rpath_libraries, library->path);
    }
}

static const struct loaded_object *find_loaded(const struct closure_walk *walk, const char *name)
{
    array_each(object, &walk->objects)
        if (string_is((*object)->name, name) || string_is((*object)->elf->soname, name))
            return *object;
    return NULL;
}

/* The layer that asks for what `by` needs, if one does. */
static const struct file_layer *find_asking_layer(struct closure_walk *walk,
                                                  const struct loaded_object *by)
{
    if (walk->is_images_preload)
        return walk->image;
    const struct fact *file = walk->tree->layers.count && by->path[0] == '/'
                                  ? facts_resolve(&walk->finder->facts, by->path)
                                  : NULL;
    return file ? file->layer : NULL;
}

/* For a file that is named by its path: a program, an interpreter or a preloaded library. Gives 1
 * if it is in the tree, 0 if only the runner can have it, or -1. */
static int add_by_path(struct closure_walk *walk, const char *path, const struct loaded_object *by,
                       const struct fact **ret_file, uint32_t *ret_group)
{
    auto_trail struct trail trail = facts_follow(&walk->finder->facts, path);
    const struct trail_step *system = find_system_step(walk, &trail);
    *ret_file = trail.end;
    if (!tree_lets_layer_name(walk->tree, find_asking_layer(walk, by), trail.end))
        trail.error = EACCES;
    if (walk->image && (trail.error || !S_ISREG(trail.end->mode)) &&
        !name_is_always_runners(path_name(path)))
        return fail_in_image(walk, path, by, "install it in the image");
    if (trail.error || !S_ISREG(trail.end->mode) ||
        (system && library_is_glibc(path_name(system->fact->path)))) {
        require(walk, path, by, 0, NULL);
        return 0;
    }
    int result = add_file(walk, &trail, by, ret_group);
    const struct trail_step *first = trail.steps.items;
    while (!first->is_last && first != system && first->fact != trail.end)
        first++;
    /* The name that was asked for serves on a runner whose /bin is no link into /usr. */
    if (system && result >= 0)
        require(walk, first == system && place_is_system(path) ? path : system->fact->path, by,
                *ret_group, NULL);
    return result;
}

static int add_library_by_path(struct closure_walk *walk, const char *name,
                               const struct loaded_object *by)
{
    auto_free char *path = search_expand(walk->mentions, name, by->origin);
    const struct fact *file;
    uint32_t group;
    int result = add_by_path(walk, path, by, &file, &group);
    if (result > 0)
        add_object(walk, name, path, file->path, by, group);
    if (result > 0 && !group && !file->layer)
        strings_add_new(&walk->tree->libraries, path);
    return result;
}

/* Which build the loader takes depends on the runner's processor, so all of them are sent. */
static void add_other_builds(struct closure_walk *walk, const char *folder,
                             const struct loaded_object *library)
{
    auto_strings struct strings builds = { 0 };
    search_builds(walk->finder, folder, library->name, &builds);
    array_each(path, &builds) {
        const struct fact *file = facts_resolve(&walk->finder->facts, *path);
        if (file && !string_is(*path, library->path) && tree_may_send(walk->tree, file) &&
            tree_add_path(walk->tree, &walk->finder->facts, *path))
            add_object(walk, library->name, *path, file->path, library->loader, 0);
    }
}

/* Gives NULL for a library that is nowhere, or that only the runner may supply. */
static char *find_library(struct closure_walk *walk, const struct library_search *search,
                          const char *name, size_t *ret_place)
{
    struct finder *finder = walk->finder;
    bool is_systems = library_is_glibc(name) && !walk->has_own_glibc;
    auto_free char *path =
        is_systems && !walk->image ? NULL : search_run(finder, search, name, ret_place);
    const struct fact *file = path ? facts_resolve(&finder->facts, path) : NULL;
    if (file && (file->layer || !(is_systems || library_is_driver(name)) ||
                 (!is_systems && driver_is_sent(&finder->facts, walk->mentions, path))))
        return xstrdup(path);
    shut_out(walk, search, name);
    *ret_place = search->folders.count;
    if (!walk->loader_path)
        return NULL;
    /* A loader that was built for another prefix, as in Nix, looks there by default. */
    auto_free char *home = path_parent(walk->loader_path);
    char *systems = loader_search_system(&finder->loader, name);
    return systems ? systems : loader_search(&finder->loader, name, (const char *[]){ home, NULL });
}

static int do_without(struct closure_walk *walk, const struct elf_need *need,
                      const struct loaded_object *by, const struct library_search *search)
{
    if (!walk->image || library_is_driver(need->name))
        require_library(walk, need, by, search, NULL);
    /* musl's loader has a search path of its own, and stands in for several libraries. */
    else if (!walk->loader_path || !strstr(path_name(walk->loader_path), "musl"))
        return fail_in_image(walk, need->name, by,
                             "install it in the image, or add its folder to LD_LIBRARY_PATH");
    return 0;
}

/* A recorded job has a workspace of its own, whose libraries need not be on this machine. */
static bool is_recorded(const struct tree *tree, const char *name)
{
    array_each(item, &tree->items)
        if (!(*item)->entry.layer && !(*item)->entry.n_groups &&
            string_is(path_name(text_of((*item)->entry.path)), name))
            return true;
    return false;
}

static int add_library(struct closure_walk *walk, const struct elf_need *need,
                       const struct loaded_object *by, const struct library_search *search)
{
    const struct loaded_object *loaded = find_loaded(walk, need->name);
    if (loaded && loaded->group && !strchr(need->name, '/'))
        require_library(walk, need, by, search, loaded);
    if (loaded)
        return check_versions(walk, need, by, loaded);
    if (strchr(need->name, '/'))
        return add_library_by_path(walk, need->name, by);

    size_t place = 0;
    auto_free char *path = find_library(walk, search, need->name, &place);
    if (walk->tree->is_given && !(path && path_below(path, DRIVER_FOLDER)) &&
        is_recorded(walk->tree, need->name))
        return 0;
    if (!path)
        return do_without(walk, need, by, search);
    auto_trail struct trail trail = facts_follow(&walk->finder->facts, path);
    uint32_t group;
    int result = add_file(walk, &trail, by, &group);
    if (result <= 0)
        return result < 0 ? -1 : do_without(walk, need, by, search);
    struct loaded_object *library = add_object(walk, need->name, path, trail.end->path, by, group);
    const struct fact *folder = facts_resolve(&walk->finder->facts, library->origin);
    if (group && folder && (place_is_system(folder->path) || string_is(need->name, DRM_LIBRARY)))
        require_library(walk, need, by, search, library);
    else if (group)
        require(walk, find_system_step(walk, &trail)->fact->path, by, group, &need->versions);
    else if (!trail.end->layer)
        note_own_library(walk, search, place, library);
    if (!group && place < search->folders.count)
        add_other_builds(walk, search->folders.items[place], library);
    return check_versions(walk, need, by, library);
}

static int add_need(struct closure_walk *walk, const struct elf_need *need,
                    const struct loaded_object *by, const struct library_search *search)
{
    bool lenient = walk->lenient;
    walk->lenient |= need->is_optional;
    int result = add_library(walk, need, by, search);
    walk->lenient = lenient;
    return result;
}

/* The loader goes on without a preloaded library that it cannot find. */
static void add_preloaded(struct closure_walk *walk, const struct loaded_object *program,
                          const struct library_search *search)
{
    auto_strings struct strings names = { 0 };
    strings_split(&names, walk->mentions->preload, ": ");
    struct loaded_object anyone = *program;
    anyone.group = 0;
    const struct loaded_object *by = arena_copy(&walk->arena, &anyone, sizeof anyone);
    walk->is_images_preload =
        string_is(walk->mentions->preload, layer_variable(walk->image, "LD_PRELOAD"));
    array_each(name, &names)
        (void)add_need(walk, &(struct elf_need){ .name = *name, .is_optional = true }, by, search);
    walk->is_images_preload = false;
}

static int add_elf(struct closure_walk *walk, const struct loaded_object *program)
{
    if (program->elf->interpreter) {
        auto_free char *path = path_join(walk->mentions->cwd, program->elf->interpreter);
        const struct fact *file;
        uint32_t group;
        int result = add_by_path(walk, path, program, &file, &group);
        if (result < 0)
            return -1;
        /* A loader of the program's own works only with the glibc that it came with. */
        walk->has_own_glibc = result && !group && !file->layer;
        walk->loader_path = result && file->layer ? file->path : NULL;
        if (result && !group)
            add_object(walk, path_name(path), path, file->path, program, 0);
    }
    for (size_t i = 0; i < walk->objects.count; i++) {
        const struct loaded_object *object = walk->objects.items[i];
        __attribute__((cleanup(search_clear))) struct library_search search = { 0 };
        search_open(walk->mentions, object, &search);
        if (i == 0)
            add_preloaded(walk, object, &search);
        array_each(need, &object->elf->needs)
            if (add_need(walk, need, object, &search) < 0)
                return -1;
    }
    return 0;
}

static int add_program(struct closure_walk *walk, const char *path, const struct loaded_object *by,
                       unsigned depth);
static int add_needs(struct closure_walk *walk, const char *path, const char *bytes, uint32_t group,
                     unsigned depth);

char *closure_command_of_env(const char *argument)
{
    const char *split = string_after(argument, "-S");
    if (!split)
        return *argument && *argument != '-' ? xstrdup(argument) : NULL;
    auto_strings struct strings words = { 0 };
    strings_split(&words, split, " \t");
    array_each(word, &words)
        if (!strchr(*word, '='))
            return strpbrk(*word, "$'\"\\") || **word == '-' ? NULL : xstrdup(*word);
    return NULL;
}

static int add_command(struct closure_walk *walk, const char *name, const struct loaded_object *by,
                       unsigned depth)
{
    auto_strings struct strings folders = { 0 };
    strings_split(&folders, walk->mentions->path, ":");
    strings_split(&folders, DEFAULT_PATH, ":"); /* as the runner's entries follow the caller's */
    uint32_t group = 0;
    array_each(folder, &folders) {
        auto_free char *relative = path_join(*folder, name),
                       *path = path_join(walk->mentions->cwd, relative);
        auto_trail struct trail trail = facts_follow(&walk->finder->facts, path);
        if (trail.error || !S_ISREG(trail.end->mode) || access(fact_source(trail.end), X_OK) < 0)
            continue;
        if (!tree_leaves_to_runner(walk->tree, path))
            return add_program(walk, path, by, depth);
        if (add_file(walk, &trail, by, &group) > 0 &&
            add_needs(walk, trail.end->path, trail.end->path, group, depth) < 0)
            return -1;
        break;
    }
    if (walk->image)
        return fail_in_image(walk, name, by, "install it in the image");
    Rrun__Requirement *requirement = require(walk, name, by, group, NULL);
    requirement->is_command = true;
    /* The runner's config may give its tests another PATH, but then the agent knows. */
    message_set_list(requirement, searched, &walk->tree->arena, &folders);
    return 0;
}

static int add_needs(struct closure_walk *walk, const char *path, const char *bytes, uint32_t group,
                     unsigned depth)
{
    walk->objects.count = 0;
    walk->has_own_glibc = false;
    walk->loader_path = NULL;
    const struct loaded_object *program = add_object(walk, "", path, bytes, NULL, group);
    if (program->elf) {
        /* The runner may have another processor than this machine, though no image may. */
        walk->finder->loader.foreign = walk->image ? 0 : program->elf->foreign;
        int result = add_elf(walk, program);
        walk->finder->loader.foreign = 0;
        return result;
    }
    struct script_line script;
    const struct fact *file = facts_resolve(&walk->finder->facts, bytes);
    if (depth >= INTERPRETERS_MAX || !file || !script_read(AT_FDCWD, fact_source(file), &script))
        return 0;
    if (string_ends_with(script.interpreter, "\r") && !walk->lenient)
        return error_set(walk->err, 0,
                         "the #! line of %s ends with a carriage return\nsave it with Unix line "
                         "endings",
                         path);
    auto_free char *interpreter = path_join(walk->mentions->cwd, script.interpreter);
    auto_free char *command =
        string_is(path_name(interpreter), "env") ? closure_command_of_env(script.argument) : NULL;
    if (add_program(walk, interpreter, program, depth + 1) < 0)
        return -1;
    if (!command)
        return 0;
    auto_free char *command_path = path_join(walk->mentions->cwd, command);
    return strchr(command, '/') ? add_program(walk, command_path, program, depth + 1)
                                : add_command(walk, command, program, depth + 1);
}

static int add_program(struct closure_walk *walk, const char *path, const struct loaded_object *by,
                       unsigned depth)
{
    const struct fact *file;
    uint32_t group;
    int result = add_by_path(walk, path, by, &file, &group);
    if (result <= 0)
        return result;
    if (!place_is_system(path))
        strings_add(&walk->tree->programs, path);
    if (!group && !file->layer)
        strings_add(&walk->tree->programs, file->path);
    return add_needs(walk, file->path, file->path, group, depth);
}

int closure_add(struct finder *finder, struct tree *tree, const struct mentions *mentions,
                const char *path, const char *bytes, bool lenient, struct error *err)
{
    struct closure_walk walk = { tree,    finder, mentions,
                                 lenient, err,    .image = layers_system(&tree->layers) };
    int result =
        bytes ? add_needs(&walk, path, bytes, 0, 0)
              : add_program(&walk, path, &(struct loaded_object){ .path = "the command" }, 0);
    free(walk.objects.items);
    arena_clear(&walk.arena);
    return result;
}

void closure_add_drm(struct finder *finder, struct tree *tree, const struct mentions *mentions)
{
    if (!*mentions->library_path || layers_system(&tree->layers))
        return;
    struct error ignored;
    struct closure_walk walk = { tree, finder, mentions, true, &ignored };
    struct loaded_object driver = { .path = "a driver",
                                    .origin = mentions->cwd,
                                    .elf = &(struct elf_file){ 0 } };
    __attribute__((cleanup(search_clear))) struct library_search search = { 0 };
    search_open(mentions, &driver, &search);
    auto_free char *path =
        loader_search(&finder->loader, DRM_LIBRARY, strings_list(&search.folders));
    if (path && !place_is_for_installing(path))
        (void)add_library(&walk, &(struct elf_need){ .name = (char *)DRM_LIBRARY }, &driver,
                          &search);
    free(walk.objects.items);
    arena_clear(&walk.arena);
}
