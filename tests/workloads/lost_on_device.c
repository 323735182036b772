/* Allocates device, managed and pinned blocks in functions named after what becomes of their pointers.
 *
 *   --stuck   after the work, keeps a thread in `vfork`, where it cannot be stopped, until the input ends
 *
 * No totals. */
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <unistd.h>

#include "parts/leftovers.h"

#define SITE(name, call)                                                                                               \
    static FRAME void *name(void) {                                                                                    \
        void *block;                                                                                                   \
        CHECK(call);                                                                                                   \
        return block;                                                                                                  \
    }

SITE(device_held, cudaMalloc(&block, MIB))
SITE(device_lost, cudaMalloc(&block, 2 * MIB))
SITE(device_interior, cudaMalloc(&block, 3 * MIB))
SITE(device_in_lost_owner, cudaMalloc(&block, 4 * MIB))
SITE(device_in_managed, cudaMalloc(&block, 5 * MIB))
SITE(managed_held, cudaMallocManaged(&block, MIB, cudaMemAttachGlobal))
SITE(pinned_held, cudaMallocHost(&block, MIB))
SITE(pinned_lost, cudaMallocHost(&block, 2 * MIB))

static void *volatile held[4];
static volatile bool is_stuck;
static int lifeline[2];

static FRAME void lost_owner(void) {
    void *volatile *owner = calloc(1, 48);
    owner[3] = device_in_lost_owner();
}

static FRAME void work(void) {
    held[0] = device_held();
    held[1] = (char *)device_interior() + 256;
    held[2] = pinned_held();
    held[3] = managed_held();
    *(void *volatile *)held[3] = device_in_managed();
    device_lost();
    pinned_lost();
    lost_owner();
    KEEP_FRAME();
}

static void *stick(void *unused) {
    if (!vfork()) {
        char byte;
        close(lifeline[1]);
        is_stuck = true;
        _exit(read(lifeline[0], &byte, 1));
    }
    return unused;
}

int main(int argc, char **argv) {
    workload_ready();
    work();
    wipe();
    if (has_flag(argc, argv, "--stuck")) {
        pthread_t thread;
        CHECK(pipe(lifeline));
        CHECK(pthread_create(&thread, NULL, stick, NULL));
        while (!is_stuck)
            sleep_us(1000);
    }
    workload_done();
    return 0;
}
