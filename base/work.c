#include "base/work.h"

#include "base/log.h"
#include "base/loop.h"
#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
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
    work_function *run, *done;
    void *context;
    STAILQ_ENTRY(work) in_list;
};

STAILQ_HEAD(work_list, work);

struct workers {
    /* Only the loop's thread uses these. */
    ARRAY(pthread_t) threads;
    unsigned threads_max;
    size_t unreported_count;
    struct watch reports;

    int event_fd; /* readable once `finished` has something; made with the first thread */
    pthread_mutex_t lock;
    pthread_cond_t has_waiting, has_finished;
    struct work_list waiting, finished;
    size_t unfinished_count;
    bool closing;
};

static struct work *take_first(struct work_list *list)
{
    struct work *work = STAILQ_FIRST(list);
    if (work)
        STAILQ_REMOVE_HEAD(list, in_list);
    return work;
}

static void *serve(void *context)
{
    struct workers *workers = context;
    pthread_mutex_lock(&workers->lock);
    while (!workers->closing) {
        struct work *work = take_first(&workers->waiting);
        if (!work) {
            pthread_cond_wait(&workers->has_waiting, &workers->lock);
            continue;
        }
        pthread_mutex_unlock(&workers->lock);
        work->run(work->context);
        pthread_mutex_lock(&workers->lock);
        workers->unfinished_count--;
        bool is_first = STAILQ_EMPTY(&workers->finished);
        STAILQ_INSERT_TAIL(&workers->finished, work, in_list);
        pthread_cond_signal(&workers->has_finished);
        /* Without the lock, since the loop that this wakes takes it at once. */
        pthread_mutex_unlock(&workers->lock);
        if (is_first)
            eventfd_write(workers->event_fd, 1);
        pthread_mutex_lock(&workers->lock);
    }
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

/* Reports only what has finished so far, so that a stream of work cannot starve other watches. */
static void report(void *context)
{
    struct workers *workers = context;
    struct work_list finished = STAILQ_HEAD_INITIALIZER(finished);
    eventfd_read(workers->event_fd, &(eventfd_t){ 0 });
    pthread_mutex_lock(&workers->lock);
    STAILQ_CONCAT(&finished, &workers->finished);
    pthread_mutex_unlock(&workers->lock);
    for (struct work *work; (work = take_first(&finished)); free(work)) {
        workers->unreported_count--;
        if (work->done)
            work->done(work->context);
    }
}

struct workers *workers_new(unsigned thread_count)
{
    struct workers *workers = xalloc(sizeof *workers);
    *workers = (struct workers){ .threads_max = thread_count,
                                 .event_fd = -1,
                                 .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .has_waiting = PTHREAD_COND_INITIALIZER,
                                 .has_finished = PTHREAD_COND_INITIALIZER,
                                 .waiting = STAILQ_HEAD_INITIALIZER(workers->waiting),
                                 .finished = STAILQ_HEAD_INITIALIZER(workers->finished) };
    return workers;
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

/* Gives an errno value. The thread blocks every signal, so that all of them reach the loop. */
static int add_thread(struct workers *workers)
{
    if (workers->event_fd < 0) {
        if ((workers->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
            return errno;
        grow_descriptor_table(workers->event_fd);
        watch_init_read(&workers->reports, workers->event_fd, report, workers);
        watch_start(&workers->reports);
    }
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int code = pthread_create(&thread, NULL, serve, workers);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code == 0)
        array_push(&workers->threads, thread);
    return code;
}

void work_submit(struct workers *workers, work_function *run, work_function *done, void *context)
{
    struct work *work = xalloc(sizeof *work);
    *work = (struct work){ .run = run, .done = done, .context = context };
    workers->unreported_count++;
    pthread_mutex_lock(&workers->lock);
    STAILQ_INSERT_TAIL(&workers->waiting, work, in_list);
    size_t wanted = ++workers->unfinished_count;
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_signal(&workers->has_waiting);

    int code =
        workers->threads.count < SMALLER(wanted, workers->threads_max) ? add_thread(workers) : 0;
    if (!workers->threads.count) {
        say("cannot start a thread: %s\nraise this user's limits on processes and open files",
            strerror(code));
        _exit(125);
    }
}

bool workers_are_idle(const struct workers *workers)
{
    return workers->unreported_count == 0;
}

void workers_finish(struct workers *workers)
{
    while (workers->unreported_count) {
        loop_expect_off("waiting for workers");
        pthread_mutex_lock(&workers->lock);
        while (STAILQ_EMPTY(&workers->finished))
            pthread_cond_wait(&workers->has_finished, &workers->lock);
        pthread_mutex_unlock(&workers->lock);
        report(workers);
    }
}

void workers_free(struct workers *workers)
{
    if (!workers)
        return;
    workers_finish(workers);
    pthread_mutex_lock(&workers->lock);
    workers->closing = true;
    pthread_cond_broadcast(&workers->has_waiting);
    pthread_mutex_unlock(&workers->lock);
    array_each(thread, &workers->threads)
        pthread_join(*thread, NULL);
    watch_clear(&workers->reports);
    if (workers->event_fd >= 0)
        close(workers->event_fd);
    free(workers->threads.items);
    free(workers);
}
