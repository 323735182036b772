//! One row of blocks that were never freed, and the phrases that describe it.

use std::{cmp::Reverse, hash::Hash, sync::Arc};

use serde::Serialize;

use crate::{
    model::{self, Amount, LedgerKey, Recording, Site, SiteId, Trend},
    probes::api::Space,
    report::{Class, Place, Pool, Stack, number_text, place_text},
    symbols::Cut,
    target::Pid,
    text,
    topics::{sampling::rows::error_text, tensors::rows::cuda_blocks::Use},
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
    /// In a definitely lost row, the bytes of any site that only its blocks lead to.
    pub indirect_bytes: Option<u64>,
    pub blocks: u64,
    /// With `--sampled`, the error of `bytes` if it is an estimate.
    pub error_percent: Option<f64>,
    pub class: Class,
    /// Whether it is called reachable, although the pointer that was found may be the driver's own.
    pub unverified: bool,
    pub trend: Option<Trend>,
    pub bytes_per_second: Option<f64>,
    pub released_by: Option<Arc<str>>,
    /// The part of `bytes` that the shutdown of its process went on to free.
    pub freed_in_shutdown_bytes: u64,
    /// Why its tensors are called steady, although their bytes rose.
    #[serde(skip)]
    pub(crate) harmless_rise: Option<HarmlessRise>,
    /// The age of the site's oldest live block.
    pub age_ns: Option<u64>,
    /// This and the next four count the whole site, and not only this row.
    pub peak_bytes: u64,
    /// The row joins sites that may together have held more than `peak_bytes`.
    #[serde(skip)]
    pub(crate) is_peak_a_bound: bool,
    pub allocs: u64,
    pub frees: u64,
    pub bytes_allocated: u64,
    pub bytes_freed: u64,
    pub pool: Option<Pool>,
    pub stack: Option<Arc<Stack>>,
    pub stack_end: Option<Cut>,
    /// The histograms of sizes and lifetimes of the whole site.
    #[serde(skip)]
    pub churn: Arc<model::Churn>,
    /// What the blocks are for, if PyTorch's allocator asked CUDA for them.
    #[serde(skip)]
    pub(crate) tensor_use: Option<Use>,
    /// If this row joins the sites of one place, the rows of those sites, the growing first and then the largest. Its
    /// own `stack` is the first's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stacks: Vec<Leak>,
}

impl Leak {
    pub fn id(&self) -> LeakId {
        let subject = if self.stacks.is_empty() { Ok(self.site) } else { Err((self.ledger, self.place.clone())) };
        LeakId(subject, self.class, self.released_by.clone())
    }

    /// Returns the rows of single sites that it stands for, which may be itself.
    pub fn sites(&self) -> impl Iterator<Item = &Self> {
        self.stacks.iter().chain(self.stacks.is_empty().then_some(self))
    }

    /// Says whether it is a segment of PyTorch's cache whose tensors are traced. People are then shown the tensors
    /// instead.
    pub(crate) fn stands_back(&self) -> bool {
        self.tensor_use == Some(Use::Segment)
    }

    /// Says where it was allocated, in one line.
    pub fn place_text(&self) -> String {
        place_text(&self.allocator, self.stack.as_deref())
    }

    pub(crate) fn amount(&self) -> Amount {
        Amount { blocks: self.blocks, bytes: self.bytes }
    }

    pub(crate) fn grows(&self) -> bool {
        self.trend == Some(Trend::Growing)
    }

    /// Returns its direct and indirect bytes together.
    pub fn total_bytes(&self) -> u64 {
        self.bytes.saturating_add(self.indirect_bytes.unwrap_or(0))
    }

    /// Sorts lost rows first, the worst class leading, and within that the largest.
    pub(crate) fn urgency(&self) -> impl Ord + use<> {
        (self.class.min(Class::Reachable), Reverse((self.total_bytes(), self.blocks)))
    }

    /// Returns text such as `40 (32 direct, 8 indirect) bytes in 1 block are definitely lost`, if a scan classed it.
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

