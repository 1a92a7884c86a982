/* Waits that never end, by polling, spinning or sleeping: endless WAY BACKGROUND.
 * BACKGROUND is what another thread does meanwhile: nothing, computing, spinning or logging. */
#define _GNU_SOURCE
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static atomic_int released;
static volatile double sink;

static void spin(void) {
    while (!released) continue;
}

static void count_spins(void) {
    static long spins;
    while (!released) spins++;
    sink = spins;
}

static void count_attempts(void) {
    atomic_int lock = 1;
    volatile long attempts = 0;
    while (atomic_exchange(&lock, 1)) attempts++;
}

static void yield(void) {
    for (long rounds = 0; !released; rounds++) sched_yield();
}

static void back_off(void) {
    for (long rounds = 0; !released; rounds++)
#ifdef __x86_64__
        __asm__ volatile("pause; pause; pause; pause; pause; pause; pause; pause");
#else
        sched_yield();
#endif
}

static void nap(void) {
    for (long rounds = 0; !released; rounds++) usleep(50);
}

static void long_sleep(void) {
    while (!released) sleep(30);
}

static void watch_clock(void) {
    struct timespec now;
    do clock_gettime(CLOCK_MONOTONIC, &now);
    while (!released && now.tv_sec >= 0);
}

static void try_lock(void) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&mutex);
    while (pthread_mutex_trylock(&mutex)) continue;
}

static void spin_lock(void) {
    pthread_spinlock_t lock;
    pthread_spin_init(&lock, 0);
    pthread_spin_lock(&lock);
    pthread_spin_lock(&lock);
}

static void file_to_come(void) {
    while (access("result.dat", F_OK)) usleep(100000);
}

static void file_to_go(void) {
    char path[64];
    struct stat status;
    snprintf(path, sizeof path, "%s.lock", "build");
    fclose(fopen(path, "w"));
    while (!stat(path, &status)) sleep(20);
}

static void short_commands(void) {
    while (system("sleep 0.1; test -e result.dat")) continue;
}

static void *in_background(void *activity) {
    for (long step = 1; !strcmp(activity, "computing"); step++) sink += sin(step);
    if (!strcmp(activity, "spinning")) spin();
    for (;; usleep(20000)) fputs("alive\n", stderr);
}

#define WAY(name) {#name, name}
static const struct {
    const char *name;
    void (*wait)(void);
} ways[] = {
    WAY(spin), WAY(yield), WAY(nap), WAY(long_sleep), WAY(watch_clock), WAY(try_lock),
    WAY(spin_lock), WAY(file_to_come), WAY(file_to_go), WAY(short_commands), WAY(back_off),
    WAY(count_spins), WAY(count_attempts),
};

int main(int argc, char **argv) {
    int way = 0;
    pthread_t thread;
    while (strcmp(argv[1], ways[way].name)) way++;
    if (strcmp(argv[2], "nothing")) pthread_create(&thread, NULL, in_background, argv[2]);
    puts("ready"), fflush(stdout);
    ways[way].wait();
}
