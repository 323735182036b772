// A stand-in for NCCL that communicates nothing. It lists its communicators and counts their collectives, under the
// names that NCCL uses and at offsets of its own. VERSION is the release that it claims to be.

#include <poll.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

#include "calls.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

static const uint64_t MAGIC = 0x0280028002800280;
enum Kind { BROADCAST, REDUCE, ALL_GATHER, REDUCE_SCATTER, ALL_REDUCE, KINDS };

struct ncclComm {
    uint64_t startMagic;
    char channels[20000];
    uint64_t commHash;
    int rank, nRanks;
    void *buffer;
    char between[5000];
    uint64_t seqNumber[KINDS];
    uint64_t endMagic;
};

struct ncclKernelPlan {
    ncclComm *comm;
    Kind kind;
};

ncclComm **ncclComms;
int nNcclComms;

// Free slots go last.
static int ncclCommsCompare(const void *one, const void *other) {
    const ncclComm *a = *(ncclComm *const *)one, *b = *(ncclComm *const *)other;
    return !a || !b ? !a - !b : (a->commHash > b->commHash) - (a->commHash < b->commHash);
}

__attribute__((noipa)) int ncclProfilerStartTaskEvents(ncclKernelPlan *plan) {
    __atomic_fetch_add(&plan->comm->seqNumber[plan->kind], 1, __ATOMIC_RELAXED);
    return 0;
}

static void *serve(void *) {
    for (;;) poll(nullptr, 0, -1);
}

EXPORT int ncclGetVersion(int *version) {
    *version = VERSION;
    return 0;
}

EXPORT int ncclCommUserRank(const ncclComm *comm, int *rank) {
    *rank = comm->rank;
    return 0;
}

EXPORT int ncclCommCount(const ncclComm *comm, int *count) {
    *count = comm->nRanks;
    return 0;
}

// It takes the hash, where NCCL takes an id to make one from.
EXPORT ncclComm *standinCreate(uint64_t hash, int rank, int size) {
    if (!ncclComms) {
        pthread_t service;
        pthread_create(&service, nullptr, serve, nullptr);
        ncclComms = (ncclComm **)calloc(32, sizeof *ncclComms);
        nNcclComms = 32;
    }
    ncclComm *comm = (ncclComm *)malloc(sizeof *comm);
    *comm = {MAGIC, {}, hash, rank, size, {}, {}, {}, MAGIC};
    ncclComms[nNcclComms - 1] = comm;
    qsort(ncclComms, nNcclComms, sizeof *ncclComms, ncclCommsCompare);
    return comm;
}

EXPORT void standinLaunch(ncclComm *comm, bool is_broadcast) {
    ncclKernelPlan plan = {comm, is_broadcast ? BROADCAST : ALL_REDUCE};
    ncclProfilerStartTaskEvents(&plan);
}

// A program that makes the public calls brings a runtime.
extern "C" __attribute__((weak)) int cudaMalloc(void **, size_t);
extern "C" __attribute__((weak)) int cudaMemsetAsync(void *, int, size_t, cudaStream_t);

// A send or a receive is of no kind, and is not counted.
static ncclResult_t queue(ncclComm *comm, Kind kind, cudaStream_t stream) {
    ncclKernelPlan plan = {comm, kind};
    if (kind != KINDS) ncclProfilerStartTaskEvents(&plan);
    return cudaMemsetAsync(comm->buffer, 0, 1, stream) ? ncclResult_t(1) : ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank) {
    *comm = standinCreate(0xc00 + id.internal[0], rank, size);
    return cudaMalloc(&(*comm)->buffer, 1 << 20) ? ncclResult_t(1) : ncclSuccess;
}

// It keeps the communicator and its buffer.
ncclResult_t ncclCommDestroy(ncclComm_t) { return ncclSuccess; }

static thread_local volatile int group_depth;

ncclResult_t ncclGroupStart() {
    group_depth = group_depth + 1;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
    group_depth = group_depth - 1;
    return ncclSuccess;
}

#define QUEUES(name, kind, ...)                                                                                        \
    __attribute__((noipa)) ncclResult_t name(__VA_ARGS__, ncclComm_t comm, cudaStream_t stream) {                      \
        return queue(comm, kind, stream);                                                                              \
    }

QUEUES(ncclAllReduce, ALL_REDUCE, const void *, void *, size_t, ncclDataType_t, ncclRedOp_t)
QUEUES(ncclReduceScatter, REDUCE_SCATTER, const void *, void *, size_t, ncclDataType_t, ncclRedOp_t)
QUEUES(ncclReduce, REDUCE, const void *, void *, size_t, ncclDataType_t, ncclRedOp_t, int)
QUEUES(ncclAllGather, ALL_GATHER, const void *, void *, size_t, ncclDataType_t)
QUEUES(ncclBroadcast, BROADCAST, const void *, void *, size_t, ncclDataType_t, int)
QUEUES(ncclBcast, BROADCAST, void *, size_t, ncclDataType_t, int)
QUEUES(ncclSend, KINDS, const void *, size_t, ncclDataType_t, int)
QUEUES(ncclRecv, KINDS, void *, size_t, ncclDataType_t, int)
