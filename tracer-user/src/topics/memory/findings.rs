//! Finds memory that is lost, that keeps growing, or that is allocated and freed in a hot loop.

use std::{cmp::Reverse, collections::BTreeSet};

use super::rows::{
    blame::{self, Culprit, LEAST_GROWTH_BYTES, Suspect},
    leak::judged_at_ns,
};
use crate::{
    model::{LedgerKey, Merge, Site},
    probes::api::{Layer, Space, is_stream_ordered, row_named},
    report::{
        Case, Class, CudaDevice, Finding, FindingKind, Frame, LEAST_NS, Leak, Stack, Stake, groups, joined,
        knows_own_times, place_text,
    },
    samplers::Metric,
    text::{self, bytes, count, counted},
    topics::{census::findings::Holders, sampling::rows::error_text},
};

/// The most findings that each rule raises.
const MOST: usize = 3;
/// No import needs more than this from one place. A job that does all its work inside one may leak past it.
const MOST_IMPORTED_BYTES: u64 = 512 << 20;
/// A growing site has at stake what it holds, and this many seconds of its growth.
const HORIZON_SECONDS: f64 = 3600.0;
/// Growth that is slower than this, which is 14 MiB an hour, is worth a finding only once it has come to much.
const LEAST_BYTES_PER_SECOND: f64 = 4096.0;
const MUCH_BYTES: u64 = 64 << 20;
/// How many places the evidence lists for a caller.
const LISTED_PLACES: usize = 3;

pub(crate) fn lost(case: &mut Case) -> Vec<Finding> {
    let leaks = &case.report.leaks;
    let lost = &leaks[..leaks.partition_point(|leak| leak.class == Class::Definite)];
    let all = lost.iter().map(Leak::total_bytes).fold(0, u64::saturating_add);
    let findings = lost.iter().take(MOST).filter_map(|leak| {
        let owner = leak.owner_text().map(|owner| format!(", {owner}")).unwrap_or_default();
        let place = leak.place_text() + &case.in_pid(leak.pid);
        let message = format!("{}: {} memory from {place}{owner}.", leak.verdict_text()?, leak.space.name());
        let sites = counted(lost.len() as u64, "site");
        let evidence = format!("The scan found no pointer to it. In all, {} is lost at {sites}.", bytes(all));
        let advice = "Free each block before its last pointer is dropped; if a library allocated it, look for a missing \
                      call of its clean-up function.";
        let finding = Finding::new(FindingKind::LostMemory, Stake::Bytes(leak.total_bytes()), message, evidence, advice);
        Some(finding.at(leak.pid, leak.stack.clone()))
    });
    findings.collect()
}

pub(crate) fn grows(leak: &Leak) -> bool {
    leak.grows() && leak.class != Class::Uncertain && !is_imported(leak)
}

/// Says whether it is host memory that Python took while it imported modules. That grows fast, and then no more.
fn is_imported(leak: &Leak) -> bool {
    matches!(leak.space, Space::Heap | Space::Mapped)
        && leak.bytes < MOST_IMPORTED_BYTES
        && leak.sites().all(|site| site.stack.as_deref().is_some_and(Stack::is_importing))
}

/// Says whether growth is worth anyone's attention.
pub(crate) fn matters(held: u64, bytes_per_second: f64) -> bool {
    held >= LEAST_GROWTH_BYTES && (bytes_per_second >= LEAST_BYTES_PER_SECOND || held >= MUCH_BYTES)
}

/// What follows if memory goes on growing.
pub(crate) struct Forecast {
    pub stake: Stake,
    /// Such as ` by 8.0 MiB/s; GPU 0 will be full in about 5m 00s`.
    pub text: String,
    /// Sentences that begin with a space, or nothing.
    pub evidence: String,
}

