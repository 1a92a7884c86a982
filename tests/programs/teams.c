/* Each rank's OpenMP team sums a series in every step. With an argument, rank 1's is twice as long. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    long terms = rank == 1 && argc > 1 ? 16000000 : 8000000;
    for (long step = 0;; step++) {
        double part = 0, total;
#pragma omp parallel for reduction(+ : part)
        for (long i = 1; i <= terms; i++) part += 1.0 / i;
        MPI_Allreduce(&part, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        if (step == 0) printf("ready %d\n", getpid());
        fflush(stdout);
    }
}
