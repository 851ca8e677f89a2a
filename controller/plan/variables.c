#include "controller/plan/variables.h"

#include <stdlib.h>
#include <unistd.h>

/* clang-format off */
static const char *const passed[] = {
    /* GPU runtimes and drivers */
    "ZE_*", "ZES_*", "ZET_*", "ZEX_*", "UR_*", "UMF_*", "SYCL_*", "ONEAPI_*", "XPTI_*", "NEO*",
    "IGC_*", "INTEL_DEBUG", "OCL_*", "OPENCL_*", "CL_*", "POCL_*", "RUSTICL_*", "ACPP_*",
    "CUDA_*", "CUBLAS_*", "CUDNN_*", "NCCL_*", "__GL_*", "HIP_*", "HSA_*", "ROCM_*", "ROCR_*", "AMD_*",
    "VK_*", "MESA_*", "RADV_*", "ANV_*", "OMP_*", "KMP_*", "LIBOMPTARGET_*",
    /* the loader and the allocator */
    "LD_LIBRARY_PATH", "LD_PRELOAD", "LD_BIND_NOW", "GLIBC_TUNABLES", "MALLOC_*",
    /* test frameworks, sanitizers and coverage */
    "GTEST_*", "BOOST_TEST_*", "PIGLIT_*", "MESON_TEST_*", "RUST_BACKTRACE", "RUST_TEST_*",
    "CARGO_MANIFEST_*", "CARGO_PKG_*", "*SAN_OPTIONS", "*SAN_SYMBOLIZER_PATH", "LLVM_PROFILE_FILE", "GCOV_*",
    NULL };

/* These would match the list above by accident, as NEON_API_KEY does. */
static const char *const credentials[] = {
    "*TOKEN*", "*SECRET*", "*PASSWORD*", "*PASSWD*", "*CREDENTIAL*", "*_KEY", "*_AUTH", "NEO4J*", "NEON_*", NULL };

/* They speak of this machine's devices, folders and logins, and would be wrong on another. */
static const char *const hosts_own[] = {
    "*_VISIBLE_DEVICES", "ZE_AFFINITY_MASK", "GPU_DEVICE_ORDINAL", "DRI_PRIME", "MESA_VK_DEVICE_SELECT",
    "HOME", "TMPDIR", "TMP", "TEMP", "USER", "LOGNAME", "HOSTNAME", "SHELL", "MAIL", "PWD", "OLDPWD",
    "SHLVL", "_", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_*", "DBUS_*", "SSH_*", "SUDO_*",
    "SLURM_*", "RRUN_*", NULL };

static const struct {
    const char *name, *pins[3];
} built_in_profiles[] = {
    { "bindless", { "NEOReadDebugKeys=1", "UseBindlessMode=1" } },
    { "ze-debug", { "ZE_DEBUG=1", "UR_L0_DEBUG=1" } },
};
/* clang-format on */

void variables_add(struct environment *environment, const char *text, Rrun__Variable__Layer layer,
                   const char *origin, struct arena *arena)
{
    const char *equals = strchr(text, '=');
    auto_free char *name = xstrndup(text, strcspn(text, "="));
    array_push(&environment->variables,
               variable_new(arena, name, equals ? equals + 1 : NULL, layer, origin));
}

static Rrun__Variable *last_added(const struct environment *environment)
{
    return environment->variables.items[environment->variables.count - 1];
}

static void add_callers(const struct plan_settings *settings, struct environment *environment,
                        struct arena *arena)
{
    bool reads_debug_keys = getenv("NEOReadDebugKeys") != NULL;
    for (char **entry = environ; *entry; entry++) {
        auto_free char *name = xstrndup(*entry, strcspn(*entry, "="));
        if (!*name || !strchr(*entry, '=') || string_matches_any(name, hosts_own))
            continue;
        bool is_setting =
            (string_matches_any(name, passed) && !string_matches_any(name, credentials)) ||
            (reads_debug_keys && variable_is_driver_key(name));
        if (settings->inherit_env)
            variables_add(environment, *entry, RRUN__VARIABLE__LAYER__OPTION, "--inherit-env",
                          arena);
        else if (is_setting)
            variables_add(environment, *entry, RRUN__VARIABLE__LAYER__CALLER, "your environment",
                          arena);
        if (settings->inherit_env && !is_setting)
            last_added(environment)->unrecorded = !variable_is_search_path(name);
    }
}

