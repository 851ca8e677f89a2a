#include "agent/jit/match.h"

#include "agent/jit/folders.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <stdlib.h>

enum {
    RUNNER_KEY_MS = 1000
};

/* Not every driver's own key has all that changes its code. Other variables are left out, since
 * many differ from run to run. */
static bool may_steer_a_compiler(const char *name)
{
    static const char *const others[] = { "LD_LIBRARY_PATH", "LD_PRELOAD", "PATH",
                                          "TRITON_*",        "CUPY_*",     NULL };
    return variable_is_driver_key(name) || string_matches_any(name, gpu_variables) ||
           string_matches_any(name, others);
}

/* A power cut may have left any file that was not synced empty, so no cache outlives a boot. The
 * loader's cache is written anew whenever a package of libraries is. */
void runner_key_refresh(struct runner_key *key, struct records *records)
{
    if (clock_ms() < key->stale_at_ms)
        return;
    struct hasher hasher;
    hasher_start(&hasher);
    auto_free char *boot = file_read_line(AT_FDCWD, "/proc/sys/kernel/random/boot_id");
    hasher_add_field(&hasher, boot ? boot : "");
    struct digest packages = library_digest_on_runner("/etc/ld.so.cache");
    hasher_add(&hasher, &packages, sizeof packages);
    auto_arena struct arena arena = { 0 };
    const Rrun__Fingerprint *runner = records_fingerprint(records, &arena);
    for (size_t i = 0; i < runner->n_facts; i++) {
        hasher_add_field(&hasher, text_of(runner->facts[i]->name));
        hasher_add_field(&hasher, text_of(runner->facts[i]->value));
    }
    *key = (struct runner_key){ hasher_finish(&hasher), clock_ms() + RUNNER_KEY_MS };
}

void jit_need_init(struct jit_need *need, const Rrun__Start *start,
                   const struct environment *environment, const struct tree *tree,
                   const struct runner_key *runner)
{
    *need =
        (struct jit_need){ tree, home_of_job(start, environment), text_of(start->jit_cache_of) };
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_add(&hasher, &runner->digest, sizeof runner->digest);
    hasher_add(&hasher, &start->isolation, sizeof start->isolation);
    hasher_add_field(&hasher, need->home);
    for (size_t i = 0; i < start->n_layers; i++) {
        const Rrun__Layer *layer = start->layers[i];
        hasher_add_field(&hasher, text_of(layer->at));
        hasher_add_field(&hasher, text_of(layer->id.len ? layer->id : layer->name));
    }
    array_each(variable, &environment->variables)
        if (!(*variable)->unset && may_steer_a_compiler(text_of((*variable)->name))) {
            hasher_add_field(&hasher, text_of((*variable)->name));
            hasher_add_field(&hasher, text_of((*variable)->value));
        }
    need->key = hasher_finish(&hasher);
    libraries_add_of_tree(&need->sent, tree, start);
}

/* One path is another file in another image. */
static char *name_answer(const struct jit_need *need, const char *path)
{
    return xformat("%.16s%s", digest_to_hex(&need->key).text, path);
}

void jit_need_learn(const struct jit_need *need, struct library_set *answers,
                    const struct library *library)
{
    auto_free char *name = name_answer(need, library->path);
    libraries_add(answers, name, library->digest, library->kind);
}

/* What the job would find at the library's path. Gives false if only its controller can say. */
static bool find_now(const struct jit_need *need, const struct library_set *answers,
                     const struct library *library, struct digest *ret)
{
    if (library->kind == LIBRARY_RUNNERS) {
        *ret = library_digest_on_runner(library->path);
        return true;
    }
    const Rrun__Entry *sent = tree_lookup(need->tree, library->path);
    *ret = library_digest_of_entry(sent);
    if (sent || library->kind == LIBRARY_SENT ||
        !path_below_any(library->path, strings_list(&need->tree->parts.roots)))
        return true;
    auto_free char *name = name_answer(need, library->path);
    const struct library *answer = libraries_find(answers, name);
    if (answer)
        *ret = answer->digest;
    return answer;
}

bool jit_need_matches(const struct jit_need *need, const struct library_set *kept,
                      const struct library_set *answers, struct library_set *unknown)
{
    /* A record has only its own job's libraries, and not those of all that share its cache. */
    library_each(library, &need->sent) {
        const struct library *same = libraries_find(kept, library->path);
        if (same ? !digest_equal(&same->digest, &library->digest)
                 : !*need->only &&
                       (library->kind == LIBRARY_SENT || library_is_latecomer(kept, library)))
            return false;
    }
    if (*need->only)
        return true;
    auto_libraries struct library_set open = { 0 };
    library_each(library, kept) {
        struct digest now;
        if (!find_now(need, answers, library, &now))
            libraries_add(&open, library->path, library->digest, library->kind);
        else if (!digest_equal(&now, &library->digest))
            return false;
    }
    library_each(library, &open)
        libraries_add(unknown, library->path, (struct digest){ 0 }, library->kind);
    return true;
}
