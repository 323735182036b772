//! Events for the tests of the folds.

use crate::{
    collect::event::{Action, Alloc, BlockId, Call, Copy, Ends, Home, Outcome, Queue, ThreadId},
    probes::api::{self, Row, Space},
    target::ProcessId,
};

pub fn row(symbol: &str) -> &'static Row {
    api::row_for_symbol(symbol.as_bytes()).unwrap()
}

/// Returns an outermost call of process 0 and thread 0, which succeeds after 1 ns.
pub fn call<'a>(symbol: &str, start_ns: u64, action: Action<'a>) -> Call<'a> {
    let (process, thread, outcome) = (ProcessId(0), ThreadId(0), Outcome::Returned { end_ns: start_ns + 1, status: 0 });
    let (row, queue) = (row(symbol), Queue::None);
    Call { process, thread, row, start_ns, outcome, nested: false, stepped: false, stack: None, action, queue }
}

pub fn alloc(address: u64, bytes: u64, space: Space) -> Alloc {
    let block = Some(BlockId::Address(address));
    Alloc { block, space, bytes: Some(bytes), pooled: false, element_bytes: None, home: Home::Current }
}

/// Returns a synchronous copy of one byte.
pub fn copy(ends: Ends, pointers: [Option<u64>; 2]) -> Copy {
    Copy { ends, units: Some(1), elements_of: None, pointers, devices: [None; 2], synchronous: true }
}
