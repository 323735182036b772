//! The work of a graph, added up without regard to which node does it.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{
    collect::event::{Action, Alloc, BlockId, Call, Copy, KernelId, Shape},
    model::{Gap, Merge, Nodes},
    probes::api::Row,
    symbols::StackId,
};

/// The most steps, and pairs of kernel and shape, that are kept of one graph.
pub(super) const MAX_NODES: usize = 100_000;

#[derive(Clone, Default)]
pub struct Contents {
    pub kernels: FxHashMap<(KernelId, Option<Shape>), u64>,
    /// The allocations, frees and copies, in the order in which they were recorded.
    pub steps: Vec<Step>,
    pub nodes: Nodes,
    pub(super) gap: Option<Gap>,
    /// When the first call that built it was made.
    pub(super) began_ns: u64,
}

#[derive(Clone, Copy)]
pub struct Step {
    pub row: &'static Row,
    pub stack: Option<StackId>,
    pub work: Work,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    Alloc(Alloc),
    Free(BlockId),
    Copy(Copy),
}

/// The work of one node whose handle is known.
#[derive(Clone)]
pub(super) enum Part {
    Kernel(KernelId, Option<Shape>),
    /// A copy, and its bytes.
    Copy(Box<Step>, u64),
    Memset(u64),
    /// Work whose nodes cannot be told apart: that of a capture, or of a graph that was cloned.
    Group(Arc<Contents>),
}

impl Part {
    pub(super) fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Kernel(kernel, shape), Self::Kernel(other, other_shape)) => (kernel, shape) == (other, other_shape),
            (Self::Copy(step, _), Self::Copy(other, _)) => step.work == other.work,
            (Self::Memset(bytes), Self::Memset(other)) => bytes == other,
            (Self::Group(contents), Self::Group(other)) => Arc::ptr_eq(contents, other),
            _ => false,
        }
    }

    pub(super) fn nodes(&self) -> Nodes {
        match *self {
            Self::Kernel(..) => Nodes { kernels: 1, ..Nodes::default() },
            Self::Copy(_, copy_bytes) => Nodes { copies: 1, copy_bytes, ..Nodes::default() },
            Self::Memset(memset_bytes) => Nodes { memsets: 1, memset_bytes, ..Nodes::default() },
            Self::Group(ref contents) => contents.nodes,
        }
    }
}

impl Contents {
    pub(super) fn new(began_ns: u64, gap: Option<Gap>) -> Self {
        Self { began_ns, gap, ..Self::default() }
    }

    pub(super) fn mark_uncertain(&mut self, gap: Gap) {
        self.gap = self.gap.max(Some(gap));
    }

    fn is_full(&mut self, more: usize) -> bool {
        let is_full = self.steps.len() + self.kernels.len() + more > MAX_NODES;
        self.gap = self.gap.max(is_full.then_some(Gap::TooLarge));
        is_full
    }

    pub(super) fn add(&mut self, call: &Call, nodes: &Nodes) {
        if self.is_full(1) {
            return;
        }
        self.nodes.absorb(nodes);
        let step = |work| Step { row: call.row, stack: call.stack, work };
        match call.action {
            Action::Launch { kernel, shape } => *self.kernels.entry((kernel, shape)).or_default() += 1,
            Action::Alloc(alloc) => self.steps.push(step(Work::Alloc(alloc))),
            Action::Free(block) => self.steps.push(step(Work::Free(block))),
            Action::Copy { copies, .. } => self.steps.extend(copies.iter().map(|copy| step(Work::Copy(*copy)))),
            _ => {}
        }
    }

    pub(super) fn add_part(&mut self, part: &Part) {
        match part {
            Part::Group(contents) => return self.append(contents),
            _ if self.is_full(1) => return,
            Part::Kernel(kernel, shape) => *self.kernels.entry((*kernel, *shape)).or_default() += 1,
            Part::Copy(step, _) => self.steps.push(**step),
            Part::Memset(_) => {}
        }
        self.nodes.absorb(&part.nodes());
    }

    pub(super) fn append(&mut self, other: &Self) {
        (self.gap, self.began_ns) = (self.gap.max(other.gap), self.began_ns.min(other.began_ns));
        if !self.is_full(other.steps.len() + other.kernels.len()) {
            other.kernels.iter().for_each(|(key, count)| self.kernels.entry(*key).or_default().absorb(count));
            self.steps.extend(&other.steps);
            self.nodes.absorb(&other.nodes);
        }
    }

    /// Returns whether it has a kernel, a copy or a memset. CUDA lets nothing change a memory node.
    pub(super) fn can_change(&self) -> bool {
        [self.nodes.kernels, self.nodes.copies, self.nodes.memsets] != [0; 3]
    }

    /// Notes that some node may have changed, and the call does not say which. After `Gap::Patched` the number of nodes
    /// is the same, so the counts stand. After `Gap::Changed` a node may be gone, so only memory nodes are certain.
    pub(super) fn change(self: &mut Arc<Self>, gap: Gap) {
        if !self.can_change() || (gap == Gap::Patched && self.gap.is_some()) {
            return;
        }
        let contents = Arc::make_mut(self);
        contents.mark_uncertain(gap);
        if gap == Gap::Changed {
            contents.kernels.clear();
            contents.steps.retain(|step| !matches!(step.work, Work::Copy(_)));
            contents.nodes = Nodes { allocs: contents.nodes.allocs, frees: contents.nodes.frees, ..Nodes::default() };
        }
    }
}
