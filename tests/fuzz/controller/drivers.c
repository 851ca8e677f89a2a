/* What --driver names, which is often someone else's build. */
#include "../fuzz.h"

#include "base/fd.h"
#include "base/files.h"
#include "controller/drivers/drivers.h"
#include "controller/files/find/icd.h"
#include "proto/driver_version.h"

#include <elf.h>
#include <fcntl.h>
#include <unistd.h>

static void open_driver(const char *given)
{
    struct file_settings settings = { .cwd = scratch, .cache_dir = "cache", .quiet = true };
    struct image driver;
    struct error err;
    if (driver_open(given, &settings, &driver, &err) == 0)
        require(driver.layer.manifests.count % 2 == 0);
    image_clear(&driver);
    require(folder_remove(AT_FDCWD, "cache") == 0);
}

/* The input is a .deb or a tarball, and each known driver's library. */
FUZZ_TARGET(driver)
{
    open_driver(input_save(input, "package"));
    auto_close int fd = open("package", O_RDONLY | O_CLOEXEC);
    for (const struct driver_entry *entry = driver_entries; entry->library; entry++)
        free(driver_version(fd, entry->library));
    free(library_build("package"));
    (void)library_mentions("package", "libigc");
}

/* The least that passes for a library of this machine. */
static void save_library(const char *path)
{
    Elf64_Ehdr header;
    auto_close int fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    require(read(fd, &header, sizeof header) == sizeof header);
    header.e_type = ET_DYN;
    header.e_phoff = header.e_shoff = header.e_phnum = header.e_shnum = header.e_shstrndx = 0;
    input_save((struct input){ (const char *)&header, sizeof header }, path);
}

/* The input is the OpenCL and the Vulkan ICD file of a driver that has lib/libvendor.so, and the
 * manifest of a Vulkan layer. */
FUZZ_TARGET(icd)
{
    require(folder_make(AT_FDCWD, "driver/lib", 0700) == 0 &&
            folder_make(AT_FDCWD, "driver/share/vulkan/icd.d", 0700) == 0);
    save_library("driver/lib/libvendor.so");
    input_save(input, "driver/vendor.icd");
    input_save(input, "driver/share/vulkan/icd.d/vendor.json");
    open_driver("driver");

    struct icd_libraries named = { 0 };
    icd_parse_manifest("/layers/layer.json", input.text, "/", &named);
    strings_clear(&named.drivers);
    strings_clear(&named.layers);
}
