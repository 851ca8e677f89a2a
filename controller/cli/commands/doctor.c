/* rrun doctor: what works on this machine or a host, and the remedy for what does not. */
#include "base/table.h"
#include "base/units.h"
#include "controller/cli/hosts.h"
#include "controller/cli/lab.h"
#include "controller/lab/fix.h"
#include "controller/lab/output.h"
#include "controller/lab/survey.h"
#include "proto/identity.h"

#include <openssl/x509v3.h>
#include <sys/stat.h>

#define OK RRUN__FINDING__LEVEL__OK
#define WARNING RRUN__FINDING__LEVEL__WARNING
#define FAULT RRUN__FINDING__LEVEL__FAULT
enum {
    CHECK_PATIENCE_MS = 10000,
    CLOCK_TOLERANCE_MS = 5000
};

struct doctor_options {
    bool fix, dry_run;
};

#define OWN(field) offsetof(struct doctor_options, field)
static const struct setting settings[] = {
    { "fix", 0, SETTING_SWITCH, OWN(fix), NULL,
      "Show the remedies that need root, and apply them" },
    { "dry-run", 0, SETTING_SWITCH, OWN(dry_run), NULL, "Only show those remedies" },
    { 0 },
};

struct doctor {
    struct answer output;
    struct table table;
    const char *host;
    bool quiet, found_fault;
};

static void add_finding(struct doctor *doctor, const char *check, Rrun__Finding__Level level,
                        const char *text, const char *remedy)
{
    const char *status = level == OK ? "ok" : level == WARNING ? "warning" : "fault";
    doctor->found_fault |= level != OK && level != WARNING;
    output_event(&doctor->output,
                 json_pack("{ss so so ss so so}", "event", "finding", "host",
                           event_string(doctor->host), "check", event_string(check), "status",
                           status, "text", event_string(text), "remedy", event_string(remedy)));
    if (doctor->quiet && level == OK)
        return;
    table_row(&doctor->table, "", status, check, text);
    auto_strings struct strings lines = { 0 };
    strings_split(&lines, remedy ? remedy : "", "\n");
    array_each(line, &lines)
        table_row(&doctor->table, "", "", "", *line);
}

/* As in an error, the lines after the first are the remedy. */
static void add_error(struct doctor *doctor, const char *check, Rrun__Finding__Level level,
                      const char *text)
{
    auto_free char *copy = xstrdup(text);
    char *remedy = copy;
    const char *first_line = strsep(&remedy, "\n");
    add_finding(doctor, check, level, first_line, remedy);
}

static void check_identity(struct doctor *doctor, const char *path)
{
    auto_identity struct identity identity = { 0 };
    auto_strings struct strings warnings = { 0 };
    struct error err;
    struct stat info;
    if (identity_load(path, &identity, &err) < 0) {
        add_error(doctor, "identity", FAULT, err.text);
        return;
    }
    if (identity.certificate == identity.authority ||
        X509_check_purpose(identity.certificate, X509_PURPOSE_SSL_CLIENT, 0) != 1) {
        error_format(&err, 0, "%s is not a user's\nmake one with 'rrun pki issue DIR --user NAME'",
                     path);
        add_error(doctor, "identity", FAULT, err.text);
        return;
    }
    bool has_expired = X509_cmp_current_time(X509_get0_notAfter(identity.certificate)) < 0;
    certificate_warn_of_expiry(identity.certificate, "your", &warnings);
    if (stat(path, &info) == 0 && (info.st_mode & S_IROTH))
        strings_format(&warnings, "everybody can read the key in %s\nrun 'chmod 600' on it", path);
    array_each(warning, &warnings)
        add_error(doctor, "identity", has_expired ? FAULT : WARNING, *warning);
    auto_free char *text =
        xformat("%s is %s's, valid until %s", path, certificate_name(identity.certificate).text,
                units_show_date((uint64_t)certificate_expiry(identity.certificate) * 1000).text);
    if (!warnings.count)
        add_finding(doctor, "identity", OK, text, NULL);
}

/* The runner read its clock at some time between the question and the answer. */
static void check_clock(struct doctor *doctor, const struct host_answer *answer)
{
    uint64_t theirs = answer->reply->time_ms;
    uint64_t ahead_ms = theirs > answer->answered_ms ? theirs - answer->answered_ms : 0,
             behind_ms = theirs < answer->asked_ms ? answer->asked_ms - theirs : 0;
    if (ahead_ms + behind_ms < CLOCK_TOLERANCE_MS) {
        add_finding(doctor, "clock", OK, "it agrees with this machine's", NULL);
        return;
    }
    auto_free char *text =
        xformat("it is %s %s this machine's", units_show_time(ahead_ms + behind_ms).text,
                ahead_ms ? "ahead of" : "behind");
    add_finding(doctor, "clock", WARNING, text,
                "run NTP on both; certificates, reservations and files' times depend on it");
}

