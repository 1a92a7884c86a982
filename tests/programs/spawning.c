/* One rank waits for two workers that it has spawned, which `compute` or `deadlock`. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    int rank, result = 0;
    MPI_Comm other;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_get_parent(&other);
    int is_parent = other == MPI_COMM_NULL;
    if (is_parent) MPI_Comm_spawn(argv[0], argv + 1, 2, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other, MPI_ERRCODES_IGNORE);
    puts("ready"), fflush(stdout);
    if (is_parent) MPI_Recv(&result, 1, MPI_INT, MPI_ANY_SOURCE, 0, other, MPI_STATUS_IGNORE);
    else if (!strcmp(argv[1], "deadlock")) MPI_Recv(&result, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (;;) result++;
}
