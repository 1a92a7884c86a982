/* One way to hang for each case, named by the first argument. A second argument, `fixed`, gives
 * the near miss: the same code without its fault, which then keeps working. Needs 3 ranks. */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <mpi.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define LARGE (1 << 20)

static int rank, size, left, right, broken, value, values[LARGE], others[LARGE];
static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t both_locked;

static void ready(void) {
    static int said;
    if (!said++) puts("ready"), fflush(stdout);
}

static void barrier(void) { MPI_Barrier(WORLD); }
static void allreduce(void) { MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_MAX, WORLD); }

static void leave(void) {
    MPI_Finalize();
    exit(0);
}

static void root_stuck_in_gather(void) {
    if (broken && rank != 1) leave();
    MPI_Reduce(&value, values, 1, MPI_INT, MPI_SUM, 1, WORLD);
    barrier();
}

static void collective_skipped(void) {
    if (broken && rank == 2) leave();
    allreduce();
}

static void collective_mismatch(void) {
    if (broken && rank == 1) barrier();
    allreduce();
}

static void root_mismatch(void) {
    MPI_Bcast(values, LARGE, MPI_INT, broken && rank == 0 ? 1 : 0, WORLD);
}

static void communicator_mismatch(void) {
    MPI_Comm duplicate;
    MPI_Comm_dup(WORLD, &duplicate);
    MPI_Barrier(broken && rank == 2 ? duplicate : WORLD);
    MPI_Comm_free(&duplicate);
}

static void recv_cycle(void) {
    if (rank == 1 && !broken) MPI_Send(&value, 1, MPI_INT, 2, 7, WORLD);
    if (rank > 0) MPI_Recv(&value, 1, MPI_INT, 3 - rank, 7, WORLD, IGNORE); /* at: recv */
    if (rank == 2) MPI_Send(&value, 1, MPI_INT, 1, 7, WORLD);
    barrier();
}

/* The same cycle, between two groups: rank 1 alone, and ranks 0 and 2. */
static void intercommunicator(void) {
    MPI_Comm side, across;
    MPI_Comm_split(WORLD, rank == 1, 0, &side);
    MPI_Intercomm_create(side, 0, WORLD, rank != 1, 5, &across);
    if (rank == 1 && !broken) MPI_Send(&value, 1, MPI_INT, 1, 7, across);
    if (rank > 0) MPI_Recv(&value, 1, MPI_INT, rank == 1, 7, across, IGNORE);
    if (rank == 2) MPI_Send(&value, 1, MPI_INT, 0, 7, across);
    barrier();
    MPI_Comm_free(&across), MPI_Comm_free(&side);
}

static void send_cycle(void) {
    MPI_Send(values, broken ? LARGE : 1, MPI_INT, right, 7, WORLD);
    MPI_Recv(others, LARGE, MPI_INT, left, 7, WORLD, IGNORE);
}

