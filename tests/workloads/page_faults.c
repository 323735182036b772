/* page_faults
 *
 * Writes to each page of a new block of the heap, and reads each of a new mapping. Then a forked worker writes to half
 * of the block. Prints {faults, worker, worker_faults} by `getrusage`, with {pages, start, end} of the block. */
#include <cuda_runtime_api.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

#define PAGE ((size_t)getpagesize())
enum { PAGES = 40000 };

FRAME static char *make_buffer(void) {
    char *buffer = malloc(PAGES * PAGE);
    KEEP_FRAME();
    return buffer;
}

FRAME static void fill(volatile char *buffer, int pages) {
    for (int page = 0; page < pages; page++)
        buffer[page * PAGE] = 1;
}

FRAME static void peek(volatile char *buffer, int pages) {
    for (int page = 0; page < pages; page++)
        (void)buffer[page * PAGE];
}

static long faults(int whose) {
    struct rusage usage;
    CHECK(getrusage(whose, &usage));
    return usage.ru_minflt + usage.ru_majflt;
}

int main(void) {
    CHECK(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0));
    CHECK(cudaFree(NULL));
    workload_ready();
    long before = faults(RUSAGE_SELF);
    CHECK(cudaFree(NULL));
    char *buffer = make_buffer();
    fill(buffer, PAGES);
    peek(mmap(NULL, PAGES / 2 * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), PAGES / 2);
    pid_t worker = fork();
    if (worker == 0) {
        /* A worker lives for long enough to be found. */
        sleep_us(500000);
        fill(buffer, PAGES / 2);
        sleep_us(200000);
        _exit(0);
    }
    REQUIRE(waitpid(worker, NULL, 0) == worker);
    printf("{\"faults\":%ld,\"worker\":%d,\"worker_faults\":%ld,\"pages\":%d,\"start\":%lu,\"end\":%lu}\n",
           faults(RUSAGE_SELF) - before, worker, faults(RUSAGE_CHILDREN), PAGES, (uintptr_t)buffer,
           (uintptr_t)buffer + PAGES * PAGE);
    workload_done();
}
