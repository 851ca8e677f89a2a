#include "agent/policy/accounts.h"

#include <inttypes.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    THREADS_PER_ACCOUNT_MAX = 16
};

static size_t agent_memory_bytes(void)
{
    struct rlimit limit = { RLIM_INFINITY };
    (void)getrlimit(RLIMIT_AS, &limit);
    size_t memory_bytes = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    return SMALLER(limit.rlim_cur, memory_bytes);
}

struct account *accounts_get(struct accounts *accounts, const char *name)
{
    struct account *account;
    HASH_FIND_STR(accounts->by_name, name, account);
    if (account)
        return account;
    account = xalloc(sizeof *account);
    account->user.name = xstrdup(name);
    account->workers = workers_new(THREADS_PER_ACCOUNT_MAX);
    account->most_held_bytes = agent_memory_bytes() / 4;
    account->frames.most_bytes = account->most_held_bytes / 2;
    HASH_ADD_KEYPTR(hh, accounts->by_name, account->user.name, strlen(name), account);
    return account;
}

void accounts_finish_work(struct accounts *accounts)
{
    for (struct account *account = accounts->by_name; account; account = account->hh.next)
        workers_finish(account->workers);
}

void accounts_clear(struct accounts *accounts)
{
    struct account *account = accounts->by_name;
    HASH_CLEAR(hh, accounts->by_name);
    for (struct account *next; account; account = next) {
        next = account->hh.next;
        workers_free(account->workers);
        free(account->user.name);
        free(account);
    }
}

int peer_check_job(const struct peer *peer, int priority, const struct agent_config *config,
                   struct error *err)
{
    if (priority > config->max_priority && !peer->is_admin)
        return error_set(err, 0,
                         "--priority %d is over this runner's limit of %" PRId64 "\n"
                         "only an admin may go higher",
                         priority, config->max_priority);
    /* A kept connection can outlive its certificate. */
    if (peer->certificate && X509_cmp_current_time(X509_get0_notAfter(peer->certificate)) < 0)
        return error_set(err, 0,
                         "your certificate has expired\nmake a new one with 'rrun pki issue'");
    return 0;
}
