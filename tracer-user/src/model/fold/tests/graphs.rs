use super::*;
use crate::{
    collect::event::{GraphCall, KernelId, NodeCall, NodeWork},
    model::Gap,
    probes::api::Kind,
};

const STREAM: u64 = 0x100;
const PER_THREAD: u64 = 2;

impl Scene {
    fn on(&mut self, (thread, stream): (u32, u64), symbol: &str, action: Action, status: i32) {
        let call = self.begin(symbol, action);
        let outcome = Outcome::Returned { end_ns: call.start_ns + 1, status };
        self.fold.event(Event::Call(Call { thread: ThreadId(thread), queue: Queue::Stream(stream), outcome, ..call }));
    }

    fn graph_on(&mut self, place: (u32, u64), symbol: &str, handles: [Option<u64>; 2], status: i32) {
        let Kind::Graph(op) = row(symbol).kind else { panic!("{symbol}") };
        let graph = GraphCall { op, handle: handles[0], source: handles[1], external: false };
        self.on(place, symbol, Action::Graph(graph), status);
    }

    fn launch(&mut self, place: (u32, u64)) {
        self.on(place, "cudaLaunchKernel", Action::Launch { kernel: KernelId(0), shape: None }, 0);
    }

    fn begin_capture(&mut self, place: (u32, u64)) {
        self.graph_on(place, "cudaStreamBeginCapture", [None; 2], 0);
    }

    /// Instantiates what was captured, and destroys the graph, so that the next one has its handle.
    fn end_capture(&mut self, place: (u32, u64), exec: u64) {
        self.graph_on(place, "cudaStreamEndCapture", [Some(1), None], 0);
        self.graph_on(place, "cudaGraphInstantiate", [Some(exec), Some(1)], 0);
        self.graph_on(place, "cudaGraphDestroy", [Some(1), None], 0);
    }

    fn node(&mut self, symbol: &str, owner: u64, node: u64, work: NodeWork) {
        let Kind::Node(op, _) = row(symbol).kind else { panic!("{symbol}") };
        self.call(symbol, Action::Node(&NodeCall { op, owner: Some(owner), node: Some(node), work }));
    }

    fn graph(&mut self, symbol: &str, handle: u64, source: Option<u64>) {
        self.graph_on((1, STREAM), symbol, [Some(handle), source], 0);
    }

    fn replay(&mut self, place: (u32, u64), exec: u64) {
        self.graph_on(place, "cudaGraphLaunch", [Some(exec), None], 0);
    }
}

/// Returns the launches in all, and those of them that were replayed.
fn launches(report: &Report) -> (u64, u64) {
    report.kernels.iter().fold((0, 0), |sum, kernel| (sum.0 + kernel.count, sum.1 + kernel.replayed))
}

#[test]
fn a_threads_own_stream_is_captured_apart_from_other_threads() {
    let mut scene = Scene::new(true);
    scene.begin_capture((1, PER_THREAD));
    scene.launch((1, 0));
    scene.launch((2, 0));
    scene.launch((2, PER_THREAD));
    scene.end_capture((1, 0), 7);
    (0..10).for_each(|_| scene.replay((2, STREAM), 7));
    assert_eq!(launches(&scene.report()), (12, 10));
}

#[test]
fn an_invalidated_capture_ends_and_one_ended_by_the_wrong_thread_does_not() {
    for (status, ran) in [(901, 1), (908, 0)] {
        let mut scene = Scene::new(true);
        scene.begin_capture((1, STREAM));
        scene.graph_on((2, STREAM), "cudaStreamEndCapture", [None; 2], status);
        scene.launch((1, STREAM));
        assert_eq!(launches(&scene.report()), (ran, 0));
    }
}

#[test]
fn a_lost_end_does_not_hide_later_work() {
    let mut scene = Scene::new(true);
    scene.begin_capture((1, STREAM));
    scene.lose("cudaStreamEndCapture");
    scene.launch((1, STREAM));
    assert_eq!(launches(&scene.report()), (1, 0));
}

