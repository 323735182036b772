//! NVTX, with which a program names ranges of its run. Its functions are probed in any file that has them as symbols.

use gputrace_ebpf::{
    plan::{family, slot::HANDLE},
    regions::slot::{DOMAIN, MESSAGE_TYPE, TEXT, WIDE_TEXT},
};

use super::{Kind::Region, RegionOp, arguments::*, layouts::Member, library::Library, table::Table};

pub(super) const NVTX: Library = Library {
    files: &["libnvToolsExt", "libnvtx3interop"],
    in_packages: &["libtorch_python.so", "libnvToolsExt", "libnvtx3interop"],
    prefixes: &[NVTX_PREFIX],
    family: family::NVTX,
    functions: declare,
    ..Library::DEFAULT
};

pub const NVTX_PREFIX: &[u8] = b"nvtx";
/// The row that stands for every `--region` function.
pub const REGION_FUNCTION: &str = "__region_function";

/// The message of an `nvtxEventAttributes_t`. That is not in CUDA's headers, so a workload checks these offsets.
fn attributes(word: u8, rest: &[Argument]) -> Vec<Argument> {
    let field = |slot, name, offset, size| Argument {
        member: None,
        ..member(slot, word, Member { types: "nvtxEventAttributes_t", name, offset, size })
    };
    [&[field(MESSAGE_TYPE, "messageType", 32, 4), field(TEXT, "message", 40, 8)], rest].concat()
}

fn declare(table: &mut Table) {
    use RegionOp::*;
    let (text, wide, domain, handle) = (long(TEXT, 0), long(WIDE_TEXT, 0), long(DOMAIN, 0), result(HANDLE));
    table.row("nvtxRangePushA", Region(Push), &[text]);
    table.row("nvtxRangePushW", Region(Push), &[wide]);
    table.row("nvtxRangePushEx", Region(Push), &attributes(0, &[]));
    table.row("nvtxDomainRangePushEx", Region(Push), &attributes(1, &[domain]));
    table.row("nvtxRangePop", Region(Pop), &[]);
    table.row("nvtxDomainRangePop", Region(Pop), &[domain]);

    table.row("nvtxRangeStartA", Region(Start), &[text, handle]);
    table.row("nvtxRangeStartW", Region(Start), &[wide, handle]);
    table.row("nvtxRangeStartEx", Region(Start), &attributes(0, &[handle]));
    table.row("nvtxDomainRangeStartEx", Region(Start), &attributes(1, &[domain, handle]));
    table.row("nvtxRangeEnd", Region(End), &[long(HANDLE, 0)]);
    table.row("nvtxDomainRangeEnd", Region(End), &[domain, long(HANDLE, 1)]);

    table.row("nvtxMarkA", Region(Mark), &[text]);
    table.row("nvtxMarkW", Region(Mark), &[wide]);
    table.row("nvtxMarkEx", Region(Mark), &attributes(0, &[]));
    table.row("nvtxDomainMarkEx", Region(Mark), &attributes(1, &[domain]));

    table.row("nvtxDomainCreateA", Region(CreateDomain), &[text, handle]);
    table.row("nvtxDomainCreateW", Region(CreateDomain), &[wide, handle]);
    table.row("nvtxDomainRegisterStringA", Region(RegisterString), &[long(TEXT, 1), handle]);
    table.row("nvtxDomainRegisterStringW", Region(RegisterString), &[long(WIDE_TEXT, 1), handle]);

    table.row(REGION_FUNCTION, Region(Function), &[]);
}
