/* Command lines and config files. */
#include "../fuzz.h"

#include "controller/cli/hosts.h"
#include "controller/cli/settings.h"
#include "controller/links/address.h"
#include "controller/links/ssh/config.h"
#include "controller/links/ssh/known_hosts.h"
#include "controller/plan/plan.h"

extern const struct command command_run;

/* All that comes before a host is dialled or a file is read. */
static void plan_call(char **words)
{
    struct call call = { .argv = words };
    struct addresses addresses = { 0 };
    struct plan_settings plan;
    struct planner *planner = NULL;
    struct error err;
    bool wants_help = false;
    if (call_open(&call, &command_run, words, &wants_help, &err) == 0 && !wants_help &&
        hosts_of_call(&call, &addresses, &err) == 0 && call_plan_settings(&call, &plan, &err) == 0)
        planner = planner_new(&plan, &err);
    if (planner && call.operands.count)
        (void)plan_check_pins(
            planner, &(struct plan_request){ .words = strings_list(&call.operands) }, &err);
    if (planner)
        planner_free(planner);
    addresses_clear(&addresses);
    call_close(&call);
}

/* One argument a line. */
FUZZ_TARGET(arguments)
{
    auto_strings struct strings words = { 0 };
    strings_add(&words, "-q");
    while (input.size) {
        auto_free char *word = input_take_line(&input);
        strings_add(&words, word);
    }
    plan_call(words.items);
}

FUZZ_TARGET(config)
{
    auto_strings struct strings words = { 0 };
    strings_split(&words, "-q true", " ");
    input_save(input, "rrun.conf");
    plan_call(words.items);
}

/* The input is read as an SSH config, as known_hosts and as a key. */
FUZZ_TARGET(ssh)
{
    const char *path = input_save(input, "file"), *place;
    struct ssh_settings settings = { .host = "runner", .port = -1, .config = path };
    struct ssh_config config;
    struct error err;
    require(setenv("PATH", scratch, 1) == 0); /* so that rrun reads the config, and not ssh */
    if (ssh_config_load(&settings, &config, &err) == 0) {
        auto_strings struct strings paths = { 0 };
        ssh_config_identity_files(&config, &paths);
        ssh_config_known_hosts_files(&config, &paths, &paths);
    }
    ssh_config_clear(&config);

    struct known_hosts known;
    struct public_key key = { input.text, input.size };
    known_hosts_init(&known, "runner", "2222");
    known_hosts_parse(&known, path, input.text);
    (void)known_hosts_judge(&known, key, &place);
    known_hosts_clear(&known);
    free(public_key_type(key));

    struct key_file file = { 0 };
    (void)key_file_read(path, &file, &err);
    key_file_clear(&file);
}
