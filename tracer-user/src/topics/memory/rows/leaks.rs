//! Derives the rows of blocks that were never freed, and the totals of those that are suppressed.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use serde::Serialize;

use super::leak::judged_at_ns;
use crate::{
    model::{Amount, Merge, Recording, Site, Trend},
    probes::api::Space,
    report::{Class, ClassTotal, Leak, StackCache, Suppressions},
    text,
    topics::tensors::rows::cuda_blocks::{Use, traces_tensors},
};

/// Returns the blocks that a site holds, by class. The unscanned are what the others leave.
fn by_class(site: &Site, mut left: Amount) -> impl Iterator<Item = (Amount, Class)> {
    let classed = site.classes.iter().map(|(class, amount)| (*amount, Class::from(*class)));
    let claims = [(site.uncertain, Class::Uncertain)].into_iter().chain(classed).chain([(left, Class::Unscanned)]);
    claims.map(move |(claim, class)| {
        let amount = Amount { blocks: claim.blocks.min(left.blocks), bytes: claim.bytes.min(left.bytes) };
        left = left.less(amount);
        (amount, class)
    })
}

/// Lists the blocks that were never freed, in the order of their sites, and the totals of those that are suppressed.
pub(crate) fn leaks(recording: &Recording, stacks: &mut StackCache) -> (Vec<Leak>, Vec<Suppressed>) {
    let (mut leaks, mut hidden) = (Vec::new(), Hidden::default());
    for (id, site) in &recording.tables.sites {
        let live = site.totals.live();
        if live == Amount::default() && site.released_by.is_empty() && site.shutdown.is_none() {
            continue;
        }
        let (process, now_ns) = (recording.meta.processes.get(&site.ledger.process), judged_at_ns(recording, site));
        let trend = site.history.trend(now_ns);
        let grows = matches!(trend, Some((Trend::Growing, _)));
        let stack = stacks.of(recording, site.stack);
        let tensor_use = Use::of(recording, site.ledger, &site.allocator, stack.as_deref())
            .or_else(|| Use::of_pinned(recording, site, stack.as_deref(), grows));
        // Other than tensors, what a shutdown frees is no leak, unless it had been growing until then.
        let is_traced = traces_tensors(recording, site.ledger.process);
        let is_kept = site.ledger.space == Space::Tensor || (tensor_use == Some(Use::Tensor) && is_traced) || grows;
        let before =
            site.shutdown.filter(|then| is_kept && then.held.bytes > live.bytes && site.released_by.is_empty());
        let (shown, oldest_ns) = before.map_or((live, site.oldest_ns), |then| (then.held, then.oldest_ns));
        let held = by_class(site, shown).map(|(amount, class)| (amount, class, None));
        let released = site.released_by.iter().map(|(cause, amount)| (*amount, Class::Unscanned, Some(cause)));
        let churn = stacks.churn(*id, site);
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
                error_percent: (site.error_bytes.filter(|_| class == Class::Unscanned && cause.is_none()))
                    .map(|error| 100.0 * error as f64 / amount.bytes.max(1) as f64),
                class,
                unverified: class == Class::Reachable && !site.ledger.space.is_host(),
                trend: trend.map(|(trend, _)| trend),
                bytes_per_second: trend.map(|(_, rate)| rate),
                released_by: cause.cloned(),
                freed_in_shutdown_bytes: if class == Class::Unscanned { shown.less(live).bytes } else { 0 },
                harmless_rise: None,
                age_ns: oldest_ns.filter(|_| cause.is_none()).map(|oldest| now_ns.saturating_sub(oldest)),
                peak_bytes: site.totals.peak_bytes,
                is_peak_a_bound: false,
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
            let rule = stacks.suppression(site.stack, &site.allocator, class).map(Reason::Rule);
            match rule.or_else(|| built_in_reason(&leak, site).filter(|_| !stacks.suppressions.no_built_in)) {
                Some(reason) => hidden.add(reason, leak),
                None => leaks.push(leak),
            }
        }
    }
    (leaks, hidden.rows(&stacks.suppressions))
}

/// A site too young for a trend counts as one-time only with this many blocks or fewer.
const FEW_BLOCKS: u64 = 16;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    Rule(usize),
    OneTime(Arc<str>),
}

/// The amount and the number of the rows that were folded away, and those that a built-in rule took.
#[derive(Default)]
struct Hidden(BTreeMap<(Reason, Space), (Amount, u64, Vec<Leak>)>);

