/* Compilers call these to clear and copy structures, and the library is linked against nothing. */
#include <stddef.h>

__attribute__((visibility("hidden"))) void *memset(void *to, int value, size_t size) {
    for (volatile char *at = to; size--; at++) *at = value;
    return to;
}

__attribute__((visibility("hidden"))) void *memcpy(void *to, const void *from, size_t size) {
    const char *next = from;
    for (volatile char *at = to; size--; at++) *at = *next++;
    return to;
}
