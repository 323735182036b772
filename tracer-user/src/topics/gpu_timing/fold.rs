//! Joins the CUPTI helper's records with the traced calls that asked for the work. The two come in any order.

mod launches;

use rustc_hash::{FxHashMap, FxHashSet};

use self::launches::{Launch, Launches, Moment};
use crate::{
    collect::event::{Action, Call, KernelId, Note, Outcome, Shape},
    model::{
        Durations, FIRST_SPANS, Function, GpuKey, GpuSpan, GpuStats, GpuTiming, GpuWork, Merge, Tables,
        collections::SpanBuffer,
    },
    probes::api::{self, Layer, RowId},
    samplers::cupti::{Activity, ActivityKind, Timing},
    symbols::{StackId, demangle},
    target::ProcessId,
};

/// The most records that wait to be joined. Any more are counted as lost.
const MAX_PENDING: usize = 1 << 19;
/// How many intervals a record waits for its call.
const TIMEOUT_INTERVALS: u8 = 4;
/// The most rows that are kept apart. Further ones lose their shape and their call.
const MAX_ROWS: usize = 100_000;
/// Bounds the kernel names that are kept, and their bytes. Further kernels go unnamed.
const MAX_NAMES: usize = 50_000;
const MAX_NAME_BYTES: usize = 64 << 20;
/// A record of a device past these is counted as lost.
const MAX_DEVICES: u32 = 256;
/// CUPTI converts the GPU's clock, so work can seem to end slightly after its record is read.
const CLOCK_SLACK_NS: u64 = 60_000_000_000;

/// A [`GpuKey`] that needs no allocation.
type Key = (ProcessId, Option<u32>, GpuWork, Option<(RowId, Option<StackId>, Option<KernelId>)>);

#[derive(Default)]
pub struct GpuFold {
    processes: FxHashMap<ProcessId, Launches>,
    /// The processes that have exited, each with the number of intervals since.
    exited: Vec<(ProcessId, u8)>,
    names: FxHashMap<u64, KernelId>,
    name_bytes: usize,
    pending: Vec<Pending>,
    rows: FxHashSet<Key>,
    open: FxHashMap<Key, GpuStats>,
    lost: FxHashMap<ProcessId, u64>,
    spans: SpanBuffer<GpuSpan, FIRST_SPANS>,
}

struct Pending {
    process: ProcessId,
    activity: Activity,
    moment: Option<Moment>,
    waited: u8,
}

impl GpuFold {
    /// Remembers an outermost call.
    pub fn call(&mut self, call: &Call) {
        let Outcome::Returned { end_ns, .. } = call.outcome else { return };
        if matches!(call.row.layer, Layer::Runtime | Layer::Driver) {
            let kernel = if let Action::Launch { kernel, .. } = call.action { Some(kernel) } else { None };
            let Call { start_ns, row, stack, .. } = *call;
            let launch = Launch { thread: call.thread.0, start_ns, end_ns, row, stack, kernel };
            self.processes.entry(call.process).or_default().add_call(launch);
        }
    }

    /// Notes a process's exit. Its calls are forgotten once its last records have had time to arrive.
    pub fn exit(&mut self, process: ProcessId) {
        self.exited.push((process, 0));
    }

    pub fn timing(&mut self, process: ProcessId, timing: Timing, tables: &mut Tables) -> Option<Note> {
        match timing {
            Timing::Started => self.lose(process, 0),
            Timing::Lost(records) => self.lose(process, records),
            Timing::Note(text) => return Some(Note { text, missed_calls: false }),
            Timing::Name(number, symbol) => self.name(number, symbol, tables),
            Timing::Call { correlation, thread, at_ns } => {
                self.processes.entry(process).or_default().add_moment(correlation, Moment { thread, at_ns });
            }
            Timing::Work(activity) if self.pending.len() == MAX_PENDING || activity.device >= MAX_DEVICES => {
                self.lose(process, 1);
            }
            Timing::Work(activity) => {
                let launches = self.processes.get(&process).filter(|_| activity.correlation != 0);
                let moment = launches.and_then(|launches| launches.moment(activity.correlation));
                self.pending.push(Pending { process, activity, moment, waited: 0 });
            }
        }
        None
    }

    fn lose(&mut self, process: ProcessId, records: u64) {
        self.lost.entry(process).or_default().absorb(&records);
    }

    fn name(&mut self, number: u64, symbol: &[u8], tables: &mut Tables) {
        if self.names.len() < MAX_NAMES && self.name_bytes < MAX_NAME_BYTES && !self.names.contains_key(&number) {
            // The probes' ids count up from 0.
            let (id, name) = (KernelId(u32::MAX - self.names.len() as u32), demangle(symbol));
            self.name_bytes += name.len();
            self.names.insert(number, id);
            tables.kernels.insert(id, name);
        }
    }

