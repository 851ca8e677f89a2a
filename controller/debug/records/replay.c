#include "controller/debug/records/replay.h"

#include "controller/results/evidence/facts.h"
#include "proto/calls.h"
#include "proto/levels.h"

#include <stdlib.h>

void replay_confine(const struct replay_settings *settings, Rrun__Start *start,
                    struct strings *notes)
{
    Rrun__Isolation asked = settings->plan.isolation;
    bool is_weaker = level_rank(start->isolation) > level_rank(asked);
    if (notes && (is_weaker || start->net > settings->plan.net))
        strings_add(notes,
                    "the job had less isolation than it gets here; --sandbox and --net loosen it");
    if (notes && (start->allowed_calls & ~settings->plan.allowed_calls))
        strings_add(notes, "the job had system calls that it lacks here; --allow-call allows them");
    start->allowed_calls &= settings->plan.allowed_calls;
    start->isolation = is_weaker ? asked : start->isolation;
    start->net = start->net && settings->plan.net;
}

/* The new list has room for one more. */
void replay_drop_variable(Rrun__Start *start, const char *name, struct arena *arena)
{
    Rrun__Variable **list = arena_new(arena, Rrun__Variable *, start->n_environment + 1);
    size_t count = 0;
    for (size_t i = 0; i < start->n_environment; i++)
        if (!string_is(text_of(start->environment[i]->name), name))
            list[count++] = start->environment[i];
    start->environment = list;
    start->n_environment = count;
}

void replay_set_variable(Rrun__Start *start, Rrun__Variable *variable, struct arena *arena)
{
    replay_drop_variable(start, text_of(variable->name), arena);
    start->environment[start->n_environment++] = variable;
}

Rrun__Start *replay_vary(const Rrun__Start *start, const struct strings *vary, struct arena *arena)
{
    Rrun__Start *varied = arena_copy(arena, start, sizeof *start);
    array_each(setting, vary) {
        const char *equals = strchr(*setting, '=');
        const char *name = arena_copy(arena, *setting, strcspn(*setting, "="));
        replay_set_variable(varied,
                            variable_new(arena, name, equals ? equals + 1 : NULL,
                                         RRUN__VARIABLE__LAYER__OPTION, "--vary"),
                            arena);
    }
    return varied;
}

static const Rrun__Variable *find_override(const struct environment *asked, const char *name)
{
    const Rrun__Variable *found = NULL;
    array_each(variable, &asked->variables)
        if ((*variable)->layer > RRUN__VARIABLE__LAYER__CALLER &&
            string_is(text_of((*variable)->name), name))
            found = *variable;
    return found;
}

/* Where a secret's value was copied to, the record has <secret NAME>. */
static ProtobufCBinaryData restore_secrets(ProtobufCBinaryData field,
                                           const struct environment *asked, struct arena *arena)
{
    static const char mark[] = "<secret ";
    auto_buffer struct buffer restored = { 0 };
    const char *text = text_of(field), *at, *end;
    while ((at = strstr(text, mark)) && (end = strchr(at, '>'))) {
        auto_free char *name = xstrndup(at + strlen(mark), (size_t)(end - at) - strlen(mark));
        const Rrun__Variable *secret = find_override(asked, name);
        bool known = secret && secret->secret;
        buffer_add(&restored, text, (size_t)((known ? at : end + 1) - text));
        buffer_add_text(&restored, known ? text_of(secret->value) : "");
        text = end + 1;
    }
    buffer_add_text(&restored, text);
    return bytes_copy(arena, buffer_text(&restored));
}

static void note_missing(struct strings *notes, const struct strings *names, const char *why)
{
    auto_free char *list = strings_join(names, ", ");
    if (names->count && notes)
        strings_format(notes, "running without %s: %s", list, why);
}

/* What the caller's shell happens to hold is left out: only what was asked for overrides. */
static void settle_variables(Rrun__Start *start, const struct environment *asked,
                             const struct strings *withheld, struct strings *notes,
                             struct arena *arena)
{
    Rrun__Variable **list =
        arena_new(arena, Rrun__Variable *, start->n_environment + asked->variables.count);
    auto_strings struct strings secrets = { 0 }, unrecorded = { 0 };
    size_t count = 0;
    for (size_t i = 0; i < start->n_environment; i++) {
        const Rrun__Variable *old = start->environment[i];
        const char *name = text_of(old->name);
        const Rrun__Variable *override = find_override(asked, name);
        if (override) {
            if (notes && !string_is(variable_shown_value(old), variable_shown_value(override)))
                strings_format(notes, "%s=%s (from %s) replaces the job's %s=%s (from %s)", name,
                               variable_shown_value(override), text_of(override->origin), name,
                               variable_shown_value(old), text_of(old->origin));
        } else if (!old->unset && (old->secret || old->unrecorded)) {
            if (!strings_contain(withheld, name))
                strings_add(old->secret ? &secrets : &unrecorded, name);
        } else {
            list[count] = arena_copy(arena, old, sizeof *old);
            list[count++]->value = restore_secrets(old->value, asked, arena);
        }
    }
    array_each(variable, &asked->variables)
        if ((*variable)->layer > RRUN__VARIABLE__LAYER__CALLER)
            list[count++] = *variable;
    start->environment = list;
    start->n_environment = count;
    note_missing(notes, &secrets, "secrets are not recorded, so pass yours with --secret NAME");
    note_missing(notes, &unrecorded,
                 "only the names were recorded, so set any that matter with -e");
}

