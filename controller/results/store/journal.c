#include "controller/results/store/journal.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/fd.h"
#include "base/files.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

enum {
    LOG_NAME_MAX_BYTES = 100,
    BLOCK_BYTES = 64 * 1024
};

static char *new_run_id(void)
{
    char date[32];
    struct tm parts;
    time_t now = time(NULL);
    (void)strftime(date, sizeof date, "%Y%m%d-%H%M%S", gmtime_r(&now, &parts));
    return xformat("%s-%s", date, random_hex(6).text);
}

static int open_below(struct journal *journal, const char *state_folder)
{
    auto_free char *runs = xformat("%s/runs", state_folder);
    auto_free char *folder = xformat("%s/%s", runs, journal->run.id);
    if (folder_make(AT_FDCWD, state_folder, 0700) < 0 || folder_make(AT_FDCWD, runs, 0777) < 0)
        return -1;
    bool made_run = mkdir(folder, 0777) == 0;
    if (!made_run && errno != EEXIST)
        return -1;
    auto_close int folder_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder_fd < 0)
        return -1;
    (void)flock(folder_fd, LOCK_SH | LOCK_NB); /* so that no other call removes the run */
    if (folder_make(folder_fd, "logs", 0777) < 0 || folder_make(folder_fd, "journal", 0777) < 0)
        return -1;

    auto_free char *absolute = realpath(folder, NULL);
    if (!absolute)
        return -1;
    auto_free char *path = xformat("%s/journal/%.3f-%s.jsonl", absolute,
                                   (double)clock_wall_ms() / 1e3, random_hex(8).text);
    journal->fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (journal->fd < 0)
        return -1;
    journal->lock_fd = fd_take(&folder_fd);
    journal->made_run = made_run;
    journal->state_folder = xstrdup(state_folder);
    journal->run.folder = xstrdup(absolute);
    strings_add(&journal->run.journals, path);
    return 0;
}

/* Goes on in memory, after the lines that the disk has taken in whole writes. */
static void move_to_memory(struct journal *journal)
{
    if (journal->fd >= 0 && ftruncate(journal->fd, (off_t)journal->size_bytes) < 0)
        strings_clear(&journal->run.journals);
    fd_close(&journal->fd);
    journal->fd = fd_from_memory("journal", "", 0);
    journal->run.rest = xformat("/proc/self/fd/%d", journal->fd);
}

int journal_open(struct journal *journal, const char *state_folder, const char *name,
                 struct error *err)
{
    *journal = (struct journal){ .fd = -1, .lock_fd = -1 };
    journal->run.id = name ? runs_id_of(name) : new_run_id();
    if (name)
        (void)snprintf(journal->log_tag, sizeof journal->log_tag, "%s-", random_hex(8).text);
    if (state_folder && open_below(journal, state_folder) == 0)
        return 0;

    if (state_folder)
        error_format(err, errno, "cannot store this run in %s", state_folder);
    else
        error_format(err, 0, "there is no home folder to store this run in");
    const char *temporary = getenv("TMPDIR");
    auto_free char *spare = folder_private(temporary && *temporary ? temporary : "/tmp", "rrun");
    if (spare && open_below(journal, spare) == 0)
        return error_hint(err, "it goes to %s; --home DIR names a better place", spare);
    move_to_memory(journal);
    return error_hint(err, "the tests' output is not kept; --home DIR names another place");
}

int journal_flush(struct journal *journal, struct error *err)
{
    struct buffer *lines = &journal->unwritten;
    int result = fd_write_all(journal->fd, lines->data, lines->size);
    if (result < 0)
        error_format(err, errno, "cannot store the rest of this run in %s",
                     journal->run.rest ? "memory" : journal->run.journals.items[0]);
    if (result < 0 && !journal->run.rest) {
        move_to_memory(journal);
        (void)fd_write_all(journal->fd, lines->data, lines->size);
    }
    journal->size_bytes += lines->size;
    buffer_consume(lines, lines->size);
    return result;
}

int journal_add(struct journal *journal, const char *json, bool may_wait, struct error *err)
{
    buffer_add_text(&journal->unwritten, json);
    buffer_add_text(&journal->unwritten, "\n");
    return may_wait && journal->unwritten.size < BLOCK_BYTES ? 0 : journal_flush(journal, err);
}

char *journal_log_stem(struct journal *journal, const char *test)
{
    if (!journal->run.folder)
        return NULL;
    /* The end of a long name says most. */
    size_t size = strlen(test);
    auto_free char *name = xstrdup(test + size - SMALLER(size, (size_t)LOG_NAME_MAX_BYTES));
    for (char *c = name; *c; c++)
        if (!isalnum((uint8_t)*c) && !strchr(".-", *c))
            *c = '_';
    const char *start = name + strspn(name, "._-");
    return xformat("%s/logs/%s.%s%" PRIu64, journal->run.folder, *start ? start : "test",
                   journal->log_tag, ++journal->log_count);
}

void journal_remove(struct journal *journal)
{
    array_each(path, &journal->run.journals)
        (void)unlink(*path);
    if (flock(journal->lock_fd, LOCK_EX | LOCK_NB) == 0 &&
        unlinkat(journal->lock_fd, "journal", AT_REMOVEDIR) == 0)
        (void)folder_remove(AT_FDCWD, journal->run.folder);
}

void journal_close(struct journal *journal)
{
    fd_close(&journal->fd);
    fd_close(&journal->lock_fd);
    run_clear(&journal->run);
    buffer_clear(&journal->unwritten);
    free(journal->state_folder);
}
