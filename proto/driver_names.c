#include "proto/driver_names.h"

#include "base/strings.h"

bool library_is_driver(const char *name)
{
    static const char *const names[] = {
        /* NVIDIA */
        "libcuda.so*", "libcudadebugger.so*", "libnvidia-*.so*", "libnvcuvid.so*", "libnvoptix.so*",
        "lib*_nvidia.so*",
        /* Intel */
        "libze_intel_*.so*", "libigdrcl.so*", "libigc.so*", "libigdfcl.so*", "libigdgmm.so*",
        /* AMD and Mesa */
        "libamdocl64.so*", "libamdvlk64.so*", "libdrm_*.so*", "libvulkan_intel*.so*",
        "libvulkan_radeon.so*", "libvulkan_nouveau.so*", "lib*_mesa.so*", NULL
    };
    return string_after(name, "lib") && strstr(name, ".so") && string_matches_any(name, names);
}
