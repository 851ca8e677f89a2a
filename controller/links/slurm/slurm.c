#include "controller/links/slurm/slurm.h"

#include "base/log.h"
#include "base/process.h"
#include "base/units.h"
#include "controller/links/slurm/job.h"
#include "controller/links/slurm/lease.h"
#include "controller/links/slurm/request.h"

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

static int ask_scontrol(const char *topic, const char *subject, struct buffer *output,
                        struct error *err)
{
    const char *argv[] = { "scontrol", "--details", "show", topic, subject, NULL };
    return process_capture(argv, QUERY_TIMEOUT_MS, output, err);
}

static int expand_names(const char *list, struct strings *names, struct error *err)
{
    auto_buffer struct buffer output = { 0 };
    if (ask_scontrol("hostnames", list, &output, err) < 0)
        return -1;
    strings_split(names, buffer_text(&output), "\n");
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
    /* A site that binds each task to a core would put all of the agent's tests on that one. */
    strings_split(&node.srun,
                  "srun --job-name=rrun-agent --nodes=1 --ntasks=1 --overlap --unbuffered "
                  "--cpu-bind=none --mpi=none --chdir=/ --export=HOME,PATH",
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
    if (expand_names(grant->nodes, &names, err) < 0)
        return -1;
    array_each(name, &names)
        if (!wanted->count || strings_contain(wanted, *name))
            add_node(allocation, *name, grant);
    return 0;
}

static int find_nodes(struct allocation *allocation, bool warns, struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    auto_strings struct strings wanted = { 0 };
    const char *chosen = allocation->lease ? NULL : allocation->request.nodes;
    if (ask_scontrol("job", allocation->job, &text, err) < 0 ||
        (chosen && expand_names(chosen, &wanted, err) < 0))
        return error_context(err, "Slurm job %s", allocation->job);
    auto_slurm_job struct slurm_job job = { 0 };
    slurm_job_parse(buffer_text(&text), allocation->job, &job);
    if (!job.runs)
        return error_set(
            err, 0,
            "Slurm job %s is not running\nwithout --jobid and SLURM_JOB_ID, rrun takes "
            "an allocation of its own",
            allocation->job);
    allocation->has_uneven_gpus = job.has_uneven_gpus;
    array_each(grant, &job.grants) {
        if (add_nodes(allocation, grant, &wanted, err) < 0)
            return -1;
        if (warns && grant->gpus > grant->cpus)
            say("Slurm granted %u GPUs on %s but only %s, and each runs one test at a time\n"
                "ask for more with --cpus-per-gpu=1",
                grant->gpus, grant->nodes, units_show_count(grant->cpus, "CPU").text);
    }
    if (!allocation->nodes.list.count)
        return error_set(err, 0, "Slurm job %s does not hold %s", allocation->job,
                         chosen ? chosen : "any node");
    return 0;
}

static int open_allocation(struct allocation *allocation, const struct link_settings *settings,
                           struct error *err)
{
    allocation->job = allocation->request.job ? allocation->request.job : getenv("SLURM_JOB_ID");
    if (!allocation->job || !*allocation->job) {
        allocation->lease = lease_take(&allocation->request.for_allocation, settings->quiet, err);
        if (!allocation->lease)
            return -1;
        allocation->job = allocation->lease->job;
    }
    if (settings->verbose)
        say("%s Slurm job %s", allocation->lease ? "took" : "using", allocation->job);
    return find_nodes(allocation, !settings->quiet && !settings->is_launcher, err);
}

const struct slurm_nodes *slurm_nodes_of(const struct link_settings *settings, const char *options,
                                         struct error *err)
{
    for (const struct allocation *each = allocations; each; each = each->next)
        if (string_is(each->options, options))
            return &each->nodes;
    struct allocation *allocation = xalloc(sizeof *allocation);
    allocation->options = xstrdup(options);
    bool parsed = slurm_request_parse(options, &allocation->request, err) == 0;
    if (!parsed || open_allocation(allocation, settings, err) < 0) {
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

void slurm_list_job_variables(struct strings *names)
{
    static const char *const of_job[] = { "SLURM_*", "SRUN_*", NULL };
    static const char *const of_cluster[] = { "SLURM_CONF*", "SLURM_JWT", "SLURM_SACK_*",
                                              "SLURM_CLUSTERS", NULL };
    for (char **entry = environ; *entry; entry++) {
        auto_free char *name = xstrndup(*entry, strcspn(*entry, "="));
        if (string_matches_any(name, of_job) && !string_matches_any(name, of_cluster))
            strings_add(names, name);
    }
}
