/* rrun pki: the lab's certificate authority. */
#include "base/clock.h"
#include "base/path.h"
#include "base/table.h"
#include "base/units.h"
#include "controller/cli/lab.h"
#include "controller/lab/host_view.h"
#include "controller/pki/authority.h"
#include "proto/revoked.h"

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
    return misused(err, "%s\n'rrun pki --help' shows the forms", text);
}

static int init(const struct call *call, struct error *err)
{
    if (call->operands.count != 2)
        return misuse(err, "pki init takes one folder");
    return authority_init(call->operands.items[1], err);
}

static int issue(const struct call *call, struct error *err)
{
    const struct pki_options *own = call->own;
    bool for_runner = call_typed(call, "host") && call->options.hosts.count;
    if (call->operands.count < 2 || (call->operands.count > 2 && !for_runner))
        return misuse(err, "pki issue takes the CA's folder");
    if (for_runner == (own->user != NULL))
        return misuse(err,
                      "an identity is either a runner's, with --host, or a user's, with --user");
    if (for_runner && own->admin)
        return misuse(err, "only a user can be an admin");
    if (!own->output)
        return misuse(err, "name the new identity's file with -o");
    if (!own->valid_ms && call_typed(call, "valid"))
        return misuse(err, "--valid must be more than 0");
    auto_strings struct strings hosts = { 0 };
    strings_add_all(&hosts, &call->options.hosts);
    for (size_t i = 2; i < call->operands.count; i++)
        strings_add(&hosts, call->operands.items[i]);
    struct certificate_order order = { &hosts, own->user, own->admin,
                                       own->valid_ms ? own->valid_ms : USUAL_VALIDITY_MS };
    return authority_issue(call->operands.items[1], &order, own->output, err);
}

struct listing {
    struct answer output;
    struct table table;
};

static void list_one(void *context, const struct issued *issued)
{
    struct listing *listing = context;
    uint64_t until_ms = (uint64_t)issued->until_s * 1000;
    const char *role = issued->hosts->count ? "runner" : issued->is_admin ? "admin" : "user";
    const char *state = issued->is_revoked           ? "revoked"
                        : until_ms < clock_wall_ms() ? "expired"
                                                     : "valid";
    output_event(&listing->output,
                 json_pack("{ss so ss ss sI ss so}", "event", "certificate", "name",
                           event_string(issued->name), "role", role, "state", state, "until",
                           (json_int_t)issued->until_s, "serial", issued->serial, "hosts",
                           event_strings(issued->hosts)));
    auto_free char *hosts = strings_join(issued->hosts, " ");
    table_row(&listing->table, issued->name, role, state, units_show_date(until_ms).text, hosts);
}

static int list_issued(const struct call *call, struct error *err)
{
    if (call->operands.count != 2)
        return misuse(err, "pki list takes the CA's folder");
    struct listing listing = { 0 };
    if (answer_open(&listing.output, &call->options.results, err) < 0)
        return COMMAND_MISUSED;
    table_row(&listing.table, "NAME", "ROLE", "STATE", "UNTIL", "HOSTS");
    int status = authority_list(call->operands.items[1], list_one, &listing, err);
    auto_buffer struct buffer text = { 0 };
    table_finish(&listing.table, &text);
    if (status == 0)
        output_text(&listing.output, &text);
    return answer_close(&listing.output, status, err);
}

static int spread(const struct call *call, const char *list, struct answer *output,
                  struct error *err)
{
    auto_survey struct survey survey = { .request = RRUN__LAB_REQUEST__INIT };
    survey.request.action = RRUN__LAB_REQUEST__ACTION__REVOKE;
    survey.request.revoked = bytes_of(list);
    if (call_survey(call, &survey, err) < 0)
        return COMMAND_MISUSED;
    auto_buffer struct buffer text = { 0 };
    array_each(answer, &survey.answers) {
        output_event(output, host_view_event(answer));
        if (answer->reply && !answer->reply->refusal.len)
            buffer_format(&text, "%s has the new list\n", answer->name);
    }
    output_text(output, &text);
    return survey_report_trouble(&survey);
}

static int revoke_name(const struct call *call, struct error *err)
{
    if (call->operands.count != 3)
        return misuse(err, "pki revoke takes the CA's folder, and a user's or a host's name");
    const char *folder = call->operands.items[1], *name = call->operands.items[2];
    struct answer output;
    if (answer_open(&output, &call->options.results, err) < 0)
        return COMMAND_MISUSED;
    auto_buffer struct buffer list = { 0 }, text = { 0 };
    int count = authority_revoke(folder, name, &list, err);
    if (count < 0)
        return answer_close(&output, COMMAND_FAILED, err);
    auto_free char *path = path_join(folder, REVOKED_FILE);
    output_event(&output, json_pack("{ss so si so}", "event", "revoked", "name", event_string(name),
                                    "certificates", count, "list", event_string(path)));
    buffer_format(&text, "%s lists %s of %s\n", path,
                  units_show_count((size_t)count, "certificate").text, name);
    bool has_hosts = call->options.hosts.count || call->options.pool;
    if (!has_hosts)
        buffer_add_text(
            &text,
            "No runner has been told yet: repeat this with -H or --pool, or copy that file to the\n"
            "folder of each runner's identity.\n");
    output_text(&output, &text);
    return answer_close(&output, has_hosts ? spread(call, list.data, &output, err) : 0, err);
}

static int run(const struct call *call, struct error *err)
{
    const char *verb = strings_list(&call->operands)[0];
    if (call_typed(call, "json") && !string_is(verb, "revoke") && !string_is(verb, "list"))
        return misuse(err, "--json is only for pki revoke and pki list");
    if (string_is(verb, "issue"))
        return issue(call, err);
    for (const struct setting *setting = settings; setting->name; setting++)
        if (call_typed(call, setting->name))
            return misuse(err, "--user, --admin, --valid and -o are only for pki issue");
    if (string_is(verb, "init"))
        return init(call, err);
    if (string_is(verb, "list"))
        return list_issued(call, err);
    return string_is(verb, "revoke") ? revoke_name(call, err)
                                     : misuse(err, "expected init, issue, list or revoke");
}

const struct command command_pki = {
    .name = "pki",
    .usage = "init DIR\n"
             "issue DIR (--host NAME_OR_IP... | --user NAME [--admin]) -o FILE\n"
             "list DIR\n"
             "revoke DIR NAME [-H HOST... | --pool NAME]",
    .summary = "Make, list and revoke the identities of a lab's runners and users",
    .details =
        "DIR holds the CA's key; keep it off the runners. An identity is one PEM file with\n"
        "a key, its certificate and the CA's certificate. revoke takes back all certificates\n"
        "of that name, and tells the hosts, which drop its connections at once.",
    .topic = TOPIC_SETUP,
    .groups = FOR_HOSTS | FOR_JSON,
    .settings = settings,
    .settings_size = sizeof(struct pki_options),
    .run = run,
};
