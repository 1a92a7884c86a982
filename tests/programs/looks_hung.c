/* Healthy jobs that look hung for a while: looks_hung HOW OTHERS ACTOR SECONDS.
 * The actor rank is held up in the way named by HOW, which ends by itself after SECONDS. The other
 * ranks meanwhile wait for it in the way named by OTHERS. Each rank prints `done` at its end. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <math.h>
#include <mpi.h>
#include <netinet/in.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static int rank, size, actor, neighbour, seconds, value;
static sigset_t signals;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void compute_chunk(void) {
    volatile double sum = 0;
    for (int i = 0; i < 50000; i++) sum += sin(i);
}

static void compute(void) {
    for (double end = now() + seconds; now() < end;) compute_chunk();
}

/* Every rank calls it once, when its part of the set-up is done. */
static int ready(void) {
    MPI_Barrier(WORLD);
    puts("ready"), fflush(stdout);
    return rank == actor;
}

static void send_to_self(void) { MPI_Send(&value, 1, MPI_INT, rank, 1, WORLD); }
static void receive_from_anyone(void) { MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, IGNORE); }
static void do_nothing(int signal) {}

static void catch_signal(int signal) {
    sigaction(signal, &(struct sigaction){.sa_handler = do_nothing}, NULL);
    pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
}

static int lock_held_by_neighbour(void) {
    int fd = open("cache.lock", O_CREAT | O_RDWR, 0600);
    if (rank == neighbour) flock(fd, LOCK_EX);
    return fd;
}

static void on_timer(union sigval unused) { send_to_self(); }

static void timer_thread(void) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = on_timer};
    timer_t timer;
    if (!ready()) return;
    timer_create(CLOCK_MONOTONIC, &event, &timer);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = seconds}, NULL);
    receive_from_anyone();
}

static void lock_with_alarm(void) {
    int fd = lock_held_by_neighbour();
    if (ready()) catch_signal(SIGALRM), alarm(seconds), flock(fd, LOCK_EX);
}

static void lock_with_posix_timer(void) {
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR2};
    timer_t timer;
    int fd = lock_held_by_neighbour();
    if (!ready()) return;
    catch_signal(SIGUSR2);
    timer_create(CLOCK_MONOTONIC, &event, &timer);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = seconds}, NULL);
    flock(fd, LOCK_EX);
}

static void lock_until_child_signals(void) {
    int fd = lock_held_by_neighbour();
    if (!ready()) return;
    catch_signal(SIGUSR2);
    if (!fork()) sleep(seconds), kill(getppid(), SIGUSR2), _exit(0);
    flock(fd, LOCK_EX);
}

static void *unlock_later(void *fd) {
    sleep(seconds);
    flock((long)fd, LOCK_UN);
    return NULL;
}

static void lock_freed_by_thread(void) {
    pthread_t thread;
    long fd = lock_held_by_neighbour();
    if (rank == neighbour) pthread_create(&thread, NULL, unlock_later, (void *)fd);
    if (ready()) flock(fd, LOCK_EX);
}

static void lock_freed_by_child(void) {
    long fd = lock_held_by_neighbour();
    if (rank == neighbour && !fork()) unlock_later((void *)fd), _exit(0);
    if (ready()) flock(fd, LOCK_EX);
}

static int connected_to_neighbour(void) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (rank == actor && (bind(fd, &address, length) || listen(fd, 1))) abort();
    if (rank == actor) getsockname(fd, &address, &length);
    MPI_Bcast(&address, sizeof address, MPI_BYTE, actor, WORLD);
    if (rank == neighbour && connect(fd, &address, length)) abort();
    return rank == actor ? accept(fd, NULL, NULL) : fd;
}

static void socket_with_timeout(void) {
    int fd = connected_to_neighbour();
    if (!ready()) return;
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){seconds}, sizeof(struct timeval));
    recv(fd, &value, 1, 0);
}

static void reply_from_child(void) {
    int fd = connected_to_neighbour();
    if (rank == neighbour && !fork()) sleep(seconds), send(fd, &value, 1, 0), _exit(0);
    if (ready()) recv(fd, &value, 1, 0);
}

static void *sleep_then_send(void *unused) { return sleep(seconds), send_to_self(), NULL; }
static void *compute_then_send(void *unused) { return compute(), send_to_self(), NULL; }

static void *time_out_then_send(void *unused) {
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&mutex);
    pthread_cond_timedwait(&never, &mutex, &(struct timespec){time(NULL) + seconds});
    return send_to_self(), NULL;
}

static void *read_child_then_send(void *unused) {
    char command[32];
    sprintf(command, "sleep %d", seconds);
    return fgetc(popen(command, "r")), send_to_self(), NULL;
}

