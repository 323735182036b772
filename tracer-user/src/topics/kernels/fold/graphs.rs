//! Follows one process's stream captures and graphs, to know what each replay runs.

mod contents;
mod executable;
mod templates;

use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::{
    contents::Part,
    executable::{Executable, Node},
    templates::{Member, Templates},
};
use crate::{
    collect::event::{Call, GraphCall, NodeCall, NodeWork, Queue, ThreadId},
    model::{Gap, GraphWork, Merge, Nodes},
    probes::api::{GraphOp, Kind, Row},
    topics::calls::fold::failure,
};

pub use self::contents::{Contents, Step, Work};

/// Bounds each map of graphs, executable graphs, and streams or events in captures. Later ones are not known.
const MAX_HANDLES: usize = 100_000;
/// The most executable graphs that are reported apart.
const MAX_NUMBER: u32 = 10_000;
/// The null stream, and `cudaStreamPerThread`.
const THREADS_OWN: [u64; 2] = [0, 2];
/// `cudaErrorStreamCaptureWrongThread`, the one failure of an end on the right stream that leaves the capture open.
const WRONG_THREAD: i32 = 908;

/// The legacy stream cannot be captured, nor used while its thread's own stream is. So where it matters, the null
/// stream is the thread's own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Stream {
    Shared(u64),
    Of(ThreadId),
}

struct Capture {
    contents: Arc<Contents>,
    /// The graph that it adds to, if it makes no new one.
    into: Option<u64>,
}

/// A launch of an executable graph.
pub struct Replay {
    pub number: u32,
    pub contents: Arc<Contents>,
    pub gap: Option<Gap>,
}

#[derive(Default)]
pub struct Graphs {
    /// The open captures, by the stream on which each began.
    captures: FxHashMap<Stream, Capture>,
    /// Each stream that is in a capture, and each event that was last recorded in one, with that first stream.
    streams: FxHashMap<Stream, Stream>,
    events: FxHashMap<u64, Stream>,
    graphs: Templates,
    executables: FxHashMap<u64, Executable>,
    numbered: u32,
    /// When a call that may have built a graph was last lost, and when the end of a capture was.
    lost_ns: u64,
    lost_end_ns: u64,
    /// Until when `--sampled` has left launches and copies without probes.
    rested_ns: u64,
}

impl Graphs {
    pub fn exec(&mut self) {
        *self = Self { numbered: self.numbered, ..Self::default() };
    }

    /// Notes that calls were lost up to `until_ns`. `row` is `None` if their function is not known.
    pub fn lose(&mut self, row: Option<&Row>, until_ns: u64) {
        let builds = |row: &Row| match row.kind {
            Kind::Graph(op) => op != GraphOp::Launch,
            Kind::Node(..) => true,
            _ => row.destination.is_some() && !row.synchronises(),
        };
        if row.is_none_or(builds) {
            self.lost_ns = self.lost_ns.max(until_ns);
        }
        if row.is_some_and(|row| row.kind == Kind::Graph(GraphOp::EndCapture)) {
            self.lost_end_ns = self.lost_end_ns.max(until_ns);
        }
    }

    /// Notes that launches and copies have no probes until then, so that a capture may lack some.
    pub fn rest_until(&mut self, until_ns: u64) {
        self.rested_ns = until_ns;
    }

    /// Returns whether a call of the function can free blocks by running a graph.
    pub fn may_free(&self, row: &Row) -> bool {
        row.kind == Kind::Graph(GraphOp::Launch) && self.executables.values().any(Executable::frees)
    }

    /// Returns whether the call's work would be recorded instead of run.
    #[inline]
    pub fn records(&mut self, call: &Call) -> bool {
        match call.queue {
            Queue::Graph(_) => true,
            _ if self.captures.is_empty() => false,
            Queue::Unread => {
                self.note_unread_nodes();
                false
            }
            _ => self.origin(call).is_some(),
        }
    }

    fn note_unread_nodes(&mut self) {
        self.captures
            .values_mut()
            .for_each(|capture| Arc::make_mut(&mut capture.contents).mark_uncertain(Gap::UnreadNodes));
    }

    /// Adds a call's work to its graph. The call must not have failed, and [`Self::records`] must hold for it.
    pub fn record(&mut self, call: &Call, nodes: &Nodes) {
        let contents = match call.queue {
            Queue::Graph(graph) => self.graph_mut(graph, call),
            _ => self.capture_mut(call),
        };
        contents.into_iter().for_each(|contents| contents.add(call, nodes));
    }

