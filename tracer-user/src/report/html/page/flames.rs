//! Flame graphs that share one panel.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{Block, Page};
use crate::{
    probes::api::Space,
    report::{Flame, FrameKind, Measure, SEGMENTS, Unit},
};

/// In each graph. The smallest frames past this many are left out, and counted.
const MAX_FRAMES: usize = 5000;

type Label = (Arc<str>, FrameKind);

#[derive(Default, Serialize)]
pub struct Flames {
    graphs: Vec<Graph>,
    labels: Vec<Label>,
}

#[derive(Serialize)]
struct Graph {
    title: String,
    unit: Unit,
    noun: &'static str,
    /// The label, depth, offset, value and count.
    nodes: Vec<(usize, usize, u64, u64, u64)>,
    notes: Vec<String>,
}

impl Page<'_> {
    /// A measure that is 0 is left out. Tensors lie inside device memory, so they have graphs of their own, which lead.
    pub fn flames(&mut self, measures: &[Measure]) {
        let (mut flames, mut known) = (Flames::default(), FxHashMap::default());
        let of_tensors =
            measures.iter().filter(|it| !it.is_time()).filter_map(|it| Some((it, self.report.tensors.as_ref()?)));
        for (measure, tensors) in
            of_tensors.map(|(it, tensors)| (it, Some(tensors))).chain(measures.iter().map(|it| (it, None)))
        {
            let flame = Flame::new(&measure.samples(self.report, tensors.map(|_| Space::Tensor)));
            let has_segments = !measure.is_time() && self.report.has_cached_tensors();
            let (title, caveat) = match tensors {
                Some(tensors) => (format!("Tensors: {}", measure.title().to_lowercase()), Some(tensors.caveat())),
                None => (measure.title().into(), has_segments.then(|| SEGMENTS.into())),
            };
            let threshold = flame.threshold(MAX_FRAMES);
            let nodes = flame.nodes(threshold).map(|node| {
                let label = *known.entry((node.label, node.kind)).or_insert_with_key(|label: &Label| {
                    flames.labels.push(label.clone());
                    flames.labels.len() - 1
                });
                (label, node.depth, node.offset, node.value, node.count)
            });
            let graph = Graph {
                title,
                unit: if measure.is_time() { Unit::Nanoseconds } else { Unit::Bytes },
                noun: measure.noun(),
                nodes: nodes.collect(),
                notes: caveat
                    .into_iter()
                    .chain(measure.caveats(self.report))
                    .chain(flame.hidden_text(threshold, *measure))
                    .collect(),
            };
            flames.graphs.extend((flame.total() > 0).then_some(graph));
        }
        if !flames.graphs.is_empty() {
            self.add(Block::Flames(flames));
        }
    }
}
