/* Spins, and on SIGUSR1 prints how many nanoseconds it has spent neither running nor waiting for
 * a CPU since the last time. That is the time for which something held it. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>

static volatile int asked;
static void ask(int number) { asked = 1; }

static long nanoseconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static long held(void) {
    long queued = 0;
    FILE *file = fopen("/proc/thread-self/schedstat", "r");
    if (fscanf(file, "%*s %ld", &queued) != 1) return -1;
    fclose(file);
    return nanoseconds(CLOCK_MONOTONIC) - nanoseconds(CLOCK_THREAD_CPUTIME_ID) - queued;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    signal(SIGUSR1, ask);
    puts("ready"), fflush(stdout);
    for (long before = held();; asked = 0) {
        while (!asked) continue;
        long now = held();
        printf("held %ld\n", now - before), fflush(stdout);
        before = now;
    }
}
