/* Built twice, with different LEAK and FRAME_BYTES: the same code addresses get other names and unwind rules. */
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
