//! The rank that is always the last to arrive, and collectives whose arguments differ between ranks.

use super::rows::{Collectives, Straggler};
use crate::{
    report::{Case, Finding, FindingKind, Stake},
    text::{count, counted, duration},
    topics::gaps::findings::{SLOW_RANK_ADVICE, blame, excess, waits_for_gpu},
};

const LEAST_COMPARED: u64 = 10;
const LAST_SHARE: f64 = 0.7;
const LATE_NS: u64 = 5_000_000;
/// A rank that waits for its own GPU for this share of the run is not held back by its host, however late that is.
const WAITING_SHARE: f64 = 0.1;

fn straggling(case: &Case, row: &Collectives, straggler: &Straggler) -> Option<Finding> {
    let &Straggler { process, pid, rank, last, late_ns } = straggler;
    let clocks_ns = row.clock_error_ns?;
    if row.compared < LEAST_COMPARED
        || (last as f64) < LAST_SHARE * row.compared as f64
        || late_ns < LATE_NS.saturating_add(clocks_ns)
    {
        return None;
    }
    let others: Vec<_> = row.ranks.values().copied().filter(|other| *other != process).collect();
    let gaps = excess(case, process, &others);
    if gaps.is_none() && case.share_of_run(waits_for_gpu(case, process).0) >= WAITING_SHARE {
        return None;
    }
    let (why, stack) = gaps.as_ref().map(|(gaps, _)| blame(gaps)).unzip();
    let message = format!(
        "Rank {rank} of communicator {}{} arrives {} after the others{}.",
        row.hash.as_deref()?,
        case.in_pid(pid),
        duration(late_ns),
        why.map(|why| format!(": {why}")).unwrap_or_default(),
    );
    let clocks = (clocks_ns > 0).then(|| format!(" The machines' clocks may be up to {} apart.", duration(clocks_ns)));
    let evidence = format!(
        "It was the last to call NCCL in {} of {} that were compared. The time is their median.{}",
        count(last),
        counted(row.compared, "collective"),
        clocks.unwrap_or_default(),
    );
    let stake = gaps.map_or(Stake::Fault, |(_, ns)| Stake::Time(ns));
    Some(Finding::new(FindingKind::SlowRank, stake, message, evidence, SLOW_RANK_ADVICE).at(pid, stack.flatten()))
}

pub(crate) fn straggler(case: &Case) -> Option<Finding> {
    case.report.collectives.iter().find_map(|row| straggling(case, row, row.straggler.as_ref()?))
}

pub(crate) fn mismatch(case: &Case) -> Option<Finding> {
    let (row, first) = case.report.collectives.iter().find_map(|row| Some((row, row.mismatches.first()?)))?;
    let message =
        format!("The ranks of communicator {} disagree on a collective: {}.", row.hash.as_deref()?, first.text());
    let evidence = format!("It is the communicator's collective number {}, counting from 0.", count(first.number));
    let advice = "NCCL does not check this, and hangs or gives wrong results. Look for shapes, types or branches that depend \
                  on a rank's own data.";
    let is_odd = first.calls[0].ranks.len() < first.calls[1].ranks.len();
    let pid = row.ranks.get(&first.calls[0].ranks[0]).filter(|_| is_odd).and_then(|process| case.pid(*process));
    Some(Finding::new(FindingKind::MismatchedCollectives, Stake::Fault, message, evidence, advice).at(pid, None))
}
