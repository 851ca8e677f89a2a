/* All queues of a process draw on the same threads, since starting one takes longer than most work.
 * A queue never waits for another's work: if no thread is idle, a new one starts. */
#include "base/work.h"

#include "base/log.h"
#include "base/loop.h"
#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <unistd.h>

enum {
    DESCRIPTORS_AHEAD = 4096
};

struct work {
    struct workers *workers;
    work_function *run, *done;
    void *context;
    STAILQ_ENTRY(work) in_list;
};

STAILQ_HEAD(work_list, work);

struct workers {
    /* Only the loop's thread uses these. */
    size_t unreported_count;
    struct watch reports;

    int event_fd;       /* written once `finished` has something; made with the first work */
    unsigned room;      /* for more of its work to run at once */
    unsigned notifying; /* threads that are about to write to `event_fd` */
    struct work_list waiting, finished;
};

struct thread {
    pthread_t id;
    sem_t wake; /* a condition would cost each piece of work one more system call */
    bool is_idle;
};

/* The lock is for all queues too. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t has_finished;
    struct work_list ready;
    ARRAY(struct thread *) all, idle; /* the last to fall idle has the warmest caches */
    size_t queue_count;
    bool is_closing;
} pool = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
           STAILQ_HEAD_INITIALIZER(pool.ready) };

static struct work *take_first(struct work_list *list)
{
    struct work *work = STAILQ_FIRST(list);
    if (work)
        STAILQ_REMOVE_HEAD(list, in_list);
    return work;
}

/* Gives the thread's next work, or marks it as idle. That comes before the loop hears of this one,
 * or the loop's next work would start a thread for nothing. */
static struct work *take_next(struct thread *thread, struct workers *workers)
{
    struct work *next = workers ? take_first(&workers->waiting) : NULL;
    if (next)
        return next;
    if (workers)
        workers->room++;
    next = take_first(&pool.ready);
    if ((thread->is_idle = !next))
        array_push(&pool.idle, thread);
    return next;
}

static struct work *carry_out(struct thread *thread, struct work *work)
{
    struct workers *workers = work->workers;
    pthread_mutex_unlock(&pool.lock);
    work->run(work->context);
    pthread_mutex_lock(&pool.lock);
    bool is_first = STAILQ_EMPTY(&workers->finished);
    STAILQ_INSERT_TAIL(&workers->finished, work, in_list);
    struct work *next = take_next(thread, workers);
    if (is_first) {
        /* Without the lock, since the loop that this wakes takes it at once. */
        workers->notifying++;
        pthread_mutex_unlock(&pool.lock);
        eventfd_write(workers->event_fd, 1);
        pthread_mutex_lock(&pool.lock);
        workers->notifying--;
    }
    pthread_cond_signal(&pool.has_finished);
    return next;
}

static void *serve(void *context)
{
    struct thread *thread = context;
    pthread_mutex_lock(&pool.lock);
    while (!pool.is_closing) {
        for (struct work *work = thread->is_idle ? NULL : take_next(thread, NULL); work;)
            work = carry_out(thread, work);
        pthread_mutex_unlock(&pool.lock);
        sem_wait(&thread->wake);
        pthread_mutex_lock(&pool.lock);
    }
    pthread_mutex_unlock(&pool.lock);
    return NULL;
}

/* Reports only what has finished so far, so that a stream of work cannot starve other watches. */
static void report(void *context)
{
    struct workers *workers = context;
    struct work_list finished = STAILQ_HEAD_INITIALIZER(finished);
    pthread_mutex_lock(&pool.lock);
    STAILQ_CONCAT(&finished, &workers->finished);
    pthread_mutex_unlock(&pool.lock);
    for (struct work *work; (work = take_first(&finished)); free(work)) {
        workers->unreported_count--;
        if (work->done)
            work->done(work->context);
    }
}

struct workers *workers_new(unsigned thread_count)
{
    struct workers *workers = xalloc(sizeof *workers);
    *workers = (struct workers){ .event_fd = -1,
                                 .room = thread_count,
                                 .waiting = STAILQ_HEAD_INITIALIZER(workers->waiting),
                                 .finished = STAILQ_HEAD_INITIALIZER(workers->finished) };
    pool.queue_count++;
    return workers;
}

