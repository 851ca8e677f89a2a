#include "sandbox/factory.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "base/process.h"
#include "sandbox/cgroup.h"
#include "sandbox/cleaner.h"
#include "sandbox/confine/rules.h"
#include "sandbox/remedy.h"
#include "sandbox/view/accounts.h"
#include "sandbox/view/template.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    NOBODY = 65534,
    STANDBY_DELAY_MS = 1,
    SPAWNER_READY_MS = 15000
};

static const struct spawner no_spawner = { .socket_fd = -1, .standby_fd = -1, .fuse_fd = -1 };

/* Looks an id up in /proc/self/uid_map or gid_map. Gives the id outside, or -1. */
static int64_t outer_id(const char *map_path, uint64_t id)
{
    auto_free char *map = file_read_line(AT_FDCWD, map_path);
    if (!map)
        return (int64_t)id; /* a kernel without user namespaces */
    for (char *at = map; *at;) {
        uint64_t inside = strtoull(at, &at, 10), outside = strtoull(at, &at, 10),
                 count = strtoull(at, &at, 10);
        if (id >= inside && id - inside < count)
            return (int64_t)(outside + id - inside);
    }
    return -1;
}

static int choose_ids(struct sandbox_config *config, struct error *err)
{
    config->uid = geteuid();
    config->gid = getegid();
    if (config->uid != 0)
        return 0;
    if (outer_id("/proc/self/uid_map", NOBODY) > 0 && outer_id("/proc/self/gid_map", NOBODY) > 0) {
        config->uid = NOBODY;
        config->gid = NOBODY;
    } else if (outer_id("/proc/self/uid_map", 0) == 0) {
        return error_set(err, 0,
                         "tests would run as root, since this user namespace has no other user\n"
                         "map uid and gid %d into it, or start the agent as an ordinary user",
                         NOBODY);
    }
    return 0;
}

int sandbox_choose_user(struct sandbox_config *config, struct error *err)
{
    if (choose_ids(config, err) < 0)
        return -1;
    accounts_name_test_user(config);
    return 0;
}

static void spawner_stop(struct spawner *spawner)
{
    fd_close(&spawner->socket_fd);
    fd_close(&spawner->standby_fd);
    fd_close(&spawner->fuse_fd);
    free(spawner->fuse_fault);
    *spawner = no_spawner;
}

/* Gives a number that changes when one of the paths gets another inode or, if asked, is edited. */
static uint64_t stamp_paths(const char *const *paths, bool sees_edits)
{
    uint64_t stamp = 0;
    for (; *paths; paths++) {
        struct statx info = { 0 };
        (void)statx(AT_FDCWD, *paths, 0, STATX_INO | STATX_BTIME | STATX_MTIME, &info);
        struct statx_timestamp time = sees_edits ? info.stx_mtime : info.stx_btime;
        stamp = stamp * 31 + info.stx_ino + (uint64_t)time.tv_sec + time.tv_nsec;
    }
    return stamp;
}

