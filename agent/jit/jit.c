#include "agent/jit/jit.h"

#include "agent/jit/copies.h"
#include "agent/jit/folders.h"
#include "agent/jit/questions.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "proto/ending.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    OFFERS_PER_CALL_MAX = 256,
    /* Nothing compiles in less, so a trivial test is spared the look into its home. */
    COMPILING_LEAST_US = 1000
};

struct jit {
    const struct sandbox_config *sandbox;
    struct records *records;
    struct jit_store *store;
    struct jit_user *users;
};

struct jit_user {
    char *name;
    struct workers *lane;
    struct cache_copies copies; /* the lane's */
    UT_hash_handle hh;
};

struct jit_call {
    struct jit *jit;
    const char *user_name;
    struct jit_user *user; /* from its first use on */
    unsigned holders;
    struct runner_key runner; /* these two are the lane's */
    struct library_set answers;
    struct jit_questions questions;
    TAILQ_HEAD(, jit_use) unsure; /* the first is asking, and may well answer the others too */
    TAILQ_HEAD(, jit_use) offers;
    size_t offer_count;
};

struct jit_use {
    struct jit_call *call;
    struct jit_job job;
    loop_callback *on_chosen;
    void *context;
    unsigned holders;
    bool is_unsure, is_cancelled;
    char job_name[32];
    TAILQ_ENTRY(jit_use) in_call;

    /* The lane's until `on_chosen`, then the conclusion's, then the lane's again. */
    struct jit_need need;
    struct library_set unknown;
    struct kernel_cache cache;
    struct cache_copy *copy; /* NULL if it starts cold */
    char *note;
    struct additions additions;
    bool has_news, has_rival, has_removed;
};

struct jit *jit_new(const char *state_dir, const struct sandbox_config *sandbox,
                    struct records *records)
{
    struct jit *jit = xalloc(sizeof *jit);
    *jit = (struct jit){ sandbox, records, jit_store_new(state_dir, sandbox) };
    return jit;
}

void jit_set_limit(struct jit *jit, uint64_t limit_bytes)
{
    jit_store_set_limit(jit->store, limit_bytes);
}

void jit_finish_work(struct jit *jit)
{
    /* One user's work may give another some. */
    for (struct jit_user *user = jit ? jit->users : NULL; user;) {
        bool was_idle = workers_are_idle(user->lane);
        workers_finish(user->lane);
        user = was_idle ? user->hh.next : jit->users;
    }
}

void jit_free(struct jit *jit)
{
    if (!jit)
        return;
    jit_finish_work(jit);
    struct jit_user *user = jit->users, *next;
    HASH_CLEAR(hh, jit->users);
    for (; user; user = next) {
        next = user->hh.next;
        workers_free(user->lane);
        copies_retire_all(&user->copies);
        free(user->copies.list.items);
        free(user->name);
        free(user);
    }
    jit_store_free(jit->store);
    free(jit);
}

static struct jit_user *get_user(struct jit *jit, const char *name)
{
    struct jit_user *user;
    HASH_FIND_STR(jit->users, name, user);
    if (user)
        return user;
    user = xalloc(sizeof *user);
    *user = (struct jit_user){ xstrdup(name), workers_new(1), { jit->sandbox } };
    HASH_ADD_KEYPTR(hh, jit->users, user->name, strlen(name), user);
    return user;
}

struct jit_call *jit_call_new(struct jit *jit, const struct caller *caller, const char *user)
{
    struct jit_call *call = xalloc(sizeof *call);
    *call = (struct jit_call){ jit, user, .holders = 1, .questions.caller = caller };
    TAILQ_INIT(&call->unsure);
    TAILQ_INIT(&call->offers);
    return call;
}

static void call_release(struct jit_call *call)
{
    if (--call->holders)
        return;
    library_set_clear(&call->answers);
    free(call);
}

static int find_cache(struct jit_use *use, struct error *err)
{
    struct jit_call *call = use->call;
    struct jit_store *store = call->jit->store;
    if (!jit_store_cache_max_bytes(store))
        return error_set(err, 0, "the runner's jit-cache-size is 0");
    auto_close int user_fd = jit_store_lock(store, call->user->name, err);
    if (user_fd < 0 || jit_store_choose(store, user_fd, &use->need, &call->answers, &use->unknown,
                                        &use->cache, err) < 0)
        return -1;
    if (*use->need.only && !*use->cache.name)
        return error_set(err, 0,
                         "the job's kernel cache is gone, or is not for this runner, user, "
                         "driver and variables");
    if (!use->cache.files ||
        (use->copy = copies_take(&call->user->copies, user_fd, &use->cache, use->need.home)))
        return 0;
    error_format(err, errno, "cannot link the kernel cache's files");
    jit_store_remove(store, user_fd, use->cache.name);
    return -1;
}

