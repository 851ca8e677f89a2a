#include "agent/records/fingerprint.h"

#include "agent/records/libraries.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/loop.h"
#include "base/path.h"
#include "proto/driver_version.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>
#include <unistd.h>

enum {
    RECENT_MS = 1000
};

static const char *const kernel_modules[] = { "nvidia", "i915", "xe", "amdgpu" };

/* Besides those by which a driver is entered. */
static const char *const usual_libraries[] = {
    "libc.so.6",       "libstdc++.so.6",    "libnvidia-opencl.so.1", "libigc.so.1",   "libigc.so.2",
    "libigdgmm.so.12", "libze_loader.so.1", "libOpenCL.so.1",        "libvulkan.so.1"
};

struct collector {
    struct arena *arena;
    ARRAY(Rrun__Fact *) facts;
};

/* What the config says. It never changes, and a reload leaves it to the threads that read it. */
struct configured_facts {
    struct arena arena;
    char *features;
    struct environment environment;
    struct collector devices;
    struct configured_facts *older;
};

struct runner_facts {
    struct configured_facts *_Atomic configured;
    struct installed_drivers *drivers;

    pthread_mutex_t loader_lock;
    struct loader loader; /* kept, so that a failure reads only the libraries that have changed */

    pthread_mutex_t lock; /* for the rest */
    struct libraries libraries;
    char *cpu_model;
    struct buffer recent; /* see facts_pack_recent() */
    uint64_t recent_ms;
    const struct driver_versions *recent_versions;
};

static void add(struct collector *collector, Rrun__Fact__Kind kind, const char *name,
                const char *value, const char *device)
{
    if (!value || !*value)
        return;
    Rrun__Fact *fact = fact_new(collector->arena, kind, name, value);
    fact->device = bytes_copy(collector->arena, device);
    array_push(&collector->facts, fact);
}

/* Reads only the start, since /proc/cpuinfo takes long to make for a large machine. */
static char *read_field(const char *path, const char *key)
{
    char text[2048] = "\n";
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    auto_free char *line_start = xformat("\n%s", key);
    char *line =
        fd >= 0 && read(fd, text + 1, sizeof text - 2) > 0 ? strstr(text, line_start) : NULL;
    if (!line)
        return xstrdup("");
    line += strlen(line_start);
    line += strspn(line, " \t:=\"");
    return xstrndup(line, strcspn(line, "\"\n"));
}

static void add_system(struct collector *collector, struct runner_facts *facts)
{
    const Rrun__Fact__Kind kind = RRUN__FACT__KIND__SYSTEM;
    struct arena *arena = collector->arena;
    struct utsname system = { 0 };
    struct sysinfo totals = { 0 };
    (void)uname(&system);
    (void)sysinfo(&totals);
    auto_free char *os = read_field("/etc/os-release", "PRETTY_NAME");
    pthread_mutex_lock(&facts->lock);
    if (!facts->cpu_model)
        facts->cpu_model = read_field("/proc/cpuinfo", "model name");
    pthread_mutex_unlock(&facts->lock);
    add(collector, kind, "kernel",
        arena_format(arena, "%s %s (%s)", system.release, system.machine, system.version), NULL);
    add(collector, kind, "os", os, NULL);
    add(collector, kind, "cpu", facts->cpu_model, NULL);
    add(collector, kind, "cpus", arena_format(arena, "%d", get_nprocs()), NULL);
    /* Like machines differ by a few pages, which is no difference worth showing. */
    uint64_t memory_gib = ((uint64_t)totals.totalram * totals.mem_unit + (1U << 29)) >> 30;
    add(collector, kind, "memory", arena_format(arena, "%u GiB", (unsigned)memory_gib), NULL);
    add(collector, kind, "rrun-agent", RRUN_VERSION, NULL);
}

static void describe_devices(struct collector *collector, const struct devices *devices)
{
    array_each(device, &devices->list) {
        auto_free char *features = strings_join(&device->features, " ");
        auto_free char *text = xformat("%s [%s]", device->model ? device->model : "", features);
        add(collector, RRUN__FACT__KIND__DEVICE, device->id, string_trim(text), device->id);
    }
}

static void add_devices(struct collector *collector, const struct collector *devices,
                        const struct driver_versions *versions)
{
    const Rrun__Fact__Kind kind = RRUN__FACT__KIND__DRIVER;
    for (size_t i = 0; i < devices->facts.count; i++) {
        const Rrun__Fact *device = devices->facts.items[i];
        array_push(&collector->facts, arena_copy(collector->arena, device, sizeof *device));
        add(collector, kind, text_of(device->name), versions->of_device[i], text_of(device->name));
    }
    if (versions->cpu.version)
        add(collector, kind, FACT_CPU_DRIVER,
            arena_format(collector->arena, "%s, %s", versions->cpu.version, versions->cpu.name),
            NULL);
}

static void add_modules(struct collector *collector)
{
    for (size_t i = 0; i < COUNT_OF(kernel_modules); i++) {
        auto_free char *path = xformat("/sys/module/%s", kernel_modules[i]);
        auto_close int module_fd = folder_open(AT_FDCWD, path);
        auto_free char *version = module_fd < 0 ? NULL : file_read_line(module_fd, "version");
        if (module_fd >= 0)
            add(collector, RRUN__FACT__KIND__DRIVER,
                arena_format(collector->arena, "module %s", kernel_modules[i]),
                version ? version : "the kernel's own", NULL);
    }
}

Rrun__Fact *facts_describe_library(struct runner_facts *facts, const char *path,
                                   struct arena *arena)
{
    pthread_mutex_lock(&facts->lock);
    Rrun__Fact *library = library_describe(&facts->libraries, path, arena);
    pthread_mutex_unlock(&facts->lock);
    return library;
}

