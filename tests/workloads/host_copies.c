/* Copies by libc's `memcpy` and `memmove`, and by `mempcpy`, which in glibc jumps into the middle of those. On arm64
 * it calls `memcpy`.
 *
 * Prints the `memcpy` and `memmove` calls of at least 64 KiB: {"count": N, "bytes": N} */
#include "workload.h"

static char from[MIB], to[MIB];
/* Through pointers, so that nothing is inlined. */
static void *(*volatile copy)(void *, const void *, size_t) = memcpy;
static void *(*volatile move)(void *, const void *, size_t) = memmove;
static void *(*volatile copy_to_end)(void *, const void *, size_t) = mempcpy;

int main(void) {
    workload_ready();
    size_t count = 0, bytes = 0;
    for (size_t i = 0; i < 50; i++) {
        copy(to, from, 64 * KIB + i);
        move(to + 1, to, 200 * KIB + i);
        count += 2, bytes += 264 * KIB + 2 * i;
        copy(to, from, 64 * KIB - 1 - i);
    }
#ifdef __GLIBC__
    copy_to_end(to, from, MIB);
#ifdef __aarch64__
    count++, bytes += MIB;
#endif
#else
    (void)copy_to_end;
#endif
    printf("{\"count\": %zu, \"bytes\": %zu}\n", count, bytes);
    workload_done();
}
