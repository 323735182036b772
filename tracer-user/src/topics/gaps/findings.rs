//! Gaps that leave the GPU without work, and the rank whose gaps keep the others waiting.

use std::{collections::BTreeMap, hash::Hash, sync::Arc};

use super::{
    rows::{Gap, Idle},
    saved::Cause,
};
use crate::{
    probes::api::row_named,
    report::{Case, Finding, FindingKind, Stack, Stake, median},
    target::ProcessId,
    text::{counted, duration, percent},
    topics::{
        devices::findings::{launches, utilization},
        threads::rows::listed,
    },
};

/// Steady gaps are a stall once all but the longest take this share of the run, and this long.
const STEADY_SHARE: f64 = 0.1;
const STEADY_NS: u64 = 300_000_000;
const STEADY_COUNT: u64 = 3;
/// Nobody chooses to wait for a lock, the GIL or a collection. So a rare one counts too, if it is this long.
const SPIKE_NS: u64 = 100_000_000;
const SPIKES_SHARE: f64 = 0.01;
const SPIKES_NS: u64 = 250_000_000;
/// A GPU that is busier than this has not been starved. One that is less busy than the next shows that preemption matters.
const BUSY_PERCENT: f64 = 85.0;
const IDLE_PERCENT: f64 = 50.0;
const START_UP_SHARE: f64 = 0.05;
const MAX_STALLS: usize = 3;
/// A line is named as the trigger of collections only if it has this share of their time.
const TRIGGER_SHARE: f64 = 0.9;

/// Returns how long a process has waited for its GPU in all, and its longest wait.
pub(crate) fn waits_for_gpu(case: &Case, process: ProcessId) -> (u64, u64) {
    let calls = case.recording.total.calls.iter().filter(|((of, _), _)| *of == process);
    let waits = calls.filter(|((_, function), _)| row_named(&function.name).is_some_and(|row| row.synchronises()));
    waits.fold((0, 0), |(total, longest), (_, it)| {
        (it.total_ns.saturating_add(total), it.range_ns.map_or(0, |(_, max)| max).max(longest))
    })
}

/// Returns the time for which some gaps have left the GPU without work, if that is enough for a finding.
fn starved_ns(case: &Case, gaps: &Gap) -> Option<u64> {
    let (used, (waited_ns, longest_wait_ns)) = (utilization(case, gaps.process), waits_for_gpu(case, gaps.process));
    let unsure_ns = gaps.silent_ns.saturating_sub(gaps.drained_ns);
    // A host that runs ahead of its GPU can pause for about as long as it later waits.
    let is_hidden = waited_ns >= unsure_ns && gaps.max_ns / 2 <= longest_wait_ns;
    let ns = if is_hidden { gaps.drained_ns } else { gaps.silent_ns };
    let rest_ns = ns.saturating_sub(gaps.max_ns);
    let is_steady = gaps.count >= STEADY_COUNT
        && rest_ns >= STEADY_NS
        && case.share_of_run(rest_ns) >= STEADY_SHARE
        && used.is_none_or(|used| used < BUSY_PERCENT);
    let has_spikes = gaps.max_ns >= SPIKE_NS && ns >= SPIKES_NS && case.share_of_run(ns) >= SPIKES_SHARE;
    let is_stall = match gaps.doing.cause {
        Cause::Unknown => false,
        Cause::Preempted => is_steady && used.is_some_and(|used| used < IDLE_PERCENT),
        Cause::Lock | Cause::Gil | Cause::Gc if !gaps.doing.is_passive => is_steady || has_spikes,
        _ => is_steady,
    };
    (is_stall && !is_start_up(case, gaps)).then_some(ns)
}

/// Whether the gaps were over before the process had made more than a few of its launches. After a late attach, the
/// first that are seen are not its first.
fn is_start_up(case: &Case, gaps: &Gap) -> bool {
    let before = case.recording.intervals.iter().take_while(|interval| interval.end_ns < gaps.last_ns);
    let early = before.map(|interval| launches(interval, gaps.process)).fold(0, u64::saturating_add);
    let is_from_start = case.recording.meta.processes.get(&gaps.process).is_some_and(|process| process.from_start);
    is_from_start && (early as f64) < START_UP_SHARE * launches(&case.recording.total, gaps.process) as f64
}

