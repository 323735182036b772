/* The nodes of graphs. They are never freed. Null parameters are accepted, and stand for a node that does nothing. */
#include "driver.h"

struct node *add_node(struct object *graph, struct work work) {
    struct node **link = &graph->nodes;
    while (*link)
        link = &(*link)->next;
    if (!(*link = calloc(1, sizeof **link)))
        abort();
    (*link)->work = work;
    return *link;
}

static const struct node *children_of(const struct node *node) {
    return node->moved ? node->moved->nodes : node->children;
}

struct node *copy_nodes(const struct node *nodes) {
    struct node *first = NULL, **link = &first;
    for (const struct node *node = nodes; node; node = node->next, link = &(*link)->next) {
        if (!(*link = malloc(sizeof **link)))
            abort();
        **link = (struct node){.original = node, .work = node->work, .children = copy_nodes(children_of(node))};
    }
    return first;
}

/* Nodes are paired by their order, and stay switched on or off. */
void update_nodes(struct node *nodes, const struct node *with) {
    for (; nodes && with; nodes = nodes->next, with = with->next) {
        nodes->work = with->work;
        update_nodes(nodes->children, children_of(with));
    }
}

/* The body of a conditional node does not run. */
void replay_nodes(const struct node *nodes, CUstream stream) {
    for (const struct node *node = nodes; node; node = node->next) {
        if (node->work.kind != WORK_INITIALIZED && !node->is_disabled)
            report_work(node->work, stream);
        replay_nodes(node->children, stream);
    }
}

static struct node *copy_of(const struct node *original, struct node *nodes) {
    struct node *found = NULL;
    for (struct node *node = nodes; node && !found; node = node->next)
        found = node->original == original ? node : copy_of(original, node->children);
    return found;
}

#define KERNEL_WORK(p, function)                                                                                       \
    kernel_work(function, (unsigned[]){(p)->gridDimX, (p)->gridDimY, (p)->gridDimZ},                                   \
                (unsigned[]){(p)->blockDimX, (p)->blockDimY, (p)->blockDimZ}, (p)->sharedMemBytes)
#define FILL_WORK(p) fill_work((p)->dst, (p)->elementSize * (p)->width * (p)->height)
#define END(p, s) (p->s##MemoryType == CU_MEMORYTYPE_HOST ? (uintptr_t)p->s##Host : p->s##Device)

static void set_kernel_v1(struct node *node, const CUDA_KERNEL_NODE_PARAMS_v1 *p) { node->work = KERNEL_WORK(p, p->func); }

static void set_kernel(struct node *node, const CUDA_KERNEL_NODE_PARAMS *p) {
    node->work = KERNEL_WORK(p, p->func ?: (CUfunction)p->kern);
}

static void set_copy(struct node *node, const CUDA_MEMCPY3D *p) {
    node->work = copy_work(END(p, dst), END(p, src), p->WidthInBytes * p->Height * p->Depth);
}

static void set_fill(struct node *node, const CUDA_MEMSET_NODE_PARAMS *p) { node->work = FILL_WORK(p); }

static void set_child(struct node *node, CUgraph child) {
    struct object *graph = object_of(child, GRAPH);
    if (graph && node->original)
        update_nodes(node->children, graph->nodes);
    else if (graph)
        node->children = copy_nodes(graph->nodes);
}

static void set_any(struct node *node, CUgraphNodeParams *p) {
    static CUgraph body;
    if (p->type == CU_GRAPH_NODE_TYPE_KERNEL)
        node->work = KERNEL_WORK(&p->kernel, p->kernel.func ?: (CUfunction)p->kernel.kern);
    else if (p->type == CU_GRAPH_NODE_TYPE_MEMCPY)
        set_copy(node, &p->memcpy.copyParams);
    else if (p->type == CU_GRAPH_NODE_TYPE_MEMSET)
        node->work = FILL_WORK(&p->memset);
    else if (p->type == CU_GRAPH_NODE_TYPE_GRAPH && p->graph.ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE)
        node->moved = object_of(p->graph.graph, GRAPH);
    else if (p->type == CU_GRAPH_NODE_TYPE_GRAPH)
        set_child(node, p->graph.graph);
    else if (p->type == CU_GRAPH_NODE_TYPE_CONDITIONAL && !handle_create(&body, GRAPH))
        p->conditional.phGraph_out = &body;
}

static CUresult create(CUgraphNode *node, CUgraph graph) {
    TRY(handle_check(graph, GRAPH) ?: handle_create(node, GRAPH_NODE));
    object_of(*node, GRAPH_NODE)->node = add_node(object_of(graph, GRAPH), (struct work){0});
    return CUDA_SUCCESS;
}

