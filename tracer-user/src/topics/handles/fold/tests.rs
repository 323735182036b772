use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;
use crate::probes::api;

const PRIMARY: Current = Current { device: Some(0), context: None };

fn row(symbol: &str) -> &'static Row {
    api::row_for_symbol(symbol.as_bytes()).unwrap()
}

/// A ledger, and the sum of the intervals that it has written.
#[derive(Default)]
struct Books {
    ledger: HandleLedger,
    total: Interval,
    now_ns: u64,
}

impl Books {
    /// A call that begins now and returns `status`.
    fn begin(&mut self, symbol: &str, handle: u64, status: i32) -> HandleCall {
        self.now_ns += 10;
        HandleCall {
            process: ProcessId(0),
            thread: ThreadId(1),
            row: row(symbol),
            start_ns: self.now_ns,
            outcome: Outcome::Returned { end_ns: self.now_ns + 1, status },
            nested: false,
            stack: None,
            handle,
            image: None,
        }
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
        let (mut books, mut references) = (Books::default(), BTreeMap::<u64, u64>::new());
        let (mut created, mut peak) = (0, 0);
        for (step, handle) in steps {
            // Retains and releases of a handle that is not here are those of one from before the attach.
            match (step, references.get_mut(&handle)) {
                (0, None) => {
                    books.call("clCreateUserEvent", handle);
                    references.insert(handle, 1);
                    created += 1;
                }
                (1, count) => {
                    books.call("clRetainEvent", handle);
                    count.into_iter().for_each(|count| *count += 1);
                }
                (2, count) => {
                    books.call("clReleaseEvent", handle);
                    count.into_iter().for_each(|count| *count -= 1);
                    references.retain(|_, count| *count != 0);
                }
                _ => _ = books.stats(HandleKind::Event),
            }
            peak = references.len().max(peak);
        }
        let (stats, live) = (books.stats(HandleKind::Event), references.len() as u64);
        prop_assert_eq!([stats.created, stats.destroyed, stats.live.last, stats.live.high], [created, created - live, live, peak as u64]);
    }
}

#[test]
fn a_destruction_that_returns_late_does_not_take_the_next_handle_of_that_value() {
    let mut books = Books::default();
    books.call("cudaEventCreate", 7);
    let late = books.begin("cudaEventDestroy", 7, 0);
    books.call("cudaEventCreate", 7);
    books.ledger.apply(&late, PRIMARY);
    let stats = books.stats(HandleKind::Event);
    assert_eq!([stats.created, stats.destroyed, stats.live.last, stats.live.high], [2, 1, 1, 1]);
}

#[test]
fn a_refused_destruction_counts_only_if_the_driver_had_shut_down() {
    let live_after = |status| {
        let mut books = Books::default();
        books.call("cuStreamCreate", 7);
        let call = books.begin("cudaStreamDestroy", 7, status);
        books.ledger.apply(&call, PRIMARY);
        books.stats(HandleKind::Stream).live.last
    };
    assert_eq!([0, DEINITIALIZED, 400].map(live_after), [0, 0, 1]);
}

#[test]
fn a_lost_destruction_casts_doubt_on_its_own_kind_up_to_its_time() {
    let mut books = Books::default();
    books.call("cudaEventCreate", 1);
    books.call("cudaStreamCreate", 2);
    books.ledger.lose(Some(row("cudaStreamCreate")), u64::MAX);
    books.ledger.lose(Some(row("cuEventDestroy_v2")), books.now_ns + 15);
    // The first of these was still in the buffer when the loss was reported.
    books.call("cudaEventCreate", 3);
    books.call("cudaEventCreate", 4);
    assert_eq!([HandleKind::Event, HandleKind::Stream].map(|kind| books.stats(kind).uncertain), [2, 0]);
    books.call("cudaEventDestroy", 1);
    assert_eq!(books.stats(HandleKind::Event).uncertain, 1);
}

#[test]
fn a_capture_into_a_graph_creates_none() {
    let mut books = Books::default();
    books.call("cudaStreamBeginCaptureToGraph", 7);
    books.call("cudaStreamEndCapture", 7);
    assert_eq!(books.stats(HandleKind::Graph).created, 0);
    books.call("cudaStreamEndCapture", 7);
    assert_eq!(books.stats(HandleKind::Graph).created, 1);
}

#[test]
fn a_site_counts_the_older_handles_that_were_destroyed_meanwhile() {
    let mut books = Books::default();
    let through_both_layers = |books: &mut Books, handle| {
        let (outer, inner) = (books.begin("cudaEventDestroy", handle, 0), books.begin("cuEventDestroy_v2", handle, 0));
        books.ledger.apply(&HandleCall { nested: true, ..inner }, PRIMARY);
        books.ledger.apply(&outer, PRIMARY);
    };
    through_both_layers(&mut books, 100);
    (1..=3).for_each(|handle| books.call("cudaEventCreate", handle));
    [101, 1, 102].into_iter().for_each(|handle| through_both_layers(&mut books, handle));
    books.call("cudaStreamDestroy", 103);
    ["clRetainEvent", "clReleaseEvent"].into_iter().for_each(|symbol| books.call(symbol, 104));
    books.call("cudaEventCreate", 4);
    // A shutdown that destroys the older ones excuses nothing.
    through_both_layers(&mut books, 105);
    let stats = books.stats(HandleKind::Event);
    assert_eq!([stats.live.last, stats.earlier_destroyed], [3, 2]);
}
