#include "base/resident.h"

#include "base/loop_guard.h"

#include <link.h>
#include <pthread.h>
#include <sys/mman.h>

enum {
    LARGE_FILE_BYTES = 256 * 1024 * 1024
};

static int lock_object(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size, (void)context;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *part = &object->dlpi_phdr[i];
        if (part->p_type == PT_LOAD && !(part->p_flags & PF_W))
            (void)mlock((void *)(object->dlpi_addr + part->p_vaddr), part->p_filesz);
    }
    return 0;
}

static void lock_code(void)
{
    loop_expect_off("reading the program's code");
    dl_iterate_phdr(lock_object, NULL);
}

void resident_prepare_for(uint64_t file_bytes)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (file_bytes >= LARGE_FILE_BYTES)
        pthread_once(&once, lock_code);
}