impl Forecast {
    pub fn of(case: &Case, ledger: LedgerKey, held: u64, bytes_per_second: f64) -> Self {
        let mut coming = (bytes_per_second * HORIZON_SECONDS) as u64;
        let (mut text, mut evidence) = (format!(" by {}", text::rate(bytes_per_second)), String::new());
        // There is nothing to foresee for a process that has shut down, or whose device has already been full.
        let mut failures = case.recording.total.incidents.tensor_failures.iter();
        let was_full =
            failures.any(|((process, _), it)| (*process, Some(it.last.device)) == (ledger.process, ledger.device));
        if was_full || case.recording.tables.sites.values().any(|site| site.ledger == ledger && site.shutdown.is_some())
        {
            return Self { stake: Stake::Bytes(held), text, evidence };
        }
        match room(case, ledger) {
            Some(Room { gpu, free, bytes_per_second: all }) => {
                text += &match free as f64 / all {
                    ..1.0 => format!("; GPU {gpu} is full"),
                    seconds => format!("; GPU {gpu} will be full in about {}", text::duration((seconds * 1e9) as u64)),
                };
                let (free_text, rate) = (bytes(free), text::rate(all));
                evidence = format!(" GPU {gpu} has {free_text} free, and its growing sites take {rate}.");
                coming = coming.min((free as f64 * (bytes_per_second / all).min(1.0)) as u64);
            }
            None if is_on_device(ledger) => {
                evidence += " When the device will be full is unknown, for want of its identity or its free memory.";
            }
            None => {}
        }
        Self { stake: Stake::Bytes(held.saturating_add(coming)), text, evidence }
    }
}

struct Room {
    gpu: u32,
    /// The free bytes of the GPU. For tensors, they include what is free in their cache.
    free: u64,
    /// The rate of all the growing sites on the device.
    bytes_per_second: f64,
}

fn is_on_device(ledger: LedgerKey) -> bool {
    matches!(ledger.space, Space::Device | Space::Tensor)
}

fn gpu_of(case: &Case, ledger: LedgerKey) -> Option<u32> {
    let is_its = |row: &&CudaDevice| (row.process, row.device) == (ledger.process, ledger.device);
    case.report.cuda_devices.iter().find(is_its).filter(|_| is_on_device(ledger))?.index
}

fn room(case: &Case, ledger: LedgerKey) -> Option<Room> {
    let gpu = gpu_of(case, ledger)?;
    let readings = case.report.gpus.iter().find(|it| it.index == gpu)?;
    let last = |metric| readings.reading(metric).map(|reading| reading.last);
    let unused = || Some(last(Metric::MemoryTotalBytes)? - last(Metric::MemoryUsedBytes)?);
    let cached = case.cache_free_bytes(ledger.process, ledger.device).filter(|_| ledger.space == Space::Tensor);
    let free = (last(Metric::MemoryFreeBytes).or_else(unused)? as u64).saturating_add(cached.unwrap_or(0));
    let mut sites = BTreeSet::new();
    let rows = case.report.place_rows().iter();
    let rivals = rows.filter(|it| grows(it) && gpu_of(case, it.ledger) == Some(gpu) && sites.insert(it.site));
    let bytes_per_second: f64 = rivals.filter_map(|it| it.bytes_per_second).sum();
    (bytes_per_second > 0.0).then_some(Room { gpu, free, bytes_per_second })
}

/// Returns the sites that make the growing rows of one ledger grow. A site has a row for each class of its blocks.
fn suspects(rows: &[&Leak]) -> Vec<Suspect> {
    let suspect = |site: &Leak, bytes_per_second| Suspect {
        site: site.site,
        stack: site.stack.clone(),
        held: site.amount(),
        bytes_per_second,
    };
    let all = rows.iter().flat_map(|row| {
        let rate = row.bytes_per_second.unwrap_or(0.0);
        let own_rates: f64 = row.sites().filter(|site| grows(site)).filter_map(|site| site.bytes_per_second).sum();
        // Unless some of its stacks account for the growth of a place, all of them share it.
        let are_singled_out = own_rates >= rate / 2.0;
        row.sites().filter_map(move |site| match are_singled_out {
            true => grows(site).then(|| suspect(site, site.bytes_per_second.unwrap_or(0.0))),
            false => Some(suspect(site, rate * site.bytes as f64 / row.bytes.max(1) as f64)),
        })
    });
    joined(all, |suspect| Some(suspect.site), |sum, class| sum.held.absorb(&class.held))
}