#define NEW_NODE CUgraphNode *node, CUgraph graph, const CUgraphNode *after
#define ADDS(name, set, ...)                                                                                           \
    DRIVER(name, (NEW_NODE, __VA_ARGS__)) {                                                                            \
        TRY(create(node, graph));                                                                                      \
        if (p)                                                                                                         \
            set(object_of(*node, GRAPH_NODE)->node, p);                                                                \
        return CUDA_SUCCESS;                                                                                           \
    }

ADDS(cuGraphAddKernelNode, set_kernel_v1, size_t count, const CUDA_KERNEL_NODE_PARAMS_v1 *p)
ADDS(cuGraphAddKernelNode_v2, set_kernel, size_t count, const CUDA_KERNEL_NODE_PARAMS *p)
ADDS(cuGraphAddMemcpyNode, set_copy, size_t count, const CUDA_MEMCPY3D *p, CUcontext context)
ADDS(cuGraphAddMemsetNode, set_fill, size_t count, const CUDA_MEMSET_NODE_PARAMS *p, CUcontext context)
ADDS(cuGraphAddChildGraphNode, set_child, size_t count, CUgraph p)
ADDS(cuGraphAddNode, set_any, size_t count, CUgraphNodeParams *p)
ADDS(cuGraphAddNode_v2, set_any, const CUgraphEdgeData *edges, size_t count, CUgraphNodeParams *p)
ADDS(cuGraphAddNode_v3, set_any, const CUgraphEdgeData *edges, size_t count, CUgraphNodeParams *p)

DRIVER(cuGraphAddMemAllocNode, (NEW_NODE, size_t count, CUDA_MEM_ALLOC_NODE_PARAMS *block)) {
    return create(node, graph) ?: arena_allocate(DEVICE, block->bytesize, &block->dptr);
}

DRIVER(cuGraphAddMemFreeNode, (NEW_NODE, size_t count, CUdeviceptr address)) {
    return create(node, graph) ?: arena_free(address, false);
}

DRIVER(cuGraphDestroyNode, (CUgraphNode handle)) {
    TRY(handle_check(handle, GRAPH_NODE));
    struct node *node = object_of(handle, GRAPH_NODE)->node;
    *node = (struct node){.next = node->next};
    return handle_destroy(handle, GRAPH_NODE);
}

#define CHANGES(name, set, ...)                                                                                        \
    DRIVER(name, (CUgraphNode node, __VA_ARGS__)) {                                                                    \
        TRY(handle_check(node, GRAPH_NODE));                                                                           \
        if (p)                                                                                                         \
            set(object_of(node, GRAPH_NODE)->node, p);                                                                 \
        return CUDA_SUCCESS;                                                                                           \
    }

CHANGES(cuGraphKernelNodeSetParams, set_kernel_v1, const CUDA_KERNEL_NODE_PARAMS_v1 *p)
CHANGES(cuGraphKernelNodeSetParams_v2, set_kernel, const CUDA_KERNEL_NODE_PARAMS *p)
CHANGES(cuGraphMemcpyNodeSetParams, set_copy, const CUDA_MEMCPY3D *p)
CHANGES(cuGraphMemsetNodeSetParams, set_fill, const CUDA_MEMSET_NODE_PARAMS *p)
CHANGES(cuGraphNodeSetParams, set_any, CUgraphNodeParams *p)
CHANGES(cuGraphNodeSetParams_v2, set_any, CUgraphNodeParams *p)

/* A node that the executable graph lacks, as one in the body of a conditional node, is left as it is. */
#define UPDATES(name, change, ...)                                                                                     \
    DRIVER(name, (CUgraphExec exec, CUgraphNode node, __VA_ARGS__)) {                                                  \
        TRY(handle_check(exec, GRAPH_EXEC) ?: handle_check(node, GRAPH_NODE));                                         \
        struct node *copy = copy_of(object_of(node, GRAPH_NODE)->node, object_of(exec, GRAPH_EXEC)->nodes);            \
        if (copy)                                                                                                      \
            change;                                                                                                    \
        return CUDA_SUCCESS;                                                                                           \
    }
#define BY(set) (p ? set(copy, p) : (void)0)

UPDATES(cuGraphExecKernelNodeSetParams, BY(set_kernel_v1), const CUDA_KERNEL_NODE_PARAMS_v1 *p)
UPDATES(cuGraphExecKernelNodeSetParams_v2, BY(set_kernel), const CUDA_KERNEL_NODE_PARAMS *p)
UPDATES(cuGraphExecMemcpyNodeSetParams, BY(set_copy), const CUDA_MEMCPY3D *p, CUcontext context)
UPDATES(cuGraphExecMemsetNodeSetParams, BY(set_fill), const CUDA_MEMSET_NODE_PARAMS *p, CUcontext context)
UPDATES(cuGraphExecChildGraphNodeSetParams, BY(set_child), CUgraph p)
UPDATES(cuGraphExecNodeSetParams, BY(set_any), CUgraphNodeParams *p)
UPDATES(cuGraphNodeSetEnabled, copy->is_disabled = !enabled, unsigned enabled)
