/* Rank 0 makes one extra reduction at step 5. The job blocks only 30 reductions later. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

static double global_sum(double x) {
    double sum;
    MPI_Allreduce(&x, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return sum;
}

int main(int argc, char **argv) {
    int rank;
    double energy = 0, mass = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
    for (int step = 0; step < 20; step++) {
        if (rank == 0 && step == 5)
            printf("mass %g\n", global_sum(mass));
        energy = global_sum(1.0);
        mass = global_sum(2.0);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