pub(crate) fn growing(case: &mut Case) -> Vec<Finding> {
    let rows = case.report.place_rows().iter().filter(|leak| grows(leak) && leak.pool.is_none());
    let mut found = Vec::new();
    for rows in groups(rows, |row| Some(row.ledger)) {
        let site = case.recording.tables.sites.get(&rows[0].site);
        let now_ns = site.map_or(0, |site| judged_at_ns(case.recording, site));
        let culprits = blame::culprits(case.recording, case.stacks, (rows[0].ledger, now_ns), suspects(&rows));
        for culprit in culprits.into_iter().filter(|it| matters(it.held().bytes, it.bytes_per_second())).take(MOST) {
            let is_its = |row: &&&Leak| row.sites().any(|site| site.site == culprit.sites[0].site);
            found.extend(rows.iter().filter(is_its).max_by_key(|row| row.bytes).map(|row| (*row, culprit)));
        }
    }
    found.sort_by_cached_key(|(_, culprit)| Reverse(culprit.held().bytes));
    found.iter().take(MOST).map(|(row, culprit)| finding(case, row, culprit)).collect()
}

/// Describes a culprit's growth. `row` is the row that has its largest site.
fn finding(case: &Case, row: &Leak, culprit: &Culprit) -> Finding {
    let held = culprit.held();
    let forecast = Forecast::of(case, row.ledger, held.bytes, culprit.bytes_per_second());
    let place = place_text(&row.allocator, culprit.stack.as_deref()) + &case.in_pid(row.pid);
    let (size, blocks, growing) = (bytes(held.bytes), counted(held.blocks, "block"), &forecast.text);
    let sites = culprit.sites.iter().map(|site| site.site).collect();
    // Of blocks that are estimated, a census can find only the few that windows have met.
    let findable = if row.error_percent.is_some() { 0 } else { held.bytes };
    let holders = Holders::of(case.recording, row.ledger.process, &sites, findable).unwrap_or_default();
    let size = if row.error_percent.is_some() { format!("about {size}") } else { size };
    let (kind, message, advice) = if row.space == Space::Tensor {
        let (verb, holder) = (if culprit.is_caller { "under" } else { "by" }, holders.message());
        let message =
            format!("Tensors allocated {verb} {place} are kept: {size} in {blocks}, growing{growing}.{holder}");
        // Without a cache they have always been plain leaks of device memory.
        let is_uncached = row.ledger.space == Space::Device && !is_stream_ordered(&row.allocator);
        let kind = if is_uncached { FindingKind::GrowingLeak } else { FindingKind::GrowingTensors };
        (kind, message, tensor_advice(culprit))
    } else {
        let message = format!("{place} holds {size} of {} memory in {blocks}, growing{growing}.", row.space.name());
        (FindingKind::GrowingLeak, message, advice(row))
    };
    let evidence = match culprit.sites.len() {
        1 => format!("The floor of its bytes keeps rising: {}.{}", site_text(row, culprit), made_in(culprit)),
        sites => format!("The floors of {sites} stacks keep rising. {}", places_text(culprit)),
    };
    let sampled = row.error_percent.map(|error| match culprit.stack {
        Some(_) => format!(" The bytes are estimated from windows and PyTorch's own total, {}.", error_text(error)),
        None => {
            " PyTorch's own total shows the growth, and no window has met its line. The census lists what holds the \
                 tensors, and exact tracing names the line."
                .into()
        }
    });
    let evidence = evidence + &sampled.unwrap_or_default() + &holders.evidence + &forecast.evidence;
    let finding = Finding::new(kind, forecast.stake, message, evidence, advice).at(row.pid, culprit.stack.clone());
    Finding { held_by: holders.main, ..finding }
}

fn site_text(row: &Leak, culprit: &Culprit) -> String {
    row.sites().find(|site| site.site == culprit.sites[0].site).unwrap_or(row).site_text()
}

