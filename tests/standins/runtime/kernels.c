/* What clients ask about a kernel. CUB, and so PyTorch's scans and sorts, chooses its launches from the answers. */
#include "runtime.h"

RUNTIME(cudaFuncGetAttributes, (struct cudaFuncAttributes * a, const void *function)) {
    CUkernel kernel;
    TRY(kernel_for(function, &kernel));
    int shared_bytes, constant_bytes, local_bytes;
    const struct {
        int *field;
        CUfunction_attribute attribute;
    } fields[] = {
        {&a->maxThreadsPerBlock, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK},
        {&a->numRegs, CU_FUNC_ATTRIBUTE_NUM_REGS},
        {&a->ptxVersion, CU_FUNC_ATTRIBUTE_PTX_VERSION},
        {&a->binaryVersion, CU_FUNC_ATTRIBUTE_BINARY_VERSION},
        {&a->maxDynamicSharedSizeBytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES},
        {&shared_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES},
        {&constant_bytes, CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES},
        {&local_bytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES},
    };
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
        TRY(IN_CONTEXT(cuFuncGetAttribute, fields[i].field, fields[i].attribute, (CUfunction)kernel));
    a->sharedSizeBytes = shared_bytes;
    a->constSizeBytes = constant_bytes;
    a->localSizeBytes = local_bytes;
    return cudaSuccess;
}

RUNTIME(cudaOccupancyMaxActiveBlocksPerMultiprocessor,
        (int *blocks, const void *function, int threads, size_t shared_bytes)) {
    CUkernel kernel;
    TRY(kernel_for(function, &kernel));
    return IN_CONTEXT(cuOccupancyMaxActiveBlocksPerMultiprocessor, blocks, (CUfunction)kernel, threads, shared_bytes);
}

RUNTIME(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags,
        (int *blocks, const void *function, int threads, size_t shared_bytes, unsigned flags)) {
    return body_cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared_bytes);
}
