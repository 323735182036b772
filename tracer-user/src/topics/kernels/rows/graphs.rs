//! Stream captures, and the replays of each graph.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;

use crate::{
    model::{Gap, Merge, NodeCounts, Nodes, Recording},
    report::{is_entry_only, pid},
    target::Pid,
    text::counted,
};

/// The stream captures of all processes together.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct StreamCaptures {
    pub count: u64,
    /// Captures that were only seen to end. What they recorded has been counted as if it ran.
    pub unseen: u64,
    /// What was captured, or added as a node. It did not run then.
    pub recorded: Recorded,
}

/// [`Nodes`], of which the kernels may be unknown.
pub type Recorded = NodeCounts<Option<u64>>;

impl StreamCaptures {
    pub(crate) fn new(recording: &Recording) -> Self {
        let (mut sum, mut nodes) = (Self::default(), Nodes::default());
        for work in recording.total.graphs.values() {
            sum.count.absorb(&work.captures);
            sum.unseen.absorb(&work.unseen_captures);
            nodes.absorb(&work.recorded);
        }
        let Nodes { kernels, copies, copy_bytes, memsets, memset_bytes, allocs, frees } = nodes;
        let kernels = (!recording.meta.run.no_launches).then_some(kernels);
        Self { recorded: Recorded { kernels, copies, copy_bytes, memsets, memset_bytes, allocs, frees }, ..sum }
    }

    pub(crate) fn is_empty(&self) -> bool {
        let kernels = self.recorded.kernels.map(|_| 0);
        *self == Self { recorded: Recorded { kernels, ..Recorded::default() }, ..Self::default() }
    }
}

/// One executable graph. Its work is that of all replays together: with `unknown_replays`, at least that much.
#[derive(Clone, Debug, Serialize)]
pub struct Graph {
    pub pid: Option<Pid>,
    /// Its number within its process, from 1. The graphs beyond the last number share a row, which has `None`.
    pub graph: Option<u32>,
    /// Launches not known to have failed.
    pub replays: u64,
    pub failed: Option<u64>,
    /// Replays whose contents are not all known.
    pub unknown_replays: u64,
    pub unknown_because: BTreeMap<Gap, u64>,
    pub kernels: Option<u64>,
    pub copies: Option<u64>,
    pub copy_bytes: Option<u64>,
    pub memsets: Option<u64>,
    pub memset_bytes: Option<u64>,
    pub allocs: Option<u64>,
    pub frees: Option<u64>,
}

impl Graph {
    pub fn unknown_text(&self) -> String {
        self.unknown_because.keys().map(|gap| gap.reason()).collect::<Vec<_>>().join("; ")
    }
}

pub(crate) fn graphs(recording: &Recording) -> Vec<Graph> {
    let mut rows = Vec::new();
    for (process, work) in &recording.total.graphs {
        rows.extend(work.replays.iter().map(|(number, replays)| {
            let unknown_replays = replays.unknown.values().copied().fold(0, u64::saturating_add);
            let known = |total: u64| (total != 0 || unknown_replays == 0).then_some(total);
            Graph {
                pid: pid(recording, *process),
                graph: (*number != 0).then_some(*number),
                replays: replays.count,
                failed: (!is_entry_only(recording, *process)).then_some(replays.failed),
                unknown_replays,
                unknown_because: replays.unknown.clone(),
                kernels: known(replays.ran.kernels).filter(|_| !recording.meta.run.no_launches),
                copies: known(replays.ran.copies),
                copy_bytes: known(replays.ran.copy_bytes),
                memsets: known(replays.ran.memsets),
                memset_bytes: known(replays.ran.memset_bytes),
                allocs: known(replays.ran.allocs),
                frees: known(replays.ran.frees),
            }
        }));
    }
    rows.sort_by_key(|graph| Reverse(graph.replays));
    rows
}

pub(crate) fn notes(recording: &Recording) -> Vec<String> {
    let mut unknown = BTreeMap::<Gap, u64>::new();
    let replays = recording.total.graphs.values().flat_map(|work| work.replays.values());
    replays.for_each(|replays| unknown.absorb(&replays.unknown));
    let gaps = unknown.into_iter().map(|(gap, replays)| {
        let effect = match gap {
            Gap::Patched => "They are counted with the kernels, shapes and sizes that they had before.",
            _ => "Kernels, copies and memory lack that work.",
        };
        format!("{} ran a graph with unknown contents, because {}. {effect}", counted(replays, "replay"), gap.reason())
    });
    let unseen = Some(StreamCaptures::new(recording).unseen).filter(|captures| *captures != 0).map(|captures| {
        format!(
            "{} began unseen, as before the attach. Work that was recorded then is counted as if it ran.",
            counted(captures, "stream capture")
        )
    });
    gaps.chain(unseen).collect()
}
