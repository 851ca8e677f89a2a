#include "controller/debug/why/checkers.h"

#include "base/path.h"
#include "base/text.h"
#include "controller/results/store/mask.h"
#include "proto/environment.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>

enum {
    SLOWDOWN = 20,
    LINE_MAX_BYTES = 8192,
    FIELD_MAX_BYTES = 300,
    PATTERNS_MAX = 8 /* with the NULL that ends them */
};

/* Each pattern is tried on each line, in order. From a match of the group `begins` to one of
 * `ends`, groups fill the complaint's fields of their names that are still empty. `caller` replaces
 * the kernel, since a stack's last frame is the one that was launched. A message with neither a
 * kernel nor a rule is no complaint. `seen` shows the checker at work, and `trouble` says why it
 * was not. */
static const struct checker_recipe {
    const char *name, *library, *remedy, *line_remedy;
    const char *script; /* runs the job's command, which is "$@"; or NULL */
    const char *variables[8];
    const char *patterns[PATTERNS_MAX];
} recipes[CHECKER_COUNT] = {
    [CHECKER_CUDA] = {
        "compute-sanitizer", "libcuda.so",
        "it is not in the test's PATH, CUDA_HOME or CUDA_PATH, nor in /usr/local/cuda",
        "build with -lineinfo to get the line",
        "for tool in \"$(command -v compute-sanitizer)\" \"$CUDA_HOME/bin/compute-sanitizer\" "
        "\"$CUDA_PATH/bin/compute-sanitizer\" /usr/local/cuda/bin/compute-sanitizer; do "
        "[ -x \"$tool\" ] && exec \"$tool\" --target-processes all --launch-timeout 0 "
        "--report-api-errors no --demangle simple --show-backtrace device --print-limit 10 \"$@\"; "
        "done; exit 127",
        .patterns = {
            "========= (?<begins>)(?:(?<seen>ERROR SUMMARY: 0)|ERROR SUMMARY: (?<rule>\\d+ errors?)|"
            "Error: (?<trouble>.*)|(?<error>\\S.*))",
            /* A frame as CUDA 11 writes it, and as it has been since. */
            "=========  +(?:at 0x\\w+ in |Device Frame:)(?:(?<file>/[^:]+):(?<line>\\d+):)?"
            "(?<caller>(?!.*\\+0x)\\S.*?)(?: \\[0x\\w+\\])?$",
            "=========  +(?:at |Device Frame: ?)(?<caller>.+?)\\+0x\\w+"
            "(?: in (?<file>.+):(?<line>\\d+))?",
            "=========  +(?<detail>(?:Address|Access) .*)",
        },
    },
    [CHECKER_VULKAN] = {
        "Vulkan's validation layer", "libvulkan.so",
        "install the Khronos validation layers on the runner, or in the test's image",
        "compile the shader with -g to get the line",
        .variables = { "VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation", "VK_LOADER_DEBUG=layer",
                       /* The check of shaders, by its old and its new name. */
                       "VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_GPU_ASSISTED_EXT",
                       "VK_LAYER_GPUAV_ENABLE=1" },
        .patterns = {
            "(?<seen>Insert instance layer \"?VK_LAYER_KHRONOS_validation)",
            "(?<begins>)Validation Error: \\[ (?<rule>.+?) \\]",
            "(?<ends>Validation (?:(?:Performance )?Warning|Information): )",
            ("(?:MessageID = \\w+ \\| |^(?=vk\\w+\\(\\): ))(?<error>.+?)"
             "(?: Command buffer \\(| The Vulkan spec states|$)"),
            "Stage = (?<kernel>\\w+)",
            "error occurred (?:at|in file:?) (?<file>.+?)(?::| at line )(?<line>\\d+)",
            "(?<ends>The Vulkan spec states|^ *Objects: )",
        },
    },
    [CHECKER_LEVEL_ZERO] = {
        "Level Zero's validation layer", "libze_loader.so",
        "it needs libze_validation_layer.so.1, and a loader that has ZEL_LOADER_LOG_CONSOLE", "",
        .variables = { "ZE_ENABLE_VALIDATION_LAYER=1", "ZE_ENABLE_PARAMETER_VALIDATION=1",
                       "ZE_ENABLE_HANDLE_LIFETIME=1", "ZEL_ENABLE_LOADER_LOGGING=1",
                       "ZEL_LOADER_LOG_CONSOLE=1", "ZEL_LOADER_LOGGING_LEVEL=trace" },
        .patterns = {
            "(?<seen>\\[trace\\] ze[A-Z]\\w+\\()",
            /* Runtimes ask for what a driver may lack, and do without. */
            "(?<begins>)\\((?<rule>ZE_RESULT_ERROR_(?!UNSUPPORTED_FEATURE|UNINITIALIZED)\\w+)\\) "
            "in (?!zeDriverGetExtension)(?<error>\\w+)",
        },
    },
};