#[test]
fn a_loss_casts_doubt_on_graphs_that_were_begun_by_then() {
    let (mut scene, place) = (Scene::new(true), (1, STREAM));
    scene.begin_capture(place);
    let lost_ns = scene.advance();
    scene.end_capture(place, 7);
    scene.lose_at("cudaLaunchKernel", lost_ns);
    scene.begin_capture(place);
    scene.end_capture(place, 8);
    [7, 8].into_iter().for_each(|exec| scene.replay(place, exec));
    let gaps: Vec<_> = scene.report().graphs.into_iter().map(|graph| graph.unknown_because).collect();
    assert_eq!(gaps, [[(Gap::LostEvents, 1)].into(), BTreeMap::new()]);
}

#[test]
fn a_lost_replay_or_recording_of_a_free_is_no_certain_leak() {
    let (mut scene, place) = (Scene::new(true), (1, STREAM));
    scene.malloc(8);
    scene.begin_capture(place);
    scene.on(place, "cudaFreeAsync", Action::Free(BlockId::Address(8)), 0);
    scene.end_capture(place, 7);
    scene.lose("cudaGraphLaunch");
    assert_eq!(leaks(&scene.report()), [(8, Class::Uncertain, None)]);

    let mut scene = Scene::new(true);
    scene.begin_capture(place);
    scene.on(place, "cudaMallocAsync", Action::Alloc(Alloc { pooled: true, ..alloc(8, 8, Space::Device) }), 0);
    let lost_ns = scene.advance();
    scene.end_capture(place, 7);
    scene.lose_at("cudaFreeAsync", lost_ns);
    scene.replay(place, 7);
    assert_eq!(leaks(&scene.report()), [(8, Class::Uncertain, None)]);
}

#[test]
fn a_change_to_a_captured_node_is_flagged_and_only_a_removal_stops_the_count() {
    let kernel = NodeWork::Kernel(KernelId(0), None);
    for (symbol, work, gap, ran) in [
        ("cuGraphKernelNodeSetParams", kernel, Gap::Patched, 1),
        ("cuGraphExecKernelNodeSetParams", kernel, Gap::Patched, 1),
        ("cuGraphDestroyNode", NodeWork::Destroyed, Gap::Changed, 0),
        ("cuGraphNodeSetEnabled", NodeWork::Enabled(false), Gap::Changed, 0),
    ] {
        let (mut scene, place) = (Scene::new(true), (1, STREAM));
        scene.begin_capture(place);
        scene.launch(place);
        scene.graph("cudaStreamEndCapture", 1, None);
        scene.graph("cuGraphInstantiate", 7, Some(1));
        scene.node(symbol, 7, 99, work);
        if !symbol.contains("Exec") && !symbol.contains("Enabled") {
            scene.graph("cuGraphExecUpdate", 7, Some(1));
        }
        scene.replay(place, 7);
        let report = scene.report();
        assert_eq!((launches(&report).0, &report.graphs[0].unknown_because), (ran, &[(gap, 1)].into()), "{symbol}");
    }
}

