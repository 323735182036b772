//! The ranks that have not launched the collectives that the others have, in a job that stands still.

use std::collections::{BTreeMap, BTreeSet};

use super::rows::{Communicator, Rank, State};
use crate::{
    report::{Case, Finding, FindingKind, Stake, groups},
    target::ProcessId,
    text::{self, counted, duration},
    topics::threads::{
        findings::{is_waiting, silence_text, working_ranks},
        rows::listed,
    },
};

/// The ranks that are behind, or else those whose kinds of collective are not the most common.
fn suspects(communicator: &Communicator) -> Vec<&Rank> {
    let Communicator { state, behind, ranks, .. } = communicator;
    if *state == State::Behind {
        return ranks.iter().filter(|it| behind.binary_search(&it.rank).is_ok()).collect();
    }
    let alike = groups(ranks, |it| it.by_kind.clone());
    let most = alike.iter().map(Vec::len).max();
    let is_tie = alike.iter().filter(|group| Some(group.len()) == most).count() > 1;
    alike.into_iter().filter(|group| is_tie || Some(group.len()) != most).flatten().collect()
}

/// The processes of the ranks that are no suspects.
fn ahead(communicator: &Communicator) -> impl Iterator<Item = ProcessId> {
    let odd: BTreeSet<_> = suspects(communicator).iter().map(|it| it.process).collect();
    communicator.ranks.iter().map(|it| it.process).filter(move |process| !odd.contains(process))
}

/// Such as `1 broadcast, 7 all_reduce`.
pub fn kinds_text(rank: &Rank) -> String {
    let kinds = rank.by_kind.iter().flatten().filter(|(_, count)| **count > 0);
    let kinds: Vec<_> = kinds.map(|(kind, count)| format!("{} {kind}", text::count(*count))).collect();
    match rank.collectives {
        None => "unknown".into(),
        Some(0) => "none".into(),
        Some(_) => kinds.join(", "),
    }
}

/// Raised when no count in the dump moved, those of one communicator differ, and every rank waits. One that computes,
/// or sleeps for a set time, is only late.
pub(crate) fn rank_behind(case: &Case) -> Option<Finding> {
    let (all, threads) = (&case.report.communicators, &case.report.threads);
    let main_threads: BTreeMap<_, _> =
        threads.iter().filter(|it| it.tid == it.pid.0).map(|it| (it.process, it)).collect();
    let waits =
        |rank: &Rank| rank.moved != Some(true) && main_threads.get(&rank.process).is_some_and(|it| is_waiting(it));
    if !all.iter().flat_map(|it| &it.ranks).all(waits) {
        return None;
    }
    let uneven: Vec<_> = all.iter().filter(|it| matches!(it.state, State::Behind | State::Mismatched)).collect();
    // A rank that waits for a late one in one communicator is itself behind in the next, so none of them may be working.
    let processes: BTreeSet<_> = uneven.iter().flat_map(|it| suspects(it)).map(|it| it.process).collect();
    let working = working_ranks(threads);
    if processes.iter().any(|process| working.contains(&main_threads[process].rank)) {
        return None;
    }
    // One that is ahead in some communicator waits there for another, and is a victim.
    let victims: BTreeSet<_> = uneven.iter().flat_map(|it| ahead(it)).collect();
    let has_victim = |odd: &[&Rank]| odd.iter().any(|it| victims.contains(&it.process));
    let (communicator, odd) =
        uneven.iter().map(|it| (it, suspects(it))).min_by_key(|(_, odd)| (has_victim(odd), odd.len()))?;
    let first = *odd.first()?;
    let others = communicator.ranks.iter().filter(|it| it.by_kind != first.by_kind);
    let other = others.max_by_key(|it| it.collectives)?;
    let what = match (communicator.state, odd.len()) {
        (State::Behind, 1) => "is behind",
        (State::Behind, _) => "are behind",
        _ => "launched different kinds of collective",
    };
    let message = format!(
        "In NCCL communicator {} of {}, {} {what}.",
        communicator.hash,
        counted(communicator.size.into(), "rank"),
        listed("rank", odd.iter().map(|it| it.rank))
    );
    let job_rank = first.job_rank.map(|rank| format!(", rank {rank} of the job")).unwrap_or_default();
    let evidence = format!(
        "Rank {} (PID {}{job_rank}) has launched {}; rank {} has launched {}. No count moved in {}.{}",
        first.rank,
        first.pid,
        kinds_text(first),
        other.rank,
        kinds_text(other),
        duration(communicator.watched_ns),
        silence_text(main_threads[&first.process])
    );
    let advice = "Every rank must launch the same collectives in the same order. The stack of a rank that is behind shows \
                  what it waits for instead, which can be another communicator. A step that is slower than the watch \
                  looks the same: to be sure, dump again with a longer --duration.";
    let blamed = main_threads.get(&first.process).filter(|_| odd.len() == 1 && !has_victim(&odd));
    let finding = Finding::new(FindingKind::StuckRank, Stake::Fault, message, evidence, advice);
    Some(finding.at(blamed.map(|it| it.pid), blamed.and_then(|it| it.stack.clone())))
}
