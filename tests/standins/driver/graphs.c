/* Stream capture and graphs. Captured work and memory nodes take effect at once, and a replay only tells the stand-in
 * CUPTI of the graph's work. */
#include "driver.h"

#define MAX_CAPTURES 16

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct capture {
    CUstream stream;
    CUgraph graph;
    cuuint64_t id;
} captures[MAX_CAPTURES];
static _Atomic cuuint64_t captures_begun;

static CUresult add_stream(struct capture added) {
    pthread_mutex_lock(&lock);
    struct capture *capture = captures;
    while (capture < captures + MAX_CAPTURES && capture->graph)
        capture++;
    if (capture < captures + MAX_CAPTURES)
        *capture = added;
    pthread_mutex_unlock(&lock);
    return capture < captures + MAX_CAPTURES ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult begin_capture(CUstream stream, CUgraph graph) {
    TRY(check_stream(stream));
    TRY(graph ? handle_check(graph, GRAPH) : handle_create(&graph, GRAPH));
    return add_stream((struct capture){stream, graph, ++captures_begun});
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

CUresult capture_event(CUstream stream, struct object *event) {
    event->capture = capture_of(stream).id;
    return CUDA_SUCCESS;
}

/* A stream that waits for an event of an open capture becomes part of that capture. */
CUresult join_capture(CUstream stream, const struct object *event) {
    if (!event->capture || capture_of(stream).graph)
        return CUDA_SUCCESS;
    CUgraph graph = NULL;
    pthread_mutex_lock(&lock);
    for (struct capture *capture = captures; capture < captures + MAX_CAPTURES; capture++)
        if (capture->graph && capture->id == event->capture)
            graph = capture->graph;
    pthread_mutex_unlock(&lock);
    return graph ? add_stream((struct capture){stream, graph, event->capture}) : CUDA_SUCCESS;
}

static CUresult copy_graph(void *result, enum kind kind, CUgraph graph) {
    void *copy;
    TRY(handle_check(graph, GRAPH) ?: handle_create(result, kind));
    memcpy(&copy, result, sizeof copy);
    object_of(copy, kind)->nodes = copy_nodes(object_of(graph, GRAPH)->nodes);
    return CUDA_SUCCESS;
}

static CUresult update(CUgraphExec exec, CUgraph graph) {
    TRY(handle_check(exec, GRAPH_EXEC) ?: handle_check(graph, GRAPH));
    update_nodes(object_of(exec, GRAPH_EXEC)->nodes, object_of(graph, GRAPH)->nodes);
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
    struct capture ended = capture_of(stream);
    if (!ended.graph)
        return CUDA_ERROR_ILLEGAL_STATE;
    if (graph)
        *graph = ended.graph;
    pthread_mutex_lock(&lock);
    for (struct capture *capture = captures; capture < captures + MAX_CAPTURES; capture++)
        if (capture->id == ended.id)
            capture->graph = NULL;
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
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

DRIVER(cuGraphExecDestroy, (CUgraphExec exec)) { return handle_destroy(exec, GRAPH_EXEC); }

DRIVER_PTSZ(cuGraphLaunch, (CUgraphExec exec, CUstream stream)) {
    TRY(check_stream(stream) ?: handle_check(exec, GRAPH_EXEC));
    replay_nodes(object_of(exec, GRAPH_EXEC)->nodes, stream);
    return CUDA_SUCCESS;
}
