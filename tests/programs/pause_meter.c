/* Spins on the clock. It never sleeps, so a gap with a voluntary switch in it is a stop. On
 * SIGUSR1 it prints the longest of those and their sum, in nanoseconds, and starts again. */
#define _GNU_SOURCE
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>

static volatile int asked;
static void ask(int number) { asked = 1; }

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static long switches(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    signal(SIGUSR1, ask);
    puts("ready"), fflush(stdout);
    for (;; asked = 0) {
        long longest = 0, sum = 0, before = now(), seen = switches();
        while (!asked) {
            long gap = now() - before, count = gap > 10000 ? switches() : seen;
            before += gap;
            if (count != seen) sum += gap, longest = gap > longest ? gap : longest;
            seen = count;
        }
        printf("held %ld %ld\n", longest, sum), fflush(stdout);
    }
}
