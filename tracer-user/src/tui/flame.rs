//! The flame graph of outstanding bytes, or of sampled time: when it is built, and which frame is selected and zoomed.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use super::{
    action::{Motion, Side},
    cursor::Scroll,
    errand::Errand,
    needle::Needle,
};
use crate::{
    probes::api::Space,
    report::tables::Detail,
    report::{self, FrameKind, Label, Leak, Measure, Report, Sample},
    target::clock::thread_cpu_ns,
    text::duration,
    topics::{memory::tables::held_under, profile::rows::Sampled},
};

/// How long a frame waits for a graph before it is drawn without.
const PATIENCE: Duration = Duration::from_millis(8);

/// With many sites a graph takes far longer than a frame may, so it is built on a thread of its own, and the last one
/// stands in meanwhile.
#[derive(Default)]
pub struct Flame {
    pub graph: Option<Graph>,
    measure: Measure,
    /// There is one at a time, so that typing a filter starts no crowd of them.
    building: Option<Errand<Graph>>,
    /// The latest one to be started is of the present leaks.
    is_arranged: bool,
    /// The labels on the way to the selected and to the zoomed frame, by which they are found in the next graph.
    chosen: Option<Vec<Label>>,
    zoom: Vec<Label>,
    pub scroll: Scroll,
}

pub struct Graph {
    pub tree: report::Flame,
    report: Arc<Report>,
    /// For bytes, each sample's row in [`Report::leak_rows`], and which of that row's sites it is.
    sites: Vec<(usize, usize)>,
    /// CPU time.
    pub cost: Duration,
    pub selected: usize,
    pub zoomed: usize,
}

fn site(report: &Report, (row, at): (usize, usize)) -> &Leak {
    let row = &report.leak_rows()[row];
    row.stacks.get(at).unwrap_or(row)
}

impl Graph {
    fn new(report: Arc<Report>, rows: Vec<usize>) -> Self {
        let start_ns = thread_cpu_ns();
        // Device memory without a stack may be a segment of PyTorch's cache, whose tensors are in the graph already.
        let has_tensors = report.has_cached_tensors();
        let may_be_segment = |leak: &Leak| has_tensors && leak.space == Space::Device && leak.stack.is_none();
        let held = rows.into_iter().map(|row| (row, &report.leak_rows()[row]));
        let held = held.filter(|(_, leak)| leak.released_by.is_none() && !may_be_segment(leak));
        let sites: Vec<_> = held.flat_map(|(row, leak)| (0..leak.sites().count()).map(move |at| (row, at))).collect();
        // Processes lie on top of each other, since the user can choose one.
        let samples: Vec<_> = sites.iter().map(|at| Sample { pid: None, ..Sample::from(site(&report, *at)) }).collect();
        let tree = report::Flame::by_function(&samples);
        Self { tree, report, sites, cost: Duration::from_nanos(thread_cpu_ns() - start_ns), selected: 0, zoomed: 0 }
    }

    fn of_time(report: Arc<Report>, measure: Measure) -> Self {
        let start_ns = thread_cpu_ns();
        let samples: Vec<_> = measure.sampled(&report).map(|row| Sample { pid: None, ..Sample::from(row) }).collect();
        let (tree, sites) = (report::Flame::by_function(&samples), Vec::new());
        Self { tree, report, sites, cost: Duration::from_nanos(thread_cpu_ns() - start_ns), selected: 0, zoomed: 0 }
    }

    fn labels_to(&self, at: usize) -> Vec<Label> {
        let mut labels: Vec<_> = self.tree.ancestry(at).map(|at| self.tree.label(at).clone()).collect();
        labels.pop();
        labels.reverse();
        labels
    }

    /// As far along `labels` as it goes.
    fn follow(&self, labels: &[Label]) -> usize {
        let child = |at: usize, label| self.tree.branches[at].children.clone().find(|it| self.tree.label(*it) == label);
        labels.iter().try_fold(0, |at, label| child(at, label).ok_or(at)).unwrap_or_else(|last| last)
    }

    /// A frame, and then the widest under each.
    fn widest(&self, at: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(at), |at| self.tree.branches[*at].children.clone().next())
    }

    /// The program's own innermost frame on the widest path.
    fn heaviest(&self) -> usize {
        let is_own = |at: &usize| !matches!(self.tree.label(*at).kind, FrameKind::Plumbing | FrameKind::Call);
        self.widest(0).filter(is_own).last().unwrap_or(0)
    }
}

impl Flame {
    /// To be called when the leaks, or the filter on them, have changed.
    pub fn disarrange(&mut self) {
        self.is_arranged = false;
    }

    /// To be called in place of that while it is out of sight, so that it keeps no old report alive.
    pub fn discard(&mut self) {
        (self.graph, self.building, self.is_arranged) = (None, None, false);
    }

