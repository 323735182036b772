//! Merges samples into the tree of a flame graph, by the names of their frames.

use std::{cmp::Reverse, collections::BTreeSet, hash::Hash, ops::Range, sync::Arc};

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::{
    report::{Frame, Measure, Sample, Stack},
    text,
};

/// The most columns of a function's name that a label keeps. Templates can run to megabytes.
const NAME_COLUMNS: usize = 300;

/// What kind of code a frame is, which gives it its colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FrameKind {
    /// No code: a space, a process, or a word on missing frames.
    Group,
    Native,
    Python,
    /// CUDA, the C and C++ libraries, and caching allocators.
    Plumbing,
    /// The traced function.
    Call,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FlameNode {
    /// The text, with control characters escaped.
    pub label: Arc<str>,
    pub kind: FrameKind,
    /// The number of frames above it, which is 0 for the root.
    pub depth: usize,
    /// Where it starts, in the unit of `value`, from the root's start.
    pub offset: u64,
    pub value: u64,
    /// The part of `value` that no child has.
    pub own: u64,
    pub count: u64,
}

/// The name and kind of a frame in the graph. No two siblings have the same.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Label {
    /// The text, with control characters escaped.
    pub text: Arc<str>,
    pub kind: FrameKind,
    /// The module or the Python file, where the text does not show it.
    home: Option<String>,
}

pub struct Flame {
    pub labels: Vec<Label>,
    /// The root, and then level by level, from left to right.
    pub branches: Vec<Branch>,
    /// The numbers of the samples, so ordered that those under each branch lie together.
    samples: Vec<usize>,
}

/// A [`FlameNode`] at its place in the tree.
#[derive(Default)]
pub struct Branch {
    pub label: usize,
    /// The index of its parent. The root is its own parent.
    pub parent: usize,
    /// The largest comes first.
    pub children: Range<usize>,
    pub depth: usize,
    pub offset: u64,
    pub value: u64,
    count: u64,
    samples: Range<usize>,
}