/// Tells apart the rows that have different culprits. A function's own work is spread over its lines.
fn culprit(row: &Gap) -> impl Eq + Hash + use<> {
    let (process, cause, is_passive, place) = row.line();
    let place = place.filter(|_| !matches!(cause, Cause::Gil | Cause::Gc));
    let is_work = !is_passive && cause != Cause::Lock;
    (process, cause, place.map(|it| (it.function.clone(), it.file.clone(), it.line.filter(|_| !is_work))))
}

pub(crate) fn host_stalls(case: &Case) -> Vec<Finding> {
    let stalls = case.report.gaps.iter().filter(|row| row.idle.is_none() && !row.doing.is_importing());
    let sums = Gap::totalled(stalls.cloned(), culprit);
    sums.iter().filter_map(|sum| Some(stall(case, sum, starved_ns(case, sum)?))).take(MAX_STALLS).collect()
}

fn stall(case: &Case, gaps: &Gap, ns: u64) -> Finding {
    let (own, blocker) = (&gaps.doing, gaps.blockers.first());
    let at_line = |it: &&Gap| it.line() == gaps.line();
    let line_ns = case.report.gaps.iter().filter(at_line).map(|it| it.total_ns).fold(0, u64::saturating_add);
    let line_share = line_ns as f64 / gaps.total_ns.max(1) as f64;
    let other = blocker.map(|it| (it.name(gaps.pid), it.doing.text()));
    let (what, advice) = match (own.cause, &other) {
        (Cause::Gc, _) => (
            "Python collects garbage".into(),
            "A collection visits every container object. Call gc.freeze() once the long-lived ones exist, raise \
             gc.set_threshold, or keep bulk data in arrays.",
        ),
        (Cause::Gil, _) => (
            other
                .map_or("another thread holds the GIL".into(), |(who, does)| format!("{who} holds the GIL and {does}")),
            "Move that work to another process, or to code that releases the GIL.",
        ),
        (Cause::Lock, _) if !own.is_passive => (
            other.map_or_else(
                || format!("its thread {}", own.text()),
                |(who, does)| format!("{who} holds a lock and {does}"),
            ),
            "Do the slow work outside the lock, and take the lock only to publish its result.",
        ),
        (Cause::Preempted, _) => (
            "its thread waits for a CPU".into(),
            "More threads are ready than there are cores, or a CPU limit throttles the job. Give it more cores, or fewer \
             workers and OMP_NUM_THREADS.",
        ),
        _ if own.is_loading_data() => (
            match other {
                Some((who, does)) => format!("the data loader's worker, {who}, {does}"),
                None => format!("the data loader {}", own.text()),
            },
            "Give the loader more workers, make each item cheaper, or cache what it reads.",
        ),
        (_, Some((who, does))) => (
            format!("its thread waits for {who}, which {does}"),
            "Make that work cheaper, start it earlier, or add workers.",
        ),
        (_, None) => (
            format!("its thread {}", own.text()),
            "Move that work to the GPU or to a worker, or queue the next step before doing it. --profile shows the time \
             inside the gaps.",
        ),
    };
    let message = format!("The GPU gets no work{} for {}, while {what}.", case.in_pid(gaps.pid), case.time_text(ns));
    let mut evidence = format!("{} lasted up to {}.", counted(gaps.count, "gap"), duration(gaps.max_ns));
    if let Some(blocker) = blocker.filter(|_| own.cause != Cause::Gc) {
        let share = percent(100.0 * blocker.total_ns as f64 / gaps.total_ns.max(1) as f64);
        evidence += &format!(
            " The thread that feeds the GPU {}. The other was seen at its line in {share} of that time.",
            own.text()
        );
    } else if own.cause == Cause::Gc {
        evidence += " Any allocation can start a collection, so the line that did need not be at fault.";
    } else if line_share < TRIGGER_SHARE && own.place.is_some() {
        evidence += &format!(
            " That line has {} of the time, and the rest of its function the remainder.",
            percent(100.0 * line_share)
        );
    }
    evidence.extend(utilization(case, gaps.process).map(|used| format!(" Utilization averaged {}.", percent(used))));
    let stack = match own.cause {
        Cause::Gc if blocker.is_none() && line_share >= TRIGGER_SHARE => own.stack.clone(),
        Cause::Gc => blocker
            .filter(|it| it.total_ns as f64 >= TRIGGER_SHARE * gaps.total_ns as f64)
            .and_then(|it| it.doing.stack.clone()),
        Cause::Gil | Cause::Preempted if blocker.is_none() => None,
        _ => blocker.map_or(own, |it| &it.doing).stack.clone(),
    };
    Finding::new(FindingKind::HostStall, Stake::Time(ns), message, evidence, advice).at(gaps.pid, stack)
}

