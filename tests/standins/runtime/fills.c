/* The cudaMemset family. */
#include "runtime.h"

RUNTIME_PTDS(cudaMemset, (void *to, int value, size_t n)) {
    return IN_CONTEXT(cuMemsetD8_v2, address_of(to), value, n);
}

RUNTIME_PTSZ(cudaMemsetAsync, (void *to, int value, size_t n, cudaStream_t stream)) {
    return IN_CONTEXT(cuMemsetD8Async, address_of(to), value, n, stream);
}

RUNTIME_PTDS(cudaMemset2D, (void *to, size_t pitch, int value, size_t width, size_t height)) {
    return IN_CONTEXT(cuMemsetD2D8_v2, address_of(to), pitch, value, width, height);
}

RUNTIME_PTSZ(cudaMemset2DAsync, (void *to, size_t pitch, int value, size_t width, size_t height, cudaStream_t stream)) {
    return IN_CONTEXT(cuMemsetD2D8Async, address_of(to), pitch, value, width, height, stream);
}

static void *slice(struct cudaPitchedPtr block, size_t z) { return (char *)block.ptr + z * block.pitch * block.ysize; }

/* The driver has no 3D fill, so these make one driver call for each slice. */
RUNTIME_PTDS(cudaMemset3D, (struct cudaPitchedPtr to, int value, struct cudaExtent extent)) {
    for (size_t z = 0; z < extent.depth; z++)
        TRY(body_cudaMemset2D(slice(to, z), to.pitch, value, extent.width, extent.height));
    return cudaSuccess;
}

RUNTIME_PTSZ(cudaMemset3DAsync, (struct cudaPitchedPtr to, int value, struct cudaExtent extent, cudaStream_t stream)) {
    for (size_t z = 0; z < extent.depth; z++)
        TRY(body_cudaMemset2DAsync(slice(to, z), to.pitch, value, extent.width, extent.height, stream));
    return cudaSuccess;
}