static void receive_from_thread(void *(*sender)(void *)) {
    pthread_t thread;
    if (!ready()) return;
    pthread_create(&thread, NULL, sender, NULL);
    receive_from_anyone();
    pthread_join(thread, NULL);
}

static void sleeping_thread(void) { receive_from_thread(sleep_then_send); }
static void computing_thread(void) { receive_from_thread(compute_then_send); }
static void timed_thread(void) { receive_from_thread(time_out_then_send); }
static void thread_with_child(void) { receive_from_thread(read_child_then_send); }

static int is_first_on_actor(void) {
    static int calls;
    return rank == actor && !calls++;
}

static void computing_merge(void *in, void *inout, int *count, MPI_Datatype *type) {
    if (is_first_on_actor()) compute();
}

/* With optimisation the sleep is a tail call, and leaves no frame of the operator. */
static void sleeping_merge(void *in, void *inout, int *count, MPI_Datatype *type) {
    if (is_first_on_actor()) sleep(seconds);
}

static void reduce_with(MPI_User_function *merge, int nonblocking) {
    MPI_Op operator;
    MPI_Request request;
    int result;
    MPI_Op_create(merge, 1, &operator);
    ready();
    if (!nonblocking) MPI_Reduce(&value, &result, 1, MPI_INT, operator, actor, WORLD);
    if (nonblocking) MPI_Ireduce(&value, &result, 1, MPI_INT, operator, actor, WORLD, &request);
    if (nonblocking) MPI_Wait(&request, IGNORE);
}

static void computing_operator(void) { reduce_with(computing_merge, 0); }
static void sleeping_operator(void) { reduce_with(sleeping_merge, 0); }
static void operator_in_wait(void) { reduce_with(computing_merge, 1); }

static int on_delete(MPI_Comm communicator, int key, void *attribute, void *state) {
    if (rank == actor) compute();
    return MPI_SUCCESS;
}

static void slow_attribute_callback(void) {
    MPI_Comm duplicate;
    int key;
    MPI_Comm_dup(WORLD, &duplicate);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, NULL);
    MPI_Comm_set_attr(duplicate, key, NULL);
    ready();
    MPI_Comm_free(&duplicate);
}

/* The root's own share is strided, so the library copies it bytewise, into memory that is resident
 * already. The others are done with all their gathers long before the root is. */
static void long_copies(void) {
    enum { BYTES = 400000000 };
    int counts[size], starts[size], rounds = 1;
    char *mine = calloc(rank == actor ? BYTES : 1, 2), *all = malloc(BYTES + size);
    MPI_Datatype strided;
    MPI_Type_create_resized(MPI_CHAR, 0, 2, &strided);
    MPI_Type_commit(&strided);
    for (int r = 0; r < size; r++) counts[r] = r == actor ? BYTES : 1, starts[r] = r == actor ? size : r;
    if (rank == actor) {
        memset(all, 1, BYTES);
        double start = now();
        MPI_Sendrecv(mine, BYTES / 20, strided, 0, 0, all, BYTES / 20, MPI_CHAR, 0, 0, MPI_COMM_SELF, IGNORE);
        rounds += seconds / (20 * (now() - start));
    }
    MPI_Bcast(&rounds, 1, MPI_INT, actor, WORLD);
    ready();
    while (rounds--) MPI_Gatherv(mine, counts[rank], strided, all, counts, starts, MPI_CHAR, actor, WORLD);
}

static void sleeping_child(void) {
    char command[32];
    sprintf(command, "sleep %d", seconds);
    if (ready() && system(command)) abort();
}

static void poll_until_deadline(int works) {
    int found;
    for (double end = now() + seconds; now() < end;) {
        if (works) compute_chunk();
        MPI_Iprobe(neighbour, 9, WORLD, &found, IGNORE);
    }
}

static void polling(void) {
    if (ready()) poll_until_deadline(0);
}

static void all_poll_between_chunks(void) { ready(), poll_until_deadline(1); }

static void writing(void) {
    static char block[1 << 16];
    if (!ready()) return;
    FILE *file = fopen("field.txt", "w");
    for (double end = now() + seconds; now() < end; usleep(20000)) fwrite(block, sizeof block, 1, file);
    fclose(file);
}

/* Runs a function in an orphan, which is then no part of the job that an attach finds. */
static void outside(void (*begin)(void), void (*end)(void)) {
    pid_t job = getpid(), middle = fork();
    if (middle) return (void)waitpid(middle, NULL, 0);
    if (begin) begin();
    if (fork()) _exit(0);
    for (int left = seconds; left && !kill(job, 0); left--) sleep(1);
    if (end) end();
    _exit(0);
}

static char semaphore_name[32];
static void post_by_name(void) { sem_post(sem_open(semaphore_name, 0)), sem_unlink(semaphore_name); }
static void *send_when_posted(void *semaphore) { return sem_wait(semaphore), send_to_self(), NULL; }

