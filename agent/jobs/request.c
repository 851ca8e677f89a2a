#include "agent/jobs/request.h"

#include "agent/devices/steer.h"
#include "agent/jobs/brought_driver.h"
#include "agent/jobs/relocate.h"
#include "agent/jobs/roles.h"
#include "agent/records/secrets.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/units.h"
#include "proto/calls.h"
#include "proto/driver_names.h"
#include "proto/layers.h"

#include <inttypes.h>
#include <unistd.h>

#define DEFAULT_SCRATCH_BYTES (8ULL << 30)
enum {
    DEFAULT_PROCESSES = 8192
};

const char *const request_abilities[] = {
    "run",   "records",         "partners",   ABILITY_ALLOW_CALL, ABILITY_LAYERS, ABILITY_ROLES,
    "slots", ABILITY_JIT_CACHE, "gpu-memory", ABILITY_CASES,      ABILITY_APART,  ABILITY_CORE,
    NULL
};

static int check_shape(const Rrun__Start *start, struct error *err)
{
    for (size_t i = 0; i < start->n_needs; i++)
        if (!string_among(text_of(start->needs[i]), request_abilities))
            return error_set(err, 0, "rrun-agent " RRUN_VERSION " cannot do '%s'\nupgrade it",
                             text_of(start->needs[i]));
    size_t exceptions = 0;
    for (size_t i = 0; i < start->n_apart; i++)
        exceptions += start->apart[i]->n_except;
    if (start->n_apart > APART_RULES_MAX || exceptions > APART_EXCEPTIONS_MAX)
        return error_set(err, 0, "it has over %d apart rules, or over %d exceptions to them",
                         APART_RULES_MAX, APART_EXCEPTIONS_MAX);
    if (!start->program.len || !start->n_arguments || !path_is_clean(text_of(start->cwd)))
        return error_set(err, 0,
                         "a job needs a program, its arguments and an absolute working folder");
    for (size_t i = 0; i < start->n_environment; i++) {
        Rrun__Variable *variable = start->environment[i];
        if (!variable_name_is_valid(text_of(variable->name)))
            return error_set(err, 0, "'%s' cannot be a variable's name", text_of(variable->name));
        if (variable->layer < RRUN__VARIABLE__LAYER__CALLER ||
            variable->layer > RRUN__VARIABLE__LAYER__PIN)
            variable->layer = RRUN__VARIABLE__LAYER__OPTION;
    }
    return 0;
}

/* A limit in the runner's config is both the default and the most that a job may ask for. */
static int settle_limit(uint64_t *limit, uint64_t asked, uint64_t most, uint64_t usual,
                        const char *name, struct error *err)
{
    if (most && asked > most)
        return error_set(err, 0, "--%s is over this runner's limit of %" PRIu64 "%s", name, most,
                         string_is(name, "processes") ? "" : " bytes");
    *limit = asked ? asked : most ? most : usual;
    return 0;
}

static int settle_limits(struct request *request, const struct agent_config *config,
                         struct error *err)
{
    Rrun__Limits none = RRUN__LIMITS__INIT;
    const Rrun__Limits *asked = request->start->limits ? request->start->limits : &none;
    struct sandbox_limits *limits = &request->limits;
    *limits = (struct sandbox_limits){ .timeout_ms = asked->timeout_ms,
                                       .stack_bytes = asked->stack_bytes,
                                       .open_files = asked->open_files };
    if (settle_limit(&limits->memory_bytes, asked->memory_bytes, config->memory_bytes, 0, "memory",
                     err) < 0 ||
        settle_limit(&limits->scratch_bytes, asked->scratch_bytes, config->scratch_bytes,
                     DEFAULT_SCRATCH_BYTES, "scratch", err) < 0)
        return -1;
    return settle_limit(&limits->processes, asked->processes, (uint64_t)config->processes,
                        DEFAULT_PROCESSES, "processes", err);
}

static int settle_claim(struct request *request, struct error *err)
{
    const struct devices *devices = request->devices;
    const Rrun__Placement *placement = request->start->placement;
    struct claim *claim = &request->claim;
    *claim = (struct claim){ .gpus = placement ? placement->gpus : devices->list.count > 0,
                             .exclusive = placement && placement->exclusive,
                             .slots = placement ? placement->slots : 0 };
    for (size_t i = 0; i < devices->list.count; i++) {
        const struct device *device = &devices->list.items[i];
        if (!placement || !placement->n_devices || message_list_has(placement, devices, device->id))
            claim->allowed |= (device_set)1 << i;
    }
    return slots_can_ever_grant(claim)
               ? 0
               : error_set(err, 0, "this runner has fewer than %u devices that fit", claim->gpus);
}

