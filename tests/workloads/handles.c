/* handles CASE
 *
 * Creates streams, events, modules and graphs through both layers. The cases:
 *
 *   loop     creates a stream and loads a module 300 times at once, and releases neither
 *   reset    the same, and then resets the device
 *   exec     the same, and then executes itself with the case `nothing`
 *   steps    keeps an event, a graph, an executable graph and a library from each of 80 steps, for 4 s
 *   healthy  for 4 s: a pool of streams, a module for each new image, events that come and go, contexts that take their
 *            streams with them, and the destruction of handles from before `ready`
 *   burst    creates 2,000 events, and then destroys them
 *   green    allocates in a green context of device 1
 *
 * Prints {function: count}: the handles that each of its functions leaves. */
#include <unistd.h>

#include "../standins/cuda_symbols.h"
#include "workload.h"

#define LOOP 300
#define STEPS 80
#define STEP_US 50000
#define POOL 128
#define BURST 2000

static const char image[64] = "image";

FRAME static void leak_stream(void) { CHECK(cudaStreamCreate(&(cudaStream_t){0})); }
FRAME static void leak_module(void) { CHECK(cuModuleLoadData(&(CUmodule){0}, image)); }
FRAME static void leak_event(void) { CHECK(cuEventCreate(&(CUevent){0}, 0)); }

FRAME static void leak_library(void) {
    CHECK(cudaLibraryLoadFromFile(&(cudaLibrary_t){0}, "/proc/self/exe", NULL, NULL, 0, NULL, NULL, 0));
}

FRAME static cudaGraph_t capture(cudaStream_t stream) {
    cudaGraph_t graph;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    CHECK(cudaStreamEndCapture(stream, &graph));
    return graph;
}

FRAME static void instantiate(cudaGraph_t graph) { CHECK(cuGraphInstantiateWithFlags(&(CUgraphExec){0}, graph, 0)); }

FRAME static void loop(void) {
    for (int i = 0; i < LOOP; i++) {
        leak_stream();
        leak_module();
    }
    printf("{\"leak_stream\":%d,\"leak_module\":%d}\n", LOOP, LOOP);
    fflush(stdout);
}

FRAME static void steps(cudaStream_t stream) {
    for (int i = 0; i < STEPS; i++) {
        leak_event();
        leak_library();
        instantiate(capture(stream));
        sleep_us(STEP_US);
    }
    printf("{\"leak_event\":%d,\"leak_library\":%d,\"capture\":%d,\"instantiate\":%d}\n", STEPS, STEPS, STEPS, STEPS);
}

FRAME static void fill_pool(void) {
    for (int i = 0; i < POOL; i++)
        CHECK(cudaStreamCreateWithPriority(&(cudaStream_t){0}, cudaStreamNonBlocking, 0));
}

FRAME static void compile(void) { CHECK(cuModuleLoadData(&(CUmodule){0}, calloc(1, sizeof image))); }

FRAME static void in_own_context(void) {
    CUcontext context;
    CHECK(cuCtxCreate_v2(&context, 0, 0));
    CHECK(cuStreamCreate(&(CUstream){0}, 0));
    CHECK(cuCtxDestroy_v2(context));
}

FRAME static void healthy(cudaStream_t earlier_stream, cudaGraph_t earlier_graph) {
    fill_pool();
    for (int i = 0; i < STEPS; i++) {
        cudaEvent_t events[8];
        for (int j = 0; j < 8; j++)
            CHECK(cudaEventCreateWithFlags(&events[j], cudaEventDisableTiming));
        /* Unrolled, it would have four stacks. */
#pragma GCC unroll 1
        for (int j = 0; j < 4; j++) {
            compile();
            in_own_context();
        }
        CHECK(cudaStreamBeginCaptureToGraph(earlier_stream, earlier_graph, NULL, NULL, 0, cudaStreamCaptureModeGlobal));
        CHECK(cudaStreamEndCapture(earlier_stream, &earlier_graph));
        CHECK(cuGraphDestroy(capture(earlier_stream)));
        sleep_us(STEP_US);
        /* Either layer may destroy what the other has made. */
        for (int j = 0; j < 8; j++)
            CHECK(j % 2 ? (int)cudaEventDestroy(events[j]) : (int)cuEventDestroy_v2(events[j]));
    }
    CHECK(cudaStreamDestroy(earlier_stream));
    CHECK(cudaGraphDestroy(earlier_graph));
    printf("{\"fill_pool\":%d,\"compile\":%d,\"in_own_context\":1}\n", POOL, 4 * STEPS);
}

FRAME static void burst(void) {
    static cudaEvent_t events[BURST];
    for (int i = 0; i < BURST; i++)
        CHECK(cudaEventCreate(&events[i]));
    for (int i = 0; i < BURST; i++)
        CHECK(cudaEventDestroy(events[i]));
    puts("{}");
}

FRAME static void green(void) {
    CUgreenCtx part;
    CUcontext context;
    CHECK(cuGreenCtxCreate(&part, NULL, 1, CU_GREEN_CTX_DEFAULT_STREAM));
    CHECK(cuCtxFromGreenCtx(&context, part));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuMemAlloc_v2(&(CUdeviceptr){0}, MIB));
    puts("{}");
}

int main(int argc, char **argv) {
    REQUIRE(argc == 2);
    if (!strcmp(argv[1], "nothing"))
        return 0;
    setenv("STANDIN_DEVICES", "2", false);
    cudaStream_t stream;
    cudaGraph_t graph;
    CHECK(cudaStreamCreate(&stream));
    CHECK(cudaGraphCreate(&graph, 0));
    workload_ready();
    if (!strcmp(argv[1], "steps"))
        steps(stream);
    else if (!strcmp(argv[1], "healthy"))
        healthy(stream, graph);
    else if (!strcmp(argv[1], "burst"))
        burst();
    else if (!strcmp(argv[1], "green"))
        green();
    else
        loop();
    if (strcmp(argv[1], "healthy")) {
        CHECK(cudaStreamDestroy(stream));
        CHECK(cudaGraphDestroy(graph));
    }
    if (!strcmp(argv[1], "reset"))
        CHECK(cudaDeviceReset());
    if (!strcmp(argv[1], "exec"))
        REQUIRE(!execl(argv[0], argv[0], "nothing", NULL));
    workload_done();
}
