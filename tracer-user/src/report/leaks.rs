//! The blocks that were never freed.

use std::{cmp::Reverse, sync::Arc};

use serde::Serialize;

use super::{Class, Pool, Stack, StackCache, Suppressed, churn, suppress::Hidden};
use crate::{
    model::{self, Amount, Recording, Site, SiteId, Trend},
    probes::api::Space,
    symbols::Cut,
    target::Pid,
    text,
};

/// Names a row from one report of a run to the next.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LeakId(SiteId, Class, Option<Arc<str>>);

/// Blocks of one site that were never freed, and that share a class and a fate.
#[derive(Clone, Debug, Serialize)]
pub struct Leak {
    #[serde(skip)]
    pub(super) site: SiteId,
    pub pid: Option<Pid>,
    pub rank: Option<u32>,
    pub space: Space,
    pub device: Option<u32>,
    pub allocator: Arc<str>,
    /// `application`, or the library that allocated.
    pub owner: Option<Arc<str>>,
    /// The function through which that library was entered.
    pub entry_point: Option<Arc<str>>,
    pub bytes: u64,
    /// Of a definitely lost row: the bytes of any site that only its blocks lead to.
    pub indirect_bytes: Option<u64>,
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
    /// Of the whole site.
    #[serde(skip)]
    pub churn: Arc<model::Churn>,
}

impl Leak {
    pub fn id(&self) -> LeakId {
        LeakId(self.site, self.class, self.released_by.clone())
    }

    /// Where it was allocated, in one line.
    pub fn place_text(&self) -> String {
        churn::place_text(&self.allocator, self.stack.as_deref())
    }

    /// Direct and indirect.
    pub fn total_bytes(&self) -> u64 {
        self.bytes.saturating_add(self.indirect_bytes.unwrap_or(0))
    }

    /// Sorts lost rows first, the worst class leading, and within that the largest.
    pub(super) fn urgency(&self) -> impl Ord + use<> {
        (self.class.min(Class::Reachable), Reverse((self.total_bytes(), self.blocks)))
    }

    /// Such as `40 (32 direct, 8 indirect) bytes in 1 block are definitely lost`, if a scan classed it.
    pub fn verdict_text(&self) -> Option<String> {
        let bytes = match self.indirect_bytes {
            Some(indirect @ 1..) => {
                let [total, direct, indirect] = [self.total_bytes(), self.bytes, indirect].map(text::count);
                format!("{total} ({direct} direct, {indirect} indirect) bytes")
            }
            _ => text::counted(self.bytes, "byte"),
        };
        let (blocks, verb) = (text::counted(self.blocks, "block"), if self.total_bytes() == 1 { "is" } else { "are" });
        self.class.is_verdict().then(|| format!("{bytes} in {blocks} {verb} {}", self.class.words()))
    }

    /// Such as `allocated by cuBLAS, entered through cublasCreate_v2`, unless it is the application's own.
    pub fn owner_text(&self) -> Option<String> {
        let owner = self.stack.as_ref()?.owner.as_ref().filter(|owner| !owner.is_application())?;
        let entry = self.entry_point.as_ref().map(|entry| format!(", entered through {entry}")).unwrap_or_default();
        Some(format!("allocated by {}{entry}", owner.name))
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
        let device = match self.space.is_host() {
            true => String::new(),
            false => format!(", device {}", super::or_unknown(self.device, |device| device.to_string())),
        };
        let rank = self.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
        format!("{} memory from {}, pid {pid}{rank}{device}", self.space.name(), self.allocator)
    }
}

/// A site's live blocks by class. The unscanned are what the others leave.
fn by_class(site: &Site) -> impl Iterator<Item = (Amount, Class)> {
    let mut left = site.totals.live();
    let classed = site.classes.iter().map(|(class, amount)| (*amount, Class::from(*class)));
    let claims = [(site.uncertain, Class::Uncertain)].into_iter().chain(classed).chain([(left, Class::Unscanned)]);
    claims.map(move |(claim, class)| {
        let amount = Amount { blocks: claim.blocks.min(left.blocks), bytes: claim.bytes.min(left.bytes) };
        left = left.less(amount);
        (amount, class)
    })
}

/// In the order of their sites, and the totals of those that are suppressed.
pub(super) fn leaks(recording: &Recording, stacks: &mut StackCache) -> (Vec<Leak>, Vec<Suppressed>) {
    let (mut leaks, mut hidden) = (Vec::new(), Hidden::default());
    for (id, site) in &recording.tables.sites {
        let live = site.totals.live();
        if live == Amount::default() && site.released_by.is_empty() {
            continue;
        }
        let process = recording.meta.processes.get(&site.ledger.process);
        let now_ns = process.and_then(|process| process.seen_until_ns).unwrap_or(recording.elapsed_ns());
        let held = by_class(site).map(|(amount, class)| (amount, class, None));
        let released = site.released_by.iter().map(|(cause, amount)| (*amount, Class::Unscanned, Some(cause)));
        let stack = site.stack.and_then(|stack| stacks.get(&recording.tables, stack));
        let (rules, churn) = (stacks.rules_matching(site), stacks.churn(*id, site));
        let trend = site.history.trend(now_ns);
        for (amount, class, cause) in held.chain(released).filter(|row| row.0 != Amount::default()) {
            let trend = trend.filter(|_| cause.is_none());
            let leak = Leak {
                site: *id,
                pid: process.map(|process| process.pid),
                rank: process.and_then(|process| process.rank),
                space: site.ledger.space,
                device: site.ledger.device,
                allocator: site.allocator.clone(),
                owner: stack.as_ref().and_then(|stack| stack.owner_name()),
                entry_point: stack.as_ref().and_then(|stack| stack.entry_point.clone()),
                bytes: amount.bytes,
                indirect_bytes: (class == Class::Definite).then_some(site.indirect_bytes),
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
                // What a pool takes from the heap is its bookkeeping.
                pool: stack.as_ref().and_then(|stack| stack.pool).filter(|_| !site.ledger.space.is_host()),
                stack_end: stack.as_ref().and_then(|stack| stack.cut),
                stack: stack.clone(),
                churn: churn.clone(),
            };
            match stacks.suppressions.reason(&leak, site, rules.as_deref().unwrap_or_default()) {
                Some(reason) => hidden.add(reason, leak),
                None => leaks.push(leak),
            }
        }
    }
    (leaks, stacks.suppressions.rows(hidden))
}