static void wait_cycle(void) {
    MPI_Request requests[4];
    MPI_Irecv(values, 1, MPI_INT, left, 1, WORLD, &requests[0]);
    MPI_Irecv(others, 1, MPI_INT, right, 2, WORLD, &requests[1]);
    MPI_Isend(&value, 1, MPI_INT, right, 1, WORLD, &requests[2]);
    if (broken) MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    MPI_Isend(&value, 1, MPI_INT, left, 2, WORLD, &requests[3]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

static void tag_mismatch(void) {
    if (rank == 0) MPI_Ssend(&value, 1, MPI_INT, 2, broken ? 8 : 7, WORLD);
    if (rank == 2) MPI_Recv(&value, 1, MPI_INT, 0, 7, WORLD, IGNORE);
    barrier();
}

static void message_never_sent(void) {
    if (rank == 2 && !broken) MPI_Send(&value, 1, MPI_INT, 0, 7, WORLD);
    if (rank == 0) MPI_Recv(&value, 1, MPI_INT, 2, 7, WORLD, IGNORE);
    barrier();
}

static void poll_for_message(int pause_us) {
    MPI_Request request;
    if (rank == 0 && !broken) MPI_Send(&value, 1, MPI_INT, 1, 7, WORLD);
    if (rank == 1) MPI_Irecv(&value, 1, MPI_INT, 0, 7, WORLD, &request);
    for (int done = rank != 1; !done;) {
        MPI_Test(&request, &done, IGNORE);
        if (pause_us) usleep(pause_us);
    }
    barrier();
}

static void poll_loop(void) { poll_for_message(0); }
static void sleepy_poll_loop(void) { poll_for_message(1000); }

static void rma_lock_held(void) {
    static MPI_Win window;
    static int *base;
    if (!base) MPI_Win_allocate(64, 4, MPI_INFO_NULL, WORLD, &base, &window);
    if (rank == 1) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Put(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
        MPI_Win_flush(0, window);
        if (!broken) MPI_Win_unlock(0, window);
    }
    barrier();
    if (rank == 2) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Put(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
        MPI_Win_unlock(0, window);
    }
    barrier();
}

static void collective_io(void) {
    MPI_File file;
    if (!broken || rank != 1) {
        MPI_File_open(WORLD, "out.dat", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
        MPI_File_close(&file);
    }
    MPI_Allgather(&value, 1, MPI_INT, values, 1, MPI_INT, WORLD);
}

static void straggler(void) {
    volatile double sum = 0;
    for (long step = 0; rank == 1 && (broken || step < 100000); step++) sum += step; /* at: loop */
    barrier();
}

static void rank_stopped(void) {
    if (broken && rank == 1) raise(SIGSTOP);
    barrier();
}

static void rank_missing(void) {
    if (broken && rank == 2) raise(SIGKILL);
    barrier();
}

static void on_crash(int signal) {
    if (broken) pthread_mutex_lock(&first);
}

static void crash_handler_stuck(void) {
    signal(SIGSEGV, on_crash);
    pthread_mutex_lock(&first);
    if (rank == 2) raise(SIGSEGV); /* at: crash */
    pthread_mutex_unlock(&first);
    barrier();
}

static void error_then_finalize(void) {
    if (broken && rank == 1) {
        while (system("test $(grep -c ready job.log) = 3")) continue; /* its line is the last */
        fputs("Error: cannot open mesh.dat\n", stderr);
        leave();
    }
    allreduce();
}

static void uninterruptible_wait(void) {
    if (rank == 1 && !vfork()) {
        if (broken) pause();
        _exit(0);
    }
    wait(NULL);
    barrier();
}

static void stdin_read(void) {
    int ends[2];
    if (rank == 0 && !pipe(ends)) {
        if (!broken && write(ends[1], "y", 1) < 0) abort();
        dup2(ends[0], 0);
        if (read(0, &value, 1) < 0) abort();
        close(ends[0]), close(ends[1]);
    }
    barrier();
}

static void pipe_full(void) {
    int ends[2];
    if (rank == 1 && !pipe(ends)) {
        if (!fork()) close(ends[0]), _exit(write(ends[1], values, broken ? LARGE : 100) < 0);
        close(ends[1]);
        wait(NULL);
        close(ends[0]);
    }
    barrier();
}

static void file_lock(void) {
    int fd = open("restart.h5", O_CREAT | O_RDWR, 0600);
    if (rank == 1) flock(fd, broken ? LOCK_EX : LOCK_SH);
    barrier();
    if (rank == 2) flock(fd, LOCK_SH);
    barrier();
    close(fd);
}

static void *write_slowly(void *fd) {
    while (broken) usleep(10000);
    flock(*(int *)fd, LOCK_UN);
    return NULL;
}

/* No deadlock: a thread of rank 1 will give up the lock when it has written. */
static void lock_held_by_a_thread(void) {
    pthread_t writer;
    int fd = open("restart.h5", O_CREAT | O_RDWR, 0600);
    if (rank == 1) flock(fd, LOCK_EX), pthread_create(&writer, NULL, write_slowly, &fd);
    barrier();
    if (rank == 2) flock(fd, LOCK_SH), flock(fd, LOCK_UN);
    barrier();
    if (rank == 1) pthread_join(writer, NULL);
    close(fd);
}

/* Rank 0 reads from a connection of the program's own, and rank 2 never writes to it. */
static void silent_connection(void) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (rank == 0 && (bind(fd, &address, length) || listen(fd, 1))) abort();
    if (rank == 0) getsockname(fd, &address, &length);
    MPI_Bcast(&address, sizeof address, MPI_BYTE, 0, WORLD);
    if (rank == 2 && connect(fd, &address, length)) abort();
    if (rank == 0 && read(accept(fd, NULL, NULL), &value, 1) < 0) abort();
    barrier();
}

static void frozen_filesystem(void) {
    if (rank == 1 && open("frozen/restart.h5", O_CREAT | O_WRONLY, 0600) < 0) abort();
    barrier();
}

static void *lock_in_reverse(void *unused) {
    pthread_mutex_lock(&second);
    pthread_barrier_wait(&both_locked);
    if (broken) pthread_mutex_lock(&first);
    pthread_mutex_unlock(&second);
    return NULL;
}

static void mutex_deadlock(void) {
    pthread_t helper;
    if (rank == 2) {
        pthread_barrier_init(&both_locked, NULL, 2);
        pthread_create(&helper, NULL, lock_in_reverse, NULL);
        pthread_mutex_lock(&first);
        pthread_barrier_wait(&both_locked);
        pthread_mutex_lock(&second);
        pthread_mutex_unlock(&second), pthread_mutex_unlock(&first);
        pthread_join(helper, NULL);
    }
    barrier();
}

static void child_stuck(void) {
    if (rank == 0) {
        pthread_mutex_lock(broken ? &first : &second);
        if (!fork()) _exit(pthread_mutex_lock(&first));
        pthread_mutex_unlock(broken ? &first : &second);
        wait(NULL);
    }
    barrier();
}

static void resource_exhausted(void) {
    struct rlimit few = {128, 128};
    if (broken && rank == 1 && !setrlimit(RLIMIT_NOFILE, &few))
        while (open("/dev/null", O_RDONLY) >= 0) continue;
    if (rank == 1) barrier();
    allreduce();
}

/* Ranks 0 and 1 deadlock on a communicator of their own, while the rest keep working. */
static void stuck_beside_workers(void) {
    MPI_Comm half;
    MPI_Comm_split(WORLD, rank < 2, 0, &half);
    if (broken && rank < 2) MPI_Recv(&value, 1, MPI_INT, 1 - rank, 7, half, IGNORE);
    for (long step = 0;; step++) MPI_Allreduce(MPI_IN_PLACE, &step, 1, MPI_LONG, MPI_MAX, half);
}

static void *beat(void *unused) {
    for (;; usleep(50000)) puts("alive"), fflush(stdout);
}

static void heartbeat(void) {
    static pthread_t thread;
    if (!thread) pthread_create(&thread, NULL, beat, NULL);
    recv_cycle();
}

static void bare_barrier(void) {
    for (;;) MPI_Barrier(WORLD);
}

static void bare_ping_pong(void) {
    while (rank == 0) pause();
    if (rank == 1) MPI_Send(&value, 1, MPI_INT, 2, 7, WORLD);
    for (;;) {
        MPI_Recv(&value, 1, MPI_INT, 3 - rank, 7, WORLD, IGNORE);
        MPI_Send(&value, 1, MPI_INT, 3 - rank, 7, WORLD);
    }
}

/* Only rank 1 visibly moves, and it uses all the shared pages that the others do. */
static void halo_with_one_counter(void) {
    for (volatile long step = 0;; step += rank == 1) wait_cycle();
}

static void wildcard_master(void) {
    if (rank == 0) MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, IGNORE);
    for (volatile long step = 0; rank > 0 && step < 2000000000; step++) continue;
    if (rank > 0) MPI_Send(&value, 1, MPI_INT, 0, 7, WORLD);
}

static void large_messages(void) {
    MPI_Sendrecv(values, LARGE, MPI_INT, right, 7, others, LARGE, MPI_INT, left, 7, WORLD, IGNORE);
}

static void large_allreduce(void) { MPI_Allreduce(values, others, 1000, MPI_INT, MPI_SUM, WORLD); }
static void directory_then_mismatch(void) { tag_mismatch(); }
static void talk_without_barrier(void) { large_messages(); }

static void halo_with_a_bad_rank(void) {
    MPI_Request request;
    if (rank == 1) barrier();
    MPI_Irecv(values, 1, MPI_INT, 1, 1, WORLD, &request);
    MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
}

static void wait_for_anyone(void) {
    MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 7, WORLD, IGNORE);
}

