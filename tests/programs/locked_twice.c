/* Takes one mutex twice. It needs nothing but a C library, so it runs in any container. */
#include <pthread.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void update(void) {
    pthread_mutex_lock(&lock); /* at: second */
}

int main(void) {
    pthread_mutex_lock(&lock);
    write(1, "ready\n", 6);
    update();
    return 0;
}
