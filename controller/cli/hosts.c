#include "controller/cli/hosts.h"

#include "controller/links/slurm/slurm.h"
#include "proto/levels.h"

static struct link_settings link_settings_of(const struct call *call)
{
    const struct options *options = &call->options;
    /* Commands that show a host's state want it fresh, so they use no keeper. */
    bool may_keep = call->command->ends_as_program || (call->command->groups & FOR_JOBS);
    return (struct link_settings){ .cwd = call->cwd,
                                   .agent_path = call->agent_path,
                                   .home = options->home,
                                   .connect_timeout_ms = options->connect_timeout_ms,
                                   .link_timeout_ms = options->link_timeout_ms,
                                   .keep_ms = may_keep ? options->keep_ms : 0,
                                   .is_launcher = call->command->ends_as_program,
                                   .slots = options->jobs,
                                   .quiet = options->quiet,
                                   .verbose = options->verbose };
}

/* A host's section beats only the defaults of its own file and of weaker ones. */
static void take_login(struct login *login, const struct call *call,
                       const struct config_section *host)
{
    const struct login *own = &host->login;
    if (own->identity && !call_overrides(call, "identity", host->file))
        login->identity = own->identity;
    if (own->ssh_key && !call_overrides(call, "ssh-key", host->file))
        login->ssh_key = own->ssh_key;
    if (own->known_hosts && !call_overrides(call, "known-hosts", host->file))
        login->known_hosts = own->known_hosts;
    if (own->ssh_config && !call_overrides(call, "ssh-config", host->file))
        login->ssh_config = own->ssh_config;
    if (own->ssh_client >= 0 && !call_overrides(call, "ssh-client", host->file))
        login->ssh_client = own->ssh_client;
}

static bool sets_level(const struct call *call, const struct config_section *host)
{
    return host && host->sandbox >= 0 && !call_overrides(call, "sandbox", host->file);
}

static bool has_full_sandbox(const struct call *call, const char *name)
{
    const struct config_section *host = config_find(&call->config, "host", name, NULL);
    return level_at(sets_level(call, host) ? host->sandbox : call->options.sandbox) ==
           RRUN__ISOLATION__FULL;
}

bool hosts_have_full_sandbox(const struct call *call)
{
    const char *pool_name = call->options.pool;
    const struct config_section *pool =
        pool_name ? config_find(&call->config, "pool", pool_name, NULL) : NULL;
    bool all = pool || call->options.hosts.count || has_full_sandbox(call, "local");
    array_each(name, &call->options.hosts)
        all &= has_full_sandbox(call, *name);
    for (size_t i = 0; pool && i < pool->items.count; i++)
        all &= has_full_sandbox(call, pool->items.items[i]);
    return all;
}

struct address *hosts_add_literal(struct addresses *addresses, const struct call *call,
                                  const char *text, struct error *err)
{
    struct link_settings settings = link_settings_of(call);
    return addresses_add(addresses, text, text, &call->options.login, &settings, err);
}

/* `pool` is the section that named the host, if any. */
static int add(struct addresses *addresses, const struct call *call, const char *name,
               const struct config_section *pool, struct error *err)
{
    array_each(other, &addresses->list)
        if (string_is(other->name, name))
            return 0;
    const struct config_section *section = config_find(&call->config, "host", name, NULL);
    struct login login = call->options.login;
    if (section)
        take_login(&login, call, section);
    if (section && (section->login.ssh_config || section->login.known_hosts) &&
        config_require_trust(section->file, section->line, "choose your SSH config or known_hosts",
                             err) < 0)
        return -1;
    bool is_alias = section && section->address;
    const struct config_section *source = is_alias ? section : pool;
    struct link_settings settings = link_settings_of(call);
    settings.has_own_level = sets_level(call, section);
    if (settings.has_own_level) {
        settings.level = (int)level_at(section->sandbox);
        if (config_require_trust(section->file, section->line, "set 'sandbox'", err) < 0)
            return -1;
    }
    const struct address *address =
        addresses_add(addresses, name, is_alias ? section->address : name, &login, &settings, err);
    if (!address)
        return source ? error_context(err, "%s:%u: host %s", source->file->path, source->line, name)
                      : error_context(err, "host %s", name);
    if (is_alias && string_is(name, "local") && address->kind != ADDRESS_LOCAL)
        return error_set(err, 0,
                         "%s:%u: 'local' always means this machine; give the host another name",
                         section->file->path, section->line);
    return source && address->command
               ? config_require_trust(source->file, source->line, "run a local command", err)
               : 0;
}

int hosts_add(struct addresses *addresses, const struct call *call, const char *name,
              struct error *err)
{
    const struct slurm_node *node = slurm_find_node(name);
    struct link_settings settings = link_settings_of(call);
    if (node)
        addresses_add_node(addresses, node, &settings);
    else if (add(addresses, call, name, NULL, err) < 0)
        return -1;
    return addresses_expand_slurm(addresses, err);
}

static int add_named(const struct call *call, struct addresses *ret, struct error *err)
{
    array_each(name, &call->options.hosts)
        if (add(ret, call, *name, NULL, err) < 0)
            return -1;
    if (!call->options.pool)
        return ret->list.count ? 0 : add(ret, call, "local", NULL, err);
    const struct config_section *pool = config_find(&call->config, "pool", call->options.pool, err);
    if (!pool)
        return -1;
    if (!pool->items.count)
        return error_set(err, 0, "%s:%u: the pool %s is empty\nadd a line 'hosts = A, B'",
                         pool->file->path, pool->line, pool->name);
    array_each(name, &pool->items)
        if (add(ret, call, *name, pool, err) < 0)
            return -1;
    return 0;
}

int hosts_of_call(const struct call *call, struct addresses *ret, struct error *err)
{
    return add_named(call, ret, err) < 0 ? -1 : addresses_expand_slurm(ret, err);
}

int hosts_of_names(const struct call *call, const char *const *names, struct addresses *ret,
                   struct error *err)
{
    int result = names ? 0 : hosts_of_call(call, ret, err);
    for (; names && *names && result == 0; names++)
        result = hosts_add(ret, call, *names, err);
    if (result < 0)
        addresses_clear(ret);
    return result;
}
