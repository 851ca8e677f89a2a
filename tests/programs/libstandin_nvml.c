/* Stands in for libnvidia-ml.so.1, with the one GPU whose node $STANDIN_GPU names. See
 * standin_gpu.h for how that keeps its memory. */
#include "standin_gpu.h"

#include <stdlib.h>

struct memory {
    unsigned long long total, free, used;
};

struct process {
    unsigned pid;
    unsigned long long bytes;
    unsigned instances[2];
};

int nvmlInit_v2(void);
int nvmlDeviceGetHandleByUUID(const char *uuid, void **device);
int nvmlDeviceGetMemoryInfo(void *device, struct memory *memory);
int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, struct process *list);
int nvmlDeviceGetGraphicsRunningProcesses_v3(void *device, unsigned *count, struct process *list);

static int node_fd;

int nvmlInit_v2(void)
{
    node_fd = open(getenv("STANDIN_GPU"), O_RDWR);
    if (node_fd >= 0)
        count_up(node_fd, STARTS_AT);
    return node_fd < 0;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, void **device)
{
    *device = &node_fd;
    return uuid[0] != 'G';
}

int nvmlDeviceGetMemoryInfo(void *device, struct memory *memory)
{
    (void)device;
    *memory = (struct memory){ .total = (unsigned long long)GPU_GIB << 30 };
    for (int gib = 0; gib < GPU_GIB; gib++)
        memory->used += holder_of(node_fd, gib) || byte_at(node_fd, gib) ? 1ULL << 30 : 0;
    memory->free = memory->total - memory->used;
    return 0;
}

/* With $STANDIN_PID_OFFSET, its pids are those of another namespace. */
static int list_processes(unsigned *count, struct process *list)
{
    const char *offset = getenv("STANDIN_PID_OFFSET");
    *count = 0;
    for (int gib = 0; gib < GPU_GIB; gib++) {
        unsigned pid = (unsigned)holder_of(node_fd, gib), i = 0;
        if (!pid)
            continue;
        pid += offset ? (unsigned)strtoul(offset, NULL, 10) : 0;
        while (i < *count && list[i].pid != pid)
            i++;
        if (i == *count)
            list[(*count)++] = (struct process){ pid };
        list[i].bytes += 1ULL << 30;
    }
    return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, struct process *list)
{
    (void)device;
    count_up(node_fd, LOOKS_AT);
    return list_processes(count, list);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(void *device, unsigned *count, struct process *list)
{
    (void)device;
    return list_processes(count, list);
}
