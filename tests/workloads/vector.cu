// vector [--leak] [--warm]
//
// Two rounds of vector arithmetic, on the default stream and on a created one, then cudaDeviceReset. In all: 6
// allocations and 6 frees, a peak of 600,000 bytes, 800,000 bytes in, 400,000 out, 2 launches of each kernel.
//
//   --leak  the second round does not free device_c
//   --warm  launch each kernel before `ready`, so that the driver is loaded and CUDA 13 has made its handles
#include <vector>

#include "workload.h"

constexpr int COUNT = 50000;
constexpr size_t BYTES = COUNT * sizeof(int);
constexpr int THREADS = 256;
constexpr int BLOCKS = (COUNT + THREADS - 1) / THREADS;

__global__ void VecAdd(const int *a, const int *b, int *c, int count) {
    int i = blockDim.x * blockIdx.x + threadIdx.x;
    if (i < count)
        c[i] = a[i] + b[i];
}

__global__ void VecSub(const int *a, const int *b, int *c, int count) {
    int i = blockDim.x * blockIdx.x + threadIdx.x;
    if (i < count)
        c[i] = a[i] - b[i];
}

__attribute__((noinline)) void run_round(cudaStream_t stream, bool leak) {
    std::vector<int> a(COUNT), b(COUNT), c(COUNT);
    for (int i = 0; i < COUNT; i++) {
        a[i] = 3 * i;
        b[i] = i + 7;
    }

    void *device_a, *device_b, *device_c;
    CHECK(cudaMalloc(&device_a, BYTES));
    CHECK(cudaMalloc(&device_b, BYTES));
    CHECK(cudaMalloc(&device_c, BYTES));
    CHECK(cudaMemcpyAsync(device_a, a.data(), BYTES, cudaMemcpyHostToDevice, stream));
    CHECK(cudaMemcpyAsync(device_b, b.data(), BYTES, cudaMemcpyHostToDevice, stream));
    VecAdd<<<BLOCKS, THREADS, 0, stream>>>((int *)device_a, (int *)device_b, (int *)device_c, COUNT);
    VecSub<<<BLOCKS, THREADS, 0, stream>>>((int *)device_c, (int *)device_a, (int *)device_c, COUNT);
    CHECK(cudaGetLastError());
    CHECK(cudaMemcpyAsync(c.data(), device_c, BYTES, cudaMemcpyDeviceToHost, stream));
    CHECK(stream ? cudaStreamSynchronize(stream) : cudaDeviceSynchronize());
    if (env_is_set("WORKLOAD_REAL_GPU"))
        REQUIRE(c == b);

    CHECK(cudaFree(device_a));
    CHECK(cudaFree(device_b));
    if (!leak)
        CHECK(cudaFree(device_c));
}

int main(int argc, char **argv) {
    if (has_flag(argc, argv, "--warm")) {
        VecAdd<<<1, 1>>>(nullptr, nullptr, nullptr, 0);
        VecSub<<<1, 1>>>(nullptr, nullptr, nullptr, 0);
        CHECK(cudaDeviceSynchronize());
    }
    workload_ready();

    run_round(nullptr, false);
    cudaStream_t stream;
    CHECK(cudaStreamCreate(&stream));
    run_round(stream, has_flag(argc, argv, "--leak"));
    CHECK(cudaStreamDestroy(stream));
    CHECK(cudaDeviceReset());

    workload_done();
}
