/* The workers receive before the barrier, and rank 0 sends after it. Every receive has its send. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, mesh[8] = {0};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
    if (rank != 0)
        MPI_Recv(mesh, 8, MPI_INT, 0, 5, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        for (int worker = 1; worker < size; worker++)
            MPI_Send(mesh, 8, MPI_INT, worker, 5, MPI_COMM_WORLD);
    MPI_Finalize();
    return 0;
}
