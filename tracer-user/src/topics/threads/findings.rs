//! The rank that waits somewhere else than the others, in a job that stands still.

use std::collections::BTreeSet;

use super::{
    rows::{Thread, have_common_time, listed},
    saved::WORKING_SHARE,
};
use crate::{
    report::{Case, Finding, FindingKind, Stake, groups},
    text::duration,
};

/// The system calls that return by themselves after a time.
const TIMED_SLEEPS: [&str; 4] = ["nanosleep", "clock_nanosleep", "select", "pselect6"];
/// The function that sleeps is among this many innermost frames.
const SLEEP_FRAMES: usize = 4;
/// A thread that runs inside these libraries is waiting for a GPU, by spinning.
const SPINNING_LIBRARIES: [&str; 2] = ["libcuda.", "libcudart"];
/// The places that the message names.
const NAMED_PLACES: usize = 3;

fn spins_on_gpu(thread: &Thread) -> bool {
    let mut modules = thread.frames().filter_map(|frame| frame.module.as_deref());
    thread.moved.is_none() && modules.any(|module| SPINNING_LIBRARIES.iter().any(|name| module.starts_with(name)))
}

pub(crate) fn is_waiting(thread: &Thread) -> bool {
    let is_timed = match thread.blocked_in.as_deref() {
        // Once a debugger has stopped the thread, this stands for any wait with a timeout. Only its caller tells which.
        Some("restart_syscall") => thread.frames().take(SLEEP_FRAMES).any(|frame| frame.name().contains("nanosleep")),
        call => call.is_some_and(|call| TIMED_SLEEPS.contains(&call)),
    };
    let will_wake = thread.state != "stopped" && (is_timed || thread.state == "uninterruptible");
    let has_stayed = thread.moved == Some(false) || (thread.only_polled && thread.has_python());
    !thread.has_resumed && ((has_stayed && !will_wake) || spins_on_gpu(thread))
}

/// For a dump during a trace, a sentence that begins with a space and says when it was.
pub(crate) fn silence_text(thread: &Thread) -> String {
    let text = |at_ns| format!(" That was {} into the run, and no process has used a GPU since.", duration(at_ns));
    thread.at_ns.map(text).unwrap_or_default()
}

/// The ranks of which some thread, or a child such as a data loader's worker, is still computing. Children that come and
/// go, as a compiler's do, count as that.
pub(crate) fn working_ranks(all: &[Thread]) -> BTreeSet<Option<u32>> {
    // NCCL's proxy threads spin for as long as a collective is unfinished.
    let is_proxy = |thread: &Thread| {
        thread.frames().any(|frame| frame.module.as_deref().is_some_and(|it| it.starts_with("libnccl")))
    };
    let ranks = groups(all.iter().filter(|it| !spins_on_gpu(it) && !is_proxy(it)), |it| Some(it.rank));
    let is_working = |own: &Vec<&Thread>| {
        own.iter().any(|it| it.children_changed)
            || own.iter().map(|it| it.cpu_ns).fold(0, u64::saturating_add) > own[0].watched_ns / WORKING_SHARE
    };
    ranks.into_iter().filter(is_working).map(|own| own[0].rank).collect()
}

/// Raised when the main thread of every rank waits, they are not all at one stack, and none is still working.
pub(crate) fn stuck_rank(case: &Case) -> Option<Finding> {
    let all = &case.report.threads;
    let leaders: Vec<_> = all.iter().filter(|thread| thread.leads_rank).collect();
    // A rank that is there twice is of another job, or of another dump of this one.
    let is_one_job = BTreeSet::from_iter(leaders.iter().map(|it| it.rank)).len() == leaders.len();
    let working = working_ranks(all);
    let members = || case.report.communicators.iter().flat_map(|it| &it.ranks);
    // One sample of a spinning thread does not show that it stayed. Its Python frames, a trace or NCCL's counts must.
    let was_seen_to_stay = |it: &Thread| {
        let counts_stood = members().any(|rank| rank.process == it.process && rank.moved == Some(false));
        it.moved.is_some() || it.has_python() || it.at_ns.is_some() || counts_stood
    };
    let is_still = |it: &&Thread| is_waiting(it) && was_seen_to_stay(it) && !working.contains(&it.rank);
    let has_moved = members().any(|rank| rank.moved == Some(true));
    if !is_one_job || has_moved || !have_common_time(case.recording) || !leaders.iter().all(is_still) {
        return None;
    }
    let lines = |thread: &&Thread| {
        let frames = thread.frames().filter(|frame| frame.is_python() || !thread.has_python() && !frame.is_plumbing());
        Some(frames.map(|it| (it.function.clone(), it.line)).collect::<Vec<_>>())
    };
    let mut places = groups(leaders, lines);
    places.sort_by_key(Vec::len);
    let [odd, next, ..] = &places[..] else { return None };
    let whose = |place: &[&Thread]| listed("rank", place.iter().filter_map(|it| it.rank));
    let named = places.iter().take(NAMED_PLACES - 1).chain(places.get(NAMED_PLACES - 1..).and_then(<[_]>::last));
    let named: Vec<_> = named.map(|place| format!("{} at {}", whose(place), place[0].place_text())).collect();
    let others = if places.len() > NAMED_PLACES { "; and others elsewhere" } else { "" };
    let callers = if odd[0].place_text() == places.last()?[0].place_text() { " Their callers differ." } else { "" };
    let message = format!("The ranks wait in different places: {}{others}.{callers}", named.join("; "));
    // With no majority, nothing says which side is the odd one.
    let blamed = Some(odd[0]).filter(|_| odd.len() < next.len());
    let watched = duration(places.iter().flatten().map(|it| it.watched_ns).min()?);
    let state =
        blamed.map(|it| format!(" The main thread of {} is {}.", whose(odd), it.state_text())).unwrap_or_default();
    let evidence = format!("No rank's main thread left its line in {watched}.{}{state}", silence_text(odd[0]));
    let advice = format!(
        "Every rank must make the same collective calls in the same order, so look for a branch, a lock or an input that \
         only some have. A step that is slower than the watch looks the same: to be sure, {}.",
        if odd[0].at_ns.is_some() { "trace for longer" } else { "dump again with a longer --duration" }
    );
    let finding = Finding::new(FindingKind::StuckRank, Stake::Fault, message, evidence, advice);
    Some(finding.at(blamed.map(|it| it.pid), blamed.and_then(|it| it.stack.clone())))
}
