/* perf_map [--stale] [--foreign]
 *
 * Generates three functions that each leak a block: `generated 1` of 1 KiB, `generated 2` of 2 KiB, and one of 3 KiB
 * that it does not name. It adds each name to /tmp/perf-PID.map just before the call. It mounts an empty /tmp first,
 * so start it in mount and PID namespaces of its own.
 *
 * With --stale the map names every address and is dated before the process. With --foreign it is another user's. */
#include <cuda_runtime_api.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "workload.h"

#ifdef __aarch64__
/* stp x29, x30, [sp, #-16]!; mov x29, sp; blr x2; ldp x29, x30, [sp], #16; ret */
static const uint32_t CALL_THIRD_ARGUMENT[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0040, 0xa8c17bfd, 0xd65f03c0};
#else
/* sub $8, %rsp; call *%rdx; add $8, %rsp; ret */
static const unsigned char CALL_THIRD_ARGUMENT[] = {0x48, 0x83, 0xec, 8, 0xff, 0xd2, 0x48, 0x83, 0xc4, 8, 0xc3};
#endif
typedef cudaError_t Generated(void **, size_t, cudaError_t (*)(void **, size_t));

int main(int argc, char **argv) {
    void *first;
    CHECK(cudaMalloc(&first, KIB));
    CHECK(cudaFree(first));
    /* The libraries, which may lie under /tmp, are loaded by now. */
    REQUIRE(getpid() == 1);
    CHECK(mount("empty", "/tmp", "tmpfs", 0, NULL));
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "wx");
    REQUIRE(map);
    if (has_flag(argc, argv, "--foreign"))
        CHECK(fchown(fileno(map), 65534, 65534));
    if (has_flag(argc, argv, "--stale")) {
        fputs("0 7fffffffffffffff an earlier process\n", map);
        CHECK(fflush(map));
        struct timespec an_hour_ago = {.tv_sec = time(NULL) - 3600};
        CHECK(futimens(fileno(map), (struct timespec[]){an_hour_ago, an_hour_ago}));
    }
    workload_ready();
    for (size_t number = 1; number <= 3; number++) {
        void *block, *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        REQUIRE(code != MAP_FAILED);
        memcpy(code, CALL_THIRD_ARGUMENT, sizeof CALL_THIRD_ARGUMENT);
        __builtin___clear_cache(code, (char *)code + sizeof CALL_THIRD_ARGUMENT);
        if (number < 3 && !has_flag(argc, argv, "--stale"))
            fprintf(map, "%lx %zx generated %zu\n", (uintptr_t)code, sizeof CALL_THIRD_ARGUMENT, number);
        CHECK(fflush(map));
        CHECK(((Generated *)code)(&block, number * KIB, cudaMalloc));
    }
    workload_done();
}
