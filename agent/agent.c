#include "agent/agent.h"

#include "agent/connection.h"
#include "base/arch.h"
#include "base/loader.h"
#include "base/path.h"

#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    STOP_DEADLINE_MS = 6000
};

const char *const agent_abilities[] = { "run", NULL };

static unsigned choose_slots(const struct agent *agent)
{
    cpu_set_t cpus;
    unsigned shares = 0, cpu_count = sched_getaffinity(0, sizeof cpus, &cpus) == 0
                                         ? (unsigned)CPU_COUNT(&cpus)
                                         : 1;
    array_each(device, &agent->devices.list)
        shares += device->shares;
    return agent->config.slots ? (unsigned)agent->config.slots : LARGER(cpu_count, shares);
}

/* GPU containers put NVIDIA's libraries in a folder that only their own LD_LIBRARY_PATH names. */
static void find_nvidia_libraries(struct agent *agent)
{
    struct agent_config *config = &agent->config;
    bool has_nvidia = false;
    array_each(device, &agent->devices.list)
        has_nvidia |= device->uuid != NULL;
    if (!has_nvidia || environment_get(&config->environment, "LD_LIBRARY_PATH"))
        return;
    struct loader loader = { 0 };
    auto_free char *usual = loader_search_system(&loader, "libcuda.so.1");
    auto_free char *other =
        loader_search(&loader, "libcuda.so.1", (const char *[]){ "/usr/local/nvidia/lib64", NULL });
    loader_clear(&loader);
    if (!usual && other)
        array_push(&config->environment.variables,
                   variable_new(&config->arena, "LD_LIBRARY_PATH", "/usr/local/nvidia/lib64",
                                RRUN__VARIABLE__LAYER__RUNNER, "the runner's driver"));
}

static void add_system_paths(struct sandbox_config *sandbox, const struct strings *paths)
{
    array_each(path, paths)
        if (path_is_clean(*path) && (*path)[1] &&
            !path_below_any(*path, strings_list(&sandbox->system_paths)))
            strings_add(&sandbox->system_paths, *path);
}

static void describe_sandbox(struct agent *agent)
{
    struct sandbox_config *sandbox = &agent->sandbox;
    sandbox->work_dir = agent->state.work_path;
    sandbox_add_default_system_paths(sandbox);
    add_system_paths(sandbox, &agent->config.system);
    auto_strings struct strings library_folders = { 0 };
    const char *search_path = environment_get(&agent->config.environment, "LD_LIBRARY_PATH");
    strings_split(&library_folders, search_path ? search_path : "", ":");
    add_system_paths(sandbox, &library_folders);

    strings_add_all(&sandbox->hidden_paths, &agent->config.hide);
    strings_add(&sandbox->hidden_paths, agent->state.path);
    strings_add(&sandbox->hidden_paths, "/etc/rrun");
    auto_free char *identity =
        agent->config.identity ? realpath(agent->config.identity, NULL) : NULL;
    if (identity)
        strings_add(&sandbox->hidden_paths, identity);
    array_each(device, &agent->devices.list)
        array_each(node, &device->nodes)
            strings_add_new(&sandbox->device_nodes, *node);
}

static void on_stop_signal(void *context)
{
    agent_stop(context);
}

static void on_child_signal(void *context)
{
    (void)context;
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
}

static void on_stop_deadline(void *context)
{
    (void)context;
    loop_quit();
}

