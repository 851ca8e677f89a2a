#include "agent/agent.h"

#include "agent/devices/granted.h"
#include "agent/devices/load.h"
#include "agent/driver_watch.h"
#include "agent/lifecycle.h"
#include "agent/policy/audit.h"
#include "agent/reload.h"

#include <sched.h>

struct agent {
    struct agent_config *config;
    struct trust *trust;
    struct state state;
    struct devices devices;
    struct installed_drivers *drivers;
    struct driver_watch driver_watch;
    struct cache cache;
    struct queue queue;
    struct policy policy;
    struct isolation isolation;
    struct records *records;
    struct demand *demand;
    struct jit *jit;
    struct job_services jobs;
    struct session_services sessions;
    struct runner runner;
    struct connections connections;
    struct lifecycle lifecycle;
    struct reload reload;
};

static void configure_queue(struct agent *agent)
{
    const struct agent_config *config = agent->config;
    cpu_set_t cpus;
    unsigned shares = 0, cpu_count = sched_getaffinity(0, sizeof cpus, &cpus) == 0
                                         ? (unsigned)CPU_COUNT(&cpus)
                                         : 1;
    array_each(device, &agent->devices.list)
        shares += device->shares;
    queue_configure(&agent->queue,
                    config->slots ? (unsigned)config->slots : LARGER(cpu_count, shares),
                    config->ageing_ms);
}

static struct record_settings record_settings_of(const struct agent *agent)
{
    return (struct record_settings){ .size_bytes = agent->config->records_bytes,
                                     .age_ms = agent->config->records_ms,
                                     .features = &agent->config->features,
                                     .environment = &agent->config->environment,
                                     .devices = &agent->devices };
}

static void on_reloaded(void *context, bool has_replaced)
{
    struct agent *agent = context;
    if (agent->trust)
        trust_reload(agent->trust);
    if (!has_replaced)
        return;
    installed_configure(agent->drivers, agent->config, &agent->devices);
    struct record_settings settings = record_settings_of(agent);
    records_configure(agent->records, &settings);
    store_set_limit(agent->cache.store, agent->config->cache_bytes);
    jit_set_limit(agent->jit, agent->config->jit_cache_bytes);
    configure_queue(agent);
    policy_review(&agent->policy);
    connections_say_hello(&agent->connections);
}

static void on_devices_changed(void *context)
{
    struct agent *agent = context;
    configure_queue(agent);
    policy_review(&agent->policy);
    connections_say_hello(&agent->connections);
}

static void begin_reload(void *context)
{
    reload_begin(context);
}

static void announce(void *context)
{
    connections_announce(context);
}

static void drop_distrusted(void *context)
{
    connections_drop_distrusted(context);
}

static int open_cache(struct agent *agent, struct error *err)
{
    struct store_settings settings = { .state_dir = agent->state.path,
                                       .work_fd = agent->state.work_fd,
                                       .limit_bytes = agent->config->cache_bytes,
                                       .uid = agent->isolation.sandbox.uid,
                                       .gid = agent->isolation.sandbox.gid };
    return cache_open(&agent->cache, &settings, err);
}

static int find_devices(struct agent *agent, struct error *err)
{
    struct agent_config *config = agent->config;
    devices_load(config, agent->isolation.sandbox.uid, agent->state.path, &agent->devices);
    if (config->granted && devices_keep_granted(&agent->devices, config, err) < 0)
        return -1;
    devices_add_library_path(&agent->devices, config);
    agent->drivers = installed_new(agent->state.path);
    installed_configure(agent->drivers, config, &agent->devices);
    (void)installed_now(agent->drivers);
    return 0;
}

static void open_jobs(struct agent *agent)
{
    struct isolation *isolation = &agent->isolation;
    queue_init(&agent->queue, &agent->devices, policy_queue_rules(&agent->policy));
    configure_queue(agent);
    isolation_open(isolation, agent->config, &agent->state, &agent->devices);
    struct record_settings settings = record_settings_of(agent);
    agent->records = records_new(agent->state.path, agent->cache.store, &isolation->sandbox,
                                 agent->drivers, &settings);
    agent->demand = demand_open(&agent->cache, isolation->fault ? NULL : isolation->factory,
                                &isolation->sandbox);
    agent->jit = jit_new(agent->state.path, &isolation->sandbox, agent->records);
    jit_set_limit(agent->jit, agent->config->jit_cache_bytes);
    agent->jobs = (struct job_services){ .config = agent->config,
                                         .isolation = isolation,
                                         .queue = &agent->queue,
                                         .policy = &agent->policy,
                                         .layers = agent->cache.layers,
                                         .records = agent->records,
                                         .gauge = gauge_new(&agent->queue, agent->config),
                                         .peaks = peaks_new(agent->state.path),
                                         .on_job_over = lifecycle_check_finished,
                                         .context = &agent->lifecycle };
    company_init(&agent->jobs.company);
}