/* What a host lacks is a fault only if the level of its [host] section needs it. */
static Rrun__Finding__Level weigh(const Rrun__Finding *finding, const struct link_settings *host)
{
    const char *check = text_of(finding->check);
    if (!host->has_own_level || host->level == RRUN__ISOLATION__FULL)
        return finding->level;
    if (string_is(check, "namespaces") && finding->level == FAULT)
        return WARNING;
    bool lacks_landlock = string_is(check, "landlock") && finding->remedy.len;
    return lacks_landlock && host->level == RRUN__ISOLATION__LANDLOCK ? FAULT : finding->level;
}

static void check_runner(struct doctor *doctor, const struct host_answer *answer)
{
    const Rrun__LabReply *reply = answer->reply;
    auto_free char *text =
        xformat("rrun-agent %s on %s, %s; you are %s%s", text_of(answer->hello->version),
                text_of(answer->hello->name), reply->is_daemon ? "a daemon" : "started for you",
                text_of(reply->user), reply->is_daemon && reply->is_admin ? ", an admin" : "");
    add_finding(doctor, "connection", OK, text, NULL);
    if (reply->refusal.len)
        add_error(doctor, "agent", FAULT, text_of(reply->refusal));
    for (size_t i = 0; i < reply->n_findings; i++) {
        const Rrun__Finding *finding = reply->findings[i];
        add_finding(doctor, text_of(finding->check), weigh(finding, &answer->address->settings),
                    text_of(finding->text), text_of(finding->remedy));
    }
    if (answer->address->kind != ADDRESS_LOCAL)
        check_clock(doctor, answer);
}

static void examine(struct doctor *doctor, const struct host_answer *answer)
{
    const struct address *address = answer->address;
    doctor->host = answer->name;
    table_row(&doctor->table, answer->name);
    if (address->login.identity && (address->kind == ADDRESS_TLS || address->kind == ADDRESS_LOCAL))
        check_identity(doctor, address->login.identity);
    if (answer->reply)
        check_runner(doctor, answer);
    else
        add_error(doctor, "connection", FAULT, answer->fault);
}

static int ask_hosts(const struct call *call, struct survey *survey, struct error *err)
{
    *survey = (struct survey){ .request = RRUN__LAB_REQUEST__INIT,
                               survey_is_checking,
                               CHECK_PATIENCE_MS };
    survey->request.action = RRUN__LAB_REQUEST__ACTION__DOCTOR;
    if (!call_names_hosts(call) && hosts_add(&survey->addresses, call, "local", err) < 0)
        return -1;
    return call_survey(call, survey, err);
}

static int mend(const struct call *call, struct doctor *doctor, struct error *err)
{
    const struct doctor_options *own = call->own;
    auto_survey struct survey survey = { 0 };
    if (!own->fix && !own->dry_run)
        return 0;
    if (ask_hosts(call, &survey, err) < 0)
        return -1;
    doctor->found_fault = !fix_hosts(&survey, own->dry_run, &doctor->output);
    return 0;
}

static int run(const struct call *call, struct error *err)
{
    auto_survey struct survey survey = { 0 };
    struct doctor doctor = { .quiet = call->options.quiet };
    if (call_refuse_operands(call, err) < 0 ||
        answer_open(&doctor.output, &call->options.results, err) < 0)
        return COMMAND_MISUSED;
    if (mend(call, &doctor, err) < 0 || ask_hosts(call, &survey, err) < 0)
        return answer_close(&doctor.output, COMMAND_MISUSED, err);
    array_each(answer, &survey.answers)
        examine(&doctor, answer);
    auto_buffer struct buffer text = { 0 };
    table_finish(&doctor.table, &text);
    output_text(&doctor.output, &text);
    return answer_close(&doctor.output, doctor.found_fault ? EXIT_DECLINED : 0, err);
}

const struct command command_doctor = {
    .name = "doctor",
    .summary = "Check this machine or a host, and give the remedy for each fault",
    .details = "Without -H or --pool it checks this machine. -q leaves out what is in order.\n"
               "--fix works here and over SSH, through sudo, and asks first on a terminal.\n"
               "Exits with 0, also after warnings, and with 1 if it found a fault.",
    .topic = TOPIC_LAB,
    .groups = FOR_HOSTS | FOR_JSON,
    .settings = settings,
    .settings_size = sizeof(struct doctor_options),
    .run = run,
};
