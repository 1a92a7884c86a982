/* Faults that only a library's own state tells apart, named by the first argument. A second
 * argument, `fixed`, gives the near miss: the same code without its fault, which then keeps
 * working. Needs 4 ranks, and -fopenmp. */
#include <mpi.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define LARGE 100000

static int rank, left, right, across, broken, value, values[4 * LARGE], others[4 * LARGE];
static int starts[4] = {0, LARGE, 2 * LARGE, 3 * LARGE};

static void barrier(void) { MPI_Barrier(WORLD); }
static int strikes(int culprit) { return broken && rank == culprit; }

static void leave_if_broken(void) {
    if (broken) MPI_Finalize(), exit(0);
}

static MPI_Comm twin(void) {
    static MPI_Comm made = MPI_COMM_NULL;
    if (made == MPI_COMM_NULL) MPI_Comm_dup(WORLD, &made), MPI_Comm_set_name(made, "twin");
    return made;
}

static MPI_Win window(void) {
    static MPI_Win made = MPI_WIN_NULL;
    int *base;
    if (made == MPI_WIN_NULL) MPI_Win_allocate(64, 4, MPI_INFO_NULL, WORLD, &base, &made);
    return made;
}

static void ring(int source, int destination, int awaited_tag, MPI_Comm receiving) {
    MPI_Request requests[2];
    MPI_Irecv(others, 2, MPI_INT, source, awaited_tag, receiving, &requests[0]);
    MPI_Isend(values, 2, MPI_INT, destination, 4, WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    leave_if_broken();
}

static void wrong_tag(void) { ring(left, right, strikes(2) ? 5 : 4, WORLD); }
static void wrong_destination(void) { ring(left, strikes(1) ? across : right, 4, WORLD); }
static void wrong_source(void) { ring(strikes(2) ? across : left, right, 4, WORLD); }

static void wrong_communicator(void) {
    MPI_Comm other = twin();
    ring(left, right, 4, strikes(2) ? other : WORLD);
}

/* Rank 1's message is the first to come, so the wildcard takes it. */
static void greedy_wildcard(void) {
    if (rank == 1) MPI_Ssend(&value, 1, MPI_INT, 0, 4, WORLD);
    if (rank == 0) MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 4, WORLD, IGNORE);
    barrier();
    if (rank == 2) MPI_Send(&value, 1, MPI_INT, 0, 4, WORLD);
    if (rank == 0) MPI_Recv(&value, 1, MPI_INT, broken ? 1 : 2, 4, WORLD, IGNORE);
    barrier();
}

/* The later ranks' messages lie unreceived, and none of them has a wrong peer. */
static void silent_worker(void) {
    for (int worker = 1; rank == 0 && worker < 4; worker++)
        MPI_Recv(&value, 1, MPI_INT, worker, 4, WORLD, IGNORE);
    if (rank > 0 && !strikes(1)) MPI_Send(&value, 1, MPI_INT, 0, 4, WORLD);
    barrier();
}

static void waits_for_itself(void) {
    MPI_Request request;
    MPI_Irecv(&value, 1, MPI_INT, rank, 4, WORLD, &request);
    if (!strikes(3)) MPI_Send(values, 1, MPI_INT, rank, 4, WORLD);
    MPI_Wait(&request, IGNORE);
    barrier();
}

static void never_started(void) {
    MPI_Request requests[2];
    MPI_Recv_init(others, 1, MPI_INT, left, 4, WORLD, &requests[0]);
    MPI_Send_init(values, 1, MPI_INT, right, 4, WORLD, &requests[1]);
    MPI_Startall(strikes(1) ? 1 : 2, requests);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    barrier();
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
}

static void never_started_and_freed(void) {
    MPI_Request request;
    if (rank == 0) MPI_Recv(&value, 1, MPI_INT, 1, 4, WORLD, IGNORE);
    if (rank == 1) {
        MPI_Send_init(&value, 1, MPI_INT, 0, 4, WORLD, &request);
        if (!broken) MPI_Start(&request);
        MPI_Wait(&request, IGNORE), MPI_Request_free(&request);
    }
    barrier();
}

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
static void collective_never_started(void) {
    MPI_Request request;
    MPI_Allreduce_init(values, others, 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &request);
    if (!strikes(2)) MPI_Start(&request);
    MPI_Wait(&request, IGNORE);
    barrier();
    MPI_Request_free(&request);
}
#else
static void collective_never_started(void) { abort(); }
#endif