/* A fault below MPI: rank 1's library is left reading a dead descriptor in place of its socket. */
static void deaf_library(void) {
    struct sockaddr_in peer;
    int ends[2];
    if (pipe(ends)) abort();
    for (int fd = 3; rank == 1 && fd < ends[0]; fd++) {
        socklen_t length = sizeof peer;
        if (!getpeername(fd, (struct sockaddr *)&peer, &length) && peer.sin_family == AF_INET &&
            ntohl(peer.sin_addr.s_addr) != INADDR_LOOPBACK && dup(fd) >= 0)
            dup2(ends[0], fd);
    }
    if (rank == 1) close(creat("deaf", 0600));
    while (rank == 0 && unlink("deaf")) continue;
    if (rank == 0) MPI_Ssend(&value, 1, MPI_INT, 1, 7, WORLD);
    if (rank == 1) MPI_Recv(&value, 1, MPI_INT, 0, 7, WORLD, IGNORE);
}

#define CASE(name) {#name, name}
static const struct {
    const char *name;
    void (*step)(void);
} cases[] = {
    CASE(root_stuck_in_gather), CASE(collective_skipped), CASE(collective_mismatch),
    CASE(root_mismatch), CASE(communicator_mismatch), CASE(recv_cycle), CASE(send_cycle),
    CASE(wait_cycle), CASE(tag_mismatch), CASE(message_never_sent), CASE(poll_loop),
    CASE(sleepy_poll_loop), CASE(rma_lock_held), CASE(collective_io), CASE(straggler),
    CASE(rank_stopped), CASE(rank_missing), CASE(crash_handler_stuck), CASE(error_then_finalize),
    CASE(uninterruptible_wait), CASE(stdin_read), CASE(pipe_full), CASE(file_lock),
    CASE(mutex_deadlock), CASE(child_stuck), CASE(resource_exhausted), CASE(stuck_beside_workers),
    CASE(heartbeat), CASE(bare_barrier), CASE(bare_ping_pong), CASE(wildcard_master),
    CASE(large_messages), CASE(allreduce), CASE(large_allreduce),
    CASE(directory_then_mismatch), CASE(talk_without_barrier), CASE(wait_for_anyone),
    CASE(deaf_library), CASE(halo_with_a_bad_rank), CASE(halo_with_one_counter),
    CASE(intercommunicator), CASE(silent_connection), CASE(frozen_filesystem),
    CASE(lock_held_by_a_thread),
};

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "directory_then_mismatch")) opendir(".");
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    left = (rank + size - 1) % size, right = (rank + 1) % size, broken = argc < 3;
    if (strcmp(argv[1], "talk_without_barrier")) barrier();
    ready();
    for (unsigned at = 0; at < sizeof cases / sizeof *cases; at++)
        while (!strcmp(argv[1], cases[at].name)) cases[at].step();
    return 1;
}
