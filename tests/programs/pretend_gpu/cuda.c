/* A pretend libcuda. The streams of all ranks lie in one shared file, and whoever queues an
   operation runs every stream as far as it can go. So no thread plays the GPU, a rank's queued work
   proceeds while the rank sleeps, and nothing is written while the job hangs. */
#include "device.h"
#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { STREAMS = 2048, DEPTH = 1024, MEETINGS = 4096, OWNERS = 4096, NOTES = 1 << 16 };
enum { GRAPH_NODES = 256 };
typedef struct {
    enum { KERNEL, STUCK, WAIT, ARRIVE, AWAIT } kind;
    Mark mark;
    uint64_t name;
    int members, owner;
} Operation;
struct Stream { _Atomic uint64_t queued, done; int pid; };
struct Graph { int length; uint64_t replays; Operation nodes[GRAPH_NODES]; };
typedef struct { uint64_t name; int arrived, left; } Meeting;
typedef struct { _Atomic uint64_t name; int place; int64_t word; } Note;

static struct {
    atomic_flag lock;
    atomic_int n_streams, n_owners, n_notes;
    int n_meetings;
    char aborted[OWNERS];
    Stream streams[STREAMS];
    Meeting meetings[MEETINGS];
    Note notes[NOTES];
    Operation queues[STREAMS][DEPTH];
} *all;
static Stream *own_stream;
static Graph *captured;

static int below(int limit, int index) {
    if (index >= limit) fputs("pretend GPU: a table is full\n", stderr), abort();
    return index;
}

/* At first use and not at loading, so that one process can fork job after job. */
static void open_device(void) {
    if (all) return;
    const char *path = getenv("PRETEND_GPU_FILE");
    int fd = path ? open(path, O_RDWR | O_CREAT, 0600) : -1;
    if (fd < 0 || ftruncate(fd, sizeof *all)) perror("PRETEND_GPU_FILE"), exit(1);
    all = mmap(NULL, sizeof *all, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
}

static Stream *or_default(Stream *stream) {
    if (stream) return stream;
    if (!own_stream || own_stream->pid != getpid()) own_stream = pretend_new_stream();
    return own_stream;
}

static Meeting *meeting(uint64_t name) {
    for (int i = 0; i < all->n_meetings; i++)
        if (all->meetings[i].name == name) return &all->meetings[i];
    Meeting *added = &all->meetings[below(MEETINGS, all->n_meetings++)];
    *added = (Meeting){.name = name};
    return added;
}

static int completes(Operation *op) {
    if (op->kind == WAIT) return pretend_reached(op->mark);
    if (op->kind == ARRIVE) meeting(op->name)->arrived++;
    if (op->kind != AWAIT) return op->kind != STUCK;
    Meeting *m = meeting(op->name);
    if (m->arrived < op->members) return all->aborted[op->owner];
    if (++m->left == op->members) *m = all->meetings[--all->n_meetings];
    return 1;
}

static void lock(void) {
    while (atomic_flag_test_and_set(&all->lock)) sched_yield();
}

static void run_and_unlock(void) {
    for (int moved = 1; moved--;)
        for (int i = 0; i < all->n_streams; i++) {
            Stream *s = &all->streams[i];
            while (s->done < s->queued && completes(&all->queues[i][s->done % DEPTH]))
                s->done++, moved = 1;
        }
    atomic_flag_clear(&all->lock);
}

static void spin_until(Mark mark) {
    while (!pretend_reached(mark)) sched_yield();
}

static void enqueue(Stream *stream, Operation op) {
    if (captured) {
        if (op.kind != WAIT) captured->nodes[below(GRAPH_NODES, captured->length++)] = op;
        return;
    }
    Stream *s = or_default(stream);
    int index = s - all->streams;
    for (lock(); s->queued - s->done == DEPTH; lock()) { /* a full queue blocks the launch */
        Mark room = {index, s->done + 1};
        atomic_flag_clear(&all->lock);
        spin_until(room);
    }
    all->queues[index][s->queued % DEPTH] = op;
    s->queued++;
    run_and_unlock();
}

Stream *pretend_new_stream(void) {
    open_device();
    Stream *s = &all->streams[below(STREAMS, all->n_streams++)];
    s->pid = getpid();
    return s;
}

Mark pretend_mark(Stream *stream) {
    Stream *s = or_default(stream);
    return (Mark){s - all->streams, s->queued};
}

int pretend_reached(Mark m) { return !m.count || all->streams[m.stream].done >= m.count; }
void pretend_kernel(Stream *s) { enqueue(s, (Operation){KERNEL}); }
void pretend_stuck_kernel(Stream *s) { enqueue(s, (Operation){STUCK}); }
void pretend_wait_for(Stream *s, Mark mark) { enqueue(s, (Operation){WAIT, mark}); }
void pretend_arrive(Stream *s, uint64_t name) { enqueue(s, (Operation){ARRIVE, .name = name}); }
int pretend_new_owner(void) { return open_device(), below(OWNERS, all->n_owners++); }

void pretend_await(Stream *s, uint64_t name, int members, int owner) {
    enqueue(s, (Operation){AWAIT, .name = name, members, owner});
}

void pretend_abort(int owner) {
    lock();
    all->aborted[owner] = 1;
    run_and_unlock();
}

void pretend_exchange(uint64_t name, int members, int place, int64_t mine, int64_t *words) {
    Note *note = &all->notes[below(NOTES, all->n_notes++)];
    note->place = place, note->word = mine, note->name = name;
    for (;; usleep(1000)) {
        int found = 0;
        for (Note *n = all->notes; n < all->notes + all->n_notes; n++)
            if (n->name == name) words[n->place] = n->word, found++;
        if (found == members) return;
    }
}

void pretend_begin_capture(void) { captured = calloc(1, sizeof *captured); }
int pretend_is_capturing(void) { return captured != NULL; }

Graph *pretend_end_capture(void) {
    Graph *graph = captured;
    captured = NULL;
    return graph;
}

void pretend_replay(Graph *graph, Stream *s) {
    graph->replays++;
    for (int i = 0; i < graph->length; i++) {
        Operation op = graph->nodes[i];
        op.name += graph->replays; /* each replay has meetings of its own */
        enqueue(s, op);
    }
}

int cuStreamSynchronize(Stream *s) { return spin_until(pretend_mark(s)), 0; }
int cuEventSynchronize(Mark *event) { return spin_until(*event), 0; }

int cuCtxSynchronize(void) {
    open_device();
    for (Stream *s = all->streams; s < all->streams + all->n_streams; s++)
        if (s->pid == getpid()) spin_until(pretend_mark(s));
    return 0;
}

/* PyTorch looks these up itself. */
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    return *flags = 0, *active = 1, 0;
}
int cuCtxGetCurrent(void **context) { return *context = &all, 0; }
