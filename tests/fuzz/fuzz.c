/* Picks the target that --target=NAME names, and gives it a folder to work in. */
#include "fuzz.h"
#include "base/log.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/loop.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

char scratch[] = SCRATCH_TEMPLATE;

extern const struct target *const __start_fuzz_targets[], *const __stop_fuzz_targets[];
static const struct target *chosen;

const char *input_save(struct input input, const char *name)
{
    auto_close int fd = open(name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0755);
    require(fd_write_all(fd, input.text, input.size) == 0);
    return name;
}

char *input_take_line(struct input *input)
{
    size_t size = strcspn(input->text, "\n"), taken = SMALLER(size + 1, input->size);
    char *line = xstrndup(input->text, size);
    *input = (struct input){ input->text + taken, input->size - taken };
    return line;
}

int scratch_make_empty(const char *path)
{
    require(folder_remove(AT_FDCWD, path) == 0 && folder_make(AT_FDCWD, path, 0700) == 0);
    return folder_open(AT_FDCWD, path);
}

static void remove_scratch(void)
{
    loop_free();
    (void)folder_remove(AT_FDCWD, scratch);
}

int LLVMFuzzerInitialize(int *argc, char ***argv) /* NOLINT: libFuzzer's signature */
{
    const char *first = *argc > 1 ? (*argv)[1] : "";
    for (const struct target *const *each = __start_fuzz_targets; each < __stop_fuzz_targets;
         each++)
        if (string_is(string_after(first, "--target="), (*each)->name))
            chosen = *each;
    if (!chosen) {
        say("expected --target=NAME CORPUS_FOLDER, with an absolute path");
        exit(2);
    }
    signal(SIGPIPE, SIG_IGN);
    require(mkdtemp(scratch) && chmod(scratch, 0755) == 0 && chdir(scratch) == 0);
    require(clearenv() == 0 && setenv("HOME", scratch, 1) == 0 && atexit(remove_scratch) == 0);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* Of just the right size, so that a sanitizer sees a read past the end. */
    auto_free char *text = xalloc(size + 1);
    if (size)
        memcpy(text, data, size);
    size_t length = strlen(scratch);
    for (char *at = text; (at = memmem(at, size - (size_t)(at - text), SCRATCH_TEMPLATE, length));)
        at = mempcpy(at, scratch, length);
    chosen->run((struct input){ text, size });
    return 0;
}
