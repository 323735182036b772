/* bench_forks --until FILE
 *
 * Has nothing to do with CUDA. Forks every 2 ms until FILE exists, and times each `fork` in the parent.
 * Prints {forks, p50_ns, p99_ns}. */
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

#define MAX_FORKS 1000000

static int compare(const void *left, const void *right) {
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

int main(int argc, char **argv) {
    const char *until = text_option(argc, argv, "--until", "/");
    /* The times are kept out of the children, so that a fork does not get slower as they pile up. */
    int64_t *times = mmap(NULL, MAX_FORKS * sizeof *times, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(times != MAP_FAILED);
    CHECK(madvise(times, MAX_FORKS * sizeof *times, MADV_DONTFORK));
    workload_ready();
    long forks = 0;
    do {
        int64_t start = clock_ns(CLOCK_MONOTONIC);
        pid_t pid = fork();
        if (!pid)
            _exit(0);
        times[forks++] = clock_ns(CLOCK_MONOTONIC) - start;
        REQUIRE(pid > 0 && waitpid(pid, NULL, 0) == pid);
        sleep_us(2000);
    } while (forks < MAX_FORKS && access(until, F_OK));
    qsort(times, forks, sizeof *times, compare);
    printf("{\"forks\":%ld,\"p50_ns\":%ld,\"p99_ns\":%ld}\n", forks, times[forks / 2], times[forks * 99 / 100]);
    workload_done();
}
