/* A stand-in for an MPI library, for what needs none or runs under qemu. Results show the arguments. */
#ifndef SERIAL
int PMPI_Init(void) { return 0; }
#endif
int MPI_Barrier(int comm) { return comm; }
int MPI_Comm_free(int *comm) { return 0; }
int MPI_Bcast(void *data, int count, int type, int root, int comm) { return root; }
int MPI_Send(void *data, int count, int type, int peer, int tag, int comm) { return tag; }

long MPI_Sendrecv(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k, long l) {
    return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + 9 * i + 10 * j + 11 * k + 12 * l;
}

/* As in MPICH, the Fortran binding calls the C function. */
void mpi_bcast_(void *data, int *count, int *type, int *root, int *comm, int *error) {
    *error = MPI_Bcast(data, *count, *type, *root, *comm);
}
