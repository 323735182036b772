//! Copies that cost more time than they need to. Each rule names the one process that pays most.

use std::collections::BTreeMap;

use crate::{
    model::{BehindWork, HostMemory, TransferKey, Transfers, merge_fields},
    probes::api::Direction,
    report::{Bucket, Case, Finding, FindingKind, LEAST_NS, Stake, knows_own_times, with_hint},
    symbols::StackId,
    target::ProcessId,
    text::{bytes, count, counted},
};

/// Smaller copies gain little from pinning.
const PAGEABLE_BYTES: u64 = 64 << 10;
const PAGEABLE_SHARE: f64 = 0.05;
const TINY_BYTES: u64 = 4096;
const TINY_COPIES: u64 = 1000;
const TINY_SHARE: f64 = 0.02;
const TINY_PER_SECOND: f64 = 1000.0;

/// Some of one process's copies.
#[derive(Clone, Copy, Default)]
struct Copied {
    count: u64,
    bytes: u64,
    ns: u64,
    /// How many of `count` may have waited for earlier work. `ns` has an estimate of their own time.
    behind_work: u64,
    /// The time and the stack of the costliest row.
    costliest: (u64, Option<StackId>),
}

/// Returns the time that a row's copies took themselves, without what they spent waiting for earlier work.
fn copy_ns(row: &Transfers) -> u64 {
    row.timed_ns.saturating_add(row.behind_work.copy_ns)
}

/// Returns the process that spent most on the copies that `part` picks from each row.
fn worst(case: &Case, part: impl Fn(&TransferKey, &Transfers) -> Option<Copied>) -> Option<(ProcessId, Copied)> {
    let mut processes = BTreeMap::<ProcessId, Copied>::new();
    let crosses = |key: &TransferKey| matches!(key.kind.direction, Direction::HtoD | Direction::DtoH);
    for (key, row) in case.recording.total.transfers.iter().filter(|(key, _)| crosses(key)) {
        let Some(part) = part(key, row) else { continue };
        let sum = processes.entry(key.process).or_default();
        merge_fields!(sum, part: count, bytes, ns, behind_work; ..);
        sum.costliest = sum.costliest.max((part.ns, key.stack));
    }
    processes.into_iter().max_by_key(|(_, sum)| (sum.ns, sum.count)).filter(|_| knows_own_times(case.recording))
}

pub(crate) fn pageable_copies(case: &mut Case) -> Option<Finding> {
    let pageable = worst(case, |key, row| {
        let is_large = row.bytes.checked_div(row.count)? >= PAGEABLE_BYTES;
        let count = row.count.saturating_sub(row.untimed);
        let (bytes, behind_work) = (row.timed_bytes.saturating_add(row.behind_work.bytes), row.behind_work.count);
        let copied = Copied { count, bytes, ns: copy_ns(row), behind_work, ..Copied::default() };
        (key.kind.host_memory == Some(HostMemory::Pageable) && is_large).then_some(copied)
    });
    let matters = |ns| ns >= LEAST_NS && case.share_of_run(ns) >= PAGEABLE_SHARE;
    let (process, sum) = pageable.filter(|(_, sum)| matters(sum.ns))?;
    let (pid, stack) = (case.pid(process), case.stack(sum.costliest.1));
    let (about, time) = (if sum.behind_work == 0 { "" } else { "about " }, case.time_text(sum.ns));
    let message = format!("Copies to or from pageable memory{} take {about}{time}.", case.in_pid(pid));
    let (transfers, moved) = (counted(sum.count, "transfer"), bytes(sum.bytes));
    let evidence = match sum.behind_work {
        0 => format!(
            "{transfers} moved {moved}, at {}/s of the calls' time, and no pinned block holds their host addresses.",
            bytes((sum.bytes as f64 * 1e9 / sum.ns as f64) as u64),
        ),
        behind_work => format!(
            "{transfers} moved {moved}, and no pinned block holds their host addresses. {} of them may first have \
             waited for earlier work, and count for no more than their bytes would take at {} GB/s.",
            count(behind_work),
            BehindWork::BYTES_PER_NS,
        ),
    };
    let advice = "Pin the host buffers with cudaMallocHost or cudaHostRegister (in PyTorch, pin_memory=True), and copy \
                  asynchronously.";
    let advice = with_hint(advice, stack.as_deref());
    Some(Finding::new(FindingKind::PageableCopies, Stake::Time(sum.ns), message, evidence, advice).at(pid, stack))
}

pub(crate) fn tiny_copies(case: &mut Case) -> Option<Finding> {
    let tiny = worst(case, |_, row| {
        let buckets = Bucket::all(&row.sizes).into_iter().filter(|bucket| bucket.max < TINY_BYTES);
        let (count, bytes) = buckets.fold((0u64, 0u64), |(count, bytes), bucket| {
            (count.saturating_add(bucket.count), bytes.saturating_add(bucket.count.saturating_mul(bucket.min)))
        });
        // The copies of a graph's replay pay for no call.
        let count = count.saturating_sub(row.untimed);
        // A row's time is not kept by size. A small copy costs at least its bytes' share of it.
        let are_all_small = count >= row.count.saturating_sub(row.untimed);
        let share = if are_all_small { 1.0 } else { (bytes as f64 / row.bytes.max(1) as f64).min(1.0) };
        (count > 0).then_some(Copied { count, bytes, ns: (copy_ns(row) as f64 * share) as u64, ..Copied::default() })
    });
    let per_second = |count: u64| case.share_of_run(count) * 1e9;
    let matters = |sum: &Copied| case.share_of_run(sum.ns) >= TINY_SHARE || per_second(sum.count) >= TINY_PER_SECOND;
    let (process, sum) = tiny.filter(|(_, sum)| sum.count >= TINY_COPIES && matters(sum))?;
    let evidence = format!("That is {} a second, and each pays for a whole call.", count(per_second(sum.count) as u64));
    let (pid, stack) = (case.pid(process), case.stack(sum.costliest.1));
    let message = format!(
        "{} copies of under {} between host and device{} take at least {}.",
        count(sum.count),
        bytes(TINY_BYTES),
        case.in_pid(pid),
        case.time_text(sum.ns),
    );
    let advice = "Gather them into one buffer and copy that, pass small values as kernel arguments, or leave results on \
                  the device (in PyTorch, look for .item()).";
    let advice = with_hint(advice, stack.as_deref());
    Some(Finding::new(FindingKind::TinyCopies, Stake::Time(sum.ns), message, evidence, advice).at(pid, stack))
}