static void iallreduce_skipped(void) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (!strikes(2)) MPI_Iallreduce(values, others, 1, MPI_INT, MPI_SUM, WORLD, &request);
    MPI_Wait(&request, IGNORE);
    leave_if_broken();
}

static void blocking_and_nonblocking(void) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (strikes(1)) barrier();
    MPI_Ibarrier(WORLD, &request);
    MPI_Wait(&request, IGNORE);
}

static void ibarrier_tested_in_vain(void) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (!strikes(2)) MPI_Ibarrier(WORLD, &request);
    for (int done = 0, found; !done;) {
        MPI_Iprobe(MPI_ANY_SOURCE, 3, WORLD, &found, IGNORE);
        if (!strikes(2)) MPI_Test(&request, &done, IGNORE);
    }
}

/* Every rank has made the call before, so only its messages tell who left it out. */
static void reduce_skipped(void) {
    for (int round = 0; round < 2; round++)
        if (!round || !strikes(2)) MPI_Reduce(values, others, 1, MPI_INT, MPI_SUM, 0, WORLD);
    barrier();
}

static void neighbour_skipped(void) {
    static MPI_Comm line = MPI_COMM_NULL;
    if (line == MPI_COMM_NULL) MPI_Cart_create(WORLD, 1, (int[]){4}, (int[]){0}, 0, &line);
    if (!strikes(3)) MPI_Neighbor_alltoall(values, 1, MPI_INT, others, 1, MPI_INT, line);
    barrier();
}

static void gatherv_of_nothing(void) {
    int counts[4] = {4, 4, 4, 4};
    MPI_Gatherv(values, strikes(2) ? 0 : 4, MPI_INT, others, counts, starts, MPI_INT, 0, WORLD);
    leave_if_broken();
}

static void alltoallv_transposed(void) {
    int sends[4] = {0}, receives[4] = {0};
    sends[right] = receives[broken ? right : left] = LARGE;
    MPI_Alltoallv(values, sends, starts, MPI_INT, others, receives, starts, MPI_INT, WORLD);
}

static void groups_in_a_cycle(void) {
    static MPI_Comm pairs[3];
    static int made;
    for (; made < 3; made++)
        MPI_Comm_split(WORLD, rank == made || rank == (made + 1) % 3, 0, &pairs[made]);
    int first = rank == 0 && !broken ? 0 : (rank + 2) % 3, second = first == rank ? 2 : rank;
    if (rank < 3) MPI_Barrier(pairs[first]), MPI_Barrier(pairs[second]);
    barrier();
}

static void post_to_wrong_rank(void) {
    MPI_Win on = window();
    MPI_Group all, from, to;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 1, strikes(2) ? &right : &left, &from), MPI_Group_incl(all, 1, &right, &to);
    MPI_Win_post(from, 0, on), MPI_Win_start(to, 0, on);
    MPI_Put(&value, 1, MPI_INT, right, 0, 1, MPI_INT, on);
    MPI_Win_complete(on), MPI_Win_wait(on);
    MPI_Group_free(&from), MPI_Group_free(&to), MPI_Group_free(&all);
    barrier();
}

/* Rank 0, which is read first, has no window. */
static void lock_held_in_a_subgroup(void) {
    static MPI_Win on = MPI_WIN_NULL;
    static MPI_Comm rest = MPI_COMM_NULL;
    int *base;
    if (rest == MPI_COMM_NULL) {
        MPI_Comm_split(WORLD, rank > 0, 0, &rest);
        if (rank > 0) MPI_Win_allocate(64, 4, MPI_INFO_NULL, rest, &base, &on);
    }
    for (int holder = 2; holder < 4; holder++) {
        if (rank == holder) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, on);
            MPI_Put(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, on), MPI_Win_flush(0, on);
            if (!strikes(2)) MPI_Win_unlock(0, on);
        }
        barrier();
    }
}

