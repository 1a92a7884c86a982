/* Rank 2 starts two nonblocking collectives on the world, and the others start them on a
 * duplicate of it. All wait for both at once. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

static MPI_Comm solver;

static void norms(MPI_Comm comm, double *sum, double *peak) {
    MPI_Request both[2];
    MPI_Iallreduce(MPI_IN_PLACE, sum, 1, MPI_DOUBLE, MPI_SUM, comm, &both[0]);
    MPI_Ibcast(peak, 1, MPI_DOUBLE, 0, comm, &both[1]);
    MPI_Waitall(2, both, MPI_STATUSES_IGNORE);
}

int main(int argc, char **argv) {
    int rank;
    double sum = 1, peak = 2;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_dup(MPI_COMM_WORLD, &solver);
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
    norms(rank == 2 ? MPI_COMM_WORLD : solver, &sum, &peak);
    MPI_Finalize();
    return 0;
}
