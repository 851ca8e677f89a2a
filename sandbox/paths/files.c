#include "sandbox/paths/files.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "sandbox/view/template.h"

#include <fcntl.h>
#include <unistd.h>

static int fetch_name(struct lower *lower, const char *path)
{
    struct lower_entry *entry;
    int error;
    while ((error = lower_find(lower, path, SANDBOX_WANT_NAME, &entry)) == EINPROGRESS)
        lower_take_answers(lower);
    return error == EIO ? -1 : 0;
}

/* An overlay looks for a name in its layers only once. So those on the way to whatever the init
 * mounts or opens by itself must be there beforehand. */
static int fetch_ways(struct lower *lower, const struct sandbox_config *config,
                      const struct sandbox_spec *spec)
{
    auto_strings struct strings paths = { 0 };
    strings_split(&paths, "/var/tmp " SANDBOX_HOME, " ");
    array_each(path, &config->system_paths)
        strings_add(&paths, *path);
    const struct strings *lists[] = { &paths,       &spec->grafts, &spec->beneath,
                                      &spec->files, &spec->covers, &spec->watched };
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        array_each(path, lists[i])
            if (path_is_clean(*path) && fetch_name(lower, *path) < 0)
                return -1;
    return 0;
}

int test_files_open(struct test_files *files, const struct sandbox_config *config,
                    const struct sandbox_spec *spec, struct error *err)
{
    bool has_mounts = spec->level == SANDBOX_FULL;
    auto_free char *trees = path_join(has_mounts ? TEMPLATE_WORK : config->work_dir, "trees");
    *files = (struct test_files){ config, spec, has_mounts, lower_open(spec, trees, err) };
    if (!files->lower)
        return -1;
    return has_mounts && fetch_ways(files->lower, config, spec) < 0
               ? error_set(err, 0, "the agent did not supply the test's files")
               : 0;
}

static char *real_path_of(int fd)
{
    auto_free char *link = xformat("/proc/self/fd/%d", fd);
    return fd < 0 ? NULL : file_read_link(AT_FDCWD, link);
}

/* Real paths reach a test in /proc/self/maps and from getsockname(), and must lead back. */
int test_files_enter(struct test_files *files, int scratch_fd, struct error *err)
{
    int fd = file_open_beneath(scratch_fd, files->has_mounts ? "upper" : "root",
                               O_PATH | O_DIRECTORY, 0);
    if (fd < 0 || (!files->has_mounts && !(files->scratch = real_path_of(scratch_fd))))
        return error_set(err, errno, "cannot open the scratch space");
    files->upper = (struct upper){ files->lower, &files->spec->beneath, scratch_fd, fd, -1 };
    files->walker = walker_new(files->lower, fd, files->config, files->spec);
    if (files->has_mounts)
        return 0;
    auto_free char *root = path_join(files->scratch, "root"),
                   *aside = path_join(files->scratch, UPPER_ASIDE);
    walker_add_alias(files->walker, root, "/");
    walker_add_alias(files->walker, aside, "/");
    for (unsigned layer = 0; layer < LOWER_LAYERS; layer++)
        if ((files->layers[layer] = real_path_of(lower_layer_fd(files->lower, layer))))
            walker_add_alias(files->walker, files->layers[layer], "/");
    return 0;
}

int test_files_open_place(const struct test_files *files, const struct place *place, int flags,
                          mode_t mode)
{
    if (place->where == IN_RUNNER)
        return open(place->path, flags | O_CLOEXEC | (place->is_through_proc ? 0 : O_NOFOLLOW));
    if (place->where == IN_LOWER)
        return lower_open_entry(files->lower, place->entry, flags);
    return file_open_beneath(files->upper.fd, path_from_root(place->path), flags, mode);
}

char *test_files_real_path(const struct test_files *files, const struct place *place)
{
    return place->where == IN_RUNNER
               ? xformat("%s%s", place->path, place->suffix)
               : xformat("%s/root%s%s", files->scratch, place->path, place->suffix);
}

char *test_files_short_path(struct test_files *files, const struct place *place)
{
    auto_free char *folder = path_parent(place->path), *target = xformat("root%s", folder),
                   *link = xformat("%s/%u", files->scratch, files->alias_count++);
    if (place->where == IN_RUNNER || symlink(target, link) < 0)
        return test_files_real_path(files, place);
    walker_add_alias(files->walker, link, folder);
    return path_join(link, path_name(place->path));
}
