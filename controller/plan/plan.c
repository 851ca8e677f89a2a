#include "controller/plan/plan.h"

#include "base/fd.h"
#include "base/log.h"
#include "base/path.h"
#include "base/units.h"
#include "controller/files/find/places.h"
#include "controller/model/wrappers.h"
#include "controller/plan/callers.h"
#include "controller/plan/variables.h"
#include "proto/calls.h"
#include "proto/driver_names.h"
#include "proto/layers.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    WARNINGS_MAX = 32,
    COMMAND_MAX_BYTES = 6 * 1024 * 1024
};

struct planner {
    struct plan_settings settings;
    struct workspace *workspace;
    struct call_layers *layers;
    struct inputs_cache *inputs;
    struct callers *callers;
    struct arena arena;
    struct environment environment;
    Rrun__Start start; /* what is alike for every job */
    Rrun__Limits limits;
    struct strings warned;
};

static const char *const *or_empty(const char *const *list)
{
    static const char *const empty[] = { NULL };
    return list ? list : empty;
}

static void warn_once(struct planner *planner, const struct strings *warnings)
{
    array_each(warning, warnings) {
        if (planner->settings.quiet || planner->warned.count >= WARNINGS_MAX ||
            strings_contain(&planner->warned, *warning))
            continue;
        strings_add(&planner->warned, *warning);
        say("warning: %s", *warning);
    }
}

static void warn_of_traps(struct planner *planner, const struct environment *environment,
                          const char *cwd)
{
    auto_strings struct strings warnings = { 0 };
    environment_find_traps(environment, &warnings);
    static const char *const driver_files[] = { "igdrcl.config", "neo.config" };
    for (size_t i = 0; i < COUNT_OF(driver_files) && environment_has_driver_keys(environment);
         i++) {
        auto_free char *path = path_join(cwd, driver_files[i]);
        if (access(path, F_OK) == 0)
            strings_format(&warnings,
                           "Intel's driver reads its settings from %s, and then ignores its "
                           "variables, pinned ones too",
                           path);
    }
    warn_once(planner, &warnings);
}

static uint64_t soft_limit(int resource)
{
    struct rlimit limit;
    return getrlimit((__rlimit_resource_t)resource, &limit) == 0 ? limit.rlim_cur : 0;
}

static void describe_common(struct planner *planner)
{
    const struct plan_settings *settings = &planner->settings;
    Rrun__Start *start = &planner->start;
    rrun__start__init(start);
    start->on_pin_conflict =
        settings->on_pin_conflict == ON_CONFLICT_PIN    ? RRUN__ON_PIN_CONFLICT__PIN_WINS
        : settings->on_pin_conflict == ON_CONFLICT_TEST ? RRUN__ON_PIN_CONFLICT__TEST_WINS
                                                        : RRUN__ON_PIN_CONFLICT__REFUSE;
    start->isolation = settings->isolation;
    start->net = settings->net;
    start->jit_cache = settings->jit_cache;
    start_allow_calls(start, settings->allowed_calls, &planner->arena);
    start->priority = settings->priority;
    start->core = settings->core;
    start->no_evidence = settings->no_evidence;
    start->in_suite = settings->in_suite;
    start->umask = umask(0);
    umask(start->umask);

    Rrun__Limits *limits = &planner->limits;
    rrun__limits__init(limits);
    limits->timeout_ms = settings->timeout_ms;
    limits->memory_bytes = settings->memory_bytes;
    limits->scratch_bytes = settings->scratch_bytes;
    limits->processes = settings->processes;
    limits->stack_bytes = soft_limit(RLIMIT_STACK);
    limits->open_files = soft_limit(RLIMIT_NOFILE);
    fd_raise_limit(); /* only now, so that tests get the caller's own */
}

/* Pins that disagree among themselves can be nobody's fault but the caller's. */
static int check_own_pins(struct planner *planner, struct error *err)
{
    auto_environment struct environment pins = { 0 };
    array_each(variable, &planner->environment.variables)
        if ((*variable)->layer == RRUN__VARIABLE__LAYER__PIN)
            array_push(&pins.variables, *variable);
    return environment_resolve(&pins, RRUN__ON_PIN_CONFLICT__REFUSE, &planner->arena, err);
}

