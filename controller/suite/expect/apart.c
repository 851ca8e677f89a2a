#include "controller/suite/expect/apart.h"

#include <inttypes.h>
#include <stdlib.h>

/* One line of a file, with those of its globs that name the test. */
struct apart_line {
    const struct rule *rule;
    uint32_t globs;
};

struct apart_lines {
    struct apart_line *items;
    size_t count, capacity;
};

static struct apart_lines find_lines(const struct expectations *expectations,
                                     const struct test *test)
{
    struct apart_lines lines = { 0 };
    auto_rules struct rules rules = { 0 };
    if (expectations->has_apart)
        expectations_find(expectations, test, &rules);
    array_each(each, &rules) {
        const struct rule *rule = *each;
        if (rule->verb != RULE_APART)
            continue;
        if (!lines.count || lines.items[lines.count - 1].rule->apart_id != rule->apart_id)
            array_push(&lines, (struct apart_line){ rule });
        lines.items[lines.count - 1].globs |= rule->apart_glob;
    }
    return lines;
}

/* On a host that has not answered yet, the rule holds. */
static void find_exceptions(const char *condition, const struct cell *cell,
                            const struct dispatch *dispatch, size_t most, struct strings *out)
{
    for (size_t i = 0; condition && i < dispatch_host_count(dispatch); i++) {
        struct host_view host = dispatch_host(dispatch, i);
        for (const struct site *site = host.sites; site < host.sites + host.site_count; site++)
            if (out->count < most && !cell_satisfies(cell, site, condition))
                strings_format(out, "%s%s%s", site->host, site->device ? "/" : "",
                               site->device ? site->device : "");
    }
}

void apart_describe(const struct expectations *expectations, const struct test *test,
                    const struct cell *cell, const struct dispatch *dispatch,
                    struct plan_request *request, struct arena *arena)
{
    struct apart_lines lines = find_lines(expectations, test);
    if (lines.count)
        request->apart = arena_new(arena, Rrun__Apart *, lines.count);
    array_each(line, &lines) {
        Rrun__Apart *message = request->apart[request->apart_count++] =
            arena_new(arena, Rrun__Apart, 1);
        rrun__apart__init(message);
        message->rule = line->rule->apart_id;
        message->globs = line->globs;
        auto_strings struct strings exceptions = { 0 };
        find_exceptions(line->rule->condition, cell, dispatch, APART_EXCEPTIONS_MAX / lines.count,
                        &exceptions);
        message_set_list(message, except, arena, &exceptions);
    }
    free(lines.items);
}

const char *apart_class(const struct expectations *expectations, const struct test *test,
                        struct arena *arena)
{
    struct apart_lines lines = find_lines(expectations, test);
    const char *class = "";
    array_each(line, &lines)
        class = !class || __builtin_popcount(line->globs) > 1
                    ? NULL
                    : arena_format(arena, "%s %" PRIx64 ":%x", class, line->rule->apart_id,
                                   line->globs);
    free(lines.items);
    return class;
}