static void named_semaphore(void) {
    pthread_t thread;
    snprintf(semaphore_name, sizeof semaphore_name, "/staged-%d", getpid());
    if (rank == actor) {
        outside(NULL, post_by_name);
        pthread_create(&thread, NULL, send_when_posted, sem_open(semaphore_name, O_CREAT, 0600, 0));
    }
    if (ready()) receive_from_anyone();
}

static void lock_own_record(void) {
    struct flock range = {.l_type = F_WRLCK, .l_start = 100 * rank, .l_len = 100};
    fcntl(open("records.dat", O_CREAT | O_RDWR, 0600), F_OFD_SETLKW, &range);
}

static void record_locked_outside(void) {
    if (rank == actor) outside(lock_own_record, NULL);
    else lock_own_record();
    if (ready()) lock_own_record();
}

static int on_query(void *unused, MPI_Status *status) { return MPI_SUCCESS; }
static int on_free(void *unused) { return MPI_SUCCESS; }
static int on_cancel(void *unused, int is_complete) { return MPI_SUCCESS; }
static void *complete_later(void *request) {
    return sleep(seconds), MPI_Grequest_complete(*(MPI_Request *)request), NULL;
}

static void unread_request(void) {
    static MPI_Request request, copy;
    pthread_t thread;
    if (!ready()) return;
    MPI_Grequest_start(on_query, on_free, on_cancel, NULL, &request);
    copy = request;
    pthread_create(&thread, NULL, complete_later, &copy);
    MPI_Wait(&request, IGNORE);
}

/* With -O2 it jumps to sleep, and so leaves no frame of its own. */
static void end_in_sleep(void *in, void *out, int *count, MPI_Datatype *type) { sleep(seconds); }

static void operator_ends_in_sleep(void) {
    MPI_Op operator;
    MPI_Op_create(end_in_sleep, 1, &operator);
    int result;
    ready();
    MPI_Reduce(&value, &result, 1, MPI_INT, operator, actor, WORLD);
}

static void meet(const char *how) {
    MPI_Request request;
    if (!strcmp(how, "barrier")) MPI_Barrier(WORLD);
    if (!strcmp(how, "allreduce")) MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_MAX, WORLD);
    if (!strcmp(how, "bcast")) MPI_Bcast(&value, 1, MPI_INT, actor, WORLD);
    if (strcmp(how, "recv") && strcmp(how, "wait")) return;
    for (int peer = 0; rank == actor && peer < size; peer++)
        if (peer != actor) MPI_Send(&value, 1, MPI_INT, peer, 2, WORLD);
    if (rank != actor && !strcmp(how, "recv")) MPI_Recv(&value, 1, MPI_INT, actor, 2, WORLD, IGNORE);
    if (rank != actor && !strcmp(how, "wait"))
        MPI_Irecv(&value, 1, MPI_INT, actor, 2, WORLD, &request), MPI_Wait(&request, IGNORE);
}

#define WAY(name, threads) {#name, name, threads}
static const struct {
    const char *name;
    void (*run)(void);
    int threads_call_mpi;
} ways[] = {
    WAY(timer_thread, 1), WAY(lock_with_alarm, 0), WAY(lock_with_posix_timer, 0),
    WAY(lock_until_child_signals, 0), WAY(lock_freed_by_thread, 0), WAY(lock_freed_by_child, 0),
    WAY(socket_with_timeout, 0), WAY(sleeping_thread, 1), WAY(computing_thread, 1),
    WAY(timed_thread, 1), WAY(thread_with_child, 1), WAY(computing_operator, 0),
    WAY(sleeping_operator, 0), WAY(operator_in_wait, 0), WAY(slow_attribute_callback, 0),
    WAY(long_copies, 0), WAY(sleeping_child, 0), WAY(polling, 0), WAY(all_poll_between_chunks, 0),
    WAY(writing, 0), WAY(reply_from_child, 0), WAY(named_semaphore, 1),
    WAY(record_locked_outside, 0), WAY(unread_request, 1), WAY(operator_ends_in_sleep, 0),
};

int main(int argc, char **argv) {
    int way = 0, provided;
    while (strcmp(argv[1], ways[way].name)) way++;
    /* So that the library's threads do not take the signals. */
    sigemptyset(&signals), sigaddset(&signals, SIGALRM), sigaddset(&signals, SIGUSR2);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    MPI_Init_thread(&argc, &argv, ways[way].threads_call_mpi ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    actor = atoi(argv[3]), neighbour = (actor + 1) % size, seconds = atoi(argv[4]);
    ways[way].run();
    meet(argv[2]);
    MPI_Finalize();
    puts("done");
    return 0;
}
