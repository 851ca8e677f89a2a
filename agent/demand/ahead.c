/* Wrong guesses must not take much longer than the waits that right ones save. So each file that a
 * test waits for earns the bytes that a modest link carries in that time, each guess spends its
 * size, and a right one earns that back twice. On a near runner little is ever guessed, unless the
 * guesses keep coming true. */
#include "agent/demand/ahead.h"

#include "base/path.h"

#include <ctype.h>

enum {
    /* Tests that ask for no more than this get nothing else. */
    FILES_BEFORE_GUESSING = 4,
    FOLDERS_BEFORE_GUESSING = 6,

    FILE_MAX_BYTES = 256 * 1024,
    FILE_OVERHEAD_BYTES = 2048,
    LINK_BYTES_PER_US = 4,
    TRIPS_PER_FILE = 2, /* for its digest, and for its bytes */
    ALLOWANCE_MAX_BYTES = 8 * 1024 * 1024,
    SUFFIXES_MAX = 64,

    /* Listing a child takes the controller about a third of this. */
    TRIP_US_PER_CHILD = 32,
    CHILDREN_LEAST = 64,
    FOLDERS_MAX = 64,
    /* Bounds the loop's time in a huge folder. */
    NEIGHBOURS_TRIED_MAX = 4096
};

struct guessed_file {
    struct want want;
    const struct node *node;
    bool is_missing;
};

/* The files that came with one answer. A worker looks which of them the store lacks. */
struct guessed_files {
    struct demand_client *client; /* NULL if it stopped while the worker looked */
    struct store *store;
    ARRAY(struct guessed_file) files;
    size_t fetching_count; /* 0 while the worker looks */
    TAILQ_ENTRY(guessed_files) in_client;
};

static const char *name_of(const struct node *node)
{
    return path_name(text_of(node->entry.path));
}

/* Numbered files, such as data.001, count as having none. */
static const char *suffix_of(const struct node *file)
{
    const char *dot = strrchr(name_of(file), '.');
    return dot && isalpha((unsigned char)dot[1]) ? dot : "";
}

static uint64_t cost_of(const struct node *file)
{
    return file->entry.size + FILE_OVERHEAD_BYTES;
}

static void earn(struct mirror *mirror, uint64_t bytes)
{
    mirror->ahead.allowance_bytes =
        SMALLER(mirror->ahead.allowance_bytes + bytes, ALLOWANCE_MAX_BYTES);
}

/* The neighbours in the order of the listing, from the next one on and round to the start. */
static struct node *neighbour_of(const struct node *node, size_t distance)
{
    size_t count = node->parent->children.count;
    return distance < SMALLER(count, NEIGHBOURS_TRIED_MAX)
               ? node->parent->children.items[(node->place + distance) % count]
               : NULL;
}

/* A key or a token beside a test's data seldom has the data's suffix and mode, and must not leave
 * its machine on a guess. */
static bool is_like(const struct mirror *mirror, const struct node *other, const struct node *file)
{
    return name_of(other)[0] != '.' && !(file->entry.mode & ~other->entry.mode & 0444) &&
           strings_contain(&mirror->ahead.suffixes, suffix_of(other));
}

static void guess_files(struct demand_client *client, const struct node *file, Rrun__Lookup *lookup)
{
    struct mirror *mirror = client->mirror;
    if (mirror->ahead.suffixes.count < SUFFIXES_MAX)
        strings_add_new(&mirror->ahead.suffixes, suffix_of(file));
    if (++mirror->ahead.file_questions <= FILES_BEFORE_GUESSING)
        return;
    earn(mirror, client->asker->least_trip_us * TRIPS_PER_FILE * LINK_BYTES_PER_US);
    struct node *other;
    for (size_t i = 1; lookup->n_also < LOOKUP_ALSO_MAX && (other = neighbour_of(file, i)); i++) {
        if (other->entry.kind != RRUN__ENTRY__KIND__FILE || other->entry.digest.len ||
            other->guess != GUESS_NONE || other->was_served || other->entry.size > FILE_MAX_BYTES ||
            !is_like(mirror, other, file))
            continue;
        if (cost_of(other) > mirror->ahead.allowance_bytes)
            break;
        mirror->ahead.allowance_bytes -= cost_of(other);
        other->guess = GUESS_ASKED;
        lookup->also[lookup->n_also++] = other->entry.path;
    }
}

