/* Times calls that are recorded against the same calls by their PMPI_ names, which are not.
 * Short blocks of the two alternate, so that both meet the same noise. Rank 0 prints each pair. */
#include <mpi.h>
#include <stdio.h>

enum { BLOCKS = 1500, ROUNDS = 500 };

#define TIMED(P, is_ping_pong) ({                                                    \
    double start = MPI_Wtime();                                                      \
    for (int round = 0; round < ROUNDS; round++) {                                   \
        if (!is_ping_pong) {                                                         \
            P##Allreduce(&in, &out, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);            \
            continue;                                                                \
        }                                                                            \
        if (!rank) P##Send(&in, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);                   \
        P##Recv(&out, 1, MPI_INT, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);      \
        if (rank) P##Send(&in, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);                    \
    }                                                                                \
    (MPI_Wtime() - start) * 1e9 / ROUNDS / (1 + is_ping_pong);                       \
})

int main(int argc, char **argv) {
    static double times[2][BLOCKS][2];
    int rank, in = 0, out;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int kind = 0; kind < 2; kind++)
        for (int block = 0; block < BLOCKS; block++) {
            times[kind][block][0] = TIMED(PMPI_, kind);
            times[kind][block][1] = TIMED(MPI_, kind);
        }
    for (int kind = 0; kind < 2 && !rank; kind++)
        for (int block = 0; block < BLOCKS; block++)
            printf("%s %f %f\n", kind ? "ping-pong" : "allreduce", times[kind][block][0], times[kind][block][1]);
    MPI_Finalize();
}
