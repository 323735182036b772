// nccl_job [--late] [--odd] [--no-communicator]
//
// Forks into three ranks. Each calls every function once, and then makes 60 steps, each with an all-reduce and a barrier
// on the host. Prints {steps, late_ns, bytes}, with the bytes of one rank's first call of each function.
//
//   --late             rank 1 prepares each step for longer, by late_ns
//   --odd              rank 2 gives the reduce another root, and the last step's all-reduce another type
//   --no-communicator  stay one process, and make only the first calls, on a null communicator
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../standins/nccl/calls.h"
#include "workload.h"

enum { RANKS = 3, STEPS = 60, LATE_US = 30000 };

extern "C" FRAME void prepare_batch(long microseconds) {
    sleep_us(microseconds);
    KEEP_FRAME();
}

static void call_each(ncclComm_t comm, int root) {
    ncclReduceScatter(nullptr, nullptr, 100, ncclBfloat16, ncclSum, comm, nullptr);
    ncclReduce(nullptr, nullptr, 200, ncclInt64, ncclMax, root, comm, nullptr);
    ncclAllGather(nullptr, nullptr, 300, ncclInt8, comm, nullptr);
    ncclBroadcast(nullptr, nullptr, 400, ncclFloat32, 1, comm, nullptr);
    ncclBcast(nullptr, 500, ncclFloat32, 2, comm, nullptr);
    ncclGroupStart();
    ncclSend(nullptr, 600, ncclInt8, 1, comm, nullptr);
    ncclRecv(nullptr, 700, ncclInt8, 2, comm, nullptr);
    ncclGroupEnd();
}

static void finish() {
    printf("{\"steps\":%d,\"late_ns\":%d,\"bytes\":{\"ncclReduceScatter\":200,\"ncclReduce\":1600,\"ncclAllGather\":300,"
           "\"ncclBroadcast\":1600,\"ncclBcast\":2000,\"ncclSend\":600,\"ncclRecv\":700}}\n",
           STEPS, LATE_US * 1000);
    workload_done();
}

int main(int argc, char **argv) {
    if (has_flag(argc, argv, "--no-communicator")) {
        workload_ready();
        call_each(nullptr, 0);
        finish();
        return 0;
    }
    auto barrier = (pthread_barrier_t *)mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    CHECK(pthread_barrier_init(barrier, &shared, RANKS + 1));
    for (int rank = 0; rank < RANKS; rank++) {
        if (fork() != 0)
            continue;
        bool is_odd = rank == 2 && has_flag(argc, argv, "--odd"), is_late = rank == 1 && has_flag(argc, argv, "--late");
        ncclComm_t comm;
        sleep_until_probed();
        CHECK(ncclCommInitRank(&comm, RANKS, ncclUniqueId{}, rank));
        pthread_barrier_wait(barrier);
        pthread_barrier_wait(barrier);
        call_each(comm, is_odd);
        for (int step = 1; step <= STEPS; step++) {
            prepare_batch(20000 + is_late * LATE_US);
            ncclDataType_t type = is_odd && step == STEPS ? ncclBfloat16 : ncclFloat32;
            CHECK(ncclAllReduce(nullptr, nullptr, 1024, type, ncclSum, comm, nullptr));
            pthread_barrier_wait(barrier);
        }
        _exit(ncclCommDestroy(comm));
    }
    pthread_barrier_wait(barrier);
    workload_ready();
    for (int step = 0; step <= STEPS; step++)
        pthread_barrier_wait(barrier);
    for (int status; wait(&status) > 0;)
        CHECK(status);
    finish();
}