Rrun__Fact *facts_find_library(struct runner_facts *facts, struct loader *loader, const char *name,
                               struct arena *arena)
{
    Rrun__Fact *library = name[0] == '/' ? facts_describe_library(facts, name, arena) : NULL;
    if (library)
        return library;
    const char *search_path = environment_get(&facts->configured->environment, "LD_LIBRARY_PATH");
    auto_strings struct strings folders = { 0 };
    strings_split(&folders, search_path ? search_path : "", ":");
    auto_free char *path = loader_search(loader, path_name(name), strings_list(&folders));
    if (!path)
        path = loader_search_system(loader, path_name(name));
    return path ? facts_describe_library(facts, path, arena) : NULL;
}

static void add_libraries(struct collector *collector, struct runner_facts *facts)
{
    auto_strings struct strings names = { 0 };
    opencl_list_drivers(&facts->configured->environment, &names, NULL);
    for (size_t i = 0; i < COUNT_OF(usual_libraries); i++)
        strings_add_new(&names, usual_libraries[i]);
    for (const struct driver_entry *entry = driver_entries; entry->library; entry++)
        if (entry->api != API_OPENCL)
            strings_add_new(&names, entry->library);
    pthread_mutex_lock(&facts->loader_lock);
    array_each(name, &names) {
        const Rrun__Fact *library =
            facts_find_library(facts, &facts->loader, *name, collector->arena);
        if (library)
            add(collector, library->kind, path_name(*name), text_of(library->value), NULL);
    }
    loader_refresh(&facts->loader);
    pthread_mutex_unlock(&facts->loader_lock);
}

static void add_variables(struct collector *collector, const struct environment *environment)
{
    array_each(each, &environment->variables) {
        const Rrun__Variable *variable = *each;
        bool pinned = variable->layer == RRUN__VARIABLE__LAYER__RUNNER_PIN;
        add(collector, RRUN__FACT__KIND__VARIABLE,
            arena_format(collector->arena, "%s%s", text_of(variable->name), pinned ? " (pin)" : ""),
            variable->unset       ? "<unset>"
            : variable->value.len ? text_of(variable->value)
                                  : "''",
            NULL);
    }
}

Rrun__Fingerprint *facts_fingerprint(struct runner_facts *facts, struct arena *arena)
{
    loop_expect_off("taking the runner's fingerprint");
    const struct configured_facts *configured = facts->configured;
    struct collector collector = { arena };
    add_system(&collector, facts);
    add(&collector, RRUN__FACT__KIND__SYSTEM, "features", configured->features, NULL);
    add_devices(&collector, &configured->devices, installed_now(facts->drivers));
    add_modules(&collector);
    add_libraries(&collector, facts);
    add_variables(&collector, &configured->environment);

    Rrun__Fingerprint *fingerprint = arena_new(arena, Rrun__Fingerprint, 1);
    rrun__fingerprint__init(fingerprint);
    fingerprint->n_facts = collector.facts.count;
    fingerprint->facts =
        arena_copy(arena, collector.facts.items, collector.facts.count * sizeof(Rrun__Fact *));
    free(collector.facts.items);
    return fingerprint;
}

void facts_pack_recent(struct runner_facts *facts, struct buffer *out)
{
    const struct driver_versions *versions = installed_last(facts->drivers);
    pthread_mutex_lock(&facts->lock);
    if (facts->recent_versions != versions || clock_ms() - facts->recent_ms >= RECENT_MS) {
        pthread_mutex_unlock(&facts->lock);
        auto_arena struct arena arena = { 0 };
        Rrun__Record record = RRUN__RECORD__INIT;
        record.fingerprint = facts_fingerprint(facts, &arena);
        pthread_mutex_lock(&facts->lock);
        buffer_clear(&facts->recent);
        message_pack(&record.base, &facts->recent);
        facts->recent_ms = clock_ms();
        facts->recent_versions = versions;
    }
    buffer_add(out, facts->recent.data, facts->recent.size);
    pthread_mutex_unlock(&facts->lock);
}

struct runner_facts *facts_new(const struct sandbox_config *sandbox,
                               struct installed_drivers *drivers)
{
    struct runner_facts *facts = xalloc(sizeof *facts);
    pthread_mutex_init(&facts->loader_lock, NULL);
    pthread_mutex_init(&facts->lock, NULL);
    facts->libraries.sandbox = sandbox;
    facts->drivers = drivers;
    return facts;
}

void facts_configure(struct runner_facts *facts, const struct strings *features,
                     const struct environment *environment, const struct devices *devices)
{
    struct configured_facts *fresh = xalloc(sizeof *fresh);
    fresh->features = strings_join(features, " ");
    array_each(each, &environment->variables)
        array_push(&fresh->environment.variables,
                   variable_new(&fresh->arena, text_of((*each)->name),
                                (*each)->unset ? NULL : text_of((*each)->value), (*each)->layer,
                                ""));
    fresh->devices.arena = &fresh->arena;
    describe_devices(&fresh->devices, devices);
    fresh->older = facts->configured;
    facts->configured = fresh;
}

void facts_free(struct runner_facts *facts)
{
    for (struct configured_facts *each = facts->configured, *older; each; each = older) {
        older = each->older;
        free(each->features);
        free(each->devices.facts.items);
        environment_clear(&each->environment);
        arena_clear(&each->arena);
        free(each);
    }
    loader_clear(&facts->loader);
    libraries_clear(&facts->libraries);
    buffer_clear(&facts->recent);
    free(facts->cpu_model);
    free(facts);
}
