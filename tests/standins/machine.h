/* The imaginary machine, as both the driver and NVML stand-ins see it. */
#pragma once

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#define MAX_DEVICES 8
#define MAX_PROCESSES 64
#define DEVICE_NAME "Stand-in GPU"
#define UUID_PREFIX "GPU-00000000-0000-0000-0000-"

/* A device is in PCI domain 0, on this bus plus NVML's index of it. */
#define FIRST_PCI_BUS 0x10

/* The file named by STANDIN_STATE is MAX_PROCESSES of these. A process claims one, and only it writes there. */
struct process_usage {
    int32_t pid;
    uint32_t devices; /* a bit for each ordinal on which the process has made a context or allocated */
    uint64_t bytes[MAX_DEVICES];
    uint8_t gpus[MAX_DEVICES]; /* NVML's index of each ordinal */
};

static inline bool is_running(int32_t pid) { return pid > 0 && (kill(pid, 0) == 0 || errno == EPERM); }

static inline uint64_t env_number(const char *name, uint64_t fallback) {
    const char *text = getenv(name);
    return text && *text ? strtoull(text, NULL, 0) : fallback;
}

static inline int machine_devices(void) {
    uint64_t count = env_number("STANDIN_DEVICES", 1);
    return count < MAX_DEVICES ? (int)count : MAX_DEVICES;
}

/* Whether the GPUs have no memory but the host's, as on GB10. */
static inline bool machine_is_integrated(void) { return env_number("STANDIN_INTEGRATED", 0); }

static inline uint64_t machine_capacity(void) { return env_number("STANDIN_CAPACITY", 16ull << 30); }
