/* The commonest kinds of hang, for any number of ranks. Rank 1 is at fault where one rank is. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

static int rank, size;

static void mismatch(void) {
    int value = 0;
    if (rank == 1)
        MPI_Bcast(&value, 1, MPI_INT, 0, MPI_COMM_WORLD);
    else
        MPI_Barrier(MPI_COMM_WORLD);
}

static void halo(void) {
    const int distances[] = {1, -1, 3, -3, 9, -9};
    double in[6], out[6] = {0};
    for (int step = 0;; step++) {
        MPI_Request requests[12];
        for (int side = 0; side < 6; side++) {
            int peer = (rank + 9 * size + distances[side]) % size;
            int tag = rank == 1 && step >= 3 && side == 0 ? 99 : side ^ 1;
            MPI_Irecv(&in[side], 1, MPI_DOUBLE, peer, side, MPI_COMM_WORLD, &requests[side]);
            MPI_Isend(&out[side], 1, MPI_DOUBLE, peer, tag, MPI_COMM_WORLD, &requests[6 + side]);
        }
        MPI_Waitall(12, requests, MPI_STATUSES_IGNORE);
    }
}

static void cycle(void) {
    int value = 0;
    MPI_Recv(&value, 1, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Send(&value, 1, MPI_INT, (rank + size - 1) % size, 0, MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD);
    puts("ready"), fflush(stdout);
    if (!strcmp(argv[1], "mismatch")) mismatch();
    if (!strcmp(argv[1], "halo")) halo();
    if (!strcmp(argv[1], "cycle")) cycle();
    MPI_Finalize();
    return 0;
}
