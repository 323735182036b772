/* Stream capture and graphs. Only handles are kept: captured work and memory nodes take effect at once, and a replay
 * only tells the stand-in CUPTI of the work of the stream that began the capture. */
#include "driver.h"

#define MAX_CAPTURES 16

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct capture {
    CUstream stream;
    CUgraph graph;
    cuuint64_t id;
} captures[MAX_CAPTURES];
static _Atomic cuuint64_t captures_begun;

static CUresult begin_capture(CUstream stream, CUgraph graph) {
    TRY(check_stream(stream));
    TRY(graph ? handle_check(graph, GRAPH) : handle_create(&graph, GRAPH));
    pthread_mutex_lock(&lock);
    struct capture *capture = captures;
    while (capture < captures + MAX_CAPTURES && capture->graph)
        capture++;
    if (capture < captures + MAX_CAPTURES)
        *capture = (struct capture){stream, graph, ++captures_begun};
    pthread_mutex_unlock(&lock);
    return capture < captures + MAX_CAPTURES ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

/* The graph is null unless the stream is being captured. */
static struct capture capture_of(CUstream stream) {
    struct capture found = {};
    if (!captures_begun)
        return found;
    pthread_mutex_lock(&lock);
    for (struct capture *capture = captures; capture < captures + MAX_CAPTURES; capture++)
        if (capture->graph && capture->stream == stream)
            found = *capture;
    pthread_mutex_unlock(&lock);
    return found;
}

struct object *capturing_graph(CUstream stream) { return object_of(capture_of(stream).graph, GRAPH); }

static CUresult copy_graph(void *result, enum kind kind, CUgraph graph) {
    void *copy;
    TRY(handle_check(graph, GRAPH) ?: handle_create(result, kind));
    memcpy(&copy, result, sizeof copy);
    object_of(copy, kind)->work = object_of(graph, GRAPH)->work;
    return CUDA_SUCCESS;
}

static CUresult update(CUgraphExec exec, CUgraph graph) {
    TRY(handle_check(exec, GRAPH_EXEC) ?: handle_check(graph, GRAPH));
    object_of(exec, GRAPH_EXEC)->work = object_of(graph, GRAPH)->work;
    return CUDA_SUCCESS;
}

DRIVER_PTSZ(cuStreamBeginCapture, (CUstream stream)) { return begin_capture(stream, NULL); }
DRIVER_PTSZ(cuStreamBeginCapture_v2, (CUstream stream, CUstreamCaptureMode mode)) { return begin_capture(stream, NULL); }

DRIVER_PTSZ(cuStreamBeginCaptureToGraph, (CUstream stream, CUgraph graph, const CUgraphNode *after,
                                          const CUgraphEdgeData *edges, size_t count, CUstreamCaptureMode mode)) {
    return begin_capture(stream, graph);
}

DRIVER_PTSZ(cuStreamBeginRecaptureToGraph,
            (CUstream stream, CUstreamCaptureMode mode, CUgraph graph, CUgraphRecaptureCallback callback, void *data)) {
    return begin_capture(stream, graph);
}

DRIVER_PTSZ(cuStreamEndCapture, (CUstream stream, CUgraph *graph)) {
    CUresult result = CUDA_ERROR_ILLEGAL_STATE;
    pthread_mutex_lock(&lock);
    for (struct capture *capture = captures; result && capture < captures + MAX_CAPTURES; capture++) {
        if (capture->graph && capture->stream == stream) {
            if (graph)
                *graph = capture->graph;
            capture->graph = NULL;
            result = CUDA_SUCCESS;
        }
    }
    pthread_mutex_unlock(&lock);
    return result;
}

DRIVER_PTSZ(cuStreamGetCaptureInfo_v3,
            (CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph, const CUgraphNode **after,
             const CUgraphEdgeData **edges, size_t *count)) {
    TRY(check_stream(stream));
    struct capture capture = capture_of(stream);
    *status = capture.graph ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    if (id)
        *id = capture.id;
    if (graph)
        *graph = capture.graph;
    if (after)
        *after = NULL;
    if (edges)
        *edges = NULL;
    if (count)
        *count = 0;
    return CUDA_SUCCESS;
}

/* It counts the captured launches, and cannot list them. */
DRIVER(cuGraphGetNodes, (CUgraph graph, CUgraphNode *nodes, size_t *count)) {
    TRY(handle_check(graph, GRAPH));
    *count = object_of(graph, GRAPH)->kernels;
    return nodes ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

DRIVER(cuGraphCreate, (CUgraph *graph, unsigned flags)) { return handle_create(graph, GRAPH); }
DRIVER(cuGraphClone, (CUgraph *clone, CUgraph graph)) { return copy_graph(clone, GRAPH, graph); }
DRIVER(cuGraphDestroy, (CUgraph graph)) { return handle_destroy(graph, GRAPH); }
DRIVER(cuGraphDestroyNode, (CUgraphNode node)) { return handle_destroy(node, GRAPH_NODE); }

#define NEW_NODE CUgraphNode *node, CUgraph graph, const CUgraphNode *after
#define ADD_NODE (handle_check(graph, GRAPH) ?: handle_create(node, GRAPH_NODE))
#define ADDS(name, ...)                                                                                                \
    DRIVER(name, (NEW_NODE, __VA_ARGS__)) { return ADD_NODE; }

ADDS(cuGraphAddKernelNode, size_t count, const CUDA_KERNEL_NODE_PARAMS_v1 *kernel)
ADDS(cuGraphAddKernelNode_v2, size_t count, const CUDA_KERNEL_NODE_PARAMS *kernel)
ADDS(cuGraphAddMemcpyNode, size_t count, const CUDA_MEMCPY3D *copy, CUcontext context)
ADDS(cuGraphAddMemsetNode, size_t count, const CUDA_MEMSET_NODE_PARAMS *fill, CUcontext context)
ADDS(cuGraphAddChildGraphNode, size_t count, CUgraph child)
ADDS(cuGraphAddNode, size_t count, CUgraphNodeParams *any)
ADDS(cuGraphAddNode_v2, const CUgraphEdgeData *edges, size_t count, CUgraphNodeParams *any)
ADDS(cuGraphAddNode_v3, const CUgraphEdgeData *edges, size_t count, CUgraphNodeParams *any)

DRIVER(cuGraphAddMemAllocNode, (NEW_NODE, size_t count, CUDA_MEM_ALLOC_NODE_PARAMS *block)) {
    return ADD_NODE ?: arena_allocate(DEVICE, block->bytesize, &block->dptr);
}

DRIVER(cuGraphAddMemFreeNode, (NEW_NODE, size_t count, CUdeviceptr address)) {
    return ADD_NODE ?: arena_free(address, false);
}

#define CHANGES(name, ...)                                                                                             \
    DRIVER(name, (CUgraphNode node, __VA_ARGS__)) { return handle_check(node, GRAPH_NODE); }

CHANGES(cuGraphKernelNodeSetParams, const CUDA_KERNEL_NODE_PARAMS_v1 *kernel)
CHANGES(cuGraphKernelNodeSetParams_v2, const CUDA_KERNEL_NODE_PARAMS *kernel)
CHANGES(cuGraphMemcpyNodeSetParams, const CUDA_MEMCPY3D *copy)
CHANGES(cuGraphMemsetNodeSetParams, const CUDA_MEMSET_NODE_PARAMS *fill)
CHANGES(cuGraphNodeSetParams, CUgraphNodeParams *any)
CHANGES(cuGraphNodeSetParams_v2, CUgraphNodeParams *any)

#define INSTANTIATES(DEFINE, name, ...)                                                                                \
    DEFINE(name, (CUgraphExec *exec, CUgraph graph, __VA_ARGS__)) { return copy_graph(exec, GRAPH_EXEC, graph); }

INSTANTIATES(DRIVER_V2, cuGraphInstantiate, CUgraphNode *culprit, char *log, size_t log_bytes)
INSTANTIATES(DRIVER, cuGraphInstantiateWithFlags, unsigned long long flags)
INSTANTIATES(DRIVER_PTSZ, cuGraphInstantiateWithParams, CUDA_GRAPH_INSTANTIATE_PARAMS *options)

DRIVER(cuGraphExecUpdate, (CUgraphExec exec, CUgraph graph, CUgraphNode *culprit, CUgraphExecUpdateResult *result)) {
    return update(exec, graph);
}

DRIVER(cuGraphExecUpdate_v2, (CUgraphExec exec, CUgraph graph, CUgraphExecUpdateResultInfo *result)) {
    return update(exec, graph);
}

#define UPDATES(name, ...)                                                                                             \
    DRIVER(name, (CUgraphExec exec, __VA_ARGS__)) { return handle_check(exec, GRAPH_EXEC); }

UPDATES(cuGraphExecKernelNodeSetParams, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS_v1 *kernel)
UPDATES(cuGraphExecKernelNodeSetParams_v2, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *kernel)
UPDATES(cuGraphExecMemcpyNodeSetParams, CUgraphNode node, const CUDA_MEMCPY3D *copy, CUcontext context)
UPDATES(cuGraphExecMemsetNodeSetParams, CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS *fill, CUcontext context)
UPDATES(cuGraphExecChildGraphNodeSetParams, CUgraphNode node, CUgraph child)
UPDATES(cuGraphExecNodeSetParams, CUgraphNode node, CUgraphNodeParams *any)
UPDATES(cuGraphNodeSetEnabled, CUgraphNode node, unsigned enabled)

DRIVER(cuGraphExecDestroy, (CUgraphExec exec)) { return handle_destroy(exec, GRAPH_EXEC); }

DRIVER_PTSZ(cuGraphLaunch, (CUgraphExec exec, CUstream stream)) {
    TRY(check_stream(stream) ?: handle_check(exec, GRAPH_EXEC));
    report_replay(object_of(exec, GRAPH_EXEC)->work, stream);
    return CUDA_SUCCESS;
}
