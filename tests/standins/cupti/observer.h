/* How the stand-in driver tells the stand-in CUPTI what it does. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct work {
    enum { WORK_INITIALIZED, WORK_KERNEL, WORK_COPY, WORK_FILL } kind;
    int device;
    uint32_t stream;
    const char *name;
    unsigned grid[3], block[3], shared_bytes;
    uint64_t duration_ns, bytes;
    enum memory_kind { IN_PAGEABLE, IN_PINNED, IN_DEVICE, IN_MANAGED } to, from;
};

__attribute__((visibility("default"))) void standin_observe(void (*observer)(const struct work *));
