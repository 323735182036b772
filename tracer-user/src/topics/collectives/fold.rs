//! Counts NCCL's calls by communicator, and numbers the collectives so that those of different ranks can be matched.
//!
//! If a communicator was made during the trace, its first collective has the number 0. Otherwise NCCL's own count is read
//! from memory, and serves if no call was under way at that moment.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;

use super::saved::{Arguments, Arrival, Collectives, Identity, Usage, thin};
use crate::{
    collect::event::{Call, NcclCall, Outcome, ThreadId},
    model::{Interval, Merge, collections::push_bounded},
    probes::api::{self, NcclOp},
    target::ProcessId,
    topics::{calls::fold::returned, communicators::saved::Member},
};

/// The most collectives of one communicator that wait for their numbers, or for the end of the interval.
const MAX_RECENT: usize = 1 << 14;
/// How often a communicator is read at most, and how long apart.
const MAX_READS: u32 = 50;
const READ_NS: u64 = 100_000_000;

/// A process, and the address of a communicator in it.
pub type Address = (ProcessId, u64);

#[derive(Default)]
pub struct Communicators {
    live: BTreeMap<Address, Communicator>,
    destroyed: Vec<(ProcessId, Communicator)>,
    /// How deep each thread is inside groups.
    depths: FxHashMap<ThreadId, u32>,
    serials: u32,
}

#[derive(Default)]
struct Communicator {
    /// It tells communicators apart that have had one address.
    serial: u32,
    first_seen_ns: u64,
    saved: Collectives,
    /// How many collectives have been seen.
    seen: u64,
    /// What must be added to a collective's place among those, to give its number.
    offset: Option<u64>,
    /// The offset that one reading has given. A second must agree, since NCCL may launch from another thread.
    candidate: Option<u64>,
    /// The latest collectives, each with the time by which NCCL had counted it.
    recent: VecDeque<(Arrival, u64)>,
    readings: Vec<Member>,
    has_new_identity: bool,
    reads: u32,
    read_ns: u64,
}

impl NcclCall {
    pub(crate) fn bytes(&self) -> Option<u64> {
        self.count.checked_mul(api::datatype(self.datatype?)?.1)
    }
}

impl Communicator {
    /// Works out the offset from the readings that lie between two collectives.
    fn calibrate(&mut self) {
        let (recent, first) = (&self.recent, self.seen - self.recent.len() as u64);
        let mut offsets = Vec::new();
        self.readings.retain(|reading| {
            let after = recent.partition_point(|(arrival, _)| arrival.at_ns <= reading.last_ns);
            let is_quiet = after.checked_sub(1).is_some_and(|before| recent[before].1 < reading.first_ns);
            let counted = reading.counts.as_ref().filter(|_| is_quiet && after < recent.len());
            offsets.extend(counted.and_then(|counts| counts.iter().sum::<u64>().checked_sub(first + after as u64)));
            after == recent.len()
        });
        for offset in offsets {
            self.offset = self.offset.or(self.candidate.replace(offset).filter(|earlier| *earlier == offset));
        }
    }

    fn close(&mut self, origin_ns: u64) -> Option<Collectives> {
        if self.offset.is_none() {
            self.calibrate();
        }
        let identity = self.saved.identity;
        let mut closed = std::mem::replace(&mut self.saved, Collectives { identity, ..Collectives::default() });
        if let Some(offset) = self.offset {
            let numbers = offset + self.seen - self.recent.len() as u64..;
            let moved = |(it, _): (Arrival, u64)| Arrival { at_ns: it.at_ns.saturating_sub(origin_ns), ..it };
            closed.arrivals.extend(numbers.zip(self.recent.drain(..).map(moved)));
            thin(&mut closed.arrivals);
            self.readings.clear();
        }
        let is_news = std::mem::take(&mut self.has_new_identity);
        Some(closed).filter(|it| is_news || !it.functions.is_empty() || !it.arrivals.is_empty())
    }
}

