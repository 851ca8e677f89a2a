#include "agent/server/checkup.h"

#include "base/path.h"
#include "base/units.h"

#include <stdlib.h>
#include <sys/statvfs.h>

#define OK RRUN__FINDING__LEVEL__OK
#define WARNING RRUN__FINDING__LEVEL__WARNING
#define FAULT RRUN__FINDING__LEVEL__FAULT
#define LOW_SPACE_BYTES (1ULL << 30)
#define NO_SPACE_BYTES (16ULL << 20)

struct checkup {
    const struct runner *runner;
    struct arena *arena;
    ARRAY(Rrun__Finding *) findings;
};

/* As in an error, the first line says what was found, and further lines say what to do. */
PRINTF(4, 5)
static void report(struct checkup *checkup, const char *check, Rrun__Finding__Level level,
                   const char *format, ...)
{
    va_list args;
    va_start(args, format);
    auto_free char *text = xvformat(format, args);
    va_end(args);
    char *remedy = text;
    Rrun__Finding finding = RRUN__FINDING__INIT;
    finding.check = bytes_copy(checkup->arena, check);
    finding.level = level;
    finding.text = bytes_copy(checkup->arena, strsep(&remedy, "\n"));
    finding.remedy = bytes_copy(checkup->arena, remedy);
    array_push(&checkup->findings, arena_copy(checkup->arena, &finding, sizeof finding));
}

static void check_isolation(struct checkup *checkup)
{
    const struct runner *runner = checkup->runner;
    struct error err;
    if (runner->isolation->fault)
        report(checkup, "namespaces", FAULT, "%s", runner->isolation->fault);
    else
        report(checkup, "namespaces", OK, "each test gets its own, and runs as uid %u",
               runner->isolation->sandbox.uid);
    /* The full sandbox cannot be prepared without its filter. */
    if (runner->isolation->fault &&
        sandbox_prepare(runner->isolation->factory, SANDBOX_NO_NAMESPACES, &err) < 0)
        report(checkup, "seccomp", FAULT, "%s", err.text);
    else
        report(checkup, "seccomp", OK, "the system call filter loads");
}

static void check_landlock(struct checkup *checkup)
{
    const struct isolation *isolation = checkup->runner->isolation;
    struct error err;
    /* Where the full sandbox works, few need this level. */
    Rrun__Finding__Level lack = isolation->fault ? WARNING : OK;
    if (sandbox_prepare(isolation->factory, SANDBOX_LANDLOCK, &err) < 0) {
        report(checkup, "landlock", lack, "--sandbox landlock cannot be had: %s", err.text);
        return;
    }
    report(checkup, "landlock", OK, "--sandbox landlock can be had, with Landlock's version %d",
           isolation->sandbox.landlock_abi);
    for (const char *const *gap = sandbox_landlock_gaps(&isolation->sandbox); *gap; gap++)
        report(checkup, "landlock", lack, "%s", *gap);
}

static void check_extras(struct checkup *checkup)
{
    const struct runner *runner = checkup->runner;
    const char *fuse_fault = runner->isolation->fault
                                 ? "it needs namespaces"
                                 : sandbox_fuse_fault(runner->isolation->factory);
    if (fuse_fault && sandbox_paths_fault())
        report(checkup, "fuse", WARNING,
               "tests see only the files that are sent up front: there is no FUSE, and %s",
               sandbox_paths_fault());
    else if (fuse_fault)
        report(checkup, "fuse", OK,
               "files are fetched by following each test's paths, since there is no FUSE: %.*s",
               (int)strcspn(fuse_fault, "\n"), fuse_fault);
    else
        report(checkup, "fuse", OK, "files are fetched when a test touches them");
    if (sandbox_has_cgroups(runner->isolation->factory))
        report(checkup, "cgroups", OK, "the kernel keeps memory limits");
    else
        report(checkup, "cgroups", WARNING,
               "no cgroup v2 is delegated, so memory limits are kept by sampling\n"
               "run the agent as a systemd service with Delegate=yes, as the package does");
}

