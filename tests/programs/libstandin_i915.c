/* For LD_PRELOAD: stands in for the i915 kernel driver of a Tiger Lake GPU, so that Intel's real
 * user-space driver finds devices, compiles kernels and submits them. No kernel is executed.
 *
 * The numbers and layouts are those of the kernel's i915_drm.h, which libc does not carry. */
#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    DRM_TYPE = 'd',
    VERSION = 0x00,
    GET_PARAMETER = 0x46,
    CREATE_BUFFER = 0x5b,
    EXECUTE = 0x69,
    CREATE_CONTEXT = 0x6d,
    ADOPT_MEMORY = 0x73,
    GET_CONTEXT_PARAMETER = 0x74,
    QUERY = 0x79,
    CREATE_ADDRESS_SPACE = 0x7a,

    ADDRESS_SPACE_SIZE = 3, /* a context's parameter */
    ADDRESS_BITS = 48,
    HANDLES_MAX = 65536
};

struct version {
    int numbers[3];
    size_t name_size;
    char *name;
};

struct parameter {
    int which, *value;
};

struct context_parameter {
    uint32_t context, size;
    uint64_t which, value;
};

struct memory {
    char *start;
    uint64_t size;
    uint32_t flags, handle;
};

/* A buffer, and where the GPU sees it. */
struct placed {
    uint32_t handle, unused[5];
    uint64_t address, more[3];
};

struct submission {
    const struct placed *buffers; /* the last holds the commands */
    uint32_t count, start_offset;
};

static struct memory adopted[HANDLES_MAX];

static uint32_t new_handle(void)
{
    static _Atomic uint32_t last;
    return ++last % HANDLES_MAX;
}

static int parameter_value(int which)
{
    switch (which) {
    case 4: /* the PCI product */
        return 0x9a49;
    case 33: /* subslices */
        return 6;
    case 34: /* execution units */
        return 96;
    case 51: /* timestamps in a second */
        return 19200000;
    default: /* most of the others ask for a feature */
        return 1;
    }
}

static uint32_t *find_words(const struct submission *submission, uint64_t address)
{
    for (uint32_t i = 0; i < submission->count; i++) {
        const struct memory *memory = &adopted[submission->buffers[i].handle % HANDLES_MAX];
        uint64_t offset = (address - submission->buffers[i].address) % (1ULL << ADDRESS_BITS);
        if (offset < memory->size)
            return (void *)(memory->start + offset);
    }
    return NULL;
}

static uint64_t join(const uint32_t *words)
{
    return (uint64_t)words[1] << 32 | words[0];
}

/* The driver waits for a number that a PIPE_CONTROL command stores, so only those are obeyed. */
static void execute(const struct submission *submission, uint64_t address)
{
    enum {
        BATCH_END = 0x0a,
        FIRST_LONG_COMMAND = 0x10,
        BATCH_START = 0x31,
        COMES_BACK = 1 << 22,
        ONE_WORD_PIPELINE = 0x0d,
        PIPE_CONTROL = 0x7a00,
        STORE_IMMEDIATE = 1
    };
    const uint32_t *command = find_words(submission, address);
    while (command && command[0] >> 23 != BATCH_END) {
        uint32_t opcode = command[0] >> 23;
        bool stores = command[0] >> 16 == PIPE_CONTROL && (command[1] >> 14) % 4 == STORE_IMMEDIATE;
        uint32_t *target = stores ? find_words(submission, join(command + 2)) : NULL;
        if (target)
            memcpy(target, command + 4, sizeof(uint64_t));
        if (opcode == BATCH_START && (command[0] & COMES_BACK))
            execute(submission, join(command + 1));
        if (opcode == BATCH_START && !(command[0] & COMES_BACK))
            command = find_words(submission, join(command + 1));
        else if (opcode < FIRST_LONG_COMMAND || command[0] >> 27 == ONE_WORD_PIPELINE)
            command++;
        else
            command += 2 + (uint8_t)command[0];
    }
}

/* Gives false for what an older kernel would not know either. */
static bool answer(unsigned number, void *argument)
{
    struct version *version = argument;
    struct parameter *parameter = argument;
    struct context_parameter *of_context = argument;
    struct memory *memory = argument;
    const struct submission *submission = argument;
    uint32_t *words = argument;
    switch (number) {
    case VERSION:
        version->name_size = (size_t)snprintf(version->name, version->name_size, "i915");
        return true;
    case GET_PARAMETER:
        *parameter->value = parameter_value(parameter->which);
        return true;
    case GET_CONTEXT_PARAMETER:
        if (of_context->which == ADDRESS_SPACE_SIZE)
            of_context->value = 1ULL << ADDRESS_BITS;
        return of_context->which == ADDRESS_SPACE_SIZE;
    case CREATE_CONTEXT:
        words[0] = new_handle();
        return true;
    case CREATE_BUFFER:
        words[2] = new_handle();
        return true;
    case CREATE_ADDRESS_SPACE:
        words[3] = new_handle();
        return true;
    case ADOPT_MEMORY:
        memory->handle = new_handle();
        adopted[memory->handle] = *memory;
        return true;
    case EXECUTE:
        execute(submission,
                submission->buffers[submission->count - 1].address + submission->start_offset);
        return true;
    default:
        return number != QUERY;
    }
}

int ioctl(int fd, unsigned long request, ...)
{
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    /* A node that the driver could not open must fail as it would on a real machine. */
    struct stat info;
    if (_IOC_TYPE(request) != DRM_TYPE || fstat(fd, &info) < 0 || !S_ISCHR(info.st_mode))
        return (int)syscall(SYS_ioctl, fd, request, argument);
    if (answer(_IOC_NR(request), argument))
        return 0;
    errno = EINVAL;
    return -1;
}
