mod backlog;
mod graphs;
mod memory;
mod sampled;
mod tensors;

use std::collections::{BTreeMap, BTreeSet};

use gputrace_ebpf::control::LostCalls;
use proptest::prelude::*;

use super::*;
use crate::{
    collect::event::{Alloc, BlockId, Copy, Ends, Home, Place, Process, Queue, ThreadId},
    model::{
        Amount, Recording, Totals,
        testing::{self, alloc, row},
    },
    probes::api::{Direction, Space},
    report::{Class, Report},
    symbols::StackId,
    target::Pid,
};

const PROCESS: ProcessId = ProcessId(0);
const THREADS: usize = 4;

/// One traced process, with a clock.
struct Scene {
    fold: Fold,
    recording: Recording,
    now_ns: u64,
}

impl Scene {
    fn new(from_start: bool) -> Self {
        let mut fold = Fold::new(Run::default(), 0);
        let process =
            Process { pid: Pid(1), command: "test".into(), held: from_start, from_start, ..Process::default() };
        fold.event(Event::Process(PROCESS, process));
        Self { fold, recording: Recording::default(), now_ns: 0 }
    }

    fn advance(&mut self) -> u64 {
        self.now_ns += 1000;
        self.now_ns
    }

    /// Returns a call that begins now and succeeds.
    fn begin<'a>(&mut self, symbol: &str, action: Action<'a>) -> Call<'a> {
        testing::call(symbol, self.advance(), action)
    }

    fn call(&mut self, symbol: &str, action: Action) {
        self.call_as(symbol, action, |call| call);
    }

    /// Folds a call that begins now, after `change` has been applied to it.
    fn call_as<'a>(&mut self, symbol: &str, action: Action<'a>, change: impl FnOnce(Call<'a>) -> Call<'a>) {
        let call = change(self.begin(symbol, action));
        self.fold.event(Event::Call(call));
    }

    /// Allocates a device block whose address is its size.
    fn malloc(&mut self, bytes: u64) {
        self.call("cudaMalloc", Action::Alloc(alloc(bytes, bytes, Space::Device)));
    }

    fn free(&mut self, address: u64) {
        self.call("cudaFree", Action::Free(BlockId::Address(address)));
    }

    /// Loses a call that is made now.
    fn lose(&mut self, symbol: &str) {
        let now_ns = self.advance();
        self.lose_at(symbol, now_ns);
    }

    fn lose_at(&mut self, symbol: &str, last_ns: u64) {
        let calls = LostCalls { count: 1, last_ns, ..bytemuck::Zeroable::zeroed() };
        self.fold.event(Event::Lost { process: PROCESS, row: row(symbol), nested: false, calls });
    }

    fn tick(&mut self) {
        let now_ns = self.advance();
        self.recording.apply(self.fold.tick(now_ns));
    }

    fn finish(mut self) -> Recording {
        let now_ns = self.advance();
        self.recording.apply(self.fold.finish(now_ns, "the test ended".into()));
        self.recording
    }

    fn report(self) -> Report {
        Report::new(&self.finish())
    }
}

/// Returns the bytes, class and fate of each row, largest first.
fn leaks(report: &Report) -> Vec<(u64, Class, Option<&str>)> {
    report.leaks.iter().map(|leak| (leak.bytes, leak.class, leak.released_by.as_deref())).collect()
}

#[derive(Clone, Copy)]
struct Block {
    address: u64,
    bytes: u64,
    /// `None` for a block from before the attach.
    stack: Option<StackId>,
}

/// A call takes three steps, between which other threads run: it begins, takes effect, and returns.
#[derive(Clone, Copy)]
struct Open {
    block: Block,
    frees: bool,
    fails: bool,
    start_ns: u64,
    took_effect: bool,
}

/// A program on an allocator that hands out the lowest free address. It knows which block each free means.
#[derive(Default)]
struct Reference {
    taken: BTreeSet<u64>,
    /// Blocks that the program may free.
    held: Vec<Block>,
    open: [Option<Open>; THREADS],
    sites: BTreeMap<Option<StackId>, (Amount, Amount)>,
    unknown_frees: u64,
    errors: u64,
    /// The peak, if a free counts from its start, and if it counts from its return.
    peak_bytes: (u64, u64),
}

