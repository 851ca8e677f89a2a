/* Work on other threads, reported on the loop. */
#include "base/loop.h"
#include "base/work.h"

#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>

#include <cmocka.h>

enum {
    PIECES = 1000,
    THREADS = 4
};

/* cmocka's assertions are for one thread, so a worker only notes what it saw. */
struct piece {
    unsigned run_as, done_as;
    bool ran_on_loop, blocked_signals;
};

static struct workers *workers;
static unsigned run_count, done_count;
static pthread_barrier_t meeting;
static sem_t gate;

static void note_run(void *context)
{
    struct piece *piece = context;
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    piece->blocked_signals = sigismember(&blocked, SIGTERM) && sigismember(&blocked, SIGCHLD);
    piece->ran_on_loop = loop_is_here();
    piece->run_as = run_count++;
}

static void note_done(void *context)
{
    assert_true(loop_is_here());
    ((struct piece *)context)->done_as = done_count++;
    if (workers_are_idle(workers))
        loop_quit();
}

static void test_one_thread_keeps_the_order(void **state)
{
    (void)state;
    static struct piece pieces[PIECES];
    for (unsigned i = 0; i < PIECES; i++)
        work_submit(workers, note_run, note_done, &pieces[i]);
    assert_int_equal(done_count, 0);
    loop_run();
    for (unsigned i = 0; i < PIECES; i++) {
        assert_int_equal(pieces[i].run_as, i);
        assert_int_equal(pieces[i].done_as, i);
        assert_true(pieces[i].blocked_signals && !pieces[i].ran_on_loop);
    }
}

static void wait_at_gate(void *context)
{
    (void)context;
    sem_wait(&gate);
}

static void open_gate(void *context)
{
    (void)context;
    assert_false(workers_are_idle(workers));
    sem_post(&gate);
}

static void test_the_loop_runs_while_work_waits(void **state)
{
    (void)state;
    struct watch timer;
    sem_init(&gate, 0, 0);
    work_submit(workers, wait_at_gate, note_done, &(struct piece){ 0 });
    watch_init_timer(&timer, open_gate, NULL);
    watch_after(&timer, 0);
    loop_run();
    watch_clear(&timer);
    assert_int_equal(done_count, 1);
}

static void meet(void *context)
{
    (void)context;
    pthread_barrier_wait(&meeting);
}

static void test_threads_work_at_once(void **state)
{
    (void)state;
    struct workers *several = workers_new(THREADS);
    pthread_barrier_init(&meeting, NULL, THREADS);
    for (unsigned i = 0; i < THREADS; i++)
        work_submit(several, meet, NULL, NULL);
    assert_false(workers_are_idle(several));
    workers_finish(several);
    assert_true(workers_are_idle(several));
    workers_free(several);
}

static void note_thread(void *context)
{
    *(pthread_t *)context = pthread_self();
}

static void test_queues_share_a_thread_unless_it_is_busy(void **state)
{
    (void)state;
    struct workers *other = workers_new(1);
    pthread_t first, second;
    work_submit(workers, note_thread, NULL, &first);
    workers_finish(workers);
    work_submit(other, note_thread, NULL, &second);
    workers_finish(other);
    assert_true(pthread_equal(first, second));

    sem_init(&gate, 0, 0);
    work_submit(workers, wait_at_gate, NULL, NULL);
    work_submit(other, note_thread, NULL, &second);
    workers_free(other);
    assert_false(workers_are_idle(workers));
    sem_post(&gate);
}

static void submit_again(void *context)
{
    if (++done_count < 3)
        work_submit(workers, note_run, submit_again, context);
}

static void test_finishing_takes_in_work_that_is_submitted_meanwhile(void **state)
{
    (void)state;
    work_submit(workers, note_run, submit_again, &(struct piece){ 0 });
    workers_finish(workers);
    assert_int_equal(run_count, 3);
    assert_int_equal(done_count, 3);
}

static int set_up(void **state)
{
    (void)state;
    workers = workers_new(1);
    run_count = done_count = 0;
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    workers_free(workers);
    loop_free();
    return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_one_thread_keeps_the_order),
        TEST(test_the_loop_runs_while_work_waits),
        TEST(test_threads_work_at_once),
        TEST(test_queues_share_a_thread_unless_it_is_busy),
        TEST(test_finishing_takes_in_work_that_is_submitted_meanwhile),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
