/* Rank 1 never joins the barrier. Its `x` holds a pointer, as the slot of a real does that the
   optimiser keeps in a register. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    double x = 2, step = rank == 1 ? 5e-320 : 0.5;
    if (rank == 1) memcpy(&x, &argv, sizeof x);
    puts("ready");
    fflush(stdout);
    while (rank == 1 && x < step * 1e300) pause();
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
