/* Stream capture and graphs. The parameters of copy nodes, and those that change a node, are not passed on. */
#include "runtime.h"

RUNTIME_PTSZ(cudaStreamBeginCapture, (cudaStream_t stream, enum cudaStreamCaptureMode mode)) {
    return IN_CONTEXT(cuStreamBeginCapture_v2, stream, (CUstreamCaptureMode)mode);
}

RUNTIME_PTSZ(cudaStreamBeginCaptureToGraph,
             (cudaStream_t stream, cudaGraph_t graph, const cudaGraphNode_t *after, const cudaGraphEdgeData *edges,
              size_t count, enum cudaStreamCaptureMode mode)) {
    return IN_CONTEXT(cuStreamBeginCaptureToGraph, stream, graph, after, NULL, count, (CUstreamCaptureMode)mode);
}

#if CUDA_VERSION >= 13000
RUNTIME_PTSZ(cudaStreamBeginRecaptureToGraph, (cudaStream_t stream, enum cudaStreamCaptureMode mode, cudaGraph_t graph,
                                               struct cudaGraphRecaptureCallbackData *callback)) {
    return IN_CONTEXT(cuStreamBeginRecaptureToGraph, stream, (CUstreamCaptureMode)mode, graph, NULL, NULL);
}
#endif

RUNTIME_PTSZ(cudaStreamEndCapture, (cudaStream_t stream, cudaGraph_t *graph)) {
    return IN_CONTEXT(cuStreamEndCapture, stream, graph);
}

#define CAPTURE_INFO                                                                                                   \
    cudaStream_t stream, enum cudaStreamCaptureStatus *status, unsigned long long *id, cudaGraph_t *graph,             \
        const cudaGraphNode_t **after

static cudaError_t capture_info(CAPTURE_INFO, const cudaGraphEdgeData **edges, size_t *count) {
    return IN_CONTEXT(cuStreamGetCaptureInfo_v3, stream, (CUstreamCaptureStatus *)status, (cuuint64_t *)id, graph,
                      after, (const CUgraphEdgeData **)edges, count);
}

RUNTIME_PTSZ(cudaStreamIsCapturing, (cudaStream_t stream, enum cudaStreamCaptureStatus *status)) {
    return capture_info(stream, status, NULL, NULL, NULL, NULL, NULL);
}

#if CUDA_VERSION >= 13000
RUNTIME_PTSZ(cudaStreamGetCaptureInfo, (CAPTURE_INFO, const cudaGraphEdgeData **edges, size_t *count)) {
    return capture_info(stream, status, id, graph, after, edges, count);
}
#else
RUNTIME_PTSZ(cudaStreamGetCaptureInfo_v2, (CAPTURE_INFO, size_t *count)) {
    return capture_info(stream, status, id, graph, after, NULL, count);
}
#endif

RUNTIME(cudaGraphGetNodes, (cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count)) {
    return CALL(cuGraphGetNodes, graph, nodes, count);
}

RUNTIME(cudaGraphCreate, (cudaGraph_t *graph, unsigned flags)) { return CALL(cuGraphCreate, graph, flags); }
RUNTIME(cudaGraphClone, (cudaGraph_t *clone, cudaGraph_t graph)) { return CALL(cuGraphClone, clone, graph); }
RUNTIME(cudaGraphDestroy, (cudaGraph_t graph)) { return CALL(cuGraphDestroy, graph); }
RUNTIME(cudaGraphDestroyNode, (cudaGraphNode_t node)) { return CALL(cuGraphDestroyNode, node); }

#define NEW_NODE cudaGraphNode_t *node, cudaGraph_t graph, const cudaGraphNode_t *after
#define LINE void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind
#define TO_SYMBOL const void *symbol, const void *from, size_t bytes, size_t offset, enum cudaMemcpyKind kind
#define FROM_SYMBOL void *to, const void *symbol, size_t bytes, size_t offset, enum cudaMemcpyKind kind

RUNTIME(cudaGraphAddKernelNode, (NEW_NODE, size_t count, const struct cudaKernelNodeParams *p)) {
    CUDA_KERNEL_NODE_PARAMS kernel = {.gridDimX = p->gridDim.x, .gridDimY = p->gridDim.y, .gridDimZ = p->gridDim.z,
                                      .blockDimX = p->blockDim.x, .blockDimY = p->blockDim.y, .blockDimZ = p->blockDim.z,
                                      .sharedMemBytes = p->sharedMemBytes};
    TRY(kernel_for(p->func, &kernel.kern));
    return IN_CONTEXT(cuGraphAddKernelNode_v2, node, graph, after, count, &kernel);
}

RUNTIME(cudaGraphAddMemAllocNode, (NEW_NODE, size_t count, struct cudaMemAllocNodeParams *block)) {
    return IN_CONTEXT(cuGraphAddMemAllocNode, node, graph, after, count, (CUDA_MEM_ALLOC_NODE_PARAMS *)block);
}

