/* The last rank has no neighbour to put to, and leaves out the closing MPI_Win_fence. Every rank
 * calls MPI_Win_free. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size;
    double ghost = 0, edge = 1;
    MPI_Win window;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Win_create(&ghost, sizeof ghost, sizeof ghost, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
    MPI_Win_fence(0, window);
    if (rank + 1 < size) {
        MPI_Put(&edge, 1, MPI_DOUBLE, rank + 1, 0, 1, MPI_DOUBLE, window);
        MPI_Win_fence(0, window);
    }
    MPI_Win_free(&window);
    MPI_Finalize();
    return 0;
}
