#include "controller/suite/checks.h"

#include "base/path.h"
#include "controller/sources/frameworks/table.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    CONFLICTS_SHOWN = 20
};

int check_rules_writable(const char *path, const struct strings *rule_files, struct error *err)
{
    auto_free char *real = realpath(path, NULL);
    array_each(read, rule_files) {
        auto_free char *other = realpath(*read, NULL);
        if (string_is(real, other))
            return error_set(err, 0,
                             "--write-expect would replace %s, and lose its comments and its other "
                             "rules\nwrite to another file, and merge the two",
                             *read);
    }
    auto_free char *folder = strchr(path, '/') ? path_parent(path) : xstrdup(".");
    if (access(folder, W_OK) < 0)
        return error_set(err, errno, "--write-expect: cannot write %s", path);
    return 0;
}

int check_pins(const struct request_settings *requests, const struct tests *tests,
               const struct matrix *matrix, bool is_error, struct results *results,
               struct error *err)
{
    size_t conflicts = 0;
    array_each(test, tests) {
        if (!(*test)->selected || !(*test)->argv || (*test)->traits->disabled)
            continue;
        array_each(vary, &matrix->variations) {
            if (request_check_pins(requests, *test, vary, err) == 0)
                continue;
            if (conflicts++ < CONFLICTS_SHOWN || is_error)
                results_say(results, "%s: %.*s", (*test)->name, (int)strcspn(err->text, "\n"),
                            err->text);
            break;
        }
    }
    if (conflicts && is_error)
        return error_set(err, 0,
                         "nothing was run, as %zu of the tests conflict%s with a pin\n"
                         "choose what happens with --on-pin-conflict skip, pin or test",
                         conflicts, conflicts == 1 ? "s" : "");
    return 0;
}

void check_framework_variables(const struct request_settings *requests, const struct tests *tests,
                               const struct strings *vary, struct results *results)
{
    list_each(framework, frameworks) {
        bool is_used = false;
        array_each(test, tests)
            is_used |= (*test)->framework == *framework;
        for (const char *const *pair = (*framework)->stand_ins; is_used && pair && *pair; pair += 2)
            if (request_variable(requests, vary, pair[0]))
                results_notice(results, "source", "%s %s do not get %s; use %s instead",
                               (*framework)->name, (*framework)->prefix ? "tests" : "binaries",
                               pair[0], pair[1]);
    }
}

int check_devices(const struct strings *wanted, const struct dispatch *dispatch, struct error *err)
{
    auto_strings struct strings known = { 0 };
    for (size_t i = 0; wanted->count && i < dispatch_host_count(dispatch); i++) {
        struct host_view host = dispatch_host(dispatch, i);
        if (!host.site_count)
            return 0;
        for (size_t j = 0; j < host.sites->hello->n_devices; j++)
            strings_add(&known, text_of(host.sites->hello->devices[j]->id));
    }
    array_each(id, wanted)
        if (!strings_contain(&known, *id))
            return error_set(err, 0, "no host has the device %s\n'rrun hosts' lists the devices",
                             *id);
    return 0;
}

int check_room(size_t total, size_t count, unsigned repeats, struct error *err)
{
    if (total > CATALOG_MAX_TESTS || count > (CATALOG_MAX_TESTS - total) / repeats)
        return error_set(
            err, 0,
            "cases, cells and repeats make more than %d tests\nsplit them over several runs",
            CATALOG_MAX_TESTS);
    return 0;
}

int check_required_values(const struct strings *require, const struct strings *vary,
                          struct error *err)
{
    array_each(setting, vary) {
        auto_free char *name = xformat("%.*s=", (int)strcspn(*setting, "="), *setting);
        array_each(expression, require)
            for (const char *at = *expression; (at = strstr(at, name)); at++)
                if (at == *expression || strchr(" \t!(&|'\"", at[-1]))
                    return error_set(err, 0,
                                     "--require '%s' names a variable of --vary\n"
                                     "NAME=VALUE holds only where --vary gives exactly that value",
                                     *expression);
    }
    return 0;
}
