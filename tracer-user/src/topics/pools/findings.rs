//! Finds pools and caching allocators that grow or have levelled off, since their blocks look like leaks. PyTorch's
//! cache is left out where its tensors are traced.

use std::collections::BTreeMap;

use crate::{
    model::LedgerKey,
    probes::api::{Space, is_stream_ordered},
    report::{Case, Class, Finding, FindingKind, Leak, Pool, SETTLED_NS, Stake, is_from_start},
    text::{bytes, counted, duration},
    topics::memory::{
        findings::{Forecast, grows, matters},
        rows::leak::judged_at_ns,
    },
};

/// A pool has levelled off if it has not grown in the last `1 / QUIET_PART` of the run.
const QUIET_PART: u64 = 4;

/// The rows of one pool in one ledger.
struct PoolRows<'a> {
    ledger: LedgerKey,
    /// The caching allocator, or `None` for CUDA's own stream-ordered pool.
    pool: Option<Pool>,
    rows: Vec<&'a Leak>,
}

impl PoolRows<'_> {
    fn held(&self) -> u64 {
        self.rows.iter().map(|leak| leak.bytes).fold(0, u64::saturating_add)
    }

    /// Returns text such as `PyTorch's pool in pid 42`.
    fn name(&self, case: &Case) -> String {
        let kind = if self.ledger.space == Space::Pinned { "pool of pinned memory" } else { "pool" };
        let name =
            self.pool.map_or_else(|| "CUDA's stream-ordered pool".into(), |it| format!("{}'s {kind}", it.name()));
        name + &case.in_pid(self.rows[0].pid)
    }

    /// Says whether the process was traced from its start. Otherwise the rows are only what the pool has gained since
    /// the attach.
    fn is_whole(&self, case: &Case) -> bool {
        is_from_start(case.recording, self.ledger.process)
    }
}

/// Returns the largest that grows, and the largest that has levelled off.
pub(crate) fn pools(case: &mut Case) -> Vec<Finding> {
    let mut pools = BTreeMap::<_, Vec<&Leak>>::new();
    let is_pooled =
        |leak: &&Leak| leak.tensor_use.is_none() && (leak.pool.is_some() || is_stream_ordered(&leak.allocator));
    for leak in case.report.leaks.iter().filter(is_pooled).filter(|leak| leak.released_by.is_none()) {
        pools.entry((leak.ledger, leak.pool)).or_default().push(leak);
    }
    let mut pools: Vec<_> = pools.into_iter().map(|((ledger, pool), rows)| PoolRows { ledger, pool, rows }).collect();
    pools.sort_by_key(|pool| std::cmp::Reverse(pool.held()));
    let growing = pools.iter().find_map(|pool| growing(case, pool));
    growing.into_iter().chain(pools.iter().find_map(|pool| levelled(case, pool))).collect()
}

fn growing(case: &Case, pooled: &PoolRows) -> Option<Finding> {
    let (pool, held) = (pooled.pool?, pooled.held());
    let leak = pooled.rows.iter().filter(|leak| grows(leak)).max_by_key(|leak| leak.bytes)?;
    let rate = leak.bytes_per_second.filter(|rate| matters(held, *rate))?;
    let forecast = Forecast::of(case, pooled.ledger, held, rate);
    let size = match pooled.is_whole(case) {
        true => format!("holds {}", bytes(held)),
        false => format!("has grown by {} since the attach", bytes(held)),
    };
    let message = format!("{} {size}, and {} keeps growing it{}.", pooled.name(case), leak.place_text(), forecast.text);
    let evidence = format!("The floor of its bytes keeps rising: {}.{}", leak.site_text(), forecast.evidence);
    let finding = Finding::new(FindingKind::GrowingPool, forecast.stake, message, evidence, pool.advice_in(leak.space));
    Some(finding.at(leak.pid, leak.stack.clone()))
}

fn levelled(case: &Case, pooled: &PoolRows) -> Option<Finding> {
    let PoolRows { pool, rows, .. } = pooled;
    let is_suspect = |leak: &&Leak| grows(leak) || leak.class == Class::Uncertain || leak.class.is_lost();
    // Of CUDA's pools the ledger has the blocks in use, which are a pool's only if they go back to it.
    if rows.iter().any(is_suspect) || (pool.is_none() && rows.iter().all(|leak| leak.frees == 0)) {
        return None;
    }
    // A pool also stops growing when the device is full.
    if case.report.out_of_memory.iter().any(|row| row.failures.pid == rows[0].pid) {
        return None;
    }
    let sites: Vec<_> = rows.iter().filter_map(|leak| case.recording.tables.sites.get(&leak.site)).collect();
    // The part of a site that --region chose has no history.
    let highs: Vec<u64> = sites.iter().map(|site| site.history.last_high_ns()).collect::<Option<_>>()?;
    // A pool is not quiet for the time of a shutdown, nor among merged captures for the time after its own has ended.
    let elapsed_ns = judged_at_ns(case.recording, sites.first()?);
    let quiet_ns = elapsed_ns.checked_sub(highs.into_iter().max()?)?;
    let own_ns = elapsed_ns.saturating_sub(case.recording.meta.start_ns_of(sites[0].ledger.process));
    if quiet_ns < SETTLED_NS.max(own_ns / QUIET_PART) || case.recording.total.quality.lost_events > 0 {
        return None;
    }
    let largest = rows.iter().max_by_key(|leak| leak.bytes)?;
    let (name, held) = (pooled.name(case), bytes(pooled.held()));
    let size =
        if pooled.is_whole(case) { format!("at {held}") } else { format!("after gaining {held} since the attach") };
    // Of a caching allocator only the outside is seen.
    let verdict = if pool.is_some() { "; what is held inside it is not seen" } else { ", which is no leak" };
    let message = format!("{name} has levelled off {size}{verdict}.");
    let blocks = counted(rows.iter().map(|leak| leak.blocks).fold(0, u64::saturating_add), "block");
    let evidence = format!("It holds {blocks}, and has set no new high in the last {}.", duration(quiet_ns));
    let advice = "Nothing, unless other programs need the memory: then have the pool release what it does not use. A \
                  leak that still fits inside the pool does not show here.";
    let finding = Finding::new(FindingKind::LevelledPool, Stake::Nothing, message, evidence, advice);
    Some(finding.at(largest.pid, largest.stack.clone()))
}
