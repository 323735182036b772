#include "share.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* musl's loader refuses a library that needs what it lacks, and so does that of an old glibc. */
#pragma weak memfd_create

/* The name ends in the id of gputrace's user, since anyone can take it once gputrace has gone. */
static bool connect_to(int connection, const char *name, pid_t *reader) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(name);
    if (length >= sizeof address.sun_path)
        return false;
    memcpy(address.sun_path + 1, name, length);
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (connect(connection, (struct sockaddr *)&address, offsetof(struct sockaddr_un, sun_path) + 1 + length) ||
        getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size))
        return false;
    char owner[16];
    snprintf(owner, sizeof owner, "-%u", peer.uid);
    *reader = peer.pid;
    return !strcmp(strrchr(name, '-') ?: "", owner);
}

static bool send_file(int connection, int file) {
    union {
        struct cmsghdr head;
        char bytes[CMSG_SPACE(sizeof file)];
    } control = {.head = {CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.head), &file, sizeof file);
    struct iovec byte = {"", 1};
    struct msghdr message = {.msg_iov = &byte, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    return sendmsg(connection, &message, MSG_NOSIGNAL) == 1;
}

/* Growing a file past `ulimit -f` would raise SIGXFSZ. */
static bool may_grow_file(size_t bytes) {
    struct rlimit limit;
    return !getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur >= bytes;
}

static void *send_memory(int connection, const char *label, size_t bytes, const uint64_t head[2]) {
    int file = memfd_create && may_grow_file(bytes) ? memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING) : -1;
    if (file < 0)
        return NULL;
    void *memory = MAP_FAILED;
    if (!ftruncate(file, bytes) && !fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
        memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory != MAP_FAILED) {
        memcpy(memory, head, 2 * sizeof *head);
        if (!send_file(connection, file)) {
            munmap(memory, bytes);
            memory = MAP_FAILED;
        }
    }
    close(file);
    return memory == MAP_FAILED ? NULL : memory;
}

struct shared share(const char *socket_name, const char *label, size_t bytes, const uint64_t head[2]) {
    struct shared shared = {0};
    int connection = socket_name ? socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0) : -1;
    if (connection < 0)
        return shared;
    if (connect_to(connection, socket_name, &shared.reader))
        shared.memory = send_memory(connection, label, bytes, head);
    close(connection);
    return shared;
}

bool has_died(pid_t reader) { return reader && kill(reader, 0) && errno == ESRCH; }
