/* Rank 2 takes another branch than the rest. With an argument it crashes there. */
#include <mpi.h>
#include <stdio.h>

static void settle(int rank, int crashes) {
    int value = 1, sum, is_dry = rank == 2;
    puts("ready"), fflush(stdout);
    if (is_dry && crashes) *(volatile int *)8 = 1; /* at: crash */
    if (is_dry)
        MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD); /* at: odd */
    else
        MPI_Barrier(MPI_COMM_WORLD);
    puts("done");
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    settle(rank, argc > 1);
    MPI_Finalize();
    return 0;
}
