/* The facts about this runner that can decide a test's result. */
#include "agent/evidence/internal.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>
#include <unistd.h>

static const char *const kernel_modules[] = { "nvidia", "i915", "xe", "amdgpu" };

static const char *const usual_libraries[] = {
    "libc.so.6",
    "libstdc++.so.6",
    "libcuda.so.1",
    "libnvidia-opencl.so.1",
    "libze_intel_gpu.so.1",
    "libze_loader.so.1",
    "libigc.so.1",
    "libigc.so.2",
    "libigdgmm.so.12",
    "libhsa-runtime64.so.1",
    "libOpenCL.so.1",
    "libvulkan.so.1",
    "libvulkan_intel.so",
    "libvulkan_radeon.so",
    "libvulkan_lvp.so",
};

struct collector {
    struct evidence *evidence;
    struct arena *arena;
    ARRAY(Rrun__Fact *) facts;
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

static void add_system(struct collector *collector)
{
    const Rrun__Fact__Kind kind = RRUN__FACT__KIND__SYSTEM;
    struct evidence *evidence = collector->evidence;
    struct arena *arena = collector->arena;
    struct utsname system = { 0 };
    struct sysinfo totals = { 0 };
    (void)uname(&system);
    (void)sysinfo(&totals);
    auto_free char *os = read_field("/etc/os-release", "PRETTY_NAME");
    if (!evidence->cpu_model)
        evidence->cpu_model = read_field("/proc/cpuinfo", "model name");
    add(collector, kind, "kernel",
        arena_format(arena, "%s %s (%s)", system.release, system.machine, system.version), NULL);
    add(collector, kind, "os", os, NULL);
    add(collector, kind, "cpu", evidence->cpu_model, NULL);
    add(collector, kind, "cpus", arena_format(arena, "%d", get_nprocs()), NULL);
    /* Like machines differ by a few pages, which is no difference worth showing. */
    uint64_t memory_gib = ((uint64_t)totals.totalram * totals.mem_unit + (1U << 29)) >> 30;
    add(collector, kind, "memory", arena_format(arena, "%u GiB", (unsigned)memory_gib), NULL);
    add(collector, kind, "rrun-agent", RRUN_VERSION, NULL);
    auto_free char *features = strings_join(&evidence->agent->config.features, " ");
    add(collector, kind, "features", features, NULL);
}

static void add_drivers(struct collector *collector)
{
    const struct agent *agent = collector->evidence->agent;
    const Rrun__Fact__Kind kind = RRUN__FACT__KIND__DRIVER;
    array_each(device, &agent->devices.list) {
        auto_free char *features = strings_join(&device->features, " ");
        auto_free char *text = xformat("%s [%s]", device->model ? device->model : "", features);
        add(collector, RRUN__FACT__KIND__DEVICE, device->id, string_trim(text), device->id);
        add(collector, kind, device->id, device->driver, device->id);
    }
    if (agent->cpu_driver.version)
        add(collector, kind, "OpenCL CPU",
            arena_format(collector->arena, "%s, %s", agent->cpu_driver.version,
                         agent->cpu_driver.name),
            NULL);
    for (size_t i = 0; i < COUNT_OF(kernel_modules); i++) {
        auto_free char *path = xformat("/sys/module/%s", kernel_modules[i]);
        auto_close int module_fd = folder_open(AT_FDCWD, path);
        auto_free char *version = module_fd < 0 ? NULL : file_read_line(module_fd, "version");
        if (module_fd >= 0)
            add(collector, kind, arena_format(collector->arena, "module %s", kernel_modules[i]),
                version ? version : "the kernel's own", NULL);
    }
}

Rrun__Fact *evidence_find_library(struct evidence *evidence, struct loader *loader,
                                  const char *name, struct arena *arena)
{
    Rrun__Fact *library =
        name[0] == '/' ? library_describe(&evidence->libraries, name, arena) : NULL;
    if (library)
        return library;
    const char *search_path =
        environment_get(&evidence->agent->config.environment, "LD_LIBRARY_PATH");
    auto_strings struct strings folders = { 0 };
    strings_split(&folders, search_path ? search_path : "", ":");
    auto_free char *path = loader_search(loader, path_name(name), strings_list(&folders));
    if (!path)
        path = loader_search_system(loader, path_name(name));
    return path ? library_describe(&evidence->libraries, path, arena) : NULL;
}

static void add_libraries(struct collector *collector)
{
    auto_strings struct strings names = { 0 };
    opencl_list_drivers(&collector->evidence->agent->config.environment, &names);
    for (size_t i = 0; i < COUNT_OF(usual_libraries); i++)
        strings_add_new(&names, usual_libraries[i]);
    struct loader loader = { 0 };
    array_each(name, &names) {
        const Rrun__Fact *library =
            evidence_find_library(collector->evidence, &loader, *name, collector->arena);
        if (library)
            add(collector, library->kind, path_name(*name), text_of(library->value), NULL);
    }
    loader_clear(&loader);
}

static void add_variables(struct collector *collector)
{
    array_each(each, &collector->evidence->agent->config.environment.variables) {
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

Rrun__Fingerprint *evidence_fingerprint(struct evidence *evidence, struct arena *arena)
{
    struct collector collector = { evidence, arena };
    add_system(&collector);
    add_drivers(&collector);
    add_libraries(&collector);
    add_variables(&collector);

    Rrun__Fingerprint *fingerprint = arena_new(arena, Rrun__Fingerprint, 1);
    rrun__fingerprint__init(fingerprint);
    fingerprint->n_facts = collector.facts.count;
    fingerprint->facts =
        arena_copy(arena, collector.facts.items, collector.facts.count * sizeof(Rrun__Fact *));
    free(collector.facts.items);
    return fingerprint;
}
