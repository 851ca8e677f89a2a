/* A tree is made in three steps. One thread, the lane, collects it and looks its digests up.
 * Several hash the files that are new. Whichever finds the last digest packs it. */
#include "controller/files/find/inputs.h"

#include "base/files.h"
#include "base/path.h"
#include "controller/files/find/collect.h"
#include "controller/files/find/earlier.h"
#include "controller/files/find/roots.h"

#include <sys/sysinfo.h>

enum {
    IDLE_MAX = 64,
    FACTS_MAX = 20000,
    HASHERS_PER_TREE_MAX = 8,
    /* A base costs each test one more overlay layer, which is dearer than a few more entries. */
    BASE_ITEMS_LEAST = 256
};

struct milestone {
    bool is_reached;
    TAILQ_HEAD(, inputs_wait) waits;
};

/* One tree of the inputs, on its way to being ready. */
struct variant {
    struct inputs *inputs;
    bool on_demand, is_begun;
    unsigned hasher_count;
    struct milestone found, packed;
    /* The lane sets these before `found`, but `parts` may be filled up to `packed`. */
    struct tree *tree; /* NULL if it failed, or is too small for a base */
    struct parts parts;
    char *error;
    Rrun__Exit__Outcome outcome;
};

struct inputs {
    struct inputs_cache *cache; /* NULL if the tree was given */
    struct mentions mentions;
    struct variant first, fallback; /* the latter for runners that cannot fetch on demand */
    struct inputs *base;
    bool is_base, is_cached;
    unsigned users, pins;
    TAILQ_ENTRY(inputs) in_idle;
    UT_hash_handle hh;
};

struct inputs_cache {
    const struct workspace *workspace;
    struct finder quick;        /* the loop's own, about the paths that commands mention */
    struct file_facts searched; /* the loop's too: which names in PATH's folders are programs */
    struct tree *foreseen;      /* the roots of the last command that was asked about */
    struct digest foreseen_key;
    struct inputs *by_key;
    TAILQ_HEAD(, inputs) idle;
    size_t idle_count;
    struct workers *lane;
    struct finder finder; /* the lane's */
};

static void variant_init(struct variant *variant, struct inputs *inputs)
{
    variant->inputs = inputs;
    TAILQ_INIT(&variant->found.waits);
    TAILQ_INIT(&variant->packed.waits);
}

static struct inputs *inputs_new(struct inputs_cache *cache)
{
    struct inputs *inputs = xalloc(sizeof *inputs);
    *inputs = (struct inputs){ .cache = cache, .users = 1 };
    variant_init(&inputs->first, inputs);
    variant_init(&inputs->fallback, inputs);
    return inputs;
}

static void variant_clear(struct variant *variant)
{
    tree_free(variant->tree);
    parts_clear(&variant->parts);
    free(variant->error);
}

bool inputs_are_wanted(const struct inputs *inputs)
{
    return inputs->users || inputs->is_cached;
}

static void free_if_unused(struct inputs *inputs)
{
    if (inputs_are_wanted(inputs) || inputs->pins)
        return;
    variant_clear(&inputs->first);
    variant_clear(&inputs->fallback);
    mentions_clear(&inputs->mentions);
    inputs_release(inputs->base);
    free(inputs);
}

struct inputs *inputs_pin(struct inputs *inputs)
{
    inputs->pins++;
    return inputs;
}

void inputs_unpin(struct inputs *inputs)
{
    inputs->pins--;
    free_if_unused(inputs);
}

static void leave_idle(struct inputs *inputs)
{
    TAILQ_REMOVE(&inputs->cache->idle, inputs, in_idle);
    inputs->cache->idle_count--;
}

static void leave_cache(struct inputs_cache *cache, struct inputs *inputs)
{
    HASH_DEL(cache->by_key, inputs);
    inputs->is_cached = false;
    if (!inputs->users)
        leave_idle(inputs);
    free_if_unused(inputs);
}

