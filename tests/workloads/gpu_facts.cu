// gpu_facts
//
// Observes what NVIDIA does not document and gputrace relies on. Prints:
//
//   gpu, driver              the device's name and the driver's version
//   lookups, not_exported    calls of cuGetProcAddress after cuInit, and the names whose answer is not an export
//   kernel_handle            CUDA 13's {equals_stub, equals_driver_kernel, readable}, or null before CUDA 13
//   device_memory_readable   whether the CPU can read at an address from cudaMalloc
//   nvml_lists_pid           whether NVML knows this process by the PID that it has here
#include <cuda.h>

#include <initializer_list>

#include "parts/nvml_view.h"

static const char DRIVER[] = "libcuda.so.1";

__global__ void nothing() {}

static const char *json(bool value) { return value ? "true" : "false"; }

// The kernel does the reading, so a bad address is an error and not a signal.
static bool is_readable(const void *address) {
    int ends[2];
    CHECK(pipe(ends));
    bool readable = write(ends[1], address, 1) == 1;
    close(ends[0]);
    close(ends[1]);
    return readable;
}

static bool is_export(void *function) {
    Dl_info found;
    return dladdr(function, &found) && found.dli_saddr == function;
}

static void print_lookups() {
    const char *separator = "";
    int lookups = 0;
    printf("\"not_exported\":[");
    for (const char *name : {"cuMemAlloc", "cuMemAllocAsync", "cuMemAllocManaged", "cuMemHostAlloc", "cuMemFree",
                             "cuMemcpyHtoD", "cuMemcpyDtoHAsync", "cuMemsetD8", "cuLaunchKernel", "cuGraphLaunch",
                             "cuCtxSynchronize", "cuStreamSynchronize", "cuEventRecord", "cuModuleGetFunction"}) {
        for (cuuint64_t flags : {CU_GET_PROC_ADDRESS_LEGACY_STREAM, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM}) {
            void *function = nullptr;
            CUdriverProcAddressQueryResult status;
            CHECK(call_by_name(DRIVER, "cuGetProcAddress_v2", name, &function, 12000, flags, &status));
            lookups++;
            if (is_export(function))
                continue;
            printf("%s\"%s\"", separator, name);
            separator = ",";
        }
    }
    printf("],\"lookups\":%d,", lookups);
}

static void print_kernel_handle() {
#if CUDART_VERSION >= 13000
    cudaKernel_t handle, driver_kernel;
    CHECK(__cudaGetKernel(&handle, (const void *)nothing));
    CHECK(cudaGetKernel(&driver_kernel, (const void *)nothing));
    printf("\"kernel_handle\":{\"equals_stub\":%s,\"equals_driver_kernel\":%s,\"readable\":%s},",
           json((void *)handle == (void *)nothing), json(handle == driver_kernel), json(is_readable(handle)));
#else
    printf("\"kernel_handle\":null,");
#endif
}

int main() {
    void *block;
    char gpu[256];
    CHECK(cudaMalloc(&block, 4 * MIB));
    CHECK(call_by_name(DRIVER, "cuDeviceGetName", gpu, (int)sizeof gpu, CUdevice{0}));
    nothing<<<1, 1>>>();
    CHECK(cudaGetLastError());
    CHECK(cudaDeviceSynchronize());
    workload_ready();

    NvmlView nvml = nvml_view();
    printf("{\"gpu\":\"%s\",\"driver\":\"%s\",", gpu, nvml.driver_version);
    print_lookups();
    print_kernel_handle();
    printf("\"device_memory_readable\":%s,\"nvml_lists_pid\":%s}\n", json(is_readable(block)),
           json(nvml.lists_this_pid));
    workload_done();
}
