//! Tests what is reported of memory where calls fail or may have been missed.

use super::*;
use crate::{
    collect::event::MemoryAction,
    model::{BadFreeKind, HostMemory, PoolOrigin},
    report::FindingKind,
};

impl Scene {
    fn fail(&mut self, symbol: &str, action: Action, status: i32) {
        let call = self.begin(symbol, action);
        self.fold.event(Event::Call(Call { outcome: Outcome::Returned { end_ns: call.start_ns, status }, ..call }));
    }

    fn create(&mut self, handle: u64, bytes: u64) {
        let (block, home) = (Some(BlockId::Counted(handle)), Home::Device(Some(0)));
        self.call("cuMemCreate", Action::Alloc(Alloc { block, home, ..alloc(0, bytes, Space::Device) }));
    }
}

#[test]
fn a_release_of_the_primary_context_ends_it_only_if_every_reference_is_known() {
    for (from_start, runtime, released) in [(true, false, true), (false, false, false), (true, true, false)] {
        let mut scene = Scene::new(from_start);
        scene.call("cuDevicePrimaryCtxRetain", Action::NewContext { context: 7, device: 0, primary: true });
        scene.call("cuCtxSetCurrent", Action::SetContext(7));
        scene.call(if runtime { "cudaMalloc" } else { "cuMemAlloc_v2" }, Action::Alloc(alloc(8, 8, Space::Device)));
        scene.call("cuDevicePrimaryCtxRelease", Action::Memory(MemoryAction::ReleasePrimaryContext(0)));
        assert_eq!(leaks(&scene.report()), [(8, Class::Unscanned, released.then_some("cuDevicePrimaryCtxRelease"))]);
    }
}

#[test]
fn a_lost_unmap_or_release_casts_doubt_on_a_handle() {
    for symbol in ["cuMemUnmap", "cuMemRelease"] {
        let mut scene = Scene::new(true);
        scene.create(7, 400);
        scene.lose(symbol);
        assert_eq!(leaks(&scene.report()), [(400, Class::Uncertain, None)]);
    }
}

#[test]
fn after_a_lost_pinning_nothing_is_called_pageable() {
    let mut scene = Scene::new(true);
    let copy = testing::copy(Ends::Stated(Direction::HtoD), [Some(0x9000), None]);
    scene.call("cudaMemcpy", Action::Copy { copies: &[copy, copy], whole: true });
    scene.lose_at("cudaHostRegister", 0);
    scene.call("cudaMemcpy", Action::Copy { copies: &[copy], whole: true });
    let rows: Vec<_> = scene.report().transfers.iter().map(|row| (row.host_memory, row.count)).collect();
    assert_eq!(rows, [(Some(HostMemory::Pageable), 2), (Some(HostMemory::Unknown), 1)]);
}

#[test]
fn a_pool_from_before_the_attach_has_no_device_or_threshold() {
    let mut scene = Scene::new(false);
    scene.call("cudaSetDevice", Action::SetDevice(1));
    let block = Alloc { pooled: true, home: Home::Pool(7), ..alloc(8, 8, Space::Device) };
    scene.call("cudaMallocFromPoolAsync", Action::Alloc(block));
    let pools: Vec<_> = scene.report().pools.iter().map(|it| (it.origin, it.device, it.release_threshold)).collect();
    assert_eq!(pools, [(PoolOrigin::Unknown, None, None)]);
}

#[test]
fn only_a_refused_free_of_a_freed_block_is_a_double_one() {
    let (mut scene, free) = (Scene::new(true), Action::Free(BlockId::Address(400)));
    scene.malloc(400);
    scene.free(400);
    // The runtime is unloading.
    scene.fail("cudaFree", free, 4);
    scene.fail("cudaFree", free, 1);
    scene.tick();
    scene.fail("cudaFree", free, 1);
    scene.malloc(400);
    scene.fail("cudaFreeHost", free, 1);
    let rows: Vec<_> = scene.report().bad_frees.iter().map(|row| (row.kind, row.failures.count)).collect();
    assert_eq!(rows, [(BadFreeKind::Double, 2), (BadFreeKind::Invalid, 1)]);
}

#[test]
fn a_shortage_shows_its_own_device_as_it_was() {
    let mut scene = Scene::new(true);
    scene.create(7, 400);
    scene.call("cudaSetDevice", Action::SetDevice(1));
    scene.malloc(300);
    scene.fail("cudaMalloc", Action::Alloc(alloc(0, 999, Space::Device)), 2);
    scene.free(300);
    let report = scene.report();
    let [row] = &report.out_of_memory[..] else { panic!("{:?}", report.out_of_memory) };
    assert_eq!((row.device, row.requested_bytes, row.live_bytes, row.holders.len()), (Some(1), Some(999), 300, 1));
}

#[test]
fn without_probes_on_the_driver_nothing_is_called_pageable() {
    let mut scene = Scene::new(true);
    scene.fold.miss_driver();
    scene.fold.event(Event::Process(PROCESS, Process { from_start: true, ..Process::default() }));
    let copy = testing::copy(Ends::Stated(Direction::HtoD), [Some(0x9000), None]);
    scene.call("cudaMemcpy", Action::Copy { copies: &[copy], whole: true });
    assert_eq!(scene.report().transfers[0].host_memory, Some(HostMemory::Unknown));
}

#[test]
fn a_shortage_and_a_double_free_are_findings_and_other_failures_are_not() {
    let stakes = |alloc_status: i32, free_status: i32| {
        let mut scene = Scene::new(true);
        scene.malloc(400);
        scene.free(400);
        scene.fail("cudaMalloc", Action::Alloc(alloc(0, 999, Space::Device)), alloc_status);
        scene.fail("cudaFree", Action::Free(BlockId::Address(400)), free_status);
        scene.report().findings.into_iter().map(|it| (it.kind, it.bytes_at_stake)).collect::<Vec<_>>()
    };
    assert_eq!(stakes(2, 1), [(FindingKind::OutOfMemory, Some(999)), (FindingKind::BadFree, Some(400))]);
    assert!(stakes(100, 4).is_empty());
}
