// kernel_shapes
//
// Launches kernels that differ in registers, shared memory, stack and barriers: once before `ready`, in one block on
// the default stream, and once after, on a created stream. The grid of the later launch tells the kernels apart.
// Prints {stream, kernels: [{name, symbol, blocks, threads, dynamic_shared_bytes}]}. On a real GPU each kernel also has
// the driver's own {registers, static_shared_bytes, blocks_per_multiprocessor}.
#include <dlfcn.h>

#include "workload.h"

__global__ void lean(float *values) { values[threadIdx.x] = 1; }

__global__ void tiled(float *values) {
    __shared__ float tile[5000];
    tile[threadIdx.x * 7] = values[threadIdx.x];
    __syncthreads();
    values[threadIdx.x] = tile[(int)values[0] & 4095];
}

static __global__ void spilling(float *values) {
    volatile float table[100];
    for (int i = 0; i < 100; i++)
        table[i] = i;
    values[threadIdx.x] = table[threadIdx.x % 100];
}

template <int COUNT> __global__ void greedy(float *values) {
    float held[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        held[i] = ((volatile float *)values)[i];
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        ((volatile float *)values)[i] = held[COUNT - 1 - i];
}

extern "C" __global__ void dynamic(float *values) {
    extern __shared__ float scratch[];
    scratch[threadIdx.x] = values[threadIdx.x];
    asm volatile("bar.sync 5;");
    values[threadIdx.x] = scratch[0];
}

static const struct Shape {
    void (*kernel)(float *);
    const char *name, *symbol;
    int blocks, threads, shared;
} SHAPES[] = {
    {lean, "lean(float*)", "_Z4leanPf", 11, 256, 0},
    {tiled, "tiled(float*)", "_Z5tiledPf", 12, 64, 0},
    {spilling, "spilling(float*)", "_Z8spillingPf", 13, 32, 0},
    {greedy<90>, "void greedy<90>(float*)", "_Z6greedyILi90EEvPf", 14, 256, 0},
    {dynamic, "dynamic", "dynamic", 15, 128, 40000},
};

FRAME static void launch_each(float *values, cudaStream_t stream) {
    for (const Shape &shape : SHAPES)
        shape.kernel<<<stream ? shape.blocks : 1, shape.threads, shape.shared, stream>>>(values);
    CHECK(cudaGetLastError());
    CHECK(cudaDeviceSynchronize());
}

// Only a real GPU's answers to these two are worth printing, so they are looked up when there is one.
static void print_drivers_view(const Shape &shape) {
    auto attributes_of = (cudaError_t (*)(cudaFuncAttributes *, const void *))dlsym(RTLD_DEFAULT, "cudaFuncGetAttributes");
    auto occupancy_of = (cudaError_t (*)(int *, const void *, int, size_t))dlsym(
        RTLD_DEFAULT, "cudaOccupancyMaxActiveBlocksPerMultiprocessor");
    cudaFuncAttributes attributes;
    int blocks;
    REQUIRE(attributes_of && occupancy_of);
    CHECK(attributes_of(&attributes, (const void *)shape.kernel));
    CHECK(occupancy_of(&blocks, (const void *)shape.kernel, shape.threads, shape.shared));
    printf(R"(,"registers":%d,"static_shared_bytes":%zu,"blocks_per_multiprocessor":%d)", attributes.numRegs,
           attributes.sharedSizeBytes, blocks);
}

int main() {
    float *values;
    cudaStream_t stream;
    CHECK(cudaMalloc((void **)&values, 4 * KIB));
    CHECK(cudaStreamCreate(&stream));
    launch_each(values, nullptr);
    workload_ready();
    launch_each(values, stream);

    printf(R"({"stream":"%p","kernels":[)", stream);
    for (const Shape &shape : SHAPES) {
        printf(R"(%s{"name":"%s","symbol":"%s","blocks":%d,"threads":%d,"dynamic_shared_bytes":%d)",
               &shape == SHAPES ? "" : ",", shape.name, shape.symbol, shape.blocks, shape.threads, shape.shared);
        if (env_is_set("WORKLOAD_REAL_GPU"))
            print_drivers_view(shape);
        printf("}");
    }
    puts("]}");
    workload_done();
}