Rrun__Limits *replay_copy_limits(const Rrun__Start *start, struct arena *arena)
{
    Rrun__Limits none = RRUN__LIMITS__INIT;
    return arena_copy(arena, start->limits ? start->limits : &none, sizeof none);
}

static void settle_limits(Rrun__Start *start, const struct replay_settings *settings,
                          struct arena *arena)
{
    const struct plan_settings *plan = &settings->plan;
    Rrun__Limits *limits = start->limits = replay_copy_limits(start, arena);
    if (settings->typed.timeout)
        limits->timeout_ms = plan->timeout_ms;
    if (settings->typed.memory)
        limits->memory_bytes = plan->memory_bytes;
    if (settings->typed.scratch)
        limits->scratch_bytes = plan->scratch_bytes;
    if (settings->typed.processes)
        limits->processes = plan->processes;
}

static void settle_conflicts(Rrun__Start *start, const struct replay_settings *settings)
{
    enum on_conflict choice = settings->plan.on_pin_conflict;
    if (settings->typed.on_pin_conflict)
        start->on_pin_conflict = choice == ON_CONFLICT_PIN    ? RRUN__ON_PIN_CONFLICT__PIN_WINS
                                 : choice == ON_CONFLICT_TEST ? RRUN__ON_PIN_CONFLICT__TEST_WINS
                                                              : RRUN__ON_PIN_CONFLICT__REFUSE;
}

static void find_gap_fillers(const Rrun__Start *recorded, const struct environment *asked,
                             struct environment *out, struct arena *arena)
{
    for (size_t i = 0; i < recorded->n_environment; i++) {
        const Rrun__Variable *old = recorded->environment[i];
        array_each(variable, &asked->variables) {
            if (!(old->secret || old->unrecorded) ||
                !string_is(text_of((*variable)->name), text_of(old->name)))
                continue;
            Rrun__Variable *filler = arena_copy(arena, *variable, sizeof **variable);
            filler->layer = LARGER(filler->layer, RRUN__VARIABLE__LAYER__OPTION);
            array_push(&out->variables, filler);
        }
    }
}

/* -e may give the name of a secret another value, which is then kept secret too. */
static bool is_from_secret_option(const Rrun__Variable *variable)
{
    return variable->secret && string_is(text_of(variable->origin), "--secret");
}

/* Gives what follows "job X" to say why it may not have the secret, or NULL if it may. */
static const char *find_objection(const struct replay_settings *settings,
                                  const struct recorded *job, const char *name)
{
    if (!job || strings_contain(&settings->typed.secrets, name))
        return NULL;
    const Rrun__Start *start = job->record->start;
    for (size_t i = 0; i < start->n_environment; i++)
        if (is_from_secret_option(start->environment[i]) &&
            string_is(text_of(start->environment[i]->name), name))
            return job->is_own             ? NULL
                   : job->record->user.len ? "is another user's"
                                           : "may be another user's, as an older agent recorded it";
    return "did not have it";
}

void replay_note_withheld(const struct replay_settings *settings, const struct recorded *job,
                          const struct recorded *other, struct strings *notes)
{
    array_each(name, &settings->plan.secrets) {
        const struct recorded *barred = find_objection(settings, job, *name) ? job : other;
        const char *objection = find_objection(settings, barred, *name);
        if (!objection)
            continue;
        auto_free char *note = xformat("running without your secret %s: job %s %s; if you trust "
                                       "its code, add --secret %s",
                                       *name, barred->job, objection, *name);
        strings_add_new(notes, note);
    }
}

/* The call's variables, less the withheld secrets. A typed -e or --pin of such a name stays. */
static void find_offered(const struct planner *planner, const struct strings *withheld,
                         struct environment *out)
{
    array_each(each, &planner_environment(planner)->variables) {
        bool is_typed =
            (*each)->layer > RRUN__VARIABLE__LAYER__CALLER && !is_from_secret_option(*each);
        if (is_typed || !strings_contain(withheld, text_of((*each)->name)))
            array_push(&out->variables, *each);
    }
}

