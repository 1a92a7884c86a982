/* A profiler of Darshan's kind, for LD_PRELOAD: its MPI_Finalize first gathers its records. */
#include <mpi.h>

static int calls;

int MPI_Allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm on) {
    int result = PMPI_Allreduce(in, out, count, type, op, on);
    calls++;
    return result;
}

__attribute__((noinline)) static void write_records(void) {
    PMPI_Barrier(MPI_COMM_WORLD);
    calls = 0;
}

int MPI_Finalize(void) {
    write_records();
    return PMPI_Finalize();
}
