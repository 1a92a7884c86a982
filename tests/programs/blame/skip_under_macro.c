/* From step 5 on, rank 2 leaves out MPI_Gatherv. The condition is hidden in a macro. No count is
 * ever 0. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

#define IF_CHANGED if (changed)

int main(int argc, char **argv) {
    int rank, size, counts[64], starts[64], all[64], any;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int r = 0; r < size; r++) counts[r] = 1, starts[r] = r;
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
    for (int step = 0; step < 100; step++) {
        int changed = step < 5 || rank != 2;
        IF_CHANGED {
            MPI_Gatherv(&changed, 1, MPI_INT, all, counts, starts, MPI_INT, 0, MPI_COMM_WORLD);
        }
        MPI_Allreduce(&changed, &any, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
    }
    MPI_Finalize();
    return 0;
}
