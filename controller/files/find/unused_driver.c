#include "controller/files/find/unused_driver.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/files.h"
#include "base/loader.h"
#include "base/loop_guard.h"
#include "base/path.h"
#include "controller/files/find/places.h"
#include "proto/driver_version.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#define AGREEMENT_NAME "same-driver-1"
#define OPENCL_VENDORS "/etc/OpenCL/vendors"

enum {
    AGREEMENT_MS = 60 * 1000
};

struct runner_driver_check {
    const struct workspace *workspace;
    struct digest_hex name;
    struct arena arena; /* for the next two */
    const char *host;
    const Rrun__Hello *hello;
    struct loader loader;
    struct strings folders; /* those of LD_LIBRARY_PATH that hold installed software */
};

/* `vendor` is NULL for a driver of the CPU. A GPU that names no vendor may be anyone's. */
static bool may_use(const Rrun__Hello *hello, const char *vendor)
{
    for (size_t i = 0; vendor && i < hello->n_devices; i++) {
        auto_strings struct strings features = { 0 };
        message_get_list(hello->devices[i], features, &features);
        const char *its = vendor_of_features(strings_list(&features));
        if (!its || string_is(its, vendor))
            return true;
    }
    return !hello->n_devices;
}

static bool is_same_library(const char *a, const char *b)
{
    size_t size = strcspn(a, ".");
    return size == strcspn(b, ".") && strncmp(a, b, size) == 0;
}

/* "libigc.so.2.10.8, build 5be1c07a93d2f648", or NULL if it has none of that name. With several,
 * one that is `build` comes first. */
static const char *find_runners(const Rrun__Hello *hello, const char *name, const char *build)
{
    const char *found = NULL;
    for (size_t i = 0; hello->fingerprint && i < hello->fingerprint->n_facts; i++) {
        const Rrun__Fact *fact = hello->fingerprint->facts[i];
        if (fact->kind == RRUN__FACT__KIND__LIBRARY && is_same_library(text_of(fact->name), name) &&
            (!found || string_ends_with(text_of(fact->value), build)))
            found = text_of(fact->value);
    }
    return found;
}

static bool is_same_build(const char *runners, const char *file_name, const char *build)
{
    /* The runner leaves out a file's name if that is the library's own. */
    const char *rest = string_after(runners, file_name);
    bool has_same_name = !string_after(runners, "lib") || (rest && *rest == ',');
    return has_same_name && string_ends_with(runners, build);
}

/* Where the runner's files are not known, the version in its config may tell. */
static bool has_version(const Rrun__Hello *hello, const char *file_name)
{
    const char *suffix = strstr(file_name, ".so.");
    for (size_t i = 0; suffix && i < hello->n_devices; i++)
        if (string_is(text_of(hello->devices[i]->driver), suffix + strlen(".so.")))
            return true;
    return false;
}

/* Whether it matters that the runner has no library of that name. Most desktops have Vulkan drivers
 * for every vendor, and a runner with no driver at all is not there to test one. */
static bool is_wanted(const Rrun__Hello *hello, const struct driver_entry *entry)
{
    return entry && entry->api != API_VULKAN &&
           (entry->vendor ? hello->n_devices > 0 : hello->driver.len > 0);
}

/* Gives whether it has warned. */
static bool compare(const struct runner_driver_check *check, const char *path)
{
    auto_free char *real = path ? realpath(path, NULL) : NULL;
    if (!real)
        return false;
    auto_free char *id = library_build(real);
    const char *name = path_name(real), *build = id ? id : "",
               *runners = find_runners(check->hello, name, build);
    if (runners ? is_same_build(runners, name, build) : has_version(check->hello, name))
        return false;
    workspace_say_once(check->workspace,
                       "warning: this machine's driver %s is not used: %s has %s\n"
                       "pass --driver PATH or --image caller to test it, or --driver runner to "
                       "silence this",
                       real, check->host, runners ? runners : "another, or none");
    return true;
}

static char *find_installed(struct runner_driver_check *check, const char *name)
{
    if (name[0] == '/')
        return xstrdup(name);
    char *path = loader_search(&check->loader, name, strings_list(&check->folders));
    return path ? path : loader_search_system(&check->loader, name);
}

static bool check_by_name(struct runner_driver_check *check, const char *name, const char *vendor)
{
    const Rrun__Hello *hello = check->hello;
    if (!may_use(hello, vendor) || !(is_wanted(hello, library_entry(path_name(name))) ||
                                     find_runners(hello, path_name(name), "")))
        return false;
    auto_free char *path = find_installed(check, name);
    return compare(check, path);
}

