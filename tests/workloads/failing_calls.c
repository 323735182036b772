/* failing_calls
 *
 * Calls that fail in NVIDIA's real libraries when there is no GPU: in the runtime or, built with -DDRIVER, in the driver.
 * Prints {"calls": {documented name: {count, bytes, code, error}}, "grid", "block"}, with bytes as requested. */
#include <cuda.h>
#include <cuda_runtime_api.h>

#include "workload.h"

#define DEVICE_ADDRESS 0x7000000000ull

static const dim3 grid = {196, 3, 2}, block = {64, 4, 2};
static char host[64 * KIB];

static const char *error_name(int code) {
#ifdef DRIVER
    const char *name;
    CHECK(cuGetErrorName(code, &name));
    return name;
#else
    return cudaGetErrorName(code);
#endif
}

static void print_row(const char *name, size_t count, size_t bytes, int code) {
    static int rows;
    printf("%s\"%s\":{\"count\":%zu,\"bytes\":%zu,\"code\":%d,\"error\":\"%s\"}", rows++ ? "," : "", name, count, bytes,
           code, error_name(code));
}

/* Every one of the calls must fail, and in the same way. */
#define FAIL(count, bytes, function, ...)                                                                              \
    do {                                                                                                               \
        int code = function(__VA_ARGS__);                                                                              \
        REQUIRE(code != 0);                                                                                            \
        for (int i = 1; i < count; i++)                                                                                \
            EXPECT(code, function(__VA_ARGS__));                                                                       \
        print_row(#function, count, (size_t)count * (bytes), code);                                                    \
    } while (0)

#ifdef DRIVER
static void make_calls(void) {
    CUdeviceptr p;
    CUstream stream;
    void *pinned;
    FAIL(11, 5 * GIB, cuMemAlloc, &p, 5 * GIB);
    FAIL(2, 3000, cuMemAllocManaged, &p, 3000, CU_MEM_ATTACH_GLOBAL);
    FAIL(3, 4000, cuMemAllocAsync, &p, 4000, NULL);
    FAIL(4, 5000, cuMemHostAlloc, &pinned, 5000, 0);
    FAIL(5, 0, cuMemFree, DEVICE_ADDRESS);
    FAIL(6, 6000, cuMemcpyHtoD, DEVICE_ADDRESS, host, 6000);
    FAIL(7, 7000, cuMemcpyDtoHAsync, host, DEVICE_ADDRESS, 7000, NULL);
    CUDA_MEMCPY2D plane = {.srcMemoryType = CU_MEMORYTYPE_HOST,
                           .srcHost = host,
                           .srcPitch = 512,
                           .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                           .dstDevice = DEVICE_ADDRESS,
                           .dstPitch = 512,
                           .WidthInBytes = 300,
                           .Height = 7};
    FAIL(8, 300 * 7, cuMemcpy2D, &plane);
    FAIL(9, 800 * 4, cuMemsetD32, DEVICE_ADDRESS, 1, 800);
    FAIL(10, 0, cuLaunchKernel, NULL, grid.x, grid.y, grid.z, block.x, block.y, block.z, 0, NULL, NULL, NULL);
    FAIL(12, 0, cuStreamCreate, &stream, 0);
    FAIL(13, 0, cuStreamSynchronize, NULL);
    FAIL(14, 0, cuCtxSynchronize);
}
#else
FRAME void failing_kernel(void) { KEEP_FRAME(); }

static void make_calls(void) {
    void *p, *device = (void *)DEVICE_ADDRESS;
    cudaStream_t stream;
    int devices;
    FAIL(11, 5 * GIB, cudaMalloc, &p, 5 * GIB);
    FAIL(2, 3000, cudaMallocManaged, &p, 3000, cudaMemAttachGlobal);
    FAIL(3, 4000, cudaMallocAsync, &p, 4000, NULL);
    FAIL(4, 5000, cudaMallocHost, &p, 5000);
    FAIL(5, 0, cudaFree, device);
    FAIL(6, 6000, cudaMemcpy, device, host, 6000, cudaMemcpyHostToDevice);
    FAIL(7, 7000, cudaMemcpyAsync, host, device, 7000, cudaMemcpyDeviceToHost, NULL);
    FAIL(8, 300 * 7, cudaMemcpy2D, device, 512, host, 512, 300, 7, cudaMemcpyHostToDevice);
    FAIL(9, 8000, cudaMemset, device, 1, 8000);
    FAIL(10, 0, cudaLaunchKernel, failing_kernel, grid, block, NULL, 0, NULL);
    FAIL(12, 0, cudaStreamCreate, &stream);
    FAIL(13, 0, cudaStreamSynchronize, NULL);
    FAIL(14, 0, cudaDeviceSynchronize);
    FAIL(15, 0, cudaGetDeviceCount, &devices);
    FAIL(16, 0, cudaSetDevice, 0);
}
#endif

int main(void) {
    workload_ready();
    printf("{\"calls\":{");
    make_calls();
    printf("},\"grid\":[%u,%u,%u],\"block\":[%u,%u,%u]}\n", grid.x, grid.y, grid.z, block.x, block.y, block.z);
    workload_done();
}
