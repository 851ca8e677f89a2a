/* rrun pki: the lab's certificate authority. */
#include "controller/call.h"
#include "controller/pki/authority.h"

#include <stdio.h>

#define USUAL_VALIDITY_MS (2ULL * 365 * 24 * 3600 * 1000)

struct pki_options {
    char *user, *output;
    bool admin;
    uint64_t valid_ms;
};

#define OWN(field) offsetof(struct pki_options, field)
static const struct setting settings[] = {
    { "user", 0, SETTING_TEXT, OWN(user), "NAME", "Issue a user's identity" },
    { "admin", 0, SETTING_SWITCH, OWN(admin), NULL, "That user is an admin" },
    { "valid", 0, SETTING_TIME, OWN(valid_ms), "TIME", "How long it is valid; default: 730d" },
    { "output", 'o', SETTING_TEXT, OWN(output), "FILE", "Where the identity goes" },
    { 0 },
};

static int misuse(struct error *err, const char *text)
{
    error_format(err, 0, "%s\n'rrun pki --help' shows the forms", text);
    return COMMAND_MISUSED;
}

static int init(struct call *call, struct error *err)
{
    if (call->operands.count != 2)
        return misuse(err, "pki init takes one folder");
    return authority_init(call->operands.items[1], err);
}

static int issue(struct call *call, struct error *err)
{
    const struct pki_options *own = call->own;
    bool for_runner = strings_contain(&call->given, "host") && call->options.hosts.count;
    if (call->operands.count < 2 || (call->operands.count > 2 && !for_runner))
        return misuse(err, "pki issue takes the CA's folder");
    if (for_runner == (own->user != NULL))
        return misuse(err,
                      "an identity is either a runner's, with --host, or a user's, with --user");
    if (for_runner && own->admin)
        return misuse(err, "only a user can be an admin");
    if (!own->output)
        return misuse(err, "name the new identity's file with -o");
    if (!own->valid_ms && strings_contain(&call->given, "valid"))
        return misuse(err, "--valid must be more than 0");
    for (size_t i = 2; i < call->operands.count; i++)
        strings_add(&call->options.hosts, call->operands.items[i]);
    struct certificate_order order = { &call->options.hosts, own->user, own->admin,
                                       own->valid_ms ? own->valid_ms : USUAL_VALIDITY_MS };
    return authority_issue(call->operands.items[1], &order, own->output, err);
}

static int run(struct call *call, struct error *err)
{
    const char *verb = strings_list(&call->operands)[0];
    if (string_is(verb, "issue"))
        return issue(call, err);
    for (const struct setting *setting = settings; setting->name; setting++)
        if (strings_contain(&call->given, setting->name))
            return misuse(err, "--user, --admin, --valid and -o are only for pki issue");
    if (string_is(verb, "init"))
        return init(call, err);
    return misuse(err, "expected init or issue");
}

const struct command command_pki = {
    .name = "pki",
    .usage = "init DIR\n"
             "issue DIR (--host NAME_OR_IP... | --user NAME [--admin]) -o FILE",
    .summary = "Make and revoke the identities of a lab's runners and users",
    .details = "DIR holds the CA's key; keep it off the runners. An identity is one PEM file with\n"
               "a key, its certificate and the CA's certificate.",
    .topic = TOPIC_SETUP,
    .groups = FOR_HOSTS,
    .settings = settings,
    .settings_size = sizeof(struct pki_options),
    .run = run,
};
