/* Calls pretend_mpi.c in the way that its argument names, and then writes the record to a file.
 * It is also built as a plug-in, for host.c. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int MPI_Barrier(int), MPI_Comm_free(int *), MPI_Bcast(void *, int, int, int, int);
int MPI_Send(void *, int, int, int, int, int);
long MPI_Sendrecv(long, long, long, long, long, long, long, long, long, long, long, long);
void mpi_bcast_(void *, int *, int *, int *, int *, int *);

static volatile int sink;

__attribute__((noinline)) static void helper(int comm, int room) {
    volatile char moves_the_stack[room];
    moves_the_stack[0] = MPI_Barrier(comm);
    sink += moves_the_stack[0];
}

static void *hammer(void *comm) {
    for (int turn = 0; turn < 20000; turn++) {
        sink += MPI_Send(NULL, 1, 0, 2, 7, 9);
        helper((long)comm, 8);
    }
    return NULL;
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "calls")) {
        int one = 1, root = 3, comm = 9, error, gone = 8;
        printf("%ld\n", MPI_Sendrecv(1, 2, 3, 4, 5, 6, 7, 8, 10, 11, 9, 12));
        for (int room = 1; room < argc * 100; room += 100) {
            helper(comm, room);
            helper(comm, room);
        }
        mpi_bcast_(NULL, &one, &one, &root, &comm, &error);
        helper(gone, 1);
        MPI_Comm_free(&gone);
        printf("%d %d\n", error, sink);
    } else if (!strcmp(argv[1], "repeats")) {
        static volatile int envelopes[][3] = {{1, 7, 9}, {2, 5, 9}, {2, 1029, 9}, {3, 7, 8}};
        for (int turn = 0, gone = 8; turn < 400; turn++) {
            volatile int *at = envelopes[turn % 4];
            if (turn == 40) MPI_Comm_free(&gone);
            sink += MPI_Send(NULL, 1, 0, at[0], at[1], at[2]);
        }
        printf("%d\n", sink);
    } else if (!strcmp(argv[1], "threads")) {
        pthread_t threads[4];
        for (long at = 0; at < 4; at++) pthread_create(&threads[at], NULL, hammer, (void *)(at + 1));
        for (int at = 0; at < 4; at++) pthread_join(threads[at], NULL);
    } else {
        for (int turn = 0; turn < 140000; turn++) {
            sink += MPI_Send(NULL, 1, 0, 2, turn, 9);
            sink += MPI_Bcast(NULL, 1, 0, turn % 3, 9);
        }
    }
    void *record = dlsym(RTLD_DEFAULT, "hangscope_record");
    FILE *file = record ? fopen(argv[2], "w") : NULL;
    return file && (!fwrite(record, atol(argv[3]), 1, file) || fclose(file));
}
