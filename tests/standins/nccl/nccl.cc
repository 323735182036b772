// A stand-in for NCCL that communicates nothing. It lists its communicators and counts their collectives, under the
// names that NCCL uses and at offsets of its own. VERSION is the release that it claims to be.

#include <poll.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

#define EXPORT extern "C" __attribute__((visibility("default")))

static const uint64_t MAGIC = 0x0280028002800280;
enum Kind { BROADCAST = 0, ALL_REDUCE = 4, KINDS = 5 };

struct ncclComm {
    uint64_t startMagic;
    char channels[20000];
    uint64_t commHash;
    int rank, nRanks;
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
    *comm = {MAGIC, {}, hash, rank, size, {}, {}, MAGIC};
    ncclComms[nNcclComms - 1] = comm;
    qsort(ncclComms, nNcclComms, sizeof *ncclComms, ncclCommsCompare);
    return comm;
}

EXPORT void standinLaunch(ncclComm *comm, bool is_broadcast) {
    ncclKernelPlan plan = {comm, is_broadcast ? BROADCAST : ALL_REDUCE};
    ncclProfilerStartTaskEvents(&plan);
}
