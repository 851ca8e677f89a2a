/* Answers questions about NVIDIA's GPUs until its input ends. A question is a line, "TOPIC NAME",
 * where NAME is a UUID or a PCI address. Its answer is lines of a word and its values, and then the
 * line "end". What NVML does not tell is left out.
 *
 *     describe    uuid UUID, memory BYTES, capability 90, compute prohibited or compute exclusive,
 *                 mig on or mig off, and for each compute instance of MIG:
 *                 instance GPU_INSTANCE COMPUTE_INSTANCE UUID BYTES MODEL
 *     usage       used BYTES, then process PID BYTES for each, then used BYTES again
 *
 * The answer to either may be only "error mismatch" or "error lost".
 *
 * The few declarations stand here so that building rrun needs no CUDA. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    PROCESSES_MAX = 1024,
    TEXT_MAX_BYTES = 96,
    ANSWER_TIMEOUT_S = 30
};

/* From nvml.h's nvmlReturn_t and nvmlComputeMode_t. */
enum {
    ERROR_GPU_IS_LOST = 15,
    ERROR_VERSION_MISMATCH = 18,
    COMPUTE_PROHIBITED = 2,
    COMPUTE_EXCLUSIVE_PROCESS = 3
};

#define NOT_AVAILABLE (~0ULL)

struct memory {
    unsigned long long total, free, used;
};

struct memory_v2 {
    unsigned version;
    unsigned long long total, reserved, free, used;
};

struct process {
    unsigned pid;
    unsigned long long bytes;
    unsigned gpu_instance, compute_instance;
};

static void *library;

/* Calls one of NVML's functions, which give 0 for success. A driver that lacks it gives -1. */
#define CALL(name, parameters, ...)                                                                \
    (dlsym(library, name) ? ((int(*) parameters)dlsym(library, name))(__VA_ARGS__) : -1)

/* Leaves out what the driver keeps for itself, as CUDA does. Drivers before 510 do not tell it. */
static int read_memory(void *device, struct memory *ret)
{
    struct memory_v2 memory = { (unsigned)sizeof memory | 2 << 24 };
    if (CALL("nvmlDeviceGetMemoryInfo_v2", (void *, struct memory_v2 *), device, &memory) != 0)
        return CALL("nvmlDeviceGetMemoryInfo", (void *, struct memory *), device, ret);
    *ret = (struct memory){ memory.total - memory.reserved, memory.free, memory.used };
    return 0;
}

static int read_number(const char *function, void *device, unsigned *ret)
{
    return CALL(function, (void *, unsigned *), device, ret);
}

static int read_text(const char *function, void *device, char ret[TEXT_MAX_BYTES])
{
    return CALL(function, (void *, char *, unsigned), device, ret, TEXT_MAX_BYTES);
}

static void describe_instance(void *instance)
{
    unsigned gpu_id, compute_id;
    char uuid[TEXT_MAX_BYTES], model[TEXT_MAX_BYTES];
    struct memory memory;
    if (read_number("nvmlDeviceGetGpuInstanceId", instance, &gpu_id) == 0 &&
        read_number("nvmlDeviceGetComputeInstanceId", instance, &compute_id) == 0 &&
        read_text("nvmlDeviceGetUUID", instance, uuid) == 0)
        printf("instance %u %u %s %llu %s\n", gpu_id, compute_id, uuid,
               read_memory(instance, &memory) == 0 ? memory.total : 0,
               read_text("nvmlDeviceGetName", instance, model) == 0 ? model : "");
}

/* The indexes of instances have gaps. */
static void describe_mig(void *device)
{
    unsigned is_on, pending, count;
    if (CALL("nvmlDeviceGetMigMode", (void *, unsigned *, unsigned *), device, &is_on, &pending))
        return;
    printf("mig %s\n", is_on ? "on" : "off");
    if (!is_on || read_number("nvmlDeviceGetMaxMigDeviceCount", device, &count) != 0)
        return;
    for (unsigned i = 0; i < count; i++) {
        void *instance;
        if (CALL("nvmlDeviceGetMigDeviceHandleByIndex", (void *, unsigned, void **), device, i,
                 &instance) == 0)
            describe_instance(instance);
    }
}

