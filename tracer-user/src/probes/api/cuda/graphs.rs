//! CUDA's functions for stream capture and graphs.

use gputrace_ebpf::plan::slot::*;

use crate::probes::api::{
    GraphOp,
    Kind::{self, Graph, Node},
    NodeParams, Route,
    arguments::*,
    layouts,
    slots::NODE,
    table::{Table, Trait::AddsNode, pointed_to},
};

#[rustfmt::skip]
pub(super) fn declare(table: &mut Table) {
    use GraphOp::*;

    let (handle, new, source) = (long(HANDLE, 0), out(HANDLE, 0), long(SOURCE_GRAPH, 1));
    table.row("cudaStreamBeginCapture cuStreamBeginCapture cuStreamBeginCapture_v2", Graph(BeginCapture), &[stream(0)]);
    table.row("cudaStreamBeginCaptureToGraph cuStreamBeginCaptureToGraph", Graph(BeginCapture), &[stream(0), long(HANDLE, 1)]);
    table.row("cudaStreamBeginRecaptureToGraph cuStreamBeginRecaptureToGraph", Graph(Recapture), &[stream(0), long(HANDLE, 2)]);
    table.row("cudaStreamEndCapture cuStreamEndCapture", Graph(EndCapture), &[stream(0), out(HANDLE, 1)]);
    table.row("cudaEventRecord cuEventRecord", Graph(RecordEvent), &[handle, stream(1)]);
    table.row("cudaEventRecordWithFlags cuEventRecordWithFlags", Graph(RecordEvent), &[handle, stream(1), int(EVENT_FLAGS, 2)]);
    table.row("cudaStreamWaitEvent cuStreamWaitEvent", Graph(WaitEvent), &[stream(0), long(HANDLE, 1), int(EVENT_FLAGS, 2)]);

    table.row("cudaGraphCreate cuGraphCreate", Graph(Create), &[new]);
    table.row("cudaGraphClone cuGraphClone", Graph(Create), &[new, source]);
    table.row("cudaGraphDestroy cuGraphDestroy", Graph(Destroy), &[handle]);

    let graph = long(STREAM, 1);
    let block = [out_member(HANDLE, 4, layouts::ADDRESS_OF_NODE), member(WIDTH, 4, layouts::BYTES_OF_NODE), graph];
    table.row("cudaGraphAddMemAllocNode cuGraphAddMemAllocNode", Kind::AllocPooled, &block).with(AddsNode);
    table.row("cudaGraphAddMemFreeNode cuGraphAddMemFreeNode", Kind::Free, &[long(HANDLE, 4), graph]).with(AddsNode);
    // CUDA 12 and 13 put its parameters in different arguments.
    table.row("cudaGraphAddNode", Graph(AddUnread), &[long(HANDLE, 1)]);
    nodes(table);

    table.row(
        "cudaGraphInstantiate cudaGraphInstantiateWithFlags cudaGraphInstantiateWithParams
         cuGraphInstantiate cuGraphInstantiate_v2 cuGraphInstantiateWithFlags cuGraphInstantiateWithParams",
        Graph(Instantiate), &[new, source],
    );
    table.row("cudaGraphExecUpdate cuGraphExecUpdate cuGraphExecUpdate_v2", Graph(Update), &[handle, source]);
    table.row("cudaGraphExecDestroy cuGraphExecDestroy", Graph(DestroyExecutable), &[handle]);
    table.row("cudaGraphLaunch cuGraphLaunch", Graph(Launch), &[handle, stream(1)]);
}

