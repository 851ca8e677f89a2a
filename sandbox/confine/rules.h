/* Landlock's rules for one test: which files it may open, and whom it may signal. */
#pragma once

#include "sandbox/sandbox.h"

/* The versions of Landlock from which it covers more. */
enum {
    RULES_ABI_REFER = 2,       /* Linux 5.19: before, no file can move to another folder */
    RULES_ABI_TRUNCATE = 3,    /* Linux 6.2 */
    RULES_ABI_IOCTL = 5,       /* Linux 6.10: those of devices */
    RULES_ABI_SCOPES = 6,      /* Linux 6.12: signals and abstract sockets */
    RULES_ABI_UNIX_SOCKETS = 9 /* Linux 7.1: those with a path */
};

/* Two descriptors for landlock_restrict_self(). The init has the test's rights, since it acts for
 * the test. It can also open any terminal, and remove the scratch folder. */
struct rules {
    int init_fd, test_fd;
    uint64_t handled; /* the rights that this kernel knows */
};

/* Gives the kernel's version of Landlock, or a negative errno. */
int rules_find_abi(void);
/* Fails, with what to do, unless `abi` is a version. */
int rules_check_abi(int abi, struct error *err);

/* The spec's scratch folder must be there. */
int rules_make(struct rules *ret, const struct sandbox_config *config,
               const struct sandbox_spec *spec, struct error *err);
/* Whether an open file, by the text of its link in /proc, is the test's to change. `scratch` is a
 * real path, or NULL. */
bool rules_is_own_file(const char *real, const char *scratch);
/* Lets the test open this terminal by its name too. */
void rules_allow_terminal(const struct rules *rules, int terminal_fd);
