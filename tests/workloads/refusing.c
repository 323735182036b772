/* refusing CALLS ERRNO COMMAND...
 *
 * Runs a command under a seccomp filter that fails some system calls with that error number, as a container's does.
 * CALLS names any of bpf, perf_event_open and pidfd_open. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REFUSE(name)                                        \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), \
        BPF_STMT(BPF_RET | BPF_K, strstr(argv[1], #name) ? SECCOMP_RET_ERRNO | atoi(argv[2]) : SECCOMP_RET_ALLOW)

int main(int argc, char **argv) {
    if (argc < 4)
        return 2;
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        REFUSE(bpf), REFUSE(perf_event_open), REFUSE(pidfd_open),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0)
        execvp(argv[3], argv + 3);
    perror("refusing");
    return 1;
}
