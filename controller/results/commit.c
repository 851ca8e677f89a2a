#include "controller/results/commit.h"

#include "base/loop.h"
#include "base/process.h"
#include "base/strings.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    GIT_WAIT_MS = 5000
};

bool commit_has_checkout(void)
{
    auto_free char *folder = getcwd(NULL, 0);
    for (char *end; folder && (end = strrchr(folder, '/')); *end = 0) {
        auto_free char *git = xformat("%s/.git", folder);
        if (access(git, F_OK) == 0)
            return true;
    }
    return false;
}

char *commit_of_checkout(void)
{
    loop_expect_off("asking git");
    static const char *const words[] = { "git", "rev-parse", "--verify", "HEAD", NULL };
    auto_buffer struct buffer out = { 0 };
    struct error ignored;
    if (process_capture(words, GIT_WAIT_MS, &out, &ignored) < 0 || !out.size)
        return NULL;
    return xstrdup(string_trim(out.data));
}

const char *commit_of_ci_job(void)
{
    /* GitHub Actions, GitLab, Jenkins. */
    static const char *const names[] = { "GITHUB_SHA", "CI_COMMIT_SHA", "GIT_COMMIT" };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *value = getenv(names[i]);
        if (value && *value)
            return value;
    }
    return NULL;
}
