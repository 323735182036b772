use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;
use crate::{
    collect::event::{Action, Call},
    model::testing::{self, row},
};

const PRIMARY: Current = Current { device: Some(0), context: None };

/// A ledger, and the sum of the intervals that it has written.
#[derive(Default)]
struct Scene {
    ledger: HandleLedger,
    total: Interval,
    now_ns: u64,
}

impl Scene {
    /// Returns a call that begins now and returns `status`.
    fn begin(&mut self, symbol: &str, handle: u64, status: i32) -> HandleCall {
        self.now_ns += 10;
        let Call { process, thread, row, start_ns, nested, stack, .. } =
            testing::call(symbol, self.now_ns, Action::None);
        let outcome = Outcome::Returned { end_ns: start_ns + 1, status };
        HandleCall { process, thread, row, start_ns, outcome, nested, stack, handle, image: None }
    }

    fn call(&mut self, symbol: &str, handle: u64) {
        let call = self.begin(symbol, handle, 0);
        self.ledger.apply(&call, PRIMARY);
    }

    fn stats(&mut self, kind: HandleKind) -> HandleStats {
        let mut interval = Interval::default();
        self.ledger.close(ProcessId(0), &mut interval);
        self.total.absorb(&interval);
        self.total.handles.iter().find(|(site, _)| site.kind == kind).map(|(_, it)| it.clone()).unwrap_or_default()
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_live_handles_are_those_with_a_reference(steps in prop::collection::vec((0..4usize, 1..6u64), 0..80)) {
        let (mut scene, mut references) = (Scene::default(), BTreeMap::<u64, u64>::new());
        let (mut created, mut peak) = (0, 0);
        for (step, handle) in steps {
            // Retains and releases of a handle that is not here are those of one from before the attach.
            match (step, references.get_mut(&handle)) {
                (0, None) => {
                    scene.call("clCreateUserEvent", handle);
                    references.insert(handle, 1);
                    created += 1;
                }
                (1, count) => {
                    scene.call("clRetainEvent", handle);
                    count.into_iter().for_each(|count| *count += 1);
                }
                (2, count) => {
                    scene.call("clReleaseEvent", handle);
                    count.into_iter().for_each(|count| *count -= 1);
                    references.retain(|_, count| *count != 0);
                }
                _ => _ = scene.stats(HandleKind::Event),
            }
            peak = references.len().max(peak);
        }
        let (stats, live) = (scene.stats(HandleKind::Event), references.len() as u64);
        prop_assert_eq!([stats.created, stats.destroyed, stats.live.last, stats.live.high], [created, created - live, live, peak as u64]);
    }
}

#[test]
fn a_destruction_that_returns_late_does_not_take_the_next_handle_of_that_value() {
    let mut scene = Scene::default();
    scene.call("cudaEventCreate", 7);
    let late = scene.begin("cudaEventDestroy", 7, 0);
    scene.call("cudaEventCreate", 7);
    scene.ledger.apply(&late, PRIMARY);
    let stats = scene.stats(HandleKind::Event);
    assert_eq!([stats.created, stats.destroyed, stats.live.last, stats.live.high], [2, 1, 1, 1]);
}

#[test]
fn a_refused_destruction_counts_only_if_the_driver_had_shut_down() {
    let live_after = |status| {
        let mut scene = Scene::default();
        scene.call("cuStreamCreate", 7);
        let call = scene.begin("cudaStreamDestroy", 7, status);
        scene.ledger.apply(&call, PRIMARY);
        scene.stats(HandleKind::Stream).live.last
    };
    assert_eq!([0, DEINITIALIZED, 400].map(live_after), [0, 0, 1]);
}

#[test]
fn a_lost_destruction_casts_doubt_on_its_own_kind_up_to_its_time() {
    let mut scene = Scene::default();
    scene.call("cudaEventCreate", 1);
    scene.call("cudaStreamCreate", 2);
    scene.ledger.lose(Some(row("cudaStreamCreate")), u64::MAX);
    scene.ledger.lose(Some(row("cuEventDestroy_v2")), scene.now_ns + 15);
    // The first of these was still in the buffer when the loss was reported.
    scene.call("cudaEventCreate", 3);
    scene.call("cudaEventCreate", 4);
    assert_eq!([HandleKind::Event, HandleKind::Stream].map(|kind| scene.stats(kind).uncertain), [2, 0]);
    scene.call("cudaEventDestroy", 1);
    assert_eq!(scene.stats(HandleKind::Event).uncertain, 1);
}

#[test]
fn a_capture_into_a_graph_creates_none() {
    let mut scene = Scene::default();
    scene.call("cudaStreamBeginCaptureToGraph", 7);
    scene.call("cudaStreamEndCapture", 7);
    assert_eq!(scene.stats(HandleKind::Graph).created, 0);
    scene.call("cudaStreamEndCapture", 7);
    assert_eq!(scene.stats(HandleKind::Graph).created, 1);
}

#[test]
fn a_site_counts_the_older_handles_that_were_destroyed_meanwhile() {
    let mut scene = Scene::default();
    let through_both_layers = |scene: &mut Scene, handle| {
        let (outer, inner) = (scene.begin("cudaEventDestroy", handle, 0), scene.begin("cuEventDestroy_v2", handle, 0));
        scene.ledger.apply(&HandleCall { nested: true, ..inner }, PRIMARY);
        scene.ledger.apply(&outer, PRIMARY);
    };
    through_both_layers(&mut scene, 100);
    (1..=3).for_each(|handle| scene.call("cudaEventCreate", handle));
    [101, 1, 102].into_iter().for_each(|handle| through_both_layers(&mut scene, handle));
    scene.call("cudaStreamDestroy", 103);
    ["clRetainEvent", "clReleaseEvent"].into_iter().for_each(|symbol| scene.call(symbol, 104));
    scene.call("cudaEventCreate", 4);
    // A shutdown that destroys the older ones excuses nothing.
    through_both_layers(&mut scene, 105);
    let stats = scene.stats(HandleKind::Event);
    assert_eq!([stats.live.last, stats.earlier_destroyed], [3, 2]);
}