static void add_base(struct request *request, const char *name, const char *value)
{
    array_push(&request->environment.variables,
               variable_new(&request->arena, name, value, RRUN__VARIABLE__LAYER__BASE, "rrun"));
}

static void add_variables_of(struct request *request, const Rrun__Layer *layer)
{
    for (size_t i = 0; i < layer->n_environment; i++) {
        const char *text = text_of(layer->environment[i]), *equals = strchr(text, '=');
        auto_free char *name = xstrndup(text, strcspn(text, "="));
        if (equals && variable_name_is_valid(name))
            array_push(&request->environment.variables,
                       variable_new(&request->arena, name, equals + 1, RRUN__VARIABLE__LAYER__BASE,
                                    "the image"));
    }
}

/* A runner's search path knows nothing of an image's folders, so those follow it. */
static void add_runners_variable(struct request *request, const Rrun__Variable *variable)
{
    const Rrun__Layer *image = message_image(request->start);
    const char *name = text_of(variable->name), *value = text_of(variable->value);
    bool joins =
        image && variable->layer == RRUN__VARIABLE__LAYER__RUNNER && variable_is_search_path(name);
    for (size_t i = 0; joins && i < image->n_environment; i++) {
        const char *rest = string_after(text_of(image->environment[i]), name);
        if (rest && rest[0] == '=' && rest[1])
            value = arena_format(&request->arena, "%s%s%s", value, *value ? ":" : "", rest + 1);
    }
    array_push(
        &request->environment.variables,
        variable_new(&request->arena, name, value, variable->layer, text_of(variable->origin)));
}

/* The first release stands for `env -i` by unsetting each base variable that it knows. Only then
 * are both of rrun's own unset. */
static bool starts_empty(const Rrun__Start *start)
{
    unsigned count = 0;
    for (size_t i = 0; i < start->n_environment; i++)
        count += start->environment[i]->unset &&
                 string_among(text_of(start->environment[i]->name),
                              (const char *[]){ "RRUN_HOST", "RRUN_DEVICE", NULL });
    return count >= 2;
}

static int settle_environment(struct request *request, const struct agent_config *config,
                              struct error *err)
{
    const Rrun__Start *start = request->start;
    add_base(request, "PATH", DEFAULT_PATH);
    /* By that origin it also reaches lit's tests, whose drivers would otherwise keep nothing. */
    array_push(&request->environment.variables,
               variable_new(&request->arena, "HOME", SANDBOX_HOME, RRUN__VARIABLE__LAYER__BASE,
                            start->jit_cache ? "--jit-cache" : "rrun"));
    if (!starts_empty(start)) {
        add_base(request, "USER", request->isolation->sandbox.user_name);
        add_base(request, "LOGNAME", request->isolation->sandbox.user_name);
    }
    add_base(request, "TMPDIR", "/tmp");
    add_base(request, "LANG", "C.UTF-8");
    add_base(request, "RRUN_HOST", text_of(start->host_name));
    add_base(request, "RRUN_DEVICE", "");
    const Rrun__Layer *image = message_image(start), *driver = message_driver(start);
    if (image)
        add_variables_of(request, image);
    if (driver)
        brought_driver_add_variables(driver, &request->environment, &request->arena);
    array_each(variable, &config->environment.variables)
        add_runners_variable(request, *variable);
    for (size_t i = 0; i < start->n_environment; i++)
        array_push(&request->environment.variables, start->environment[i]);
    if (environment_resolve(&request->environment, start->on_pin_conflict, &request->arena, err) <
        0)
        return -1;
    return driver ? brought_driver_lead_search(driver, &request->environment, &request->arena, err)
                  : 0;
}

/* A bare name is one that the controller does not have, such as nvidia-smi. */
static int settle_program(struct request *request, struct error *err)
{
    const char *name = request->program = text_of(request->start->program);
    if (strchr(name, '/'))
        return 0;
    const Rrun__Layer *image = message_image(request->start);
    if (image && name_is_always_runners(name)) {
        request->program = arena_format(&request->arena, "/usr/bin/%s", name);
        return 0;
    }
    if (image)
        return error_set(err, 0,
                         "%s not found in PATH, here or in the image %s\nfor a program in the "
                         "working folder, write ./%s",
                         name, text_of(image->name), name);
    const char *search_path = environment_get(&request->environment, "PATH");
    auto_strings struct strings folders = { 0 };
    strings_split(&folders, search_path ? search_path : DEFAULT_PATH, ":");
    array_each(folder, &folders) {
        auto_free char *path = path_join(*folder, name);
        if (path_is_clean(path) && isolation_shows(request->isolation, path) &&
            access(path, X_OK) == 0) {
            request->program = arena_strdup(&request->arena, path);
            return 0;
        }
    }
    return error_set(err, 0,
                     "%s not found in PATH, here or on the runner\nfor a program in the working "
                     "folder, write ./%s",
                     name, name);
}