static void choose(void *context)
{
    struct jit_use *use = context;
    const struct jit_job *job = &use->job;
    if (!use->need.tree) {
        runner_key_refresh(&use->call->runner, use->call->jit->records);
        jit_need_init(&use->need, job->start, job->environment, job->tree, &use->call->runner);
    }
    library_each(library, &use->unknown)
        jit_need_learn(&use->need, &use->call->answers, library);
    library_set_clear(&use->unknown);
    struct error err;
    if (find_cache(use, &err) == 0)
        return;
    use->note = xformat("it ran without --jit-cache: %s", err.text);
    use->cache.name[0] = 0;
}

static void on_choice_made(void *context)
{
    struct jit_use *use = context;
    struct jit_call *call = use->call;
    if (!use->unknown.by_path || use->is_cancelled) {
        use->on_chosen(use->context);
        return;
    }
    use->is_unsure = true;
    TAILQ_INSERT_TAIL(&call->unsure, use, in_call);
    if (use == TAILQ_FIRST(&call->unsure))
        questions_begin(&call->questions, use->job.tree->id, &use->unknown);
}

/* `answered` is the use that has its answers, or NULL. */
static void choose_again(struct jit_call *call, const struct jit_use *answered)
{
    questions_end(&call->questions);
    for (struct jit_use *use; (use = TAILQ_FIRST(&call->unsure));) {
        TAILQ_REMOVE(&call->unsure, use, in_call);
        use->is_unsure = false;
        if (use != answered)
            library_set_clear(&use->unknown);
        work_submit(call->user->lane, choose, on_choice_made, use);
    }
}

struct jit_use *jit_use_begin(struct jit_call *call, struct jit_job job, loop_callback *on_chosen,
                              void *context)
{
    struct jit_use *use = xalloc(sizeof *use);
    *use = (struct jit_use){ call, job, on_chosen, context, .holders = 1 };
    if (!call->user)
        call->user = get_user(call->jit, call->user_name);
    call->holders++;
    work_submit(call->user->lane, choose, on_choice_made, use);
    return use;
}

void jit_use_cancel(struct jit_use *use)
{
    if (!use)
        return;
    use->is_cancelled = true;
    if (use->is_unsure)
        choose_again(use->call, NULL);
}

const char *jit_use_folder(const struct jit_use *use)
{
    return use && use->copy ? path_name(use->copy->path) : NULL;
}

static bool has_new_library(const struct jit_use *use)
{
    library_each(library, &use->need.sent)
        if (!libraries_find(&use->cache.libraries, library->path))
            return true;
    return false;
}

static const struct library *find_latecomer(const struct jit_use *use)
{
    library_each(library, &use->need.sent)
        if (library_is_latecomer(&use->cache.libraries, library))
            return library;
    return NULL;
}

static void take_additions(struct jit_use *use, int written_fd)
{
    const struct jit *jit = use->call->jit;
    auto_close int home_fd = home_open_written(written_fd, use->need.home),
                   base_fd = use->copy ? folder_open(AT_FDCWD, use->copy->home_path) : -1;
    struct error err;
    if (home_fd >= 0 && additions_take(&use->additions, jit->sandbox, home_fd, base_fd,
                                       jit_store_cache_max_bytes(jit->store), &err) < 0)
        use->note = xformat("--jit-cache kept none of its files: %s", err.text);
    use->has_news = use->additions.list.count || has_new_library(use);
}

static void conclude_use(struct jit_use *use, int written_fd, const Rrun__Tree *fetched,
                         Rrun__Exit *exit, struct arena *arena)
{
    if (use->copy)
        exit->warm_cache = bytes_copy(arena, use->cache.name);
    if (*use->cache.name && !*use->need.only) {
        libraries_add_fetched(&use->need.sent, fetched, use->job.start);
        const struct library *rival = libraries_find_rival(&use->cache.libraries, &use->need.sent);
        /* A failing test adds nothing to the list, so its own would be late on every run. */
        bool has_passed = ending_of(exit).kind == ENDING_PASSED;
        if (!rival && use->copy && has_passed)
            rival = find_latecomer(use);
        use->has_rival = rival;
        if (rival && use->copy)
            use->note = xformat("it started with kernels that this build of %s did not compile; "
                                "they are dropped now, so run it again if that is a compiler",
                                rival->path);
        if (!rival && has_passed)
            take_additions(use, written_fd);
    }
    exit->awaits_verdict = use->has_news && use->job.start->in_suite;
    if (!use->note)
        return;
    auto_strings struct strings notes = { 0 };
    message_get_list(exit, notes, &notes);
    strings_add(&notes, use->note);
    message_set_list(exit, notes, arena, &notes);
}

