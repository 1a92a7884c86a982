/* Ranks 0 and 3 both receive before they send, and rank 0 does so from any rank. Ranks 1-2 have
 * no part in it. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank;
    float ocean = 1, air = 2;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
    if (rank == 0) {
        MPI_Recv(&air, 1, MPI_FLOAT, MPI_ANY_SOURCE, 8, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Send(&ocean, 1, MPI_FLOAT, 3, 8, MPI_COMM_WORLD);
    } else if (rank == 3) {
        MPI_Recv(&ocean, 1, MPI_FLOAT, 0, 8, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Send(&air, 1, MPI_FLOAT, 0, 8, MPI_COMM_WORLD);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return 0;
}