#[test]
fn an_update_whose_nodes_cannot_be_paired_replaces_the_whole_child() {
    let (mut scene, place) = (Scene::new(true), (1, STREAM));
    let kernel = NodeWork::Kernel(KernelId(0), None);
    [1, 2].into_iter().for_each(|graph| scene.graph("cuGraphCreate", graph, None));
    [20, 21].into_iter().for_each(|node| scene.node("cuGraphAddKernelNode", 2, node, kernel));
    scene.node("cuGraphAddNode", 1, 10, NodeWork::Child { graph: 2, moved: true });
    scene.node("cuGraphAddKernelNode", 1, 11, kernel);
    scene.graph("cuGraphInstantiate", 7, Some(1));
    scene.graph("cuGraphClone", 3, Some(2));
    scene.node("cuGraphExecChildGraphNodeSetParams", 7, 10, NodeWork::Child { graph: 3, moved: false });
    scene.replay(place, 7);
    scene.node("cuGraphNodeSetEnabled", 7, 11, NodeWork::Enabled(false));
    scene.replay(place, 7);
    let report = scene.report();
    assert_eq!((launches(&report).0, report.graphs[0].unknown_replays), (3 + 2, 0));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]

    /// Graph 1 has nodes 0 and 1, and a moved child with nodes 2 and 3.
    #[test]
    fn patched_nodes_run_what_they_were_last_given(steps in prop::collection::vec((0..8u8, 0..4usize, 0..3u32), 0..120)) {
        let (mut scene, kernel) = (Scene::new(true), |id| NodeWork::Kernel(KernelId(id), None));
        [1, 2].into_iter().for_each(|graph| scene.graph("cuGraphCreate", graph, None));
        scene.node("cuGraphAddNode", 1, 9, NodeWork::Child { graph: 2, moved: true });
        (0..4).for_each(|node| scene.node("cuGraphAddKernelNode", 1 + node / 2, node, kernel(0)));
        scene.graph("cuGraphInstantiate", 7, Some(1));
        let (mut template, mut executable, mut enabled) = ([0; 4], [0; 4], [true; 4]);
        let mut expected = BTreeMap::<KernelId, u64>::new();
        for (what, node, id) in steps {
            match what {
                0 => {
                    scene.node("cuGraphKernelNodeSetParams", 0, node as u64, kernel(id));
                    template[node] = id;
                }
                1 | 2 => {
                    scene.node("cuGraphExecKernelNodeSetParams", 7, node as u64, kernel(id));
                    executable[node] = id;
                }
                3 => {
                    scene.node("cuGraphNodeSetEnabled", 7, node as u64, NodeWork::Enabled(id != 0));
                    enabled[node] = id != 0;
                }
                4 if id == 0 => {
                    scene.graph("cuGraphExecUpdate", 7, Some(1));
                    executable = template;
                }
                4 => {
                    scene.node("cuGraphExecChildGraphNodeSetParams", 7, 9, NodeWork::Child { graph: 2, moved: false });
                    executable[2..].copy_from_slice(&template[2..]);
                }
                _ => {
                    scene.replay((1, STREAM), 7);
                    let ran = executable.iter().zip(enabled).filter(|(_, enabled)| *enabled);
                    ran.for_each(|(id, _)| *expected.entry(KernelId(*id)).or_default() += 1);
                }
            }
        }
        let recording = scene.finish();
        let counted: BTreeMap<_, _> = recording.total.launches.iter().map(|(key, it)| (key.kernel, it.count)).collect();
        prop_assert_eq!(counted, expected);
        prop_assert!(Report::new(&recording).graphs.iter().all(|graph| graph.unknown_replays == 0));
    }

    #[test]
    fn launches_are_those_that_a_driver_would_run(steps in prop::collection::vec((0..6u8, 0..3u64, 0..3u64), 0..80)) {
        let mut scene = Scene::new(true);
        let (mut capturing, mut execs, mut ran) = (BTreeMap::<u64, u64>::new(), BTreeMap::new(), 0);
        for (what, stream, exec) in steps {
            let place = (1, STREAM + stream);
            let kernels = match (what, execs.get(&exec).copied()) {
                (0, _) => {
                    if let Some(kernels) = capturing.remove(&stream) {
                        scene.end_capture(place, exec);
                        execs.insert(exec, kernels);
                    } else {
                        scene.begin_capture(place);
                        capturing.insert(stream, 0);
                    }
                    0
                }
                (1, _) => {
                    scene.tick();
                    0
                }
                (2 | 3, Some(kernels)) => {
                    scene.replay(place, exec);
                    kernels
                }
                _ => {
                    scene.launch(place);
                    1
                }
            };
            *capturing.get_mut(&stream).unwrap_or(&mut ran) += kernels;
        }
        let report = scene.report();
        prop_assert_eq!(launches(&report).0, ran);
        prop_assert!(report.graphs.iter().all(|graph| graph.unknown_replays == 0));
    }
}
