#include "agent/jit/libraries.h"

#include "base/files.h"
#include "base/path.h"

#include <stdlib.h>

enum {
    LINK_CHAIN_MAX = 8
};

const struct library *libraries_find(const struct library_set *set, const char *path)
{
    struct library *library;
    HASH_FIND_STR(set->by_path, path, library);
    return library;
}

static void add(struct library_set *set, const char *path, struct digest digest,
                enum library_kind kind, int64_t built_ns)
{
    if (libraries_find(set, path))
        return;
    struct library *library = arena_new(&set->arena, struct library, 1);
    *library = (struct library){ arena_strdup(&set->arena, path), digest, kind, built_ns };
    HASH_ADD_KEYPTR(hh, set->by_path, library->path, strlen(path), library);
}

void libraries_add(struct library_set *set, const char *path, struct digest digest,
                   enum library_kind kind)
{
    add(set, path, digest, kind, 0);
}

void library_set_clear(struct library_set *set)
{
    HASH_CLEAR(hh, set->by_path);
    arena_clear(&set->arena);
}

struct digest library_digest_of_entry(const Rrun__Entry *entry)
{
    if (entry && entry->kind == RRUN__ENTRY__KIND__LINK)
        return digest_of(text_of(entry->target), entry->target.len);
    return entry && entry->kind == RRUN__ENTRY__KIND__FILE ? digest_from_bytes(entry->digest)
                                                           : (struct digest){ 0 };
}

struct digest library_digest_on_runner(const char *path)
{
    struct stat info = { 0 };
    (void)stat(path, &info);
    int64_t stamp[] = { (int64_t)info.st_ino, info.st_size, file_time_ns(info.st_mtim) };
    return digest_of(stamp, sizeof stamp);
}

/* The length of the file's name up to the end of ".so", or 0 if it is not named like a library. */
static size_t stem_size(const char *path)
{
    const char *name = path_name(path), *versioned = strstr(name, ".so.");
    return versioned ? (size_t)(versioned - name) + 3
                     : string_ends_with(name, ".so") * strlen(name);
}

static bool is_library(const Rrun__Entry *entry)
{
    return stem_size(text_of(entry->path));
}

static void add_names(struct path_set *names, const char *text, const char *separators)
{
    auto_strings struct strings parts = { 0 };
    strings_split(&parts, text, separators);
    array_each(name, &parts)
        path_set_add(names, *name);
}

/* The test itself is among these, also behind a launcher or in a shell's line. */
static struct path_set names_in_command(const Rrun__Start *start)
{
    struct path_set names = { 0 };
    add_names(&names, text_of(start->program), "/");
    for (size_t i = 0; i < start->n_arguments; i++)
        add_names(&names, text_of(start->arguments[i]), "/ \t\n;&|()<>'\"");
    return names;
}

static bool may_compile(const Rrun__Entry *entry, const struct path_set *named)
{
    return entry->kind == RRUN__ENTRY__KIND__FILE && entry->digest.len &&
           (is_library(entry) ||
            ((entry->mode & 0111) && !path_set_has(named, path_name(text_of(entry->path)))));
}

static void add_file(struct library_set *set, const Rrun__Entry *entry, enum library_kind kind)
{
    add(set, text_of(entry->path), library_digest_of_entry(entry), kind, entry->mtime_ns);
}

/* Programs come last. */
static int newest_first(const void *a, const void *b)
{
    const Rrun__Entry *left = *(const Rrun__Entry *const *)a,
                      *right = *(const Rrun__Entry *const *)b;
    if (is_library(left) != is_library(right))
        return is_library(left) ? -1 : 1;
    return (left->mtime_ns < right->mtime_ns) - (left->mtime_ns > right->mtime_ns);
}

void libraries_add_of_tree(struct library_set *set, const struct tree *tree,
                           const Rrun__Start *start)
{
    struct path_set named = names_in_command(start);
    ARRAY(const Rrun__Entry *) sent = { 0 };
    array_each(entry, &tree->chosen)
        if (may_compile(*entry, &named))
            array_push(&sent, *entry);
    if (tree->base)
        array_each(entry, &tree->base->chosen)
            if (may_compile(*entry, &named) && tree_lookup(tree, text_of((*entry)->path)) == *entry)
                array_push(&sent, *entry);
    array_sort(&sent, newest_first);
    array_each(entry, &sent)
        add_file(set, *entry, is_library(*entry) ? LIBRARY_SENT : LIBRARY_LOADED);
    path_set_clear(&named);
    free(sent.items);
    array_each(path, &tree->selection.from_runner)
        libraries_add(set, *path, library_digest_on_runner(*path), LIBRARY_RUNNERS);
}

