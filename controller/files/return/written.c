#include "controller/files/return/written.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/loop.h"
#include "base/path.h"
#include "controller/files/return/inbound.h"
#include "controller/files/return/scopes.h"
#include "controller/files/return/transaction.h"

struct written {
    struct scope_check check;
    char *folder;
    struct inbound inbound;
    struct mishaps mishaps;
    struct staging *staging; /* NULL once the write-back is given up */
    struct transaction *transaction;
    bool is_collector;
    bool destroys; /* it will replace or delete one of the caller's files, as far as is known */
    /* The file that is arriving. */
    const Rrun__Entry *entry;
    struct staged *staged; /* NULL if its bytes are dropped */
    int file_fd;
};

/* With errno as the cause. The space is given back at once, as the disk may be full. */
static void give_up(struct written *written, const char *what, const char *path)
{
    struct mishaps *mishaps = &written->mishaps;
    if (!written->staging)
        return;
    int cause = errno;
    mishaps_clear(mishaps);
    *mishaps = (struct mishaps){ .failure_count = 1 };
    error_format(&mishaps->error, cause, "%s%s", what, path);
    if (!written->folder)
        error_append(&mishaps->error, "none of your files was changed");
    staging_free(written->staging);
    written->staging = NULL;
    written->staged = NULL;
}

/* A place that takes no file costs only that file. Any other cause, such as a full disk, means that
 * not everything has arrived. */
static void fail_to_store(struct written *written)
{
    const char *path = text_of(written->entry->path);
    if (errno == EACCES || errno == EPERM || errno == EROFS || errno == ENAMETOOLONG)
        mishaps_fail(&written->mishaps, path);
    else
        give_up(written, "cannot bring back ", path);
    written->staged = NULL;
}

static void refuse(struct written *written, const Rrun__Entry *entry, const char *why)
{
    if (entry->kind == RRUN__ENTRY__KIND__FILE || entry->kind == RRUN__ENTRY__KIND__LINK)
        mishaps_refuse(&written->mishaps, text_of(entry->path), entry->mtime_ns, why);
    else if (why)
        mishaps_note(&written->mishaps, text_of(entry->path), "was not brought back", why);
}

static bool is_allowed(struct written *written, const Rrun__Entry *entry)
{
    const char *path = text_of(entry->path);
    enum ruling ruling = scopes_rule(&written->check, entry);
    auto_free char *parent = path_parent(path);
    if (ruling == RULING_TOO_DEEP)
        refuse(written, entry,
               entry->kind == RRUN__ENTRY__KIND__FOLDER ? NULL
                                                        : "it is outside the roots; see --root");
    else if (ruling == RULING_HIDDEN)
        refuse(written, entry,
               fence_hides(&written->check.tree->workspace->fence, parent) ? NULL : "it is hidden");
    else if (ruling == RULING_LEADS_OUT)
        refuse(written, entry, "it is a link that leads out of the workspace");
    else if (ruling == RULING_OUTSIDE && !written->mishaps.failure_count++)
        error_format(&written->mishaps.error, 0,
                     "the runner sent back %s, which is outside the workspace", path);
    return ruling == RULING_ALLOWED;
}

static int end_file(struct written *written)
{
    const Rrun__Entry *entry = written->entry;
    struct stat old;
    bool replaces =
        !written->folder && lstat(text_of(entry->path), &old) == 0 && !S_ISDIR(old.st_mode);
    written->destroys |= replaces;
    if (staging_end_file(written->staged, (entry->mode & 0777) | (written->folder ? 0400 : 0),
                         file_time_from_ns(entry->mtime_ns), replaces ? &old : NULL) < 0)
        return -1;
    transaction_add(written->transaction, entry, written->staged);
    return 0;
}

static int stage(struct written *written, const Rrun__Entry *entry)
{
    auto_free char *parent = path_parent(text_of(entry->path));
    if (entry->kind == RRUN__ENTRY__KIND__FILE) {
        written->staged = staging_begin_file(written->staging, parent, &written->file_fd);
        return !written->staged ? -1 : entry->size ? 0 : end_file(written);
    }
    struct staged *link = NULL;
    if (entry->kind == RRUN__ENTRY__KIND__LINK &&
        !(link =
              staging_add_link(written->staging, parent, text_of(entry->target), entry->mtime_ns)))
        return -1;
    written->destroys |=
        !written->folder && (entry->before || entry->kind == RRUN__ENTRY__KIND__GONE);
    transaction_add(written->transaction, entry, link);
    return 0;
}

static bool is_taken(const struct written *written, const Rrun__Entry *entry)
{
    return !written->is_collector ||
           ((entry->kind == RRUN__ENTRY__KIND__FILE || entry->kind == RRUN__ENTRY__KIND__LINK) &&
            fence_collects(&written->check.tree->workspace->fence, text_of(entry->path)));
}

static void on_entry(void *context, const Rrun__Entry *entry)
{
    struct written *written = context;
    written->entry = entry;
    written->staged = NULL;
    if (written->staging && is_taken(written, entry) && is_allowed(written, entry) &&
        stage(written, entry) < 0)
        fail_to_store(written);
}

static void on_content(void *context, const void *data, size_t size, bool is_last)
{
    struct written *written = context;
    if (written->staged &&
        (fd_write_all(written->file_fd, data, size) < 0 || (is_last && end_file(written) < 0)))
        fail_to_store(written);
}

struct written *written_new(const struct tree *tree, const char *folder)
{
    struct written *written = xalloc(sizeof *written);
    *written = (struct written){ .check = { .tree = tree, .in_place = !folder },
                                 .folder = folder ? xstrdup(folder) : NULL,
                                 .inbound = { on_entry, on_content, written } };
    /* What a killed call leaves in a result folder goes when that does. */
    written->staging = folder ? staging_new(written->folder, NULL)
                              : staging_new("/", tree->workspace->settings.cache_dir);
    written->transaction =
        transaction_new(tree->workspace, written->folder, written->staging, &written->mishaps);
    return written;
}

struct written *written_new_collector(const struct tree *tree)
{
    struct written *written = written_new(tree, NULL);
    written->is_collector = true;
    return written;
}

bool written_add(struct written *written, const void *data, size_t size)
{
    loop_expect_off("writing a test's files");
    if (inbound_add(&written->inbound, data, size))
        return true;
    errno = 0;
    give_up(written, "the runner sent a malformed list of written files", "");
    return false;
}

int written_finish(struct written *written, bool is_whole, struct strings *notes,
                   struct strings *placed, struct error *err)
{
    loop_expect_off("putting a test's files in place");
    errno = 0;
    if (!is_whole || !inbound_is_between_entries(&written->inbound))
        give_up(written, "the files that the test wrote were cut short", "");
    if (written->staging && staging_seal(written->staging, written->destroys) < 0)
        give_up(written, "cannot store the files that the test wrote", "");
    if (written->staging)
        transaction_apply(written->transaction, placed);
    return mishaps_report(&written->mishaps, notes, err);
}

void written_free(struct written *written)
{
    if (!written)
        return;
    transaction_free(written->transaction);
    staging_free(written->staging);
    mishaps_clear(&written->mishaps);
    path_set_clear(&written->check.new_folders);
    inbound_clear(&written->inbound);
    free(written->folder);
    free(written);
}