    /// Returns the first stream of the capture that the call's stream is in.
    fn origin(&mut self, call: &Call) -> Option<Stream> {
        let origin = *self.streams.get(&stream_of(call)?)?;
        // Otherwise all later work on its streams would be taken for recorded.
        if (self.captures.get(&origin)?.contents.began_ns..call.start_ns).contains(&self.lost_end_ns) {
            self.close(origin);
            return None;
        }
        Some(origin)
    }

    fn capture_mut(&mut self, call: &Call) -> Option<&mut Contents> {
        let origin = self.origin(call)?;
        self.captures.get_mut(&origin).map(|capture| Arc::make_mut(&mut capture.contents))
    }

    fn close(&mut self, origin: Stream) -> Option<Capture> {
        let capture = self.captures.remove(&origin)?;
        self.streams.retain(|_, other| *other != origin);
        self.events.retain(|_, other| *other != origin);
        Some(capture)
    }

    /// Makes sure that a graph which a call adds to is known, if only as one that was not seen being built.
    fn expect_graph(&mut self, handle: u64, call: &Call) {
        if !self.graphs.contains(handle) {
            // A program can ask for the graph of an open capture and add to it, and so for that of a child node.
            self.note_unread_nodes();
            self.graphs.create(handle, self.graphs.contents(None, call.start_ns));
        }
    }

    fn graph_mut(&mut self, handle: u64, call: &Call) -> Option<&mut Contents> {
        self.expect_graph(handle, call);
        self.graphs.rest_mut(handle)
    }

    fn executable(&mut self, handle: u64, call: &Call) -> Option<&mut Executable> {
        if !self.executables.contains_key(&handle) {
            self.instantiate(handle, None, call);
        }
        self.executables.get_mut(&handle)
    }

    fn instantiate(&mut self, handle: u64, graph: Option<u64>, call: &Call) {
        self.numbered = self.numbered.saturating_add(1);
        let number = if self.numbered <= MAX_NUMBER { self.numbered } else { 0 };
        insert(&mut self.executables, handle, Executable::new(number, self.graphs.nodes(graph, call.start_ns)));
    }

    /// Returns what a graph launch runs, or `None` if the launch is itself recorded into a graph.
    pub fn launch(&mut self, call: &Call, handle: Option<u64>, succeeded: bool) -> Option<Replay> {
        let known = handle.and_then(|handle| self.executable(handle, call));
        let known = known.map(|executable| (executable.number, executable.contents()));
        let (number, contents) = known.unwrap_or_else(|| (0, self.graphs.contents(None, call.start_ns)));
        if let Some(capture) = self.capture_mut(call).filter(|_| succeeded) {
            capture.append(&contents);
            return None;
        }
        let gap = contents.gap.max((contents.began_ns <= self.lost_ns.max(self.rested_ns)).then_some(Gap::LostEvents));
        Some(Replay { number, contents, gap })
    }

    /// Applies a successful call about one node. `copy_bytes` is the size of the node's copy, if it has one.
    pub fn edit(&mut self, call: &Call, edit: &NodeCall, copy_bytes: u64, work: &mut GraphWork) -> Option<()> {
        let (NodeCall { op, owner, node, .. }, now_ns) = (*edit, call.start_ns);
        let part = match (edit.work, op) {
            (NodeWork::Uncounted, _) => return None,
            (NodeWork::Destroyed, _) => return self.set_node(node, None),
            (NodeWork::Enabled(enabled), _) => return self.executable(owner?, call).map(|it| it.enable(node, enabled)),
            (NodeWork::Child { graph, .. }, GraphOp::ChangeExecutable) => {
                let nodes = self.graphs.contains(graph).then(|| self.graphs.nodes(Some(graph), now_ns));
                let executable = self.executable(owner?, call)?;
                match nodes {
                    Some(nodes) => executable.set(node, &nodes),
                    None => executable.set_unseen(node),
                }
                return Some(());
            }
            (NodeWork::Child { graph, moved: true }, GraphOp::AddNode) => {
                self.expect_graph(owner?, call);
                return self.graphs.add(owner?, node, Member::Moved(graph), now_ns);
            }
            (NodeWork::Child { graph, .. }, _) => Part::Group(self.graphs.contents(Some(graph), now_ns)),
            (NodeWork::Kernel(kernel, shape), _) => Part::Kernel(kernel, shape),
            (NodeWork::Copy(copy), _) => {
                Part::Copy(Box::new(Step { row: call.row, stack: call.stack, work: Work::Copy(copy) }), copy_bytes)
            }
            (NodeWork::Memset(bytes), _) => Part::Memset(bytes.unwrap_or(0)),
            (NodeWork::Unread, _) => Part::Group(Contents::new(now_ns, Some(Gap::UnreadNodes)).into()),
        };
        match op {
            GraphOp::ChangeNode => self.set_node(node, Some(Member::Part(part))),
            GraphOp::ChangeExecutable => self.executable(owner?, call).map(|it| it.set(node, &[Node::new(None, part)])),
            _ => {
                // The nodes of a child graph were counted as they were recorded.
                if !matches!(part, Part::Group(_)) {
                    work.recorded.absorb(&part.nodes());
                }
                self.expect_graph(owner?, call);
                self.graphs.add(owner?, node, Member::Part(part), now_ns)
            }
        }
    }