impl Reference {
    fn new(early_blocks: u64) -> Self {
        let held = (1..=early_blocks).map(|address| Block { address, bytes: 0, stack: None }).collect();
        Self { taken: (1..=early_blocks).collect(), held, ..Self::default() }
    }

    /// Moves a thread on by one step, with `dice` making its choices. Returns the call if this completes it.
    fn step(&mut self, thread: usize, dice: u32, now_ns: u64) -> Option<Call<'static>> {
        let Some(mut open) = self.open[thread].take() else {
            let (frees, fails) = (dice & 1 == 0 && !self.held.is_empty(), dice.is_multiple_of(7));
            let block = if frees {
                self.held.swap_remove(dice as usize / 2 % self.held.len())
            } else {
                // A failed allocation leaves whatever was in the pointer, which may be a live address.
                Block { address: 1, bytes: u64::from(dice) + 1, stack: Some(StackId(dice % 3)) }
            };
            self.open[thread] = Some(Open { block, frees, fails, start_ns: now_ns, took_effect: false });
            return None;
        };
        if open.took_effect {
            return Some(self.complete(open, thread, now_ns));
        }
        if open.frees && !open.fails {
            self.taken.remove(&open.block.address);
        } else if !open.fails {
            open.block.address = (1..).find(|address| self.taken.insert(*address)).unwrap();
        }
        self.open[thread] = Some(Open { took_effect: true, ..open });
        None
    }

    fn complete(
        &mut self,
        Open { block, frees, fails, start_ns, .. }: Open,
        thread: usize,
        end_ns: u64,
    ) -> Call<'static> {
        if frees == fails {
            self.held.push(block);
        }
        if fails {
            self.errors += 1;
        } else if block.stack.is_none() {
            self.unknown_frees += 1;
        } else {
            let (allocated, freed) = self.sites.entry(block.stack).or_default();
            let amount = if frees { freed } else { allocated };
            *amount = Amount { blocks: amount.blocks + 1, bytes: amount.bytes + block.bytes };
        }
        let held: u64 = self.held.iter().map(|block| block.bytes).sum();
        let leaving: u64 = self.open.iter().flatten().filter(|open| open.frees).map(|open| open.block.bytes).sum();
        self.peak_bytes = (self.peak_bytes.0.max(held), self.peak_bytes.1.max(held + leaving));

        let (symbol, action, stack) = match frees {
            true => ("cudaFree", Action::Free(BlockId::Address(block.address)), None),
            false => ("cudaMalloc", Action::Alloc(alloc(block.address, block.bytes, Space::Device)), block.stack),
        };
        let (thread, outcome) = (ThreadId(thread as u32), Outcome::Returned { end_ns, status: fails.into() });
        Call { thread, outcome, stack, ..testing::call(symbol, start_ns, action) }
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn ledgers_agree_with_a_program_that_knows_its_blocks(
        early_blocks in 0..4u64,
        schedule in prop::collection::vec((0..THREADS, 0..10_000u32, prop::bool::weighted(0.05)), 0..400),
    ) {
        let (mut scene, mut reference) = (Scene::new(early_blocks == 0), Reference::new(early_blocks));
        let mut step = |reference: &mut Reference, thread, dice, ends_interval| {
            if let Some(call) = reference.step(thread, dice, scene.advance()) {
                scene.fold.event(Event::Call(call));
            }
            if ends_interval {
                scene.tick();
            }
        };
        for (thread, dice, ends_interval) in schedule {
            step(&mut reference, thread, dice, ends_interval);
        }
        while let Some(thread) = reference.open.iter().position(Option::is_some) {
            step(&mut reference, thread, 0, false);
        }
        let Recording { tables, total, .. } = scene.finish();

        let sites = tables.sites.values().map(|site| (site.stack, (site.totals.allocated, site.totals.freed)));
        prop_assert_eq!(sites.collect::<BTreeMap<_, _>>(), reference.sites);
        prop_assert!(tables.sites.values().all(|site| site.uncertain == Amount::default()));
        let device: Totals = tables.spaces.get(&Space::Device).copied().unwrap_or_default();
        prop_assert_eq!(device.live().bytes, reference.held.iter().map(|block| block.bytes).sum::<u64>());
        prop_assert!((reference.peak_bytes.0..=reference.peak_bytes.1).contains(&device.peak_bytes));
        prop_assert_eq!((total.quality.unknown_frees, total.quality.missed_frees), (reference.unknown_frees, 0));
        prop_assert_eq!(total.calls.values().map(|stats| stats.errors).sum::<u64>(), reference.errors);
    }
}