int agent_open(struct agent *agent, struct error *err)
{
    TAILQ_INIT(&agent->connections);
    agent->store = (struct store){ .objects_fd = -1,
                                   .total_fd = -1,
                                   .limit_bytes = agent->config.cache_bytes };
    if (sandbox_choose_user(&agent->sandbox, err) < 0 ||
        state_open(agent->config.state, &agent->state, err) < 0)
        return -1;
    agent->store.work_fd = agent->state.work_fd;
    agent->store.uid = agent->sandbox.uid;
    agent->store.gid = agent->sandbox.gid;
    agent->transfers.store = &agent->store;
    if (store_open(&agent->store, agent->state.path, err) < 0 ||
        layers_init(&agent->layers, &agent->store, agent->state.work_fd, err) < 0)
        return -1;

    devices_load(&agent->config, agent->sandbox.uid, &agent->devices);
    find_nvidia_libraries(agent);
    if (!agent->devices.list.count)
        cpu_driver_find(agent->state.path, &agent->config.environment, &agent->cpu_driver);
    queue_init(&agent->queue, &agent->devices, choose_slots(agent));

    describe_sandbox(agent);
    agent->factory = sandbox_factory_new(&agent->sandbox);
    struct error fault;
    if (sandbox_prepare(agent->factory, SANDBOX_FULL, &fault) < 0)
        agent->isolation_fault = xstrdup(fault.text);

    watch_signal(&agent->signals[0], SIGTERM, on_stop_signal, agent);
    watch_signal(&agent->signals[1], SIGINT, on_stop_signal, agent);
    watch_signal(&agent->signals[2], SIGHUP, on_stop_signal, agent);
    watch_signal(&agent->signals[3], SIGCHLD, on_child_signal, agent);
    watch_init_timer(&agent->stop_deadline, on_stop_deadline, agent);
    return 0;
}

void agent_stop(struct agent *agent)
{
    if (agent->stopping)
        return;
    agent->stopping = true;
    while (!TAILQ_EMPTY(&agent->connections))
        connection_close(TAILQ_FIRST(&agent->connections), "the agent is stopping");
    watch_after(&agent->stop_deadline, STOP_DEADLINE_MS);
    if (!agent->job_count)
        loop_quit();
}

void agent_on_job_gone(struct agent *agent)
{
    if (--agent->job_count == 0 && agent->stopping)
        loop_quit();
}

void agent_close(struct agent *agent)
{
    for (size_t i = 0; i < COUNT_OF(agent->signals); i++)
        watch_clear(&agent->signals[i]);
    watch_clear(&agent->stop_deadline);
    sandbox_factory_free(agent->factory);
    queue_clear(&agent->queue);
    layers_clear(&agent->layers);
    store_close(&agent->store);
    state_close(&agent->state);
    devices_clear(&agent->devices);
    cpu_driver_clear(&agent->cpu_driver);
    strings_clear(&agent->sandbox.system_paths);
    strings_clear(&agent->sandbox.hidden_paths);
    strings_clear(&agent->sandbox.device_nodes);
    free(agent->isolation_fault);
}

static Rrun__Device *describe_device(const struct device *device, struct arena *arena)
{
    Rrun__Device *message = arena_new(arena, Rrun__Device, 1);
    rrun__device__init(message);
    message->id = bytes_of(device->id);
    message->model = bytes_of(device->model);
    message->driver = bytes_of(device->driver);
    message->fault = bytes_of(device->fault);
    message->shares = device->shares;
    message_set_list(message, features, arena, &device->features);
    return message;
}

Rrun__Hello *agent_describe(const struct agent *agent, struct arena *arena)
{
    Rrun__Hello *hello = arena_new(arena, Rrun__Hello, 1);
    rrun__hello__init(hello);
    char name[HOST_NAME_MAX + 1] = "";
    (void)gethostname(name, sizeof name - 1);
    hello->protocol = PROTOCOL_VERSION;
    hello->oldest_protocol = PROTOCOL_OLDEST_VERSION;
    hello->version = bytes_of(RRUN_VERSION);
    hello->name = bytes_copy(arena, name);
    hello->architecture = bytes_of(ARCH_NAME);
    hello->slots = agent->queue.slots.total;
    hello->driver = bytes_of(agent->cpu_driver.version);
    hello->driver_name = bytes_of(agent->cpu_driver.name);
    hello->isolation_fault = bytes_of(agent->isolation_fault);
    message_set_list(hello, features, arena, &agent->config.features);
    hello->abilities = arena_new(arena, ProtobufCBinaryData, COUNT_OF(agent_abilities));
    for (const char *const *ability = agent_abilities; *ability; ability++)
        hello->abilities[hello->n_abilities++] = bytes_of(*ability);
    hello->devices = arena_new(arena, Rrun__Device *, agent->devices.list.count);
    array_each(device, &agent->devices.list)
        hello->devices[hello->n_devices++] = describe_device(device, arena);
    return hello;
}
