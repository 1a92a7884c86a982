/* A program with no MPI. It looks for one, or opens a plug-in that has one and runs its main. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

extern int MPI_Barrier(int) __attribute__((weak)), mpi_bcast_() __attribute__((weak));

int main(int argc, char **argv) {
    printf("error %d\n", dlerror() != NULL);
    if (MPI_Barrier) MPI_Barrier(0);
    printf("weak %d %d, dlsym %d\n", !!MPI_Barrier, !!mpi_bcast_, !!dlsym(RTLD_DEFAULT, "MPI_Send"));
    if (argc < 2) return 0;
    int (*run)(int, char **) = dlsym(dlopen(argv[1], RTLD_LAZY | RTLD_LOCAL), "main");
    return run(argc - 1, argv + 1);
}
