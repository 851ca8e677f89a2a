/* Answers questions about NVIDIA's GPUs until its input ends. A question is a line, "TOPIC UUID".
 * Its answer is lines of a word and its values, and then the line "end". What NVML does not tell is
 * left out.
 *
 *     describe    memory BYTES
 *     usage       used BYTES, then process PID BYTES for each, then used BYTES again
 *
 * The agent is static and cannot load NVML, so it carries this small dynamic program. The few
 * declarations stand here so that building rrun needs no CUDA. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    PROCESSES_MAX = 1024,
    ANSWER_TIMEOUT_S = 30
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

static void describe(void *device)
{
    struct memory memory;
    if (read_memory(device, &memory) == 0)
        printf("memory %llu\n", memory.total);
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

static void answer(const char *topic, const char *uuid)
{
    static const struct {
        const char *name;
        void (*print)(void *device);
    } topics[] = { { "describe", describe }, { "usage", usage } };
    void *device = NULL;
    if (CALL("nvmlDeviceGetHandleByUUID", (const char *, void **), uuid, &device) != 0)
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
    if (!start || start() != 0)
        return 1;
    char topic[32], uuid[128];
    for (alarm(0); scanf("%31s %127s", topic, uuid) == 2; alarm(0)) {
        alarm(ANSWER_TIMEOUT_S);
        answer(topic, uuid);
        if (puts("end") < 0 || fflush(stdout) != 0)
            return 1;
    }
    return 0;
}
