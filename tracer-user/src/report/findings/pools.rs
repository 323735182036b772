//! Pools and caching allocators, whose blocks look like leaks.

use std::collections::BTreeMap;

use super::{
    Case, Finding, FindingKind, SETTLED_NS, Stake,
    leaks::{Growth, grows},
};
use crate::{
    report::{Class, Leak, Pool},
    text::{bytes, counted, duration},
};

/// A pool has levelled off if it has not grown in this last part of the run.
const QUIET_PART: u64 = 4;

/// Whether the allocator takes its blocks from one of CUDA's own pools.
pub(super) fn is_stream_ordered(allocator: &str) -> bool {
    allocator.ends_with("Async")
}

/// The largest that grows, and the largest that has levelled off.
pub(super) fn pools(case: &mut Case) -> Vec<Finding> {
    // `None` is CUDA's own.
    let mut pools = BTreeMap::<(_, Option<Pool>), Vec<&Leak>>::new();
    let is_pooled = |leak: &&Leak| leak.pool.is_some() || is_stream_ordered(&leak.allocator);
    for leak in case.report.leaks.iter().filter(is_pooled).filter(|leak| leak.released_by.is_none()) {
        pools.entry((leak.pid, leak.pool)).or_default().push(leak);
    }
    let held = |rows: &[&Leak]| rows.iter().map(|leak| leak.bytes).fold(0, u64::saturating_add);
    let mut pools: Vec<_> = pools.into_iter().map(|((_, pool), rows)| (pool, held(&rows), rows)).collect();
    pools.sort_by_key(|(_, held, _)| std::cmp::Reverse(*held));
    let growing = pools.iter().find_map(|(pool, held, rows)| growing(case, (*pool)?, *held, rows));
    growing.into_iter().chain(pools.iter().find_map(|(pool, held, rows)| levelled(case, *pool, *held, rows))).collect()
}

fn growing(case: &Case, pool: Pool, held: u64, rows: &[&Leak]) -> Option<Finding> {
    let leak = rows.iter().filter(|leak| grows(leak)).max_by_key(|leak| leak.bytes)?;
    let Growth { stake, outlook, evidence } = Growth::of(case, leak, held);
    let (name, process, place) = (pool.name(), case.in_pid(leak.pid), leak.place_text());
    let message = format!("{name}'s pool{process} holds {}, and {place} keeps growing it{outlook}.", bytes(held));
    Some(
        Finding::new(FindingKind::GrowingPool, stake, message, evidence, pool.advice())
            .at(leak.pid, leak.stack.clone()),
    )
}

fn levelled(case: &Case, pool: Option<Pool>, held: u64, rows: &[&Leak]) -> Option<Finding> {
    let is_doubtful = |leak: &&Leak| grows(leak) || leak.class == Class::Uncertain || leak.class.is_lost();
    // Of CUDA's pools the ledger has the blocks in use, which are a pool's only if they go back to it.
    if rows.iter().any(is_doubtful) || (pool.is_none() && rows.iter().all(|leak| leak.frees == 0)) {
        return None;
    }
    let sites: Vec<_> = rows.iter().filter_map(|leak| case.recording.tables.sites.get(&leak.site)).collect();
    // The part of a site that --region chose has no history.
    let highs: Vec<u64> = sites.iter().map(|site| site.history.last_high_ns()).collect::<Option<_>>()?;
    // Among merged captures, a pool is not quiet for the time after its own has ended.
    let process = case.recording.meta.processes.get(&sites.first()?.ledger.process);
    let elapsed_ns = process.and_then(|process| process.seen_until_ns).unwrap_or(case.recording.elapsed_ns());
    let quiet_ns = elapsed_ns.checked_sub(highs.into_iter().max()?)?;
    if quiet_ns < SETTLED_NS.max(elapsed_ns / QUIET_PART) || case.recording.total.quality.lost_events > 0 {
        return None;
    }
    let largest = rows.iter().max_by_key(|leak| leak.bytes)?;
    let name = pool.map_or_else(|| "CUDA's stream-ordered pool".into(), |pool| format!("{}'s pool", pool.name()));
    let message = format!("{name}{} has levelled off at {}, which is no leak.", case.in_pid(largest.pid), bytes(held));
    let blocks = counted(rows.iter().map(|leak| leak.blocks).fold(0, u64::saturating_add), "block");
    let evidence = format!("It holds {blocks}, and has set no new high in the last {}.", duration(quiet_ns));
    let advice = "Nothing, unless other programs need the memory: then have the pool release what it does not use. A \
                  leak that still fits inside the pool does not show here.";
    let finding = Finding::new(FindingKind::LevelledPool, Stake::Nothing, message, evidence, advice);
    Some(finding.at(largest.pid, largest.stack.clone()))
}