static void describe(void *device)
{
    char uuid[TEXT_MAX_BYTES];
    if (read_text("nvmlDeviceGetUUID", device, uuid) == 0)
        printf("uuid %s\n", uuid);
    struct memory memory;
    if (read_memory(device, &memory) == 0)
        printf("memory %llu\n", memory.total);
    int major, minor;
    if (!CALL("nvmlDeviceGetCudaComputeCapability", (void *, int *, int *), device, &major, &minor))
        printf("capability %d%d\n", major, minor);
    unsigned mode;
    if (read_number("nvmlDeviceGetComputeMode", device, &mode) == 0 &&
        (mode == COMPUTE_PROHIBITED || mode == COMPUTE_EXCLUSIVE_PROCESS))
        printf("compute %s\n", mode == COMPUTE_PROHIBITED ? "prohibited" : "exclusive");
    describe_mig(device);
}

static void print_used(void *device)
{
    struct memory memory;
    if (read_memory(device, &memory) == 0)
        printf("used %llu\n", memory.used);
}

/* Versions 3 and 2 of these functions take the same list. */
static void print_processes(void *device, const char *kind)
{
    static struct process processes[PROCESSES_MAX];
    for (int version = 3; version >= 2; version--) {
        char name[64];
        unsigned count = PROCESSES_MAX;
        snprintf(name, sizeof name, "nvmlDeviceGet%sRunningProcesses_v%d", kind, version);
        if (CALL(name, (void *, unsigned *, struct process *), device, &count, processes) != 0)
            continue;
        for (unsigned i = 0; i < count && i < PROCESSES_MAX; i++)
            if (processes[i].bytes != NOT_AVAILABLE)
                printf("process %u %llu\n", processes[i].pid, processes[i].bytes);
        return;
    }
}

static void usage(void *device)
{
    print_used(device);
    print_processes(device, "Compute");
    print_processes(device, "Graphics");
    print_used(device);
}

static void answer(const char *topic, const char *name)
{
    static const struct {
        const char *name;
        void (*print)(void *device);
    } topics[] = { { "describe", describe }, { "usage", usage } };
    void *device = NULL;
    const char *is_address = strchr(name, ':');
    const char *find =
        is_address ? "nvmlDeviceGetHandleByPciBusId_v2" : "nvmlDeviceGetHandleByUUID";
    int result = CALL(find, (const char *, void **), name, &device);
    /* A search by UUID gives this error whichever GPU is lost. */
    if (result == ERROR_GPU_IS_LOST && is_address)
        puts("error lost");
    if (result != 0)
        return;
    for (size_t i = 0; i < sizeof topics / sizeof topics[0]; i++)
        if (strcmp(topic, topics[i].name) == 0)
            topics[i].print(device);
}

int main(void)
{
    /* The agent stops waiting sooner. The alarm keeps a sick driver from piling up helpers. */
    alarm(ANSWER_TIMEOUT_S);
    library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    int (*start)(void) = library ? (int (*)(void))dlsym(library, "nvmlInit_v2") : NULL;
    int result = start ? start() : -1;
    if (result != 0 && result != ERROR_VERSION_MISMATCH)
        return 1;
    char topic[32], name[128];
    for (alarm(0); scanf("%31s %127s", topic, name) == 2; alarm(0)) {
        alarm(ANSWER_TIMEOUT_S);
        if (result == ERROR_VERSION_MISMATCH)
            puts("error mismatch");
        else
            answer(topic, name);
        if (puts("end") < 0 || fflush(stdout) != 0)
            return 1;
    }
    return 0;
}