unsigned checkers_for_library(const char *path)
{
    unsigned checkers = 0;
    for (enum checker checker = 0; checker < CHECKER_COUNT; checker++)
        checkers |= string_after(path_name(path), recipes[checker].library) ? 1U << checker : 0;
    return checkers;
}

const char *checker_name(enum checker checker)
{
    return recipes[checker].name;
}

const char *checker_line_remedy(enum checker checker)
{
    return recipes[checker].line_remedy;
}

/* The test keeps the layers that it asks for. */
static void set_variable(Rrun__Start *start, const char *setting, struct arena *arena)
{
    const char *name = arena_copy(arena, setting, strcspn(setting, "="));
    const char *value = setting + strlen(name) + 1;
    for (size_t i = 0; i < start->n_environment && string_is(name, "VK_INSTANCE_LAYERS"); i++)
        if (string_is(text_of(start->environment[i]->name), name) &&
            start->environment[i]->value.len)
            value = arena_format(arena, "%s:%s", value, text_of(start->environment[i]->value));
    replay_set_variable(
        start, variable_new(arena, name, value, RRUN__VARIABLE__LAYER__OPTION, "rrun why"), arena);
}

void checker_wrap(enum checker checker, struct part *part, bool may_take_longer,
                  struct arena *arena)
{
    const struct checker_recipe *recipe = &recipes[checker];
    Rrun__Start *start = part->job.start;
    for (const char *const *setting = recipe->variables; *setting; setting++)
        set_variable(start, *setting, arena);
    if (recipe->script)
        replay_wrap(start, recipe->script, 0, arena);
    start->merge_output = true;
    if (may_take_longer) {
        start->limits = replay_copy_limits(start, arena);
        start->limits->timeout_ms *= SLOWDOWN;
        part->case_timeout_ms *= SLOWDOWN;
    }
}

struct checker_reader {
    const struct checker_recipe *recipe;
    pcre2_code *patterns[PATTERNS_MAX];
    pcre2_match_data *match;
    struct strings secrets;
    struct buffer unmasked, line;
    bool saw_it, is_in_complaint;
    char *trouble;
    struct complaint current, best;
};

struct checker_reader *checker_reader_new(enum checker checker)
{
    struct checker_reader *reader = xalloc(sizeof *reader);
    reader->recipe = &recipes[checker];
    reader->match = pcre2_match_data_create(8, NULL);
    for (size_t i = 0; reader->recipe->patterns[i]; i++)
        reader->patterns[i] =
            pcre2_compile((PCRE2_SPTR)reader->recipe->patterns[i], PCRE2_ZERO_TERMINATED, 0,
                          &(int){ 0 }, &(PCRE2_SIZE){ 0 }, NULL);
    return reader;
}

static void complaint_clear(struct complaint *complaint)
{
    free(complaint->rule);
    free(complaint->error);
    free(complaint->detail);
    free(complaint->kernel);
    free(complaint->file);
    free(complaint->line);
    *complaint = (struct complaint){ 0 };
}

static int worth(const struct complaint *complaint)
{
    return complaint->kernel && (complaint->error || complaint->rule) ? 2 : complaint->rule != NULL;
}

static void end_complaint(struct checker_reader *reader)
{
    if (worth(&reader->current) > worth(&reader->best)) {
        complaint_clear(&reader->best);
        reader->best = reader->current;
        reader->current = (struct complaint){ 0 };
    }
    complaint_clear(&reader->current);
    reader->is_in_complaint = false;
}

static bool has_group(const struct checker_reader *reader, const char *name)
{
    return pcre2_substring_length_byname(reader->match, (PCRE2_SPTR)name, &(PCRE2_SIZE){ 0 }) == 0;
}

