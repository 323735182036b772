//! PyTorch's `OutOfMemoryError`: who held the memory at that moment, and whether it was a leak, a peak or fragmentation.

use std::sync::Arc;

use serde::Serialize;

use super::holders_by_place;
use crate::{
    model::{LedgerKey, Recording, Repeated, TensorFailure, TensorHolder},
    probes::api::{Space, pytorch},
    report::{Bucket, Failures, Frame, Holder, Origin, OutOfMemory, Place, Stack, StackCache, groups, json_name, pid},
    target::ProcessId,
    text,
    topics::memory::rows::blame::{self, LEAST_GROWTH_BYTES, Suspect},
};

/// Fragmentation is blamed only if this part of the cache is free. Some always is, between the last blocks.
const FRAGMENTED_PART: u64 = 20;
/// Nor is it blamed beside a leak that is this many times as large.
const DWARFED: u64 = 4;
/// This many blocks through one stack suggest a loop that keeps them.
const MANY_BLOCKS: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// Tensors that kept growing took the room.
    Leak,
    /// The work itself needs more than there is.
    Peak,
    /// The cache has enough free bytes, but not in one piece.
    Fragmentation,
    /// Nothing was seen to grow, but most of the memory is from before the attach, or piled up too fast to be judged.
    Unknown,
}

#[derive(Clone, Debug, Serialize)]
pub struct Diagnosis {
    /// This and the next two include what was there before the attach.
    pub allocated_bytes: u64,
    pub reserved_bytes: u64,
    pub allocated_before_bytes: u64,
    pub cause: Cause,
    /// The line that is to blame, if one is known.
    pub culprit: Option<Arc<Place>>,
    /// What that line holds, or asked for; with fragmentation, the free bytes that its tensors strand.
    pub culprit_bytes: Option<u64>,
    pub expandable_segments: bool,
    #[serde(skip)]
    pub culprit_stack: Option<Arc<Stack>>,
}

pub(crate) fn out_of_memory(recording: &Recording, stacks: &mut StackCache) -> Vec<OutOfMemory> {
    let failures = recording.total.incidents.tensor_failures.iter();
    failures.map(|((process, _), seen)| row(recording, *process, seen, stacks)).collect()
}

fn row(
    recording: &Recording,
    process: ProcessId,
    seen: &Repeated<TensorFailure>,
    stacks: &mut StackCache,
) -> OutOfMemory {
    let failure = &seen.last;
    let stack = stacks.of(recording, failure.stack);
    let origin = |it: &TensorHolder| Some((*it, Origin::of_site(recording, it.site, stacks)?));
    let holders: Vec<_> = failure.holders.iter().filter_map(origin).collect();
    let ledger = LedgerKey { process, space: Space::Tensor, device: Some(failure.device) };
    let (cause, culprit) = AtFailure { recording, ledger, at_ns: seen.last_ns, failure, holders: &holders }
        .diagnose(stack.clone(), stacks);
    let culprit_stack = culprit.as_ref().and_then(|(stack, _)| stack.clone());
    let sites = holders.into_iter().map(|(it, origin)| Holder { bytes: it.held.bytes, blocks: it.held.blocks, origin });
    let error = "OutOfMemoryError".into();
    OutOfMemory {
        failures: Failures::new(pid(recording, process), pytorch::ALLOCATOR.into(), error, seen, stack),
        requested_bytes: Some(failure.requested_bytes),
        space: Space::Tensor,
        device: Some(failure.device),
        live_bytes: failure.live.bytes,
        live_blocks: failure.live.blocks,
        holders: holders_by_place(sites),
        diagnosis: Some(Diagnosis {
            allocated_bytes: failure.totals.allocated,
            reserved_bytes: failure.totals.reserved,
            allocated_before_bytes: failure.totals.before_attach,
            cause,
            culprit: culprit_stack.as_ref().and_then(|stack| stack.place.clone()),
            culprit_bytes: culprit.map(|(_, bytes)| bytes),
            expandable_segments: has_expandable_segments(recording, process),
            culprit_stack,
        }),
    }
}

/// Says whether PyTorch uses expandable segments. A program can also turn them on itself. The cache then gets its
/// memory from `cuMemCreate`, and fails there.
fn has_expandable_segments(recording: &Recording, process: ProcessId) -> bool {
    let pytorch = recording.meta.processes.get(&process).and_then(|process| process.pytorch.as_ref());
    let mut failed = recording.total.incidents.out_of_memory.keys();
    pytorch.is_some_and(|pytorch| pytorch.expandable_segments)
        || failed.any(|caller| caller.process == process && &*caller.function.name == "cuMemCreate")
}

/// The stack of a line that is blamed, and its bytes.
type Blamed = (Option<Arc<Stack>>, u64);

