//! Memory: what is held, what was held at the peak, what comes and goes, and the ledgers.

use std::cmp::Reverse;

use ratatui::style::Style;

use super::{Detail, Table, Value, key_of, stack_key};
use crate::{
    model::{Recording, Trend},
    probes::api::Space,
    report::{Churn, Class, Leak, Ledger, Origin, Peak, Report, UNKNOWN, Usage, or_unknown},
    text::{bytes, counted},
    tui::style::{ALERT, DIM, GREEN, MAGENTA, PLAIN},
};

const NO_STACK: &str = "No stack was recorded.";

pub static LEAKS: Table<Leak> = Table {
    caption: "not freed",
    rows: |view| view.report.leak_rows(),
    why_empty: |view| why_no_rows(&view.report),
    columns: &[
        ("allocated at", 0, |leak| Value::text(leak.place_text())),
        ("space", 3, |leak| Value::dim(leak.space.name())),
        ("owner", 8, |leak| Value::dim(leak.owner.as_deref().filter(|it| *it != "application").unwrap_or_default())),
        ("pid", 7, |leak| Value::id(leak.pid.map(|pid| pid.0))),
        ("bytes", 1, |leak| Value::Bytes(Some(leak.bytes))),
        ("blocks", 4, |leak| Value::Count(Some(leak.blocks))),
        ("peak", 6, |leak| Value::Bytes(Some(leak.peak_bytes))),
        ("age", 5, |leak| Value::Time(leak.age_ns)),
        ("class", 1, class),
        ("trend", 2, trend),
    ],
    main: "bytes",
    key: |leak| key_of(leak.id()),
    depth: None,
    stack: |leak| leak.stack.as_deref(),
    detail: |leak, _| {
        Detail::new(leak.place_text())
            .facts(leak.verdict_text(), class_style(leak.class))
            .fact(format!("{}: {}", held_text(leak), leak.status_text()))
            .facts(leak.pool.map(|pool| pool.advice()), MAGENTA)
            .facts(leak.owner_text().into_iter().chain([leak.origin_text(), leak.site_text()]), DIM)
            .stacks(
                leak.sites(),
                |site| (site.stack.as_ref(), site.pid),
                |site| match leak.stacks.is_empty() {
                    true => format!("Stack of {}", site.allocator),
                    false => format!("{}: {}", held_text(site), site.trend_text()),
                },
            )
            .or_else(NO_STACK)
    },
};

/// Why [`LEAKS`] has no rows.
pub fn why_no_rows(report: &Report) -> String {
    match report.tensors {
        Some(_) => format!("Tensors: {} Other memory: {}", report.why_no_tensors(), report.why_no_leaks()),
        None => report.why_no_leaks().into(),
    }
}

fn class_style(class: Class) -> Style {
    match class {
        Class::Definite => ALERT,
        Class::Indirect | Class::Possible => MAGENTA,
        _ => DIM,
    }
}

fn class(leak: &Leak) -> Value<'_> {
    let word = match leak.class {
        Class::Definite => "definite",
        Class::Indirect => "indirect",
        Class::Possible => "possible",
        Class::Reachable => "reachable",
        Class::Unscanned | Class::Uncertain => return Value::Blank,
    };
    Value::Text(word.into(), class_style(leak.class))
}

fn trend(leak: &Leak) -> Value<'_> {
    let moving = |word: &'static str| leak.rate_text().map_or(word.into(), Into::into);
    let (words, style) = match leak.trend {
        _ if leak.released_by.is_some() => ("released".into(), DIM),
        _ if leak.class == Class::Uncertain => ("uncertain".into(), MAGENTA),
        _ if leak.pool.is_some() => ("pool growth".into(), MAGENTA),
        Some(Trend::Growing) => (moving("growing"), ALERT),
        Some(Trend::Shrinking) => (moving("shrinking"), GREEN),
        Some(Trend::Steady) if let Some(rise) = leak.harmless_rise => (rise.word().into(), DIM),
        Some(Trend::Steady) => ("steady".into(), DIM),
        None => (UNKNOWN.into(), DIM),
    };
    Value::Worded(leak.bytes_per_second, words, style)
}

fn held_text(leak: &Leak) -> String {
    format!("{} in {}", bytes(leak.bytes), counted(leak.blocks, "block"))
}

