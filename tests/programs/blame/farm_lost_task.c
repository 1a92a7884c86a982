/* A task farm in which the worker that gets task 1 skips it and sends no result. With an
 * argument, no task is lost and there is no last one. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

enum { TASK = 1, RESULT, STOP, TASKS = 12 };

int main(int argc, char **argv) {
    int rank, size, task, next = 0;
    MPI_Status status;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
    if (rank == 0) {
        for (int worker = 1; worker < size; worker++, next++)
            MPI_Send(&next, 1, MPI_INT, worker, TASK, MPI_COMM_WORLD);
        for (int done = 0; argc > 1 || done < TASKS; done++) {
            MPI_Recv(&task, 1, MPI_INT, MPI_ANY_SOURCE, RESULT, MPI_COMM_WORLD, &status);
            if (argc > 1 || next < TASKS) {
                MPI_Send(&next, 1, MPI_INT, status.MPI_SOURCE, TASK, MPI_COMM_WORLD);
                next++;
            }
        }
        for (int worker = 1; worker < size; worker++)
            MPI_Send(&next, 1, MPI_INT, worker, STOP, MPI_COMM_WORLD);
    } else {
        for (;;) {
            MPI_Recv(&task, 1, MPI_INT, 0, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
            if (status.MPI_TAG == STOP)
                break;
            if (task == 1 && argc == 1) {
                fprintf(stderr, "rank %d: cannot open input_%d.dat, skipping\n", rank, task);
                continue;
            }
            MPI_Send(&task, 1, MPI_INT, 0, RESULT, MPI_COMM_WORLD);
        }
    }
    MPI_Finalize();
}
