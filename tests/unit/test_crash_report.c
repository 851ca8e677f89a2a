#include "controller/results/evidence/render.h"

#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>

#include <cmocka.h>

struct scene {
    struct arena arena;
    Rrun__Exit exit;
    Rrun__Evidence evidence;
    Rrun__Crash *crashes[2];
    Rrun__Stack *threads[8];
    struct buffer text;
};

static int set_up(void **state)
{
    struct scene *scene = *state = xalloc(sizeof *scene);
    rrun__exit__init(&scene->exit);
    rrun__evidence__init(&scene->evidence);
    scene->exit.evidence = &scene->evidence;
    scene->evidence.crashes = scene->crashes;
    scene->evidence.threads = scene->threads;
    return 0;
}

static int tear_down(void **state)
{
    struct scene *scene = *state;
    arena_clear(&scene->arena);
    buffer_clear(&scene->text);
    free(scene);
    return 0;
}

/* `frames` reads "LIBRARY:FUNCTION ...", and a frame without a function is at offset 0x10. */
static Rrun__Stack *stack_of(struct scene *scene, const char *frames)
{
    auto_strings struct strings places = { 0 };
    strings_split(&places, frames, " ");
    Rrun__Stack *stack = arena_new(&scene->arena, Rrun__Stack, 1);
    rrun__stack__init(stack);
    stack->program = bytes_of("/build/test");
    stack->frames = arena_new(&scene->arena, Rrun__StackFrame *, places.count);
    array_each(place, &places) {
        Rrun__StackFrame *frame = arena_new(&scene->arena, Rrun__StackFrame, 1);
        rrun__stack_frame__init(frame);
        char *colon = strchr(*place, ':');
        *colon = 0;
        frame->library = bytes_of(arena_format(&scene->arena, "/lib/%s", *place));
        frame->function = bytes_copy(&scene->arena, colon + 1);
        frame->offset = 0x10;
        stack->frames[stack->n_frames++] = frame;
    }
    return stack;
}

static Rrun__Crash *add_crash(struct scene *scene, int signal_number, const char *frames)
{
    Rrun__Crash *crash = arena_new(&scene->arena, Rrun__Crash, 1);
    rrun__crash__init(crash);
    crash->signal = (uint32_t)signal_number;
    crash->stack = stack_of(scene, frames);
    return scene->crashes[scene->evidence.n_crashes++] = crash;
}

static const char *rendered(struct scene *scene, enum recovered_stdout recovered)
{
    buffer_clear(&scene->text);
    evidence_render(&scene->exit, NULL, recovered, &scene->text);
    return buffer_text(&scene->text);
}

static void assert_signature(struct scene *scene, const char *expected)
{
    auto_free char *signature = evidence_signature(&scene->exit);
    assert_string_equal(signature, expected);
    scene->evidence.n_crashes = 0;
}

static void a_test_that_did_not_crash_has_no_report(void **state)
{
    struct scene *scene = *state;
    assert_string_equal(rendered(scene, RECOVERED_SHOW), "");
    assert_null(evidence_signature(&scene->exit));
}

static void crashes_in_one_driver_function_have_one_signature(void **state)
{
    add_crash(*state, SIGSEGV, "libcpu.so: libcpu.so:compile first:main");
    assert_signature(*state, "SIGSEGV in libcpu.so+0x10 < compile (libcpu.so)");
    add_crash(*state, SIGSEGV, "libc.so.6:memcpy libcpu.so: libcpu.so:compile second:check");
    assert_signature(*state, "SIGSEGV in libcpu.so+0x10 < compile (libcpu.so)");
}

static void aborts_are_told_apart_by_their_callers(void **state)
{
    add_crash(*state, SIGABRT, "libc.so.6:raise libc.so.6:abort libstdc++.so.6: libze.so:fini");
    assert_signature(*state, "SIGABRT in fini (libze.so)");
}

static void a_wrapper_that_passes_a_signal_on_is_not_the_crash(void **state)
{
    add_crash(*state, SIGSEGV, "libcpu.so:compile")->is_child = true;
    add_crash(*state, SIGSEGV, "libc.so.6:kill timeout:main");
    assert_signature(*state, "SIGSEGV in compile (libcpu.so)");
}

static void recovered_text_is_marked_and_escaped_or_withheld(void **state)
{
    add_crash(*state, SIGABRT, "")->unwritten_stdout = bytes_of("one\n::error::\x1b[2Jtwo");
    assert_non_null(strstr(rendered(*state, RECOVERED_SHOW),
                           "never written:\n  | one\n  | ::error::\\x1b[2Jtwo\n"));
    assert_null(strstr(rendered(*state, RECOVERED_WITHHOLD), "two"));
}

static void recursion_is_folded(void **state)
{
    add_crash(*state, SIGSEGV, "test:walk test:walk test:walk test:main");
    assert_string_equal(rendered(*state, RECOVERED_SHOW), "test died by SIGSEGV\n"
                                                          "  #0  walk (test+0x10), 3 times\n"
                                                          "  #3  main (test+0x10)\n");
}

static void threads_in_one_place_are_shown_once(void **state)
{
    struct scene *scene = *state;
    for (uint32_t i = 0; i < 7; i++) {
        scene->threads[i] = stack_of(scene, i ? "libcpu.so:idle" : "test:main");
        scene->threads[i]->thread = 10 + i;
    }
    scene->evidence.n_threads = 7;
    assert_string_equal(rendered(scene, RECOVERED_SHOW),
                        "thread 10 of test at the timeout:\n"
                        "  #0  main (test+0x10)\n"
                        "threads 11, 12, 13, 14 and 2 more of test at the timeout:\n"
                        "  #0  idle (libcpu.so+0x10)\n");
}

static void the_repro_line_needs_a_record_and_is_quoted(void **state)
{
    struct scene *scene = *state;
    assert_null(evidence_repro_line(&scene->exit, "a", "0123456789ab"));
    scene->evidence.recorded = true;
    auto_free char *line =
        evidence_repro_line(&scene->exit, "exec:docker exec -i gpu", "0123456789ab");
    assert_string_equal(line, "rrun repro -H 'exec:docker exec -i gpu' 0123456789ab");
}

#define SCENE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(a_test_that_did_not_crash_has_no_report),
        SCENE(crashes_in_one_driver_function_have_one_signature),
        SCENE(aborts_are_told_apart_by_their_callers),
        SCENE(a_wrapper_that_passes_a_signal_on_is_not_the_crash),
        SCENE(recovered_text_is_marked_and_escaped_or_withheld),
        SCENE(recursion_is_folded),
        SCENE(threads_in_one_place_are_shown_once),
        SCENE(the_repro_line_needs_a_record_and_is_quoted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
