//! What a capture keeps of kernels: their launches, their code, and the CUDA graphs that replay them.

pub mod occupancy;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    collect::event::{KernelId, Shape},
    model::{plain, saved},
    symbols::{Code, StackId},
    target::ProcessId,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KernelFacts {
    /// Where it was first launched, if it had no name then.
    pub stack: Option<StackId>,
    /// The kernel's device code, or `None` until its cubins have been looked for.
    pub code: Option<Code>,
}

saved! { KernelFacts { stack, code } }

/// One process's use of graphs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GraphWork {
    /// Stream captures that were seen to begin.
    pub captures: u64,
    /// Captures that were only seen to end. What they recorded has been counted as if it ran.
    pub unseen_captures: u64,
    /// What was captured, or added as a node. It did not run then.
    pub recorded: Nodes,
    /// The replays of each executable graph. Graphs are numbered from 1 as they are seen, and 0 stands for those past
    /// the limit.
    pub replays: BTreeMap<u32, Replays>,
}

saved! { GraphWork: Merge { captures, unseen_captures, recorded, replays } }

pub type Nodes = NodeCounts<u64>;

/// The work in a graph. `K` is the type of the count of kernels, which a report may not know.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeCounts<K> {
    pub kernels: K,
    pub copies: u64,
    pub copy_bytes: u64,
    pub memsets: u64,
    pub memset_bytes: u64,
    pub allocs: u64,
    pub frees: u64,
}

saved! { Nodes: Merge { kernels, copies, copy_bytes, memsets, memset_bytes, allocs, frees } }

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Replays {
    /// Launches not known to have failed.
    pub count: u64,
    pub failed: u64,
    /// What they are known to have run, all together.
    pub ran: Nodes,
    /// The launches that may have run more than that, by cause.
    pub unknown: BTreeMap<Gap, u64>,
}

saved! { Replays: Merge { count, failed, ran, unknown } weight = 10; }

plain!(Gap);

/// Why a graph's contents are not all known. Of several causes, the last in this order is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gap {
    /// A node that cannot be told from the others got new parameters. All are counted as they were recorded.
    Patched,
    LostEvents,
    UnreadNodes,
    TooLarge,
    NotSeen,
    /// What was recorded may no longer be what runs, so only its allocations and frees are counted.
    Changed,
}

impl Gap {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Patched => "nodes whose handles gputrace has not seen, such as captured ones, got new parameters",
            Self::LostEvents => "calls that may have built it were lost, or fell between windows",
            Self::UnreadNodes => "it has nodes whose work gputrace does not read",
            Self::TooLarge => "it has more nodes than gputrace keeps",
            Self::NotSeen => "it was not seen being built",
            Self::Changed => "nodes may have been changed after they were recorded",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LaunchKey {
    pub process: ProcessId,
    /// Several ids can have one name.
    pub kernel: KernelId,
    /// `None` if it could not be read, or the run has more shapes than are kept apart.
    pub shape: Option<Shape>,
    /// `None` in the same cases. For the kernels of a graph, it is the stream on which the graph was launched.
    #[serde(default)]
    pub stream: Option<u64>,
}

saved! { LaunchKey { process, kernel, shape, stream } }

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launches {
    /// Launches not known to have failed.
    pub count: u64,
    pub failed: u64,
    /// The part of `count` that replays of graphs made.
    #[serde(default)]
    pub replayed: u64,
}

saved! { Launches: Merge { count, failed, replayed } weight = 4; }
