/* Rank 0 takes one report from each worker with MPI_ANY_SOURCE and then answers them all. Rank 2
 * has no cells and sends no report. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, load = 1, plan;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int cells = rank == 2 ? 0 : 50;
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
    if (rank == 0) {
        for (int heard = 1; heard < size; heard++)
            MPI_Recv(&load, 1, MPI_INT, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int worker = 1; worker < size; worker++)
            MPI_Send(&load, 1, MPI_INT, worker, 2, MPI_COMM_WORLD);
    } else {
        if (cells > 0)
            MPI_Send(&cells, 1, MPI_INT, 0, 1, MPI_COMM_WORLD);
        MPI_Recv(&plan, 1, MPI_INT, 0, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Finalize();
    return 0;
}
