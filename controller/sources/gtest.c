#include "controller/sources/gtest.h"

#include "base/elf_file.h"
#include "base/fd.h"

#include <ctype.h>
#include <fcntl.h>
#include <gelf.h>
#include <stdlib.h>

const char *const gtest_unset_variables[] = {
    "GTEST_BRIEF",  "GTEST_COLOR",       "GTEST_FAIL_FAST",    "GTEST_OUTPUT",
    "GTEST_REPEAT", "GTEST_SHARD_INDEX", "GTEST_TOTAL_SHARDS", "TESTBRIDGE_TEST_RUNNER_FAIL_FAST",
    NULL,
};

/* The start of its --help text. */
static bool holds_help_text(const char *path)
{
    static const char help[] = "This program contains tests written using Google Test";
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    elf_version(EV_CURRENT);
    Elf *elf = fd < 0 ? NULL : elf_begin(fd, ELF_C_READ_MMAP, NULL);
    bool found = false;
    for (Elf_Scn *section = NULL; elf && !found && (section = elf_nextscn(elf, section));) {
        GElf_Shdr header;
        if (!gelf_getshdr(section, &header) || header.sh_type != SHT_PROGBITS ||
            (header.sh_flags & (SHF_ALLOC | SHF_WRITE | SHF_EXECINSTR)) != SHF_ALLOC)
            continue;
        const Elf_Data *data = elf_rawdata(section, NULL);
        found = data && data->d_buf && memmem(data->d_buf, data->d_size, help, strlen(help));
    }
    elf_end(elf);
    return found;
}

bool gtest_is_binary(const char *path)
{
    static const char *const libraries[] = { "libgtest*.so*", "libllvm_gtest*.so*", "libgmock*.so*",
                                             NULL };
    struct elf_file *file = elf_file_read(path);
    if (!file)
        return false;
    bool links_it = false;
    array_each(need, &file->needs)
        links_it |= string_matches_any(need->name, libraries);
    elf_file_free(file);
    return links_it || holds_help_text(path);
}

/* `at` is inside an attribute's quotes. */
static void read_attribute(const char *at, struct buffer *out)
{
    static const struct {
        const char *entity, *text;
    } entities[] = {
        { "&lt;", "<" },    { "&gt;", ">" },    { "&amp;", "&" },   { "&apos;", "'" },
        { "&quot;", "\"" }, { "&#x09;", "\t" }, { "&#x0A;", "\n" }, { "&#x0D;", "\r" }
    };
    while (*at && *at != '"') {
        const char *rest = NULL;
        for (size_t i = 0; i < COUNT_OF(entities) && !rest; i++)
            if ((rest = string_after(at, entities[i].entity)))
                buffer_add_text(out, entities[i].text);
        if (!rest)
            buffer_add(out, at, 1);
        at = rest ? rest : at + 1;
    }
}

static void parse_xml_listing(const struct strings *lines, struct strings *cases)
{
    auto_buffer struct buffer suite = { 0 };
    array_each(line, lines) {
        auto_buffer struct buffer name = { 0 };
        const char *at;
        if ((at = string_after(*line, "  <testsuite name=\""))) {
            buffer_clear(&suite);
            read_attribute(at, &suite);
        } else if ((at = string_after(*line, "    <testcase name=\""))) {
            read_attribute(at, &name);
        }
        if (name.size)
            strings_format(cases, "%s.%s", buffer_text(&suite), buffer_text(&name));
    }
}

static void parse_text_listing(const struct strings *lines, size_t first, size_t end,
                               struct strings *cases)
{
    for (const char *suite = NULL; first < end; first++) {
        char **line = &lines->items[first];
        char *comment = strstr(*line, "  # ");
        if (comment)
            *comment = 0;
        const char *name = string_after(*line, "  ");
        if (!name && string_ends_with(*line, "."))
            suite = *line;
        else if (name && suite && *name && !isspace((unsigned char)*name))
            strings_format(cases, "%s%s", suite, name);
    }
}

/* A listing's indented lines and its comments hold parameters, which may be any text. */
static bool shows_a_run(const struct strings *lines)
{
    array_each(line, lines) {
        enum gtest_mark mark = gtest_parse_line(*line).mark;
        if (mark == GTEST_XML_OK || mark == GTEST_XML_SKIPPED ||
            ((mark == GTEST_RUN || mark == GTEST_END) && **line != ' ' && !strstr(*line, "  # ")))
            return true;
    }
    return false;
}

/* GoogleTest prints its listing in one piece, so what both calls start and end with is no part. */
static void parse_difference(const struct strings *lines, const char *control,
                             struct strings *cases)
{
    auto_strings struct strings others = { 0 }, false_cases = { 0 };
    strings_split(&others, control, "\r\n");
    size_t first = 0, end = lines->count, others_end = others.count;
    while (first < SMALLER(end, others_end) && string_is(lines->items[first], others.items[first]))
        first++;
    while (first < SMALLER(end, others_end) &&
           string_is(lines->items[end - 1], others.items[others_end - 1]))
        end--, others_end--;
    parse_text_listing(&others, first, others_end, &false_cases);
    if (!false_cases.count)
        parse_text_listing(lines, first, end, cases);
}

