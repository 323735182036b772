//! Tests PyTorch's allocator against a plain list of its blocks, and the shutdown of a process.

use super::*;
use crate::{
    collect::event::{PyTorch, TensorAction, TensorChange, TensorTracing},
    model::Trend,
    probes::api::pytorch,
    report::floor,
    symbols::{self, Location, LocationId, PYTHON_MODULE},
};

const MIB: u64 = 1 << 20;
const TICK_NS: u64 = 500_000_000;

impl Scene {
    fn with_pytorch(from_start: bool) -> Self {
        let mut scene = Self::new(from_start);
        let pytorch = Some(PyTorch { tensors: TensorTracing::Traced, expandable_segments: false });
        scene.fold.event(Event::Process(PROCESS, Process { pytorch, from_start, ..Process::default() }));
        scene
    }

    /// `allocated` is the allocator's total after the change.
    fn tensor(&mut self, change: TensorChange, allocated: u64) {
        let action = Action::Tensor(TensorAction { change, device: 0, allocated, reserved: 1 << 40 });
        self.call_as(pytorch::USAGE, action, |call| Call { outcome: Outcome::Unobserved, ..call });
    }

    fn pass_ticks(&mut self, ticks: u64) {
        for _ in 0..ticks {
            self.now_ns += TICK_NS;
            self.tick();
        }
    }
}

/// A program keeps a block of the space in each of 16 ticks, frees them all after `idle` more, and then exits.
fn leak_then_exit(space: Space, is_python: bool, idle: u64) -> Recording {
    let mut scene = Scene::with_pytorch(true);
    let module = Some(if is_python { PYTHON_MODULE } else { "app" }.into());
    scene.fold.event(Event::Location(LocationId(0), Location { module, ..Location::default() }));
    scene.fold.event(Event::Stack(StackId(0), symbols::Stack { locations: vec![LocationId(0)], cut: None }));
    for block in 1..=16 {
        let (symbol, action) = match space {
            Space::Heap => ("malloc", Action::Heap { freed: 0, by: 0, allocated: Some(block), bytes: Some(MIB) }),
            Space::Tensor => {
                let change = TensorChange::Alloc { address: block, bytes: MIB };
                let action = TensorAction { change, device: 0, allocated: block * MIB, reserved: 0 };
                (pytorch::USAGE, Action::Tensor(action))
            }
            _ => ("cudaMalloc", Action::Alloc(alloc(block, MIB, space))),
        };
        scene.call_as(symbol, action, |call| Call { stack: Some(StackId(0)), ..call });
        scene.pass_ticks(1);
    }
    scene.pass_ticks(idle);
    for block in 1..=16 {
        match space {
            Space::Heap => scene.call("free", Action::Heap { freed: block, by: 0, allocated: None, bytes: None }),
            Space::Tensor => scene.tensor(TensorChange::Free { address: block, bytes: MIB }, (16 - block) * MIB),
            _ => scene.free(block),
        }
    }
    scene.pass_ticks(2);
    scene.fold.event(Event::Exit(PROCESS));
    scene.finish()
}

#[test]
fn in_every_space_a_leak_is_shown_as_it_was_before_the_interpreters_shutdown() {
    for space in [Space::Device, Space::Pinned, Space::Heap, Space::Tensor] {
        let recording = leak_then_exit(space, true, 4);
        let report = Report::new(&recording);
        let rows: Vec<_> =
            report.leak_rows().iter().map(|it| (it.space, it.bytes, it.freed_in_shutdown_bytes, it.trend)).collect();
        assert_eq!(rows, [(space, 16 * MIB, 16 * MIB, Some(Trend::Growing))]);
        assert_eq!((report.findings.len(), floor::rise(&recording, &report).bytes), (1, 16 * MIB));
    }
}

#[test]
fn native_code_that_cleans_up_and_a_program_that_goes_on_have_no_shutdown() {
    for (is_python, idle) in [(false, 4), (true, 30)] {
        let recording = leak_then_exit(Space::Device, is_python, idle);
        let report = Report::new(&recording);
        assert_eq!((report.leak_rows().len(), floor::rise(&recording, &report).bytes), (0, 0));
    }
}

#[test]
fn a_total_that_the_blocks_do_not_account_for_is_said() {
    let is_complete = |second_total| {
        let mut scene = Scene::with_pytorch(false);
        scene.tensor(TensorChange::Alloc { address: 1, bytes: 10 }, 110);
        scene.tensor(TensorChange::Alloc { address: 2, bytes: 10 }, second_total);
        scene.report().quality.complete
    };
    assert_eq!([120, 130].map(is_complete), [true, false]);
}

#[test]
fn failures_without_end_take_bounded_room_and_are_all_counted() {
    let mut scene = Scene::with_pytorch(false);
    for bytes in 1..=1000 {
        scene.tensor(TensorChange::OutOfMemory { bytes }, 0);
        scene.pass_ticks(u64::from(bytes % 100 == 0));
    }
    let rows = scene.report().out_of_memory;
    assert_eq!((rows.len(), rows.iter().map(|row| row.failures.count).sum::<u64>()), (32, 1000));
    assert_eq!(rows[0].requested_bytes, Some(1000));
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// Each step frees the block at an address if there is one, and otherwise allocates it.
    #[test]
    fn the_figures_are_those_of_a_plain_list(
        earlier in prop::collection::btree_map(1..12u64, 1..1000u64, 0..8),
        steps in prop::collection::vec((1..12u64, 1..1000u64, any::<bool>()), 1..60),
    ) {
        let mut scene = Scene::with_pytorch(false);
        let (mut earlier, mut seen, mut frees) = (earlier, BTreeMap::new(), 0);
        let sum = |blocks: &BTreeMap<u64, u64>| blocks.values().sum::<u64>();
        let mut peak = sum(&earlier);
        for &(address, bytes, ticks) in &steps {
            let freed = earlier.remove(&address).or_else(|| seen.remove(&address));
            seen.extend(freed.is_none().then_some((address, bytes)));
            let change = freed.map_or(TensorChange::Alloc { address, bytes }, |bytes| TensorChange::Free { address, bytes });
            scene.tensor(change, sum(&earlier) + sum(&seen));
            scene.pass_ticks(ticks.into());
            (frees, peak) = (frees + u64::from(freed.is_some()), peak.max(sum(&earlier) + sum(&seen)));
        }
        let report = scene.report();
        prop_assert!(report.quality.complete && report.leaks.is_empty() && report.ledgers.is_empty());
        let tensors = report.tensors.unwrap();
        let it = &tensors.allocators[0];
        prop_assert_eq!((it.allocs, it.frees, it.peak_allocated_bytes), (steps.len() as u64 - frees, frees, peak));
        prop_assert_eq!((it.allocated_bytes, it.allocated_before_bytes), (sum(&earlier) + sum(&seen), Some(sum(&earlier))));
        prop_assert_eq!(tensors.sites.iter().map(|row| row.bytes).sum::<u64>(), sum(&seen));
    }
}
