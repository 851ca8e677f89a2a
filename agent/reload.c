#include "agent/reload.h"

#include "agent/devices/load.h"
#include "base/log.h"
#include "base/path.h"

static bool can_tests_see_libraries(const struct reload *reload)
{
    auto_strings struct strings folders = { 0 };
    agent_config_list_library_folders(&reload->fresh_config, &folders);
    array_each(path, &folders)
        if (path_is_clean(*path) && !isolation_shows(reload->isolation, *path))
            return false;
    return true;
}

/* It may read the config and the devices in use, since only on_loaded() replaces those. A recheck
 * may free a device's `fault` meanwhile, so its text is off limits. */
static void load(void *context)
{
    struct reload *reload = context;
    struct agent_config *fresh = &reload->fresh_config;
    reload->has_failed = agent_config_reload(reload->config, fresh, &reload->err) < 0;
    if (reload->has_failed)
        return;
    agent_config_keep_fixed(reload->config, fresh, &reload->deferred);
    devices_load(fresh, reload->isolation->sandbox.uid, NULL, &reload->fresh_devices);
    reload->are_devices_same = devices_are_same(reload->devices, &reload->fresh_devices);
    if (!reload->are_devices_same)
        strings_add(&reload->deferred, "the devices");
    devices_add_library_path(reload->are_devices_same ? &reload->fresh_devices : reload->devices,
                             fresh);
    if (!can_tests_see_libraries(reload))
        strings_add(&reload->deferred, "which folders of LD_LIBRARY_PATH tests can see");
}

static void replace(struct reload *reload)
{
    agent_config_clear(reload->config);
    *reload->config = reload->fresh_config;
    reload->fresh_config = (struct agent_config){ 0 };
    if (reload->are_devices_same) {
        devices_clear(reload->devices);
        *reload->devices = reload->fresh_devices;
        reload->fresh_devices = (struct devices){ 0 };
    }
    reload->on_done(reload->context, true);
    auto_free char *names = strings_join(&reload->deferred, ", ");
    say("reloaded the config%s%s", *names ? "; only a restart changes " : "", names);
}

static void on_loaded(void *context)
{
    struct reload *reload = context;
    if (!reload->is_closing && reload->has_failed) {
        reload->on_done(reload->context, false);
        say("the old config stays in use: %s", reload->err.text);
    } else if (!reload->is_closing) {
        replace(reload);
    }
    agent_config_clear(&reload->fresh_config);
    devices_clear(&reload->fresh_devices);
    strings_clear(&reload->deferred);
    if (reload->is_wanted_again && !reload->is_closing)
        reload_begin(reload);
}

void reload_begin(struct reload *reload)
{
    if (!reload->lane)
        reload->lane = workers_new(1);
    reload->is_wanted_again = !workers_are_idle(reload->lane);
    if (!reload->is_wanted_again)
        work_submit(reload->lane, load, on_loaded, reload);
}

void reload_close(struct reload *reload)
{
    reload->is_closing = true;
    workers_free(reload->lane);
}
