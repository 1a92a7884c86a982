/* What the parts of the recorder share.
 *
 * The library exports no MPI symbol, calls no MPI function, allocates nothing and takes no lock.
 * It is linked against nothing, so that it loads under any C library, as in a container.
 * memory.py reads `struct record` from outside: change the two together, and raise FORMAT.
 */
#define _GNU_SOURCE
#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

/* All that is used of the C library. */
#pragma weak dl_iterate_phdr
#pragma weak getpagesize
#pragma weak mprotect

#pragma GCC visibility push(hidden)

#define FORMAT 1
#define DEPTH 6             /* frames that are kept of a collective's callers */
#define RECENT 256          /* calls of any kind */
#define COLLECTIVES 131072
#define COMMUNICATORS 256
#define SITES 2048
#define TALLIES 2048
#define PYTHON_CODES 512
#define BINDINGS 512        /* as in stubs.S */
#define SHORTCUTS 1024      /* likewise */
#define PYTHON_FRAME (1ull << 63)

enum kind { COLLECTIVE, MESSAGE, POLL, EXCHANGE, FREE };

/* Where an MPI function has its arguments, or -1. build.py writes the table. */
struct function {
    const char *name; /* in lower case, without mpi_ */
    int8_t kind, communicator, peer, tag, second_peer, second_tag;
};

/* One function that the program imports, and that now goes through a stub. */
struct binding {
    void *target;
    struct function function;
    uint16_t number; /* in the table of functions */
    bool is_fortran, is_from_python, was_called;
    bool is_plain; /* it has been called, from C, and has the arguments of MPI_Send */
};

/* One call. The `peer` of a collective is its root. */
struct call {
    uint64_t caller, communicator;
    int32_t peer, tag;
    uint16_t function;
    uint8_t is_fortran, is_second_half; /* which is the receive of an exchange */
    uint32_t site;                      /* of a collective, from 1 */
};

/* How often one call was made. The first thread needs no atomic instruction for its own count. */
struct tally {
    uint64_t key;
    struct call call;
    uint64_t by_first_thread, by_other_threads;
    uint64_t when; /* a collective's first number on its communicator; a message's last time */
};

struct site {
    uint64_t key, function, frames[DEPTH];
};

struct communicator {
    uint64_t key, handle, is_fortran, collectives;
};

struct python_code {
    uint64_t key;
    char function[56], file[256];
};

struct record {
    uint64_t format, calls, collectives;
    uint64_t lost_messages, lost_tallies, lost_collectives; /* set where a table was full */
    uint64_t first_thread, unused;
    struct call recent[RECENT];
    struct communicator communicators[COMMUNICATORS];
    struct site sites[SITES];
    struct tally messages[TALLIES], collective_tallies[TALLIES];
    struct python_code python_codes[PYTHON_CODES];
    uint32_t history[COLLECTIVES]; /* from the top: communicator, site and root in 8, 12, 12 bits */
};

/* What a stub has saved. The arguments that did not fit in registers lie above it. */
struct saved {
#if defined(__x86_64__)
    uint64_t registers[6], rax, target, frame_pointer, return_address;
#else
    uint64_t registers[8], x8, target, frame_pointer, return_address;
#endif
    uint64_t stack[];
};

/* A loaded file. */
struct object {
    uintptr_t base, start, end;
    const char *path;
    const ElfW(Phdr) *headers;
    int header_count;
};

extern struct record record;
extern struct binding bindings[BINDINGS];

bool object_at(uintptr_t address, struct object *found);
bool object_numbered(int number, struct object *found);
const ElfW(Phdr) *header_of(const struct object *object, uint32_t type);
uintptr_t dynamic_value(const struct object *object, int64_t tag);
const void *dynamic_table(const struct object *object, int64_t tag);
bool has_name_with(const struct object *object, const char *text);
const char *after_prefix(const char *text, const char *prefix);
void *definition_of(const char *name, bool first_wins);

void find_callers(const struct saved *saved, uint64_t frames[DEPTH]);
void forget_unwind_rules(const struct object *object);

void *python_hook_for(void *save_thread);
const uint64_t *python_callers(void);

static inline uint64_t mixed(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15ull;
    return hash ^ hash >> 32;
}

/* Returns the entry of a table that has this key, or takes a free one, or gives NULL.
 * Each entry begins with its key, and `count` is a power of two. */
static inline void *entry_for(void *table, size_t size, size_t count, uint64_t key, bool *is_new) {
    enum { PROBES = 16 };
    key |= 1ull << 63;
    *is_new = false;
    for (size_t probe = 0; probe < PROBES; probe++) {
        uint64_t *entry = (uint64_t *)((char *)table + (key + probe) % count * size);
        if (__builtin_expect(__atomic_load_n(entry, __ATOMIC_RELAXED) == key, 1)) return entry;
    }
    for (size_t probe = 0; probe < PROBES; probe++) {
        uint64_t *entry = (uint64_t *)((char *)table + (key + probe) % count * size);
        uint64_t held = __atomic_load_n(entry, __ATOMIC_RELAXED);
        *is_new = !held && __atomic_compare_exchange_n(entry, &held, key, false, __ATOMIC_ACQ_REL,
                                                       __ATOMIC_RELAXED);
        if (*is_new || held == key) return entry;
    }
    return NULL;
}

#define ENTRY_FOR(table, key, is_new) \
    entry_for(table, sizeof *(table), sizeof(table) / sizeof *(table), key, is_new)