/// The functions that add a node, set it in its graph, and set it in an executable graph.
#[rustfmt::skip]
fn nodes(table: &mut Table) {
    use NodeParams::*;

    let (adds, sets) = ([out(NODE, 0), long(STREAM, 1)], [long(NODE, 0)]);
    let sets_executable = [long(NODE, 1), long(STREAM, 0)];
    // `arguments` is given the word at which the node's parameters begin.
    let mut family = |symbols: [&'static str; 3], params, arguments: &dyn Fn(u8) -> Vec<Argument>| {
        let forms = [(GraphOp::AddNode, &adds[..], 4), (GraphOp::ChangeNode, &sets, 1), (GraphOp::ChangeExecutable, &sets_executable, 2)];
        for (symbols, (op, handles, word)) in symbols.into_iter().zip(forms) {
            table.row(symbols, Node(op, params), &[&arguments(word), handles].concat());
        }
    };
    let of = |layout| move |word| pointed_to(word, layout, &[]);
    family(["cudaGraphAddKernelNode", "cudaGraphKernelNodeSetParams", "cudaGraphExecKernelNodeSetParams"], Kernel, &of(layouts::RUNTIME_KERNEL_NODE));
    family(["cuGraphAddKernelNode", "cuGraphKernelNodeSetParams", "cuGraphExecKernelNodeSetParams"], Kernel, &of(layouts::KERNEL_NODE));
    family(
        ["cuGraphAddKernelNode_v2", "cuGraphKernelNodeSetParams_v2", "cuGraphExecKernelNodeSetParams_v2"], Kernel,
        &|word| pointed_to(word, layouts::KERNEL_NODE, &[member(NODE_KERNEL, word, layouts::KERNEL_OF_NODE)]),
    );

    let copy = Copy(Route::CopyKind);
    family(["cudaGraphAddMemcpyNode", "cudaGraphMemcpyNodeSetParams", "cudaGraphExecMemcpyNodeSetParams"], copy, &of(layouts::RUNTIME_COPY_3D));
    family(["cuGraphAddMemcpyNode", "cuGraphMemcpyNodeSetParams", "cuGraphExecMemcpyNodeSetParams"], Copy(Route::MemoryTypes), &of(layouts::COPY_3D));
    family(
        ["cudaGraphAddMemcpyNode1D", "cudaGraphMemcpyNodeSetParams1D", "cudaGraphExecMemcpyNodeSetParams1D"], copy,
        &|word| vec![long(DST, word), long(SRC, word + 1), long(WIDTH, word + 2), int(KIND, word + 3)],
    );
    family(
        ["cudaGraphAddMemcpyNodeToSymbol", "cudaGraphMemcpyNodeSetParamsToSymbol", "cudaGraphExecMemcpyNodeSetParamsToSymbol"], copy,
        &|word| vec![long(SRC, word + 1), long(WIDTH, word + 2), int(KIND, word + 4)],
    );
    family(
        ["cudaGraphAddMemcpyNodeFromSymbol", "cudaGraphMemcpyNodeSetParamsFromSymbol", "cudaGraphExecMemcpyNodeSetParamsFromSymbol"], copy,
        &|word| vec![long(DST, word), long(WIDTH, word + 2), int(KIND, word + 4)],
    );
    family(
        [
            "cudaGraphAddMemsetNode cuGraphAddMemsetNode",
            "cudaGraphMemsetNodeSetParams cuGraphMemsetNodeSetParams",
            "cudaGraphExecMemsetNodeSetParams cuGraphExecMemsetNodeSetParams",
        ],
        Memset, &of(layouts::MEMSET_NODE),
    );

    let any = |word| pointed_to(word, layouts::ANY_NODE, &[]);
    let any_of_driver = |word| [any(word), vec![member(NODE_KERNEL, word, layouts::KERNEL_OF_ANY_NODE)]].concat();
    family(["cuGraphAddNode", "cuGraphNodeSetParams cuGraphNodeSetParams_v2", "cuGraphExecNodeSetParams"], Any, &any_of_driver);
    family(["", "cudaGraphNodeSetParams", "cudaGraphExecNodeSetParams"], Any, &any);
    // These have one more argument, for the data of the edges.
    family(["cuGraphAddNode_v2 cuGraphAddNode_v3", "", ""], Any, &|word| any_of_driver(word + 1));
    family(["cudaGraphAddNode_v2", "", ""], Any, &|word| any(word + 1));

    let value = |word| vec![long(HANDLE, word)];
    family(["", "", "cudaGraphExecChildGraphNodeSetParams cuGraphExecChildGraphNodeSetParams"], Child, &value);
    family(["", "", "cudaGraphNodeSetEnabled cuGraphNodeSetEnabled"], Enabled, &|word| vec![int(HANDLE, word)]);
    family(["", "cudaGraphDestroyNode cuGraphDestroyNode", ""], Destroyed, &|_| Vec::new());
    table.row("cudaGraphAddChildGraphNode cuGraphAddChildGraphNode", Node(GraphOp::AddChild, Child), &[&value(4)[..], &adds].concat());
}
