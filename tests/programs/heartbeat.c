/* Two ranks receive first. Each has a thread that may call MPI, but only sleeps and prints. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static void report(int beat) { printf("alive %d\n", beat), fflush(stdout); }

static void *heartbeat(void *unused) {
    for (int beat = 0;; beat++) sleep(30), report(beat);
}

int main(int argc, char **argv) {
    int rank, level;
    pthread_t thread;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    pthread_create(&thread, NULL, heartbeat, NULL);
    puts("ready"), fflush(stdout);
    MPI_Recv(&level, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}
