/* Layering and pins, over many seeded sets of variables. */
#include "proto/environment.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum {
    ROUNDS = 20000,
    VARIABLES_MAX = 7
};

/* Each name overrides those after it in its family. */
static const struct name {
    const char *text;
    int family;
} names[] = {
    { "NEO_L0_UseBindlessMode", 0 },
    { "NEO_UseBindlessMode", 0 },
    { "UseBindlessMode", 0 },
    { "UR_L0_DEBUG", 1 },
    { "ZE_DEBUG", 1 },
    { "PLAIN", 2 },
};

struct asked {
    const struct name *name;
    const char *value;
    Rrun__Variable__Layer layer;
};

struct round {
    struct asked asked[VARIABLES_MAX];
    size_t count;
};

/* One pin, and other variables in rows 1 to 5. */
static struct round make_round(unsigned *seed)
{
    static const char *const values[] = { "0", "1", NULL };
    struct round round = { .count = 1 + (size_t)rand_r(seed) % VARIABLES_MAX };
    for (size_t i = 0; i < round.count; i++) {
        round.asked[i].name = &names[(size_t)rand_r(seed) % COUNT_OF(names)];
        round.asked[i].value = values[rand_r(seed) % 3];
        round.asked[i].layer =
            i ? (Rrun__Variable__Layer)(1 + rand_r(seed) % 5) : RRUN__VARIABLE__LAYER__PIN;
    }
    return round;
}

static int resolve(const struct round *round, Rrun__OnPinConflict policy, struct environment *ret,
                   struct arena *arena)
{
    for (const struct asked *asked = round->asked; asked < round->asked + round->count; asked++)
        array_push(&ret->variables,
                   variable_new(arena, asked->name->text, asked->value, asked->layer, "here"));
    struct error err;
    return environment_resolve(ret, policy, arena, &err);
}

static const struct asked *latest(const struct round *round, const struct name *name)
{
    const struct asked *best = NULL;
    for (const struct asked *asked = round->asked + 1; asked < round->asked + round->count; asked++)
        if (asked->name == name && (!best || asked->layer >= best->layer))
            best = asked;
    return best;
}

static bool same(const char *a, const char *b)
{
    return a == b || string_is(a, b);
}

static bool has_conflict(const struct round *round)
{
    const struct asked *pin = round->asked;
    bool found = false;
    for (const struct name *name = names; name < names + COUNT_OF(names); name++) {
        const struct asked *asked = name->family == pin->name->family ? latest(round, name) : NULL;
        found |= asked && asked->layer >= RRUN__VARIABLE__LAYER__OPTION &&
                 !same(asked->value, pin->value) &&
                 (name == pin->name || (asked->value && (name < pin->name || pin->value)));
    }
    return found;
}

static void check_pin_holds(const struct round *round, const struct environment *environment)
{
    const struct asked *pin = round->asked;
    assert_true(same(environment_get(environment, pin->name->text), pin->value));
    for (const struct name *name = names; name < names + COUNT_OF(names); name++) {
        const char *value = environment_get(environment, name->text);
        const struct asked *asked = latest(round, name);
        if (name->family == pin->name->family && name < pin->name)
            assert_true(!value || same(value, pin->value));
        else if (name != pin->name && (value || name->family != pin->name->family))
            assert_true(same(value, asked ? asked->value : NULL));
    }
}

static void a_pin_holds_or_the_conflict_is_reported(void **state)
{
    (void)state;
    unsigned seed = 1, conflicts = 0;
    for (int i = 0; i < ROUNDS; i++) {
        struct round round = make_round(&seed);
        auto_arena struct arena arena = { 0 };
        auto_environment struct environment strict = { 0 }, forced = { 0 };
        bool refused = resolve(&round, RRUN__ON_PIN_CONFLICT__REFUSE, &strict, &arena) < 0;
        assert_int_equal(refused, has_conflict(&round));
        conflicts += refused;
        if (!refused)
            check_pin_holds(&round, &strict);
        assert_int_equal(resolve(&round, RRUN__ON_PIN_CONFLICT__PIN_WINS, &forced, &arena), 0);
        check_pin_holds(&round, &forced);
    }
    assert_in_range(conflicts, ROUNDS / 20, ROUNDS / 2);
}

static void a_test_that_wins_gets_what_it_asked_for(void **state)
{
    (void)state;
    unsigned seed = 2;
    for (int i = 0; i < ROUNDS; i++) {
        struct round round = make_round(&seed);
        auto_arena struct arena arena = { 0 };
        auto_environment struct environment environment = { 0 };
        assert_int_equal(resolve(&round, RRUN__ON_PIN_CONFLICT__TEST_WINS, &environment, &arena),
                         0);
        for (const struct name *name = names; name < names + COUNT_OF(names); name++) {
            const struct asked *asked = latest(&round, name);
            if (asked && asked->layer >= RRUN__VARIABLE__LAYER__OPTION)
                assert_true(same(environment_get(&environment, name->text), asked->value));
            const struct asked *pin = round.asked;
            if (asked && asked->layer >= RRUN__VARIABLE__LAYER__OPTION && asked->value &&
                name->family == pin->name->family && name > pin->name && pin->value &&
                !same(asked->value, pin->value))
                array_each(left, &environment.variables)
                    assert_true((*left)->layer < RRUN__VARIABLE__LAYER__PIN);
        }
    }
}

static void two_long_pins_are_both_named(void **state)
{
    (void)state;
    auto_arena struct arena arena = { 0 };
    auto_environment struct environment environment = { 0 };
    for (int i = 0; i < 2; i++)
        array_push(&environment.variables,
                   variable_new(&arena, "PLAIN", arena_format(&arena, "%03000d", i),
                                RRUN__VARIABLE__LAYER__PIN, i ? "second" : "first"));
    struct error err;
    assert_int_equal(environment_resolve(&environment, RRUN__ON_PIN_CONFLICT__REFUSE, &arena, &err),
                     -1);
    assert_true(strstr(err.text, "(from first)") && strstr(err.text, "(from second)"));
    assert_null(strstr(err.text, "--on-pin-conflict"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pin_holds_or_the_conflict_is_reported),
        cmocka_unit_test(two_long_pins_are_both_named),
        cmocka_unit_test(a_test_that_wins_gets_what_it_asked_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
