//! Reads what a call does to one node of a graph.

use gputrace_ebpf::plan::slot;

use super::{
    actions::Slots,
    event::{Copy, KernelId, NodeCall, NodeWork, Shape},
};
use crate::probes::api::{GraphOp, NodeParams, slots};

impl Slots<'_> {
    /// Decodes a call on a node. `identify` gives the kernel behind a handle, or `None` if kernels are not traced.
    pub(super) fn node(
        self,
        op: GraphOp,
        params: NodeParams,
        identify: impl FnOnce(u64) -> Option<KernelId>,
    ) -> NodeCall {
        let kernel = |shape| {
            let handle = self.get(slot::HANDLE).filter(|handle| *handle != 0).or(self.get(slot::NODE_KERNEL))?;
            Some(identify(handle).map_or(NodeWork::Uncounted, |kernel| NodeWork::Kernel(kernel, shape)))
        };
        let work = match params {
            NodeParams::Kernel => kernel(self.shape()),
            NodeParams::Copy(route) => {
                self.get(slot::WIDTH).map(|_| NodeWork::Copy(Copy { synchronous: false, ..self.copy(route) }))
            }
            NodeParams::Memset => self.get(slot::WIDTH).map(|width| NodeWork::Memset(self.volume(Some(width)))),
            NodeParams::Child => self.get(slot::HANDLE).map(|graph| NodeWork::Child { graph, moved: false }),
            NodeParams::Enabled => self.get(slot::HANDLE).map(|enabled| NodeWork::Enabled(enabled != 0)),
            NodeParams::Destroyed => Some(NodeWork::Destroyed),
            NodeParams::Any => self.any_node(kernel),
        };
        let work = work.unwrap_or(NodeWork::Unread);
        NodeCall { op, owner: self.get(slot::STREAM), node: self.get(slots::NODE), work }
    }

    /// Decodes the union in a `CUgraphNodeParams`, which was read as if it held a memset.
    fn any_node(self, kernel: impl FnOnce(Option<Shape>) -> Option<NodeWork>) -> Option<NodeWork> {
        const KERNEL: u64 = 0;
        const MEMSET: u64 = 2;
        const CHILD: u64 = 4;
        const OWNERSHIP_MOVE: u32 = 1;
        let halves = |slot| self.get(slot).map(|word| [word as u32, (word >> 32) as u32]);
        match self.get(slots::NODE_TYPE)? {
            KERNEL => {
                let ([grid_x, grid_y], [block_y, block_z]) = (halves(slot::PITCH)?, halves(slot::WIDTH)?);
                let (grid_z, block_x) = (halves(slots::MEMSET_VALUE)?[0], halves(slot::DEPTH)?[0]);
                kernel(Some(Shape {
                    grid: [grid_x, grid_y, grid_z],
                    block: [block_x, block_y, block_z],
                    dynamic_shared_bytes: halves(slot::HEIGHT)?[0].into(),
                }))
            }
            MEMSET => Some(NodeWork::Memset(self.volume(self.get(slot::WIDTH)))),
            CHILD => Some(NodeWork::Child {
                graph: self.get(slot::HANDLE)?,
                moved: halves(slot::PITCH)?[0] == OWNERSHIP_MOVE,
            }),
            // These are host functions, empty nodes, events, semaphores, and waits for or writes of single values.
            3 | 5..=9 | 12 => Some(NodeWork::Uncounted),
            _ => None,
        }
    }
}
