/* Prints the name and the driver version of the first OpenCL CPU device, one to a line. Its
 * argument, if any, follows as a last line, which tells a whole answer from a crash.
 *
 * The few OpenCL constants stand here so that building rrun needs no OpenCL headers. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

enum {
    DEVICE_TYPE_CPU = 2,
    PLATFORM_NAME = 0x902,
    DRIVER_VERSION = 0x102d,
    PLATFORMS_MAX = 16,
    TIMEOUT_S = 30
};

typedef int get_platforms(uint32_t most, void **platforms, uint32_t *count);
typedef int get_devices(void *platform, uint64_t type, uint32_t most, void **devices,
                        uint32_t *count);
typedef int get_info(void *object, uint32_t what, size_t size, void *value, size_t *actual);

static int describe(void)
{
    void *library = dlopen("libOpenCL.so.1", RTLD_NOW);
    if (!library)
        return 0;
    get_platforms *platforms_of = (get_platforms *)dlsym(library, "clGetPlatformIDs");
    get_devices *devices_of = (get_devices *)dlsym(library, "clGetDeviceIDs");
    get_info *platform_info = (get_info *)dlsym(library, "clGetPlatformInfo");
    get_info *device_info = (get_info *)dlsym(library, "clGetDeviceInfo");
    void *platforms[PLATFORMS_MAX];
    uint32_t count = 0;
    if (!platforms_of || !devices_of || !platform_info || !device_info ||
        platforms_of(PLATFORMS_MAX, platforms, &count) != 0)
        return 0;
    for (uint32_t i = 0; i < count && i < PLATFORMS_MAX; i++) {
        void *device;
        char name[256], version[256];
        if (devices_of(platforms[i], DEVICE_TYPE_CPU, 1, &device, NULL) == 0 &&
            platform_info(platforms[i], PLATFORM_NAME, sizeof name, name, NULL) == 0 &&
            device_info(device, DRIVER_VERSION, sizeof version, version, NULL) == 0)
            return printf("%s\n%s\n", name, version) < 0;
    }
    return 0;
}

int main(int count, char **words)
{
    alarm(TIMEOUT_S); /* for a driver that hangs; the agent stops waiting sooner */
    return describe() || (count > 1 && puts(words[1]) < 0) || fflush(stdout) != 0;
}