int request_admit(struct request *request, const struct agent_config *config,
                  Rrun__Exit__Outcome *ret_outcome, struct error *err)
{
    *ret_outcome = RRUN__EXIT__OUTCOME__REFUSED;
    if (request->start->probe)
        return settle_claim(request, err);
    if (check_shape(request->start, err) < 0 ||
        isolation_check(request->isolation, config, request->start, err) < 0 ||
        settle_limits(request, config, err) < 0 || settle_claim(request, err) < 0)
        return -1;
    *ret_outcome = RRUN__EXIT__OUTCOME__PIN_CONFLICT;
    if (settle_environment(request, config, err) < 0)
        return -1;
    *ret_outcome = RRUN__EXIT__OUTCOME__NOT_FOUND;
    return settle_program(request, err);
}

static Rrun__Variable **find_variable(struct request *request, const char *name)
{
    array_each(variable, &request->environment.variables)
        if (string_is(text_of((*variable)->name), name))
            return variable;
    return NULL;
}

/* Sets a variable of the fixed base, unless a later layer of the environment has set it. */
static void set_base(struct request *request, const char *name, const char *value)
{
    Rrun__Variable **variable = find_variable(request, name);
    if (!variable)
        add_base(request, name, value);
    else if ((*variable)->layer == RRUN__VARIABLE__LAYER__BASE)
        (*variable)->value = bytes_copy(&request->arena, value);
}

/* The runner's ld.so.cache does not list the libraries that were sent. */
static void add_library_folders(struct request *request, const struct strings *folders)
{
    if (!folders->count)
        return;
    auto_free char *joined = strings_join(folders, ":");
    Rrun__Variable **slot = find_variable(request, "LD_LIBRARY_PATH");
    if (!slot) {
        add_base(request, "LD_LIBRARY_PATH", joined);
    } else if ((*slot)->layer < RRUN__VARIABLE__LAYER__PIN) {
        const Rrun__Variable *old = *slot;
        auto_free char *value =
            xformat("%s%s%s", text_of(old->value), old->value.len ? ":" : "", joined);
        auto_free char *origin = xformat("%s, then rrun", text_of(old->origin));
        *slot = variable_new(&request->arena, "LD_LIBRARY_PATH", value, old->layer, origin);
    }
}

/* A value of the test's own that was changed keeps its layer. */
static void steer_to_parts(struct request *request, device_set held, enum sandbox_level level)
{
    auto_strings struct strings settings = { 0 };
    devices_steer(request->devices, held, level == SANDBOX_FULL || level == SANDBOX_LANDLOCK,
                  &request->environment, &settings);
    array_each(name, &settings) {
        char *value = strchr(*name, '=');
        *value++ = 0;
        Rrun__Variable **slot = find_variable(request, *name);
        if (slot)
            *slot = variable_new(
                &request->arena, *name, value, (*slot)->layer,
                arena_format(&request->arena, "rrun, from %s", text_of((*slot)->origin)));
        else
            add_base(request, *name, value);
    }
}

static void add_devices(struct request *request, device_set held, struct sandbox_spec *spec)
{
    const struct devices *devices = request->devices;
    auto_strings struct strings ids = { 0 }, uuids = { 0 };
    bool holds_instance = false;
    for (size_t i = 0; i < devices->list.count; i++) {
        const struct device *device = &devices->list.items[i];
        if (!device_set_has(held, i))
            continue;
        strings_add(&ids, device->id);
        holds_instance |= device->part == PART_MIG;
        if (device->uuid)
            strings_add(&uuids, device->uuid);
        array_each(node, &device->nodes)
            strings_add_new(&spec->nodes, *node);
    }
    auto_free char *id_list = strings_join(&ids, ","), *uuid_list = strings_join(&uuids, ",");
    set_base(request, "RRUN_DEVICE", id_list);
    /* Without mounts no node can be hidden, but CUDA can at least be asked to keep to its own. */
    if (holds_instance || (devices_have_nvidia(devices) && spec->level != SANDBOX_FULL))
        set_base(request, "CUDA_VISIBLE_DEVICES", uuid_list);
    steer_to_parts(request, held, spec->level);
}