/* A new program rather than a fork, so that neither it nor any init has the agent's memory. */
static int spawner_start(struct sandbox_factory *factory, enum sandbox_level level,
                         struct error *err)
{
    if (level == SANDBOX_LANDLOCK && rules_check_abi(factory->config->landlock_abi, err) < 0)
        return -1;
    if (level == SANDBOX_LANDLOCK && sandbox_paths_fault())
        return error_set(err, 0, "%s", sandbox_paths_fault());
    int ends[2];
    auto_close int config_fd = config_write(factory->config, level);
    if (config_fd < 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return error_set(err, errno, "cannot start the sandbox's spawner");
    auto_close int socket_fd = ends[0];
    pid_t pid = process_spawn_as("/proc/self/exe",
                                 (const char *[]){ "rrun-agent", SANDBOX_SPAWNER_COMMAND, NULL },
                                 (const char *[]){ NULL }, (int[]){ ends[1], -1, -1 });
    fd_close(&ends[1]);
    if (pid < 0 && errno == ENOENT)
        return error_set(err, 0, "the sandbox's spawner did not start; is /proc mounted?");
    if (pid < 0 || fd_send(socket_fd, "", 1, &config_fd, 1) < 0)
        return error_set(err, errno, "cannot start the sandbox's spawner");

    struct report report;
    auto_close int fuse_fd = -1;
    if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){ socket_fd, POLLIN, 0 }, 1, SPAWNER_READY_MS)) <=
            0 ||
        report_receive(socket_fd, &report, &fuse_fd) <= 0)
        return error_set(err, 0, "the sandbox's spawner did not start");
    if (report.kind != REPORT_READY) {
        error_format(err, 0, "%s", report.text);
        err->code = report.value;
        if (level != SANDBOX_FULL)
            return -1;
        error_prepend(err, "the full sandbox cannot be had here");
        return remedy_for_host(err);
    }
    factory->spawners[level] =
        (struct spawner){ .socket_fd = fd_take(&socket_fd),
                          .standby_fd = -1,
                          .scratch_on_disk = report.value,
                          .fuse_fd = fd_take(&fuse_fd),
                          .fuse_fault = *report.text ? xstrdup(report.text) : NULL };
    return 0;
}

/* A mount on a file is lost when another is renamed over it, as when a key is renewed or a user is
 * added. A lost mask takes a new spawner. Covers are renewed in the old one, since its end costs
 * running tests their files on demand. */
int sandbox_prepare(struct sandbox_factory *factory, enum sandbox_level level, struct error *err)
{
    struct spawner *spawner = &factory->spawners[level];
    uint64_t hidden_stamp = spawner->hidden_stamp, covered_stamp = spawner->covered_stamp;
    /* Each job comes here twice in a row, and one look in a millisecond is as good as many. */
    if (level == SANDBOX_FULL && spawner->stamped_ms != clock_ms()) {
        spawner->stamped_ms = clock_ms();
        hidden_stamp = stamp_paths(strings_list(&factory->config->hidden_paths), false);
        covered_stamp = stamp_paths((const char *[]){ TEMPLATE_COVERED_FILES, NULL }, true);
    }
    /* A spawner says nothing once it is ready, so any event is its death. */
    if (poll(&(struct pollfd){ spawner->socket_fd, POLLIN, 0 }, 1, 0) > 0 ||
        hidden_stamp != spawner->hidden_stamp)
        spawner_stop(spawner);
    if (spawner->socket_fd >= 0 && covered_stamp != spawner->covered_stamp) {
        fd_close(&spawner->standby_fd);
        (void)fd_send(spawner->socket_fd, "", 1, NULL, 0);
    }
    if (spawner->socket_fd < 0 && spawner_start(factory, level, err) < 0)
        return -1;
    spawner->hidden_stamp = hidden_stamp;
    spawner->covered_stamp = covered_stamp;
    return 0;
}

static int ask_for_init(const struct spawner *spawner, int cgroup_fd)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    auto_close int channel_fd = ends[0], init_fd = ends[1];
    if (fd_set_nonblocking(channel_fd) < 0 ||
        fd_send(spawner->socket_fd, "", 1, (int[SPAWN_FDS]){ init_fd, cgroup_fd }, SPAWN_FDS) < 0)
        return -1;
    return fd_take(&channel_fd);
}

int spawner_take_init(struct spawner *spawner, int cgroup_fd)
{
    /* It may have been killed while it waited, or its cloning may have failed. */
    if (poll(&(struct pollfd){ spawner->standby_fd, 0, 0 }, 1, 0) > 0)
        fd_close(&spawner->standby_fd);
    return spawner->standby_fd >= 0 && cgroup_fd < 0 ? fd_take(&spawner->standby_fd)
                                                     : ask_for_init(spawner, cgroup_fd);
}

static void ask_for_standby(void *context)
{
    struct spawner *spawner = &((struct sandbox_factory *)context)->spawners[SANDBOX_FULL];
    if (spawner->socket_fd >= 0 && spawner->standby_fd < 0)
        spawner->standby_fd = ask_for_init(spawner, -1);
}

