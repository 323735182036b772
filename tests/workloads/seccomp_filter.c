/* seccomp_filter
 *
 * Before `ready`, installs a filter that kills the process for any system call outside a short list, which does not
 * have `uretprobe` or `uprobe`. Then allocates ten blocks and frees all but one.
 * Prints {allocations, frees, allocated_bytes, leaked_bytes}. */
#include <cuda_runtime_api.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "workload.h"

#define BLOCKS 10
#define BLOCK_BYTES ((size_t)65536)

#define ALLOW(name) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

static void install_filter(void) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        ALLOW(read), ALLOW(write), ALLOW(lseek), ALLOW(ioctl), ALLOW(fstat), ALLOW(newfstatat),
        ALLOW(brk), ALLOW(mmap), ALLOW(munmap), ALLOW(madvise), ALLOW(getrandom), ALLOW(futex),
        ALLOW(clock_gettime), ALLOW(clock_nanosleep), ALLOW(restart_syscall), ALLOW(exit_group),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

int main(void) {
    CHECK(cudaSetDevice(0));
    install_filter();
    workload_ready();

    void *blocks[BLOCKS];
    for (int i = 0; i < BLOCKS; i++)
        CHECK(cudaMalloc(&blocks[i], BLOCK_BYTES));
    for (int i = 1; i < BLOCKS; i++)
        CHECK(cudaFree(blocks[i]));

    printf("{\"allocations\":%d,\"frees\":%d,\"allocated_bytes\":%zu,\"leaked_bytes\":%zu}\n", BLOCKS, BLOCKS - 1,
           BLOCKS * BLOCK_BYTES, BLOCK_BYTES);
    workload_done();
}