/* Needs a one-sided component that goes through messages. */
static void target_spins(void) {
    static _Alignas(4096) volatile int flag;
    static MPI_Win on = MPI_WIN_NULL;
    int one = 1, found;
    if (on == MPI_WIN_NULL) MPI_Win_create((void *)&flag, 4, 4, MPI_INFO_NULL, WORLD, &on);
    flag = 0;
    if (rank == 1) MPI_Send(&value, 1, MPI_INT, 0, 4, WORLD);
    if (rank == 0) {
        MPI_Recv(&value, 1, MPI_INT, 1, 4, WORLD, IGNORE);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, on);
        MPI_Put(&one, 1, MPI_INT, 1, 0, 1, MPI_INT, on);
        MPI_Win_unlock(1, on);
    }
    while (rank == 1 && !flag)
        if (!broken) MPI_Iprobe(0, 5, WORLD, &found, IGNORE);
    barrier();
}

static void extra_openmp_barrier(void) {
#pragma omp parallel num_threads(2)
    {
        if (strikes(1) && omp_get_thread_num() == 1) {
#pragma omp barrier
        }
        values[omp_get_thread_num()]++;
    }
    barrier();
}

static void openmp_lock_order(void) {
    omp_lock_t locks[2];
    omp_init_lock(&locks[0]), omp_init_lock(&locks[1]);
#pragma omp parallel num_threads(2)
    {
        int own = omp_get_thread_num();
        omp_set_lock(&locks[own]);
#pragma omp barrier
        if (strikes(1)) omp_set_lock(&locks[1 - own]);
        omp_unset_lock(&locks[own]);
    }
    omp_destroy_lock(&locks[0]), omp_destroy_lock(&locks[1]);
    barrier();
}

/* No deadlock: the main thread waits at the region's end for a worker that is still computing. */
static void slow_openmp_worker(void) {
#pragma omp parallel num_threads(2)
    for (volatile long step = 0; strikes(1) && omp_get_thread_num() == 1; step++) continue;
    barrier();
}

static void leaves_early(void) {
    if (rank == 2) leave_if_broken();
    MPI_Allreduce(values, others, 1, MPI_INT, MPI_SUM, WORLD); /* at: allreduce */
    barrier();
}

static void across_groups(void) {
    MPI_Comm half, across_one, across_two;
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 5, &across_one);
    MPI_Comm_dup(across_one, &across_two);
    MPI_Barrier(strikes(3) ? across_two : across_one);
    MPI_Comm_free(&across_two), MPI_Comm_free(&across_one), MPI_Comm_free(&half);
}

#define CASE(name) {#name, name}
static const struct {
    const char *name;
    void (*step)(void);
} cases[] = {
    CASE(wrong_tag), CASE(wrong_destination), CASE(wrong_source), CASE(wrong_communicator),
    CASE(greedy_wildcard), CASE(silent_worker), CASE(waits_for_itself), CASE(never_started),
    CASE(never_started_and_freed), CASE(collective_never_started), CASE(iallreduce_skipped),
    CASE(blocking_and_nonblocking), CASE(ibarrier_tested_in_vain), CASE(reduce_skipped),
    CASE(neighbour_skipped), CASE(gatherv_of_nothing), CASE(alltoallv_transposed),
    CASE(groups_in_a_cycle), CASE(post_to_wrong_rank), CASE(lock_held_in_a_subgroup),
    CASE(target_spins), CASE(extra_openmp_barrier), CASE(openmp_lock_order),
    CASE(slow_openmp_worker), CASE(leaves_early), CASE(across_groups),
};

int main(int argc, char **argv) {
    void (*step)(void) = NULL;
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(WORLD, &rank);
    left = (rank + 3) % 4, right = (rank + 1) % 4, across = (rank + 2) % 4;
    broken = argc < 3;
    for (size_t at = 0; at < sizeof cases / sizeof *cases; at++)
        if (!strcmp(cases[at].name, argv[1])) step = cases[at].step;
    barrier();
    puts("ready"), fflush(stdout);
    if (broken && step == gatherv_of_nothing) gatherv_of_nothing(), abort(); /* in no loop */
    for (;;) step();
}
