/* A correct program, which sends one small message and then a large one. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    static double field[1 << 17];
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Bcast(field, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
    if (rank == 0)
        MPI_Send(field, 1 << 17, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
    else
        MPI_Recv(field, 1 << 17, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Finalize();
}
