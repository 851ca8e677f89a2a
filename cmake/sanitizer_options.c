/* Linked into the programs of a sanitized build. Keepers, agents and their helpers may have no
 * stderr and no environment, so every report goes to one folder, which the tests watch. */
#include <fcntl.h>
#include <sanitizer/asan_interface.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

/* With handle_abort, slow work on a loop (see base/loop_guard.h) is reported with its stack. */
#define COMMON_OPTIONS                                                                             \
    "log_path=" SANITIZER_FOLDER "/report:log_exe_name=1:print_summary=1:handle_abort=1"

const char *__ubsan_default_options(void);
const char *__tsan_default_options(void);

const char *__asan_default_options(void)
{
    /* With the default quarantine, short scenarios spend their time on page faults. */
    return COMMON_OPTIONS ":quarantine_size_mb=16:malloc_context_size=12";
}

const char *__ubsan_default_options(void)
{
    return COMMON_OPTIONS ":print_stacktrace=1";
}

const char *__tsan_default_options(void)
{
    /* By default, a process that still has threads sleeps for a second before it exits. */
    return COMMON_OPTIONS ":atexit_sleep_ms=0";
}

void __sanitizer_report_error_summary(const char *summary)
{
    static const char where[] = "; see " SANITIZER_FOLDER "\n";
    struct iovec parts[] = { { (void *)summary, strlen(summary) },
                             { (void *)where, sizeof where - 1 } };
    (void)!writev(STDERR_FILENO, parts, 2);
}

/* A spawner and its inits lose sight of the folder, so they share a file that is opened first. */
__attribute__((constructor)) static void keep_sandbox_reports(int count, char **arguments)
{
    if (count != 2 || strcmp(arguments[1], "spawner") != 0)
        return;

    int fd = open(SANITIZER_FOLDER "/sandbox", O_WRONLY | O_APPEND | O_CLOEXEC);
    if (fd < 0)
        return;
    dup2(fd, STDERR_FILENO);
    close(fd);
    __sanitizer_set_report_path("stderr");
}
