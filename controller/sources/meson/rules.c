#include "controller/sources/meson/rules.h"

#include "base/process.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#define BLANKS " \t\r\f\v"
#define DIGITS "0123456789"

enum {
    SKIP_CODE = 77,
    HARD_ERROR_CODE = 99,
    /* The versions of Meson that became more lenient. */
    TAKES_ANY_ORDER = 107,
    TAKES_CODE_WITH_FAILURE = 112
};

void meson_add_variable(const struct meson_variable *variable, const char *given,
                        struct strings *out)
{
    const char *changed = variable->changed, *gap = strstr(changed, MESON_GIVEN);
    if (gap && given && *given)
        strings_format(out, "%s=%.*s%s%s", variable->name, (int)(gap - changed), changed, given,
                       gap + strlen(MESON_GIVEN));
    else
        strings_format(out, "%s=%s", variable->name, variable->alone);
}

static void note_error(struct meson_output *output, const char *text)
{
    if (!*output->error)
        snprintf(output->error, sizeof output->error, "%s", text);
}

static void note_failure(struct meson_output *output, const char *line)
{
    if (!*output->failure)
        snprintf(output->failure, sizeof output->failure, "%s", line);
}

enum tap_directive {
    TAP_NONE,
    TAP_SKIP,
    TAP_TODO
};

static enum tap_directive directive_at(const char *text)
{
    text += strspn(text, BLANKS);
    if (*text++ != '#')
        return TAP_NONE;
    text += strspn(text, BLANKS);
    if (strncasecmp(text, "skip", 4) == 0)
        return TAP_SKIP;
    return strncasecmp(text, "todo", 4) == 0 && !isalnum((unsigned char)text[4]) && text[4] != '_'
               ? TAP_TODO
               : TAP_NONE;
}

/* `rest` follows "ok" or "not ok". */
static void read_tap_subtest(const struct meson_rules *rules, struct meson_output *output,
                             const char *line, const char *rest)
{
    if (output->plan_is_late)
        note_error(output, "TAP: a subtest follows a plan that came last");
    rest += strspn(rest, BLANKS);
    output->subtests++;
    output->last_number = strspn(rest, DIGITS) ? strtoul(rest, NULL, 10) : output->last_number + 1;
    output->highest_number = LARGER(output->highest_number, output->last_number);
    if (rules->version < TAKES_ANY_ORDER && output->last_number != output->subtests)
        note_error(output, "TAP: the subtests' numbers are out of order");
    bool is_ok = *line == 'o';
    enum tap_directive directive = directive_at(rest + strcspn(rest, "#"));
    output->skips += is_ok && directive == TAP_SKIP;
    if (is_ok == (directive == TAP_TODO))
        note_failure(output, line);
    output->is_after_subtest = true;
}

static void read_tap_plan(struct meson_output *output, const char *count)
{
    if (output->has_plan) {
        note_error(output, "TAP: there is more than one plan");
        return;
    }
    output->has_plan = true;
    output->plan_is_late = output->subtests;
    output->planned = strtoul(count, NULL, 10);
    enum tap_directive directive = directive_at(count + strspn(count, DIGITS));
    if (directive == TAP_TODO || (directive == TAP_SKIP && output->planned))
        note_error(output, "TAP: the plan has a directive that it cannot have");
}

/* Gives whether the line belongs to a block of YAML, which may follow a subtest. */
static bool read_tap_yaml(struct meson_output *output, const char *line)
{
    size_t indent = strspn(line, BLANKS);
    bool may_begin = output->is_after_subtest && output->version >= 13;
    output->is_after_subtest = false;
    if (may_begin && indent && string_after(line + indent, "---"))
        output->yaml_indent = indent;
    if (!output->yaml_indent)
        return false;
    if (indent && string_after(line + indent, "...")) {
        output->yaml_indent = 0;
    } else if (indent < output->yaml_indent) {
        note_error(output, "TAP: a YAML block has no end");
        output->yaml_indent = 0;
        return false;
    }
    return true;
}

static void read_tap_line(const struct meson_rules *rules, struct meson_output *output,
                          const char *line)
{
    const char *rest;
    if (read_tap_yaml(output, line))
        return;
    if ((rest = string_after(line, "ok")) || (rest = string_after(line, "not ok"))) {
        read_tap_subtest(rules, output, line, rest);
    } else if ((rest = string_after(line, "1..")) && strspn(rest, DIGITS)) {
        read_tap_plan(output, rest);
    } else if (string_after(line, "Bail out!")) {
        note_error(output, line);
        output->has_bailed_out = true;
    } else if ((rest = string_after(line, "TAP version ")) && strspn(rest, DIGITS)) {
        if (output->lines == 1)
            output->version = strtoul(rest, NULL, 10);
        if (output->lines != 1 || output->version < 13)
            note_error(output, "TAP: a version must be 13 or more, and on the first line");
    }
}

