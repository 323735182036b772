/* patched_graphs [--early] [--conditional] [--runtime]
 *
 * Builds a graph by hand as XLA does, with kernel, copy and memset nodes and a cloned and a moved child graph. Then it
 * patches every node before each of 40 launches. Odd steps run other kernels, shapes and sizes than even ones.
 * Prints {steps, kernels: {"NAME GRID_X": runs}, copy_bytes, memset_bytes}. All grids are X x 2 x 3, and blocks 4 x 5 x 6.
 *
 *   --early        builds the graph before `ready`
 *   --conditional  adds a conditional node, whose body never runs
 *   --runtime      instead builds and patches a graph of copy and memset nodes through the runtime */
#include <cuda.h>
#include <cuda_runtime_api.h>

#include "workload.h"

enum { STEPS = 40, BYTES = 4096, SHARED_BYTES = 7, MAX_GRID = 3 };
enum kernel { FUSION, REDUCE, GEMM, NESTED, GENERIC, BODY, KERNELS };
static const char *const NAMES[] = {"fusion", "reduce", "gemm", "nested", "generic", "body"};

static CUcontext context;
static CUfunction functions[KERNELS];
static CUdeviceptr buffer;
static long runs[KERNELS][MAX_GRID], copy_bytes, memset_bytes;

static CUgraph cloned;
static CUgraphExec exec;
static CUgraphNode kernel_node, copy_node, fill_node, generic_node, generic_fill_node, child_node, gemm_node, nested_node;

#define SHAPE(kernel, x)                                                                                               \
    {.func = functions[kernel], .gridDimX = x, .gridDimY = 2, .gridDimZ = 3, .blockDimX = 4, .blockDimY = 5,           \
     .blockDimZ = 6, .sharedMemBytes = SHARED_BYTES}
#define KERNEL(kernel, x) (&(CUDA_KERNEL_NODE_PARAMS)SHAPE(kernel, x))
#define ANY_KERNEL(which, x) (&(CUgraphNodeParams){.type = CU_GRAPH_NODE_TYPE_KERNEL, .kernel = SHAPE(which, x)})
#define FILL_OF(n) {.dst = buffer, .elementSize = 4, .width = n, .height = 1}
#define FILL(n) (&(CUDA_MEMSET_NODE_PARAMS)FILL_OF(n))
#define ANY_FILL(n) (&(CUgraphNodeParams){.type = CU_GRAPH_NODE_TYPE_MEMSET, .memset = FILL_OF(n)})
#define COPY(offset, n)                                                                                                \
    (&(CUDA_MEMCPY3D){.srcMemoryType = CU_MEMORYTYPE_DEVICE, .srcDevice = buffer + offset,                             \
                      .dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = buffer + BYTES / 2, .WidthInBytes = n,       \
                      .Height = 1, .Depth = 1})

static void build(bool conditional) {
    CUgraph graph, moved;
    CUgraphNode other;
    CHECK(cuGraphCreate(&graph, 0));
    CHECK(cuGraphAddKernelNode(&kernel_node, graph, NULL, 0, KERNEL(FUSION, 1)));
    CHECK(cuGraphAddMemcpyNode(&copy_node, graph, NULL, 0, COPY(0, 1), context));
    CHECK(cuGraphAddMemsetNode(&fill_node, graph, NULL, 0, FILL(1), context));
    CHECK(cuGraphAddNode(&generic_node, graph, NULL, NULL, 0, ANY_KERNEL(GENERIC, 1)));
    CHECK(cuGraphAddNode(&generic_fill_node, graph, NULL, NULL, 0, ANY_FILL(1)));
    CHECK(cuGraphAddNode(&other, graph, NULL, NULL, 0, &(CUgraphNodeParams){.type = CU_GRAPH_NODE_TYPE_EMPTY}));
    CHECK(cuGraphAddKernelNode(&other, graph, NULL, 0, KERNEL(BODY, 1)));
    CHECK(cuGraphDestroyNode(other));

    CHECK(cuGraphCreate(&cloned, 0));
    CHECK(cuGraphAddKernelNode(&gemm_node, cloned, NULL, 0, KERNEL(GEMM, 1)));
    CHECK(cuGraphAddChildGraphNode(&child_node, graph, NULL, 0, cloned));

    CHECK(cuGraphCreate(&moved, 0));
    CHECK(cuGraphAddKernelNode(&nested_node, moved, NULL, 0, KERNEL(NESTED, 1)));
    CUgraphNodeParams child = {.type = CU_GRAPH_NODE_TYPE_GRAPH, .graph = {moved, CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE}};
    CHECK(cuGraphAddNode(&other, graph, NULL, NULL, 0, &child));

    if (conditional) {
        CUgraphNodeParams branch = {.type = CU_GRAPH_NODE_TYPE_CONDITIONAL, .conditional.size = 1};
        CHECK(cuGraphAddNode(&other, graph, NULL, NULL, 0, &branch));
        CHECK(cuGraphAddKernelNode(&other, branch.conditional.phGraph_out[0], NULL, 0, KERNEL(BODY, 1)));
    }
    CHECK(cuGraphInstantiate(&exec, graph, 0));
}

