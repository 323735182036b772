//! Calls that cost more time than they need to. Each rule names the one process that pays most.

use std::collections::BTreeMap;

use super::{Case, Finding, FindingKind, Stake, devices::dearest_stack};
use crate::{
    model::{BehindWork, HostMemory, Site, TransferKey, Transfers},
    probes::api::{Direction, Layer, Space, is_stream_ordered, row_named},
    report::{Bucket, Stack, churn::place_text, run::knows_own_times, waits::polls},
    symbols::StackId,
    target::ProcessId,
    text::{bytes, count, counted, duration, percent},
};

/// Less than this is not worth anyone's time, however short the run.
const LEAST_NS: u64 = 50_000_000;
const HOT_FREES: u64 = 100;
const HOT_SHARE: f64 = 0.02;
/// Smaller copies gain little from pinning.
const PAGEABLE_BYTES: u64 = 64 << 10;
const PAGEABLE_SHARE: f64 = 0.05;
const TINY_BYTES: u64 = 4096;
const TINY_COPIES: u64 = 1000;
const TINY_SHARE: f64 = 0.02;
const TINY_PER_SECOND: f64 = 1000.0;
/// A shorter wait is right to spin: waking up would take as long.
const SPIN_MEAN_NS: u64 = 100_000;
const SPIN_AWAKE: f64 = 0.8;
/// A thread that sleeps and then queues for a busy core is awake too, but hardly ever runs.
const SPIN_ON_CPU: f64 = 0.02;
const SPIN_SHARE: f64 = 0.1;

/// Says how to get a stack, where there is none.
fn with_hint(advice: &str, stack: Option<&Stack>) -> String {
    format!("{advice}{}", if stack.is_some() { "" } else { " --stacks all shows where the calls are made." })
}

/// The time that went into blocks which were freed again. Frees are timed only where the size was then repeated.
fn churn_ns(site: &Site) -> u64 {
    let freed = (site.totals.freed.blocks as f64 / site.totals.allocated.blocks.max(1) as f64).min(1.0);
    site.churn.repeats_ns.max((site.churn.allocs_ns.unwrap_or(0) as f64 * freed) as u64)
}

pub(super) fn hot_allocation(case: &mut Case) -> Vec<Finding> {
    let sites = case
        .recording
        .tables
        .sites
        .values()
        .filter(|site| !is_stream_ordered(&site.allocator) && site.ledger.space != Space::Tensor);
    // A site's time is that of the whole run, so it is no share of a part that --from or --to chose.
    let is_whole = |site: &&Site| {
        let until_ns = case.recording.meta.processes.get(&site.ledger.process).and_then(|it| it.seen_until_ns);
        case.recording.total.start_ns == 0 && until_ns.is_none_or(|until_ns| until_ns <= case.recording.elapsed_ns())
    };
    let sites = sites.filter(is_whole);
    let hottest = sites.filter(|site| site.totals.freed.blocks >= HOT_FREES).map(|site| (site, churn_ns(site)));
    let matters = |ns| knows_own_times(case.recording) && ns >= LEAST_NS && case.share_of_run(ns) >= HOT_SHARE;
    let Some((site, ns)) = hottest.max_by_key(|(_, ns)| *ns).filter(|(_, ns)| matters(*ns)) else { return Vec::new() };
    let (pid, stack) = (case.pid(site.ledger.process), case.stack(site.stack));
    let message = format!(
        "{}{} allocates and frees {} memory in a loop, which takes at least {}.",
        place_text(&site.allocator, stack.as_deref()),
        case.in_pid(pid),
        site.ledger.space.name(),
        case.time_text(ns),
    );
    let evidence = format!(
        "It freed {} of its {} by {}, and {} were of a size that it had just freed.",
        count(site.totals.freed.blocks),
        counted(site.totals.allocated.blocks, "allocation"),
        site.allocator,
        count(site.churn.repeats.blocks),
    );
    let advice = match site.ledger.space {
        Space::Device if row_named(&site.allocator).is_none_or(|row| row.layer != Layer::OpenCl) => {
            "Allocate once outside the loop, or use a pool such as cudaMallocAsync's. A free also waits for the \
             device, so some of this time may move to the next wait."
        }
        _ => "Allocate once outside the loop, and reuse the block.",
    };
    vec![Finding::new(FindingKind::HotAllocation, Stake::Time(ns), message, evidence, advice).at(pid, stack)]
}

/// Some of one process's copies.
#[derive(Clone, Copy, Default)]
struct Copied {
    count: u64,
    bytes: u64,
    ns: u64,
    /// Of `count`, those that may have waited for earlier work. `ns` has an estimate of their own time.
    behind_work: u64,
    /// The time and the stack of the dearest row.
    dearest: (u64, Option<StackId>),
}

/// The time that a row's copies took themselves, without what they spent waiting for earlier work.
fn copy_ns(row: &Transfers) -> u64 {
    row.timed_ns.saturating_add(row.behind_work.copy_ns)
}

/// The process that spent most on the copies that `part` picks from each row.
fn worst(case: &Case, part: impl Fn(&TransferKey, &Transfers) -> Option<Copied>) -> Option<(ProcessId, Copied)> {
    let mut processes = BTreeMap::<ProcessId, Copied>::new();
    let crosses = |key: &TransferKey| matches!(key.kind.direction, Direction::HtoD | Direction::DtoH);
    for (key, row) in case.recording.total.transfers.iter().filter(|(key, _)| crosses(key)) {
        let Some(part) = part(key, row) else { continue };
        let sum = processes.entry(key.process).or_default();
        *sum = Copied {
            count: sum.count.saturating_add(part.count),
            bytes: sum.bytes.saturating_add(part.bytes),
            ns: sum.ns.saturating_add(part.ns),
            behind_work: sum.behind_work.saturating_add(part.behind_work),
            dearest: sum.dearest.max((part.ns, key.stack)),
        };
    }
    processes.into_iter().max_by_key(|(_, sum)| (sum.ns, sum.count)).filter(|_| knows_own_times(case.recording))
}

