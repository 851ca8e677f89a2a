#include "controller/attempt/cases.h"

#include "controller/sources/frameworks/table.h"

enum {
    RECORDED_CASES_MAX_BYTES = 2 * 1024 * 1024
};

static bool holds_secret(const char *text, const struct planner *planner)
{
    array_each(variable, &planner_environment(planner)->variables)
        if (text && (*variable)->secret && (*variable)->value.len &&
            strstr(text, text_of((*variable)->value)))
            return true;
    return false;
}

Rrun__Case *case_describe(const struct test *test, uint64_t timeout_ms,
                          const struct planner *planner, struct arena *arena)
{
    if (holds_secret(test->name, planner) || holds_secret(test->case_key, planner) ||
        holds_secret(test->case_group, planner))
        return NULL;
    Rrun__Case *message = arena_new(arena, Rrun__Case, 1);
    rrun__case__init(message);
    message->test = bytes_of(test->name);
    message->name = bytes_of(test->case_name);
    message->key = bytes_of(test->case_key);
    message->group = bytes_of(test->case_group);
    message->timeout_ms = timeout_ms;
    return message;
}

void cases_record(Rrun__Case **cases, size_t count, struct dispatch *dispatch,
                  const struct outcome *outcome)
{
    Rrun__RecordRequest request = RRUN__RECORD_REQUEST__INIT;
    request.kind = RRUN__RECORD_REQUEST__KIND__CASES;
    request.job = bytes_of(outcome->job);
    request.cases = cases;
    for (size_t i = 0, bytes = 0; i < count && bytes < RECORDED_CASES_MAX_BYTES; i++) {
        if (!cases[i])
            continue;
        bytes += sizeof **cases + cases[i]->test.len + cases[i]->name.len + cases[i]->key.len +
                 cases[i]->group.len;
        cases[request.n_cases++] = cases[i];
    }
    if (request.n_cases)
        dispatch_tell(dispatch, outcome->site, &request);
}

static const char *id_of(const struct framework *framework)
{
    return framework->id ? framework->id : framework->name;
}

void request_set_cases(struct plan_request *request, const struct framework *framework,
                       Rrun__Case *only, struct arena *arena)
{
    Rrun__Cases *cases = request->cases = arena_new(arena, Rrun__Cases, 1);
    rrun__cases__init(cases);
    cases->framework = bytes_of(id_of(framework));
    cases->only = only;
    list_each(word, request->plain_words)
        cases->words++;
}

const struct framework *start_framework(const Rrun__Start *start)
{
    if (!start->cases || start->cases->words >= start->n_arguments)
        return NULL;
    list_each(framework, frameworks)
        if (string_is(id_of(*framework), text_of(start->cases->framework)))
            return *framework;
    return NULL;
}

struct test *case_to_test(const Rrun__Case *message, const struct framework *framework,
                          struct arena *arena)
{
    struct test test = { .name = text_of(message->test),
                         .traits = &test_plain_traits,
                         .framework = framework,
                         .case_name = text_of(message->name),
                         .case_key = text_of(message->key),
                         .case_group = message->group.len ? text_of(message->group) : NULL,
                         .kind = TEST_CASE };
    return arena_copy(arena, &test, sizeof test);
}
