/* Deadlocks on objects that have no owner: closed_waits WAY. The large frame has no frame pointer
 * within the first copy of the stack. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t finished = PTHREAD_COND_INITIALIZER;
static pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;

static void *wait_for_signal(void *unused) {
    pthread_mutex_lock(&mutex);
    pthread_cond_wait(&finished, &mutex);
    return NULL;
}

int main(int argc, char **argv) {
    volatile char large_frame[1 << 20];
    pthread_t thread;
    puts("ready"), fflush(stdout);
    if (!strcmp(argv[1], "upgrade")) pthread_rwlock_rdlock(&table), pthread_rwlock_wrlock(&table);
    if (!strcmp(argv[1], "all_wait")) pthread_create(&thread, NULL, wait_for_signal, NULL);
    wait_for_signal(NULL);
}