/* A build may leave the old library where it is, and turn a link to the new one. Going by names
 * alone takes a few links too many, which does no harm. */
static void add_links(struct library_set *set, const Rrun__Tree *fetched)
{
    struct path_set names = { 0 };
    library_each(library, set)
        if (library->kind != LIBRARY_RUNNERS)
            add_names(&names, library->path, "/");
    for (size_t round = 0, before = 0; round < LINK_CHAIN_MAX && before < HASH_COUNT(set->by_path);
         round++) {
        before = HASH_COUNT(set->by_path);
        for (size_t i = 0; i < fetched->n_entries; i++) {
            const Rrun__Entry *link = fetched->entries[i];
            if (link->kind != RRUN__ENTRY__KIND__LINK)
                continue;
            auto_strings struct strings parts = { 0 };
            strings_split(&parts, text_of(link->target), "/");
            if (!parts.count || !path_set_has(&names, parts.items[parts.count - 1]))
                continue;
            libraries_add(set, text_of(link->path), library_digest_of_entry(link), LIBRARY_LINK);
            add_names(&names, text_of(link->path), "/");
        }
    }
    path_set_clear(&names);
}

void libraries_add_fetched(struct library_set *set, const Rrun__Tree *fetched,
                           const Rrun__Start *start)
{
    if (!fetched)
        return;
    struct path_set named = names_in_command(start);
    for (size_t i = 0; i < fetched->n_entries; i++)
        if (may_compile(fetched->entries[i], &named))
            add_file(set, fetched->entries[i], LIBRARY_LOADED);
    path_set_clear(&named);
    add_links(set, fetched);
}

/* Python's packages give their modules the same few names, but those do not start with "lib". */
static bool has_namesake(const struct library_set *kept, const struct library_set *used,
                         const struct library *library)
{
    const char *name = path_name(library->path);
    size_t size = stem_size(name);
    if (library->kind != LIBRARY_LOADED || !size || !string_after(name, "lib"))
        return false;
    library_each(other, kept)
        if (other->kind == LIBRARY_LOADED && stem_size(other->path) == size &&
            memcmp(path_name(other->path), name, size) == 0 &&
            !digest_equal(&other->digest, &library->digest)) {
            const struct library *own = libraries_find(used, other->path);
            if (!own || own->kind != LIBRARY_LOADED)
                return true;
        }
    return false;
}

const struct library *libraries_find_rival(const struct library_set *kept,
                                           const struct library_set *used)
{
    library_each(library, used) {
        const struct library *same = libraries_find(kept, library->path);
        if (same ? !digest_equal(&same->digest, &library->digest)
                 : has_namesake(kept, used, library))
            return library;
    }
    return NULL;
}

bool library_is_latecomer(const struct library_set *kept, const struct library *library)
{
    return library->built_ns > kept->begun_ns && !libraries_find(kept, library->path);
}

void libraries_unpack(struct library_set *set, const Rrun__KeptKernels *message)
{
    set->begun_ns = message->begun_ns;
    for (size_t i = 0; i < message->n_libraries; i++) {
        const Rrun__KeptLibrary *library = message->libraries[i];
        libraries_add(set, text_of(library->path), digest_from_bytes(library->digest),
                      library->kind);
    }
}

void libraries_pack(const struct library_set *set, Rrun__KeptKernels *message, struct arena *arena)
{
    message->begun_ns = set->begun_ns;
    message->libraries = arena_new(arena, Rrun__KeptLibrary *, HASH_COUNT(set->by_path));
    library_each(library, set) {
        Rrun__KeptLibrary *kept = arena_new(arena, Rrun__KeptLibrary, 1);
        rrun__kept_library__init(kept);
        kept->path = bytes_of(library->path);
        kept->digest =
            (ProtobufCBinaryData){ sizeof library->digest, (uint8_t *)library->digest.bytes };
        kept->kind = library->kind;
        message->libraries[message->n_libraries++] = kept;
    }
}