struct planner *planner_new(const struct plan_settings *settings, struct error *err)
{
    if (settings->core && settings->no_evidence) {
        error_format(err, 0,
                     "--core needs the watching that --no-evidence turns off\nleave one out");
        return NULL;
    }
    struct planner *planner = xalloc(sizeof *planner);
    planner->settings = *settings;
    describe_common(planner);
    planner->callers = callers_new(&planner->settings);
    callers_add_common(planner->callers, &planner->environment, &planner->arena);
    if (variables_of_call(settings, &planner->environment, &planner->arena, err) == 0 &&
        check_own_pins(planner, err) == 0 &&
        (planner->layers = call_layers_open(&planner->settings, err)) &&
        (planner->workspace = workspace_new(&settings->files, err))) {
        planner->inputs = inputs_cache_new(planner->workspace);
        return planner;
    }
    planner_free(planner);
    return NULL;
}

struct workspace *planner_workspace(const struct planner *planner)
{
    return planner->workspace;
}

struct call_layers *planner_layers(const struct planner *planner)
{
    return planner->layers;
}

const struct environment *planner_environment(const struct planner *planner)
{
    return &planner->environment;
}

void planner_free(struct planner *planner)
{
    if (!planner)
        return;
    if (planner->workspace) {
        workspace_close(planner->workspace);
        inputs_cache_free(planner->inputs);
        workspace_free(planner->workspace);
    }
    call_layers_free(planner->layers);
    environment_clear(&planner->environment);
    callers_free(planner->callers);
    strings_clear(&planner->warned);
    arena_clear(&planner->arena);
    free(planner);
}

static void unset_all(struct environment *environment, const struct file_layer *image,
                      struct arena *arena)
{
    auto_strings struct strings names = { 0 };
    strings_split(&names, "PATH HOME USER LOGNAME TMPDIR LANG RRUN_HOST RRUN_DEVICE", " ");
    array_each(variable, &environment->variables)
        strings_add_new(&names, text_of((*variable)->name));
    for (size_t i = 0; image && i < image->environment.count; i++) {
        auto_free char *name =
            xstrndup(image->environment.items[i], strcspn(image->environment.items[i], "="));
        strings_add_new(&names, name);
    }
    array_each(name, &names)
        variables_add(environment, *name, RRUN__VARIABLE__LAYER__TEST, "the test's env -i", arena);
}

static int settle_environment(struct planner *planner, const struct plan_request *request,
                              const struct unwrapped *command, struct environment *ret,
                              struct arena *arena, struct error *err)
{
    array_each(variable, &planner->environment.variables)
        array_push(&ret->variables, *variable);
    for (const char *const *text = or_empty(request->vary); *text; text++)
        if (!call_layers_claim(planner->layers, *text))
            variables_add(ret, *text, RRUN__VARIABLE__LAYER__OPTION, "--vary", arena);
    for (const char *const *text = or_empty(request->env); *text; text++)
        variables_add(ret, *text, RRUN__VARIABLE__LAYER__TEST,
                      request->env_origin ? request->env_origin : "the test", arena);
    struct layer_stack layers = call_layers_choose(planner->layers, request->vary);
    array_each(text, &command->changes) {
        if (**text)
            variables_add(ret, *text, RRUN__VARIABLE__LAYER__TEST, "the test's env command", arena);
        else
            unset_all(ret, layers_system(&layers), arena);
    }
    array_each(variable, &ret->variables)
        (*variable)->secret =
            strings_contain(&planner->settings.secrets, text_of((*variable)->name));
    if (environment_resolve(ret, planner->start.on_pin_conflict, arena, err) < 0)
        return -1;
    warn_of_traps(planner, ret, request->cwd ? request->cwd : planner->settings.files.cwd);
    return 0;
}