pub(super) fn pageable_copies(case: &mut Case) -> Vec<Finding> {
    let pageable = worst(case, |key, row| {
        let is_large = row.bytes.checked_div(row.count)? >= PAGEABLE_BYTES;
        let count = row.count.saturating_sub(row.untimed);
        let (bytes, behind_work) = (row.timed_bytes.saturating_add(row.behind_work.bytes), row.behind_work.count);
        let copied = Copied { count, bytes, ns: copy_ns(row), behind_work, ..Copied::default() };
        (key.kind.host_memory == Some(HostMemory::Pageable) && is_large).then_some(copied)
    });
    let matters = |ns| ns >= LEAST_NS && case.share_of_run(ns) >= PAGEABLE_SHARE;
    let Some((process, sum)) = pageable.filter(|(_, sum)| matters(sum.ns)) else { return Vec::new() };
    let (pid, stack) = (case.pid(process), case.stack(sum.dearest.1));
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
    vec![Finding::new(FindingKind::PageableCopies, Stake::Time(sum.ns), message, evidence, advice).at(pid, stack)]
}

pub(super) fn tiny_copies(case: &mut Case) -> Vec<Finding> {
    let tiny = worst(case, |_, row| {
        let buckets = Bucket::all(&row.sizes).into_iter().filter(|bucket| bucket.max < TINY_BYTES);
        let (count, bytes) = buckets.fold((0u64, 0u64), |(count, bytes), bucket| {
            (count.saturating_add(bucket.count), bytes.saturating_add(bucket.count.saturating_mul(bucket.min)))
        });
        // The copies of a graph's replay pay for no call.
        let count = count.saturating_sub(row.untimed);
        // A row's time is not kept by size. A small copy costs at least its bytes' share of it.
        let share = if count >= row.count.saturating_sub(row.untimed) {
            1.0
        } else {
            (bytes as f64 / row.bytes.max(1) as f64).min(1.0)
        };
        (count > 0).then_some(Copied { count, bytes, ns: (copy_ns(row) as f64 * share) as u64, ..Copied::default() })
    });
    let per_second = |count: u64| case.share_of_run(count) * 1e9;
    let matters = |sum: &Copied| case.share_of_run(sum.ns) >= TINY_SHARE || per_second(sum.count) >= TINY_PER_SECOND;
    let Some((process, sum)) = tiny.filter(|(_, sum)| sum.count >= TINY_COPIES && matters(sum)) else {
        return Vec::new();
    };
    let evidence = format!("That is {} a second, and each pays for a whole call.", count(per_second(sum.count) as u64));
    let (pid, stack) = (case.pid(process), case.stack(sum.dearest.1));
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
    vec![Finding::new(FindingKind::TinyCopies, Stake::Time(sum.ns), message, evidence, advice).at(pid, stack)]
}

pub(super) fn spinning_wait(case: &mut Case) -> Vec<Finding> {
    let spinning = case.recording.total.waits.iter().filter_map(|(key, waited)| {
        // On a loaded machine a thread that spins is often waiting for a CPU, but it is never asleep.
        let awake_ns = waited.total_ns.saturating_sub(waited.asleep_ns);
        let spins = awake_ns as f64 >= SPIN_AWAKE * waited.total_ns as f64
            && awake_ns.saturating_sub(waited.preempted_ns) as f64 >= SPIN_ON_CPU * waited.total_ns as f64
            && waited.total_ns.checked_div(waited.count)? >= SPIN_MEAN_NS;
        (spins && awake_ns >= LEAST_NS && case.share_of_run(awake_ns) >= SPIN_SHARE).then_some((key, waited, awake_ns))
    });
    let Some(((process, function), waited, awake_ns)) = spinning.max_by_key(|(.., ns)| *ns) else { return Vec::new() };
    let stack = dearest_stack(case, *process, &function.name);
    let (pid, stack) = (case.pid(*process), case.stack(stack));
    let message = format!("{}{} spins on a core for {}.", function.name, case.in_pid(pid), case.time_text(awake_ns));
    let evidence = format!(
        "{} took {}, and the thread was asleep for {} of that.",
        counted(waited.count, if polls(&function.name) { "run" } else { "call" }),
        duration(waited.total_ns),
        percent(100.0 * waited.asleep_ns as f64 / waited.total_ns as f64),
    );
    let advice = "If the core has other work, call cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync), or wait on an \
                  event made with cudaEventBlockingSync. Each wait then ends a little later.";
    let for_opencl = "If the core has other work, sleep until a callback from clSetEventCallback wakes the thread.";
    let for_polls = "If the core has other work, sleep between the polls, or synchronise on an event made with \
                     cudaEventBlockingSync. A library's progress thread may poll by design.";
    let advice = match function.layer {
        Layer::OpenCl => for_opencl,
        _ if polls(&function.name) => for_polls,
        _ => advice,
    };
    let advice = with_hint(advice, stack.as_deref());
    vec![Finding::new(FindingKind::SpinningWait, Stake::Time(awake_ns), message, evidence, advice).at(pid, stack)]
}
