#include "controller/links/slurm/request.h"

#include "base/words.h"

#include <stdlib.h>

/* Of srun's options, those that salloc does not have or that belong to a step. */
static const char *const step_options[] = {
    "--mpi",         "--cpu-bind",    "--export",       "--propagate", "--task-prolog",
    "--task-epilog", "--container",   "--container-*",  "--cpu_bind",  "--prolog",
    "--epilog",      "--msg-timeout", "--slurmd-debug", NULL
};
/* rrun settles these itself. */
static const char *const settled_options[] = { "--overlap", "--exact",      "--whole",
                                               "-u",        "--unbuffered", NULL };
static const char *const cluster_options[] = { "-M*", "--cluster", "--cluster=*", "--clusters*",
                                               NULL };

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
    for (const char *const *word = strings_list(&words); *word; word += sort_option(word, ret)) {
        /* With --no-shell, salloc would end and leave its allocation behind. */
        if ((*word)[0] != '-' || !(*word)[1] || string_is(*word, "--") ||
            string_is(*word, "--no-shell"))
            return error_set(err, 0,
                             "'%s' is not an option of srun\nwrite the host as in "
                             "'slurm:-N2 -p gpu --gres=gpu:1'",
                             *word);
        /* Only salloc would get it, and the job's id means another job on this cluster. */
        if (string_matches_any(*word, cluster_options))
            return error_set(err, 0, "%s is not supported\nname one cluster in SLURM_CLUSTERS",
                             *word);
    }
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