int plan_check_pins(struct planner *planner, const struct plan_request *request, struct error *err)
{
    auto_unwrapped struct unwrapped command;
    wrappers_remove(request->words, &command);
    auto_arena struct arena arena = { 0 };
    auto_environment struct environment environment = { 0 };
    return settle_environment(planner, request, &command, &environment, &arena, err);
}

static const char *find_here(struct planner *planner, const char *word, const char *cwd,
                             const char *search_path, struct arena *arena)
{
    for (const char *at = search_path; at; at = strchr(at, ':'), at += at != NULL) {
        int length = (int)strcspn(at, ":");
        auto_free char *relative = xformat("%.*s/%s", length ? length : 1, length ? at : ".", word),
                       *path = path_join(cwd, relative);
        if (inputs_is_program(planner->inputs, path))
            return arena_strdup(arena, path);
    }
    return NULL;
}

/* Gives NULL for a name that is neither here nor in the image. The runner may have it, as with
 * nvidia-smi. In an image, only the workspace's own programs come before the image's. */
static const char *find_program(struct planner *planner, const char *word, const char *cwd,
                                const struct environment *environment,
                                const struct file_layer *image, struct arena *arena)
{
    if (strchr(word, '/'))
        return word;
    const char *own_path = environment_get(environment, "PATH"),
               *search_path = own_path ? own_path : getenv("PATH");
    const char *here =
        find_here(planner, word, cwd, search_path ? search_path : "/usr/bin:/bin", arena);
    if (!image || (here && inputs_in_roots(planner->inputs, cwd, NULL, here)))
        return here;
    if (name_is_always_runners(word))
        return NULL;
    const char *images_path = layer_variable(image, "PATH");
    auto_free char *joined =
        xformat("%s:%s", own_path ? own_path : "", images_path ? images_path : DEFAULT_PATH);
    const char *there = system_find_command(image, word, joined, arena);
    return there ? there : here && !place_is_system(here) ? here : NULL;
}

static const char *const *find_programs(struct planner *planner, const struct file_layer *image,
                                        struct unwrapped *command,
                                        const struct environment *environment, struct plan *plan)
{
    const char **programs = arena_new(&plan->arena, const char *, command->programs.count + 1),
               **next = programs;
    array_each(place, &command->programs) {
        const char **word = &command->words.items[*place];
        const char *path = find_program(planner, *word, text_of(plan->start.cwd), environment,
                                        image, &plan->arena);
        if (path)
            *next++ = path;
        auto_free char *folder = path_parent(path ? path : "/");
        if (*place == 0)
            plan->start.program = bytes_copy(&plan->arena, path ? path : *word);
        /* A wrapper looks the name up in the runner's PATH, which may not lead to it. */
        else if (path && !string_is(folder, "/usr/bin") && !string_is(folder, "/bin"))
            *word = path;
    }
    return programs;
}

/* For a path whose last parts are not here. */
static char *resolve_existing_part(const char *path)
{
    char *real = realpath(path, NULL);
    if (real || errno != ENOENT || !path_is_name(path_name(path)))
        return real;
    auto_free char *parent = path_parent(path), *real_parent = resolve_existing_part(parent);
    return real_parent ? path_join(real_parent, path_name(path)) : NULL;
}

static int settle_cwd(const struct planner *planner, const struct plan_request *request,
                      const char *folder, struct plan *plan, struct error *err)
{
    const char *start = request->cwd ? request->cwd : planner->settings.files.cwd;
    auto_free char *named = folder ? path_join(start, folder) : xstrdup(start);
    bool is_callers = string_is(named, planner->settings.files.cwd);
    auto_free char *real = is_callers ? xstrdup(named) : resolve_existing_part(named);
    /* A fixture's setup may have made it. */
    if (!real || (!is_callers && !inputs_exists(real, request->earlier)))
        return error_set(err, real ? ENOENT : errno, "cannot enter the working folder %s", named);
    plan->start.cwd = bytes_copy(&plan->arena, real);
    return 0;
}

