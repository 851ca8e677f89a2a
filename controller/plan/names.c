#include "controller/plan/names.h"

#include "base/path.h"
#include "controller/files/find/places.h"
#include "controller/plan/search_paths.h"
#include "proto/environment.h"

#include <ctype.h>
#include <fnmatch.h>
#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    ACCOUNT_MAX_BYTES = 16 * 1024,
    SWITCH_MAX_BYTES = 3,
    NUMBER_MAX_BYTES = 18 /* 64 bits in hex, with "0x" */
};

/* clang-format off */
static const char *const settings[] = {
    /* the loader and the allocator */
    "LD_LIBRARY_PATH", "LD_PRELOAD", "LD_BIND_NOW", "GLIBC_TUNABLES", "MALLOC_*",
    /* test frameworks, sanitizers and coverage */
    "GTEST_*", "BOOST_TEST_*", "PIGLIT_*", "MESON_TEST_*", "RUST_BACKTRACE", "RUST_TEST_*", "NEXTEST*",
    "CARGO_MANIFEST_*", "CARGO_PKG_*", "*SAN_OPTIONS", "*SAN_SYMBOLIZER_PATH", "LLVM_PROFILE_FILE", "GCOV_*",
    "PYTHONWARNINGS", "LIT_*", "FILECHECK_OPTS", "PYTEST_*",
    NULL };

/* Others use these prefixes too, for addresses and licences. A number is safe to pass. */
static const char *const numeric_settings[] = {
    "GPU_*_*", "DEBUG_CLR_*", "INTEL_*", "NVIDIA_*", "MKL_*", "TORCH_*", "PYTORCH_*", "TRITON_*", "PYTHON[A-Z]*", NULL };

static const char *const folders[] = { "HOME", "TMPDIR", "TMP", "TEMP", "XDG_*_HOME", NULL };

static const char *const logins[] = {
    "USER", "LOGNAME", "HOSTNAME", "SHELL", "MAIL", "PWD", "OLDPWD", "SHLVL", "_", "DISPLAY", "WAYLAND_DISPLAY",
    "XAUTHORITY", "XDG_*", "DBUS_*", "SSH_*", "SUDO_*", "SLURM_*", "RRUN_*", "NVIDIA_VISIBLE_DEVICES", NULL };

static const char *const devices[] = {
    "*_VISIBLE_DEVICES", "ZE_AFFINITY_MASK", "NEO_*ZE_AFFINITY_MASK", "GPU_DEVICE_ORDINAL", "DRI_PRIME",
    "MESA_VK_DEVICE_SELECT", NULL };

static const char *const preferences[] = {
    "LANG", "LANGUAGE", "LC_*", "TERM*", "*COLOR*", "COLUMNS", "LINES", "EDITOR", "VISUAL", "*PAGER", "PS[0-4]", NULL };

/* The last two would pass for settings of Intel's driver. */
static const char *const credentials[] = {
    "*TOKEN*", "*SECRET*", "*PASSW*", "*CREDENTIAL*", "*_KEY", "*APIKEY", "*_AUTH", "NEO4J*", "NEON_*", NULL };
/* clang-format on */

/* Each call tries every variable against most globs, and fnmatch() is slow to start. */
static bool matches(const char *name, const char *const *globs)
{
    for (; *globs; globs++)
        if ((**globs == *name || **globs == '*') && fnmatch(*globs, name, 0) == 0)
            return true;
    return false;
}

static bool is_number(const char *value)
{
    char *end;
    (void)strtoull(value, &end, string_after(value, "0x") ? 16 : 10);
    return *value && !*end && strlen(value) <= NUMBER_MAX_BYTES;
}

static bool is_credential(const char *name, const char *value)
{
    /* LogPatchTokens=1 is a switch, but ApiToken=... is not. */
    bool is_switch = is_number(value) && strlen(value) <= SWITCH_MAX_BYTES;
    auto_free char *spelling = xstrdup(name);
    for (char *at = spelling; *at && !is_switch; at++)
        *at = (char)toupper((unsigned char)*at);
    const char *host = strstr(value, "://");
    return matches(spelling, credentials) || (host && host[3 + strcspn(host + 3, "@/")] == '@');
}

/* The temporary folders of the system and of lit are mere defaults, and the test gets its own. */
static bool is_chosen_folder(const char *path)
{
    return *path && !place_is_wide(path, NULL) && !string_after(path_name(path), "lit-tmp-");
}

bool folder_is_accounts(const char *path)
{
    struct passwd entry, *account = NULL;
    char texts[ACCOUNT_MAX_BYTES];
    (void)getpwuid_r(geteuid(), &entry, texts, sizeof texts, &account);
    const char *rest = account ? path_below(path, account->pw_dir) : NULL;
    return rest && (!*rest || place_is_common_store(path, account->pw_dir));
}

enum variable_kind variable_kind(const char *name, const char *value)
{
    if (matches(name, folders))
        return is_chosen_folder(value) ? VARIABLE_FOLDER : VARIABLE_LOGIN;
    if (search_path_is_known(name))
        return VARIABLE_SEARCH_PATH;
    if (matches(name, logins))
        return VARIABLE_LOGIN;
    if (matches(name, devices))
        return VARIABLE_DEVICES;
    if (is_credential(name, value))
        return VARIABLE_CREDENTIAL;
    if (matches(name, gpu_variables) || matches(name, settings) || variable_is_release_key(name) ||
        (is_number(value) && matches(name, numeric_settings)))
        return VARIABLE_SETTING;
    return variable_is_driver_key(name) ? VARIABLE_DEBUG_KEY : VARIABLE_OTHER;
}

bool variable_is_preference(const char *name)
{
    return matches(name, preferences);
}