impl Flame {
    /// Builds the tree. Under the root come the spaces, then the processes if there are several, then the frames,
    /// outermost first.
    pub fn new(samples: &[Sample<'_>]) -> Self {
        Self::labelled(samples, Labels::default())
    }

    /// Builds the tree like [`Self::new`], but with the calls from different lines of a function as one frame.
    pub fn by_function(samples: &[Sample<'_>]) -> Self {
        Self::labelled(samples, Labels { by_function: true, ..Labels::default() })
    }

    fn labelled(samples: &[Sample<'_>], mut labels: Labels) -> Self {
        let several = samples.iter().filter_map(|sample| sample.pid).collect::<BTreeSet<_>>().len() > 1;
        let root = labels.of("all", FrameKind::Group, None) as usize;
        let paths: Vec<_> = samples.iter().map(|sample| labels.path(sample, several)).collect();
        let mut order: Vec<_> = (0..samples.len()).filter(|at| samples[*at].value > 0).collect();
        order.sort_unstable_by_key(|at| &paths[*at]);
        let branch = |label, under: Range<usize>| {
            let (value, count) = order[under.clone()].iter().fold((0u64, 0u64), |(value, count), at| {
                (value.saturating_add(samples[*at].value), count.saturating_add(samples[*at].count))
            });
            Branch { label, value, count, samples: under, ..Branch::default() }
        };
        let (mut branches, mut parent) = (vec![branch(root, 0..order.len())], 0);
        while let Some(&Branch { depth, mut offset, samples: Range { mut start, end }, .. }) = branches.get(parent) {
            let (first, label) = (branches.len(), |at: &usize| paths[*at].get(depth));
            for run in order[start..end].chunk_by(|one, other| label(one) == label(other)) {
                branches.extend(label(&run[0]).map(|label| branch(*label as usize, start..start + run.len())));
                start += run.len();
            }
            branches[first..].sort_by_key(|child| (Reverse(child.value), &labels.all[child.label].text));
            for child in &mut branches[first..] {
                (child.parent, child.depth, child.offset) = (parent, depth + 1, offset);
                offset = offset.saturating_add(child.value);
            }
            branches[parent].children = first..branches.len();
            parent += 1;
        }
        Self { labels: labels.all, branches, samples: order }
    }

    pub fn label(&self, branch: usize) -> &Label {
        &self.labels[self.branches[branch].label]
    }

    /// Returns the numbers of the samples that make up a branch.
    pub fn samples(&self, branch: usize) -> &[usize] {
        &self.samples[self.branches[branch].samples.clone()]
    }

    /// Returns a branch, and then those above it.
    pub fn ancestry(&self, branch: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(branch), |at| (*at != 0).then(|| self.branches[*at].parent))
    }

    /// Returns a branch and those below it of at least `threshold`, each before its children, and the largest child
    /// first.
    pub fn descent(&self, branch: usize, threshold: u64) -> impl Iterator<Item = usize> {
        let mut pending = vec![branch];
        std::iter::from_fn(move || {
            let at = pending.pop()?;
            let children = self.branches[at].children.clone();
            let large = self.branches[children.clone()].partition_point(|child| child.value >= threshold);
            pending.extend(children.take(large).rev());
            Some(at)
        })
    }

    pub fn total(&self) -> u64 {
        self.branches[0].value
    }

    /// Returns the least value that leaves no more than `limit` nodes besides the root.
    pub fn threshold(&self, limit: usize) -> u64 {
        let mut values: Vec<u64> = self.branches[1..].iter().map(|branch| branch.value).collect();
        if values.len() <= limit {
            return 0;
        }
        values.select_nth_unstable_by(limit, |a, b| b.cmp(a)).1.saturating_add(1)
    }

    /// Says what [`Self::nodes`] leaves out, if anything.
    pub fn hidden_text(&self, threshold: u64, measure: Measure) -> Option<String> {
        let hidden = self.branches[1..].iter().filter(|branch| branch.value < threshold).count() as u64;
        let (frames, size) = (text::counted(hidden, "frame"), measure.value_text(threshold.saturating_sub(1)));
        (hidden > 0).then(|| format!("Not drawn, but counted in their callers: {frames} of {size} or less."))
    }

    /// Returns the [descent](Self::descent) from the root.
    pub fn nodes(&self, threshold: u64) -> impl Iterator<Item = FlameNode> {
        self.descent(0, threshold).map(|at| {
            let (&Branch { depth, offset, value, count, ref children, .. }, label) =
                (&self.branches[at], self.label(at));
            let own = self.branches[children.clone()].iter().fold(value, |own, child| own.saturating_sub(child.value));
            FlameNode { label: label.text.clone(), kind: label.kind, depth, offset, value, own, count }
        })
    }
}

#[derive(Default)]
struct Labels {
    by_function: bool,
    all: Vec<Label>,
    numbers: FxHashMap<Label, u32>,
    /// The label of each frame by its address, since a report's stacks share their frames.
    by_frame: FxHashMap<*const Frame, u32>,
}

impl Labels {
    /// Returns a sample's labels, from below the root to the traced function.
    fn path(&mut self, sample: &Sample<'_>, with_pid: bool) -> Vec<u32> {
        let groups = [
            sample.space.map(|space| format!("{} memory", space.name())),
            sample.pid.filter(|_| with_pid).map(|pid| format!("pid {pid}")),
            sample.missing_text().map(String::from),
        ];
        let mut path: Vec<_> = groups.iter().flatten().map(|group| self.of(group, FrameKind::Group, None)).collect();
        path.extend(sample.stack.into_iter().flat_map(Stack::unfolded).rev().map(|frame| self.of_frame(frame)));
        path.push(self.of(sample.function, FrameKind::Call, None));
        path
    }

    fn of(&mut self, text: &str, kind: FrameKind, home: Option<String>) -> u32 {
        *self.numbers.entry(Label { text: text::printable(text).into(), kind, home }).or_insert_with_key(|new| {
            self.all.push(new.clone());
            self.all.len() as u32 - 1
        })
    }

    fn of_frame(&mut self, frame: &Frame) -> u32 {
        if let Some(known) = self.by_frame.get(&std::ptr::from_ref(frame)) {
            return *known;
        }
        let (name, kind) = (text::elide(&frame.short_name(), NAME_COLUMNS).into_owned(), FrameKind::of(frame));
        let label = if self.by_function {
            self.of(&name, kind, if frame.is_python() { frame.file.clone() } else { frame.module.clone() })
        } else {
            let source = frame.short_source().map(|source| format!(" ({})", text::elide(&source, NAME_COLUMNS)));
            self.of(&(name + &source.unwrap_or_default()), kind, None)
        };
        self.by_frame.insert(frame, label);
        label
    }
}

impl FrameKind {
    pub fn of(frame: &Frame) -> Self {
        match (frame.is_python(), frame.is_plumbing()) {
            (true, _) => Self::Python,
            (false, true) => Self::Plumbing,
            (false, false) => Self::Native,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::{Report, fixture::*};

    fn outline(flame: &Flame, threshold: u64) -> Vec<String> {
        let line = |node: FlameNode| {
            format!("{}{} {}+{}", " ".repeat(node.depth), node.label, node.offset / MIB, node.value / MIB)
        };
        flame.nodes(threshold).map(line).collect()
    }

    #[test]
    fn stacks_merge_where_their_names_do_and_small_branches_go_first() {
        let report = Report::new(&training(12));
        let flame = Flame::new(&Measure::Outstanding.samples(&report, None));
        let large = [
            "all 0+132",
            " device memory 0+132",
            "  __libc_start_main (libc.so.6) 0+112",
            "   main (train.c:80) 0+112",
            "    load_weights (model.c:31) 0+64",
            "     cudaMalloc 0+64",
            "    run_epoch (train.c:47) 64+48",
            "     load_batch (train.c:12) 64+48",
            "      cudaMalloc 64+48",
        ];
        assert_eq!(outline(&flame, flame.threshold(10)), large);
        assert!(flame.hidden_text(flame.threshold(10), Measure::Outstanding).unwrap().contains("5 frames of 20.0 MiB"));
        assert_eq!(outline(&flame, flame.threshold(13))[9], "  [stack cut short] 112+20");
        assert_eq!(flame.nodes(0).map(|node| node.own).sum::<u64>(), 132 * MIB);
    }
}
