/* Hands gputrace a piece of memory, once, through a socket. The process then holds no descriptor for it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct shared {
    void *memory; /* null if gputrace could not be reached */
    pid_t reader; /* 0 if it is outside this PID namespace */
};

/* `socket_name` may be null. The memory is named `label` in /proc, and begins with the two words of `head`. */
struct shared share(const char *socket_name, const char *label, size_t bytes, const uint64_t head[2]);

/* It may change errno. */
bool has_died(pid_t reader);
