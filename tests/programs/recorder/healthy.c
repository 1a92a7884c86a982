/* A correct job with threads, a fork and passing communicators. Rank 0 prints what it computed. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 3, ROUNDS = 10 };
static MPI_Comm own[THREADS];
static long sums[THREADS];
static int rank, size;

static void *work(void *argument) {
    long thread = (long)argument, in, out;
    for (int round = 0; round < ROUNDS; round++) {
        out = sums[thread] % 1000 + rank + round + thread;
        MPI_Sendrecv(&out, 1, MPI_LONG, (rank + 1) % size, round, &in, 1, MPI_LONG, MPI_ANY_SOURCE, round,
                     own[thread], MPI_STATUS_IGNORE);
        MPI_Allreduce(&in, &sums[thread], 1, MPI_LONG, MPI_SUM, own[thread]);
    }
    return NULL;
}

int main(int argc, char **argv) {
    int provided, status;
    pthread_t threads[THREADS];
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (long at = 0; at < THREADS; at++) MPI_Comm_dup(MPI_COMM_WORLD, &own[at]);
    for (long at = 0; at < THREADS; at++) pthread_create(&threads[at], NULL, work, (void *)at);
    if (!fork()) _exit(5);
    wait(&status);
    for (int at = 0; at < THREADS; at++) pthread_join(threads[at], NULL);
    for (int at = 0; at < THREADS; at++) MPI_Comm_free(&own[at]);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int failed = MPI_Send(sums, 1, MPI_LONG, size + 5, 0, MPI_COMM_WORLD) != MPI_SUCCESS;
    if (!rank) printf("result %ld %ld %ld %d %d\n", sums[0], sums[1], sums[2], WEXITSTATUS(status), failed);
    MPI_Finalize();
}
