/* Rank 0 goes round the loop once more than the others. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int rank, value = 1, all[1024];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 3 + (rank == 0); step++) {
        MPI_Gather(&value, 1, MPI_INT, all, 1, MPI_INT, 0, MPI_COMM_WORLD); /* at: gather */
        MPI_Bcast(&value, 1, MPI_INT, 0, MPI_COMM_WORLD);
        if (step == 2) puts("ready"), fflush(stdout);
    }
    MPI_Finalize();
    return 0;
}