#[test]
fn a_reset_releases_its_own_device_but_not_its_pools() {
    let mut scene = Scene::new(true);
    scene.malloc(400);
    scene.call("cudaSetDevice", Action::SetDevice(1));
    scene.malloc(300);
    scene.call("cudaMallocAsync", Action::Alloc(Alloc { pooled: true, ..alloc(200, 200, Space::Device) }));
    scene.call("cudaDeviceReset", Action::Reset(None));
    let report = scene.report();
    let rows = [(400, None), (300, Some("cudaDeviceReset")), (200, None)];
    assert_eq!(leaks(&report), rows.map(|(bytes, fate)| (bytes, Class::Unscanned, fate)));
    assert_eq!(report.memory.device.map(|usage| (usage.live_bytes, usage.frees)), Some((600, 0)));
}

#[test]
fn a_reset_casts_doubt_on_blocks_of_an_unknown_device() {
    let mut scene = Scene::new(false);
    scene.malloc(400);
    scene.call("cudaSetDevice", Action::SetDevice(1));
    scene.call("cudaDeviceReset", Action::Reset(None));
    assert_eq!(leaks(&scene.report()), [(400, Class::Uncertain, None)]);
}

#[test]
fn a_context_takes_only_its_own_blocks_with_it() {
    let mut scene = Scene::new(true);
    scene.malloc(400);
    for (context, bytes) in [(7, 300), (8, 200)] {
        scene.call("cuCtxCreate_v2", Action::NewContext { context, device: 0, primary: false });
        scene.call("cuMemAlloc_v2", Action::Alloc(alloc(bytes, bytes, Space::Device)));
    }
    scene.call("cuCtxDestroy_v2", Action::DestroyContext(7));
    scene.call("cuDevicePrimaryCtxReset_v2", Action::Reset(Some(0)));
    let rows = [(400, Some("cuDevicePrimaryCtxReset")), (300, Some("cuCtxDestroy")), (200, None)];
    assert_eq!(leaks(&scene.report()), rows.map(|(bytes, fate)| (bytes, Class::Unscanned, fate)));
}

#[test]
fn a_lost_free_casts_doubt_on_the_blocks_that_it_may_have_freed() {
    let mut scene = Scene::new(true);
    scene.malloc(400);
    scene.malloc(50);
    // The loss is counted apart from the buffer, and can be heard of before an allocation that preceded it.
    let queued = scene.begin("cudaMalloc", Action::Alloc(alloc(300, 300, Space::Device)));
    scene.lose("cudaFree");
    scene.fold.event(Event::Call(queued));
    scene.malloc(200);
    scene.free(50);
    let report = scene.report();
    assert_eq!(leaks(&report), [(700, Class::Uncertain, None), (200, Class::Unscanned, None)]);
    assert!(!report.quality.complete);
}

#[test]
fn a_lost_launch_casts_none() {
    let mut scene = Scene::new(true);
    scene.malloc(400);
    scene.lose("cudaLaunchKernel");
    assert_eq!(leaks(&scene.report()), [(400, Class::Unscanned, None)]);
}

#[test]
fn an_address_handed_out_twice_shows_a_missed_free() {
    let mut scene = Scene::new(true);
    scene.malloc(400);
    scene.malloc(400);
    let report = scene.report();
    assert_eq!(leaks(&report), [(400, Class::Unscanned, None)]);
    assert_eq!((report.quality.counters.missed_frees, report.quality.complete), (1, false));
}