void inputs_release(struct inputs *inputs)
{
    if (!inputs || --inputs->users)
        return;
    if (!inputs->is_cached) {
        free_if_unused(inputs);
        return;
    }
    struct inputs_cache *cache = inputs->cache;
    TAILQ_INSERT_TAIL(&cache->idle, inputs, in_idle);
    if (++cache->idle_count > IDLE_MAX)
        leave_cache(cache, TAILQ_FIRST(&cache->idle));
}

void inputs_wait_cancel(struct inputs_wait *wait)
{
    if (wait->milestone)
        TAILQ_REMOVE(&wait->milestone->waits, wait, in_milestone);
    wait->milestone = NULL;
}

static bool await(struct milestone *milestone, struct inputs_wait *wait)
{
    if (milestone->is_reached)
        return true;
    wait->milestone = milestone;
    TAILQ_INSERT_TAIL(&milestone->waits, wait, in_milestone);
    return false;
}

static void reach(struct milestone *milestone)
{
    milestone->is_reached = true;
    for (struct inputs_wait *wait; (wait = TAILQ_FIRST(&milestone->waits));) {
        inputs_wait_cancel(wait);
        wait->on_done(wait->context);
    }
}

static void run_hasher(void *context)
{
    struct variant *variant = context;
    if (tree_hash_files(variant->tree))
        parts_of_tree(variant->tree, &variant->parts);
}

static void on_hasher_done(void *context)
{
    struct variant *variant = context;
    if (--variant->hasher_count)
        return;
    reach(&variant->packed);
    inputs_unpin(variant->inputs);
}

static struct tree *collect_large_base(struct finder *finder, const struct mentions *mentions)
{
    struct tree *tree = collect_base(finder, mentions);
    if (tree && tree->items.count >= BASE_ITEMS_LEAST)
        return tree;
    tree_free(tree);
    return NULL;
}

/* The base was given to the lane earlier, so its tree is collected by now. */
static void collect_with(struct finder *finder, struct variant *variant)
{
    const struct inputs *inputs = variant->inputs;
    if (facts_count(&finder->facts) > FACTS_MAX)
        finder_clear(finder);
    struct error err;
    if (inputs->is_base)
        variant->tree = collect_large_base(finder, &inputs->mentions);
    else if (!(variant->tree = collect(finder, &inputs->mentions,
                                       inputs->base ? inputs->base->first.tree : NULL,
                                       variant->on_demand, &variant->outcome, &err)))
        variant->error = xstrdup(err.text);
    if (variant->tree && tree_recall_digests(variant->tree))
        parts_of_tree(variant->tree, &variant->parts);
}

static void run_collector(void *context)
{
    struct variant *variant = context;
    collect_with(&variant->inputs->cache->finder, variant);
}

static void on_collected(void *context)
{
    struct variant *variant = context;
    struct inputs *inputs = variant->inputs;
    const struct workspace *workspace = inputs->cache->workspace;
    if (variant == &inputs->first && variant->error && inputs->is_cached)
        leave_cache(inputs->cache, inputs);
    size_t count = variant->tree && !workspace->is_closing ? variant->tree->unhashed.count : 0;
    if (count > 1)
        count = SMALLER(count, (size_t)SMALLER(get_nprocs(), HASHERS_PER_TREE_MAX));
    variant->hasher_count = (unsigned)count;
    for (size_t i = 0; i < count; i++)
        work_submit(workspace->hashers, run_hasher, on_hasher_done, variant);
    /* Set first, so that a job which is sent from a callback gets the whole tree at once. */
    variant->packed.is_reached = !count;
    reach(&variant->found);
    if (count)
        return;
    reach(&variant->packed);
    inputs_unpin(inputs);
}

static void begin(struct variant *variant, bool on_demand)
{
    struct workers *lane = inputs_pin(variant->inputs)->cache->lane;
    variant->is_begun = true;
    variant->on_demand = on_demand;
    if (loop_is_here() || !workers_are_idle(lane)) {
        work_submit(lane, run_collector, on_collected, variant);
        return;
    }
    /* No loop is held up, so a short call is spared the thread, and a second look at its paths. */
    collect_with(&variant->inputs->cache->quick, variant);
    on_collected(variant);
}

