//! Memory: totals by space and by ledger, and the blocks that were never freed.

use std::{cmp::Reverse, sync::Arc};

use serde::Serialize;

use super::{Frame, Pool, Stack, StackCache, run::pid};
use crate::{
    model::{Amount, Recording, SiteId, Totals, Trend},
    probes::api::Space,
    symbols::Cut,
    target::Pid,
    text,
};

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Usage {
    pub allocs: u64,
    pub frees: u64,
    pub bytes_allocated: u64,
    pub bytes_freed: u64,
    pub peak_bytes: u64,
    pub live_bytes: u64,
    pub live_blocks: u64,
    /// Never freed by the program, but gone with their context or process image.
    pub released_bytes: u64,
}

impl From<Totals> for Usage {
    fn from(totals: Totals) -> Self {
        Self {
            allocs: totals.allocated.blocks,
            frees: totals.freed.blocks,
            bytes_allocated: totals.allocated.bytes,
            bytes_freed: totals.freed.bytes,
            peak_bytes: totals.peak_bytes,
            live_bytes: totals.live().bytes,
            live_blocks: totals.live().blocks,
            released_bytes: totals.released.bytes,
        }
    }
}

/// `None` for a space that was not traced.
#[derive(Clone, Debug, Serialize)]
pub struct Memory {
    pub device: Option<Usage>,
    pub managed: Option<Usage>,
    pub pinned: Option<Usage>,
    pub heap: Option<Usage>,
    pub mapped: Option<Usage>,
}

impl Memory {
    pub(super) fn new(recording: &Recording) -> Self {
        let processes = &recording.meta.processes;
        let traced = processes.is_empty() || processes.values().any(|process| !process.entry_only);
        let [device, managed, pinned, heap, mapped] = Space::ALL.map(|space| {
            let traced = traced && (recording.meta.run.host || !space.is_host());
            traced.then(|| recording.tables.spaces.get(&space).copied().unwrap_or_default().into())
        });
        Self { device, managed, pinned, heap, mapped }
    }