enum gtest_listing gtest_parse_listing(const char *text, const char *control, struct strings *cases)
{
    auto_strings struct strings lines = { 0 }, seeming = { 0 };
    strings_split(&lines, text, "\r\n");
    if (shows_a_run(&lines))
        return GTEST_NOT_LISTED;
    if (strings_contain(&lines, "</testsuites>")) {
        parse_xml_listing(&lines, cases);
        return GTEST_LISTED;
    }
    if (control)
        parse_difference(&lines, control, cases);
    else
        parse_text_listing(&lines, 0, lines.count, &seeming);
    return cases->count ? GTEST_LISTED : seeming.count ? GTEST_NEEDS_CONTROL : GTEST_NOT_LISTED;
}

bool gtest_is_disabled(const char *name)
{
    return string_after(name, "DISABLED_") || strstr(name, "/DISABLED_") ||
           strstr(name, ".DISABLED_");
}

/* A filter has no way to quote its own ':' and '-'. */
void gtest_add_to_filter(struct buffer *filter, const char *name)
{
    buffer_add_text(filter, filter->size ? ":" : "--gtest_filter=");
    for (; *name; name++)
        buffer_add(filter, strchr(":-*", *name) ? "?" : name, 1);
}

const char *gtest_filtered_case(const char *const *words)
{
    const char *name = NULL;
    for (; words && *words; words++)
        if (string_after(*words, "--gtest_filter="))
            name = strchr(*words, '=') + 1;
    return name && strchr(name, '.') && !strpbrk(name, ":-*?") ? name : NULL;
}

/* After a case's name may come ", where GetParam() = 3" and " (12 ms)". */
static size_t printed_name_size(const char *name)
{
    const char *end = strstr(name, ", where ");
    if (!end && string_ends_with(name, " ms)"))
        end = strrchr(name, '(');
    size_t size = end ? (size_t)(end - name) : strlen(name);
    return size - (size && name[size - 1] == ' ');
}

static enum gtest_mark parse_banner(const char *text)
{
    if (string_after(text, "Running "))
        return string_after(text, "Running 0 ") ? GTEST_BEGIN_EMPTY : GTEST_BEGIN;
    return strstr(text, " ran.") ? GTEST_END : GTEST_NO_MARK;
}

/* After a skip in a global SetUp(), a case reads "completed", but began at time 0. */
static bool is_skipped_in_xml(const char *line)
{
    return strstr(line, " result=\"skipped\"") || strstr(line, " timestamp=\"1970-01-01T") ||
           strstr(line, " timestamp=\"1969-12-31T");
}

/* main() may ask for colour, which then ends between a mark and what follows it. */
static const char *after_mark(const char *text, const char *mark)
{
    const char *rest = string_after(text, mark);
    return rest && string_after(rest, "\033[m") ? rest + strlen("\033[m") : rest;
}

struct gtest_line gtest_parse_line(const char *line)
{
    static const struct {
        const char *text;
        enum gtest_mark mark;
    } marks[] = {
        { "[ RUN      ] ", GTEST_RUN },
        { "[       OK ] ", GTEST_OK },
        { "[  SKIPPED ] ", GTEST_SKIPPED },
        { "[  FAILED  ] ", GTEST_FAILED },
    };
    /* A failure outside any case is reported as a case with no name. */
    if (string_after(line, "    <testcase name=\"\" "))
        return (struct gtest_line){ GTEST_SUITE_FAILED };
    if (string_after(line, "    <testcase name=\"") && strstr(line, " status=\"run\""))
        return (struct gtest_line){ is_skipped_in_xml(line) ? GTEST_XML_SKIPPED : GTEST_XML_OK,
                                    line };
    if (string_after(line, "      <failure message="))
        return (struct gtest_line){ GTEST_XML_FAILED };
    if (string_ends_with(line, ": Failure"))
        return (struct gtest_line){ GTEST_FAILURE_MESSAGE };
    if (string_ends_with(line, ": Skipped"))
        return (struct gtest_line){ GTEST_SKIP_MESSAGE };
    for (const char *at = line; (at = strchr(at, '[')); at++) {
        const char *rest = after_mark(at, "[==========] ");
        if (rest)
            return (struct gtest_line){ parse_banner(rest) };
        for (size_t i = 0; i < COUNT_OF(marks); i++) {
            if (!(rest = after_mark(at, marks[i].text)))
                continue;
            if (string_ends_with(rest, ": SetUpTestSuite or TearDownTestSuite"))
                return (struct gtest_line){ GTEST_SUITE_FAILED, rest,
                                            (size_t)(strrchr(rest, ':') - rest) };
            return (struct gtest_line){ marks[i].mark, rest, printed_name_size(rest) };
        }
    }
    return (struct gtest_line){ GTEST_NO_MARK };
}

static bool xml_line_names(const char *line, const char *name)
{
    auto_buffer struct buffer shown = { 0 };
    const char *suite = strstr(line, " classname=\"");
    read_attribute(suite ? strchr(suite, '"') + 1 : "", &shown);
    buffer_add_text(&shown, ".");
    read_attribute(strchr(line, '"') + 1, &shown);
    return string_is(shown.data, name);
}

bool gtest_line_names(const struct gtest_line *line, const char *name)
{
    if (line->mark == GTEST_XML_OK || line->mark == GTEST_XML_SKIPPED)
        return xml_line_names(line->name, name);
    return line->name && strncmp(name, line->name, line->name_size) == 0 &&
           name[line->name_size] == (line->mark == GTEST_SUITE_FAILED ? '.' : 0);
}

bool gtest_is_heading(const char *line)
{
    static const char *const headings[] = { "",
                                            "\\[==========] *",
                                            "\\[----------] *",
                                            "Note: Google Test filter = *",
                                            "Running main() from *",
                                            NULL };
    return string_matches_any(line, headings);
}
