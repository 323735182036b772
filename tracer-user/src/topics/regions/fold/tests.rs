use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;
use crate::{
    collect::event::Action,
    model::{Delta, MAX_REGION_DEPTH, MAX_REGIONS, Recording, testing},
    report::{Report, Task},
};

const PUSH: Opener = Opener::Push { domain: 0 };

/// Events of one process and thread at a time, with a clock.
#[derive(Default)]
struct Scene {
    tasks: Tasks,
    recording: Recording,
    process: u16,
    thread: u32,
    now_ns: u64,
}

impl Scene {
    fn tell(&mut self, what: RegionEvent) {
        self.tasks.event(TaskEvent { process: ProcessId(self.process), thread: ThreadId(self.thread), what });
    }

    fn pass(&mut self, ns: u64) -> u64 {
        self.now_ns += ns;
        self.now_ns
    }

    fn begin(&mut self, by: Opener, name: &str) {
        let at_ns = self.pass(10);
        self.tell(RegionEvent::Began { at_ns, by, name });
    }

    fn end(&mut self, by: Opener) {
        let at_ns = self.pass(10);
        self.tell(RegionEvent::Ended { at_ns, by });
    }

    /// A call that takes 20 ns, and whatever `inside` does.
    fn call(&mut self, symbol: &str, nested: bool, inside: impl FnOnce(&mut Self)) {
        let start_ns = self.pass(10);
        inside(self);
        let outcome = Outcome::Returned { end_ns: self.pass(20), status: 0 };
        let (process, thread) = (ProcessId(self.process), ThreadId(self.thread));
        self.tasks.call(&Call { process, thread, outcome, nested, ..testing::call(symbol, start_ns, Action::None) });
    }

    fn report(&mut self) -> Report {
        let mut delta = Delta::default();
        let mut interval =
            Interval { start_ns: self.recording.elapsed_ns(), end_ns: self.now_ns, ..Interval::default() };
        self.tasks.close(0, &mut interval, &mut delta.tables.regions);
        delta.intervals.push(interval);
        self.recording.apply(delta);
        Report::new(&self.recording)
    }

    /// Returns the count and the inclusive time below the threads, by path.
    fn nodes(&mut self) -> BTreeMap<String, (u64, Option<u64>)> {
        let (tree, mut path) = (self.report().tree, Vec::new());
        let nodes = Task::outline(&tree).filter(|(depth, _)| *depth != 0).map(|(depth, task)| {
            path.truncate(depth - 1);
            path.push(&*task.name);
            (path.join("/"), (task.count, task.inclusive_ns))
        });
        nodes.collect()
    }
}

#[test]
fn nested_calls_go_under_the_call_that_made_them_and_processes_merge() {
    let mut scene = Scene::default();
    for process in 0..2 {
        (scene.process, scene.thread) = (process, process.into());
        scene.tell(RegionEvent::Named("main"));
        scene.call("__cudaLaunchKernel", false, |scene| {
            scene.call("cudaLaunchKernel", true, |scene| {
                scene.call("cuModuleLoadData", true, |scene| scene.call("cuMemAlloc_v2", true, |_| {}));
                scene.call("cuLaunchKernel", true, |_| {});
            });
        });
    }
    let expected = [
        ("cudaLaunchKernel", 280),
        ("cudaLaunchKernel/cuLaunchKernel", 40),
        ("cudaLaunchKernel/cuModuleLoadData", 100),
        ("cudaLaunchKernel/cuModuleLoadData/cuMemAlloc", 40),
    ];
    assert_eq!(scene.nodes(), expected.map(|(path, ns)| (path.into(), (2, Some(ns)))).into());
    let tree = scene.report().tree;
    let launch = &tree[0].children[0];
    assert_eq!((tree.len(), tree[0].count, launch.processes, launch.exclusive_ns), (1, 2, 2, Some(140)));
}

#[test]
fn ranges_that_overlap_do_not_pile_up() {
    let mut scene = Scene::default();
    scene.begin(Opener::Start { id: 0 }, "request");
    for id in 1..200 {
        scene.begin(Opener::Start { id }, "request");
        scene.thread = 1;
        scene.end(Opener::Start { id: id - 1 });
        scene.thread = 0;
    }
    let report = scene.report();
    assert_eq!((report.regions[0].count, report.regions[0].open), (199, 1));
    assert_eq!(scene.recording.total.region_counts, RegionCounts::default());
}

#[test]
fn after_a_lost_pop_later_ranges_are_not_under_its_range() {
    let mut scene = Scene::default();
    scene.begin(PUSH, "lost");
    scene.call("cudaFree", false, |_| {});
    scene.tasks.lose_edges(ProcessId(0), 1, scene.now_ns + 1);
    scene.begin(PUSH, "next");
    scene.end(PUSH);
    let expected = [("lost", 30), ("lost/cudaFree", 20), ("next", 10)];
    assert_eq!(scene.nodes(), expected.map(|(path, ns)| (path.into(), (1, Some(ns)))).into());
    assert_eq!(scene.report().regions[0].cut, 1);
}

