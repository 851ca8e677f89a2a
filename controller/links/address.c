#include "controller/links/address.h"

#include "controller/links/slurm/slurm.h"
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

struct address *addresses_add(struct addresses *addresses, const char *name, const char *text,
                              const struct login *login, const struct link_settings *settings,
                              struct error *err)
{
    array_push(&addresses->list,
               (struct address){ .name = xstrdup(name), .login = *login, .settings = *settings });
    struct address *address = &addresses->list.items[addresses->list.count - 1];
    return parse(address, text, err) < 0 ? NULL : address;
}

static void address_clear(struct address *address)
{
    free(address->name);
    free(address->text);
    free(address->user);
    free(address->command);
}

void addresses_add_node(struct addresses *addresses, const struct slurm_node *node,
                        const struct link_settings *settings)
{
    array_each(other, &addresses->list)
        if (other->node == node)
            return;
    array_push(&addresses->list, (struct address){ .name = xstrdup(node->name),
                                                   .text = xstrdup(node->text),
                                                   .kind = ADDRESS_SLURM,
                                                   .node = node,
                                                   .settings = *settings });
}

int addresses_expand_slurm(struct addresses *addresses, struct error *err)
{
    for (size_t i = 0; i < addresses->list.count;) {
        struct address *address = &addresses->list.items[i];
        if (address->kind != ADDRESS_SLURM || address->node) {
            i++;
            continue;
        }
        struct link_settings settings = address->settings;
        const struct slurm_nodes *nodes = slurm_nodes_of(&settings, address->command, err);
        if (!nodes)
            return error_context(err, "host %s", address->name);
        address_clear(address);
        memmove(address, address + 1, (--addresses->list.count - i) * sizeof *address);
        array_each(node, &nodes->list)
            addresses_add_node(addresses, node, &settings);
    }
    return 0;
}

void addresses_clear(struct addresses *addresses)
{
    array_each(address, &addresses->list)
        address_clear(address);
    free(addresses->list.items);
    *addresses = (struct addresses){ 0 };
}

struct ssh_settings address_ssh_settings(const struct address *address)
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
                                  .connect_timeout_ms = address->settings.connect_timeout_ms,
                                  .verbose = address->settings.verbose };
}
