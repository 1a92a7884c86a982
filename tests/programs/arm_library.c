/* Cross-compiled for aarch64, in the shapes of an MPI library's code. It needs no C library. */

static long kernel(long number, long first) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = first;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8) : "memory");
    return x0;
}

volatile long sink;
int peers[4] = {3, 5, 7, 9};

__attribute__((noinline)) long progress(long what) { return kernel(172, what); }

#define PARAMETERS int a, long b, int c, int d, long e, int f, int g, long h, int i, long j
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j
#define USE_ALL (sink = weigh(ARGUMENTS))

__attribute__((noinline)) long weigh(PARAMETERS) {
    return a + 2 * b + 3 * c + 5 * d + 7 * e + 11 * f + 13 * g + 17 * h + 19 * i + 23 * j;
}

__attribute__((noinline)) long keeps(PARAMETERS) {
    for (int round = 0; round < peers[0]; round++) sink = progress(round);
    return USE_ALL;
}

__attribute__((optimize("O2"))) long jumps(PARAMETERS) { return keeps(ARGUMENTS); }

long switches(PARAMETERS) {
    switch (a % 16) {
#define CASE(n) case n: sink = progress(b * n); break; case n + 1: sink = progress(c + n) + n; break;
        CASE(0) CASE(2) CASE(4) CASE(6) CASE(8) CASE(10) CASE(12)
    }
    sink = progress(0);
    return USE_ALL;
}

long has_large_frame(PARAMETERS) {
    volatile char buffer[70000];
    buffer[a] = 1;
    sink = progress(buffer[a]);
    return USE_ALL;
}

long allocates(PARAMETERS) {
    volatile char *buffer = __builtin_alloca(a);
    buffer[0] = 1;
    sink = progress(buffer[0]);
    return USE_ALL;
}

long changes_its_own(PARAMETERS) {
    a = peers[a & 3], c = peers[d & 3], f = -f;
    b += __atomic_exchange_n(&sink, e, __ATOMIC_SEQ_CST);
    for (; i % 4; i++, j -= 2) sink = progress(0x4c000405);
    return USE_ALL;
}

long counts(void) { return __atomic_add_fetch(&sink, 1, __ATOMIC_SEQ_CST); }
long traps(void) { __builtin_trap(); }
long identity(void) { return (long)__builtin_thread_pointer(); }
long padding(void) { return progress(1) + progress(2); }