void factory_stand_by(struct sandbox_factory *factory)
{
    /* Cloning an init would take a core from a short test that somebody is waiting for. Where
     * there are several tests, the next is sure to need it soon. */
    if (factory->sandbox_count > 1)
        ask_for_standby(factory);
    else
        watch_after(&factory->standby_timer, STANDBY_DELAY_MS);
}

const char *sandbox_fuse_fault(struct sandbox_factory *factory)
{
    const struct spawner *spawner = &factory->spawners[SANDBOX_FULL];
    return spawner->socket_fd < 0 ? "files on demand need the full sandbox" : spawner->fuse_fault;
}

int sandbox_take_fuse_fd(struct sandbox_factory *factory, struct error *why)
{
    struct spawner *spawner = &factory->spawners[SANDBOX_FULL];
    if (sandbox_prepare(factory, SANDBOX_FULL, why) < 0)
        return -1;
    if (spawner->fuse_fault)
        return error_set(why, 0, "%s", spawner->fuse_fault);
    if (spawner->fuse_fd < 0)
        return error_set(why, EALREADY, "the FUSE mount is served already");
    return fd_take(&spawner->fuse_fd);
}

static void remove_used_cgroups(struct sandbox_factory *factory)
{
    struct strings busy = { 0 };
    array_each(name, &factory->used_cgroups)
        if (unlinkat(factory->cgroups_fd, *name, AT_REMOVEDIR) < 0 && errno == EBUSY)
            strings_add(&busy, *name);
    strings_clear(&factory->used_cgroups);
    factory->used_cgroups = busy;
}

void factory_remove_cgroup(struct sandbox_factory *factory, const char *name)
{
    strings_add(&factory->used_cgroups, name);
    remove_used_cgroups(factory);
}

bool sandbox_uses_disk(const struct sandbox_factory *factory, enum sandbox_level level)
{
    return level != SANDBOX_FULL || factory->spawners[level].scratch_on_disk;
}

bool sandbox_has_cgroups(struct sandbox_factory *factory)
{
    return factory->cgroups_fd >= 0;
}

static char *name_in_work_folder(const struct sandbox_config *config)
{
    return xformat("%s/scratch/%s", config->work_dir, random_hex(16).text);
}

char *factory_name_stage(const struct sandbox_factory *factory)
{
    const struct sandbox_config *config = factory->config;
    return config->upper_dir ? path_join(config->upper_dir, random_hex(16).text)
                             : name_in_work_folder(config);
}

char *sandbox_scratch_new(struct sandbox_factory *factory)
{
    /* At the weaker levels no mount can bring the scratch folder within the test's reach. Root's
     * state folder is closed to the tests' user, so a root agent uses /var/tmp. */
    if (factory->config->uid != geteuid())
        return xformat("/var/tmp/rrun-%s", random_hex(16).text);
    return name_in_work_folder(factory->config);
}

struct sandbox_factory *sandbox_factory_new(struct sandbox_config *config)
{
    config->landlock_abi = rules_find_abi();
    struct sandbox_factory *factory = xalloc(sizeof *factory);
    factory->config = config;
    factory->cgroups_fd = cgroup_claim();
    factory->cleaner = cleaner_new();
    watch_init_timer(&factory->standby_timer, ask_for_standby, factory);
    for (int level = 0; level < SANDBOX_LEVELS; level++)
        factory->spawners[level] = no_spawner;
    return factory;
}

void sandbox_factory_free(struct sandbox_factory *factory)
{
    if (!factory)
        return;
    for (int level = 0; level < SANDBOX_LEVELS; level++)
        spawner_stop(&factory->spawners[level]);
    watch_clear(&factory->standby_timer);
    cleaner_free(factory->cleaner);
    remove_used_cgroups(factory);
    strings_clear(&factory->used_cgroups);
    fd_close(&factory->cgroups_fd);
    free(factory);
}
