//! NCCL's public functions. A call returns once its work is queued, so it shows when a rank arrives, and never when the
//! collective ends.

use gputrace_ebpf::plan::{
    family,
    slot::{HANDLE, WIDTH},
};

use super::{
    Kind::{Nccl, Plain},
    Layer, NcclOp,
    arguments::*,
    library::{Errors, Library},
    slots::{DATATYPE, REDUCTION, ROOT},
    table::Table,
};

pub(super) const NCCL: Library = Library {
    layer: Layer::Nccl,
    files: &["libnccl.", "libnccl-"],
    in_packages: &["libnccl.so"],
    prefixes: &[b"nccl"],
    family: family::NCCL,
    errors: Errors { prefix: "nccl", names: ERRORS, expected: &[] },
    functions: declare,
    ..Library::DEFAULT
};

/// What any call on a communicator that does not block may return. The call has been accepted.
pub(super) const IN_PROGRESS: i32 = 7;
const ERRORS: &str = "1:UnhandledCudaError 2:SystemError 3:InternalError 4:InvalidArgument 5:InvalidUsage 6:RemoteError \
                      7:InProgress";

/// Returns the name and the size of an `ncclDataType_t`.
pub(crate) fn datatype(code: u32) -> Option<(&'static str, u64)> {
    const TYPES: [(&str, u64); 12] = [
        ("int8", 1),
        ("uint8", 1),
        ("int32", 4),
        ("uint32", 4),
        ("int64", 8),
        ("uint64", 8),
        ("float16", 2),
        ("float32", 4),
        ("float64", 8),
        ("bfloat16", 2),
        ("float8e4m3", 1),
        ("float8e5m2", 1),
    ];
    TYPES.get(code as usize).copied()
}

/// Names an `ncclRedOp_t`. One that the program has made has a number that differs from rank to rank.
pub(crate) fn reduction_name(code: u32) -> &'static str {
    ["sum", "prod", "max", "min", "avg"].get(code as usize).unwrap_or(&"custom")
}

fn declare(table: &mut Table) {
    use NcclOp::*;
    // The count is at word `at`, and the type follows it. Then come the others, and then the communicator.
    let data = |at: u8, others: &[u8]| {
        let others = others.iter().zip(at + 2..).map(|(slot, word)| int(*slot, word));
        let communicator = long(HANDLE, at + 2 + others.clone().count() as u8);
        [long(WIDTH, at), int(DATATYPE, at + 1), communicator].into_iter().chain(others).collect::<Vec<_>>()
    };
    table.row("ncclAllReduce ncclReduceScatter", Nccl(Collective), &data(2, &[REDUCTION]));
    table.row("ncclAllGather", Nccl(Collective), &data(2, &[]));
    table.row("ncclBroadcast", Nccl(Collective), &data(2, &[ROOT]));
    table.row("ncclBcast", Nccl(Collective), &data(1, &[ROOT]));
    table.row("ncclReduce", Nccl(Collective), &data(2, &[REDUCTION, ROOT]));
    table.row("ncclAlltoAll", Nccl(Exchange), &data(2, &[]));
    table.row("ncclGather ncclScatter", Nccl(Exchange), &data(2, &[ROOT]));
    table.row("ncclSend ncclRecv", Nccl(Exchange), &data(1, &[ROOT]));

    table.row("ncclGroupStart", Nccl(GroupStart), &[]);
    table.row("ncclGroupEnd", Nccl(GroupEnd), &[]);
    table.row("ncclCommInitRank ncclCommInitRankConfig ncclCommInitRankScalable", Nccl(Create), &[out(HANDLE, 0)]);
    table.row("ncclCommSplit", Nccl(Create), &[out(HANDLE, 3)]);
    table.row("ncclCommDestroy ncclCommAbort", Nccl(Destroy), &[long(HANDLE, 0)]);
    table.row("ncclCommInitAll ncclCommFinalize", Plain, &[]);
}