struct AtFailure<'a> {
    recording: &'a Recording,
    ledger: LedgerKey,
    at_ns: u64,
    failure: &'a TensorFailure,
    holders: &'a [(TensorHolder, Origin)],
}

impl AtFailure<'_> {
    /// Finds the cause and the line to blame. `requester` is the stack of the request.
    fn diagnose(&self, requester: Option<Arc<Stack>>, stacks: &mut StackCache) -> (Cause, Option<Blamed>) {
        let TensorFailure { requested_bytes: requested, totals, .. } = *self.failure;
        let free = totals.reserved.saturating_sub(totals.allocated);
        let grower = self.grower(stacks);
        let grown = grower.as_ref().map_or(0, |(_, bytes)| *bytes);
        if free >= requested && free >= totals.reserved / FRAGMENTED_PART && free > grown / DWARFED {
            let stranding = self.largest(|holder| holder.stranded_bytes).filter(|(_, bytes)| *bytes >= free / 4);
            return (Cause::Fragmentation, stranding);
        }
        // Without the leak the request would have fitted, or it has fitted before.
        if grown >= LEAST_GROWTH_BYTES && (grown >= requested || self.has_fitted_before()) {
            return (Cause::Leak, grower);
        }
        let holder = self.largest(|holder| holder.held.bytes).filter(|(_, bytes)| *bytes > requested);
        if totals.before_attach / 3 > self.failure.live.bytes.saturating_add(requested) {
            return (Cause::Unknown, None);
        }
        if let Some(pile) = self.young_pile() {
            return (Cause::Unknown, Some(pile));
        }
        (Cause::Peak, holder.or(Some((requester, requested))))
    }

    fn grower(&self, stacks: &mut StackCache) -> Option<Blamed> {
        let growing = self.holders.iter().filter_map(|(it, origin)| {
            Some(Suspect {
                site: it.site,
                stack: origin.stack.clone(),
                held: it.held,
                bytes_per_second: it.growth? as f64,
            })
        });
        let culprits = blame::culprits(self.recording, stacks, (self.ledger, self.at_ns), growing.collect());
        culprits.first().map(|culprit| (culprit.stack.clone(), culprit.held().bytes))
    }

    /// Returns the largest holder, if it has kept many blocks in too short a time for a trend. Inside a module those
    /// are the activations or weights of its layers.
    fn young_pile(&self) -> Option<Blamed> {
        let (holder, origin) = self.holders.first()?;
        let is_young = self.recording.tables.sites.get(&holder.site)?.history.trend(self.at_ns).is_none();
        let is_in_module = origin.stack.as_deref().and_then(blame::model_caller).is_some();
        let is_pile = holder.held.blocks >= MANY_BLOCKS && holder.held.bytes >= self.failure.requested_bytes;
        (is_young && is_pile && !is_in_module).then(|| (origin.stack.clone(), holder.held.bytes))
    }

    /// Returns the place with the most of something.
    fn largest(&self, part: fn(&TensorHolder) -> u64) -> Option<Blamed> {
        let places = groups(self.holders, |(_, origin)| origin.place_key()).into_iter().map(|sites| {
            let sum = sites.iter().map(|(holder, _)| part(holder)).fold(0, u64::saturating_add);
            let largest = sites.iter().max_by_key(|(holder, _)| part(holder));
            (largest.and_then(|(_, origin)| origin.stack.clone()), sum)
        });
        places.max_by_key(|(_, bytes)| *bytes)
    }

    /// Says whether the stack that failed has been given a block of that size before, to the nearest power of two.
    fn has_fitted_before(&self) -> bool {
        let mut sites = self.recording.tables.sites.values();
        let site = sites.find(|site| (site.ledger, site.stack) == (self.ledger, self.failure.stack));
        site.is_some_and(|site| Bucket::all(&site.churn.sizes).iter().any(|it| it.max >= self.failure.requested_bytes))
    }
}

impl Diagnosis {
    /// Returns text such as `step (train.py:14)`.
    pub(crate) fn culprit_text(&self) -> Option<String> {
        self.culprit_stack.as_deref().and_then(Stack::place).map(Frame::brief)
    }

    /// Returns text such as `Cause: leak. Culprit: step (train.py:14), with 1.0 GiB.`
    pub(crate) fn text(&self) -> String {
        let share = self.culprit_bytes.map(|bytes| format!(", with {}", text::bytes(bytes))).unwrap_or_default();
        let culprit = self.culprit_text().map(|line| format!(" Culprit: {line}{share}.")).unwrap_or_default();
        let before = match self.allocated_before_bytes {
            0 => String::new(),
            bytes => format!(" Tensors from before the attach held {}.", text::bytes(bytes)),
        };
        format!("Cause: {}.{culprit}{before}", json_name(&self.cause))
    }
}
