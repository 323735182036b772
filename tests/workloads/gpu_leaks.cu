// gpu_leaks
//
// Leaks in each space on one device, so that it also runs on a GPU. Prints:
//
//   sites               [{function, space, blocks, bytes}]
//   nvml_growth         how NVML's figure for the process, or else for the devices, grew over the device leak
//   nvml_process_bytes  NVML's figure for the process at the end, or 0 if it has none
#include "parts/nvml_view.h"

#define SITE extern "C" __attribute__((noinline)) void

// A multiple of the 2 MiB by which the driver grows.
constexpr size_t BYTES = 8 * MIB;
constexpr int DEVICE_BLOCKS = 16, MANAGED_BLOCKS = 2, PINNED_BLOCKS = 3;

static void *block;

SITE device_leak() { CHECK(cudaMalloc(&block, BYTES)); }
SITE managed_leak() { CHECK(cudaMallocManaged(&block, BYTES)); }
SITE pinned_leak() { CHECK(cudaMallocHost(&block, BYTES)); }

// One call instruction however the loop is optimised, so that the blocks share a stack.
__attribute__((noinline)) static void repeat(void (*site)(), volatile int count) {
    for (; count > 0; count = count - 1)
        site();
}

static void print_site(const char *space, int blocks, const char *after) {
    printf("{\"function\":\"%s_leak\",\"space\":\"%s\",\"blocks\":%d,\"bytes\":%zu}%s", space, space, blocks,
           blocks * BYTES, after);
}

int main() {
    void *early, *scratch;
    CHECK(cudaMalloc(&early, BYTES));
    workload_ready();

    CHECK(cudaFree(early));
    CHECK(cudaMalloc(&scratch, BYTES));
    CHECK(cudaFree(scratch));
    repeat(managed_leak, MANAGED_BLOCKS);
    repeat(pinned_leak, PINNED_BLOCKS);
    NvmlView before = nvml_view();
    repeat(device_leak, DEVICE_BLOCKS);
    NvmlView after = nvml_view();

    long long growth =
        after.process_bytes ? after.process_bytes - before.process_bytes : after.device_bytes - before.device_bytes;
    printf("{\"sites\":[");
    print_site("device", DEVICE_BLOCKS, ",");
    print_site("managed", MANAGED_BLOCKS, ",");
    print_site("pinned", PINNED_BLOCKS, "],");
    printf("\"nvml_growth\":%lld,\"nvml_process_bytes\":%llu}\n", growth, after.process_bytes);
    workload_done();
}