/* Gives NULL if the last match has no such group. */
static char *copy_group(const struct checker_reader *reader, const char *name)
{
    PCRE2_UCHAR *group;
    PCRE2_SIZE size;
    if (pcre2_substring_get_byname(reader->match, (PCRE2_SPTR)name, &group, &size) != 0)
        return NULL;
    auto_buffer struct buffer text = { 0 };
    text_escape(&text, (const char *)group, SMALLER(size, FIELD_MAX_BYTES));
    buffer_add_text(&text, size > FIELD_MAX_BYTES ? "..." : "");
    pcre2_substring_free(group);
    return xstrdup(buffer_text(&text));
}

static void fill(const struct checker_reader *reader, const char *name, char **field)
{
    if (!*field)
        *field = copy_group(reader, name);
}

static void take_match(struct checker_reader *reader)
{
    struct complaint *current = &reader->current;
    reader->saw_it |= has_group(reader, "seen");
    fill(reader, "trouble", &reader->trouble);
    if (has_group(reader, "begins") || has_group(reader, "ends"))
        end_complaint(reader);
    reader->is_in_complaint |= has_group(reader, "begins");
    if (!reader->is_in_complaint)
        return;
    char *caller = copy_group(reader, "caller");
    if (caller) {
        free(current->kernel);
        current->kernel = caller;
    }
    fill(reader, "rule", &current->rule);
    fill(reader, "error", &current->error);
    fill(reader, "detail", &current->detail);
    fill(reader, "kernel", &current->kernel);
    fill(reader, "file", &current->file);
    fill(reader, "line", &current->line);
}

static void end_line(struct checker_reader *reader)
{
    const char *line = buffer_text(&reader->line);
    size_t size = reader->line.size;
    while (size && (line[size - 1] == ' ' || line[size - 1] == '\r'))
        size--;
    for (pcre2_code **pattern = reader->patterns; *pattern; pattern++)
        if (pcre2_match(*pattern, (PCRE2_SPTR)line, size, 0, 0, reader->match, NULL) > 0)
            take_match(reader);
    buffer_consume(&reader->line, reader->line.size);
}

void checker_reader_hide_secrets(struct checker_reader *reader, const Rrun__Start *start)
{
    auto_strings struct strings names = { 0 };
    for (size_t i = 0; i < start->n_environment; i++)
        if (start->environment[i]->secret)
            strings_add(&names, text_of(start->environment[i]->name));
    mask_add_secrets(&reader->secrets, &names);
}

static void read_masked(struct checker_reader *reader, bool is_end)
{
    auto_buffer struct buffer masked = { 0 };
    mask_move(&reader->secrets, &reader->unmasked, is_end, &masked);
    const char *data = masked.data;
    size_t size = masked.size;
    for (const char *end = data + size; data < end && !reader->best.kernel;) {
        const char *newline = memchr(data, '\n', (size_t)(end - data));
        size_t piece = (size_t)((newline ? newline : end) - data);
        buffer_add(&reader->line, data, SMALLER(piece, LINE_MAX_BYTES - reader->line.size));
        if (!newline)
            break;
        end_line(reader);
        data = newline + 1;
    }
}

void checker_reader_feed(struct checker_reader *reader, const char *data, size_t size)
{
    buffer_add(&reader->unmasked, data, size);
    read_masked(reader, false);
}

void checker_reader_end_run(struct checker_reader *reader)
{
    read_masked(reader, true);
    end_line(reader);
    end_complaint(reader);
}

const char *checker_reader_trouble(const struct checker_reader *reader)
{
    return reader->saw_it ? NULL : reader->trouble ? reader->trouble : reader->recipe->remedy;
}

bool checker_reader_lacks_program(const struct checker_reader *reader)
{
    return reader->recipe->script && !reader->saw_it && !reader->trouble;
}

const struct complaint *checker_reader_complaint(const struct checker_reader *reader)
{
    return worth(&reader->best) ? &reader->best : NULL;
}

void checker_reader_free(struct checker_reader *reader)
{
    if (!reader)
        return;
    for (pcre2_code **pattern = reader->patterns; *pattern; pattern++)
        pcre2_code_free(*pattern);
    pcre2_match_data_free(reader->match);
    strings_clear(&reader->secrets);
    buffer_clear(&reader->unmasked);
    buffer_clear(&reader->line);
    free(reader->trouble);
    complaint_clear(&reader->current);
    complaint_clear(&reader->best);
    free(reader);
}
