/* Rank 0 takes two log lines with MPI_ANY_TAG and then a header. One of the wildcards takes the
 * header, since rank 3 is late. Every sender uses the right tag. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

enum { HEADER = 1, LOG = 2 };

int main(int argc, char **argv) {
    int rank, word = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
    if (rank == 0) {
        for (int line = 0; line < 2; line++) /* meant for the two log lines */
            MPI_Recv(&word, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(&word, 1, MPI_INT, MPI_ANY_SOURCE, HEADER, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
        if (rank == 3) usleep(500000);
        MPI_Send(&word, 1, MPI_INT, 0, rank == 1 ? HEADER : LOG, MPI_COMM_WORLD);
    }
    MPI_Finalize();
    return 0;
}
