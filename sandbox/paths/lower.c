#include "sandbox/paths/lower.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "base/path_set.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

struct frame_folder {
    const char *path;
    mode_t mode;
};

struct open_question {
    struct lower_entry *entry; /* NULL if the slot is free */
    enum sandbox_want want;
};

struct lower {
    int layer_fds[LOWER_LAYERS], questions_fd;
    struct open_question questions[SANDBOX_QUESTIONS_MAX]; /* by their ids */
    ARRAY(struct frame_folder) frame;
    struct lower_entry *by_path;
    struct lower_entry nothing; /* stands for all names in folders that no layer has */
    struct arena arena;
};

static struct lower_entry *get_entry(struct lower *lower, const char *path)
{
    struct lower_entry *entry;
    HASH_FIND_STR(lower->by_path, path, entry);
    if (entry)
        return entry;
    entry = arena_new(&lower->arena, struct lower_entry, 1);
    entry->path = arena_strdup(&lower->arena, path);
    HASH_ADD_KEYPTR(hh, lower->by_path, entry->path, strlen(path), entry);
    return entry;
}

struct lower *lower_open(const struct sandbox_spec *spec, const char *trees, struct error *err)
{
    const char *names[LOWER_LAYERS] = { [LOWER_TREE] = spec->tree,
                                        [LOWER_BASE] = spec->base,
                                        [LOWER_FETCHED] = spec->fetched,
                                        [LOWER_HOME] = spec->home };
    struct lower *lower = xalloc(sizeof *lower);
    lower->questions_fd = spec->questions_fd;
    struct lower_entry *root = get_entry(lower, "/");
    root->is_known = root->is_placed = true;
    root->mode = S_IFDIR | 0755;
    for (unsigned layer = 0; layer < LOWER_LAYERS; layer++) {
        auto_free char *path = path_join(trees, names[layer]);
        lower->layer_fds[layer] = *names[layer] ? folder_open(AT_FDCWD, path) : -1;
        root->merged |= *names[layer] ? 1U << layer : 0;
        if (*names[layer] && lower->layer_fds[layer] < 0) {
            error_format(err, errno, "cannot open the test's files in %s", path);
            return NULL;
        }
    }
    return lower;
}

static mode_t frame_mode(const struct lower *lower, const char *path)
{
    array_each(folder, &lower->frame)
        if (string_is(folder->path, path))
            return S_IFDIR | folder->mode;
    return 0;
}

void lower_add_frame(struct lower *lower, const char *path, mode_t mode)
{
    if (!path[1] || frame_mode(lower, path))
        return;
    array_push(&lower->frame, (struct frame_folder){ arena_strdup(&lower->arena, path), mode });
    auto_free char *parent = path_parent(path);
    lower_add_frame(lower, parent, 0755);
}

int lower_layer_fd(const struct lower *lower, enum lower_layer layer)
{
    return lower->layer_fds[layer];
}

static bool has_answer(const struct lower_entry *entry, enum sandbox_want want)
{
    return entry->answered >> want & 1;
}

/* With too many questions open, the caller comes again after the next answer. */
static int ask(struct lower *lower, struct lower_entry *entry, enum sandbox_want want)
{
    if (has_answer(entry, want))
        return entry->errors[want];
    if (lower->questions_fd < 0)
        return EIO;
    struct sandbox_question question = { .want = want };
    while (question.id < SANDBOX_QUESTIONS_MAX && lower->questions[question.id].entry)
        question.id++;
    if ((entry->asked >> want & 1) || question.id == SANDBOX_QUESTIONS_MAX)
        return EINPROGRESS;
    size_t length = (size_t)snprintf(question.path, sizeof question.path, "%s", entry->path);
    if (send(lower->questions_fd, &question, offsetof(struct sandbox_question, path) + length,
             MSG_NOSIGNAL) < 0)
        return EIO;
    entry->asked |= 1U << want;
    lower->questions[question.id] = (struct open_question){ entry, want };
    return EINPROGRESS;
}

int lower_answers_fd(const struct lower *lower)
{
    return lower->questions_fd;
}

static void close_question(struct open_question *question, int error)
{
    if (!question->entry)
        return;
    question->entry->answered |= 1U << question->want;
    question->entry->errors[question->want] = error;
    question->entry = NULL;
}

void lower_take_answers(struct lower *lower)
{
    struct sandbox_answer answer;
    ssize_t got;
    for (int flags = 0; (got = recv(lower->questions_fd, &answer, sizeof answer, flags)) > 0;
         flags = MSG_DONTWAIT)
        close_question(&lower->questions[answer.id % SANDBOX_QUESTIONS_MAX], answer.error);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    /* The agent has stopped serving this test. */
    fd_close(&lower->questions_fd);
    for (size_t id = 0; id < SANDBOX_QUESTIONS_MAX; id++)
        close_question(&lower->questions[id], EIO);
}

/* A file that is asked for whole at once needs no placeholder first. */
static int ask_for_name(struct lower *lower, const struct lower_entry *parent,
                        struct lower_entry *entry, enum sandbox_want want)
{
    if (entry->answered)
        return entry->errors[__builtin_ctz(entry->answered)];
    if (has_answer(parent, SANDBOX_WANT_CHILDREN) && !parent->errors[SANDBOX_WANT_CHILDREN])
        return 0;
    /* The last job that used this folder may have asked already. */
    if (faccessat(lower->layer_fds[LOWER_FETCHED], path_from_root(entry->path), F_OK,
                  AT_SYMLINK_NOFOLLOW) == 0)
        return 0;
    return ask(lower, entry, want);
}