/// Names the innermost line of the installed package that allocated for the user, other than PyTorch.
fn made_in(culprit: &Culprit) -> String {
    let inner = culprit.sites[0].stack.iter().flat_map(|stack| &stack.frames[..stack.place_index]);
    let line = inner.into_iter().find(|frame| frame.python_package().is_some_and(|package| package != "torch"));
    line.map(|frame| format!(" They are made in {}.", frame.brief())).unwrap_or_default()
}

/// Returns text such as `Most are at forward (model.py:13), 8.0 MiB, and …`.
fn places_text(culprit: &Culprit) -> String {
    let place = |site: &&Suspect| site.stack.as_ref()?.place.clone();
    let places = groups(&culprit.sites, place).into_iter().map(|sites| {
        let name = sites[0].stack.as_deref().and_then(Stack::place).map(Frame::brief).unwrap_or_default();
        (sites.iter().map(|site| site.held.bytes).fold(0, u64::saturating_add), name)
    });
    let mut places: Vec<_> = places.collect();
    places.sort_by_key(|(held, _)| Reverse(*held));
    let mut named: Vec<_> =
        places.iter().take(LISTED_PLACES).map(|(held, name)| format!("{} at {name}", bytes(*held))).collect();
    named.extend((places.len() > LISTED_PLACES).then(|| format!("more at {} others", places.len() - LISTED_PLACES)));
    format!("They have {}.{}", named.join(", "), made_in(culprit))
}

fn advice(row: &Leak) -> &'static str {
    match row.class {
        _ if row.unverified => {
            "Free these blocks, or bound what keeps them. The scan found pointers to them, which may be the driver's own."
        }
        Class::Unscanned => {
            "Free these blocks, or bound what keeps them. --scan tells whether anything still points to them."
        }
        Class::Reachable => "The program still points to these blocks: look for a list or cache that is never emptied.",
        _ => "Free each block before its last pointer is dropped.",
    }
}

fn tensor_advice(culprit: &Culprit) -> &'static str {
    if culprit.stack.as_deref().is_some_and(Stack::is_backward) {
        "These are gradients. Look for a hook, or a list of .grad, that keeps them from one step to the next."
    } else if culprit.is_caller {
        "Many operations under this line are kept, as by a result that is stored with its autograd graph, or by a hook. \
         Store result.item() or result.detach(), or run it under torch.no_grad()."
    } else {
        "Look for the list, dict, cache or closure that keeps what this line returns, a view of it, or a result that \
         still has its autograd graph. Keep .item() or .detach().cpu() in its place, or bound it."
    }
}

const HOT_FREES: u64 = 100;

const HOT_SHARE: f64 = 0.02;

/// Returns the time that went into blocks which were freed again. Frees are timed only where the size was then
/// repeated.
fn churn_ns(site: &Site) -> u64 {
    let freed = (site.totals.freed.blocks as f64 / site.totals.allocated.blocks.max(1) as f64).min(1.0);
    site.churn.repeats_ns.max((site.churn.allocs_ns.unwrap_or(0) as f64 * freed) as u64)
}

pub(crate) fn hot_allocation(case: &mut Case) -> Option<Finding> {
    let is_unpooled = |site: &&Site| !is_stream_ordered(&site.allocator) && site.ledger.space != Space::Tensor;
    // A site's time is that of the whole run, so it is no share of a part that --from or --to chose.
    let is_whole = |site: &&Site| {
        let until_ns = case.recording.meta.processes.get(&site.ledger.process).and_then(|it| it.seen_until_ns);
        case.recording.total.start_ns == 0 && until_ns.is_none_or(|until_ns| until_ns <= case.recording.elapsed_ns())
    };
    let sites = case.recording.tables.sites.values().filter(is_unpooled).filter(is_whole);
    let hottest = sites.filter(|site| site.totals.freed.blocks >= HOT_FREES).map(|site| (site, churn_ns(site)));
    let matters = |ns| knows_own_times(case.recording) && ns >= LEAST_NS && case.share_of_run(ns) >= HOT_SHARE;
    let (site, ns) = hottest.max_by_key(|(_, ns)| *ns).filter(|(_, ns)| matters(*ns))?;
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
    Some(Finding::new(FindingKind::HotAllocation, Stake::Time(ns), message, evidence, advice).at(pid, stack))
}