static void guess_folders(struct demand_client *client, const struct node *folder,
                          Rrun__Lookup *lookup)
{
    uint64_t children = client->asker->least_trip_us / TRIP_US_PER_CHILD;
    if (++client->mirror->ahead.folder_questions <= FOLDERS_BEFORE_GUESSING ||
        children < CHILDREN_LEAST)
        return;
    lookup->also_children = (uint32_t)SMALLER(children, LOOKUP_ALSO_CHILDREN_MAX);
    const struct node *other;
    for (size_t i = 1; lookup->n_also < FOLDERS_MAX && (other = neighbour_of(folder, i)); i++)
        if (other->entry.kind == RRUN__ENTRY__KIND__FOLDER && !other->complete && other != folder)
            lookup->also[lookup->n_also++] = other->entry.path;
}

void ahead_add_guesses(struct demand_client *client, struct node *node, Rrun__Lookup *lookup,
                       struct arena *arena)
{
    lookup->also = arena_new(arena, ProtobufCBinaryData, LOOKUP_ALSO_MAX);
    if (lookup->want == RRUN__LOOKUP__WANT__DIGEST)
        guess_files(client, node, lookup);
    else if (!node->questions)
        guess_folders(client, node, lookup);
}

static void guessed_files_free(struct guessed_files *guessed)
{
    if (guessed->client)
        TAILQ_REMOVE(&guessed->client->guessed, guessed, in_client);
    free(guessed->files.items);
    free(guessed);
}

/* Whatever went wrong is met again by the test that opens the file, if one does. */
static void on_fetched(struct want *want, int result, const struct error *err)
{
    (void)result, (void)err;
    struct guessed_files *guessed = want->context;
    want_end(want);
    if (!--guessed->fetching_count)
        guessed_files_free(guessed);
}

static void find_missing(void *context)
{
    struct guessed_files *guessed = context;
    array_each(file, &guessed->files)
        file->is_missing = !store_has_content(guessed->store, &file->want.object.digest);
}

static void fetch_missing(void *context)
{
    struct guessed_files *guessed = context;
    array_each(file, &guessed->files) {
        if (!guessed->client || !file->is_missing || file->node->was_served)
            continue;
        guessed->fetching_count++;
        want_begin(&file->want, guessed->client->asker->supplier);
    }
    if (!guessed->fetching_count)
        guessed_files_free(guessed);
}

static bool is_as_listed(const struct node *node, const Rrun__Entry *entry)
{
    return entry->kind == RRUN__ENTRY__KIND__FILE && entry->size == node->entry.size &&
           entry->mtime_ns == node->entry.mtime_ns;
}

void ahead_take_digests(struct demand_client *client, const struct node *file,
                        const Rrun__Listing *listing)
{
    if (listing->n_children < 2)
        return;
    struct guessed_files *guessed = xalloc(sizeof *guessed);
    *guessed = (struct guessed_files){ client, client->cache->store };
    for (size_t i = 1; i < SMALLER(listing->n_children, 1 + LOOKUP_ALSO_MAX); i++) {
        const Rrun__Entry *entry = listing->children[i];
        auto_free char *path = path_join(text_of(file->parent->entry.path), text_of(entry->path));
        struct node *node = mirror_find(client->mirror, path);
        if (!node || node->guess != GUESS_ASKED || node->entry.digest.len || node->was_served ||
            !entry->digest.len || !is_as_listed(node, entry))
            continue;
        mirror_set_content(client->mirror, node, entry);
        node->guess = GUESS_ANSWERED;
        array_push(&guessed->files,
                   (struct guessed_file){ client_want(client, node, on_fetched, guessed), node });
    }
    TAILQ_INSERT_HEAD(&client->guessed, guessed, in_client);
    work_submit(client->asker->caller.workers, find_missing, fetch_missing, guessed);
}

bool ahead_take_listing(struct mirror *mirror, const Rrun__Listing *listing)
{
    struct node *folder = mirror_find(mirror, text_of(listing->folder));
    if (folder && !folder->complete)
        folder->came_unasked = true;
    return mirror_learn(mirror, listing);
}

void ahead_note_use(struct mirror *mirror, struct node *file)
{
    if (file->guess != GUESS_ANSWERED)
        return;
    file->guess = GUESS_RIGHT;
    earn(mirror, 2 * cost_of(file));
}

/* The newest wants end first, so that none of them is asked for in place of an older one. */
void ahead_stop(struct demand_client *client)
{
    list_each_safe(guessed, &client->guessed, in_client) {
        TAILQ_REMOVE(&client->guessed, guessed, in_client);
        guessed->client = NULL;
        if (!guessed->fetching_count)
            continue;
        for (size_t i = guessed->files.count; i--;)
            want_end(&guessed->files.items[i].want);
        guessed_files_free(guessed);
    }
}