impl Communicators {
    pub fn call(&mut self, call: &Call, op: NcclOp, arguments: &NcclCall) {
        let (address, took) = ((call.process, arguments.communicator), returned(call));
        let end_ns = if let Outcome::Returned { end_ns, .. } = call.outcome { end_ns } else { u64::MAX };
        match op {
            NcclOp::GroupStart => *self.depths.entry(call.thread).or_default() += 1,
            NcclOp::GroupEnd => self.end_group(call, end_ns),
            _ if address.1 == 0 || took.is_some_and(|(_, code)| code != 0 && !api::is_answer(call.row.layer, code)) => {
            }
            NcclOp::Create | NcclOp::Destroy => {
                self.destroyed.extend(self.live.remove(&address).map(|old| (call.process, old)));
                if op == NcclOp::Create {
                    self.communicator(address, end_ns).offset = Some(0);
                }
            }
            NcclOp::Collective | NcclOp::Exchange => {
                // Inside a group, NCCL counts a collective only at the group's end.
                let counted_ns = if self.depths.contains_key(&call.thread) { u64::MAX } else { end_ns };
                let (known, bytes) = (self.communicator(address, call.start_ns), arguments.bytes());
                let (unsized_calls, total_ns) = (bytes.is_none().into(), took.map(|(ns, _)| ns));
                let usage = Usage { count: 1, bytes: bytes.unwrap_or(0), unsized_calls, total_ns };
                known.saved.functions.entry(call.row.name.into()).or_default().absorb(&usage);
                if op == NcclOp::Collective {
                    let &NcclCall { count, datatype, reduction, root, .. } = arguments;
                    let arguments = Arguments { function: call.row.name.into(), count, datatype, reduction, root };
                    push_bounded(
                        &mut known.recent,
                        MAX_RECENT,
                        (Arrival { at_ns: call.start_ns, arguments }, counted_ns),
                    );
                    known.seen += 1;
                }
            }
        }
    }

    fn communicator(&mut self, address: Address, at_ns: u64) -> &mut Communicator {
        self.live.entry(address).or_insert_with(|| {
            self.serials = self.serials.wrapping_add(1);
            Communicator { serial: self.serials, first_seen_ns: at_ns, ..Communicator::default() }
        })
    }

    fn end_group(&mut self, call: &Call, end_ns: u64) {
        if let Some(depth @ 2..) = self.depths.remove(&call.thread) {
            self.depths.insert(call.thread, depth - 1);
            return;
        }
        for (_, known) in self.live.range_mut((call.process, 0)..=(call.process, u64::MAX)) {
            known.recent.iter_mut().rev().take_while(|(_, ns)| *ns == u64::MAX).for_each(|(_, ns)| *ns = end_ns);
        }
    }

    /// Forgets how a process's collectives are numbered, since some were lost.
    pub fn lose(&mut self, process: ProcessId) {
        self.depths.clear();
        for (_, known) in self.live.range_mut((process, 0)..=(process, u64::MAX)) {
            (known.offset, known.candidate, known.reads, known.seen) = (None, None, 0, 0);
            known.recent.clear();
        }
    }

    /// Forgets the communicators of a process that has exited or exec'd.
    pub fn end(&mut self, process: ProcessId) {
        self.destroyed.extend(self.live.extract_if(.., |(of, _), _| *of == process).map(|(_, old)| (process, old)));
    }

    /// Returns the communicators that should be read from memory now.
    pub fn due(&mut self, now_ns: u64) -> Vec<Address> {
        let due = self.live.iter_mut().filter_map(|(address, known)| {
            // An idle communicator is not read again until a collective has put the last reading to use.
            known.calibrate();
            let lacks_offset = known.offset.is_none() && known.readings.is_empty() && !known.recent.is_empty();
            let is_due = known.reads < MAX_READS && known.read_ns + READ_NS <= now_ns;
            (is_due && (known.saved.identity.is_none() || lacks_offset)).then(|| {
                (known.reads, known.read_ns) = (known.reads + 1, now_ns);
                *address
            })
        });
        due.collect()
    }

    pub fn read(&mut self, address: Address, member: Member, clock_error_ns: Option<u64>) {
        if let Some(known) = self.live.get_mut(&address).filter(|known| known.first_seen_ns <= member.first_ns) {
            let identity = Identity { hash: member.hash, rank: member.rank, size: member.size, clock_error_ns };
            known.has_new_identity |= known.saved.identity.replace(identity).is_none();
            known.readings.push(member);
        }
    }

    pub fn close(&mut self, origin_ns: u64, interval: &mut Interval) {
        let live = self.live.iter_mut().map(|((process, _), known)| (*process, known));
        for (process, known) in live.chain(self.destroyed.iter_mut().map(|(process, old)| (*process, old))) {
            interval.collectives.extend(known.close(origin_ns).map(|closed| ((process, known.serial), closed)));
        }
        self.destroyed.clear();
    }
}