static bool check_opencl(struct runner_driver_check *check)
{
    auto_strings struct strings names = { 0 };
    /* What a variable names is sent, or warned of with the test's other files. */
    if (!getenv("OCL_ICD_VENDORS"))
        (void)folder_list(AT_FDCWD, OPENCL_VENDORS, &names);
    array_each(name, &names) {
        auto_free char *path = path_join(OPENCL_VENDORS, *name),
                       *library = file_read_line(AT_FDCWD, path);
        const struct driver_entry *entry = library ? library_entry(path_name(library)) : NULL;
        if (entry && check_by_name(check, library, entry->vendor))
            return true;
    }
    return false;
}

static bool check_all(struct runner_driver_check *check)
{
    for (const struct driver_entry *entry = driver_entries; entry->library; entry++)
        if (entry->api != API_OPENCL && library_goes_with_driver(entry->library) &&
            check_by_name(check, entry->library, entry->vendor))
            return true;
    if (check_opencl(check))
        return true;
    for (const struct driver_family *family = driver_families; family->name; family++)
        for (const char *const *name = family->markers; *name && family->compiler; name++)
            if (string_after(*name, family->compiler) && check_by_name(check, *name, family->name))
                return true;
    return false;
}

/* Changes with the runner, with each installation here, and every minute for a file that is
 * replaced by hand. */
static struct digest_hex name_comparison(const struct installed_here *here,
                                         const Rrun__Hello *hello)
{
    auto_buffer struct buffer facts = { 0 };
    buffer_format(&facts, "%llu %d %s", (unsigned long long)(clock_wall_ms() / AGREEMENT_MS),
                  getenv("OCL_ICD_VENDORS") != NULL, text_of(hello->driver));
    buffer_add(&facts, here->changed_ns, sizeof here->changed_ns);
    for (size_t i = 0; i < hello->n_devices; i++)
        message_pack(&hello->devices[i]->base, &facts);
    if (hello->fingerprint)
        message_pack(&hello->fingerprint->base, &facts);
    struct digest digest = digest_of(facts.data, facts.size);
    return digest_to_hex(&digest);
}

static bool is_compared(const struct file_settings *settings)
{
    return !settings->has_chosen_driver && !settings->has_image && !settings->quiet;
}

static char *read_agreement(const struct workspace *workspace)
{
    auto_free char *path = path_join(workspace->settings.cache_dir, AGREEMENT_NAME);
    return file_read_line(AT_FDCWD, path);
}

struct installed_here unused_driver_prepare(const struct workspace *workspace)
{
    static const char *const places[] = { "/etc/ld.so.cache", OPENCL_VENDORS };
    struct installed_here here = { 0 };
    if (!is_compared(&workspace->settings))
        return here;
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        struct stat info = { 0 };
        (void)stat(places[i], &info);
        here.changed_ns[i] = file_time_ns(info.st_ctim);
    }
    auto_free char *last = read_agreement(workspace);
    snprintf(here.agreed.text, sizeof here.agreed.text, "%s", last ? last : "");
    return here;
}

/* A check reads a dozen libraries on a desktop, which is too much for each of a launcher's calls.
 * So the last one that found nothing is remembered. */
static void check_unless_agreed(struct runner_driver_check *check)
{
    auto_free char *path = path_join(check->workspace->settings.cache_dir, AGREEMENT_NAME),
                   *last = read_agreement(check->workspace);
    if (!string_is(last, check->name.text) && !check_all(check))
        (void)file_replace(path, check->name.text, strlen(check->name.text), 0600);
}

static void run_check(void *context)
{
    loop_expect_off("comparing drivers");
    struct runner_driver_check *check = context;
    if (check->folders.count)
        (void)check_all(check);
    else
        check_unless_agreed(check);
    strings_clear(&check->folders);
    loader_clear(&check->loader);
    arena_clear(&check->arena);
    free(check);
}

void unused_driver_warn(const struct workspace *workspace, const struct installed_here *here,
                        const char *host, const Rrun__Hello *hello)
{
    if (!is_compared(&workspace->settings))
        return;
    struct runner_driver_check check = { workspace, name_comparison(here, hello) };
    auto_strings struct strings folders = { 0 };
    const char *search_path = getenv("LD_LIBRARY_PATH");
    strings_split(&folders, search_path ? search_path : "", ":");
    array_each(folder, &folders)
        if (place_is_for_installing(*folder))
            strings_add(&check.folders, *folder);
    if (!check.folders.count && string_is(check.name.text, here->agreed.text))
        return;
    check.host = arena_strdup(&check.arena, host);
    check.hello = message_copy(&hello->base, &check.arena);
    work_submit(workspace->writer, run_check, NULL,
                memcpy(xalloc(sizeof check), &check, sizeof check));
}
