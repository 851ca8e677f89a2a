#include "controller/hosts/address.h"

#include "controller/hosts/slurm/slurm.h"
#include "proto/message.h"

#include <stdlib.h>

static int parse_ssh(struct address *address, const char *text, struct error *err)
{
    const char *at = strrchr(text, '@');
    address->kind = ADDRESS_SSH;
    address->asker = ssh_asker_here();
    address->user = at ? xstrndup(text, (size_t)(at - text)) : NULL;
    if (endpoint_parse(at ? at + 1 : text, &address->endpoint, err) < 0)
        return -1;
    /* Both reach ssh's command line, and from there perhaps a ProxyCommand's shell. */
    const char *parts[] = { address->endpoint.host, address->user };
    for (size_t i = 0; i < COUNT_OF(parts) && parts[i]; i++)
        if (!parts[i][0] || parts[i][0] == '-' || strpbrk(parts[i], " \t\r\n'\"`$;&|<>(){}/,"))
            return error_set(err, 0, "'%s' cannot be a %s name", parts[i], i ? "user" : "host");
    return 0;
}

static int parse(struct address *address, const char *text, struct error *err)
{
    const char *rest;
    address->text = xstrdup(text);
    if (string_is(text, "local")) {
        address->kind = ADDRESS_LOCAL;
    } else if ((rest = string_after(text, "tls://"))) {
        address->kind = ADDRESS_TLS;
        if (endpoint_parse(rest, &address->endpoint, err) < 0)
            return -1;
        if (address->endpoint.port < 0)
            address->endpoint.port = PROTOCOL_PORT;
        if (!address->login.identity)
            return error_set(err, 0,
                             "it needs your identity\npass --identity FILE or set RRUN_IDENTITY; "
                             "'rrun pki issue' makes one");
    } else if ((rest = string_after(text, "exec:")) || (rest = string_after(text, "slurm:"))) {
        address->kind = text[0] == 'e' ? ADDRESS_EXEC : ADDRESS_SLURM;
        address->command = xstrdup(rest);
        if (address->kind == ADDRESS_EXEC && !rest[strspn(rest, " \t")])
            return error_set(
                err, 0, "it needs a command, as in 'exec:docker exec -i box rrun-agent stdio'");
    } else if ((rest = string_after(text, "ssh://")) || !strstr(text, "://")) {
        return parse_ssh(address, rest ? rest : text, err);
    } else {
        return error_set(
            err, 0,
            "unknown kind of address\nthe kinds are local, tls://, ssh://, exec: and slurm:");
    }
    return 0;
}

/* A flag beats the host's section, which beats the defaults. */
static void take_login(struct login *login, const struct call *call, const struct login *own)
{
    if (own->identity && !strings_contain(&call->given, "identity"))
        login->identity = own->identity;
    if (own->ssh_key && !strings_contain(&call->given, "ssh-key"))
        login->ssh_key = own->ssh_key;
    if (own->known_hosts && !strings_contain(&call->given, "known-hosts"))
        login->known_hosts = own->known_hosts;
    if (own->ssh_config && !strings_contain(&call->given, "ssh-config"))
        login->ssh_config = own->ssh_config;
    if (own->ssh_client >= 0 && !strings_contain(&call->given, "ssh-client"))
        login->ssh_client = own->ssh_client;
}

static struct address *add_blank(struct addresses *addresses, const struct call *call,
                                 const char *name)
{
    array_push(&addresses->list,
               (struct address){ .name = xstrdup(name), .login = call->options.login });
    return &addresses->list.items[addresses->list.count - 1];
}

struct address *addresses_add_literal(struct addresses *addresses, const struct call *call,
                                      const char *text, struct error *err)
{
    struct address *address = add_blank(addresses, call, text);
    return parse(address, text, err) < 0 ? NULL : address;
}

/* `pool` is the section that named the host, if any. */
static int add(struct addresses *addresses, const struct call *call, const char *name,
               const struct config_section *pool, struct error *err)
{
    array_each(other, &addresses->list)
        if (string_is(other->name, name))
            return 0;
    struct address *address = add_blank(addresses, call, name);
    const struct config_section *section = config_find(&call->config, "host", name, NULL);
    if (section)
        take_login(&address->login, call, &section->login);
    if (section && (section->login.ssh_config || section->login.known_hosts) &&
        config_require_trust(section->file, section->line, "choose your SSH config or known_hosts",
                             err) < 0)
        return -1;
    bool is_alias = section && section->address;
    const struct config_section *source = is_alias ? section : pool;
    if (parse(address, is_alias ? section->address : name, err) < 0)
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

static void address_clear(struct address *address)
{
    free(address->name);
    free(address->text);
    free(address->user);
    free(address->command);
}

static void add_node(struct addresses *addresses, const struct slurm_node *node)
{
    array_each(other, &addresses->list)
        if (other->node == node)
            return;
    array_push(&addresses->list, (struct address){ .name = xstrdup(node->name),
                                                   .text = xstrdup(node->text),
                                                   .kind = ADDRESS_SLURM,
                                                   .node = node });
}

/* It comes last, so that a mistake in any address is found before Slurm is asked. */
static int expand_slurm(struct addresses *addresses, const struct call *call, struct error *err)
{
    for (size_t i = 0; i < addresses->list.count;) {
        struct address *address = &addresses->list.items[i];
        if (address->kind != ADDRESS_SLURM || address->node) {
            i++;
            continue;
        }
        const struct slurm_nodes *nodes = slurm_nodes_of(call, address->command, err);
        if (!nodes)
            return error_context(err, "host %s", address->name);
        address_clear(address);
        memmove(address, address + 1, (--addresses->list.count - i) * sizeof *address);
        array_each(node, &nodes->list)
            add_node(addresses, node);
    }
    return 0;
}

int addresses_add(struct addresses *addresses, const struct call *call, const char *name,
                  struct error *err)
{
    const struct slurm_node *node = slurm_find_node(name);
    if (node)
        add_node(addresses, node);
    else if (add(addresses, call, name, NULL, err) < 0)
        return -1;
    return expand_slurm(addresses, call, err);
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

int addresses_of_call(const struct call *call, struct addresses *ret, struct error *err)
{
    return add_named(call, ret, err) < 0 ? -1 : expand_slurm(ret, call, err);
}

void addresses_clear(struct addresses *addresses)
{
    array_each(address, &addresses->list)
        address_clear(address);
    free(addresses->list.items);
    *addresses = (struct addresses){ 0 };
}

struct ssh_settings address_ssh_settings(const struct address *address, const struct call *call)
{
    const struct login *login = &address->login;
    return (struct ssh_settings){ .user = address->user,
                                  .host = address->endpoint.host,
                                  .port = address->endpoint.port,
                                  .key = login->ssh_key,
                                  .known_hosts = login->known_hosts,
                                  .config = login->ssh_config,
                                  .client = login->ssh_client < 0
                                                ? SSH_CLIENT_AUTO
                                                : (enum ssh_client)login->ssh_client,
                                  .asker = address->asker,
                                  .connect_timeout_ms = call->options.connect_timeout_ms,
                                  .verbose = call->options.verbose };
}