/* As in an overlay, folders merge down to the first layer that has something else there. */
static int look_in_layers(struct lower *lower, const struct lower_entry *parent,
                          struct lower_entry *entry, enum sandbox_want want)
{
    const char *path = path_from_root(entry->path);
    entry->mode = frame_mode(lower, entry->path);
    entry->layer = LOWER_FRAME;
    for (unsigned layer = 0; layer < LOWER_LAYERS; layer++) {
        struct stat info;
        if (!(parent->merged >> layer & 1))
            continue;
        int error = layer == LOWER_FETCHED ? ask_for_name(lower, parent, entry, want) : 0;
        if (error == EINPROGRESS || error == EIO || (error && !entry->mode))
            return error;
        if (fstatat(lower->layer_fds[layer], path, &info, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        if (!entry->mode || (entry->layer == LOWER_FRAME && S_ISDIR(info.st_mode))) {
            entry->mode = info.st_mode;
            entry->layer = layer;
        }
        if (!S_ISDIR(info.st_mode))
            break;
        entry->merged |= 1U << layer;
    }
    if (S_ISLNK(entry->mode)) {
        auto_free char *target = file_read_link(lower->layer_fds[entry->layer], path);
        entry->target = arena_strdup(&lower->arena, target ? target : "");
    } else if (!S_ISREG(entry->mode) && !S_ISDIR(entry->mode)) {
        entry->mode = 0;
    }
    entry->is_known = true;
    entry->is_placed = parent->is_listed;
    return 0;
}

static int get_to_know(struct lower *lower, const char *path, enum sandbox_want want,
                       struct lower_entry **ret)
{
    auto_free char *folder = path_parent(path);
    struct lower_entry *parent;
    int error = lower_find(lower, folder, SANDBOX_WANT_NAME, &parent);
    if (error)
        return error;
    *ret = &lower->nothing;
    if (!parent->merged && !frame_mode(lower, path))
        return 0;
    *ret = get_entry(lower, path);
    return (*ret)->asked != (*ret)->answered ? EINPROGRESS
                                             : look_in_layers(lower, parent, *ret, want);
}

int lower_find(struct lower *lower, const char *path, enum sandbox_want want,
               struct lower_entry **ret)
{
    HASH_FIND_STR(lower->by_path, path, *ret);
    int error = *ret && (*ret)->is_known ? 0 : get_to_know(lower, path, want, ret);
    if (error)
        return error;
    struct lower_entry *entry = *ret;
    /* While the agent works on a file, or in a folder, what is there may be half made. */
    if (entry->asked != entry->answered)
        return EINPROGRESS;
    bool is_placeholder = S_ISREG(entry->mode) && entry->layer == LOWER_FETCHED;
    return is_placeholder && want >= SANDBOX_WANT_DIGEST ? ask(lower, entry, want) : 0;
}

struct lower_entry *lower_recall(const struct lower *lower, const char *path)
{
    struct lower_entry *entry;
    HASH_FIND_STR(lower->by_path, path, entry);
    return entry && entry->is_known && entry->mode ? entry : NULL;
}

struct lister {
    struct lower *lower;
    const struct lower_entry *folder;
    struct strings *paths, *files;
    struct path_set seen;
};

static void list_name(struct lister *lister, const char *name, bool is_file)
{
    if (!path_is_name(name) || path_set_has(&lister->seen, name))
        return;
    path_set_add(&lister->seen, name);
    auto_free char *path = path_join(lister->folder->path, name);
    struct lower_entry *entry;
    HASH_FIND_STR(lister->lower->by_path, path, entry);
    strings_add(is_file && lister->files && !entry ? lister->files : lister->paths, path);
}

static int list_layer(struct lister *lister, int layer_fd)
{
    auto_close int fd = folder_open(layer_fd, path_from_root(lister->folder->path));
    DIR *names = fd < 0 ? NULL : fdopendir(fd);
    if (!names)
        return errno;
    fd_take(&fd);
    for (const struct dirent *name; (errno = 0, name = readdir(names));)
        list_name(lister, name->d_name, name->d_type == DT_REG);
    int error = errno;
    closedir(names);
    return error;
}

int lower_list(struct lower *lower, struct lower_entry *folder, struct strings *paths,
               struct strings *files)
{
    int error = folder->merged >> LOWER_FETCHED & 1 ? ask(lower, folder, SANDBOX_WANT_CHILDREN) : 0;
    if (error || !paths)
        return error;
    struct lister lister = { lower, folder, paths, files };
    array_each(frame, &lower->frame)
        if (path_below(frame->path, folder->path))
            list_name(&lister, path_below(frame->path, folder->path), false);
    for (unsigned layer = 0; layer < LOWER_LAYERS && !error; layer++)
        if (folder->merged >> layer & 1)
            error = list_layer(&lister, lower->layer_fds[layer]);
    path_set_clear(&lister.seen);
    return error;
}

/* It goes on past what has to be waited for, so that many files travel at once. */
int lower_fetch_whole(struct lower *lower, struct lower_entry *folder)
{
    auto_strings struct strings paths = { 0 };
    int result = folder->is_whole ? 0 : lower_list(lower, folder, &paths, NULL);
    array_each(path, &paths) {
        struct lower_entry *child = lower_recall(lower, *path);
        if (child && child->is_removed)
            continue;
        int error = lower_find(lower, *path, SANDBOX_WANT_CONTENT, &child);
        if (!error && S_ISDIR(child->mode))
            error = lower_fetch_whole(lower, child);
        if (error && error != EINPROGRESS)
            return error;
        result = result ? result : error;
    }
    folder->is_whole = !result;
    return result;
}

int lower_open_entry(const struct lower *lower, const struct lower_entry *entry, int flags)
{
    return file_open_beneath(lower->layer_fds[entry->layer], path_from_root(entry->path),
                             flags & ~(O_ACCMODE | O_CREAT | O_TRUNC), 0);
}
