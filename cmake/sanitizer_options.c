/* Linked into the programs of a sanitized build. Keepers, agents and their helpers may have no
 * stderr and no environment, so every report goes to one folder, which the tests watch. */
#include <sanitizer/asan_interface.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#define COMMON_OPTIONS "log_path=" SANITIZER_FOLDER "/report:log_exe_name=1:print_summary=1"

const char *__ubsan_default_options(void);

const char *__asan_default_options(void)
{
    return COMMON_OPTIONS;
}

const char *__ubsan_default_options(void)
{
    return COMMON_OPTIONS ":print_stacktrace=1";
}

void __sanitizer_report_error_summary(const char *summary)
{
    static const char where[] = "; see " SANITIZER_FOLDER "\n";
    struct iovec parts[] = { { (void *)summary, strlen(summary) },
                             { (void *)where, sizeof where - 1 } };
    (void)!writev(STDERR_FILENO, parts, 2);
}
