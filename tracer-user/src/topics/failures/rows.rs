//! Calls that ran out of memory, with the ledger at that moment, and frees that were refused.

pub mod diagnosis;

use std::{cmp::Reverse, sync::Arc};

use serde::Serialize;

use crate::{
    model::{BadFreeKind, Caller, LedgerKey, OutOfMemoryEvent, Recording, Repeated},
    probes::api::{self, Space},
    report::{Diagnosis, Holder, Origin, Place, Stack, StackCache, number_text, or_unknown, pid},
    target::Pid,
    text,
    topics::{memory::rows::origin::join_holders, tensors::rows::cuda_blocks::Use},
};

/// The places that are named for one failure.
const MAX_HOLDERS: usize = 10;

/// The failed calls of one function from one stack.
#[derive(Clone, Debug, Serialize)]
pub struct Failures {
    pub pid: Option<Pid>,
    pub name: Arc<str>,
    /// The error of the last of these calls.
    pub error: String,
    pub count: u64,
    pub first_ns: u64,
    pub last_ns: u64,
    pub place: Option<Arc<Place>>,
    pub stack: Option<Arc<Stack>>,
}

impl Failures {
    fn new<T>(pid: Option<Pid>, name: Arc<str>, error: String, seen: &Repeated<T>, stack: Option<Arc<Stack>>) -> Self {
        let place = stack.as_ref().and_then(|stack| stack.place.clone());
        Self { pid, name, error, count: seen.count, first_ns: seen.first_ns, last_ns: seen.last_ns, place, stack }
    }

    fn of<T>(recording: &Recording, stacks: &mut StackCache, caller: &Caller, seen: &Repeated<T>, status: i32) -> Self {
        let error = api::error_name(caller.function.layer, status).unwrap_or_else(|| format!("error {status}"));
        let stack = stacks.of(recording, caller.stack);
        Self::new(pid(recording, caller.process), caller.function.name.clone(), error, seen, stack)
    }

    /// Returns text such as `pid 4242, 3 times, last at 1.20 s, with cudaErrorMemoryAllocation`.
    pub fn when_text(&self) -> String {
        let times =
            if self.count == 1 { String::new() } else { format!("{}, last ", text::counted(self.count, "time")) };
        let pid = number_text(self.pid);
        format!("pid {pid}, {times}at {}, with {}", text::duration(self.last_ns), self.error)
    }
}

/// Allocations from one stack that ran out of memory. Every field but `failures` describes the last of them.
#[derive(Clone, Debug, Serialize)]
pub struct OutOfMemory {
    #[serde(flatten)]
    pub failures: Failures,
    /// This is `None` if the function is no allocator, or the size could not be read.
    pub requested_bytes: Option<u64>,
    pub space: Space,
    pub device: Option<u32>,
    /// What the process's ledger held there.
    pub live_bytes: u64,
    pub live_blocks: u64,
    /// The largest places among that, largest first.
    pub holders: Vec<Holder>,
    /// This is set only for a failure that PyTorch's allocator reported.
    #[serde(flatten)]
    pub diagnosis: Option<Diagnosis>,
}