/* Adds those of the caller's variables that depend on the test's roots and devices. */
static int add_fitting(struct planner *planner, const struct unwrapped *command, unsigned gpus,
                       struct inputs_request *wanted, struct environment *environment,
                       struct plan *plan, struct error *err)
{
    array_each(text, &command->changes)
        if (!**text)
            return 0; /* env -i */
    struct test_scope scope = { .inputs = planner->inputs,
                                .command = wanted,
                                .gpus = LARGER(gpus, 1),
                                .hints = &plan->hints,
                                .warnings = &plan->warnings };
    for (const char *const *program = wanted->programs; *program; program++)
        strings_add(&scope.programs, *program);
    size_t count = environment->variables.count;
    callers_add_fitting(planner->callers, &scope, environment, &plan->arena);
    warn_once(planner, &plan->warnings);
    plan->callers = planner->callers;

    if (scope.started.count) {
        for (const char *const *path = wanted->send; *path; path++)
            strings_add(&scope.started, *path);
        const char **send = arena_new(&plan->arena, const char *, scope.started.count + 1);
        for (size_t i = 0; i < scope.started.count; i++)
            send[i] = arena_strdup(&plan->arena, scope.started.items[i]);
        wanted->send = send;
    }
    strings_clear(&scope.programs);
    strings_clear(&scope.started);
    return environment->variables.count == count
               ? 0
               : environment_resolve(environment, planner->start.on_pin_conflict, &plan->arena,
                                     err);
}

/* `start` has room for one more variable. */
static void extend_python_path(Rrun__Start *start, const char *folder, struct arena *arena)
{
    for (size_t i = 0; i < start->n_environment; i++) {
        if (!string_is(text_of(start->environment[i]->name), "PYTHONPATH"))
            continue;
        Rrun__Variable *path = arena_copy(arena, start->environment[i], sizeof *path);
        path->value = bytes_of(arena_format(arena, "%s%s%s", text_of(path->value),
                                            path->value.len ? ":" : "", folder));
        path->unset = false;
        start->environment[i] = path;
        return;
    }
    start->environment[start->n_environment++] =
        variable_new(arena, "PYTHONPATH", folder, RRUN__VARIABLE__LAYER__TEST, "rrun's plugin");
}

static void describe_job(const struct planner *planner, const struct plan_request *request,
                         const struct unwrapped *command, const struct environment *environment,
                         struct plan *plan)
{
    Rrun__Start *start = &plan->start;
    start->name = bytes_copy(&plan->arena, request->name);
    if (request->needs)
        start_set_need(start, request->needs, true, &plan->arena);
    start->cases = request->cases;
    start->apart = request->apart;
    start->n_apart = request->apart_count;
    start->has_input = request->has_input;
    start->merge_output = request->merge_output;
    start->no_evidence |= request->is_unwatched;
    start->core &= !request->is_unwatched;
    start->terminal = request->terminal
                          ? arena_copy(&plan->arena, request->terminal, sizeof *request->terminal)
                          : NULL;
    start->limits = arena_copy(&plan->arena, &planner->limits, sizeof planner->limits);
    if (request->timeout_ms)
        start->limits->timeout_ms = request->timeout_ms;
    auto_strings struct strings words = { 0 };
    for (const char *const *word = command->words.items; *word; word++)
        strings_add(&words, *word);
    for (const char *const *word = or_empty(request->plain_words); *word; word++)
        strings_add(&words, *word);
    message_set_list(start, arguments, &plan->arena, &words);
    start->environment =
        arena_new(&plan->arena, Rrun__Variable *, environment->variables.count + 1);
    array_each(variable, &environment->variables)
        start->environment[start->n_environment++] = *variable;
    if (request->python_folder)
        extend_python_path(start, request->python_folder, &plan->arena);
}

