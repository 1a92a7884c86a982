/* Hangs that their last moment does not explain. The argument names one, and rank 1 is at fault. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int rank, size, steps = 20;

__attribute__((noinline)) static double global_sum(double x, MPI_Comm on) {
    double sum;
    MPI_Allreduce(&x, &sum, 1, MPI_DOUBLE, MPI_SUM, on);
    return sum;
}

static void out_of_step(const char *fault, MPI_Comm on) {
    int is_extra = !strcmp(fault, "extra"), is_skip = !strcmp(fault, "skip");
    int recurs = !strcmp(fault, "recurring");
    double total = 0;
    for (int step = 0; step < steps; step++) {
        if (rank == 1 && ((is_extra && step == 5) || (recurs && step % 5 == 2)))
            total += global_sum(3, on); /* at: extra */
        if (rank == 0) /* one collective, rightly made at two lines */
            total += global_sum(0, on);
        else
            total -= global_sum(4, on);
        total += global_sum(1, on);
        if (!(rank == 1 && is_skip && step == 5))
            total += global_sum(2, on); /* at: skip */
    }
    MPI_Barrier(on);
    printf("%g\n", total);
}

/* The library gives each of these the same handle, and rank 0 has used it less than the others. */
static void in_a_new_communicator(void) {
    MPI_Comm comm;
    MPI_Comm_split(MPI_COMM_WORLD, rank > 0, 0, &comm);
    for (int turn = 0; turn < 3 * (rank > 0); turn++)
        global_sum(1, comm);
    MPI_Comm_free(&comm);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &comm);
    out_of_step("extra", comm);
}

/* Rank 1 takes the message of rank 0 with a wildcard that was meant for rank 2. */
static void wildcard(void) {
    int value = 0;
    if (rank == 0)
        MPI_Send(&value, 1, MPI_INT, 1, 7, MPI_COMM_WORLD);
    if (rank == 1)
        MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* at: wildcard */
    for (int step = 0; step < 300; step++)
        global_sum(1, MPI_COMM_WORLD);
    if (rank == 2)
        MPI_Send(&value, 1, MPI_INT, 1, 7, MPI_COMM_WORLD);
    if (rank == 1)
        MPI_Recv(&value, 1, MPI_INT, 0, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* A ring with a reduction in each round, from which rank 1 once leaves one or the other out. */
static void ring(const char *fault) {
    int in, out = 0;
    for (int step = 0; step < steps; step++) {
        int is_bad = rank == 1 && step == 9;
        MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
        MPI_Irecv(&in, 1, MPI_INT, (rank + size - 1) % size, 3, MPI_COMM_WORLD, requests); /* at: receive */
        if (!(is_bad && !strcmp(fault, "no_send")))
            MPI_Isend(&out, 1, MPI_INT, (rank + 1) % size, 3, MPI_COMM_WORLD, requests + 1);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        if (rank == step % size) /* the ranks rightly take turns at this line */
            global_sum(5, MPI_COMM_WORLD);
        else
            global_sum(0, MPI_COMM_WORLD);
    }
}

static void halo(void) {
    int in, out = 0;
    for (int step = 0; step < steps; step++) {
        MPI_Sendrecv(&out, 1, MPI_INT, (rank + 1) % size, 3, &in, 1, MPI_INT, (rank + size - 1) % size, 3,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (!(rank == 1 && step == 9))
            global_sum(1, MPI_COMM_WORLD);
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    steps = argc > 2 ? atoi(argv[2]) : steps;
    puts("ready");
    fflush(stdout);
    if (!strcmp(argv[1], "new_communicator"))
        in_a_new_communicator();
    else if (!strcmp(argv[1], "wildcard"))
        wildcard();
    else if (!strcmp(argv[1], "no_send"))
        ring(argv[1]);
    else if (!strcmp(argv[1], "halo"))
        halo();
    else
        out_of_step(argv[1], MPI_COMM_WORLD);
    MPI_Finalize();
}
