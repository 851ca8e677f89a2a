#include "controller/sources/frameworks/plugin.h"

#include "base/digest.h"
#include "base/files.h"
#include "base/path.h"
#include "controller/sources/frameworks/reader.h"
#include "controller/sources/json_bytes.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

enum {
    TOKEN_DIGITS = 32
};

extern const char embedded_rrun_cases_py[];

/* What each mark starts with: a record separator, and then the token. */
static const char *opening(void)
{
    static char text[TOKEN_DIGITS + 2];
    if (!*text)
        snprintf(text, sizeof text, "\036%.*s", TOKEN_DIGITS, random_hex(TOKEN_DIGITS).text);
    return text;
}

/* A file that has the text already is left alone, so that rrun need not hash it again. */
static int put_file(const char *folder, const char *name, const char *text)
{
    auto_free char *path = path_join(folder, name);
    auto_buffer struct buffer found = { 0 };
    if (file_read(AT_FDCWD, path, strlen(text) + 1, &found) == 0 &&
        string_is(buffer_text(&found), text))
        return 0;
    return file_replace(path, text, strlen(text), 0644);
}

static int put_files(const char *folder, const struct plugin_file *files)
{
    for (; files->name; files++)
        if (put_file(folder, files->name, files->text) < 0)
            return -1;
    return 0;
}

const char *plugin_write(struct catalog *catalog, const struct plugin_file *files,
                         struct error *err)
{
    auto_buffer struct buffer all = { 0 };
    for (const struct plugin_file *file = files; file->name; file++)
        buffer_add_text(&all, file->text);
    buffer_add_text(&all, embedded_rrun_cases_py);
    struct digest digest = digest_of(all.data, all.size);
    auto_free char *parent = folder_private("/tmp", "rrun-plugins");
    const char *folder =
        parent ? arena_format(&catalog->arena, "%s/%.16s", parent, digest_to_hex(&digest).text)
               : NULL;
    /* With that name taken, Python writes no compiled files, which every job would bring back. */
    if (!folder || folder_make(AT_FDCWD, folder, 0755) < 0 || put_files(folder, files) < 0 ||
        put_file(folder, "rrun_cases.py", embedded_rrun_cases_py) < 0 ||
        put_file(folder, "__pycache__", "") < 0) {
        error_format(err, errno, "cannot write %s below /tmp/rrun-plugins-%u", files->name,
                     (unsigned)geteuid());
        return NULL;
    }
    return folder;
}

void plugin_listing_words(struct strings *words)
{
    strings_format(words, "--rrun-token=%s", opening() + 1);
    strings_add(words, "--rrun-list=1");
}

void plugin_name_cases(const struct case_order *order, struct strings *words)
{
    if (order->purpose != ORDER_FOR_PERSON)
        strings_format(words, "--rrun-token=%s", opening() + 1);
    if (order->purpose == ORDER_FED)
        strings_add(words, "--rrun-fed=1");
    if (order->timeout_ms)
        strings_format(words, "--rrun-timeout-ms=%" PRIu64, order->timeout_ms);
    for (size_t i = 0; i < order->count; i++) {
        const char *group = order->cases[i]->case_group;
        if (group && (!i || !string_is(group, order->cases[i - 1]->case_group)))
            strings_format(words, "--rrun-group=%s", group);
        strings_format(words, "--rrun-case=%s", order->cases[i]->case_key);
    }
}

static const char *text_in(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static int number_in(const json_t *object, const char *key)
{
    return (int)SMALLER(json_integer_value(json_object_get(object, key)), INT32_MAX);
}

static const char *keep(struct arena *arena, const char *text)
{
    return text ? arena_strdup(arena, text) : NULL;
}

static const struct test_traits *read_traits(const struct case_list *list, const json_t *given)
{
    struct test_traits *traits = arena_copy(list->kept, list->source->traits, sizeof *traits);
    const json_t *labels = json_object_get(given, "labels"),
                 *timeout = json_object_get(given, "timeout_ms");
    const char **kept = arena_new(list->kept, const char *, json_array_size(labels) + 1);
    for (size_t i = 0; i < json_array_size(labels); i++)
        kept[i] = keep(list->kept, json_string_value(json_array_get(labels, i)));
    traits->labels = kept;
    traits->disabled = keep(list->kept, text_in(given, "skip"));
    traits->quota = keep(list->kept, text_in(given, "quota"));
    traits->quota_size = (uint32_t)LARGER(number_in(given, "quota_size"), 1);
    if (timeout) {
        traits->has_timeout = true;
        traits->timeout_ms = (uint64_t)LARGER(json_integer_value(timeout), 0);
    }
    return traits;
}

/* The last mark counts the cases, so that none can be lost in silence. */
enum listing_state plugin_read_listing(struct case_list *list)
{
    for (const char *at = list->text; (at = strstr(at, opening()));) {
        at += strlen(opening());
        auto_free char *json = xstrndup(at, strcspn(at, "\n"));
        json_auto_t *mark = json_load_any_bytes(json, 0, NULL);
        const json_t *count = json_object_get(mark, "listed"),
                     *traits = json_object_get(mark, "traits");
        if (count)
            return (size_t)json_integer_value(count) == list->cases.count ? LISTING_SHOWN
                                                                          : LISTING_ABSENT;
        if (text_in(mark, "notice"))
            strings_add_new(&list->notices, text_in(mark, "notice"));
        if (text_in(mark, "name"))
            array_push(&list->cases, (struct listed_case){
                                         keep(&list->strings, text_in(mark, "name")),
                                         keep(&list->strings, text_in(mark, "key")),
                                         keep(&list->strings, text_in(mark, "group")),
                                         traits ? read_traits(list, traits) : NULL,
                                         .is_fault = json_is_true(json_object_get(mark, "fault")),
                                     });
    }
    return LISTING_ABSENT;
}

static struct mark read_mark(const json_t *json)
{
    static const char *const kinds[] = {
        [MARK_RUN_BEGAN] = "start",  [MARK_CASE_BEGAN] = "begin", [MARK_CASE_ENDED] = "end",
        [MARK_RUN_ENDED] = "finish", [MARK_RUN_STOPPED] = "stop", [MARK_CASES_WANTED] = "more",
    };
    struct mark mark = { MARK_DOUBT,
                         text_in(json, "key"),
                         text_in(json, "reason"),
                         status_from_name(text_in(json, "status")),
                         { number_in(json, "first_pid"), number_in(json, "last_pid") } };
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (string_is(text_in(json, "mark"), kinds[i]))
            mark.kind = (enum mark_kind)i;
    mark.is_lenient_xpass = string_is(text_in(json, "status"), "lenient-xpass");
    if (mark.status == STATUS_LOST && !string_is(text_in(json, "status"), "lost"))
        mark.status = mark.is_lenient_xpass ? STATUS_PASS : STATUS_FAIL;
    if ((mark.kind == MARK_CASE_BEGAN || mark.kind == MARK_CASE_ENDED) && !mark.key)
        mark.kind = MARK_DOUBT;
    return mark;
}

void plugin_read_line(struct case_reader *reader, const struct line *line)
{
    const char *at = strstr(line->text, opening());
    reader_output(reader, line->data, at ? (size_t)(at - line->text) : line->size);
    if (!at)
        return;
    json_auto_t *json = json_load_any_bytes(at + strlen(opening()), 0, NULL);
    reader_mark(reader, read_mark(json));
}
