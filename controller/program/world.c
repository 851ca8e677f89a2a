#include "controller/program/world.h"

#include "base/buffer.h"

#include <stdlib.h>

/* How each starter tells its processes their number. */
static const struct starter {
    const char *name, *form;
    const char *size_variable;
    const char *needed, *excluded; /* other variables, where the size is also set for one process */
} starters[] = {
    { "torchrun", "torchrun --nproc-per-node", "WORLD_SIZE", "LOCAL_RANK" },
    { "mpirun", "mpirun -n", "OMPI_COMM_WORLD_SIZE" },
    /* MPICH, Intel MPI and MVAPICH. With -pmi-port, they give only the size on this machine. */
    { "mpirun or srun", "mpirun -n", "PMI_SIZE" },
    { "mpirun", "mpirun -n", "MPI_LOCALNRANKS" },
    /* SLURM_NTASKS is also set for a batch script, which runs once, as does a shell under --pty. */
    { "srun", "mpirun -n", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_PTY_PORT" },
};

static long size_by(const struct starter *starter)
{
    const char *text = getenv(starter->size_variable);
    bool applies = text && (!starter->needed || getenv(starter->needed)) &&
                   !(starter->excluded && getenv(starter->excluded));
    return applies ? strtol(text, NULL, 10) : 0;
}

int world_check_alone(struct error *err)
{
    const struct starter *first = NULL;
    auto_buffer struct buffer unset = { 0 };
    for (size_t i = 0; i < COUNT_OF(starters); i++) {
        if (size_by(&starters[i]) < 2)
            continue;
        first = first ? first : &starters[i];
        buffer_format(&unset, " -u %s", starters[i].size_variable);
    }
    if (!first)
        return 0;
    return error_set(err, 0,
                     "%s started %ld copies of this call, and each program would run alone, as a "
                     "world of size 1\n"
                     "start them together on the runner: rrun [OPTIONS] %s %ld PROGRAM\n"
                     "if they are meant to be independent: env%s rrun ...",
                     first->name, size_by(first), first->form, size_by(first), buffer_text(&unset));
}