static void patch_and_launch(int step) {
    unsigned x = 1 + step % 2;
    enum kernel first = step % 2 ? REDUCE : FUSION;
    bool is_enabled = step % 4 != 3;
    CHECK(cuGraphExecKernelNodeSetParams(exec, kernel_node, KERNEL(first, 1)));
    CHECK(cuGraphExecMemcpyNodeSetParams(exec, copy_node, COPY(step, 100 * x), context));
    CHECK(cuGraphExecMemsetNodeSetParams(exec, fill_node, FILL(10 * x), context));
    CHECK(cuGraphExecNodeSetParams(exec, generic_node, ANY_KERNEL(GENERIC, x)));
    CHECK(cuGraphExecNodeSetParams(exec, generic_fill_node, ANY_FILL(x)));
    CHECK(cuGraphKernelNodeSetParams(gemm_node, KERNEL(GEMM, x)));
    CHECK(cuGraphExecChildGraphNodeSetParams(exec, child_node, cloned));
    CHECK(cuGraphExecKernelNodeSetParams(exec, nested_node, KERNEL(NESTED, x)));
    CHECK(cuGraphNodeSetEnabled(exec, generic_node, is_enabled));
    CHECK(cuGraphLaunch(exec, NULL));
    runs[first][1]++, runs[GEMM][x]++, runs[NESTED][x]++, runs[GENERIC][x] += is_enabled;
    copy_bytes += 100 * x, memset_bytes += 44 * x;
}

static void through_the_runtime(void) {
    static char host[BYTES], symbol;
    void *device = (void *)buffer;
    /* A pointer is known to be the host's by being readable, which takes a page behind it. */
    memset(host, 1, sizeof host);
    cudaGraph_t graph;
    cudaGraphNode_t line, box, to_symbol, from_symbol, fill;
    struct cudaMemcpy3DParms volume = {.srcPtr.ptr = device, .dstPtr.ptr = host, .extent = {2, 3, 4}, .kind = cudaMemcpyDefault};
    struct cudaMemsetParams plane = {.dst = device, .pitch = 64, .elementSize = 2, .width = 1, .height = 3};
    CHECK(cudaGraphCreate(&graph, 0));
    CHECK(cudaGraphAddMemcpyNode1D(&line, graph, NULL, 0, device, host, 1, cudaMemcpyHostToDevice));
    CHECK(cudaGraphAddMemcpyNode(&box, graph, NULL, 0, &volume));
    CHECK(cudaGraphAddMemcpyNodeToSymbol(&to_symbol, graph, NULL, 0, &symbol, host, 1000, 9, cudaMemcpyHostToDevice));
    CHECK(cudaGraphAddMemcpyNodeFromSymbol(&from_symbol, graph, NULL, 0, host, &symbol, 1, 9, cudaMemcpyDeviceToHost));
    CHECK(cudaGraphAddMemsetNode(&fill, graph, NULL, 0, &plane));
    CHECK(cudaGraphMemcpyNodeSetParamsFromSymbol(from_symbol, host, &symbol, 300, 9, cudaMemcpyDeviceToHost));
    CHECK(cudaGraphInstantiate(&exec, graph, 0));
    for (int step = 1; step <= STEPS; step++) {
        plane.width = step;
        CHECK(cudaGraphExecMemcpyNodeSetParams1D(exec, line, device, host, step, cudaMemcpyHostToDevice));
        CHECK(cudaGraphExecMemsetNodeSetParams(exec, fill, &plane));
        CHECK(cudaGraphLaunch(exec, NULL));
        copy_bytes += step + 24 + 1000 + 300, memset_bytes += 6 * step;
    }
}

int main(int argc, char **argv) {
    bool early = has_flag(argc, argv, "--early"), conditional = has_flag(argc, argv, "--conditional");
    CUmodule module;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuMemAlloc(&buffer, BYTES));
    CHECK(cuModuleLoadData(&module, "image"));
    for (int i = 0; i < KERNELS; i++)
        CHECK(cuModuleGetFunction(&functions[i], module, NAMES[i]));
    if (early)
        build(conditional);
    workload_ready();
    if (has_flag(argc, argv, "--runtime")) {
        through_the_runtime();
    } else {
        if (!early)
            build(conditional);
        for (int step = 0; step < STEPS; step++)
            patch_and_launch(step);
    }
    printf("{\"steps\":%d,\"copy_bytes\":%ld,\"memset_bytes\":%ld,\"kernels\":{", STEPS, copy_bytes, memset_bytes);
    for (int i = 0, printed = 0; i < KERNELS * MAX_GRID; i++)
        if (runs[i / MAX_GRID][i % MAX_GRID])
            printf("%s\"%s %d\":%ld", printed++ ? "," : "", NAMES[i / MAX_GRID], i % MAX_GRID, runs[i / MAX_GRID][i % MAX_GRID]);
    puts("}}");
    workload_done();
}