    /// Returns text such as `still reachable (unverified)`.
    pub(crate) fn class_text(&self) -> String {
        format!("{}{}", self.class.words(), if self.unverified { " (unverified)" } else { "" })
    }

    /// Returns text such as `allocated by cuBLAS, entered through cublasCreate_v2`, unless it is the application's own,
    /// as tensors are.
    pub fn owner_text(&self) -> Option<String> {
        let stack = self.stack.as_ref().filter(|_| self.space != Space::Tensor)?;
        let owner = stack.owner.as_ref().filter(|owner| !owner.is_application())?;
        let entry = self.entry_point.as_ref().map(|entry| format!(", entered through {entry}")).unwrap_or_default();
        Some(format!("allocated by {}{entry}", owner.name))
    }

    /// Returns text such as `+1.0 MiB/s`, for a site that grows or shrinks.
    pub fn rate_text(&self) -> Option<String> {
        let rate = self.bytes_per_second.filter(|rate| *rate != 0.0)?;
        Some(format!("{}{}", if rate < 0.0 { '-' } else { '+' }, text::rate(rate)))
    }

    /// Returns what qualifies its bytes, such as `pool growth (PyTorch), growing +1.0 MiB/s`.
    pub fn status_text(&self) -> String {
        let mut parts = Vec::from_iter(self.pool.map(|pool| format!("pool growth ({})", pool.name())));
        parts.push(self.trend_text());
        parts.extend((self.freed_in_shutdown_bytes != 0).then(|| "as it was before the shutdown".into()));
        parts.join(", ")
    }

    /// Returns text such as `growing +1.0 MiB/s`.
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
        parts.extend(self.error_percent.map(|error| format!("bytes estimated {}", error_text(error))));
        parts.join(", ")
    }

    /// Returns what the whole site has done.
    pub fn site_text(&self) -> String {
        let age = self.age_ns.map(|ns| format!(", oldest block {}", text::duration(ns))).unwrap_or_default();
        format!(
            "{} ({}), {} ({}), peak {}{age}",
            text::counted(self.allocs, "alloc"),
            text::bytes(self.bytes_allocated),
            text::counted(self.frees, "free"),
            text::bytes(self.bytes_freed),
            self.peak_text(),
        )
    }

    pub(crate) fn peak_text(&self) -> String {
        format!("{}{}", if self.is_peak_a_bound { "≥" } else { "" }, text::bytes(self.peak_bytes))
    }

    /// Returns text such as `device memory from cudaMalloc, pid 4242, device 0`.
    pub fn origin_text(&self) -> String {
        let pid = number_text(self.pid);
        let device =
            if self.space.is_host() { String::new() } else { format!(", device {}", number_text(self.device)) };
        let rank = self.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
        format!("{} memory from {}, pid {pid}{rank}{device}", self.space.name(), self.allocator)
    }
}

/// Returns the moment at which a site is judged: when its process began to shut down, or else when its own capture
/// ended.
pub(crate) fn judged_at_ns(recording: &Recording, site: &Site) -> u64 {
    let seen_until_ns = || recording.meta.processes.get(&site.ledger.process)?.seen_until_ns;
    site.shutdown.map(|then| then.at_ns).or_else(seen_until_ns).unwrap_or(recording.elapsed_ns())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HarmlessRise {
    /// After a late attach, a queue of a fixed length seems to grow until it has turned over once: its new tensors are
    /// seen, and the old ones that they push out are not. But the allocator's total shows those going at the same rate.
    Turnover,
    /// A job often ends with an evaluation that collects its outputs. That is its last work, so the frees that follow
    /// look like the shutdown's.
    FinalEvaluation,
}

impl HarmlessRise {
    pub fn text(self) -> &'static str {
        match self {
            Self::Turnover => "replacing earlier tensors",
            Self::FinalEvaluation => "collected after training, then freed",
        }
    }

    /// Returns [`Self::text`] shortened for a narrow column.
    pub fn word(self) -> &'static str {
        match self {
            Self::Turnover => "replacing",
            Self::FinalEvaluation => "collected",
        }
    }
}