#[test]
fn the_direction_of_a_default_copy_comes_from_the_ledger() {
    let (first, second, pinned, freed) = (0x1000, 0x2000, 0x3000, 0x4000);
    let at = |address| (address, Place::Unified { cpu_can_read: false });
    let pageable = (0x9000, Place::Unified { cpu_can_read: true });
    for (from, to, direction) in [
        (at(pinned), at(first + 99), Direction::HtoD),
        (at(first), pageable, Direction::DtoH),
        (at(first), at(first + 50), Direction::DtoD),
        (at(first), at(second), Direction::PtoP),
        (pageable, at(pinned), Direction::HtoH),
        (pageable, at(first + 100), Direction::Unknown),
        (at(freed), pageable, Direction::Unknown),
    ] {
        let mut scene = Scene::new(true);
        scene.call("cudaMallocHost", Action::Alloc(alloc(pinned, 100, Space::Pinned)));
        for (device, address) in [(0, first), (1, second), (1, freed)] {
            scene.call("cudaSetDevice", Action::SetDevice(device));
            scene.call("cudaMalloc", Action::Alloc(alloc(address, 100, Space::Device)));
        }
        scene.free(freed);
        let copies = [testing::copy(Ends::Found { from: from.1, to: to.1 }, [Some(from.0), Some(to.0)])];
        scene.call("cudaMemcpy", Action::Copy { copies: &copies, whole: true });
        let directions: Vec<_> = scene.report().copies.iter().map(|copies| copies.direction).collect();
        assert_eq!(directions, [direction], "{from:?} to {to:?}");
    }
}

#[test]
fn an_exited_process_adds_to_no_later_peak() {
    for exits_first in [false, true] {
        let (mut scene, worker) = (Scene::new(true), ProcessId(1));
        scene.fold.event(Event::Process(worker, Process { pid: Pid(2), ..Process::default() }));
        let call = scene.begin("cudaMalloc", Action::Alloc(alloc(100, 100, Space::Device)));
        scene.fold.event(Event::Call(Call { process: worker, thread: ThreadId(2), ..call }));
        if exits_first {
            scene.fold.event(Event::Exit(worker));
        }
        scene.malloc(200);
        scene.fold.event(Event::Exit(PROCESS));
        let Recording { meta, tables, .. } = scene.finish();
        let (device, sites) = (tables.spaces[&Space::Device], tables.sites.values());
        let own = device.live().bytes - 100;
        assert_eq!(device.peak_bytes, if exits_first { own.max(100) } else { own + 100 });
        assert_eq!(sites.map(|site| site.live_at_peak(device.peak_bytes).bytes).sum::<u64>(), device.peak_bytes);
        assert_eq!(meta.notes.iter().any(|note| note.text.contains("when they exited")), exits_first);
    }
}

#[test]
fn a_run_of_polls_is_one_wait_and_not_ready_is_no_error() {
    let mut scene = Scene::new(true);
    // Each call begins 1 µs after the one before, plus the pause, and takes 1 ns.
    let mut call = |symbol, pause_ns, status| {
        scene.now_ns += pause_ns;
        let outcome = |call: Call| Outcome::Returned { end_ns: call.start_ns + 1, status };
        scene.call_as(symbol, Action::None, |call| Call { outcome: outcome(call), ..call });
    };
    for (pause_ns, status) in [(0, 600), (0, 600), (1_000_000, 600), (0, 0), (0, 0)] {
        call("cudaEventQuery", pause_ns, status);
    }
    // Neither a thread that works between its polls nor a watchdog is waiting.
    call("cudaEventQuery", 0, 600);
    call("cudaEventRecord", 0, 0);
    call("cudaEventQuery", 0, 600);
    call("cudaEventQuery", 100_000_000, 700);
    scene.recording.apply(scene.fold.tick(scene.now_ns + 10));
    let report = Report::new(&scene.recording);
    let waits: Vec<_> = report.waits.iter().map(|it| (it.polling, it.count, it.total_ns, it.asleep_ns)).collect();
    assert_eq!(waits, [(true, 1, 1_003_001, 1_000_999)]);
    let polls = report.calls.iter().find(|call| &*call.name == "cudaEventQuery").unwrap();
    assert_eq!((polls.count, polls.errors, polls.answers[0].count), (8, Some(1), 5));
}
