/* A cubin of one kernel, as a library that compiles each kernel by itself makes. */
template <int N> __global__ void gemm(float *out) { out[threadIdx.x] *= N; }
template __global__ void gemm<128>(float *);
