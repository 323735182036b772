//! The rows of stream capture and graphs.

use gputrace_ebpf::plan::slot::*;

use super::{
    Kind::{self, Graph},
    arguments::*,
    layouts,
    table::{Declare, pointed_to},
};

/// What a function does to captures and graphs. Nodes whose work is read have the kind of that work instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GraphOp {
    BeginCapture,
    /// Captures over the nodes that a graph has.
    Recapture,
    EndCapture,
    RecordEvent,
    WaitEvent,
    Create,
    /// Adds the nodes of one graph to another.
    AddChild,
    /// Adds a node whose work is not read.
    AddUnread,
    /// Changes or removes a node. The call does not say of which graph.
    ChangeNode,
    Destroy,
    Instantiate,
    /// Replaces the work of an executable graph.
    Update,
    ChangeExecutable,
    DestroyExecutable,
    Launch,
}

#[rustfmt::skip]
pub fn declare(row: Declare) {
    use GraphOp::*;

    let (handle, new, source) = (long(HANDLE, 0), out(HANDLE, 0), long(SOURCE_GRAPH, 1));
    row("cudaStreamBeginCapture cuStreamBeginCapture cuStreamBeginCapture_v2", Graph(BeginCapture), &[stream(0)]);
    row("cudaStreamBeginCaptureToGraph cuStreamBeginCaptureToGraph", Graph(BeginCapture), &[stream(0), long(HANDLE, 1)]);
    row("cudaStreamBeginRecaptureToGraph cuStreamBeginRecaptureToGraph", Graph(Recapture), &[stream(0), long(HANDLE, 2)]);
    row("cudaStreamEndCapture cuStreamEndCapture", Graph(EndCapture), &[stream(0), out(HANDLE, 1)]);
    row("cudaEventRecord cuEventRecord", Graph(RecordEvent), &[handle, stream(1)]);
    row("cudaEventRecordWithFlags cuEventRecordWithFlags", Graph(RecordEvent), &[handle, stream(1), int(EVENT_FLAGS, 2)]);
    row("cudaStreamWaitEvent cuStreamWaitEvent", Graph(WaitEvent), &[stream(0), long(HANDLE, 1), int(EVENT_FLAGS, 2)]);

    row("cudaGraphCreate cuGraphCreate", Graph(Create), &[new]);
    row("cudaGraphClone cuGraphClone", Graph(Create), &[new, source]);
    row("cudaGraphDestroy cuGraphDestroy", Graph(Destroy), &[handle]);

    let graph = long(STREAM, 1);
    row("cudaGraphAddKernelNode", Kind::Launch, &pointed_to(4, layouts::RUNTIME_KERNEL_NODE, &[graph]));
    row("cuGraphAddKernelNode", Kind::Launch, &pointed_to(4, layouts::KERNEL_NODE, &[graph]));
    let kernel = member(NODE_KERNEL, 4, layouts::KERNEL_OF_NODE);
    row("cuGraphAddKernelNode_v2", Kind::Launch, &pointed_to(4, layouts::KERNEL_NODE, &[kernel, graph]));
    let block = [out_member(HANDLE, 4, layouts::ADDRESS_OF_NODE), member(WIDTH, 4, layouts::BYTES_OF_NODE), graph];
    row("cudaGraphAddMemAllocNode cuGraphAddMemAllocNode", Kind::AllocPooled, &block);
    row("cudaGraphAddMemFreeNode cuGraphAddMemFreeNode", Kind::Free, &[long(HANDLE, 4), graph]);
    row("cudaGraphAddChildGraphNode cuGraphAddChildGraphNode", Graph(AddChild), &[long(HANDLE, 1), long(SOURCE_GRAPH, 4)]);
    row(
        "cudaGraphAddMemcpyNode cudaGraphAddMemcpyNode1D cudaGraphAddMemcpyNodeToSymbol cudaGraphAddMemcpyNodeFromSymbol
         cudaGraphAddMemsetNode cudaGraphAddNode cudaGraphAddNode_v2
         cuGraphAddMemcpyNode cuGraphAddMemsetNode cuGraphAddNode cuGraphAddNode_v2 cuGraphAddNode_v3",
        Graph(AddUnread), &[long(HANDLE, 1)],
    );
    row(
        "cudaGraphKernelNodeSetParams cudaGraphMemcpyNodeSetParams cudaGraphMemcpyNodeSetParams1D
         cudaGraphMemcpyNodeSetParamsToSymbol cudaGraphMemcpyNodeSetParamsFromSymbol cudaGraphMemsetNodeSetParams
         cudaGraphNodeSetParams cudaGraphDestroyNode
         cuGraphKernelNodeSetParams cuGraphKernelNodeSetParams_v2 cuGraphMemcpyNodeSetParams cuGraphMemsetNodeSetParams
         cuGraphNodeSetParams cuGraphNodeSetParams_v2 cuGraphDestroyNode",
        Graph(ChangeNode), &[],
    );

    row(
        "cudaGraphInstantiate cudaGraphInstantiateWithFlags cudaGraphInstantiateWithParams
         cuGraphInstantiate cuGraphInstantiate_v2 cuGraphInstantiateWithFlags cuGraphInstantiateWithParams",
        Graph(Instantiate), &[new, source],
    );
    row("cudaGraphExecUpdate cuGraphExecUpdate cuGraphExecUpdate_v2", Graph(Update), &[handle, source]);
    row(
        "cudaGraphExecKernelNodeSetParams cudaGraphExecMemcpyNodeSetParams cudaGraphExecMemcpyNodeSetParams1D
         cudaGraphExecMemcpyNodeSetParamsToSymbol cudaGraphExecMemcpyNodeSetParamsFromSymbol
         cudaGraphExecMemsetNodeSetParams cudaGraphExecChildGraphNodeSetParams cudaGraphExecNodeSetParams
         cudaGraphNodeSetEnabled
         cuGraphExecKernelNodeSetParams cuGraphExecKernelNodeSetParams_v2 cuGraphExecMemcpyNodeSetParams
         cuGraphExecMemsetNodeSetParams cuGraphExecChildGraphNodeSetParams cuGraphExecNodeSetParams cuGraphNodeSetEnabled",
        Graph(ChangeExecutable), &[handle],
    );
    row("cudaGraphExecDestroy cuGraphExecDestroy", Graph(DestroyExecutable), &[handle]);
    row("cudaGraphLaunch cuGraphLaunch", Graph(Launch), &[handle, stream(1)]);
}
