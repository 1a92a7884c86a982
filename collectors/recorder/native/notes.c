/* Noting one call. Threads may race for a place among the recent calls, but no count is lost. */
#include "recorder.h"

#define HOT static inline __attribute__((always_inline))
#define COLD static __attribute__((noinline))

struct record record __attribute__((aligned(64)));
struct binding bindings[BINDINGS] __attribute__((aligned(64)));
extern struct record hangscope_record __attribute__((alias("record"), visibility("default")));
struct tally *shortcuts[SHORTCUTS]; /* by a cheap hash, for stubs.S */

#define IS_AT(type, field, offset) (offsetof(struct type, field) == offset)
_Static_assert(sizeof(struct binding) == 32 && IS_AT(binding, number, 24) && IS_AT(binding, is_plain, 29) &&
                   sizeof(struct call) == 32 && IS_AT(call, peer, 16) && IS_AT(call, function, 24) &&
                   IS_AT(tally, call, 8) && IS_AT(tally, by_first_thread, 40) && IS_AT(tally, when, 56) &&
                   IS_AT(record, calls, 8) && IS_AT(record, first_thread, 48) && IS_AT(record, recent, 64) &&
                   RECENT == 256,
               "stubs.S counts on these");

HOT uint64_t argument(const struct saved *saved, bool is_fortran, int place) {
    enum { IN_REGISTERS = sizeof saved->registers / sizeof *saved->registers };
    uint64_t word = place < IN_REGISTERS ? saved->registers[place] : saved->stack[place - IN_REGISTERS];
    return is_fortran && word ? *(const uint32_t *)word : word;
}

HOT uint64_t this_thread(void) {
    uint64_t pointer;
#if defined(__x86_64__)
    __asm__("mov %%fs:0, %0" : "=r"(pointer));
#else
    __asm__("mrs %0, tpidr_el0" : "=r"(pointer));
#endif
    return pointer;
}

/* Where a handle is an int, the upper half of its register may hold anything. */
HOT uint64_t key_of_handle(uint64_t handle) { return mixed(0, (uint32_t)handle); }

HOT void add_to_recent(const struct call *call) {
    uint64_t calls = __atomic_load_n(&record.calls, __ATOMIC_RELAXED);
    record.recent[calls % RECENT] = *call;
    __atomic_store_n(&record.calls, calls + 1, __ATOMIC_RELAXED);
}

HOT void count(struct tally *tally) {
    if (__builtin_expect(this_thread() == record.first_thread, 1))
        tally->by_first_thread++;
    else
        __atomic_fetch_add(&tally->by_other_threads, 1, __ATOMIC_RELAXED);
}

HOT void note_message(const struct call *call) {
    uint64_t envelope = (uint64_t)(uint32_t)call->peer << 32 | (uint32_t)call->tag;
    uint64_t kind = (uint64_t)(2 * call->function + call->is_second_half) << 32;
    uint64_t key = mixed(mixed(0, call->caller) ^ mixed(1, envelope), kind | (uint32_t)call->communicator);
    bool is_new;
    struct tally *tally = ENTRY_FOR(record.messages, key, &is_new);
    if (!tally) {
        record.lost_messages = 1;
        return;
    }
    if (is_new) tally->call = *call;
    count(tally);
    tally->when = record.calls;
    shortcuts[(call->caller + 8u * call->peer + 37u * call->tag) % SHORTCUTS] = tally;
}

/* Returns the number of the site, or 0 if there is no room for it. */
static uint32_t site_of(const struct binding *binding, const struct saved *saved) {
    uint64_t native[DEPTH] = {0}, key = mixed(0, binding->number + 1);
    const uint64_t *frames = binding->is_from_python ? python_callers() : NULL;
    if (!frames) {
        find_callers(saved, native);
        frames = native;
    }
    for (int depth = 0; depth < DEPTH; depth++) key = mixed(key, frames[depth]);
    bool is_new;
    struct site *site = ENTRY_FOR(record.sites, key, &is_new);
    if (is_new) {
        site->function = binding->number;
        for (int depth = 0; depth < DEPTH; depth++) site->frames[depth] = frames[depth];
    }
    return site ? site - record.sites + 1 : 0;
}

