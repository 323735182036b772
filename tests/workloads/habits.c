/* habits [--seconds N] HABIT...
 *
 * Repeats a step with each HABIT in it, until its input ends or else for N seconds. Each habit that should raise a
 * finding has a near miss beside it in the table below. It prints nothing. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <poll.h>

#include "workload.h"

#define FIRST_STEPS 4
#define BUFFER (16 * MIB)

/* Only the stand-in has these. */
__attribute__((weak)) void standin_take_memory(size_t bytes);

__attribute__((weak)) void standin_set_hook(void (*hook)(void));

static const char PTX[] = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry nothing() { ret; }\n";
static CUfunction kernel;
static void *device, *pinned, *pageable, *block;
static long step;

static FRAME void leak(void) { CHECK(cudaMalloc(&block, 256 * KIB)); }

static FRAME void fill_cache(void) {
    if (step < FIRST_STEPS)
        CHECK(cudaMalloc(&block, 256 * KIB));
}

/* Known by its name as CUB's. */
static FRAME void CachingDeviceAllocator_grow(void) { CHECK(cudaMalloc(&block, 128 * KIB)); }

static FRAME void fill_pool(void) {
    if (step < FIRST_STEPS)
        CachingDeviceAllocator_grow();
    KEEP_FRAME();
}

static FRAME void grow_pool(void) {
    CachingDeviceAllocator_grow();
    KEEP_FRAME();
}

static FRAME void allocate_often(void) {
    for (int i = 0; i < 4; i++) {
        CHECK(cudaMalloc(&block, MIB));
        CHECK(cudaFree(block));
    }
}

static FRAME void allocate_seldom(void) {
    if (step < FIRST_STEPS)
        allocate_often();
}

static FRAME void copy_pageable(void) { CHECK(cudaMemcpy(device, pageable, BUFFER, cudaMemcpyHostToDevice)); }
static FRAME void copy_pinned(void) { CHECK(cudaMemcpy(device, pinned, BUFFER, cudaMemcpyHostToDevice)); }

static void copy_pieces(size_t bytes) {
    for (int i = 0; i < 40; i++)
        CHECK(cudaMemcpy(pinned, device, bytes, cudaMemcpyDeviceToHost));
}

static FRAME void copy_tiny(void) {
    copy_pieces(4 * KIB - 1);
    KEEP_FRAME();
}

static void copy_small(void) { copy_pieces(4 * KIB); }

static FRAME void launch(void) { CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL)); }
static FRAME void wait_for_device(void) { CHECK(cudaDeviceSynchronize()); }

static void compute(void) {
    for (int64_t end = clock_ns(CLOCK_MONOTONIC) + 10000000; clock_ns(CLOCK_MONOTONIC) < end;) {
    }
}

static void load_first(void) {
    for (int shard = 0; shard < 150 && step == 0; shard++) {
        launch();
        compute();
    }
}

static void launch_many(void) {
    for (int i = 0; i < 500; i++)
        launch();
}

static void rest(void) { sleep_us(50000); }

/* The stand-in runs its hook inside each wait. */
static void spin_in_waits(void) {
    REQUIRE(standin_set_hook);
    standin_set_hook(compute);
}

static void sleep_in_waits(void) {
    REQUIRE(standin_set_hook);
    standin_set_hook(rest);
}

static void hide(size_t bytes) {
    REQUIRE(standin_take_memory);
    standin_take_memory(step ? 0 : bytes);
}

static void hide_much(void) { hide(2 * GIB); }
static void hide_a_context(void) { hide(600 * MIB); }

static void hoard(void) {
    REQUIRE(block = malloc(256 * KIB));
    memset(block, 1, 256 * KIB);
}

static void fill_host_cache(void) {
    if (step < 40)
        for (int i = 0; i < 4; i++)
            hoard();
}

#define HABIT(name) {#name, name}
static const struct {
    const char *name;
    void (*act)(void);
} HABITS[] = {
    HABIT(leak),           HABIT(fill_cache),      //
    HABIT(fill_pool),      HABIT(grow_pool),       //
    HABIT(allocate_often), HABIT(allocate_seldom), //
    HABIT(copy_pageable),  HABIT(copy_pinned),     //
    HABIT(copy_tiny),      HABIT(copy_small),      //
    HABIT(compute),        HABIT(rest),            //
    HABIT(hide_much),      HABIT(hide_a_context),  //
    HABIT(spin_in_waits),  HABIT(sleep_in_waits),  //
    HABIT(hoard),          HABIT(fill_host_cache), //
    HABIT(load_first),     HABIT(launch_many),     //
    HABIT(launch),         HABIT(wait_for_device),
};

int main(int argc, char **argv) {
    int64_t seconds = number_option(argc, argv, "--seconds", 0);
    CUmodule module;
    CHECK(cudaMalloc(&device, BUFFER));
    CHECK(cudaMallocHost(&pinned, BUFFER));
    REQUIRE(pageable = calloc(1, BUFFER));
    CHECK(cuModuleLoadData(&module, PTX));
    CHECK(cuModuleGetFunction(&kernel, module, "nothing"));
    int64_t end = clock_ns(CLOCK_MONOTONIC) + seconds * 1000000000;
    struct pollfd input = {.fd = 0, .events = POLLIN};
    for (; seconds ? clock_ns(CLOCK_MONOTONIC) < end : poll(&input, 1, 0) == 0; step++)
        for (size_t i = 0; i < sizeof HABITS / sizeof *HABITS; i++)
            if (has_flag(argc, argv, HABITS[i].name))
                HABITS[i].act();
}
