/* A healthy job, which ends after 15 s. Ranks 1-2 have nothing to send in round 0, so they are
 * in round 1 of MPI_Gatherv while the root still waits in round 0 for rank 3, which computes. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

static volatile double sink;

static void solve(double seconds) {
    for (double start = MPI_Wtime(); seconds > 0;) {
        for (int i = 0; i < 20000000; i++) sink += i * 0.5;
        if (MPI_Wtime() - start > seconds) break;
    }
}

int main(int argc, char **argv) {
    int rank, size, counts[64], starts[64];
    static double hits[64 * 8192], own[8192];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
    for (int round = 0; round < 2; round++) {
        /* In round 0 only the last rank has hits. In round 1 every rank has. */
        for (int r = 0; r < size; r++) {
            counts[r] = round == 1 || r == size - 1 ? 8192 : 0;
            starts[r] = r * 8192;
        }
        if (round == 0 && rank == size - 1) solve(15);
        MPI_Gatherv(own, counts[rank], MPI_DOUBLE, hits, counts, starts, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    }
    MPI_Finalize();
    printf("done %d\n", rank);
    return 0;
}
