/* A program with its own `malloc` and `free`, which pass each of 100 pairs on to glibc's. */
#include "workload.h"

void *__libc_malloc(size_t bytes);
void __libc_free(void *block);

static void *volatile kept;

FRAME void *malloc(size_t bytes) { return kept = __libc_malloc(bytes); }

FRAME void free(void *block) {
    __libc_free(block);
    KEEP_FRAME();
}

int main(void) {
    for (int i = 0; i < 100; i++) {
        kept = malloc(32);
        free(kept);
    }
}