static void read_rust_line(struct meson_output *output, const char *line)
{
    const char *result = NULL;
    for (const char *at = line; (at = strstr(at, " ... ")); at++)
        result = at + strlen(" ... ");
    if (!result || !string_after(line, "test ") || string_after(line, "test result"))
        return;
    output->subtests++;
    if (string_after(result, "ignored"))
        output->skips++;
    else if (string_is(result, "FAILED"))
        note_failure(output, line);
    else if (!string_is(result, "ok"))
        note_error(output, line);
}

void meson_read_line(const struct meson_rules *rules, struct meson_output *output,
                     const struct line *line)
{
    bool is_later_piece = output->is_in_line;
    output->is_in_line = line->data[line->size - 1] != '\n';
    if (is_later_piece)
        return;
    output->lines++;
    if (rules->protocol == MESON_TAP)
        read_tap_line(rules, output, line->text);
    else if (rules->protocol == MESON_RUST)
        read_rust_line(output, line->text);
}

/* Meson's own results, before should_fail. An error is a failure that nothing excuses. */
enum meson_result {
    MESON_OK,
    MESON_SKIPPED,
    MESON_FAILED,
    MESON_ERROR
};

static enum meson_result result_of_ending(const struct meson_rules *rules, struct ending ending)
{
    if (!ending_is_exit(ending))
        return MESON_FAILED;
    return ending.code == rules->exit_code  ? MESON_OK
           : ending.code == SKIP_CODE       ? MESON_SKIPPED
           : ending.code == HARD_ERROR_CODE ? MESON_ERROR
                                            : MESON_FAILED;
}

static enum meson_result result_of_output(const struct meson_rules *rules,
                                          const struct meson_output *output, struct buffer *reason)
{
    bool is_whole_tap = rules->protocol == MESON_TAP && !output->has_bailed_out;
    if (*output->error)
        buffer_add_text(reason, output->error);
    else if (output->yaml_indent)
        buffer_add_text(reason, "TAP: a YAML block has no end");
    else if (is_whole_tap && output->has_plan && output->planned != output->subtests)
        buffer_format(reason, "TAP: it planned %lu subtests, and ran %zu", output->planned,
                      output->subtests);
    else if (is_whole_tap && output->highest_number != output->subtests)
        buffer_add_text(reason, "TAP: a subtest's number is missing or repeated");
    if (reason->size)
        return MESON_ERROR;
    if (*output->failure) {
        buffer_add_text(reason, output->failure);
        return MESON_FAILED;
    }
    if (output->skips < output->subtests)
        return MESON_OK;
    buffer_add_text(reason, output->skips ? "every subtest was skipped" : "it ran no subtest");
    return MESON_SKIPPED;
}

static void describe_ending(struct ending ending, struct buffer *reason)
{
    buffer_consume(reason, reason->size);
    if (ending_is_exit(ending))
        buffer_format(reason, "exit code %d", ending.code);
    else
        buffer_format(reason, "killed by %s", signal_name_of(ending.signal).text);
}

static enum meson_result result_of(const struct meson_rules *rules,
                                   const struct meson_output *output, struct ending ending,
                                   struct buffer *reason)
{
    bool exited_with_0 = ending.kind == ENDING_PASSED;
    if (rules->protocol == MESON_EXIT_CODE) {
        enum meson_result result = result_of_ending(rules, ending);
        if (result != MESON_OK)
            describe_ending(ending, reason);
        return result;
    }
    enum meson_result result = result_of_output(rules, output, reason);
    if (exited_with_0)
        return result;
    /* Meson ignores how a Rust test's process ends, and so passes one that aborts half way. */
    if (result < MESON_FAILED || !ending_is_exit(ending))
        describe_ending(ending, reason);
    bool is_explained = result == MESON_FAILED && (rules->protocol == MESON_RUST ||
                                                   rules->version >= TAKES_CODE_WITH_FAILURE);
    return is_explained ? MESON_FAILED : MESON_ERROR;
}

enum status meson_judge(const struct meson_rules *rules, const struct meson_output *output,
                        struct ending ending, struct buffer *reason)
{
    enum meson_result result = result_of(rules, output, ending, reason);
    if (result == MESON_SKIPPED)
        return STATUS_SKIP;
    if (result == MESON_ERROR || (result == MESON_FAILED && !rules->should_fail))
        return ending_is_exit(ending) ? STATUS_FAIL : STATUS_CRASH;
    if (!rules->should_fail)
        return STATUS_PASS;
    buffer_add_text(reason, result == MESON_OK ? "it passed, but has should_fail"
                                               : ", as expected by should_fail");
    return result == MESON_OK ? STATUS_XPASS : STATUS_XFAIL;
}