    /// Takes out the interval's figures. The times are on the events' clock, and `last` says that no call will follow.
    pub fn close(&mut self, origin_ns: u64, now_ns: u64, last: bool) -> (GpuTiming, Vec<GpuSpan>) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.retain_mut(|record| {
            let known = record.moment.zip(self.processes.get(&record.process));
            let launch = known.and_then(|(moment, launches)| launches.call_at(moment));
            let may_come = launch.is_none() && known.is_some_and(|(moment, launches)| !launches.has_passed(moment));
            record.waited += 1;
            let waits = may_come && !last && record.waited <= TIMEOUT_INTERVALS;
            if !waits {
                self.count(record, launch, origin_ns, now_ns);
            }
            waits
        });
        self.pending = pending;
        self.exited.iter_mut().for_each(|(_, waited)| *waited += 1);
        for (process, _) in self.exited.extract_if(.., |(_, waited)| *waited > 2 * TIMEOUT_INTERVALS) {
            self.processes.remove(&process);
        }

        let mut timing = GpuTiming { lost: self.lost.drain().collect(), ..GpuTiming::default() };
        for ((process, device, work, call), stats) in self.open.drain() {
            let (row, stack, launched) = call.map_or((None, None, None), |call| (api::row(call.0.0), call.1, call.2));
            let call = row.map(Function::of);
            timing.work.entry(GpuKey { process, device, work, call, stack, launched }).or_default().absorb(&stats);
        }
        (timing, self.spans.drain().collect())
    }

    fn count(&mut self, record: &Pending, launch: Option<Launch>, origin_ns: u64, now_ns: u64) {
        let Pending { process, activity, .. } = *record;
        let (work, count, bytes) = self.describe(activity.kind);
        let between = |from_ns: u64, to_ns: u64| {
            to_ns.checked_sub(from_ns).filter(|_| from_ns >= origin_ns && to_ns <= now_ns + CLOCK_SLACK_NS)
        };
        let duration_ns = between(activity.start_ns, activity.end_ns);
        let stats = GpuStats {
            count,
            bytes: bytes.unwrap_or(0),
            timed_bytes: duration_ns.and(bytes).unwrap_or(0),
            running: Durations { count: duration_ns.map_or(0, |_| count), ..Durations::of(duration_ns) },
            queued: Durations::of(between(activity.queued_ns, activity.submitted_ns)),
            submitted: Durations::of(between(activity.submitted_ns, activity.start_ns)),
            since_call: Durations::of(launch.and_then(|launch| between(launch.start_ns, activity.start_ns))),
        };
        let device = (work != GpuWork::CpuFault).then_some(activity.device);
        let mut key = (process, device, work, launch.map(|launch| (launch.row.id, launch.stack, launch.kernel)));
        if self.rows.len() < MAX_ROWS {
            self.rows.insert(key);
        } else if !self.rows.contains(&key) {
            let work = if let GpuWork::Kernel(..) = work { GpuWork::Kernel(None, None) } else { work };
            key = (process, device, work, None);
        }
        self.open.entry(key).or_default().absorb(&stats);

        if let (Some(device), Some(duration_ns)) = (device, duration_ns) {
            let stream = (!matches!(work, GpuWork::Migration(_) | GpuWork::GpuFault)).then_some(activity.stream);
            let launch = launch.map(|launch| (launch.thread, launch.start_ns.saturating_sub(origin_ns)));
            let start_ns = activity.start_ns - origin_ns;
            self.spans.push(GpuSpan { process, device, stream, work, start_ns, duration_ns, bytes, launch });
        }
    }

    /// Returns the kind of work in a record, how many pieces of it there are, and their bytes.
    fn describe(&self, kind: ActivityKind) -> (GpuWork, u64, Option<u64>) {
        match kind {
            ActivityKind::Kernel { name, grid, block, dynamic_shared_bytes } => {
                let shape = Shape { grid, block, dynamic_shared_bytes };
                (GpuWork::Kernel(self.names.get(&name).copied(), Some(shape)), 1, None)
            }
            ActivityKind::Copy { direction, pageable, bytes } => {
                (GpuWork::Copy { direction, pageable }, 1, Some(bytes))
            }
            ActivityKind::Memset { bytes } => (GpuWork::Memset, 1, Some(bytes)),
            ActivityKind::Migration { direction, bytes } => (GpuWork::Migration(direction), 1, Some(bytes)),
            ActivityKind::CpuFault => (GpuWork::CpuFault, 1, None),
            ActivityKind::GpuFaults(groups) => (GpuWork::GpuFault, groups, None),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::testing::row;

    const PROCESS: ProcessId = ProcessId(0);
    const ORIGIN_NS: u64 = 1000;

    fn launch(thread: u32, start_ns: u64, end_ns: u64, stack: u32) -> Launch {
        Launch { thread, start_ns, end_ns, row: row("cudaMemsetAsync"), stack: Some(StackId(stack)), kernel: None }
    }

    fn memset(correlation: u32, start_ns: u64, end_ns: u64) -> Timing<'static> {
        let kind = ActivityKind::Memset { bytes: correlation.into() };
        let (device, stream) = (0, 7);
        Timing::Work(Activity { kind, correlation, device, stream, start_ns, end_ns, queued_ns: 0, submitted_ns: 0 })
    }

    #[test]
    fn impossible_times_are_counted_and_not_timed() {
        let (mut fold, tables) = (GpuFold::default(), &mut Tables::default());
        for (start_ns, end_ns) in [(0, 0), (0, 2000), (3000, 2000), (2000, u64::MAX), (2000, 2500)] {
            fold.timing(PROCESS, memset(8, start_ns, end_ns), tables);
        }
        let (timing, spans) = fold.close(ORIGIN_NS, 5000, true);
        let running = Durations::of(Some(500));
        let expected = GpuStats { count: 5, bytes: 40, timed_bytes: 8, running, ..GpuStats::default() };
        assert_eq!(timing.work.into_values().collect::<Vec<_>>(), [expected]);
        assert_eq!(spans.iter().map(|span| (span.start_ns, span.duration_ns)).collect::<Vec<_>>(), [(1000, 500)]);
    }

    #[test]
    fn the_calls_of_a_process_outlive_it_for_a_while_only() {
        let mut fold = GpuFold::default();
        fold.processes.entry(PROCESS).or_default().add_call(launch(1, 10, 30, 1));
        fold.exit(PROCESS);
        let kept = (0..10 * TIMEOUT_INTERVALS).take_while(|_| {
            fold.close(ORIGIN_NS, 5000, false);
            fold.processes.contains_key(&PROCESS)
        });
        assert_eq!(kept.count(), 2 * usize::from(TIMEOUT_INTERVALS));
    }

    #[test]
    fn a_thread_of_another_numbering_is_joined_only_where_one_call_was_open() {
        let mut launches = Launches::default();
        launches.add_call(launch(1, 10, 30, 1));
        launches.add_call(launch(2, 20, 40, 2));
        let found = |thread, at_ns| launches.call_at(Moment { thread, at_ns }).map(|launch| launch.thread);
        assert_eq!([found(9, 15), found(9, 25), found(9, 35), found(9, 45)], [Some(1), None, Some(2), None]);
        assert_eq!([found(2, 25), found(2, 15)], [Some(2), None]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Two threads make calls at the same times. Each call is seen before its work, an interval later, or never.
        #[test]
        fn work_goes_to_its_own_call_or_to_none(rounds in prop::collection::vec([0..3u8, 0..3u8], 1..20)) {
            let (mut fold, tables, mut total) = (GpuFold::default(), &mut Tables::default(), GpuTiming::default());
            let see = |fold: &mut GpuFold, launch| fold.processes.entry(PROCESS).or_default().add_call(launch);
            [1, 2].into_iter().for_each(|thread| see(&mut fold, launch(thread, 0, 1, 0)));
            let mut expected = Vec::new();
            for (round, fates) in (1u32..).zip(rounds) {
                let at_ns = ORIGIN_NS + u64::from(round) * 100;
                let calls = [1, 2].map(|thread| (launch(thread, at_ns - 5, at_ns + 5, round * 2 + thread), fates[thread as usize - 1]));
                for (call, fate) in calls {
                    let correlation = round * 2 + call.thread;
                    fold.timing(PROCESS, Timing::Call { correlation, thread: call.thread, at_ns }, tables);
                    fold.timing(PROCESS, memset(correlation, at_ns + 10, at_ns + 20), tables);
                    expected.extend((fate != 2).then_some((correlation, u64::from(correlation))));
                }
                calls.iter().filter(|(_, fate)| *fate == 0).for_each(|(call, _)| see(&mut fold, *call));
                total.absorb(&fold.close(ORIGIN_NS, at_ns + 50, false).0);
                calls.iter().filter(|(_, fate)| *fate == 1).for_each(|(call, _)| see(&mut fold, *call));
            }
            total.absorb(&fold.close(ORIGIN_NS, 9000, true).0);
            let joined: Vec<_> = total.work.iter().filter_map(|(key, stats)| Some((key.stack?.0, stats.bytes))).collect();
            prop_assert_eq!(joined, expected);
            prop_assert!(fold.pending.is_empty());
        }
    }
}