    pub fn spaces(&self) -> [(Space, Option<Usage>); 3] {
        [(Space::Device, self.device), (Space::Managed, self.managed), (Space::Pinned, self.pinned)]
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Ledger {
    pub pid: Option<Pid>,
    pub space: Space,
    /// The CUDA ordinal.
    pub device: Option<u32>,
    #[serde(flatten)]
    pub usage: Usage,
}

pub(super) fn ledgers(recording: &Recording) -> Vec<Ledger> {
    let rows = recording.tables.ledgers.iter().map(|(key, totals)| Ledger {
        pid: pid(recording, key.process),
        space: key.space,
        device: key.device,
        usage: (*totals).into(),
    });
    rows.collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// Not freed. Whether the program can still reach it was not examined.
    Unscanned,
    /// Its free may have been missed.
    Uncertain,
}

/// Names a row from one report of a run to the next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeakId(SiteId, Class, Option<Arc<str>>);

/// Blocks of one site that were never freed, and that share a class and a fate.
#[derive(Clone, Debug, Serialize)]
pub struct Leak {
    #[serde(skip)]
    pub(super) site: SiteId,
    pub pid: Option<Pid>,
    pub space: Space,
    pub device: Option<u32>,
    pub allocator: Arc<str>,
    pub bytes: u64,
    pub blocks: u64,
    pub class: Class,
    pub trend: Option<Trend>,
    pub bytes_per_second: Option<f64>,
    pub released_by: Option<Arc<str>>,
    /// Of the site's oldest live block.
    pub age_ns: Option<u64>,
    /// This and the next four are of the whole site.
    pub peak_bytes: u64,
    pub allocs: u64,
    pub frees: u64,
    pub bytes_allocated: u64,
    pub bytes_freed: u64,
    pub pool: Option<Pool>,
    pub stack: Option<Arc<Stack>>,
    pub stack_end: Option<Cut>,
}

impl Leak {
    pub fn id(&self) -> LeakId {
        LeakId(self.site, self.class, self.released_by.clone())
    }

    /// The frame to look at first: see [`Stack::place`].
    pub fn place(&self) -> Option<&Frame> {
        self.stack.as_ref()?.place()
    }

    /// Where it was allocated, in one line.
    pub fn place_text(&self) -> String {
        self.place().map_or_else(|| format!("{} (no stack)", self.allocator), Frame::brief)
    }

    /// Such as `+1.0 MiB/s`, for a site that grows or shrinks.
    pub fn rate_text(&self) -> Option<String> {
        let rate = self.bytes_per_second.filter(|rate| *rate != 0.0)?;
        let (amount, period) = if rate.abs() < 1.0 { (rate.abs() * 3600.0, "h") } else { (rate.abs(), "s") };
        Some(format!("{}{}/{period}", if rate < 0.0 { '-' } else { '+' }, text::bytes(amount.round() as u64)))
    }

    /// What qualifies its bytes, such as `pool growth (PyTorch), growing +1.0 MiB/s`.
    pub fn status_text(&self) -> String {
        let mut parts = Vec::from_iter(self.pool.map(|pool| format!("pool growth ({})", pool.name())));
        if self.class == Class::Uncertain {
            parts.push("uncertain: its free may have been missed".into());
        }
        let moving = |word: &str| self.rate_text().map_or_else(|| word.into(), |rate| format!("{word} {rate}"));
        parts.push(match (&self.released_by, self.trend) {
            (Some(cause), _) => format!("never freed, released by {cause}"),
            (None, Some(Trend::Growing)) => moving("growing"),
            (None, Some(Trend::Shrinking)) => moving("shrinking"),
            (None, Some(Trend::Steady)) => "steady".into(),
            (None, None) => "too new for a trend".into(),
        });
        parts.join(", ")
    }

    /// What the whole site has done.
    pub fn site_text(&self) -> String {
        let age = self.age_ns.map(|ns| format!(", oldest block {}", text::duration(ns))).unwrap_or_default();
        format!(
            "{} ({}), {} ({}), peak {}{age}",
            text::counted(self.allocs, "alloc"),
            text::bytes(self.bytes_allocated),
            text::counted(self.frees, "free"),
            text::bytes(self.bytes_freed),
            text::bytes(self.peak_bytes),
        )
    }

    /// Such as `device memory from cudaMalloc, pid 4242, device 0`.
    pub fn origin_text(&self) -> String {
        let pid = super::or_unknown(self.pid, |pid| pid.to_string());
        let device = super::or_unknown(self.device, |device| device.to_string());
        format!("{} memory from {}, pid {pid}, device {device}", self.space.name(), self.allocator)
    }
}

pub(super) fn leaks(recording: &Recording, stacks: &mut StackCache) -> Vec<Leak> {
    let now_ns = recording.elapsed_ns();
    let mut leaks = Vec::new();
    for (id, site) in &recording.tables.sites {
        let live = site.totals.live();
        if live == Amount::default() && site.released_by.is_empty() {
            continue;
        }
        let uncertain =
            Amount { blocks: site.uncertain.blocks.min(live.blocks), bytes: site.uncertain.bytes.min(live.bytes) };
        let certain = Amount { blocks: live.blocks - uncertain.blocks, bytes: live.bytes - uncertain.bytes };
        let held = [(certain, Class::Unscanned, None), (uncertain, Class::Uncertain, None)];
        let released = site.released_by.iter().map(|(cause, amount)| (*amount, Class::Unscanned, Some(cause)));
        let stack = site.stack.and_then(|stack| stacks.get(&recording.tables, stack));
        let trend = site.history.trend(now_ns);
        for (amount, class, cause) in held.into_iter().chain(released).filter(|row| row.0 != Amount::default()) {
            let trend = trend.filter(|_| cause.is_none());
            leaks.push(Leak {
                site: *id,
                pid: pid(recording, site.ledger.process),
                space: site.ledger.space,
                device: site.ledger.device,
                allocator: site.allocator.clone(),
                bytes: amount.bytes,
                blocks: amount.blocks,
                class,
                trend: trend.map(|(trend, _)| trend),
                bytes_per_second: trend.map(|(_, rate)| rate),
                released_by: cause.cloned(),
                age_ns: site.oldest_ns.filter(|_| cause.is_none()).map(|oldest| now_ns.saturating_sub(oldest)),
                peak_bytes: site.totals.peak_bytes,
                allocs: site.totals.allocated.blocks,
                frees: site.totals.freed.blocks,
                bytes_allocated: site.totals.allocated.bytes,
                bytes_freed: site.totals.freed.bytes,
                pool: stack.as_ref().and_then(|stack| stack.pool),
                stack_end: stack.as_ref().and_then(|stack| stack.cut),
                stack: stack.clone(),
            });
        }
    }
    // The rows are large, and this sort moves each only once. It is stable, so ties stay in the order of their sites.
    leaks.sort_by_cached_key(|leak| Reverse((leak.bytes, leak.blocks)));
    leaks
}
