//! The blocks that were never freed.

use std::{cmp::Reverse, sync::Arc};

use serde::Serialize;

use super::{
    Class, Place, Pool, Stack, StackCache, Suppressed, churn,
    suppress::Hidden,
    tensors::Use,
    tensors::{self, HarmlessRise},
};
use crate::{
    collect::event::TensorTracing,
    model::{self, Amount, LedgerKey, Recording, Site, SiteId, Trend},
    probes::api::Space,
    symbols::Cut,
    target::Pid,
    text,
};

/// Names a row from one report of a run to the next.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LeakId(Result<SiteId, (LedgerKey, Option<Arc<Place>>)>, Class, Option<Arc<str>>);

/// Blocks of one site, or of all the sites of one place, that were never freed and that share a class and a fate.
#[derive(Clone, Debug, Serialize)]
pub struct Leak {
    #[serde(skip)]
    pub(crate) site: SiteId,
    #[serde(skip)]
    pub(crate) ledger: LedgerKey,
    pub place: Option<Arc<Place>>,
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
    /// It is called reachable, although the pointer that was found may be the driver's own.
    pub unverified: bool,
    pub trend: Option<Trend>,
    pub bytes_per_second: Option<f64>,
    pub released_by: Option<Arc<str>>,
    /// The part of `bytes` that the shutdown of its process went on to free.
    pub freed_in_shutdown_bytes: u64,
    /// Why its tensors are called steady, although their bytes rose.
    #[serde(skip)]
    pub(crate) harmless_rise: Option<HarmlessRise>,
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
    /// Of a block that PyTorch's allocator asked CUDA for.
    #[serde(skip)]
    pub(crate) tensor_use: Option<Use>,
    /// Of the row of a place: those of its sites, the growing first and then the largest. Its own `stack` is the first's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stacks: Vec<Leak>,
}

impl Leak {
    pub fn id(&self) -> LeakId {
        let subject = if self.stacks.is_empty() { Ok(self.site) } else { Err((self.ledger, self.place.clone())) };
        LeakId(subject, self.class, self.released_by.clone())
    }

    pub(super) fn with_stacks(self, stacks: Vec<Self>) -> Self {
        Self { stacks, ..self }
    }

    /// The rows of single sites that it stands for, which may be itself.
    pub fn sites(&self) -> impl Iterator<Item = &Self> {
        self.stacks.iter().chain(self.stacks.is_empty().then_some(self))
    }

    /// Whether it is of PyTorch's cache while the tensors inside that are traced, which then say more.
    pub(crate) fn stands_back(&self) -> bool {
        self.tensor_use == Some(Use::Segment)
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
        self.class.is_verdict().then(|| format!("{bytes} in {blocks} {verb} {}", self.class_text()))
    }

    /// Such as `still reachable (unverified)`.
    pub(crate) fn class_text(&self) -> String {
        format!("{}{}", self.class.words(), if self.unverified { " (unverified)" } else { "" })
    }

    /// Such as `allocated by cuBLAS, entered through cublasCreate_v2`, unless it is the application's own, as
    /// tensors are.
    pub fn owner_text(&self) -> Option<String> {
        let stack = self.stack.as_ref().filter(|_| self.space != Space::Tensor)?;
        let owner = stack.owner.as_ref().filter(|owner| !owner.is_application())?;
        let entry = self.entry_point.as_ref().map(|entry| format!(", entered through {entry}")).unwrap_or_default();
        Some(format!("allocated by {}{entry}", owner.name))
    }

    /// Such as `+1.0 MiB/s`, for a site that grows or shrinks.
    pub fn rate_text(&self) -> Option<String> {
        let rate = self.bytes_per_second.filter(|rate| *rate != 0.0)?;
        Some(format!("{}{}", if rate < 0.0 { '-' } else { '+' }, text::rate(rate)))
    }

    /// What qualifies its bytes, such as `pool growth (PyTorch), growing +1.0 MiB/s`.
    pub fn status_text(&self) -> String {
        let mut parts = Vec::from_iter(self.pool.map(|pool| format!("pool growth ({})", pool.name())));
        parts.push(self.trend_text());
        parts.extend((self.freed_in_shutdown_bytes != 0).then(|| "as it was before the shutdown".into()));
        parts.join(", ")
    }