void jit_conclude(struct jit_use *use, struct jit_job job, int written_fd,
                  const Rrun__Tree *fetched, Rrun__Exit *exit, struct arena *arena)
{
    if (use) {
        conclude_use(use, written_fd, fetched, exit, arena);
    } else if (job.start->in_suite && exit->duration_us >= COMPILING_LEAST_US) {
        auto_close int home_fd =
            home_open_written(written_fd, home_of_job(job.start, job.environment));
        exit->compiled_by = bytes_of(home_fd < 0 ? NULL : home_find_compiler(home_fd));
    }
}

static void clean_up(void *context)
{
    struct jit_use *use = context;
    additions_clear(&use->additions);
    copies_release(&use->call->user->copies, use->copy);
    library_set_clear(&use->need.sent);
    library_set_clear(&use->unknown);
    library_set_clear(&use->cache.libraries);
    use->has_removed = jit_store_prune(use->call->jit->store);
}

static void retire_copies(void *context)
{
    copies_retire_all(context);
}

static void on_cleaned_up(void *context)
{
    struct jit_use *use = context;
    for (struct jit_user *user = use->call->jit->users; user && use->has_removed;
         user = user->hh.next)
        work_submit(user->lane, retire_copies, NULL, &user->copies);
    call_release(use->call);
    free(use->note);
    free(use);
}

void jit_use_free(struct jit_use *use)
{
    if (use && !--use->holders)
        work_submit(use->call->user->lane, clean_up, on_cleaned_up, use);
}

static void change_cache(void *context)
{
    struct jit_use *use = context;
    struct jit_store *store = use->call->jit->store;
    auto_close int user_fd = jit_store_lock(store, use->call->user->name, &(struct error){ 0 });
    if (user_fd >= 0 && use->has_rival)
        jit_store_remove(store, user_fd, use->cache.name);
    else if (user_fd >= 0)
        jit_store_add(store, user_fd, use->cache.name, &use->need.sent, &use->additions);
}

static void settle_offer(struct jit_call *call, struct jit_use *use, bool has_passed)
{
    TAILQ_REMOVE(&call->offers, use, in_call);
    call->offer_count--;
    if (has_passed)
        work_submit(call->user->lane, change_cache, NULL, use);
    jit_use_free(use);
}

void jit_use_offer(struct jit_use *use, const char *job_name)
{
    if (!use || !(use->has_news || use->has_rival))
        return;
    struct jit_call *call = use->call;
    if (use->has_rival || !use->job.start->in_suite) {
        work_submit(call->user->lane, change_cache, NULL, use);
        return;
    }
    snprintf(use->job_name, sizeof use->job_name, "%s", job_name);
    use->holders++;
    TAILQ_INSERT_TAIL(&call->offers, use, in_call);
    if (++call->offer_count > OFFERS_PER_CALL_MAX)
        settle_offer(call, TAILQ_FIRST(&call->offers), false);
}

void jit_call_free(struct jit_call *call)
{
    list_each_safe(use, &call->offers, in_call)
        settle_offer(call, use, false);
    call_release(call);
}

bool jit_wants(const struct frame *frame)
{
    return frame->type == RRUN__FRAME__VERDICT ||
           (frame->type == RRUN__FRAME__LISTING && (frame->id & JIT_QUESTION_BIT));
}

int jit_on_frame(struct jit_call *call, const struct frame *frame, struct error *err)
{
    auto_arena struct arena arena = { 0 };
    const void *message = frame_unpack(frame, &arena, err);
    if (!message)
        return -1;
    if (frame->type == RRUN__FRAME__LISTING) {
        if (questions_take_answer(&call->questions, frame->id, message))
            choose_again(call, TAILQ_FIRST(&call->unsure));
        return 0;
    }
    const Rrun__Verdict *verdict = message;
    list_each_safe(use, &call->offers, in_call)
        if (string_is(use->job_name, text_of(verdict->job)))
            settle_offer(call, use, verdict->passed);
    return 0;
}