static int add_options(const struct plan_settings *settings, struct environment *environment,
                       struct arena *arena, struct error *err)
{
    array_each(text, &settings->env) {
        if (!**text || **text == '=')
            return error_set(err, 0, "-e needs NAME or NAME=VALUE, not '%s'", *text);
        /* As with docker, passing a variable that is not set passes nothing. */
        if (strchr(*text, '='))
            variables_add(environment, *text, RRUN__VARIABLE__LAYER__OPTION, "-e", arena);
        else if (getenv(*text))
            array_push(&environment->variables, variable_new(arena, *text, getenv(*text),
                                                             RRUN__VARIABLE__LAYER__OPTION, "-e"));
    }
    array_each(name, &settings->secrets) {
        if (!variable_name_is_valid(*name))
            return error_set(err, 0,
                             "--secret takes only a name, since others can read a command "
                             "line\nexport the variable, and pass its name");
        if (!getenv(*name))
            return error_set(err, 0, "--secret %s: that variable is not set here", *name);
        array_push(
            &environment->variables,
            variable_new(arena, *name, getenv(*name), RRUN__VARIABLE__LAYER__OPTION, "--secret"));
    }
    return 0;
}

static int add_profile(const struct plan_settings *settings, const char *name,
                       struct environment *environment, struct arena *arena, struct error *err)
{
    const char *const *pins = NULL;
    struct suggestion suggestion = { .typed = name };
    for (size_t i = 0; !pins && i < settings->own_profile_count; i++) {
        suggestion_offer(&suggestion, settings->own_profiles[i].name);
        if (string_is(settings->own_profiles[i].name, name))
            pins = settings->own_profiles[i].pins;
    }
    for (size_t i = 0; !pins && i < COUNT_OF(built_in_profiles); i++) {
        suggestion_offer(&suggestion, built_in_profiles[i].name);
        if (string_is(built_in_profiles[i].name, name))
            pins = built_in_profiles[i].pins;
    }
    if (!pins)
        return error_set(
            err, 0,
            "there is no profile '%s'; did you mean '%s'?\n[profile NAME] in rrun.conf defines one",
            name, suggestion.best);
    auto_free char *origin = xformat("--profile %s", name);
    for (; *pins; pins++)
        variables_add(environment, *pins, RRUN__VARIABLE__LAYER__PIN, origin, arena);
    return 0;
}

static int add_pins(const struct plan_settings *settings, struct environment *environment,
                    struct arena *arena, struct error *err)
{
    array_each(name, &settings->profiles)
        if (add_profile(settings, *name, environment, arena, err) < 0)
            return -1;
    array_each(text, &settings->pins) {
        if (**text == '=' || !strchr(*text, '='))
            return error_set(
                err, 0, "--pin needs NAME=VALUE, not '%s'\n--pin-unset NAME holds a variable unset",
                *text);
        variables_add(environment, *text, RRUN__VARIABLE__LAYER__PIN, "--pin", arena);
    }
    array_each(name, &settings->pin_unsets) {
        if (!variable_name_is_valid(*name))
            return error_set(err, 0, "--pin-unset needs a NAME, not '%s'", *name);
        variables_add(environment, *name, RRUN__VARIABLE__LAYER__PIN, "--pin-unset", arena);
    }
    return 0;
}

int variables_of_call(const struct plan_settings *settings, struct environment *ret,
                      struct arena *arena, struct error *err)
{
    add_callers(settings, ret, arena);
    if (add_options(settings, ret, arena, err) < 0 || add_pins(settings, ret, arena, err) < 0)
        return -1;
    array_each(variable, &ret->variables)
        (*variable)->secret = strings_contain(&settings->secrets, text_of((*variable)->name));
    return 0;
}
