//! Keeps the work that a CUDA graph records out of the totals, and counts that work at each launch of the graph.

use std::sync::Arc;

use crate::{
    collect::event::{Action, Alloc, Call, GraphCall, Home, KernelId, NodeCall, NodeWork, Outcome, Queue},
    model::{Fold, Gap, GraphWork, KernelFacts, Merge, Nodes},
    probes::api::GraphOp,
    topics::{
        calls::fold::failure,
        kernels::fold::graphs::{Replay, Step, Work},
    },
};

impl Fold {
    pub(super) fn learn_of_kernel(&mut self, kernel: KernelId, learn: impl FnOnce(&mut KernelFacts)) {
        let facts = self.launches.facts.entry(kernel).or_default();
        learn(facts);
        self.tables.kernel_facts.insert(kernel, facts.clone());
    }

    /// Returns whether the call only recorded its work, and so has been dealt with.
    #[inline]
    pub(super) fn graph_call(&mut self, call: &Call) -> bool {
        match call.action {
            _ if call.nested => {}
            Action::Graph(graph) => self.build_or_launch(call, graph),
            Action::Node(node) => self.edit_node(call, node),
            _ => return call.queue != Queue::None && failure(call).is_none() && self.record(call),
        }
        false
    }

    fn record(&mut self, call: &Call) -> bool {
        let Some(state) = self.processes.get_mut(&call.process) else { return false };
        if !state.graphs.records(call) {
            return false;
        }
        let none = Nodes::default();
        let (nodes, bytes) = match call.action {
            Action::Launch { .. } => (Nodes { kernels: 1, ..none }, None),
            Action::Alloc(alloc) => (Nodes { allocs: 1, ..none }, alloc.bytes),
            Action::Free(_) => (Nodes { frees: 1, ..none }, None),
            Action::Fill { bytes } => (Nodes { memsets: 1, memset_bytes: bytes.unwrap_or(0), ..none }, bytes),
            Action::Copy { copies, .. } => {
                let bytes = copies.iter().try_fold(0u64, |sum, copy| sum.checked_add(state.bytes(copy)?));
                (Nodes { copies: copies.len() as u64, copy_bytes: bytes.unwrap_or(0), ..none }, bytes)
            }
            _ => (none, None),
        };
        state.graphs.record(call, &nodes);
        self.interval.graphs.entry(call.process).or_default().recorded.absorb(&nodes);
        let size = call.row.has_size().then(|| bytes.into());
        self.calls.count(call, size, self.origin_ns);
        true
    }

    fn edit_node(&mut self, call: &Call, node: &NodeCall) {
        let Some(state) = self.processes.get_mut(&call.process).filter(|_| failure(call).is_none()) else { return };
        let copy_bytes = if let NodeWork::Copy(copy) = &node.work { state.bytes(copy) } else { None };
        let mut work = GraphWork::default();
        state.graphs.edit(call, node, copy_bytes.unwrap_or(0), &mut work);
        self.count_graph_work(call, &work);
    }

    fn build_or_launch(&mut self, call: &Call, graph: GraphCall) {
        let Some(state) = self.processes.get_mut(&call.process) else { return };
        if graph.op == GraphOp::Launch {
            let replay = state.graphs.launch(call, graph.handle, failure(call).is_none());
            return replay.into_iter().for_each(|replay| self.replay(call, replay));
        }
        let mut work = GraphWork::default();
        state.graphs.apply(call, graph, &mut work);
        self.count_graph_work(call, &work);
    }

    fn count_graph_work(&mut self, call: &Call, work: &GraphWork) {
        if *work != GraphWork::default() {
            self.interval.graphs.entry(call.process).or_default().absorb(work);
        }
    }

    fn replay(&mut self, call: &Call, Replay { number, contents, gap }: Replay) {
        let replays = self.interval.graphs.entry(call.process).or_default().replays.entry(number).or_default();
        if failure(call).is_some() {
            return replays.failed += 1;
        }
        replays.count += 1;
        replays.ran.absorb(&contents.nodes);
        gap.into_iter().for_each(|gap| *replays.unknown.entry(gap).or_default() += 1);
        contents.steps.iter().for_each(|step| self.replay_step(call, step));
        // The call that recorded a block's free may be among those that were lost.
        if let (Some(Gap::LostEvents), Some(state)) = (gap, self.processes.get_mut(&call.process)) {
            for step in &contents.steps {
                if let Work::Alloc(Alloc { block: Some(block), .. }) = step.work {
                    state.ledger.mark_uncertain(block, &mut self.sites);
                }
            }
        }
        if !contents.kernels.is_empty() {
            let key = (call.process, call.queue.stream(), Arc::as_ptr(&contents).addr());
            self.launches.replays.entry(key).or_insert((contents, 0)).1 += 1;
            self.launches.sweep(&mut self.interval.quality);
        }
    }

    /// Does what the recorded call would have done, had it been made as the graph was launched.
    fn replay_step(&mut self, launch: &Call, step: &Step) {
        let outcome = match launch.outcome {
            Outcome::Returned { .. } => Outcome::Returned { end_ns: launch.start_ns, status: 0 },
            other => other,
        };
        let call = |action| Call { row: step.row, stack: step.stack, outcome, action, ..*launch };
        let Some(state) = self.processes.get_mut(&launch.process) else { return };
        let (sites, quality) = (&mut self.sites, &mut self.interval.quality);
        match &step.work {
            Work::Alloc(alloc) => {
                // With its block still live, a graph launches only if it was instantiated to free that first.
                if let Some(block) = alloc.block.filter(|block| state.ledger.blocks.0.contains_key(block)) {
                    state.apply(&call(Action::Free(block)), 0, sites, quality);
                }
                // Graphs have memory of their own, apart from the pool that was named.
                let ((space, device), _) = state.destination(launch, alloc);
                let alloc = Alloc { space, home: Home::Device(device), ..*alloc };
                state.apply(&call(Action::Alloc(alloc)), 0, sites, quality);
            }
            Work::Free(block) => _ = state.apply(&call(Action::Free(*block)), 0, sites, quality),
            Work::Copy(copy) => {
                let copies = std::slice::from_ref(copy);
                // No host time is its own.
                let call = Call { outcome: Outcome::Unobserved, ..call(Action::Copy { copies, whole: true }) };
                self.replayed_copies.count(&call, copies, 0, state, sites);
            }
        }
    }
}