static struct inputs *take_cached(struct inputs_cache *cache, const struct digest *key)
{
    struct inputs *inputs;
    HASH_FIND(hh, cache->by_key, key, sizeof *key, inputs);
    if (inputs && inputs->users++ == 0)
        leave_idle(inputs);
    return inputs;
}

/* Takes the mentions. */
static struct inputs *add_cached(struct inputs_cache *cache, const struct mentions *mentions)
{
    struct inputs *inputs = inputs_new(cache);
    inputs->mentions = *mentions;
    inputs->is_cached = true;
    HASH_ADD(hh, cache->by_key, mentions.key, sizeof mentions->key, inputs);
    return inputs;
}

/* A base is a layer of the overlay, which the weaker sandboxes lack. Nor can a test have one if
 * earlier tests may have deleted what it would hold. */
static struct inputs *take_base(struct inputs_cache *cache, const struct mentions *mentions)
{
    if (!mentions->sent_folders.count || mentions->earlier.count ||
        !cache->workspace->settings.has_mounts)
        return NULL;
    struct inputs *base = take_cached(cache, &mentions->base_key);
    if (base)
        return base;
    base = add_cached(cache, &(struct mentions){ .key = mentions->base_key });
    strings_add_all(&base->mentions.sent_folders, &mentions->sent_folders);
    base->is_base = true;
    begin(&base->first, false);
    return base;
}

struct inputs *inputs_find(struct inputs_cache *cache, const struct inputs_request *request)
{
    if (facts_count(&cache->quick.facts) > FACTS_MAX)
        facts_clear(&cache->quick.facts);
    struct mentions mentions;
    mentions_make(cache->workspace, &cache->quick.facts, request, &mentions);
    struct inputs *inputs = take_cached(cache, &mentions.key);
    if (inputs) {
        mentions_clear(&mentions);
        return inputs;
    }
    inputs = add_cached(cache, &mentions);
    inputs->base = take_base(cache, &mentions);
    begin(&inputs->first, cache->workspace->settings.on_demand);
    return inputs;
}

static const struct tree *foresee(struct inputs_cache *cache, const char *cwd,
                                  const char *const *programs)
{
    auto_strings struct strings paths = { 0 };
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_add_field(&hasher, cwd);
    for (; programs && *programs; programs++) {
        auto_free char *path = path_join(cwd, *programs);
        strings_add(&paths, path);
        hasher_add_field(&hasher, path);
    }
    struct digest key = hasher_finish(&hasher);
    if (!cache->foreseen || !digest_equal(&key, &cache->foreseen_key)) {
        tree_free(cache->foreseen);
        cache->foreseen = roots_foresee(&cache->quick, cwd, &paths);
        cache->foreseen_key = key;
    }
    return cache->foreseen;
}

bool inputs_in_roots(struct inputs_cache *cache, const char *cwd, const char *const *programs,
                     const char *path)
{
    auto_free char *absolute = path_join(cwd, path);
    auto_trail struct trail trail = facts_follow(&cache->quick.facts, absolute);
    return (!trail.error || trail.error == ENOENT) &&
           tree_has_root_of(foresee(cache, cwd, programs), trail.end->path) &&
           !fence_hides(&cache->workspace->fence, trail.end->path);
}

bool inputs_is_program(struct inputs_cache *cache, const char *path)
{
    if (facts_count(&cache->searched) > FACTS_MAX)
        facts_clear(&cache->searched);
    bool is_new;
    struct fact *fact = facts_place(&cache->searched, path, &is_new);
    if (is_new && !file_is_program(path))
        fact->error = ENOEXEC;
    return !fact->error;
}

static void serve_beneath(struct variant *variant, const struct workspace *workspace,
                          const struct inputs_request *request)
{
    struct file_facts facts = { 0 };
    struct mentions mentions;
    struct error err;
    mentions_make(workspace, &facts, request, &mentions);
    strings_clear(&mentions.send);
    variant->tree->workspace = workspace;
    if (collect_beneath(variant->tree, &mentions, &err) < 0) {
        variant->error = xstrdup(err.text);
        variant->outcome = RRUN__EXIT__OUTCOME__NOT_FOUND;
    }
    mentions_clear(&mentions);
    facts_clear(&facts);
}

