// The public functions of the stand-in for NCCL. After NCCL's own header, it compiles only if the two agree.
#pragma once

#include <stddef.h>

#ifndef NCCL_H_
typedef struct ncclComm *ncclComm_t;
typedef struct CUstream_st *cudaStream_t;
struct ncclUniqueId {
    char internal[128];
};
enum ncclResult_t { ncclSuccess };
enum ncclRedOp_t { ncclSum, ncclProd, ncclMax };
enum ncclDataType_t { ncclInt8, ncclInt64 = 4, ncclFloat32 = 7, ncclBfloat16 = 9 };
#endif

static_assert(ncclMax == 2 && ncclInt64 == 4 && ncclFloat32 == 7 && ncclBfloat16 == 9);

#pragma GCC visibility push(default)
extern "C" {
ncclResult_t ncclCommInitRank(ncclComm_t *, int size, ncclUniqueId, int rank);
ncclResult_t ncclCommDestroy(ncclComm_t);
ncclResult_t ncclGroupStart();
ncclResult_t ncclGroupEnd();
ncclResult_t ncclAllReduce(const void *, void *, size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t, cudaStream_t);
ncclResult_t ncclReduceScatter(const void *, void *, size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t, cudaStream_t);
ncclResult_t ncclReduce(const void *, void *, size_t, ncclDataType_t, ncclRedOp_t, int, ncclComm_t, cudaStream_t);
ncclResult_t ncclAllGather(const void *, void *, size_t, ncclDataType_t, ncclComm_t, cudaStream_t);
ncclResult_t ncclBroadcast(const void *, void *, size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t);
ncclResult_t ncclBcast(void *, size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t);
ncclResult_t ncclSend(const void *, size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t);
ncclResult_t ncclRecv(void *, size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t);
}
#pragma GCC visibility pop