    /// Gives a node of a graph new work, or with `None` removes it.
    fn set_node(&mut self, node: Option<u64>, member: Option<Member>) -> Option<()> {
        let gap = if member.is_some() { Gap::Patched } else { Gap::Changed };
        if node.and_then(|node| self.graphs.set(node, member)).is_none() {
            self.captures.values_mut().for_each(|capture| capture.contents.change(gap));
            self.graphs.change_all(gap);
        }
        Some(())
    }

    /// Applies any graph call but a launch.
    pub fn apply(&mut self, call: &Call, graph: GraphCall, work: &mut GraphWork) -> Option<()> {
        let GraphCall { op, handle, source, external } = graph;
        let status = failure(call).unwrap_or(0);
        match op {
            GraphOp::EndCapture if status != WRONG_THREAD => self.end_capture(call, handle, status == 0, work)?,
            _ if status != 0 || external => {}
            GraphOp::BeginCapture | GraphOp::Recapture => {
                work.captures += 1;
                let origin = stream_of(call)?;
                self.close(origin);
                let contents = Contents::new(call.start_ns, (op == GraphOp::Recapture).then_some(Gap::Changed));
                insert(&mut self.captures, origin, Capture { contents: contents.into(), into: handle });
                insert(&mut self.streams, origin, origin);
            }
            GraphOp::RecordEvent => match self.origin(call) {
                Some(origin) => insert(&mut self.events, handle?, origin),
                None => _ = self.events.remove(&handle?),
            },
            GraphOp::WaitEvent => insert(&mut self.streams, stream_of(call)?, *self.events.get(&handle?)?),
            GraphOp::Create => {
                let original = source.map(|_| self.graphs.contents(source, call.start_ns));
                self.graphs.create(handle?, original.unwrap_or_else(|| Contents::new(call.start_ns, None).into()));
            }
            GraphOp::AddUnread => self.graph_mut(handle?, call)?.mark_uncertain(Gap::UnreadNodes),
            GraphOp::Destroy => self.graphs.destroy(handle?),
            GraphOp::Instantiate => self.instantiate(handle?, source, call),
            GraphOp::Update => {
                let nodes = self.graphs.nodes(source, call.start_ns);
                self.executable(handle?, call)?.update(&nodes);
            }
            GraphOp::DestroyExecutable => _ = self.executables.remove(&handle?),
            // These go to `edit` and to `launch`.
            GraphOp::AddNode | GraphOp::AddChild | GraphOp::ChangeNode | GraphOp::ChangeExecutable => {}
            GraphOp::EndCapture | GraphOp::Launch => {}
        }
        Some(())
    }

    fn end_capture(&mut self, call: &Call, made: Option<u64>, succeeded: bool, work: &mut GraphWork) -> Option<()> {
        match self.close(stream_of(call)?) {
            // A second capture of an allocation adds no second node.
            Some(Capture { contents, into: Some(graph) }) if contents.gap == Some(Gap::Changed) => {
                self.graphs.create(graph, Contents::new(contents.began_ns, contents.gap).into());
            }
            Some(Capture { contents, into: Some(graph) }) => self.graph_mut(graph, call)?.append(&contents),
            Some(Capture { contents, into: None }) => self.graphs.create(made?, contents),
            None => {
                work.unseen_captures += u64::from(succeeded);
                self.graphs.destroy(made?);
            }
        }
        Some(())
    }
}

fn stream_of(call: &Call) -> Option<Stream> {
    let stream = call.queue.stream()?;
    Some(if THREADS_OWN.contains(&stream) { Stream::Of(call.thread) } else { Stream::Shared(stream) })
}

/// Replaces a value, or adds it if there is room.
fn insert<K: Eq + std::hash::Hash, V>(map: &mut FxHashMap<K, V>, key: K, value: V) {
    if map.len() < MAX_HANDLES || map.contains_key(&key) {
        map.insert(key, value);
    }
}
