/* Jobs for a guard to watch, healthy and not: guard_cases CASE [SECONDS]. */
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static void compute(double seconds) {
    volatile double sum = 0;
    for (double end = MPI_Wtime() + seconds; MPI_Wtime() < end;)
        for (int i = 0; i < 2000000; i++) sum += i;
}

static void *heartbeat(void *unused) {
    for (;; usleep(200000)) puts("heartbeat"), fflush(stdout);
    return unused;
}

static void *save_slowly(void *unused) {
    for (int fd = creat("checkpoint", 0600); write(fd, "x", 1) > 0;) usleep(200000);
    return unused;
}

/* Rank 0 works for `step` seconds, and then tells the others whether to go on. */
static void iterate(int rank, double step, double seconds) {
    double end = MPI_Wtime() + seconds;
    for (int mine, more = 1; more;) {
        if (rank == 0 && step) compute(step);
        mine = rank == 0 && MPI_Wtime() < end;
        MPI_Allreduce(&mine, &more, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    }
}

int main(int argc, char **argv) {
    const char *name = argv[1];
    double seconds = argc > 2 ? atof(argv[2]) : 0;
    int rank, provided, all[64];
    pthread_t thread;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    if (!strcmp(name, "untraceable") && rank == 1) prctl(PR_SET_DUMPABLE, 0);
    puts("ready"), fflush(stdout);

    if (!strcmp(name, "compute")) compute(seconds);
    if (!strcmp(name, "communicate")) iterate(rank, 0, seconds);
    if (!strcmp(name, "uneven")) iterate(rank, 2, seconds);
    if (!strcmp(name, "nap") && rank == 0) sleep(seconds);
    if (!strcmp(name, "untraceable") && rank == 1) raise(SIGSTOP);
    if (!strcmp(name, "disk") && rank == 1 && open("/home/hpcuser/data", O_CREAT, 0600) && !vfork())
        pause();
    if (!strcmp(name, "hang") || !strcmp(name, "hang_while_saving")) {
        signal(SIGTERM, SIG_IGN);
        pthread_create(&thread, NULL, strcmp(name, "hang") ? save_slowly : heartbeat, NULL);
        iterate(rank, 0, seconds);
        if (rank == 0) MPI_Gather(&rank, 1, MPI_INT, all, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    puts("finished");
    return 0;
}