static void check_disk(struct checkup *checkup)
{
    const char *path = checkup->runner->state_dir;
    struct statvfs space = { 0 };
    (void)statvfs(path, &space);
    uint64_t free_bytes = space.f_bavail * space.f_frsize;
    Rrun__Finding__Level level = free_bytes < NO_SPACE_BYTES    ? FAULT
                                 : free_bytes < LOW_SPACE_BYTES ? WARNING
                                                                : OK;
    report(checkup, "disk", level, "%s is free in %s%s", units_show_size(free_bytes).text, path,
           level == OK ? "" : "\nfree some, lower the agent's cache-size, or move its --state");
}

static void check_device(struct checkup *checkup, unsigned index)
{
    const struct device *device = &checkup->runner->devices->list.items[index];
    const struct hold *quarantine = holds_find(&checkup->runner->policy->outages.holds,
                                               RRUN__OUTAGE__KIND__QUARANTINED, (int)index);
    const char *version = installed_last(checkup->runner->drivers)->of_device[index];
    auto_free char *check = xformat("device %s", device->id);
    if (device->fault)
        report(checkup, check, FAULT, "%s%s", device->fault,
               checkup->runner->config->is_daemon ? "\nthen restart the agent" : "");
    else if (quarantine)
        report(checkup, check, FAULT,
               "quarantined: %s\nmend it, then run 'rrun resume -H HOST --device %s'",
               quarantine->reason, device->id);
    else
        report(checkup, check, OK, "%s, driver %s; %s", device->model ? device->model : "a GPU",
               version ? version : "unknown",
               device->check ? "it has a check command" : "it has no check command");
}

static void check_devices(struct checkup *checkup)
{
    const struct runner *runner = checkup->runner;
    for (unsigned i = 0; i < runner->devices->list.count; i++)
        check_device(checkup, i);
    const struct cpu_driver *cpu = &installed_last(runner->drivers)->cpu;
    if (cpu->version)
        report(checkup, "devices", OK, "no GPU; the OpenCL CPU driver is %s %s", cpu->name,
               cpu->version);
    else if (!runner->devices->list.count)
        report(checkup, "devices", OK, "no GPU");

    const struct kernel_log *log = &runner->policy->health.kernel_log;
    if (log->fault)
        report(checkup, "kernel log", WARNING,
               "%s, so GPU errors in it go unnoticed\n"
               "give the agent CAP_SYSLOG, or name a FIFO that carries the log with 'kernel-log'",
               log->fault);
    else if (log->fd >= 0)
        report(checkup, "kernel log", OK, "it is watched for GPU errors");
}

static void check_certificate(struct checkup *checkup, const X509 *certificate, const char *whose)
{
    auto_strings struct strings warnings = { 0 };
    certificate_warn_of_expiry(certificate, whose, &warnings);
    if (warnings.count)
        report(checkup, "certificates", WARNING, "%s", warnings.items[0]);
    else
        report(checkup, "certificates", OK, "%s certificate, for %s, is valid until %s", whose,
               certificate_name(certificate).text,
               units_show_date((uint64_t)certificate_expiry(certificate) * 1000).text);
}

/* Renaming a renewed file over a masked one unmasks it for the tests that are running. */
static void check_key_place(struct checkup *checkup)
{
    const struct sandbox_config *sandbox = &checkup->runner->isolation->sandbox;
    auto_free char *path = realpath(checkup->runner->config->identity, NULL),
                   *folder = path_parent(path ? path : "/");
    if (path_below_any(folder, strings_list(&sandbox->system_paths)) &&
        !path_below_any(folder, strings_list(&sandbox->hidden_paths)))
        report(checkup, "key", WARNING,
               "the runner's identity lies in %s, which tests see\n"
               "move it to /etc/rrun, or running tests could read it when it is renewed",
               folder);
}

void checkup_run(const struct runner *runner, const struct peer *peer, Rrun__LabReply *reply,
                 struct arena *arena)
{
    struct checkup checkup = { runner, arena };
    check_isolation(&checkup);
    check_landlock(&checkup);
    check_extras(&checkup);
    check_disk(&checkup);
    check_devices(&checkup);
    if (runner->trust) {
        check_certificate(&checkup, tls_own_certificate(trust_tls(runner->trust)), "the runner's");
        check_key_place(&checkup);
    }
    if (peer->certificate)
        check_certificate(&checkup, peer->certificate, "your");
    reply->n_findings = checkup.findings.count;
    reply->findings =
        arena_copy(arena, checkup.findings.items, reply->n_findings * sizeof(Rrun__Finding *));
    free(checkup.findings.items);
}
