/* Three workers agree on the tag of their results. Rank 0 receives from any rank with another
 * tag. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

enum { WORK = 1, RESULT = 2 };

int main(int argc, char **argv) {
    int rank, size;
    double part = 0.25, sum = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
    if (rank != 0)
        MPI_Send(&part, 1, MPI_DOUBLE, 0, RESULT, MPI_COMM_WORLD);
    for (int i = 1; rank == 0 && i < size; i++) {
        MPI_Recv(&part, 1, MPI_DOUBLE, MPI_ANY_SOURCE, WORK, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        sum += part;
    }
    MPI_Finalize();
    return 0;
}
