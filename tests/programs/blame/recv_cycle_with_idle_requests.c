/* Every rank receives a token before it sends one. The persistent requests belong to the time
 * loop that comes later, and only happen to have the same tag. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, token = 0;
    double edge[16] = {0}, ghost[16];
    MPI_Request halo[2];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int left = (rank + size - 1) % size, right = (rank + 1) % size;
    /* For the time loop below, and right as they are. */
    MPI_Send_init(edge, 16, MPI_DOUBLE, right, 7, MPI_COMM_WORLD, &halo[0]);
    MPI_Recv_init(ghost, 16, MPI_DOUBLE, left, 7, MPI_COMM_WORLD, &halo[1]);
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
    MPI_Recv(&token, 1, MPI_INT, left, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Send(&token, 1, MPI_INT, right, 7, MPI_COMM_WORLD);
    for (int step = 0; step < 10; step++) {
        MPI_Startall(2, halo);
        MPI_Waitall(2, halo, MPI_STATUSES_IGNORE);
    }
    MPI_Finalize();
    return 0;
}
