/* Hangs until the file `release` exists, and then prints a checked result. With an argument it
 * gives one rank something that a careless tracer would break. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static volatile int signals;
static const char *mode;

static int is(const char *name) { return !strcmp(mode, name); }
static int released(void) { return !access("release", F_OK); }
static void count_signal(int number) { signals++; }

static void *idle(void *unused) {
    for (;;) pause();
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void await_release(void) {
    static volatile long rounds;
    printf("ready, spins on %p\n", &rounds), fflush(stdout);
    int set = epoll_create1(0);
    struct epoll_event event;
    for (; !released(); rounds++) {
        if (is("epoll")) { /* in and out of the kernel, so that a stop can catch it entering */
            for (double start = now(); now() - start < 2e-4;) continue;
            if (epoll_wait(set, &event, 1, 1) < 0) perror("epoll_wait"), abort();
        } else if (is("fork")) {
            if (!fork()) _exit(0);
            wait(NULL);
        } else if (is("vfork")) {
            if (!vfork()) {
                while (!released()) usleep(10000);
                _exit(0);
            }
        } else if (!is("spin")) {
            usleep(10000);
        }
    }
}

static int descend(int depth) {
    volatile int here = depth;
    if (depth) return descend(depth - 1) + here;
    await_release();
    return 0;
}

static void *ends_at_once(void *unused) { return NULL; }

static void *churn(void *unused) {
    for (pthread_t thread; !released(); pthread_join(thread, NULL))
        pthread_create(&thread, NULL, ends_at_once, NULL);
    return NULL;
}

static void corrupt(void) {
    void **frame = __builtin_frame_address(0), *kept[2] = {frame[0], frame[1]};
    frame[0] = frame, frame[1] = (void *)0x4141414141;
    await_release();
    frame[0] = kept[0], frame[1] = kept[1];
}

/* Healthy: every message is checked. */
static void talk(int rank) {
    puts("ready"), fflush(stdout);
    for (long step = 0, done = 0; !done; step++) {
        long ours[2] = {step + rank, released()}, sums[2];
        MPI_Allreduce(ours, sums, 2, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
        if (sums[0] != 2 * step + 1) abort();
        done = sums[1];
    }
}

int main(int argc, char **argv) {
    int rank, sum = 0;
    pthread_t thread;
    struct rlimit files = {60000, 60000};
    mode = argc > 1 ? argv[1] : "";
    signal(SIGRTMIN, count_signal);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (is("talk")) {
        talk(rank);
    } else if (rank == 0) {
        for (int n = 0; is("threads") && n < 1000; n++) pthread_create(&thread, NULL, idle, NULL);
        if (is("fds") && setrlimit(RLIMIT_NOFILE, &files)) {
            getrlimit(RLIMIT_NOFILE, &files);
            files.rlim_cur = files.rlim_max;
            setrlimit(RLIMIT_NOFILE, &files);
        }
        for (int n = 0; is("fds") && n < 50000 && n < files.rlim_cur - 200; n++) dup(0);
        if (is("fork")) pthread_create(&thread, NULL, churn, NULL);
        if (is("corrupt")) corrupt();
        else descend(is("deep") ? 50000 : 0);
    } else {
        puts("ready"), fflush(stdout);
    }
    rank++;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("sum %d signals %d\n", sum, signals);
    MPI_Finalize();
    return 0;
}