static Rrun__Start *make_start(const struct replay_settings *settings,
                               const struct planner *planner, const Rrun__Start *recorded,
                               const struct recorded *const jobs[2], struct strings *notes,
                               struct arena *arena)
{
    const struct plan_settings *plan = &settings->plan;
    auto_strings struct strings withheld = { 0 };
    array_each(name, &plan->secrets)
        if (find_objection(settings, jobs[0], *name) || find_objection(settings, jobs[1], *name))
            strings_add(&withheld, *name);
    auto_environment struct environment offered = { 0 }, fillers = { 0 };
    find_offered(planner, &withheld, &offered);
    if (settings->scope == CALL_FILLS_GAPS)
        find_gap_fillers(recorded, &offered, &fillers, arena);
    const struct environment *asked = settings->scope == CALL_OVERRIDES ? &offered : &fillers;
    Rrun__Start *start = arena_copy(arena, recorded, sizeof *recorded);
    settle_variables(start, asked, &withheld, notes, arena);
    settle_limits(start, settings, arena);
    settle_conflicts(start, settings);
    start->arguments = arena_new(arena, ProtobufCBinaryData, recorded->n_arguments);
    for (size_t i = 0; i < recorded->n_arguments; i++)
        start->arguments[i] = restore_secrets(recorded->arguments[i], asked, arena);

    if (settings->typed.sandbox)
        start->isolation = plan->isolation;
    start->net |= settings->typed.net && plan->net;
    start_allow_calls(start,
                      start->allowed_calls | (settings->typed.allow_call ? plan->allowed_calls : 0),
                      arena);
    if (settings->typed.jit_cache)
        start->jit_cache = plan->jit_cache;
    if (settings->typed.jit_cache && string_is(text_of(start->jit_cache_of), JIT_CACHE_NONE))
        start->jit_cache_of = bytes_of(NULL);
    start->no_evidence = plan->no_evidence;
    start->core = plan->core;
    start->priority = plan->priority;
    start->probe = start->in_suite = start->has_input = start->merge_output = false;
    start->in_place_of = 0;
    start->terminal = NULL;
    start->placement = NULL;
    return start;
}

Rrun__Start *replay_start(const struct replay_settings *settings, const struct planner *planner,
                          const struct recorded *job, struct strings *notes, struct arena *arena)
{
    const struct recorded *jobs[2] = { job };
    return make_start(settings, planner, job->record->start, jobs, notes, arena);
}

Rrun__Start *replay_start_mixed(const struct replay_settings *settings,
                                const struct planner *planner, const Rrun__Start *mixed,
                                const struct recorded *const jobs[2], struct arena *arena)
{
    return make_start(settings, planner, mixed, jobs, NULL, arena);
}

int replay_check_has_cases(const struct recorded *job, struct error *err)
{
    const Rrun__Start *start = job->record->start;
    if (!start->in_suite || !start->has_input)
        return 0;
    return error_set(
        err, 0,
        "job %s was handed its tests as it ran, so its record names none\n"
        "repro, hunt and bisect take the arguments of a test's repro line, from -- on; "
        "--batch 1 gives each test a job of its own",
        job->job);
}

void replay_set_arguments(Rrun__Start *start, const struct strings *words, struct arena *arena)
{
    ProtobufCBinaryData name = start->arguments[0];
    start->cases = NULL;
    message_set_list(start, arguments, arena, words);
    start->arguments[0] = name;
}

void replay_wrap(Rrun__Start *start, const char *script, size_t first, struct arena *arena)
{
    auto_strings struct strings words = { 0 };
    strings_split(&words, "sh -c", " ");
    strings_add(&words, script);
    strings_add(&words, "sh");
    for (size_t i = first; i < start->n_arguments; i++)
        strings_add(&words, text_of(i ? start->arguments[i] : start->program));
    start->program = bytes_of("/bin/sh");
    message_set_list(start, arguments, arena, &words);
    start->no_evidence = true;
    start->core = false;
}

struct placement replay_placement(const struct replay_settings *settings,
                                  const struct recorded *job)
{
    const Rrun__Record *record = job->record;
    bool runner_had_devices = false;
    for (size_t i = 0; i < record->fingerprint->n_facts; i++)
        runner_had_devices |= record->fingerprint->facts[i]->kind == RRUN__FACT__KIND__DEVICE;
    bool took_the_default = record->n_devices == (runner_had_devices ? 1 : 0);
    return (struct placement){
        .recorded_on = job->host,
        .gpus = took_the_default || settings->typed.gpus ? -1 : (int)record->n_devices,
        .exclusive = record->start->placement && record->start->placement->exclusive,
        .slots = record->start->placement ? record->start->placement->slots : 0,
    };
}

struct placement replay_own_place(const struct replay_settings *settings,
                                  const struct recorded *job)
{
    struct placement placement = replay_placement(settings, job);
    placement.host = job->host;
    if (job->record->n_devices == 1)
        placement.device = job->devices;
    return placement;
}

bool replay_is_looser(const Rrun__Start *start, const Rrun__Start *usual)
{
    return level_rank(start->isolation) > level_rank(usual->isolation) || start->net > usual->net ||
           (start->allowed_calls & ~usual->allowed_calls);
}