COLD void note_collective(const struct binding *binding, const struct saved *saved, struct call call) {
    bool is_new;
    call.site = site_of(binding, saved);
    add_to_recent(&call);
    uint64_t key = key_of_handle(call.communicator);
    struct communicator *on = ENTRY_FOR(record.communicators, key, &is_new);
    if (!on) {
        record.lost_collectives = 1;
        return;
    }
    if (is_new) on->handle = call.communicator, on->is_fortran = call.is_fortran;
    uint64_t number = ++on->collectives; /* MPI has threads take turns on one communicator */
    uint64_t place = __atomic_fetch_add(&record.collectives, 1, __ATOMIC_RELAXED) % COLLECTIVES;
    record.history[place] = (uint32_t)(on - record.communicators) << 24 | call.site << 12 | (call.peer & 0xFFF);

    struct tally *tally = ENTRY_FOR(record.collective_tallies, mixed(key, call.site), &is_new);
    if (!tally) {
        record.lost_tallies = 1;
        return;
    }
    if (is_new) tally->call = call, tally->when = number;
    count(tally);
}

static void forget_tallies(struct tally *table, uint32_t handle) {
    for (struct tally *tally = table; tally < table + TALLIES; tally++) {
        if (!tally->key || (uint32_t)tally->call.communicator != handle) continue;
        tally->call.communicator = tally->by_first_thread = tally->by_other_threads = 0;
        __atomic_store_n(&tally->key, 0, __ATOMIC_RELEASE);
    }
}

/* The library will give the same handle to another communicator. */
COLD void forget_communicator(uint32_t handle) {
    forget_tallies(record.messages, handle);
    forget_tallies(record.collective_tallies, handle);
    for (struct communicator *on = record.communicators; on < record.communicators + COMMUNICATORS; on++) {
        if (!on->key || (uint32_t)on->handle != handle) continue;
        on->handle = on->collectives = 0;
        __atomic_store_n(&on->key, 0, __ATOMIC_RELEASE);
    }
    for (struct call *call = record.recent; call < record.recent + RECENT; call++)
        if ((uint32_t)call->communicator == handle) call->communicator = UINT64_MAX;
}

COLD void note_first_call(struct binding *binding) {
    uint64_t nobody = 0;
    __atomic_compare_exchange_n(&record.first_thread, &nobody, this_thread(), false, __ATOMIC_RELAXED,
                                __ATOMIC_RELAXED);
    binding->was_called = true;
    binding->is_plain = binding->function.kind == MESSAGE && binding->function.communicator == 5 &&
                        !binding->is_fortran && !binding->is_from_python;
}

void note_call(struct binding *binding, const struct saved *saved) {
    const struct function *function = &binding->function;
    bool is_fortran = binding->is_fortran;
    if (__builtin_expect(!binding->was_called, 0)) note_first_call(binding);
    if (function->kind == FREE) { /* which takes its handle by reference in C too */
        forget_communicator(argument(saved, true, 0));
        return;
    }
    struct call call = {
        .caller = saved->return_address,
        .communicator = argument(saved, is_fortran, function->communicator),
        .peer = function->peer < 0 ? 0 : argument(saved, is_fortran, function->peer),
        .function = binding->number,
        .is_fortran = is_fortran,
    };
    if (function->kind == COLLECTIVE) {
        note_collective(binding, saved, call);
        return;
    }
    const uint64_t *script = binding->is_from_python ? python_callers() : NULL;
    if (script) call.caller = script[0];
    call.tag = argument(saved, is_fortran, function->tag);
    if (function->kind != POLL) add_to_recent(&call);
    note_message(&call);
    if (function->kind == EXCHANGE) {
        call.peer = argument(saved, is_fortran, function->second_peer);
        call.tag = argument(saved, is_fortran, function->second_tag);
        call.is_second_half = true;
        add_to_recent(&call);
        note_message(&call);
    }
}
