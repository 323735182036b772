// inlined_stubs
//
// Launches three kernels from launch_all, into which their host stubs are inlined: once before `ready`, when CUDA 13
// makes their handles, and once after. Prints {kernel: the blocks in its grid}.
#include "workload.h"

__global__ void exported(float *values) { values[0] = 1; }
static __global__ void internal(int *values) { values[0] = 2; }
template <typename T> __global__ void generic(T *values) { values[0] = 3; }

extern "C" __attribute__((noinline, flatten)) void launch_all() {
    exported<<<11, 32>>>(nullptr);
    internal<<<22, 32>>>(nullptr);
    generic<double><<<33, 32>>>(nullptr);
    CHECK(cudaGetLastError());
}

int main() {
    launch_all();
    workload_ready();
    launch_all();
    puts(R"json({"exported(float*)":11,"internal(int*)":22,"void generic<double>(double*)":33})json");
    workload_done();
}
