/* A job that runs for ever, at a pace that its arguments set.
 *
 *   paced WORK EXCHANGE SLOW_RANK FACTOR MILLISECONDS
 *
 * In each step every rank works for MILLISECONDS, and the slow rank FACTOR times as long.
 * WORK is compute, sleep, write or page. With extra, all sleep, and the slow rank then computes.
 * EXCHANGE is allreduce, barrier, ring, halo or farm. With apart, the slow rank takes no part.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa)) static
#define PAGES 64

static volatile double sink;

static double seconds_by(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

FUNCTION void relax(long cells) {
    double sum = 0, end = seconds_by(CLOCK_THREAD_CPUTIME_ID) + 1e-6 * cells;
    while (seconds_by(CLOCK_THREAD_CPUTIME_ID) < end)
        for (long i = 1; i < 50000; i++) sum += 1.0 / i; /* at: compute */
    sink = sum;
}

FUNCTION void rest(long cells) {
    sink = usleep(cells); /* at: sleep */
}

FUNCTION void save(int file, long cells) {
    static char block[1 << 20];
    double end = seconds_by(CLOCK_THREAD_CPUTIME_ID) + 1e-6 * cells;
    while (seconds_by(CLOCK_THREAD_CPUTIME_ID) < end)
        sink = pwrite(file, block, sizeof block, 0); /* at: write */
}

FUNCTION void page_in(int file, long cells) {
    double end = seconds_by(CLOCK_MONOTONIC) + 1e-6 * cells;
    while (seconds_by(CLOCK_MONOTONIC) < end) {
        posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
        char *table = mmap(NULL, PAGES << 12, PROT_READ, MAP_SHARED, file, 0);
        madvise(table, PAGES << 12, MADV_RANDOM);
        for (int page = 0; page < PAGES; page++) sink = table[page << 12];
        munmap(table, PAGES << 12);
    }
}

FUNCTION void exchange(const char *kind, MPI_Comm group) {
    int rank, size;
    double out = 1, in[2];
    MPI_Request requests[4];
    MPI_Status status;
    MPI_Comm_rank(group, &rank);
    MPI_Comm_size(group, &size);
    int left = (rank + size - 1) % size, right = (rank + 1) % size;
    if (!strcmp(kind, "barrier")) {
        MPI_Barrier(group);
    } else if (!strcmp(kind, "ring")) {
        MPI_Sendrecv(&out, 1, MPI_DOUBLE, right, 0, in, 1, MPI_DOUBLE, left, 0, group, &status);
    } else if (!strcmp(kind, "halo")) {
        MPI_Irecv(in, 1, MPI_DOUBLE, left, 0, group, requests);
        MPI_Irecv(in + 1, 1, MPI_DOUBLE, right, 1, group, requests + 1);
        MPI_Isend(&out, 1, MPI_DOUBLE, right, 0, group, requests + 2);
        MPI_Isend(&out, 1, MPI_DOUBLE, left, 1, group, requests + 3);
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    } else if (!strcmp(kind, "farm") && rank == 0) {
        MPI_Recv(in, 1, MPI_DOUBLE, MPI_ANY_SOURCE, 0, group, &status);
        MPI_Send(&out, 1, MPI_DOUBLE, status.MPI_SOURCE, 0, group);
    } else if (!strcmp(kind, "farm")) {
        MPI_Sendrecv(&out, 1, MPI_DOUBLE, 0, 0, in, 1, MPI_DOUBLE, 0, 0, group, &status);
    } else {
        MPI_Allreduce(&out, in, 1, MPI_DOUBLE, MPI_SUM, group);
    }
}

int main(int argc, char **argv) {
    int rank;
    char name[32];
    MPI_Comm group;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const char *work = argv[1], *kind = argv[2];
    long usual = 1000 * atol(argv[5]);
    long cells = rank == atoi(argv[3]) ? usual * atof(argv[4]) : usual;
    if (!strcmp(kind, "farm") && rank == 0) cells = 0;
    MPI_Comm_split(MPI_COMM_WORLD, !strcmp(kind, "apart") && cells != usual, rank, &group);
    sprintf(name, "field%d.dat", rank);
    int file = open(name, O_RDWR | O_CREAT, 0600);
    if (!strcmp(work, "page")) {
        save(file, 1000);
        fsync(file);
    }
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
    for (long step = 0; step < 100000000; step++) {
        if (!strcmp(work, "compute")) {
            relax(cells);
        } else if (!strcmp(work, "sleep")) {
            rest(cells);
        } else {
            rest(usual);
            if (cells > usual && !strcmp(work, "extra")) relax(cells - usual);
            if (cells > usual && !strcmp(work, "write")) save(file, cells - usual);
            if (cells > usual && !strcmp(work, "page")) page_in(file, cells - usual);
        }
        exchange(kind, group);
    }
    MPI_Finalize();
}
