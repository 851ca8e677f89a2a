#include "controller/attempt/shortage.h"

#include <string.h>

enum {
    PIECE_MAX_BYTES = 8192
};

/* In lower case, with a blank for each underscore. A bare "OutOfMemory" is left out, since that is
 * how tests are named. */
static const char *const phrases[] = {
    "out of memory",        /* CUDA's and HIP's messages, and most programs' own */
    "out of device memory", /* Level Zero, Unified Runtime, Vulkan */
    "erroroutof",           /* hipErrorOutOfMemory, vk::Result::eErrorOutOfDeviceMemory */
    "outofmemoryerror",     /* PyTorch, CuPy */
    "errormemoryallocation",
    "allocation failure", /* OpenCL */
    "out of resources",
    "alloc failed",       /* cuBLAS, cuFFT, cuDNN */
    "resource exhausted", /* XLA */
    "bad alloc",          /* Thrust, RMM */
    "not enough memory",
};

void shortage_scan(struct shortage *shortage, const char *data, size_t size)
{
    char text[sizeof shortage->recent + PIECE_MAX_BYTES];
    size_t length = sizeof shortage->recent;
    memcpy(text, shortage->recent, length);
    for (size_t i = size - SMALLER(size, PIECE_MAX_BYTES); i < size; i++) {
        char c = data[i];
        text[length++] = (char)(c == '_' ? ' ' : c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
    }
    memcpy(shortage->recent, text + length - sizeof shortage->recent, sizeof shortage->recent);
    for (size_t i = 0; i < COUNT_OF(phrases) && !shortage->is_named; i++)
        shortage->is_named = memmem(text, length, phrases[i], strlen(phrases[i])) != NULL;
}
