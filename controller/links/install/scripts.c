#include "controller/links/install/scripts.h"

extern const char embedded_setup_sh[], embedded_remedies_sh[], embedded_agent_conf[],
    embedded_rrun_agent_service[], embedded_rrun_agent_sysusers[], embedded_rrun_agent_apparmor[];

static void add_setup(struct remote_script *script, const char *action)
{
    remote_script_set(script, "config", embedded_agent_conf);
    remote_script_set(script, "unit", embedded_rrun_agent_service);
    buffer_format(&script->text, "%s%s_%s\n", embedded_setup_sh, action,
                  script->as_root ? "system" : "user");
}

void script_install(struct remote_script *script, const struct daemon_setup *setup)
{
    remote_script_set(script, "listen", setup->on_ipv6 ? "[::]" : "0.0.0.0");
    remote_script_set(script, "identity", setup->identity);
    remote_script_set(script, "level", setup->level ? setup->level : "");
    remote_script_set(script, "users", embedded_rrun_agent_sysusers);
    remote_script_set(script, "apparmor", embedded_rrun_agent_apparmor);
    buffer_format(&script->text, "port=%d\n", setup->port);
    add_setup(script, "install");
}

void script_uninstall(struct remote_script *script)
{
    add_setup(script, "uninstall");
}

void script_find_remedies(struct remote_script *script, const char *failing)
{
    remote_script_set(script, "failing", failing);
    remote_script_set(script, "apparmor", embedded_rrun_agent_apparmor);
    buffer_add_text(&script->text, embedded_remedies_sh);
}