/// Adds the stacks of those `leaks` that are still held.
pub fn holding<'a>(detail: Detail, leaks: impl Iterator<Item = &'a Leak>) -> Detail {
    let caption = |leak: &Leak| format!("{} of {}", held_text(leak), leak.origin_text());
    let held = leaks.flat_map(Leak::sites).filter(|leak| leak.released_by.is_none());
    detail.stacks(held, |leak| (leak.stack.as_ref(), leak.pid), caption).or_else("No stack holds memory here.")
}

/// Of a frame of the flame graph.
pub fn held_under<'a>(name: &str, leaks: impl Iterator<Item = &'a Leak>) -> Detail {
    let mut leaks: Vec<_> = leaks.collect();
    leaks.sort_by_key(|leak| Reverse(leak.bytes));
    let held = bytes(leaks.iter().map(|leak| leak.bytes).fold(0, u64::saturating_add));
    let fact = format!("When this was opened, {held} was outstanding, in {}.", counted(leaks.len() as u64, "row"));
    holding(Detail::new(name).fact(fact), leaks.into_iter())
}

pub fn origin_key(origin: &Origin) -> u64 {
    // A row of tensors is of a place, and its stack is whichever is the largest at the moment.
    if origin.space == Space::Tensor {
        return key_of((origin.pid, origin.device, &origin.place));
    }
    key_of((origin.pid, origin.space.name(), origin.device, &origin.allocator, stack_key(origin.stack.as_ref())))
}

pub fn site(origin: &Origin, fact: String) -> Detail {
    let (space, pid) = (origin.space.name(), or_unknown(origin.pid, |pid| pid.to_string()));
    Detail::new(origin.place_text())
        .fact(fact)
        .facts([format!("{space} memory from {}, pid {pid}", origin.allocator)], DIM)
        .stack(origin.stack.as_ref(), origin.pid, format!("Stack of {}", origin.allocator))
        .or_else(NO_STACK)
}

/// Gives a row of tensors the stacks of its place, each with its bytes, in place of the largest alone.
fn by_stack<'a>(mut detail: Detail, origin: &Origin, all: impl Iterator<Item = (&'a Origin, u64)>) -> Detail {
    if origin.space != Space::Tensor {
        return detail;
    }
    detail.traces.clear();
    let own = all.filter(|(stack, _)| origin.includes(stack));
    detail.stacks(
        own,
        |(it, _)| (it.stack.as_ref(), it.pid),
        |(_, share)| format!("{} through this stack", bytes(share)),
    )
}

pub static PEAK: Table<Peak> = Table {
    caption: "held when its space was fullest",
    rows: |view| &view.peak,
    why_empty: |view| view.report.why_no_leaks().into(),
    columns: &[
        ("allocated at", 0, |peak| Value::text(peak.origin.place_text())),
        ("space", 2, |peak| Value::dim(peak.origin.space.name())),
        ("pid", 5, |peak| Value::id(peak.origin.pid.map(|pid| pid.0))),
        ("bytes", 1, |peak| Value::Bytes(Some(peak.bytes))),
        ("blocks", 3, |peak| Value::Count(Some(peak.blocks))),
        ("share", 4, |peak| Value::Percent(share(peak.bytes, peak.space_peak_bytes))),
    ],
    main: "bytes",
    key: |peak| origin_key(&peak.origin),
    depth: None,
    stack: |peak| peak.origin.stack.as_deref(),
    detail: |peak, view| {
        let (held, blocks) = (bytes(peak.bytes), counted(peak.blocks, "block"));
        let detail = site(&peak.origin, format!("{held} in {blocks}, of a peak of {}", bytes(peak.space_peak_bytes)));
        let stacks = view.report.tensors.iter().flat_map(|tensors| &tensors.peak_by_stack);
        by_stack(detail, &peak.origin, stacks.map(|row| (&row.origin, row.bytes)))
    },
};

fn share(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| 100.0 * part as f64 / whole as f64)
}

pub static CHURN: Table<Churn> = Table {
    caption: "freed or not",
    rows: |view| &view.churn,
    why_empty: |view| view.report.why_no_leaks().into(),
    columns: &[
        ("allocated at", 0, |site| Value::text(site.origin.place_text())),
        ("space", 3, |site| Value::dim(site.origin.space.name())),
        ("pid", 7, |site| Value::id(site.origin.pid.map(|pid| pid.0))),
        ("allocs", 2, |site| Value::Count(Some(site.allocs))),
        ("frees", 4, |site| Value::Count(Some(site.frees))),
        ("allocated", 1, |site| Value::Bytes(Some(site.bytes_allocated))),
        ("freed", 6, |site| Value::Bytes(Some(site.bytes_freed))),
        ("repeats", 5, |site| Value::Count(Some(site.repeats))),
    ],
    main: "allocated",
    key: |site| origin_key(&site.origin),
    depth: None,
    stack: |site| site.origin.stack.as_deref(),
    detail: |churn, view| {
        let (allocs, frees) = (counted(churn.allocs, "alloc"), counted(churn.frees, "free"));
        let fact = format!("{allocs} ({}), {frees} ({})", bytes(churn.bytes_allocated), bytes(churn.bytes_freed));
        let detail = site(&churn.origin, fact).facts(churn.repeats_text(), PLAIN);
        let stacks = view.report.tensors.iter().flat_map(|tensors| &tensors.churn_by_stack);
        by_stack(detail, &churn.origin, stacks.map(|row| (&row.origin, row.bytes_allocated)))
    },
};

