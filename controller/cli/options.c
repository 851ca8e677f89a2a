#include "controller/cli/options.h"

#include "proto/calls.h"
#include "proto/levels.h"
#include "proto/link.h"

#define AT(field) offsetof(struct options, field)

enum {
    SET_ONCE = FOR_JOBS | IN_CONFIG,
    REACH = FOR_HOSTS | IN_CONFIG,
    LOGIN = REACH | IN_HOST_SECTION,
    LOGIN_FILE = LOGIN | IS_PATH,
    SERVED = SET_ONCE | IS_PATH | STAYS_IN_CHECKOUT,
    REPORT_FILE = FOR_REPORTS | FOR_REPORT_FILES,
    COUNT_MAX = 1000000,
};

/* clang-format off */
const struct setting shared_options[] = {
    { "host", 'H', SETTING_LIST, AT(hosts), "HOST",
      "local, tls://HOST, [USER@]HOST, exec:COMMAND, slurm:OPTIONS or a name; repeats", REACH },
    { "pool", 0, SETTING_TEXT, AT(pool), "NAME", "The hosts of the config's [pool NAME]", REACH },
    { "identity", 0, SETTING_TEXT, AT(login.identity), "FILE", "Yours, for tls:// hosts", LOGIN_FILE },
    { "ssh-key", 0, SETTING_TEXT, AT(login.ssh_key), "FILE", "The private key to log in with", LOGIN_FILE },
    { "known-hosts", 0, SETTING_TEXT, AT(login.known_hosts), "FILE",
      "Instead of your usual known_hosts", LOGIN_FILE | NEEDS_TRUST },
    { "ssh-config", 0, SETTING_TEXT, AT(login.ssh_config), "FILE",
      "Instead of your usual SSH config", LOGIN_FILE | NEEDS_TRUST },
    { "ssh-client", 0, SETTING_CHOICE, AT(login.ssh_client), "auto|libssh2|openssh",
      "auto takes libssh2 where it can serve", LOGIN },
    { "keep", 0, SETTING_TIME, AT(keep_ms), "TIME", "How long idle connections stay open; 0 keeps none", REACH },
    { "connect-timeout", 0, SETTING_TIME, AT(connect_timeout_ms), "TIME",
      "How long a host may take to answer (15s)", REACH },
    { "link-timeout", 0, SETTING_TIME, AT(link_timeout_ms), "TIME",
      "After how long a silence a host counts as lost (20s)", REACH },

    { "env", 'e', SETTING_LIST, AT(env), "NAME[=VALUE]", "Set a variable, or pass yours; repeats", SET_ONCE },
    { "inherit-env", 0, SETTING_SWITCH, AT(inherit_env), NULL,
      "Pass all of your variables but this machine's own", SET_ONCE | NEEDS_TRUST },
    { "secret", 0, SETTING_LIST, AT(secrets), "NAME",
      "Pass a variable, and never show or record it; repeats", SET_ONCE | NEEDS_TRUST },
    { "pin", 0, SETTING_LIST, AT(pins), "NAME=VALUE", "Hold a variable at this value; repeats", SET_ONCE },
    { "pin-unset", 0, SETTING_LIST, AT(pin_unsets), "NAME", "Hold a variable unset; repeats", SET_ONCE },
    { "profile", 0, SETTING_WORDS, AT(profiles), "NAME",
      "A set of pins: bindless, ze-debug or the config's; repeats", SET_ONCE },
    { "on-pin-conflict", 0, SETTING_CHOICE, AT(on_pin_conflict), "skip|error|pin|test",
      "Default: skip in a suite, error for one program", SET_ONCE },

    { "image", 0, SETTING_LIST, AT(images), "IMAGE",
      "The system to run in: runner, caller, PATH[:TAG] or docker://REF; repeats", SET_ONCE | IS_LAYER },
    { "driver", 0, SETTING_LIST, AT(drivers), "PATH",
      "The GPU driver to use: runner, a folder, a .deb or a tarball; repeats", SET_ONCE | IS_LAYER },
    { "send", 0, SETTING_LIST, AT(send), "PATH", "Send a file or folder up front; repeats", SERVED },
    { "root", 0, SETTING_LIST, AT(roots), "DIR", "Serve a folder on demand; repeats", SERVED },
    { "hide", 0, SETTING_LIST, AT(hide), "GLOB", "Never serve or write what matches; repeats", SET_ONCE },
    { "discard", 0, SETTING_SWITCH, AT(discard), NULL, "Bring no written file back", SET_ONCE },
    { "jit-cache", 0, SETTING_SWITCH, AT(jit_cache), NULL, "Keep compiled kernels on the runner for later tests", SET_ONCE },
    { "delta-cache", 0, SETTING_SIZE, AT(delta_cache_bytes), "SIZE",
      "Room for copies of large files, to send only their changes; 0 keeps none", SET_ONCE },

    { "timeout", 0, SETTING_TIME, AT(timeout_ms), "TIME", "Limit on each test: 90, 90s, 1.5m or 2h", SET_ONCE },
    { "memory", 0, SETTING_SIZE, AT(memory_bytes), "SIZE", "Limit on each test's memory: 512M or 4G", SET_ONCE },
    { "scratch", 0, SETTING_SIZE, AT(scratch_bytes), "SIZE", "Limit on what each test writes", SET_ONCE },
    { "processes", 0, SETTING_NUMBER, AT(processes), "N",
      "Limit on each test's processes and threads", SET_ONCE, 1, COUNT_MAX },
    { "net", 0, SETTING_SWITCH, AT(net), NULL, "Let tests use the runner's network", SET_ONCE | NEEDS_TRUST },
    { "allow-call", 0, SETTING_WORDS, AT(allowed_calls), "NAME",
      "Let tests use " ALLOWABLE_CALLS_TEXT "; repeats", SET_ONCE | NEEDS_TRUST },
    { "sandbox", 0, SETTING_CHOICE, AT(sandbox), LEVEL_CHOICES,
      "How much isolation; the default is full", SET_ONCE | NEEDS_TRUST },
    { "core", 0, SETTING_SWITCH, AT(core), NULL, "Keep a core file of a crash", SET_ONCE },
    { "no-evidence", 0, SETTING_SWITCH, AT(no_evidence), NULL, "Do not look into crashes and hangs", SET_ONCE },

    { "require", 0, SETTING_LIST, AT(require), "EXPR",
      "Only devices that match, as in 'gpu-intel && driver >= 1.6'; repeats", SET_ONCE },
    { "gpus", 0, SETTING_NUMBER, AT(gpus), "N", "How many devices each test holds", SET_ONCE, 0, 64 },
    { "gpu-memory", 0, SETTING_LARGE_SIZE, AT(gpu_memory_bytes), "SIZE",
      "What each test needs of each device; by default, what it used before", SET_ONCE },
    { "exclusive", 0, SETTING_SWITCH, AT(exclusive), NULL, "Share no device with another test", SET_ONCE },
    { "device", 0, SETTING_WORDS, AT(devices), "ID", "Only this device; repeats", FOR_JOBS },
    { "priority", 0, SETTING_NUMBER, AT(priority), "N",
      "Higher goes first in a runner's queue", SET_ONCE, -COUNT_MAX, COUNT_MAX },

    { "jobs", 'j', SETTING_NUMBER, AT(jobs), "N",
      "At most this many tests at once", FOR_MATRIX | IN_CONFIG, 1, COUNT_MAX },
    { "each", 0, SETTING_CHOICE, AT(each), "kind|host|device", "Run every test once on each", FOR_MATRIX },
    { "vary", 0, SETTING_LIST, AT(vary), "NAME[=VALUE]",
      "Run every test once with each value, or with it unset; repeats", FOR_MATRIX },
    { "collect", 0, SETTING_LIST, AT(collect), "GLOB",
      "Written files that match also come back to their own paths; repeats", FOR_MATRIX | IN_CONFIG },
    { "wait-for-hosts", 0, SETTING_TIME, AT(wait_for_hosts_ms), "TIME",
      "How long tests wait once no host is left for them (20s)", FOR_MATRIX | IN_CONFIG },

    { "lit", 0, SETTING_TEXT, AT(lit), "COMMAND", "How lit:ARGUMENTS starts lit; by default lit, then llvm-lit", FOR_SOURCES | IN_CONFIG },
    { "gpu-slots", 0, SETTING_NUMBER, AT(gpu_slots), "N",
      "How many of ctest's resource slots make a device (the resource file's, or 100)", FOR_SOURCES | IN_CONFIG, 1, COUNT_MAX },
    { "pytest", 0, SETTING_TEXT, AT(pytest), "COMMAND", "How pytest:ARGUMENTS starts pytest", FOR_SOURCES | IN_CONFIG },
    { "why", 0, SETTING_SWITCH, AT(why), NULL, "After the verdicts, find out why tests failed", FOR_SOURCES | IN_CONFIG },
    { "why-limit", 0, SETTING_TIME, AT(why_limit_ms), "TIME",
      "How long to look for the causes of failures (5m); 0 is no limit", FOR_WHY | IN_CONFIG },

    { "json", 0, SETTING_TEXT, AT(results.json), "FILE", "Write JSON Lines; - is stdout", FOR_JSON },
    { "junit", 0, SETTING_TEXT, AT(results.junit), "FILE", "Write JUnit XML; - is stdout", REPORT_FILE },
    { "html", 0, SETTING_TEXT, AT(results.html), "FILE", "Write a report as one HTML file; - is stdout", REPORT_FILE },
    { "run", 0, SETTING_TEXT, AT(results.run_name), "NAME",
      "The name of the run, which many calls may share", FOR_REPORTS | FOR_PAST_RUN | IN_CONFIG },
    { "history", 0, SETTING_TEXT, AT(results.history), "FILE", "The history file, as for a CI cache",
      FOR_REPORTS | FOR_HISTORY | IN_CONFIG | IS_PATH | STAYS_IN_CHECKOUT },
    { "commit", 0, SETTING_TEXT, AT(results.commit), "ID",
      "The commit to record with the run (the checkout's)", FOR_REPORTS | IN_CONFIG },
    { "log-limit", 0, SETTING_SIZE, AT(results.log_limit_bytes), "SIZE",
      "A longer log keeps its head and its tail (8M)", FOR_REPORTS | IN_CONFIG },
    { "keep-runs", 0, SETTING_NUMBER, AT(results.keep_runs), "N",
      "Keep only the newest N runs (50, and all of the last hour)", FOR_REPORTS | IN_CONFIG | NEEDS_TRUST, 1, COUNT_MAX },
    { "fault-log", 0, SETTING_TEXT, AT(fault_log), "FILE", "Add a line here if the exit status is not the program's own",
      FOR_PROGRAM | IN_CONFIG | IS_PATH | STAYS_IN_CHECKOUT },

    { "config", 0, SETTING_TEXT, AT(config), "FILE", "Instead of the nearest rrun.conf", FOR_ANY },
    { "home", 0, SETTING_TEXT, AT(home), "DIR",
      "Keep all of rrun's own files here", FOR_ANY | IN_CONFIG | IS_PATH | NEEDS_TRUST },
    { "quiet", 'q', SETTING_SWITCH, AT(quiet), NULL, "Print no warnings, notes or crash reports", FOR_ANY },
    { "verbose", 'v', SETTING_SWITCH, AT(verbose), NULL, "Say what is sent, and where it runs", FOR_ANY },
    { 0 },
};
/* clang-format on */

void options_init(struct options *options)
{
    *options = (struct options){
        .login.ssh_client = -1,
        .keep_ms = 60000,
        .delta_cache_bytes = 4ULL << 30,
        .connect_timeout_ms = 15000,
        .link_timeout_ms = LINK_DEFAULT_SILENCE_MS,
        .wait_for_hosts_ms = 20000,
        .why_limit_ms = 300000,
        .on_pin_conflict = ON_CONFLICT_UNSET,
        .gpus = -1,
        .each = EACH_NONE,
    };
}
