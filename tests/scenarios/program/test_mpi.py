"""Ranks that would each be a world of their own are refused, and the form that is offered works."""
import re

import pytest

# Debian's MPI programs come without their headers, so this declares what it needs.
WORLD = r"""
    #include <stdio.h>
    #ifdef OPEN_MPI
    extern char ompi_mpi_comm_world[];
    #define WORLD (void *)ompi_mpi_comm_world
    int MPI_Comm_size(void *, int *);
    #else
    #define WORLD 0x44000000
    int MPI_Comm_size(int, int *);
    #endif
    int MPI_Init(int *, char ***), MPI_Finalize(void);
    int main(void)
    {
        int size;
        MPI_Init(0, 0);
        MPI_Comm_size(WORLD, &size);
        printf("size %d\n", size);
        return MPI_Finalize();
    }
    """
OPEN_MPI = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"]
HAS_OPEN_MPI, HAS_MPICH = pytest.mark.needs("mpirun.openmpi"), pytest.mark.needs("mpirun.mpich")


@pytest.mark.parametrize("starter", [
    pytest.param(OPEN_MPI, marks=HAS_OPEN_MPI),
    pytest.param(["mpirun.mpich"], marks=HAS_MPICH),
    pytest.param(["mpirun.mpich", "-pmi-port"], marks=HAS_MPICH)], ids=" ".join)
def test_several_ranks_of_rrun_are_refused(rrun, agent, tmp_path, starter):
    call = rrun.command(agent, "--fault-log", "faults", "touch", "ran")
    run = rrun.tool(*starter, "-n", "2", *call, code=125)
    assert "rrun [OPTIONS] mpirun -n 2 PROGRAM" in run.err
    assert "world of size 1" in (tmp_path / "faults").read_text()
    assert not (tmp_path / "ran").exists()

    unset = re.search(r"independent: (env( -u \w+)+) rrun", run.err)[1].split()
    assert rrun.tool(*starter, "-n", "2", *unset, *rrun.command(agent, "echo", "a")).out == "a\na\n"


@pytest.mark.parametrize("starter, flags", [
    pytest.param(OPEN_MPI, ["-DOPEN_MPI", "-l:libmpi.so.40"], marks=HAS_OPEN_MPI, id="Open MPI"),
    pytest.param(["mpirun.mpich"], ["-l:libmpich.so.12"], marks=HAS_MPICH, id="MPICH")])
def test_mpirun_on_the_runner_makes_one_world(rrun, agent, compile_c, starter, flags):
    world = compile_c(WORLD, "world", "-Wl,--no-as-needed", *flags)
    run = rrun(agent, *starter, "-n", "2", world)
    assert run.out == "size 2\nsize 2\n" and "rrun:" not in run.err


@pytest.mark.parametrize("variables, code", [
    ("SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1", 125),
    ("WORLD_SIZE=2 LOCAL_RANK=0", 125),
    ("SLURM_NTASKS=2 SLURM_PROCID=0", 0),
    ("SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=0 SLURM_PTY_PORT=1", 0),
    ("WORLD_SIZE=2", 0),
    ("OMPI_COMM_WORLD_SIZE=1", 0),
])
def test_only_one_of_several_copies_is_refused(rrun, agent, variables, code):
    rrun(agent, "true", env=[each.split("=") for each in variables.split()], code=code)