static void open_server(struct agent *agent)
{
    const struct sandbox_config *sandbox = &agent->isolation.sandbox;
    agent->sessions = (struct session_services){
        .trees = { .cache = &agent->cache,
                   .system_paths = &sandbox->system_paths,
                   .device_nodes = &sandbox->device_nodes,
                   .environment = &agent->config->environment },
        .demand = agent->demand,
        .jit = agent->jit,
        .records = agent->records,
        .jobs = &agent->jobs,
    };
    agent->runner = (struct runner){ .config = agent->config,
                                     .state_dir = agent->state.path,
                                     .devices = &agent->devices,
                                     .drivers = agent->drivers,
                                     .isolation = &agent->isolation,
                                     .queue = &agent->queue,
                                     .policy = &agent->policy,
                                     .trust = agent->trust };
    connections_init(&agent->connections, &agent->runner, &agent->sessions,
                     (struct connection_handlers){ lifecycle_admit_session,
                                                   lifecycle_on_connection_closed,
                                                   &agent->lifecycle });
}

static void open_lifecycle(struct agent *agent)
{
    agent->reload =
        (struct reload){ agent->config, &agent->devices, &agent->isolation, on_reloaded, agent };
    agent->lifecycle = (struct lifecycle){ .config = agent->config,
                                           .state = &agent->state,
                                           .policy = &agent->policy,
                                           .jobs = &agent->jobs,
                                           .connections = &agent->connections,
                                           .on_reload = begin_reload,
                                           .context = &agent->reload };
    lifecycle_open(&agent->lifecycle);
    struct recheck_settings settings = { agent->config, agent->state.path, &agent->devices,
                                         on_devices_changed, agent };
    driver_watch_start(&agent->driver_watch, agent->drivers, &agent->connections,
                       recheck_new(settings));
}

static int open_floors(struct agent *agent, struct error *err)
{
    if (sandbox_choose_user(&agent->isolation.sandbox, err) < 0 ||
        state_open(agent->config->state, &agent->state, err) < 0 || open_cache(agent, err) < 0 ||
        find_devices(agent, err) < 0)
        return -1;
    if (agent->config->is_daemon)
        state_sync(&agent->state);
    open_jobs(agent);
    open_server(agent);
    open_lifecycle(agent);
    if (policy_open(&agent->policy, agent->config, agent->state.path, &agent->queue, announce,
                    &agent->connections, err) < 0)
        return -1;
    struct trust_handlers handlers = { drop_distrusted, announce, &agent->connections };
    return agent->trust
               ? trust_start(agent->trust, agent->state.path, agent->policy.lane, handlers, err)
               : 0;
}

struct agent *agent_new(struct agent_config *config, struct trust *trust, struct error *err)
{
    struct agent *agent = xalloc(sizeof *agent);
    agent->config = config;
    agent->trust = trust;
    if (config->is_daemon)
        audit_open();
    if (open_floors(agent, err) == 0)
        return agent;
    agent_free(agent);
    return NULL;
}

void agent_free(struct agent *agent)
{
    /* Work that is still under way reports to the floors, so it ends while they all stand. */
    reload_close(&agent->reload);
    driver_watch_stop(&agent->driver_watch);
    connections_clear(&agent->connections);
    jit_finish_work(agent->jit);
    accounts_finish_work(&agent->policy.accounts);
    jit_free(agent->jit);

    lifecycle_close(&agent->lifecycle);
    gauge_free(agent->jobs.gauge);
    peaks_free(agent->jobs.peaks);
    demand_close(agent->demand);
    records_free(agent->records);
    cache_close(&agent->cache);
    policy_close(&agent->policy); /* after the files, whose memory its accounts count */
    isolation_close(&agent->isolation);
    queue_clear(&agent->queue);
    state_close(&agent->state);
    devices_clear(&agent->devices);
    installed_free(agent->drivers);
    audit_close();
    free(agent);
}

struct connections *agent_connections(struct agent *agent)
{
    return &agent->connections;
}

void agent_take_signals(struct agent *agent)
{
    lifecycle_take_signals(&agent->lifecycle);
}

int agent_run(struct agent *agent, struct error *err)
{
    loop_run();
    if (agent->config->is_daemon && agent->lifecycle.lost_state)
        return error_set(err, 0, "the state folder %s was removed", agent->state.path);
    return 0;
}
