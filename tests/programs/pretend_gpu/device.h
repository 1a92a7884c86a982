/* What the pretend driver (cuda.c) offers to the pretend runtime (cudart.c) and NCCL (nccl.c). */
#include <stddef.h>
#include <stdint.h>

typedef struct Stream Stream; /* NULL is this process's default stream */
typedef struct { int stream; uint64_t count; } Mark; /* the first `count` operations of a stream */

Stream *pretend_new_stream(void);
Mark pretend_mark(Stream *stream);
int pretend_reached(Mark mark);
void pretend_kernel(Stream *stream);
void pretend_stuck_kernel(Stream *stream);
void pretend_wait_for(Stream *stream, Mark mark);

/* A meeting is known by its name, and is over once `members` streams have arrived at it. */
void pretend_arrive(Stream *stream, uint64_t name);
void pretend_await(Stream *stream, uint64_t name, int members, int owner);
int pretend_new_owner(void);
void pretend_abort(int owner); /* its streams stop waiting */

/* The same on the CPU. Each member gives a word and gets everyone's. */
void pretend_exchange(uint64_t name, int members, int place, int64_t mine, int64_t *all);

/* While a capture lasts, all that this process queues goes into a graph, as one sequence. */
typedef struct Graph Graph;
void pretend_begin_capture(void);
int pretend_is_capturing(void);
Graph *pretend_end_capture(void);
void pretend_replay(Graph *graph, Stream *stream);

int cuStreamSynchronize(Stream *stream);
int cuEventSynchronize(Mark *event);
int cuCtxSynchronize(void);
