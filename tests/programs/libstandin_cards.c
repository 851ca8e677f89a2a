/* Stands in for libnvidia-ml.so.1, with the GPUs and MIG instances in the file $STANDIN_CARDS. Each
 * start adds a byte to the file $STANDIN_STARTS. A line is one of these:
 *
 *     UUID PCI_ADDRESS MIG_MODE COMPUTE_MODE GIB MODEL
 *     UUID CARDS_UUID GPU_INSTANCE COMPUTE_INSTANCE GIB MODEL
 *
 * A first card with the model "mismatch" makes the start fail, and one with "lost" is lost. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    ENTRIES_MAX = 32,
    INSTANCES_MAX = 7,
    NOT_FOUND = 6,
    GPU_IS_LOST = 15,
    VERSION_MISMATCH = 18
};

struct entry {
    char uuid[64], place[64], model[64];
    unsigned number, compute_instance, gib;
};

int nvmlInit_v2(void);
int nvmlDeviceGetHandleByUUID(const char *uuid, struct entry **ret);
int nvmlDeviceGetHandleByPciBusId_v2(const char *address, struct entry **ret);
int nvmlDeviceGetUUID(struct entry *entry, char *ret, unsigned size);
int nvmlDeviceGetName(struct entry *entry, char *ret, unsigned size);
int nvmlDeviceGetMemoryInfo(struct entry *entry, unsigned long long ret[3]);
int nvmlDeviceGetCudaComputeCapability(struct entry *entry, int *major, int *minor);
int nvmlDeviceGetMigMode(struct entry *entry, unsigned *current, unsigned *pending);
int nvmlDeviceGetMaxMigDeviceCount(struct entry *entry, unsigned *ret);
int nvmlDeviceGetMigDeviceHandleByIndex(struct entry *card, unsigned index, struct entry **ret);
int nvmlDeviceGetGpuInstanceId(struct entry *entry, unsigned *ret);
int nvmlDeviceGetComputeInstanceId(struct entry *entry, unsigned *ret);
int nvmlDeviceGetComputeMode(struct entry *entry, unsigned *ret);

static struct entry entries[ENTRIES_MAX], *end = entries;

int nvmlInit_v2(void)
{
    FILE *starts = fopen(getenv("STANDIN_STARTS"), "a");
    if (!starts || fputc('.', starts) < 0 || fclose(starts) != 0)
        abort();
    FILE *file = fopen(getenv("STANDIN_CARDS"), "r");
    char numbers[3][16];
    for (; file && end < entries + ENTRIES_MAX &&
           fscanf(file, "%63s %63s %15s %15s %15s %63[^\n]", end->uuid, end->place, numbers[0],
                  numbers[1], numbers[2], end->model) == 6;
         end++) {
        end->number = (unsigned)strtoul(numbers[0], NULL, 10);
        end->compute_instance = (unsigned)strtoul(numbers[1], NULL, 10);
        end->gib = (unsigned)strtoul(numbers[2], NULL, 10);
    }
    if (!file || fclose(file) != 0)
        return 1;
    return strcmp(entries->model, "mismatch") == 0 ? VERSION_MISMATCH : 0;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, struct entry **ret)
{
    if (strcmp(entries->model, "lost") == 0)
        return GPU_IS_LOST;
    for (*ret = entries; *ret < end; ++*ret)
        if (strcmp((*ret)->uuid, uuid) == 0)
            return 0;
    return NOT_FOUND;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *address, struct entry **ret)
{
    for (*ret = entries; *ret < end; ++*ret)
        if (strcmp((*ret)->place, address) == 0)
            return strcmp((*ret)->model, "lost") == 0 ? GPU_IS_LOST : 0;
    return NOT_FOUND;
}

int nvmlDeviceGetUUID(struct entry *entry, char *ret, unsigned size)
{
    return snprintf(ret, size, "%s", entry->uuid) < 0;
}

int nvmlDeviceGetName(struct entry *entry, char *ret, unsigned size)
{
    return snprintf(ret, size, "%s", entry->model) < 0;
}

int nvmlDeviceGetMemoryInfo(struct entry *entry, unsigned long long ret[3])
{
    ret[0] = ret[1] = (unsigned long long)entry->gib << 30;
    ret[2] = 0;
    return 0;
}

int nvmlDeviceGetCudaComputeCapability(struct entry *entry, int *major, int *minor)
{
    *major = strstr(entry->model, "H100") ? 9 : 12;
    *minor = 0;
    return 0;
}

int nvmlDeviceGetMigMode(struct entry *entry, unsigned *current, unsigned *pending)
{
    *current = entry->number;
    *pending = !entry->number;
    return 0;
}

int nvmlDeviceGetMaxMigDeviceCount(struct entry *entry, unsigned *ret)
{
    (void)entry;
    *ret = INSTANCES_MAX;
    return 0;
}

/* Backwards, so that the first indexes are gaps and the order is not that of /proc. */
int nvmlDeviceGetMigDeviceHandleByIndex(struct entry *card, unsigned index, struct entry **ret)
{
    for (*ret = entries; *ret < end; ++*ret)
        if (strcmp((*ret)->place, card->uuid) == 0 && ++index == INSTANCES_MAX)
            return 0;
    return NOT_FOUND;
}

int nvmlDeviceGetGpuInstanceId(struct entry *entry, unsigned *ret)
{
    *ret = entry->number;
    return 0;
}

int nvmlDeviceGetComputeInstanceId(struct entry *entry, unsigned *ret)
{
    *ret = entry->compute_instance;
    return 0;
}

int nvmlDeviceGetComputeMode(struct entry *entry, unsigned *ret)
{
    *ret = entry->compute_instance;
    return 0;
}
