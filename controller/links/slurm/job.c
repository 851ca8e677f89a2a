#include "controller/links/slurm/job.h"

#include "base/strings.h"

#include <stdlib.h>

/* "0-3,8" holds five. */
static unsigned count_ids(const char *list)
{
    unsigned long count = 0;
    for (char *end = NULL;; list = end + 1) {
        unsigned long first = strtoul(list, &end, 10), last = first;
        if (end == list)
            break;
        if (*end == '-')
            last = strtoul(end + 1, &end, 10);
        count += last >= first ? last - first + 1 : 0;
        if (*end != ',')
            break;
    }
    return (unsigned)count;
}

/* As in "gpu:a100:2(IDX:0,3),nic:1(IDX:0)". */
static unsigned count_gpus(const char *text)
{
    unsigned count = 0;
    while (*text) {
        size_t size = strcspn(text, "(,");
        const char *colon = memrchr(text, ':', size), *ids = string_after(text + size, "(IDX:");
        bool is_gpu = string_after(text, "gpu:") || string_after(text, "gpu(");
        if (is_gpu && ids)
            count += count_ids(ids);
        else if (is_gpu && colon)
            count += (unsigned)strtoul(colon + 1, NULL, 10);
        text += text[size] == '(' ? strcspn(text, ")") : size;
        text += strspn(text, "),");
    }
    return count;
}

static void read_line(const char *line, struct slurm_job *job)
{
    /* Slurm prints a passing flag of a running job in place of its state. */
    static const char *const running[] = { "RUNNING", "CONFIGURING", "RESIZING", "SIGNALING",
                                           NULL };
    static const char *const uneven[] = { "TresPerJob=*gpu*", "TresPerTask=*gpu*",
                                          "TresPerSocket=*gpu*", "NtasksPerTRES=*", NULL };
    auto_strings struct strings fields = { 0 };
    strings_split(&fields, line, " \t");
    if (!fields.count)
        return;
    const char *first = fields.items[0], *value;
    job->has_uneven_gpus |= string_matches_any(first, uneven);
    if ((value = string_after(first, "JobState=")))
        job->runs |= string_among(value, running);
    if (!(value = string_after(first, "Nodes=")))
        return;
    struct slurm_grant grant = { .nodes = xstrdup(value) };
    array_each(field, &fields) {
        if ((value = string_after(*field, "CPU_IDs=")))
            grant.cpus = count_ids(value);
        else if ((value = string_after(*field, "GRES=")))
            grant.gpus = count_gpus(value);
    }
    array_push(&job->grants, grant);
}

/* Where the id is also that of an array, every task is printed. An id like 12_3 heads none. */
void slurm_job_parse(const char *text, const char *id, struct slurm_job *ret)
{
    *ret = (struct slurm_job){ 0 };
    auto_strings struct strings lines = { 0 };
    strings_split(&lines, text, "\n");
    auto_free char *heading = xformat("JobId=%s ", id);
    bool is_headed = false, is_ours = false;
    array_each(line, &lines)
        is_headed |= string_after(*line, heading) != NULL;
    array_each(line, &lines) {
        if (string_after(*line, "JobId="))
            is_ours = !is_headed || string_after(*line, heading);
        if (is_ours)
            read_line(*line, ret);
    }
}

void slurm_job_clear(struct slurm_job *job)
{
    array_each(grant, &job->grants)
        free(grant->nodes);
    free(job->grants.items);
    *job = (struct slurm_job){ 0 };
}
