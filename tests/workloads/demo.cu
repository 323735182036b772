// demo [--steps N]
//
// A loop shaped like training, at about 25 steps a second. It runs until it is killed, has made N steps, or reaches the
// end of a pipe on its standard input. record_activations leaks device memory and log_metrics pinned memory, each up to
// a cap; embedding_cache holds a steady amount. Prints {"steps"}.
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <deque>
#include <random>

#include "workload.h"

#define OWN_FRAME __attribute__((noinline))

constexpr int THREADS = 256;
constexpr int FEATURES = 1024;
constexpr int MAX_ROWS = 512;
constexpr int LAYERS = 4;
constexpr int WEIGHTS = 1 << 20;
constexpr size_t CACHE_ENTRIES = 12;
constexpr size_t DEVICE_LEAK_CAP = 2 * GIB;
constexpr size_t PINNED_LEAK_CAP = 128 * MIB;

__device__ int element() { return blockDim.x * blockIdx.x + threadIdx.x; }

namespace kernels {

__global__ void dense_forward(float *values, const float *weights, int count) {
    if (int i = element(); i < count)
        values[i] *= weights[i % WEIGHTS];
}

template <typename T> __global__ void relu(T *values, int count) {
    if (int i = element(); i < count && values[i] < 0)
        values[i] = 0;
}

__global__ void dense_backward(float *gradients, const float *values, int count) {
    if (int i = element(); i < count)
        gradients[i % WEIGHTS] += values[i];
}

__global__ void sgd_update(float *weights, const float *gradients, float rate) {
    weights[element()] -= rate * gradients[element()];
}

} // namespace kernels

struct Batch {
    float *values;
    int count;
    size_t bytes() const { return count * sizeof(float); }
    int blocks() const { return (count + THREADS - 1) / THREADS; }
};

struct Trainer {
    float *weights, *gradients, *staging;
    cudaStream_t stream;
    cudaEvent_t step_done;
    std::deque<void *> cache;
    std::minstd_rand random;
    size_t leaked_device = 0, leaked_pinned = 0;

    OWN_FRAME void build_model() {
        CHECK(cudaStreamCreate(&stream));
        CHECK(cudaEventCreate(&step_done));
        CHECK(cudaMalloc(&weights, WEIGHTS * sizeof(float)));
        CHECK(cudaMalloc(&gradients, WEIGHTS * sizeof(float)));
        CHECK(cudaMemset(weights, 0, WEIGHTS * sizeof(float)));
        CHECK(cudaMallocHost(&staging, MAX_ROWS * FEATURES * sizeof(float)));
        memset(staging, 0, MAX_ROWS * FEATURES * sizeof(float));
    }

    OWN_FRAME Batch load_batch() {
        Batch batch{nullptr, int(32 + random() % (MAX_ROWS - 32)) * FEATURES};
        CHECK(cudaMalloc(&batch.values, batch.bytes()));
        CHECK(cudaMemcpyAsync(batch.values, staging, batch.bytes(), cudaMemcpyHostToDevice, stream));
        return batch;
    }

    OWN_FRAME void embedding_cache() {
        if (cache.size() == CACHE_ENTRIES) {
            CHECK(cudaFree(cache.front()));
            cache.pop_front();
        }
        CHECK(cudaMalloc(&cache.emplace_back(), 8 * MIB));
    }

    OWN_FRAME void record_activations(const Batch &batch) {
        if (leaked_device + batch.bytes() > DEVICE_LEAK_CAP)
            return;
        void *snapshot;
        CHECK(cudaMalloc(&snapshot, batch.bytes()));
        CHECK(cudaMemcpyAsync(snapshot, batch.values, FEATURES * sizeof(float), cudaMemcpyDeviceToDevice, stream));
        leaked_device += batch.bytes();
    }

    OWN_FRAME void forward(const Batch &batch) {
        for (int layer = 0; layer < LAYERS; layer++) {
            kernels::dense_forward<<<batch.blocks(), THREADS, 0, stream>>>(batch.values, weights, batch.count);
            kernels::relu<<<batch.blocks(), THREADS, 0, stream>>>(batch.values, batch.count);
        }
        if (random() % 4 == 0)
            record_activations(batch);
        CHECK(cudaGetLastError());
    }

    OWN_FRAME void backward(const Batch &batch) {
        CHECK(cudaMemsetAsync(gradients, 0, WEIGHTS * sizeof(float), stream));
        for (int layer = 0; layer < LAYERS; layer++)
            kernels::dense_backward<<<batch.blocks(), THREADS, 0, stream>>>(gradients, batch.values, batch.count);
        kernels::sgd_update<<<WEIGHTS / THREADS, THREADS, 0, stream>>>(weights, gradients, 0.01f);
        CHECK(cudaEventRecord(step_done, stream));
    }

    OWN_FRAME void log_metrics() {
        constexpr size_t bytes = 256 * KIB;
        if (leaked_pinned + bytes > PINNED_LEAK_CAP)
            return;
        void *metrics;
        CHECK(cudaMallocHost(&metrics, bytes));
        CHECK(cudaEventSynchronize(step_done));
        CHECK(cudaMemcpy(metrics, gradients, 4 * KIB, cudaMemcpyDeviceToHost));
        leaked_pinned += bytes;
    }

    OWN_FRAME void train_step(long step) {
        Batch batch = load_batch();
        if (cache.size() < CACHE_ENTRIES || step % 8 == 0)
            embedding_cache();
        forward(batch);
        backward(batch);
        if (step % 20 == 0)
            log_metrics();
        CHECK(cudaStreamSynchronize(stream));
        CHECK(cudaFree(batch.values));
    }
};

// Waits between steps. Only a pipe is read: a terminal may belong to the tracer's screen.
static bool input_ended_within(int milliseconds) {
    struct stat status;
    bool is_pipe = fstat(STDIN_FILENO, &status) == 0 && S_ISFIFO(status.st_mode);
    pollfd input{is_pipe ? STDIN_FILENO : -1, POLLIN, 0};
    char ignored[64];
    return poll(&input, 1, milliseconds) > 0 && read(STDIN_FILENO, ignored, sizeof ignored) == 0;
}

int main(int argc, char **argv) {
    long limit = number_option(argc, argv, "--steps", INT64_MAX), steps = 0;
    CHECK(cudaSetDevice(0));
    workload_ready();

    Trainer trainer;
    trainer.build_model();
    while (steps < limit && !input_ended_within(30))
        trainer.train_step(steps++);

    printf("{\"steps\":%ld}\n", steps);
    workload_done();
}
