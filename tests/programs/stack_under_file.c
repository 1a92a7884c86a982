/* A thread sleeps or spins on a stack that ends where an untouched shared file, fd 9, is mapped. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SIZE = 1 << 20 };

static void *on_own_stack(void *activity) {
    puts("ready"), fflush(stdout);
    while (!strcmp(activity, "spin")) srand(rand());
    for (;;) pause();
}

int main(int argc, char **argv) {
    int access = PROT_READ | PROT_WRITE;
    char *stack = mmap(NULL, 2 * SIZE, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ftruncate(dup2(memfd_create("untouched", 0), 9), SIZE);
    mmap(stack + SIZE, SIZE, access, MAP_SHARED | MAP_FIXED, 9, 0);
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, SIZE);
    pthread_create(&thread, &attributes, on_own_stack, argv[1]);
    pthread_join(thread, NULL);
}
