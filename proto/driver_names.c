#include "proto/driver_names.h"

#include "base/strings.h"

const struct driver_family driver_families[] = {
    { "nvidia",
      { "libcuda.so*", "libcudadebugger.so*", "libnvidia-*.so*", "libnvcuvid.so*", "libnvoptix.so*",
        "lib*_nvidia.so*" },
      { "libcuda.so.1", "libnvidia-ml.so.1" },
      { "nvidia-smi", "nvidia-debugdump", "nvidia-cuda-mps-control", "nvidia-cuda-mps-server" },
      "/usr/share/nvidia",
      .matches_kernel = true },
    { "intel",
      /* libopencl-clang is numbered by its LLVM. One that is numbered by a year is oneAPI's. */
      { "libze_intel_*.so*", "libigdrcl*.so*", "libigc.so*", "libigdfcl.so*", "libigdgmm.so*",
        "libiga64.so*", "libigdmd.so*", "libigdml.so*", "libopencl-clang.so",
        "libopencl-clang.so.??", "libopencl-clang.so.??.*", "libopencl-clang2.so*" },
      { "libze_intel_gpu.so.1", "libigc.so.1", "libigc.so.2" },
      .compiler = "libigc.so" },
    { "amd", { "libamdocl64.so*", "libamdvlk64.so*" }, { "libamdocl64.so", "libamdvlk64.so" } },
    { "mesa",
      { "libdrm_*.so*", "libvulkan_intel*.so*", "libvulkan_radeon.so*", "libvulkan_nouveau.so*",
        "lib*_mesa.so*" },
      { "libvulkan_intel.so", "libvulkan_radeon.so", "libEGL_mesa.so.0" },
      .data = "/usr/share/libdrm" },
    { 0 },
};

#define INTEL_OPENCL .api = API_OPENCL, .version = { "", "[0-9][0-9].[0-9][0-9].[0-9][0-9][0-9]*" }
#define MESA .api = API_VULKAN, .version = { "Mesa ", "[0-9]*.[0-9]*.[0-9]*" }

const struct driver_entry driver_entries[] = {
    { "libcuda.so.1", "NVIDIA CUDA", "nvidia" },
    { "libze_intel_gpu.so.1", "Intel Level Zero", "intel", API_LEVEL_ZERO },
    { "libze_intel_gpu_legacy1.so.1", "Intel Level Zero", "intel", API_LEVEL_ZERO },
    { "libigdrcl.so", "Intel OpenCL Graphics", "intel", INTEL_OPENCL },
    { "libigdrcl_legacy1.so", "Intel OpenCL Graphics", "intel", INTEL_OPENCL },
    { "libhsa-runtime64.so.1", "ROCm", "amd", .is_runtime = true },
    { "libamdocl64.so", "AMD OpenCL", "amd", API_OPENCL },
    { "libamdvlk64.so", "AMDVLK", "amd", API_VULKAN },
    { "libvulkan_intel.so", "Mesa ANV", "intel", MESA },
    { "libvulkan_radeon.so", "Mesa RADV", "amd", MESA },
    { "libvulkan_nouveau.so", "Mesa NVK", "nvidia", MESA },
    { "libintelocl.so", "Intel(R) OpenCL", NULL, API_OPENCL, { "", "20[0-9][0-9].[0-9]*.*.*_*" } },
    { "libpocl.so.2",
      "Portable Computing Language",
      NULL,
      API_OPENCL,
      { "PoCL ", "[0-9]*.[0-9]*" } },
    { "libvulkan_lvp.so", "Mesa lavapipe", NULL, MESA },
    { 0 },
};

static bool is_library(const char *name)
{
    return string_after(name, "lib") && strstr(name, ".so");
}

const struct driver_family *library_family(const char *name)
{
    for (const struct driver_family *family = driver_families; family->name && is_library(name);
         family++)
        if (string_matches_any(name, family->libraries))
            return family;
    return NULL;
}

bool library_is_driver(const char *name)
{
    return library_family(name) != NULL;
}

bool library_goes_with_driver(const char *name)
{
    const struct driver_family *family = library_family(name);
    return family && !family->matches_kernel && !string_after(name, "libdrm");
}

bool name_is_always_runners(const char *name)
{
    for (const struct driver_family *family = driver_families; family->name; family++)
        if (family->matches_kernel &&
            (is_library(name) ? string_matches_any(name, family->libraries)
                              : string_among(name, family->tools)))
            return true;
    return false;
}

const struct driver_entry *library_entry(const char *name)
{
    const char *suffix = is_library(name) ? strstr(name, ".so") : NULL;
    if (!suffix || suffix[3 + strspn(suffix + 3, "0123456789.")])
        return NULL;
    for (const struct driver_entry *entry = driver_entries; entry->library; entry++)
        if (strncmp(name, entry->library, (size_t)(suffix - name) + strlen(".so")) == 0)
            return entry;
    return NULL;
}

const char *vendor_of_features(const char *const *features)
{
    for (; *features; features++) {
        const char *name = string_after(*features, "gpu-") ? *features + strlen("gpu-") : *features;
        for (const struct driver_entry *entry = driver_entries; entry->library; entry++) {
            const char *rest = entry->vendor ? string_after(name, entry->vendor) : NULL;
            if (rest && (!*rest || *rest == '-'))
                return entry->vendor;
        }
    }
    return NULL;
}

bool library_is_glibc(const char *name)
{
    static const char *const names[] = { "ld-linux*.so*",
                                         "libc.so.*",
                                         "libm.so.*",
                                         "libmvec.so.*",
                                         "libdl.so.*",
                                         "librt.so.*",
                                         "libpthread.so.*",
                                         "libutil.so.*",
                                         "libresolv.so.*",
                                         "libanl.so.*",
                                         "libnsl.so.1",
                                         "libthread_db.so.*",
                                         "libBrokenLocale.so.*",
                                         "libc_malloc_debug.so.*",
                                         "libnss_*.so.*",
                                         NULL };
    return string_matches_any(name, names);
}