/// The gaps at which one process loses more time than the others do, and by how much.
pub(crate) fn excess(case: &Case, process: ProcessId, others: &[ProcessId]) -> Option<(Gap, u64)> {
    let own =
        case.report.gaps.iter().filter(|row| matches!(row.idle, None | Some(Idle::Timer)) && !row.doing.is_importing());
    let lines = Gap::totalled(own.cloned(), Gap::line);
    let by_line: BTreeMap<_, _> = lines.iter().map(|row| (row.line(), row.silent_ns)).collect();
    let silent_ns = |of: ProcessId, like: &Gap| {
        let (_, cause, is_passive, place) = like.line();
        by_line.get(&(of, cause, is_passive, place)).copied().unwrap_or(0)
    };
    let candidates = lines.iter().filter(|row| row.process == process && row.count >= STEADY_COUNT);
    let more = |row: &Gap| row.silent_ns.saturating_sub(median(others.iter().map(|other| silent_ns(*other, row))));
    let worst = candidates
        .filter(|row| row.doing.cause != Cause::Unknown)
        .map(|row| (row, more(row)))
        .max_by_key(|(_, ns)| *ns);
    worst
        .filter(|(_, ns)| *ns >= STEADY_NS && case.share_of_run(*ns) >= STEADY_SHARE)
        .map(|(row, ns)| (row.clone(), ns))
}

/// Returns words such as `it sleeps at load (train.py:12)`, and the stack that is to blame.
pub(crate) fn blame(gaps: &Gap) -> (String, Option<Arc<Stack>>) {
    match gaps.blockers.first() {
        Some(it) => (format!("it waits for {}, which {}", it.name(gaps.pid), it.doing.text()), it.doing.stack.clone()),
        None => (format!("it {}", gaps.doing.text()), gaps.doing.stack.clone().filter(|_| gaps.doing.place.is_some())),
    }
}

pub(crate) const SLOW_RANK_ADVICE: &str = "Every rank goes at the pace of the slowest. Look for work that only this rank \
                                           does, for larger inputs, or for a slower disk or CPU on its machine.";

/// Raised when one rank has gaps that the others lack, and they wait that much longer: for their GPUs, as under NCCL, or
/// in a collective on the host, as under gloo.
pub(crate) fn slow_rank(case: &Case) -> Option<Finding> {
    let has_gaps = |id: &ProcessId| case.report.gaps.iter().any(|row| row.process == *id);
    let has_waits = |id: &ProcessId| waits_for_gpu(case, *id).0 > 0;
    let ranked = case.recording.meta.probed_processes().filter_map(|(id, it)| Some((*id, it.rank?)));
    let ranked: Vec<_> = ranked.filter(|(id, _)| has_gaps(id) || has_waits(id)).collect();
    let ranks: BTreeMap<_, _> = ranked.iter().map(|(id, rank)| (*rank, *id)).collect();
    let waited_ns = |id: ProcessId| {
        let own = case.report.gaps.iter().filter(|row| row.process == id && row.idle == Some(Idle::OtherRanks));
        own.map(|row| row.total_ns).fold(waits_for_gpu(case, id).0, u64::saturating_add)
    };
    // A rank that is there twice is of another job.
    let (rank, process) = ranks.iter().min_by_key(|(_, id)| waited_ns(**id)).filter(|_| ranks.len() == ranked.len())?;
    let others: Vec<_> = ranks.values().copied().filter(|id| id != process).collect();
    let (gaps, ns) = excess(case, *process, &others).filter(|_| !others.is_empty())?;
    let longer_ns =
        median(others.iter().map(|id| waited_ns(*id))).checked_sub(waited_ns(*process)).filter(|it| *it >= ns / 2)?;
    let (why, stack) = blame(&gaps);
    let whom = listed("rank", ranks.keys().copied().filter(|other| other != rank));
    let message = format!("Rank {rank} keeps {whom} waiting for {}: {why}.", case.time_text(ns));
    let evidence = format!(
        "It has {} there, of {} on average. The others wait {} longer than it does, in collectives or for their GPUs.",
        counted(gaps.count, "gap"),
        duration(gaps.total_ns / gaps.count),
        duration(longer_ns),
    );
    Some(Finding::new(FindingKind::SlowRank, Stake::Time(ns), message, evidence, SLOW_RANK_ADVICE).at(gaps.pid, stack))
}