/* Beyond this the Start would not fit in a frame, and no Linux executes such a command anyway. */
static int check_size(const Rrun__Start *start, struct error *err)
{
    size_t bytes = start->name.len;
    for (size_t i = 0; i < start->n_arguments; i++)
        bytes += start->arguments[i].len + sizeof(char *);
    for (size_t i = 0; i < start->n_environment; i++) {
        const Rrun__Variable *variable = start->environment[i];
        bytes +=
            variable->name.len + variable->value.len + variable->origin.len + 3 * sizeof(char *);
    }
    if (bytes <= COMMAND_MAX_BYTES)
        return 0;
    return error_set(err, 0, "its arguments and variables take over %s\npass them in a file",
                     units_show_size(COMMAND_MAX_BYTES).text);
}

/* All but its files, which it starts to find. On failure ret->outcome is set. */
static int make_start(struct planner *planner, const struct plan_request *request, struct plan *ret,
                      struct error *err)
{
    auto_unwrapped struct unwrapped command;
    wrappers_remove(request->words, &command);
    auto_environment struct environment environment = { 0 };
    ret->outcome = RRUN__EXIT__OUTCOME__PIN_CONFLICT;
    if (settle_environment(planner, request, &command, &environment, &ret->arena, err) < 0)
        return -1;
    ret->outcome = RRUN__EXIT__OUTCOME__NOT_FOUND;
    if (settle_cwd(planner, request, command.folder, ret, err) < 0)
        return -1;
    struct layer_stack layers = call_layers_choose(planner->layers, request->vary);
    if (layers.count)
        start_set_layers(&ret->start, layers_describe(&layers, &ret->arena), layers.count,
                         &ret->arena);
    struct inputs_request wanted = { .layers = layers,
                                     .cwd = text_of(ret->start.cwd),
                                     .programs = find_programs(planner, layers_system(&layers),
                                                               &command, &environment, ret),
                                     .environment = &environment,
                                     .send = or_empty(request->send),
                                     .earlier = request->earlier };
    array_push(&command.words, NULL);
    wanted.arguments = command.words.items + 1;
    ret->outcome = RRUN__EXIT__OUTCOME__PIN_CONFLICT;
    if (add_fitting(planner, &command, request->gpus, &wanted, &environment, ret, err) < 0)
        return -1;
    describe_job(planner, request, &command, &environment, ret);
    ret->outcome = RRUN__EXIT__OUTCOME__NOT_EXECUTABLE;
    if (check_size(&ret->start, err) < 0)
        return -1;
    ret->inputs = inputs_find(planner->inputs, &wanted);
    ret->owns_inputs = true;
    return 0;
}

static void on_inputs_found(void *context)
{
    struct plan *plan = context;
    plan->error = inputs_error(plan->inputs, &plan->outcome);
    plan->on_made(plan->context);
}

bool plan_begin(struct planner *planner, const struct plan_request *request, struct plan *ret,
                loop_callback *on_made, void *context)
{
    *ret = (struct plan){ .start = request->start ? *request->start : planner->start,
                          .inputs = request->inputs,
                          .wait = { .on_done = on_inputs_found, .context = ret },
                          .on_made = on_made,
                          .context = context };
    struct error err;
    if (request->start && !request->inputs)
        return true;
    if (!request->start && make_start(planner, request, ret, &err) < 0)
        ret->error = arena_strdup(&ret->arena, err.text);
    else if (inputs_await_found(ret->inputs, &ret->wait))
        ret->error = inputs_error(ret->inputs, &ret->outcome);
    else
        return false;
    return true;
}

struct omissions *plan_omissions(const struct plan *plan)
{
    return plan->callers
               ? callers_omissions(plan->callers, &plan->start, &plan->hints, &plan->warnings)
               : NULL;
}

void planner_refresh(struct planner *planner)
{
    inputs_cache_refresh(planner->inputs);
}

void plan_clear(struct plan *plan)
{
    inputs_wait_cancel(&plan->wait);
    if (plan->owns_inputs)
        inputs_release(plan->inputs);
    strings_clear(&plan->hints);
    strings_clear(&plan->warnings);
    arena_clear(&plan->arena);
    *plan = (struct plan){ 0 };
}
