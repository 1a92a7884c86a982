/* Hangs of ranks whose second thread also calls MPI: threaded CASE. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD

static void *make_progress(void *unused) {
    for (int found;; usleep(1000)) MPI_Iprobe(MPI_ANY_SOURCE, 99, WORLD, &found, MPI_STATUS_IGNORE);
}

static void *listen_for_stop(void *unused) {
    int stop;
    MPI_Recv(&stop, 1, MPI_INT, MPI_ANY_SOURCE, 99, WORLD, MPI_STATUS_IGNORE);
    return NULL;
}

int main(int argc, char **argv) {
    int rank, provided, value = 0, listens = !strcmp(argv[1], "listener");
    pthread_t thread;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(WORLD, &rank);
    pthread_create(&thread, NULL, listens ? listen_for_stop : make_progress, NULL);
    MPI_Barrier(WORLD);
    puts("ready"), fflush(stdout);
    if (listens && rank != 2) MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, WORLD);
    if (!listens && rank < 2) MPI_Recv(&value, 1, MPI_INT, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
}
