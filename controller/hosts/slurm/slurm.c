#include "controller/hosts/slurm/slurm.h"

#include "base/process.h"
#include "controller/hosts/slurm/lease.h"
#include "controller/hosts/slurm/request.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    QUERY_TIMEOUT_MS = 120000
};

struct allocation {
    char *options;
    struct slurm_request request;
    struct lease *lease; /* NULL for one that somebody else holds */
    const char *job;
    bool has_uneven_gpus;
    struct slurm_nodes nodes;
    struct allocation *next;
};

static struct allocation *allocations;

static void allocation_free(struct allocation *allocation)
{
    lease_end(allocation->lease);
    array_each(node, &allocation->nodes.list) {
        free(node->name);
        free(node->text);
        strings_clear(&node->srun);
    }
    free(allocation->nodes.list.items);
    slurm_request_clear(&allocation->request);
    free(allocation->options);
    free(allocation);
}

static void give_all_back(void)
{
    while (allocations) {
        struct allocation *first = allocations;
        allocations = first->next;
        allocation_free(first);
    }
}

static int ask_scontrol(const char *topic, const char *subject, struct strings *lines,
                        struct error *err)
{
    auto_buffer struct buffer output = { 0 };
    const char *argv[] = { "scontrol", "--details", "show", topic, subject, NULL };
    if (process_capture(argv, QUERY_TIMEOUT_MS, &output, err) < 0)
        return -1;
    strings_split(lines, buffer_text(&output), "\n");
    return 0;
}

/* Where a job's id is also that of its array, scontrol prints every task of the array. */
static int describe_job(const char *job, struct strings *ret, struct error *err)
{
    auto_strings struct strings lines = { 0 };
    if (ask_scontrol("job", job, &lines, err) < 0)
        return -1;
    auto_free char *heading = xformat("JobId=%s ", job);
    bool is_ours = false;
    array_each(line, &lines) {
        if (string_after(*line, "JobId="))
            is_ours = string_after(*line, heading) != NULL;
        if (is_ours)
            strings_add(ret, *line);
    }
    if (!ret->count) /* as for 12_3 */
        strings_add_all(ret, &lines);
    return 0;
}

static void add_node(struct allocation *allocation, const char *name,
                     const struct slurm_grant *grant)
{
    /* Two allocations of one call may share a node. */
    struct slurm_node node = {
        .name = slurm_find_node(name) ? xformat("%s.%s", name, allocation->job) : xstrdup(name),
        .text = string_is(allocation->request.nodes, name)
                    ? xformat("slurm:%s", allocation->options)
                    : xformat("slurm:%s%s--nodes=1 --nodelist=%s", allocation->options,
                              *allocation->options ? " " : "", name),
    };
    strings_split(&node.srun,
                  "srun --job-name=rrun-agent --nodes=1 --ntasks=1 --overlap --unbuffered "
                  "--mpi=none  --chdir=/ --export=HOME,PATH",
                  " ");
    strings_format(&node.srun, "--jobid=%s", allocation->job);
    strings_format(&node.srun, "--nodelist=%s", name);
    /* A step inherits the job's request. That suits a count for each node, but not one in all. */
    if (allocation->has_uneven_gpus)
        strings_format(&node.srun, grant->gpus ? "--gpus=%u" : "--gres=none", grant->gpus);
    strings_add_all(&node.srun, &allocation->request.for_steps);
    array_push(&allocation->nodes.list, node);
}

static int add_nodes(struct allocation *allocation, const struct slurm_grant *grant,
                     const struct strings *wanted, struct error *err)
{
    auto_strings struct strings names = { 0 };
    if (ask_scontrol("hostnames", grant->nodes, &names, err) < 0)
        return -1;
    array_each(name, &names)
        if (!wanted->count || strings_contain(wanted, *name))
            add_node(allocation, *name, grant);
    return 0;
}

