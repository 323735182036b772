/* Leaves the only pointer to each of several blocks in a different place. Each is allocated by a function that is named
 * after the place. An `earlier_block` is one from before `ready`.
 *
 *   --exit-from-thread N   ends by `exit(N)` in a thread other than the first
 *
 * No totals. */
#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "parts/leftovers.h"

#define SITE(name)                                                                                                     \
    static FRAME uintptr_t name(void) { return DISGUISE(calloc(1, 1000)); }

SITE(in_register)
SITE(in_vector_register)
SITE(in_red_zone)
SITE(in_tls)
SITE(in_other_stack)
SITE(in_data)
SITE(in_mapping)
SITE(in_earlier_block)
SITE(by_interior_pointer)
SITE(in_freed_block)
SITE(in_dead_stack)
SITE(in_finished_thread)

static __thread volatile uintptr_t thread_local_slot;
static volatile uintptr_t data_slot, interior_slot, *volatile earlier_block, *volatile mapping;
static volatile int parked;

static FRAME void bury(uintptr_t disguised) {
    volatile uintptr_t deep[8192];
    deep[0] = ~disguised;
    USE(deep);
}

static void *park(void *unused) {
    volatile uintptr_t on_stack = ~in_other_stack();
    thread_local_slot = ~in_tls();
    uintptr_t general = in_register(), vector = in_vector_register(), red = in_red_zone();
    wipe();
#ifdef __aarch64__
    /* There is no red zone here, so that pointer goes into the frame. */
    volatile uintptr_t in_frame;
    __asm__ volatile("mvn %[general], %[general]; mvn %[vector], %[vector]; mvn %[red], %[red];"
                     "fmov d20, %[vector]; str %[red], %[in_frame]; mov %[vector], #0; mov %[red], #0;"
                     "mov w0, #1; str w0, %[parked];"
                     "1: mov x0, #0; mov x1, #0; mov x2, #0; mov x3, #0; mov x8, %[wait]; svc #0; b 1b"
                     : [general] "+r"(general), [vector] "+r"(vector), [red] "+r"(red), [parked] "=m"(parked),
                       [in_frame] "=m"(in_frame)
                     : [wait] "i"(SYS_ppoll), "m"(on_stack)
                     : "x0", "x1", "x2", "x3", "x8", "v20");
#else
    __asm__ volatile("not %[general]; not %[vector]; not %[red];"
                     "movq %[vector], %%xmm9; mov %[red], -64(%%rsp); xor %[vector], %[vector]; xor %[red], %[red];"
                     "movl $1, %[parked];"
                     "1: mov %[pause], %%eax; syscall; jmp 1b"
                     : [general] "+r"(general), [vector] "+r"(vector), [red] "+r"(red), [parked] "=m"(parked)
                     : [pause] "i"(SYS_pause), "m"(on_stack)
                     : "rax", "rcx", "r11", "xmm9");
#endif
    return unused;
}

static void *finish(void *unused) {
    volatile uintptr_t frame[256];
    frame[0] = ~in_finished_thread();
    USE(frame);
    return unused;
}

static void *leave(void *status) { exit((int)(uintptr_t)status); }

static FRAME void hide(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, park, NULL));
    while (!parked)
        sleep_us(1000);
    CHECK(pthread_create(&thread, NULL, finish, NULL));
    CHECK(pthread_join(thread, NULL));
    data_slot = ~in_data();
    interior_slot = ~by_interior_pointer() + 100;
    earlier_block[4] = ~in_earlier_block();
    mapping = mmap(NULL, 64 * GIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(mapping != MAP_FAILED);
    mapping[GIB] = ~in_mapping();
    volatile uintptr_t *freed = calloc(1, 200);
    freed[10] = ~in_freed_block();
    free((void *)freed);
    bury(in_dead_stack());
    /* The next chunk's header lies inside that block. This takes it now, so that no later call leaves it in a frame. */
    earlier_block[5] = (uintptr_t)calloc(1, 2000);
}

int main(int argc, char **argv) {
    earlier_block = calloc(1, 64);
    workload_ready();
    hide();
    wipe();
    workload_done();
    if (has_flag(argc, argv, "--exit-from-thread")) {
        pthread_t thread;
        pthread_attr_t attributes;
        CHECK(pthread_attr_init(&attributes));
        /* Of another size, so that the finished thread's stack is not used again. */
        CHECK(pthread_attr_setstacksize(&attributes, 64 * MIB));
        CHECK(pthread_create(&thread, &attributes, leave, (void *)number_option(argc, argv, "--exit-from-thread", 0)));
        pthread_join(thread, NULL);
    }
    return 0;
}
