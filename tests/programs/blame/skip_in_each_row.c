/* Two rows of three ranks. In each row one rank has no wet cells, leaves out the reduction of
 * its row, and goes on to the barrier of the world. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank;
    double flux = 1, total;
    MPI_Comm row;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank / 3, rank, &row);
    int wet_cells = rank == 4 || rank == 1 ? 0 : 100;
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
    if (wet_cells > 0)
        MPI_Allreduce(&flux, &total, 1, MPI_DOUBLE, MPI_SUM, row);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return 0;
}