    /// A graph of bytes is of the `rows` of the leaks, less those that are no longer held.
    pub fn arrange(&mut self, report: &Arc<Report>, measure: Measure, rows: &[usize]) {
        if self.measure != measure {
            *self = Self { measure, ..Self::default() };
        }
        if self.building.is_none() && !std::mem::replace(&mut self.is_arranged, true) {
            let (report, rows) = (report.clone(), rows.to_vec());
            self.building = Some(Errand::start(move || {
                Ok(if measure.is_time() { Graph::of_time(report, measure) } else { Graph::new(report, rows) })
            }));
            self.poll(PATIENCE);
        }
    }

    pub fn is_building(&self) -> bool {
        self.building.is_some()
    }

    /// Whether the building ends within `patience`.
    pub fn poll(&mut self, patience: Duration) -> bool {
        let Some(result) = self.building.as_ref().and_then(|errand| errand.result(patience)) else { return false };
        self.building = None;
        self.graph = result.ok().map(|graph| Graph {
            zoomed: graph.follow(&self.zoom),
            selected: self.chosen.as_ref().map_or_else(|| graph.heaviest(), |labels| graph.follow(labels)),
            ..graph
        });
        true
    }

    /// What is held, or was sampled, under the selected frame.
    pub fn detail(&self) -> Option<Detail> {
        let Graph { tree, report, sites, selected, .. } = self.graph.as_ref().filter(|graph| graph.tree.total() > 0)?;
        if self.measure.is_time() {
            let all: Vec<_> = self.measure.sampled(report).collect();
            let mut rows: Vec<_> = tree.samples(*selected).iter().map(|sample| all[*sample]).collect();
            rows.sort_by_key(|row| Reverse(row.total_ns));
            let caption = |row: &Sampled| format!("{} {}", duration(row.total_ns), row.cause.frame_name());
            return Some(Detail::new(&*tree.label(*selected).text).stacks(
                rows,
                |row| (row.stack.as_ref(), row.pid),
                caption,
            ));
        }
        let leaks = tree.samples(*selected).iter().map(|sample| site(report, sites[*sample]));
        Some(held_under(&tree.label(*selected).text, leaks))
    }

    /// Leaving the zoomed frame zooms out as far as it takes.
    pub fn select(&mut self, at: usize) {
        let Some(graph) = self.graph.as_mut().filter(|graph| at < graph.tree.branches.len()) else { return };
        (graph.selected, self.chosen) = (at, Some(graph.labels_to(at)));
        let path: Vec<_> = graph.tree.ancestry(at).collect();
        let zoom = graph.tree.ancestry(graph.zoomed).find(|above| path.contains(above));
        self.zoom_to(zoom.unwrap_or(0));
    }

    pub fn go(&mut self, motion: Motion) {
        let Some(graph) = &self.graph else { return };
        let steps = match motion {
            Motion::Up | Motion::Down => 1,
            Motion::PageUp | Motion::PageDown => self.scroll.page.max(1),
            Motion::First | Motion::Last => graph.tree.branches.len(),
        };
        let to = match motion {
            Motion::Up | Motion::PageUp | Motion::First => graph.tree.ancestry(graph.selected).take(steps + 1).last(),
            _ => graph.widest(graph.selected).take(steps + 1).last(),
        };
        self.select(to.unwrap_or(0));
    }

    /// To the neighbour on the same level.
    pub fn sideways(&mut self, side: Side) {
        let Some(Graph { tree, selected, .. }) = &self.graph else { return };
        let at = side.step(*selected, tree.branches.len());
        if tree.branches[at].depth == tree.branches[*selected].depth {
            self.select(at);
        }
    }

    /// Of the selected frame, and how many frames there are.
    pub fn place(&self) -> (usize, usize) {
        self.graph.as_ref().map_or((0, 0), |graph| (graph.selected, graph.tree.branches.len()))
    }

    /// In on the selected frame, or, if it is the zoomed one, out.
    pub fn toggle_zoom(&mut self) {
        let Some(&Graph { selected, zoomed, .. }) = self.graph.as_ref() else { return };
        self.select(selected);
        self.zoom_to(if zoomed == selected { 0 } else { selected });
    }

    /// Says whether that is a change.
    pub fn zoom_to(&mut self, at: usize) -> bool {
        let Some(graph) = &mut self.graph else { return false };
        self.zoom = graph.labels_to(at);
        std::mem::replace(&mut graph.zoomed, at) != at
    }

    /// Selects the next frame that holds `text`, and says whether there is one.
    pub fn find(&mut self, text: &str, from: usize, side: Side) -> bool {
        let (Some(Graph { tree, .. }), needle) = (&self.graph, Needle::new(text)) else { return false };
        let holds: Vec<_> = tree.labels.iter().map(|label| needle.is_in(&label.text)).collect();
        let found = side.round(from, tree.branches.len()).find(|at| holds[tree.branches[*at].label]);
        found.inspect(|at| self.select(*at)).is_some()
    }
}
