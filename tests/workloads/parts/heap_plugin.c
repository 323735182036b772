/* Built twice, with different LEAK and FRAME_BYTES: the same code addresses get other names and unwind rules. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((noipa)) static void LEAK(void) {
    void *volatile frame[FRAME_BYTES / sizeof(void *)];
    frame[0] = malloc(107);
    usleep(frame[0] ? 2000 : 0);
}

void leak(void) {
    LEAK();
    __asm__ volatile("" ::: "memory");
}

/* The loader takes $ORIGIN to be the folder of whichever file has called it, so this fails if a wrapper makes the call. */
int finds_beside_itself(const char *file) {
    char path[64];
    snprintf(path, sizeof path, "$ORIGIN/%s", file);
    void *library = dlopen(path, RTLD_NOW);
    return library && !dlclose(library);
}