RUNTIME(cudaGraphAddMemFreeNode, (NEW_NODE, size_t count, void *pointer)) {
    return IN_CONTEXT(cuGraphAddMemFreeNode, node, graph, after, count, address_of(pointer));
}

RUNTIME(cudaGraphAddChildGraphNode, (NEW_NODE, size_t count, cudaGraph_t child)) {
    return CALL(cuGraphAddChildGraphNode, node, graph, after, count, child);
}

RUNTIME(cudaGraphAddMemsetNode, (NEW_NODE, size_t count, const struct cudaMemsetParams *fill)) {
    return CALL(cuGraphAddMemsetNode, node, graph, after, count, (const CUDA_MEMSET_NODE_PARAMS *)fill, NULL);
}

#define ADDS_COPY(name, ...)                                                                                           \
    RUNTIME(name, (NEW_NODE, size_t count, __VA_ARGS__)) {                                                             \
        return CALL(cuGraphAddMemcpyNode, node, graph, after, count, NULL, NULL);                                      \
    }
#define ADDS_ANY(name, ...)                                                                                            \
    RUNTIME(name, (NEW_NODE, __VA_ARGS__, struct cudaGraphNodeParams *any)) {                                          \
        return CALL(cuGraphAddNode_v2, node, graph, after, NULL, count, NULL);                                         \
    }

ADDS_COPY(cudaGraphAddMemcpyNode, const struct cudaMemcpy3DParms *copy)
ADDS_COPY(cudaGraphAddMemcpyNode1D, LINE)
ADDS_COPY(cudaGraphAddMemcpyNodeToSymbol, TO_SYMBOL)
ADDS_COPY(cudaGraphAddMemcpyNodeFromSymbol, FROM_SYMBOL)
#if CUDA_VERSION >= 13000
ADDS_ANY(cudaGraphAddNode, const cudaGraphEdgeData *edges, size_t count)
#else
ADDS_ANY(cudaGraphAddNode, size_t count)
ADDS_ANY(cudaGraphAddNode_v2, const cudaGraphEdgeData *edges, size_t count)
#endif

#define CHANGES(name, ...)                                                                                             \
    RUNTIME(cudaGraph##name, (cudaGraphNode_t node, __VA_ARGS__)) { return CALL(cuGraphNodeSetParams, node, NULL); }   \
    RUNTIME(cudaGraphExec##name, (cudaGraphExec_t exec, cudaGraphNode_t node, __VA_ARGS__)) {                          \
        return CALL(cuGraphExecNodeSetParams, exec, node, NULL);                                                       \
    }

CHANGES(KernelNodeSetParams, const struct cudaKernelNodeParams *kernel)
CHANGES(MemcpyNodeSetParams, const struct cudaMemcpy3DParms *copy)
CHANGES(MemcpyNodeSetParams1D, LINE)
CHANGES(MemcpyNodeSetParamsToSymbol, TO_SYMBOL)
CHANGES(MemcpyNodeSetParamsFromSymbol, FROM_SYMBOL)
CHANGES(MemsetNodeSetParams, const struct cudaMemsetParams *fill)
CHANGES(NodeSetParams, struct cudaGraphNodeParams *any)

RUNTIME(cudaGraphExecChildGraphNodeSetParams, (cudaGraphExec_t exec, cudaGraphNode_t node, cudaGraph_t child)) {
    return CALL(cuGraphExecChildGraphNodeSetParams, exec, node, child);
}

RUNTIME(cudaGraphNodeSetEnabled, (cudaGraphExec_t exec, cudaGraphNode_t node, unsigned enabled)) {
    return CALL(cuGraphNodeSetEnabled, exec, node, enabled);
}

RUNTIME(cudaGraphInstantiate, (cudaGraphExec_t *exec, cudaGraph_t graph, unsigned long long flags)) {
    return IN_CONTEXT(cuGraphInstantiateWithFlags, exec, graph, flags);
}

RUNTIME(cudaGraphInstantiateWithFlags, (cudaGraphExec_t *exec, cudaGraph_t graph, unsigned long long flags)) {
    return body_cudaGraphInstantiate(exec, graph, flags);
}

RUNTIME_PTSZ(cudaGraphInstantiateWithParams,
             (cudaGraphExec_t *exec, cudaGraph_t graph, cudaGraphInstantiateParams *options)) {
    return IN_CONTEXT(cuGraphInstantiateWithParams, exec, graph, NULL);
}

RUNTIME(cudaGraphExecUpdate, (cudaGraphExec_t exec, cudaGraph_t graph, cudaGraphExecUpdateResultInfo *result)) {
    return CALL(cuGraphExecUpdate_v2, exec, graph, NULL);
}

RUNTIME(cudaGraphExecDestroy, (cudaGraphExec_t exec)) { return CALL(cuGraphExecDestroy, exec); }

RUNTIME_PTSZ(cudaGraphLaunch, (cudaGraphExec_t exec, cudaStream_t stream)) {
    return IN_CONTEXT(cuGraphLaunch, exec, stream);
}
