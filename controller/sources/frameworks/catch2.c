/* Catch2. Versions 2 and 3 choose and report cases alike, but list them differently. */
#include "controller/sources/frameworks/xml.h"
#include "controller/sources/frameworks/xml_cases.h"

#include <stdlib.h>

enum {
    EXIT_CODE_MAX = 255
};

/* From 3.9 on the order is random by default, and a shard must be the same in every run. */
#define ORDER_WORDS "--order decl "

/* The first list counts the cases, and the second has their names unwrapped. */
static void listing_words_2(struct strings *words)
{
    strings_split(words, ORDER_WORDS "--list-tests --list-test-names-only --verbosity high", " ");
}

/* Finds "N test cases", and the empty line after it. */
static const char *after_count(const char *text, size_t *ret_count)
{
    for (const char *at = strstr(text, " test cases:\n"); at && (at = strchr(at + 1, '\n'));) {
        char *rest;
        *ret_count = strtoul(at + 1, &rest, 10);
        const char *words = at[1] >= '0' && at[1] <= '9' ? rest : "";
        words = string_after(words, " matching") ? words + strlen(" matching") : words;
        const char *after =
            string_after(words, *ret_count == 1 ? " test case\n\n" : " test cases\n\n");
        if (after)
            return after;
    }
    return NULL;
}

/* Each name is followed by a tab, "@FILE:LINE" and a line end. */
static enum listing_state read_listing_2(struct case_list *list)
{
    size_t count;
    const char *at = after_count(list->text, &count);
    if (!at)
        return LISTING_ABSENT;
    for (const char *end; list->cases.count < count && (end = strstr(at, "\t@"));) {
        const char *line_end = end + strcspn(end, "\n");
        for (const char *later; (later = memmem(end + 1, (size_t)(line_end - end - 1), "\t@", 2));)
            end = later;
        bool is_quoted = string_after(at, "\"#") && end[-1] == '"';
        auto_free char *name = xstrndup(at + is_quoted, (size_t)(end - at) - (is_quoted ? 2 : 0));
        xml_cases_add(list, name, NULL);
        at = line_end + (*line_end != 0);
    }
    if (list->cases.count < count)
        return LISTING_ABSENT;
    /* It exits with the number of cases in both lists, which before 2.13.10 wraps round. */
    list->exit_codes[0] = (int)SMALLER(2 * count, EXIT_CODE_MAX);
    list->exit_codes[1] = (int)(2 * count % (EXIT_CODE_MAX + 1));
    xml_cases_merge_namesakes(list);
    return LISTING_SHOWN;
}

static void listing_words_3(struct strings *words)
{
    strings_split(words, ORDER_WORDS "--list-tests --reporter xml", " ");
}

static enum listing_state read_listing_3(struct case_list *list)
{
    const char *at = strstr(list->text, "<MatchingTests"), *end = list->text + strlen(list->text);
    for (struct xml_tag tag; at && xml_next_tag(&at, end, &tag);) {
        if (tag.closes && xml_tag_is(&tag, "MatchingTests")) {
            xml_cases_merge_namesakes(list);
            return LISTING_SHOWN;
        }
        if (tag.opens && xml_tag_is(&tag, "Name")) {
            auto_buffer struct buffer name = { 0 };
            xml_decode(at, strcspn(at, "<"), &name);
            xml_cases_add(list, buffer_text(&name), NULL);
        }
    }
    return LISTING_ABSENT;
}

/* Catch2 takes one '*' at each end for a wildcard, quoted or not, so a name's own gets a second.
 * "exclude:" negates a pattern, but "Exclude:" does not, and still matches the name. */
static void add_pattern(struct buffer *spec, const char *name, const char *condition)
{
    auto_free char *copy = xstrdup(name);
    char *at = string_trim(copy);
    if (string_after(at, "exclude:"))
        *at = 'E';
    bool ends_in_star = string_ends_with(at, "*");
    buffer_format(spec, "%s\"%s", spec->size ? "," : "", *at == '*' ? "*" : *at ? "" : " ");
    for (; *at; at++)
        buffer_format(spec, "%s%c", strchr("\\\",", *at) ? "\\" : "", *at);
    buffer_format(spec, "%s\"%s", ends_in_star ? "*" : "", condition);
}

static void name_cases(const struct case_order *order, const char *condition, struct strings *words)
{
    auto_buffer struct buffer spec = { 0 };
    for (size_t i = 0; i < order->count; i++) {
        const struct test *test = order->cases[i];
        add_pattern(&spec, test->case_key, condition);
        /* In a listed name, \xNN may spell a byte, as in the key, or be the name's own text. */
        if (strstr(test->case_name, "\\x"))
            add_pattern(&spec, test->case_name, condition);
    }
    strings_add(words, buffer_text(&spec));
    if (order->purpose != ORDER_FOR_PERSON)
        strings_split(words, ORDER_WORDS "--reporter xml", " ");
}

static void name_cases_2(const struct case_order *order, struct strings *words)
{
    name_cases(order, "", words);
}

static void name_cases_3(const struct case_order *order, struct strings *words)
{
    /* A name also chooses a hidden case, which in this version may have a visible one's name. */
    name_cases(order, "~[.]", words);
    /* Without this, it exits with 4 if every case skips. */
    if (order->purpose != ORDER_FOR_PERSON)
        strings_add(words, "--allow-running-no-tests");
}

const struct framework framework_catch2_2 = {
    .name = "Catch2",
    .id = "Catch2 2",
    .signature = (const char *const[]){ "--list-test-names-only", "--wait-for-keypress", NULL },
    .listing_words = listing_words_2,
    .name_cases = name_cases_2,
    .read_listing = read_listing_2,
    XML_CASES_FRAMEWORK,
};

const struct framework framework_catch2_3 = {
    .name = "Catch2",
    .signature = (const char *const[]){ "--allow-running-no-tests", "--wait-for-keypress", NULL },
    .libraries = (const char *const[]){ "libCatch2*.so*", NULL },
    /* Bazel's, which would choose other cases or add a reporter. */
    .environment = (const char *const[]){ "BAZEL_TEST", NULL },
    .listing_words = listing_words_3,
    .name_cases = name_cases_3,
    .read_listing = read_listing_3,
    XML_CASES_FRAMEWORK,
};