struct inputs *inputs_from_tree(const Rrun__Tree *tree, const char *folder)
{
    return inputs_from_tree_in(NULL, &(struct inputs_request){ 0 }, tree, folder);
}

struct inputs *inputs_from_tree_in(const struct workspace *workspace,
                                   const struct inputs_request *request, const Rrun__Tree *tree,
                                   const char *folder)
{
    struct inputs *inputs = inputs_new(NULL);
    inputs->first.tree = tree_from_message(tree, folder);
    if (request->layers.count)
        serve_beneath(&inputs->first, workspace, request);
    parts_of_tree(inputs->first.tree, &inputs->first.parts);
    inputs->first.found.is_reached = inputs->first.packed.is_reached = true;
    return inputs;
}

bool inputs_await_found(struct inputs *inputs, struct inputs_wait *wait)
{
    return await(&inputs->first.found, wait);
}

/* If the fallback failed because a file has gone, the first tree will run into that too. */
bool inputs_await_packed(struct inputs *inputs, bool on_demand, struct inputs_wait *wait)
{
    struct variant *first = &inputs->first, *fallback = &inputs->fallback;
    if (on_demand || !first->on_demand || !first->tree->roots.count)
        return await(&first->packed, wait);
    if (!fallback->is_begun)
        begin(fallback, false);
    return await(fallback->found.is_reached && !fallback->tree ? &first->packed : &fallback->packed,
                 wait);
}

const char *inputs_error(const struct inputs *inputs, Rrun__Exit__Outcome *ret_outcome)
{
    *ret_outcome = inputs->first.outcome;
    return inputs->first.error;
}

static const struct variant *variant_for(const struct inputs *inputs, bool on_demand)
{
    const struct variant *fallback = &inputs->fallback;
    return !on_demand && fallback->found.is_reached && fallback->tree ? fallback : &inputs->first;
}

const struct tree *inputs_tree(const struct inputs *inputs, bool on_demand)
{
    return variant_for(inputs, on_demand)->tree;
}

const struct parts *inputs_parts(const struct inputs *inputs, bool on_demand)
{
    return &variant_for(inputs, on_demand)->parts;
}

const struct mentions *inputs_mentions(const struct inputs *inputs)
{
    return &inputs->mentions;
}

struct inputs *inputs_base(const struct inputs *inputs)
{
    return inputs->first.tree->base ? inputs->base : NULL;
}

bool inputs_exists(const char *path, const char *const *earlier)
{
    struct file_facts facts = { 0 };
    bool exists = earlier_exists(&facts, earlier, path);
    facts_clear(&facts);
    return exists;
}

struct inputs_cache *inputs_cache_new(const struct workspace *workspace)
{
    struct inputs_cache *cache = xalloc(sizeof *cache);
    cache->workspace = cache->finder.workspace = cache->quick.workspace = workspace;
    cache->lane = workers_new(1);
    TAILQ_INIT(&cache->idle);
    return cache;
}

static void forget_inputs(struct inputs_cache *cache)
{
    while (cache->by_key)
        leave_cache(cache, cache->by_key);
    finder_clear(&cache->quick);
    facts_clear(&cache->searched);
    tree_free(cache->foreseen);
    cache->foreseen = NULL;
}

static void run_forgetting(void *finder)
{
    finder_clear(finder);
}

void inputs_cache_refresh(struct inputs_cache *cache)
{
    forget_inputs(cache);
    digests_distrust(cache->workspace->digests);
    work_submit(cache->lane, run_forgetting, NULL, &cache->finder);
}

void inputs_cache_free(struct inputs_cache *cache)
{
    if (!cache)
        return;
    workers_free(cache->lane);
    forget_inputs(cache);
    finder_clear(&cache->finder);
    free(cache);
}
