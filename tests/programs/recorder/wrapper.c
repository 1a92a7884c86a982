/* Another preloaded tool, which goes on to the next MPI_Barrier and counts the calls. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

static int calls;

int MPI_Barrier(int comm) {
    calls++;
    return ((int (*)(int))dlsym(RTLD_NEXT, "MPI_Barrier"))(comm);
}

__attribute__((destructor)) static void report(void) { printf("wrapped %d\n", calls); }