impl Hidden {
    fn add(&mut self, reason: Reason, leak: Leak) {
        let is_built_in = matches!(reason, Reason::OneTime(_));
        let (amount, rows, one_time) = self.0.entry((reason, leak.space)).or_default();
        amount.absorb(&leak.amount());
        *rows += 1;
        one_time.extend(is_built_in.then_some(leak));
    }

    fn rows(self, suppressions: &Suppressions) -> Vec<Suppressed> {
        let rows = self.0.into_iter().map(|((reason, space), (amount, rows, one_time))| {
            let (rule, source) = match reason {
                Reason::Rule(at) => {
                    let (name, source) = suppressions.name_and_source(at);
                    (name, Some(source))
                }
                Reason::OneTime(library) => (format!("one-time allocations of {library}"), None),
            };
            Suppressed { rule, source, space, bytes: amount.bytes, blocks: amount.blocks, rows, one_time }
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_key(|row| Reverse(row.bytes));
        rows
    }
}

/// What one rule took out of `leaks`, in one space.
#[derive(Clone, Debug, Serialize)]
pub struct Suppressed {
    pub rule: String,
    /// Where the rule is, as `file:line`. This is `None` for a built-in rule.
    pub source: Option<String>,
    pub space: Space,
    pub bytes: u64,
    pub blocks: u64,
    pub rows: u64,
    /// The rows themselves, if the rule is built in.
    #[serde(skip)]
    pub(crate) one_time: Vec<Leak>,
}

impl Suppressed {
    /// Returns text such as `1.0 KiB of heap memory in 2 blocks: cache (my.supp:1)`.
    pub fn text(&self) -> String {
        format!(
            "{} of {} memory in {}: {} ({})",
            text::bytes(self.bytes),
            self.space.name(),
            text::counted(self.blocks, "block"),
            self.rule,
            self.source.as_deref().unwrap_or("built in"),
        )
    }

    /// Says how to see what `rows` stand for.
    pub fn advice(rows: &[Self]) -> Option<&'static str> {
        match [false, true].map(|from_file| rows.iter().any(|row| row.source.is_some() == from_file)) {
            [true, true] => Some("To see them, report with --no-default-suppressions and without --suppressions."),
            [true, false] => Some("To see them, report with --no-default-suppressions."),
            [false, true] => Some("To see them, report without --suppressions."),
            [false, false] => None,
        }
    }
}

/// Applies the built-in rule, which hides the host memory that NVIDIA's libraries allocate once and keep.
fn built_in_reason(leak: &Leak, site: &Site) -> Option<Reason> {
    let owner = leak.stack.as_ref()?.owner.as_ref().filter(|owner| owner.is_cuda && leak.space.is_host())?;
    let lost = site.classes.keys().any(|class| matches!(Class::from(*class), Class::Definite | Class::Indirect));
    let one_time = leak.trend.map_or(site.totals.live().blocks <= FEW_BLOCKS, |trend| trend != Trend::Growing);
    (one_time && !lost).then(|| Reason::OneTime(owner.name.clone()))
}

/// Returns the caveat of the rows that are [unverified](Leak::unverified).
pub(crate) fn unverified_note(leaks: &[Leak]) -> Option<String> {
    let unverified = leaks.iter().filter(|leak| leak.unverified && !leak.stands_back());
    let blocks = unverified.map(|leak| leak.blocks).fold(0, u64::saturating_add);
    (blocks != 0).then(|| {
        format!(
            "`reachable` is unverified for device, managed and pinned memory ({}): the driver keeps each block's address \
             too, so a lost block can look reachable. `run --host --scan` leaves out the records in the driver's heap, \
             and `gputrace selftest` shows whether that is enough on a GPU.",
            text::counted(blocks, "block")
        )
    })
}

/// Adds up the rows by space and class. A space in which blocks were classed has a row for each verdict, so that 0 is
/// stated. Other spaces have none.
pub(crate) fn leak_summary(leaks: &[Leak]) -> Vec<ClassTotal> {
    let mut totals = BTreeMap::<(Space, Class), Amount>::new();
    for leak in leaks.iter().filter(|leak| leak.released_by.is_none()) {
        totals.entry((leak.space, leak.class)).or_default().absorb(&leak.amount());
    }
    let classed: Vec<_> = totals.keys().filter(|(_, class)| class.is_verdict()).map(|(space, _)| *space).collect();
    for key in classed.into_iter().flat_map(|space| Class::VERDICTS.map(|class| (space, class))) {
        totals.entry(key).or_default();
    }
    let rows = totals.into_iter();
    rows.map(|((space, class), Amount { blocks, bytes })| ClassTotal { space, class, bytes, blocks }).collect()
}