    /// Such as `growing +1.0 MiB/s`.
    pub(crate) fn trend_text(&self) -> String {
        let mut parts = Vec::new();
        if self.class == Class::Uncertain {
            parts.push("uncertain: its free may have been missed".into());
        }
        let moving = |word: &str| self.rate_text().map_or_else(|| word.into(), |rate| format!("{word} {rate}"));
        parts.push(match (&self.released_by, self.trend) {
            (Some(cause), _) => format!("never freed, released by {cause}"),
            (None, Some(Trend::Growing)) => moving("growing"),
            (None, Some(Trend::Shrinking)) => moving("shrinking"),
            (None, Some(Trend::Steady)) => self.harmless_rise.map_or("steady", HarmlessRise::text).into(),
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

/// The moment at which a site is judged: when its process began to shut down, or else when its own capture ended.
pub(super) fn judged_at_ns(recording: &Recording, site: &Site) -> u64 {
    let seen_until_ns = || recording.meta.processes.get(&site.ledger.process)?.seen_until_ns;
    site.shutdown.map(|then| then.at_ns).or_else(seen_until_ns).unwrap_or(recording.elapsed_ns())
}

/// The blocks that a site holds, by class. The unscanned are what the others leave.
fn by_class(site: &Site, mut left: Amount) -> impl Iterator<Item = (Amount, Class)> {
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
        if live == Amount::default() && site.released_by.is_empty() && site.shutdown.is_none() {
            continue;
        }
        let (process, now_ns) = (recording.meta.processes.get(&site.ledger.process), judged_at_ns(recording, site));
        let trend = site.history.trend(now_ns);
        let grows = matches!(trend, Some((Trend::Growing, _)));
        let stack = site.stack.and_then(|stack| stacks.get(&recording.tables, stack));
        let tensor_use = Use::of(recording, site.ledger, &site.allocator, stack.as_deref())
            .or_else(|| Use::of_pinned(recording, site, stack.as_deref(), grows));
        // Other than tensors, what a shutdown frees is no leak, unless it had been growing until then.
        let is_traced = tensors::tracing(recording, site.ledger.process) == Some(TensorTracing::Traced);
        let is_kept = site.ledger.space == Space::Tensor || (tensor_use == Some(Use::Tensor) && is_traced) || grows;
        let before =
            site.shutdown.filter(|then| is_kept && then.held.bytes > live.bytes && site.released_by.is_empty());
        let (shown, oldest_ns) = before.map_or((live, site.oldest_ns), |then| (then.held, then.oldest_ns));
        let held = by_class(site, shown).map(|(amount, class)| (amount, class, None));
        let released = site.released_by.iter().map(|(cause, amount)| (*amount, Class::Unscanned, Some(cause)));
        let (rules, churn) = (stacks.rules_matching(site), stacks.churn(*id, site));
        // What a pool takes from the heap is its bookkeeping.
        let is_pooled =
            !site.ledger.space.is_host() && site.ledger.space != Space::Tensor && tensor_use != Some(Use::Tensor);
        for (amount, class, cause) in held.chain(released).filter(|row| row.0 != Amount::default()) {
            let trend = trend.filter(|_| cause.is_none());
            let leak = Leak {
                site: *id,
                ledger: site.ledger,
                place: stack.as_ref().and_then(|stack| stack.place.clone()),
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
                unverified: class == Class::Reachable && !site.ledger.space.is_host(),
                trend: trend.map(|(trend, _)| trend),
                bytes_per_second: trend.map(|(_, rate)| rate),
                released_by: cause.cloned(),
                freed_in_shutdown_bytes: if class == Class::Unscanned { shown.less(live).bytes } else { 0 },
                harmless_rise: None,
                age_ns: oldest_ns.filter(|_| cause.is_none()).map(|oldest| now_ns.saturating_sub(oldest)),
                peak_bytes: site.totals.peak_bytes,
                allocs: site.totals.allocated.blocks,
                frees: site.totals.freed.blocks,
                bytes_allocated: site.totals.allocated.bytes,
                bytes_freed: site.totals.freed.bytes,
                pool: stack.as_ref().and_then(|stack| stack.pool).filter(|_| is_pooled),
                stack_end: stack.as_ref().and_then(|stack| stack.cut),
                stack: stack.clone(),
                churn: churn.clone(),
                tensor_use,
                stacks: Vec::new(),
            };
            match stacks.suppressions.reason(&leak, site, rules.as_deref().unwrap_or_default()) {
                Some(reason) => hidden.add(reason, leak),
                None => leaks.push(leak),
            }
        }
    }
    (leaks, stacks.suppressions.rows(hidden))
}
