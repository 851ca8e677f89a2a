/* Stands in for libFuzzer's main(): runs a target on each file of its corpus. */
#include "base/log.h"
#include "fuzz.h"

#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>

int main(int argc, char **argv)
{
    LLVMFuzzerInitialize(&argc, &argv);
    auto_strings struct strings names = { 0 };
    require(argc == 3 && folder_list(AT_FDCWD, argv[2], &names) == 0 && names.count);
    array_each(name, &names) {
        auto_free char *path = path_join(argv[2], *name);
        auto_buffer struct buffer content = { 0 };
        say("replaying %s", *name);
        require(file_read(AT_FDCWD, path, SIZE_MAX, &content) == 0);
        LLVMFuzzerTestOneInput((const uint8_t *)content.data, content.size);
    }
    return 0;
}