int request_to_spec(struct request *request, const struct tree *tree, device_set held,
                    struct sandbox_spec *ret, struct error *err)
{
    const Rrun__Start *start = request->start;
    *ret = (struct sandbox_spec){ .level = (enum sandbox_level)start->isolation,
                                  .net = start->net,
                                  .umask = start->umask & 0777,
                                  .limits = request->limits,
                                  .tree = layer_name(tree->layer),
                                  .program = request->program,
                                  .no_evidence = start->no_evidence,
                                  .questions_fd = -1,
                                  .cwd = text_of(start->cwd) };
    /* An older controller that runs a record again leaves the layers out of its tree. */
    if (start->n_layers != tree->parts.layers.count ||
        (message_image(start) != NULL) != tree->parts.has_image)
        return error_set(err, 0, "the job's files lack its image or driver\nupgrade rrun");
    if (start->n_layers && ret->level != SANDBOX_FULL)
        return error_set(err, 0, "a job with an image or a driver of its own needs --sandbox full");
    bool is_copy = sandbox_copies_tree(ret->level);
    const char *no_fuse = start->n_layers && tree->parts.roots.count && sandbox_paths_fault()
                              ? sandbox_fuse_fault(request->isolation->factory)
                              : NULL;
    if (no_fuse)
        return error_set(err, 0, "%s is served through FUSE, which this runner lacks: %s",
                         text_of(start->layers[0]->name), no_fuse);
    if (start->core && !start_has_secret(start))
        ret->core_max_bytes = SMALLER(CORE_MAX_BYTES, request->limits.scratch_bytes);
    ret->has_image = tree->parts.has_image;
    if (message_driver(start) &&
        brought_driver_add_to_spec(message_driver(start), tree, ret, err) < 0)
        return -1;
    if (tree->base && is_copy)
        return error_set(err, 0, "a tree with a base needs the full sandbox");
    /* A base with no file can be the very same layer, and an overlay takes each only once. */
    if (tree->base && tree->base->layer != tree->layer)
        ret->base = layer_name(tree->base->layer);
    if (start->terminal) {
        ret->terminal.rows = (uint16_t)LARGER(SMALLER(start->terminal->rows, UINT16_MAX), 1);
        ret->terminal.columns = (uint16_t)start->terminal->columns;
    }
    message_get_list(start, arguments, &ret->arguments);
    strings_add_all(&ret->grafts, &tree->selection.grafts);
    strings_add_all(&ret->beneath, &tree->selection.beneath);
    (void)allowable_calls_list(start->allowed_calls, &ret->allowed_calls);
    add_devices(request, held, ret);
    add_library_folders(request, &tree->selection.library_folders);
    if (ret->level != SANDBOX_FULL) {
        auto_free char *scratch = sandbox_scratch_new(request->isolation->factory);
        ret->scratch = arena_strdup(&request->arena, scratch);
        ret->follows_paths = !is_copy;
        strings_add_all(&ret->roots, &tree->parts.roots);
        if (ret->cwd[1])
            strings_add(&ret->roots, ret->cwd);
    }
    if (is_copy) {
        set_base(request, "HOME", arena_format(&request->arena, "%s/home", ret->scratch));
        set_base(request, "TMPDIR", arena_format(&request->arena, "%s/tmp", ret->scratch));
        add_library_folders(request, &tree->parts.runpath_folders);
        if (relocate(tree, request->isolation, ret, &request->environment, &request->arena, err) <
            0)
            return -1;
        /* Search paths now lead into the copy, which has no driver. */
        add_library_folders(request, &tree->selection.driver_folders);
    }
    for (size_t i = 0; i < SMALLER(tree->drivers.count, SANDBOX_WATCHED_MAX); i++)
        strings_format(&ret->watched, "%s%s%s", is_copy ? ret->scratch : "", is_copy ? "/root" : "",
                       text_of(tree->drivers.items[i]->path));
    array_each(variable, &request->environment.variables)
        if (!(*variable)->unset)
            strings_format(&ret->environment, "%s=%s", text_of((*variable)->name),
                           text_of((*variable)->value));
    if (message_list_has(start, needs, ABILITY_ROLES))
        array_push(&ret->environment,
                   roles_describe(&request->environment, start->on_pin_conflict));
    return 0;
}

void request_clear(struct request *request)
{
    environment_clear(&request->environment);
    arena_clear(&request->arena);
}

void spec_clear(struct sandbox_spec *spec)
{
    strings_clear(&spec->arguments);
    strings_clear(&spec->environment);
    strings_clear(&spec->grafts);
    strings_clear(&spec->beneath);
    strings_clear(&spec->files);
    strings_clear(&spec->covers);
    strings_clear(&spec->watched);
    strings_clear(&spec->nodes);
    strings_clear(&spec->allowed_calls);
    strings_clear(&spec->roots);
    fd_close(&spec->questions_fd);
}