static int find_nodes(struct allocation *allocation, bool warns, struct error *err)
{
    auto_strings struct strings lines = { 0 }, wanted = { 0 };
    const char *chosen = allocation->lease ? NULL : allocation->request.nodes;
    if (describe_job(allocation->job, &lines, err) < 0 ||
        (chosen && ask_scontrol("hostnames", chosen, &wanted, err) < 0))
        return error_context(err, "Slurm job %s", allocation->job);
    static const char *const uneven[] = { " *TresPerJob=*gpu*", " *TresPerTask=*gpu*",
                                          " *TresPerSocket=*gpu*", NULL };
    bool runs = false;
    array_each(line, &lines) {
        runs |= strstr(*line, " JobState=RUNNING") != NULL;
        allocation->has_uneven_gpus |= string_matches_any(*line, uneven);
    }
    array_each(line, &lines) {
        struct slurm_grant grant;
        if (!runs || !slurm_grant_parse(*line, &grant))
            continue;
        auto_free char *nodes = grant.nodes;
        if (add_nodes(allocation, &grant, &wanted, err) < 0)
            return -1;
        if (warns && grant.gpus > grant.cpus)
            say("Slurm granted %u GPUs on %s but only %u CPU%s, and each runs one test at a time\n"
                "ask for more with --cpus-per-gpu=1",
                grant.gpus, nodes, grant.cpus, grant.cpus == 1 ? "" : "s");
    }
    if (!runs)
        return error_set(
            err, 0,
            "Slurm job %s is not running\nwithout --jobid and SLURM_JOB_ID, rrun takes "
            "an allocation of its own",
            allocation->job);
    if (!allocation->nodes.list.count)
        return error_set(err, 0, "Slurm job %s does not hold %s", allocation->job,
                         chosen ? chosen : "any node");
    return 0;
}

static int open_allocation(struct allocation *allocation, const struct call *call,
                           struct error *err)
{
    allocation->job = allocation->request.job ? allocation->request.job : getenv("SLURM_JOB_ID");
    if (!allocation->job || !*allocation->job) {
        allocation->lease =
            lease_take(&allocation->request.for_allocation, call->options.quiet, err);
        if (!allocation->lease)
            return -1;
        allocation->job = allocation->lease->job;
    }
    if (call->options.verbose)
        say("%s Slurm job %s", allocation->lease ? "took" : "using", allocation->job);
    return find_nodes(allocation, !call->options.quiet && !call->command->ends_as_program, err);
}

const struct slurm_nodes *slurm_nodes_of(const struct call *call, const char *options,
                                         struct error *err)
{
    for (const struct allocation *each = allocations; each; each = each->next)
        if (string_is(each->options, options))
            return &each->nodes;
    struct allocation *allocation = xalloc(sizeof *allocation);
    allocation->options = xstrdup(options);
    bool parsed = slurm_request_parse(options, &allocation->request, err) == 0;
    if (!parsed || open_allocation(allocation, call, err) < 0) {
        err->code = parsed ? EHOSTUNREACH : 0;
        allocation_free(allocation);
        return NULL;
    }
    if (!allocations)
        (void)atexit(give_all_back);
    allocation->next = allocations;
    allocations = allocation;
    return &allocation->nodes;
}

const struct slurm_node *slurm_find_node(const char *name)
{
    for (const struct allocation *each = allocations; each; each = each->next)
        array_each(node, &each->nodes.list)
            if (string_is(node->name, name) || string_is(node->text, name))
                return node;
    return NULL;
}

void slurm_clear_environment(void)
{
    static const char *const cleared[] = { "SLURM_*", "SRUN_*", NULL };
    static const char *const kept[] = { "SLURM_CONF*", "SLURM_JWT", "SLURM_CLUSTERS", NULL };
    auto_strings struct strings names = { 0 };
    for (char **entry = environ; *entry; entry++)
        strings_format(&names, "%.*s", (int)strcspn(*entry, "="), *entry);
    array_each(name, &names)
        if (string_matches_any(*name, cleared) && !string_matches_any(*name, kept))
            unsetenv(*name);
}