impl OutOfMemory {
    /// Returns text such as `cudaMalloc could not get 2.0 GiB of device memory on device 0, with 15 GiB traced in 3
    /// blocks`.
    pub fn headline(&self) -> String {
        let wanted = self.requested_bytes.map(|bytes| format!("{} of ", text::bytes(bytes))).unwrap_or_default();
        let device = self.device.map(|device| format!(" on device {device}")).unwrap_or_default();
        if let Some(Diagnosis { allocated_bytes, reserved_bytes, .. }) = self.diagnosis {
            let [requested, allocated, reserved] =
                [self.requested_bytes.unwrap_or(0), allocated_bytes, reserved_bytes].map(text::bytes);
            return format!(
                "PyTorch could not get {requested}{device}, with {allocated} allocated and {reserved} reserved"
            );
        }
        format!(
            "{} could not get {wanted}{} memory{device}, with {} traced in {}",
            self.failures.name,
            self.space.name(),
            text::bytes(self.live_bytes),
            text::counted(self.live_blocks, "block"),
        )
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct BadFree {
    pub kind: BadFreeKind,
    #[serde(flatten)]
    pub failures: Failures,
    /// This and the fields below describe the last such free. The address is in hexadecimal, as JSON's numbers may not
    /// hold it.
    pub address: String,
    pub bytes: Option<u64>,
    /// Where the block was allocated, if one is known.
    pub block: Option<Origin>,
    pub first_free_ns: Option<u64>,
    pub first_free_stack: Option<Arc<Stack>>,
}

impl BadFree {
    /// Returns text such as `Double free: cudaFree of 0x7f00, a block of 4.0 KiB from load (train.c:12) that was freed
    /// at 1.20 s`.
    pub fn headline(&self) -> String {
        let (name, address, size) = (&self.failures.name, &self.address, or_unknown(self.bytes, text::bytes));
        let Some(block) = &self.block else {
            return format!("Invalid free: {name} of {address}, where no block is known");
        };
        let block = format!("{} block of {size} from {}", block.space.name(), block.place_text());
        match self.kind {
            BadFreeKind::Double => {
                let at = or_unknown(self.first_free_ns, text::duration);
                format!("Double free: {name} of {address}, a {block} that was freed at {at}")
            }
            BadFreeKind::Interior => format!("Invalid free: {name} of {address}, which is inside a {block}"),
            BadFreeKind::Invalid => format!("Invalid free: {name} refused {address}, a live {block}"),
        }
    }
}

/// Returns the largest places among the sites, which must come largest first.
pub(crate) fn holders_by_place(sites: impl IntoIterator<Item = Holder>) -> Vec<Holder> {
    join_holders(sites).into_iter().take(MAX_HOLDERS).collect()
}

/// Says whether PyTorch's cache made the call. It then gives back its free segments and tries again, and reports a
/// failure of its own if that does not help.
fn is_retried(recording: &Recording, stacks: &mut StackCache, caller: &Caller, event: &OutOfMemoryEvent) -> bool {
    let ledger = LedgerKey { process: caller.process, space: event.space, device: event.device };
    let stack = stacks.of(recording, caller.stack);
    Use::of(recording, ledger, &caller.function.name, stack.as_deref()) == Some(Use::Segment)
}

/// Says so if PyTorch's cache has had to retry, and has always recovered.
pub(crate) fn retries_note(recording: &Recording, stacks: &mut StackCache) -> Option<String> {
    let incidents = &recording.total.incidents;
    let retried =
        incidents.out_of_memory.iter().filter(|(caller, seen)| is_retried(recording, stacks, caller, &seen.last));
    let times = text::counted(retried.map(|(_, seen)| seen.count).reduce(u64::saturating_add)?, "time");
    let advice = "It recovered by giving back its free segments, which is slow.";
    incidents.tensor_failures.is_empty().then(|| format!("CUDA refused PyTorch's cache more memory {times}. {advice}"))
}

/// Lists the failures with the latest first, since an allocator may recover from the earlier ones.
pub(crate) fn out_of_memory(recording: &Recording, stacks: &mut StackCache) -> Vec<OutOfMemory> {
    let all = recording.total.incidents.out_of_memory.iter();
    let own: Vec<_> = all.filter(|(caller, seen)| !is_retried(recording, stacks, caller, &seen.last)).collect();
    let rows = own.into_iter().map(|(caller, seen)| {
        let holders = seen.last.holders.iter().filter_map(|site| Holder::new(recording, stacks, *site));
        OutOfMemory {
            holders: holders_by_place(holders),
            diagnosis: None,
            failures: Failures::of(recording, stacks, caller, seen, seen.last.status),
            requested_bytes: seen.last.requested_bytes,
            space: seen.last.space,
            device: seen.last.device,
            live_bytes: seen.last.live.bytes,
            live_blocks: seen.last.live.blocks,
        }
    });
    let mut rows: Vec<_> = rows.collect();
    rows.extend(diagnosis::out_of_memory(recording, stacks));
    rows.sort_by_key(|row| Reverse(row.failures.last_ns));
    rows
}

/// Lists the refused frees, with double frees first, and then the earliest.
pub(crate) fn bad_frees(recording: &Recording, stacks: &mut StackCache) -> Vec<BadFree> {
    let rows = recording.total.incidents.bad_frees.iter().map(|((caller, kind, site), seen)| BadFree {
        kind: *kind,
        failures: Failures::of(recording, stacks, caller, seen, seen.last.status),
        address: format!("{:#x}", seen.last.address),
        bytes: seen.last.bytes,
        block: site.and_then(|site| Origin::of_site(recording, site, stacks)),
        first_free_ns: seen.last.first_free.map(|(at_ns, _)| at_ns),
        first_free_stack: seen.last.first_free.and_then(|(_, stack)| stacks.get(&recording.tables, stack?)),
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|row| (row.kind, row.failures.first_ns));
    rows
}
