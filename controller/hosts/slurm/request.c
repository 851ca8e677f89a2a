#include "controller/hosts/slurm/request.h"

#include "base/words.h"

#include <stdlib.h>

/* Of srun's options, those that salloc does not have or that belong to a step. */
static const char *const step_options[] = { "--mpi",       "--cpu-bind",    "--export",
                                            "--propagate", "--task-prolog", "--task-epilog",
                                            "--container", "--container-*", NULL };
/* rrun settles these itself. */
static const char *const settled_options[] = { "--overlap", "--exact",      "--whole",
                                               "-u",        "--unbuffered", NULL };

static void replace(char **field, const char *value)
{
    free(*field);
    *field = xstrdup(value);
}

/* Gives how many words the option takes up. */
static size_t sort_option(const char *const *words, struct slurm_request *request)
{
    bool is_long = words[0][1] == '-';
    size_t size = is_long ? strcspn(words[0], "=") : 2;
    auto_free char *name = xstrndup(words[0], size);
    bool is_apart = !words[0][size] && words[1] && words[1][0] != '-';
    const char *value = is_apart ? words[1] : words[0] + size + (is_long && words[0][size]);
    if (string_is(name, "--jobid")) {
        replace(&request->job, value);
        return 1 + (size_t)is_apart;
    }
    if (string_is(name, "--nodelist") || string_is(name, "-w"))
        replace(&request->nodes, value);
    for (size_t i = 0; i <= (size_t)is_apart && !string_among(words[0], settled_options); i++)
        strings_add(string_matches_any(name, step_options) ? &request->for_steps
                                                           : &request->for_allocation,
                    words[i]);
    return 1 + (size_t)is_apart;
}

int slurm_request_parse(const char *options, struct slurm_request *ret, struct error *err)
{
    *ret = (struct slurm_request){ 0 };
    auto_strings struct strings words = { 0 };
    size_t ignored;
    if (words_split(options, &words, &ignored, err) < 0)
        return -1;
    for (const char *const *word = strings_list(&words); *word; word += sort_option(word, ret))
        if ((*word)[0] != '-' || !(*word)[1] || string_is(*word, "--"))
            return error_set(err, 0,
                             "'%s' is not an option of srun\nwrite the host as in "
                             "'slurm:-N2 -p gpu --gres=gpu:1'",
                             *word);
    return 0;
}

void slurm_request_clear(struct slurm_request *request)
{
    strings_clear(&request->for_allocation);
    strings_clear(&request->for_steps);
    free(request->job);
    free(request->nodes);
    *request = (struct slurm_request){ 0 };
}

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

bool slurm_grant_parse(const char *line, struct slurm_grant *ret)
{
    *ret = (struct slurm_grant){ 0 };
    auto_strings struct strings fields = { 0 };
    strings_split(&fields, line, " \t");
    const char *nodes = fields.count ? string_after(fields.items[0], "Nodes=") : NULL, *value;
    if (!nodes)
        return false;
    ret->nodes = xstrdup(nodes);
    array_each(field, &fields) {
        if ((value = string_after(*field, "CPU_IDs=")))
            ret->cpus = count_ids(value);
        else if ((value = string_after(*field, "GRES=")))
            ret->gpus = count_gpus(value);
    }
    return true;
}
