/* Each rank's OpenMP team sums a series in every step. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    for (long step = 0;; step++) {
        double part = 0, total;
#pragma omp parallel for reduction(+ : part)
        for (long i = 1; i <= 8000000; i++) part += 1.0 / i;
        MPI_Allreduce(&part, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        if (step == 0) printf("ready %d\n", getpid());
        fflush(stdout);
    }
}
