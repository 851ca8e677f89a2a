#include "controller/cli/targets.h"

#include "base/files.h"
#include "base/path.h"
#include "controller/cli/hosts.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define LOGINS_FOLDER "logins-1"

static const char *url_of(const struct config_section *section)
{
    return section && section->address && string_after(section->address, "tls://")
               ? section->address
               : NULL;
}

static char *note_path(const struct call *call, const char *url)
{
    return xformat("%s/" LOGINS_FOLDER "/%s", call->state_dir, path_name(url));
}

/* The login that installed the section's runner, or NULL. */
static char *recall(const struct call *call, const struct config_section *section,
                    bool *ret_as_system)
{
    auto_free char *path = url_of(section) ? note_path(call, section->address) : NULL;
    char *note = path ? file_read_line(AT_FDCWD, path) : NULL, *mode = note;
    (void)strsep(&mode, "\n");
    *ret_as_system = string_is(mode, "system");
    return note;
}

int target_remember(const struct call *call, const struct install_target *target, const char *url,
                    struct error *err)
{
    auto_free char *path = note_path(call, url), *folder = path_parent(path),
                   *note = xformat("%s\n%s\n", target->login->name,
                                   target->as_system ? "system" : "user");
    if (folder_make_durably(folder, 0700) < 0 ||
        file_replace_durably(path, note, strlen(note), 0600) < 0)
        return error_set(err, errno, "cannot write %s", path);
    return 0;
}

void target_forget(const struct call *call, const struct install_target *target)
{
    auto_free char *path = note_path(call, target->url);
    (void)unlink(path);
}

static int find_login(const struct call *call, const char *text, struct install_target *target,
                      struct error *err)
{
    /* After a first install, the host's name stands for the runner. */
    if (url_of(config_find(&call->config, "host", text, NULL)))
        target->login = hosts_add_literal(&target->owned, call, text, err);
    else if (string_after(text, "tls://") || string_after(text, "slurm:"))
        return error_set(err, 0, "%s is not an SSH login", text);
    else if (hosts_add(&target->owned, call, text, err) == 0)
        target->login = target->owned.list.items;
    if (target->login && target->login->kind != ADDRESS_SSH)
        return error_set(err, 0, "%s is not an SSH login", text);
    return target->login ? 0 : -1;
}

static const char *name_by_login(const struct call *call, const struct address *login)
{
    array_each(section, &call->config.sections) {
        bool as_system;
        auto_free char *text = recall(call, section, &as_system);
        if (string_is(text, login->name))
            return section->name;
    }
    return login->endpoint.host;
}

static int find_target(const struct call *call, const char *operand, const char *name,
                       struct install_target *target, struct error *err)
{
    bool was_system;
    const struct config_section *named = config_find(&call->config, "host", operand, NULL);
    auto_free char *earlier = recall(call, named, &was_system);
    if (find_login(call, earlier ? earlier : operand, target, err) < 0)
        return -1;
    target->name = xstrdup(name            ? name
                           : url_of(named) ? operand
                                           : name_by_login(call, target->login));
    target->section = config_find(&call->config, "host", target->name, NULL);
    target->url = url_of(target->section);
    target->installer = recall(call, target->section, &was_system);
    target->as_system |= was_system && string_is(target->installer, target->login->name);
    return 0;
}

static int list_operands(const struct call *call, struct strings *operands, struct error *err)
{
    strings_add_all(operands, &call->operands);
    if (!call_names_hosts(call))
        return 0;
    strings_add_all(operands, &call->options.hosts);
    const char *name = call->options.pool;
    const struct config_section *pool = name ? config_find(&call->config, "pool", name, err) : NULL;
    if (pool)
        strings_add_all(operands, &pool->items);
    return name && !pool ? -1 : 0;
}

static void target_clear(struct install_target *target)
{
    free(target->name);
    free(target->installer);
    addresses_clear(&target->owned);
}

/* A host that is named twice counts once. */
static int drop_repeat(struct install_targets *targets, struct error *err)
{
    struct install_target *last = &targets->list.items[targets->list.count - 1];
    for (const struct install_target *other = targets->list.items; other < last; other++) {
        if (!string_is(other->name, last->name))
            continue;
        if (!string_is(other->login->name, last->login->name))
            return error_set(err, 0,
                             "%s and %s would both be the host %s\n"
                             "take them one at a time, each with a --name of its own",
                             other->login->name, last->login->name, last->name);
        target_clear(last);
        targets->list.count--;
        break;
    }
    return 0;
}

int targets_find(const struct call *call, const char *name, bool as_system,
                 struct install_targets *ret, struct error *err)
{
    auto_strings struct strings operands = { 0 };
    if (list_operands(call, &operands, err) < 0)
        return -1;
    if (!operands.count)
        return error_set(err, 0, "%s takes SSH logins, as in 'rrun %s me@runner-7'",
                         call->command->name, call->command->name);
    array_each(operand, &operands) {
        array_push(&ret->list, (struct install_target){ .as_system = as_system });
        if (find_target(call, *operand, name, &ret->list.items[ret->list.count - 1], err) < 0 ||
            drop_repeat(ret, err) < 0)
            return -1;
    }
    return 0;
}

void targets_clear(struct install_targets *targets)
{
    array_each(target, &targets->list)
        target_clear(target);
    free(targets->list.items);
    *targets = (struct install_targets){ 0 };
}