#[test]
fn limits_are_counted_and_keep_pops_matched() {
    let mut scene = Scene::default();
    (0..MAX_REGION_DEPTH + 3).for_each(|_| scene.begin(PUSH, "deep"));
    (0..MAX_REGION_DEPTH + 3).for_each(|_| scene.end(PUSH));
    // Few names, but more pairs of them than there is room for.
    let names: Vec<String> = (1..=101).map(|length| "x".repeat(length)).collect();
    for (outer, inner) in names.iter().flat_map(|outer| names.iter().map(move |inner| (outer, inner))) {
        [outer, inner].into_iter().for_each(|name| scene.begin(PUSH, name));
        (0..2).for_each(|_| scene.end(PUSH));
    }
    let report = scene.report();
    let deep = report.regions.iter().find(|region| &*region.name == "deep").unwrap();
    assert_eq!((deep.count, deep.total_ns), (MAX_REGION_DEPTH as u64, Some(20 * (MAX_REGION_DEPTH as u64 + 3) - 10)));
    assert!(deep.partial && scene.recording.tables.regions.paths.len() == MAX_REGIONS);
    let (whole, others) = (2 * names.len() as u64, || report.regions.iter().filter(|region| &*region.name != "deep"));
    assert!(others().all(|region| region.partial == (region.count < whole)) && others().any(|region| region.partial));
    let too_many = others().map(|region| whole - region.count).sum();
    assert_eq!(scene.recording.total.region_counts, RegionCounts { too_deep: 3, too_many, ..RegionCounts::default() });
    assert!(report.quality.notes.iter().any(|note| note.contains("left out of \"deep\"")));
}

#[test]
fn names_that_never_repeat_leave_room_for_the_regions_inside_them() {
    const STEPS: u64 = 1500;
    let numbered = |step: u64| format!("step {step}");
    let lettered = |step: u64| step.to_string().bytes().map(|digit| char::from(digit - b'0' + b'k')).collect();
    for (name, shared) in [(numbered as fn(u64) -> String, "step #"), (lettered, "(other names)")] {
        let mut scene = Scene::default();
        for step in 0..STEPS {
            scene.begin(PUSH, &name(step));
            for layer in 0..12 {
                scene.begin(PUSH, &format!("layer {layer}"));
                scene.end(PUSH);
            }
            scene.end(PUSH);
        }
        let (layers, steps): (Vec<_>, Vec<_>) =
            scene.report().regions.into_iter().partition(|it| it.name.starts_with("layer "));
        assert_eq!(layers.iter().map(|layer| (layer.count, layer.partial)).collect::<Vec<_>>(), [(STEPS, false); 12]);
        assert_eq!(steps.iter().map(|step| step.count).sum::<u64>(), STEPS);
        assert_eq!((&*steps[0].name, steps[0].count), (shared, scene.recording.total.region_counts.renamed));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..crate::seeded() })]

    #[test]
    fn any_order_of_pushes_pops_and_calls_gives_the_tree_of_a_plain_stack(
        steps in prop::collection::vec((0..7usize, 0..2u32), 0..60)
    ) {
        let mut scene = Scene::default();
        let mut stacks = [Vec::<(&str, u64)>::new(), Vec::new()];
        let mut expected = BTreeMap::<String, (u64, Option<u64>)>::new();
        let mut add = |around: &[(&str, u64)], name: &str, count: u64, ns: u64| {
            let path = around.iter().map(|(name, _)| *name).chain([name]).collect::<Vec<_>>().join("/");
            let node = expected.entry(path).or_default();
            *node = (node.0 + count, Some(node.1.unwrap_or(0) + ns));
        };
        for (step, thread) in steps {
            scene.thread = thread;
            let stack = &mut stacks[thread as usize];
            match step {
                0..2 => {
                    scene.begin(PUSH, ["a", "b"][step]);
                    stack.push((["a", "b"][step], scene.now_ns));
                }
                2..4 => {
                    scene.end(PUSH);
                    if let Some((name, start_ns)) = stack.pop() {
                        add(stack, name, 1, scene.now_ns - start_ns);
                    }
                }
                4..6 => {
                    scene.call("cudaFree", false, |_| {});
                    add(stack, "cudaFree", 1, 20);
                }
                _ => drop(scene.report()),
            }
        }
        for mut stack in stacks {
            while let Some((name, start_ns)) = stack.pop() {
                add(&stack, name, 0, scene.now_ns - start_ns);
            }
        }
        prop_assert_eq!(scene.nodes(), expected);
    }
}