static _Noreturn void give_up(int code)
{
    say("cannot start a thread: %s\nraise this user's limits on processes and open files",
        strerror(code));
    _exit(125);
}

/* Once a process has threads, each doubling of its table of descriptors waits for an RCU grace
 * period, some 10 ms, on the loop. So the table is grown before the first thread starts. */
static void grow_descriptor_table(int any_fd)
{
    int high_fd =
        fcntl(any_fd, F_DUPFD_CLOEXEC, (int)SMALLER(sysconf(_SC_OPEN_MAX), DESCRIPTORS_AHEAD) - 1);
    if (high_fd >= 0)
        close(high_fd);
}

/* The thread blocks every signal, so that all of them reach the loop. If it cannot start, the work
 * waits for one that has. */
static void add_thread(int any_fd)
{
    if (!pool.all.count)
        grow_descriptor_table(any_fd);
    struct thread *thread = xalloc(sizeof *thread);
    sem_init(&thread->wake, 0, 0);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(&thread->id, NULL, serve, thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code == 0)
        array_push(&pool.all, thread);
    else if (pool.all.count)
        free(thread);
    else
        give_up(code);
}

void work_submit(struct workers *workers, work_function *run, work_function *done, void *context)
{
    struct work *work = xalloc(sizeof *work);
    *work = (struct work){ .workers = workers, .run = run, .done = done, .context = context };
    workers->unreported_count++;
    if (workers->event_fd < 0) {
        if ((workers->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
            give_up(errno);
        watch_init_event(&workers->reports, workers->event_fd, report, workers);
        watch_start(&workers->reports);
    }
    pthread_mutex_lock(&pool.lock);
    bool has_room = workers->room > 0;
    struct work_list *list = has_room ? &pool.ready : &workers->waiting;
    STAILQ_INSERT_TAIL(list, work, in_list);
    workers->room -= has_room;
    struct thread *idle = has_room && pool.idle.count ? pool.idle.items[--pool.idle.count] : NULL;
    if (idle)
        idle->is_idle = false;
    pthread_mutex_unlock(&pool.lock);
    if (idle)
        sem_post(&idle->wake);
    else if (has_room)
        add_thread(workers->event_fd);
}

/* A thread's first allocation makes its heap, which takes about as long as its start. */
static void make_heap(void *context)
{
    (void)context;
    free(xalloc(1));
}

void workers_prepare(struct workers *workers)
{
    if (!pool.all.count)
        work_submit(workers, make_heap, NULL, NULL);
}

bool workers_are_idle(const struct workers *workers)
{
    return workers->unreported_count == 0;
}

void workers_finish(struct workers *workers)
{
    while (workers->unreported_count) {
        loop_expect_off("waiting for workers");
        pthread_mutex_lock(&pool.lock);
        while (STAILQ_EMPTY(&workers->finished))
            pthread_cond_wait(&pool.has_finished, &pool.lock);
        pthread_mutex_unlock(&pool.lock);
        report(workers);
    }
}

static void end_threads(void)
{
    pthread_mutex_lock(&pool.lock);
    pool.is_closing = true;
    pthread_mutex_unlock(&pool.lock);
    array_each(thread, &pool.all)
        sem_post(&(*thread)->wake);
    array_each(thread, &pool.all) {
        pthread_join((*thread)->id, NULL);
        free(*thread);
    }
    pool.all.count = pool.idle.count = 0;
    pool.is_closing = false;
}

void workers_free(struct workers *workers)
{
    if (!workers)
        return;
    workers_finish(workers);
    pthread_mutex_lock(&pool.lock);
    while (workers->notifying)
        pthread_cond_wait(&pool.has_finished, &pool.lock);
    pthread_mutex_unlock(&pool.lock);
    watch_clear(&workers->reports);
    if (workers->event_fd >= 0)
        close(workers->event_fd);
    free(workers);
    if (!--pool.queue_count)
        end_threads();
}