/// The report's ledgers, and then those of tensors. Like their rows, these are from before any shutdown.
pub fn ledgers(recording: &Recording, report: &Report) -> Vec<Ledger> {
    let tensors = recording.tables.ledgers.iter().filter(|(key, _)| key.space == Space::Tensor).map(|(key, totals)| {
        let mut usage = Usage::from(*totals);
        let rows = || report.leak_rows().iter().filter(|row| row.ledger == *key && row.released_by.is_none());
        usage.live_bytes = rows().map(|row| row.freed_in_shutdown_bytes).fold(usage.live_bytes, u64::saturating_add);
        usage.live_blocks = rows().map(|row| row.blocks).fold(0, u64::saturating_add).max(usage.live_blocks);
        Ledger { pid: report.pids.get(&key.process).copied(), space: key.space, device: key.device, usage }
    });
    report.ledgers.iter().cloned().chain(tensors).collect()
}

/// PyTorch's own totals, for a ledger of tensors.
fn allocator_text(ledger: &Ledger, report: &Report) -> Option<String> {
    let mut allocators = report.tensors.iter().flat_map(|tensors| &tensors.allocators);
    let own = allocators.find(|it| (it.pid, Space::Tensor, it.device) == (ledger.pid, ledger.space, ledger.device))?;
    let [before, reserved] = [own.allocated_before_bytes, own.reserved_bytes].map(|it| or_unknown(it, bytes));
    let allocated = bytes(own.allocated_bytes);
    Some(format!(
        "In all, PyTorch has {allocated} in tensors ({before} from before the attach), and {reserved} reserved."
    ))
}

pub static LEDGERS: Table<Ledger> = Table {
    caption: "by process, space and device",
    rows: |view| &view.ledgers,
    why_empty: |view| view.report.why_no_leaks().into(),
    columns: &[
        ("space", 0, |ledger| {
            Value::text(if ledger.space == Space::Tensor { "tensors, inside device" } else { ledger.space.name() })
        }),
        ("pid", 2, |ledger| Value::id(ledger.pid.map(|pid| pid.0))),
        ("device", 2, |ledger| if ledger.space.is_host() { Value::Blank } else { Value::id(ledger.device) }),
        ("live", 1, |ledger| Value::Bytes(Some(ledger.usage.live_bytes))),
        ("blocks", 4, |ledger| Value::Count(Some(ledger.usage.live_blocks))),
        ("peak", 3, |ledger| Value::Bytes(Some(ledger.usage.peak_bytes))),
        ("allocs", 5, |ledger| Value::Count(Some(ledger.usage.allocs))),
        ("frees", 5, |ledger| Value::Count(Some(ledger.usage.frees))),
        ("allocated", 6, |ledger| Value::Bytes(Some(ledger.usage.bytes_allocated))),
        ("released", 7, |ledger| Value::Bytes(Some(ledger.usage.released_bytes))),
    ],
    main: "live",
    key: |ledger| key_of((ledger.pid, ledger.space.name(), ledger.device)),
    depth: None,
    stack: |_| None,
    detail: |ledger, view| {
        let (live, blocks) = (bytes(ledger.usage.live_bytes), counted(ledger.usage.live_blocks, "block"));
        let detail = Detail::new(format!("{} memory", ledger.space.name()))
            .fact(format!("{live} in {blocks}, peak {}", bytes(ledger.usage.peak_bytes)))
            .facts(allocator_text(ledger, &view.report), PLAIN);
        let is_its = |leak: &&Leak| (leak.pid, leak.space, leak.device) == (ledger.pid, ledger.space, ledger.device);
        let rows = if ledger.space == Space::Tensor { view.report.leak_rows() } else { &view.report.leaks };
        holding(detail, rows.iter().filter(is_its))
    },
};
