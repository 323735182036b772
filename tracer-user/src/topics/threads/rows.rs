//! The threads of a dump, one by one and grouped by what they are doing.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::Serialize;

use crate::{
    model::Recording,
    report::{Frame, Place, Stack, StackCache, groups},
    symbols::{Cut, outside::UNKNOWN_PC},
    target::{Pid, ProcessId},
    text,
};

/// The most ranges that a list of ranks or PIDs names.
const MAX_RANGES: usize = 12;
/// A thread that wakes no more often than this only polls. A data loader looks at its workers every five seconds.
const POLL_NS: u64 = 4_000_000_000;

#[derive(Clone, Debug, Serialize)]
pub struct Thread {
    #[serde(skip)]
    pub process: ProcessId,
    pub pid: Pid,
    pub rank: Option<u32>,
    pub tid: u32,
    pub name: String,
    pub state: String,
    pub blocked_in: Option<String>,
    pub holds_gil: Option<bool>,
    /// Whether it moved while it was watched. `None` if it ran throughout, and no change was seen.
    pub moved: Option<bool>,
    /// It woke rarely, and went back to sleep at the same Python frames, as a wait with a long timeout does.
    #[serde(skip)]
    pub only_polled: bool,
    /// A child of its process started or ended while it was watched.
    #[serde(skip)]
    pub children_changed: bool,
    pub cpu_ns: u64,
    pub watched_ns: u64,
    /// When the watch began, if it was during a trace.
    pub at_ns: Option<u64>,
    /// The trace has seen work since.
    #[serde(skip)]
    pub has_resumed: bool,
    pub place: Option<Arc<Place>>,
    pub stack: Option<Arc<Stack>>,
    pub stack_end: Option<Cut>,
    /// It is the first thread of a rank's own process, and not of a child that has inherited the rank.
    #[serde(skip)]
    pub leads_rank: bool,
}

impl Thread {
    pub fn frames(&self) -> impl Iterator<Item = &Frame> {
        self.stack.iter().flat_map(|stack| &stack.frames).map(Arc::as_ref)
    }

    pub fn has_python(&self) -> bool {
        self.frames().any(Frame::is_python)
    }

    /// Such as `all_reduce, from step (train.py:88)`.
    pub fn place_text(&self) -> String {
        let Some(place) = self.stack.as_deref().and_then(Stack::place) else { return "an unknown place".into() };
        let callee =
            self.frames().find(|frame| frame.is_python()).filter(|it| place.is_python() && !std::ptr::eq(*it, place));
        callee.map_or_else(|| place.brief(), |callee| format!("{}, from {}", callee.name(), place.brief()))
    }

    /// Such as `sleeping in futex, holds the GIL`.
    pub fn state_text(&self) -> String {
        let call = self.blocked_in.as_ref().map(|call| format!(" in {call}")).unwrap_or_default();
        format!("{}{call}{}", self.state, if self.holds_gil == Some(true) { ", holds the GIL" } else { "" })
    }

    pub fn motion_text(&self) -> &'static str {
        self.moved.map_or("busy or spinning", |moved| if moved { "moving" } else { "did not move" })
    }
}

/// Whether a process only looks after its children: torchrun's agent, or a shell that waits for its command.
fn is_launcher(recording: &Recording, id: ProcessId, stacks: &mut StackCache) -> bool {
    let (pid, dumped) = (recording.meta.processes[&id].pid, recording.tables.threads.get(&id));
    let Some(main) = dumped.and_then(|it| it.threads.iter().find(|thread| thread.id == pid.0)) else { return false };
    let stack = stacks.of(recording, Some(main.stack));
    let mut python = stack.iter().flat_map(|stack| &stack.frames).filter(|frame| frame.is_python()).peekable();
    // A process that uses CUDA has the driver's threads, so one that has called `system` is not taken for a shell.
    let is_plain = python.peek().is_none() && dumped.is_some_and(|it| it.threads.len() == 1);
    let is_shell = is_plain && matches!(main.system_call.as_deref(), Some("wait4" | "waitid"));
    is_shell
        || python.any(|frame| frame.file.as_ref().is_some_and(|it| it.contains("torch/distributed/elastic/agent/")))
}

/// The processes that are ranks. A child inherits its parent's rank, and is none itself. Nor is a launcher, such as
/// torchrun under srun, which has a rank of its own and gives its children theirs; or what started that launcher.
fn leaders(recording: &Recording, stacks: &mut StackCache) -> BTreeSet<ProcessId> {
    let processes = &recording.meta.processes;
    let ids: BTreeMap<_, _> = processes.iter().map(|(id, it)| ((&it.hostname, it.pid), *id)).collect();
    let parent = |id: &ProcessId| ids.get(&(&processes[id].hostname, processes[id].parent?)).copied();
    let ranked = || processes.iter().filter(|(_, it)| it.rank.is_some());
    let mut launchers = BTreeSet::new();
    for (id, process) in ranked() {
        let mut above = parent(id)
            .filter(|parent| processes[parent].rank != process.rank || is_launcher(recording, *parent, stacks));
        while let Some(launcher) = above.filter(|it| launchers.insert(*it)) {
            above = parent(&launcher);
        }
    }
    let leads = |id: &ProcessId| !launchers.contains(id) && parent(id).is_none_or(|it| launchers.contains(&it));
    // A shell's other children, such as `tee`, inherit the rank too.
    let may_be_job = |id: &ProcessId| {
        let threads = recording.tables.threads.get(id).map_or(&[][..], |it| &it.threads);
        threads.len() > 1
            || threads.iter().any(|it| stacks.of(recording, Some(it.stack)).is_some_and(|it| it.has_python()))
    };
    let (jobs, others): (Vec<_>, Vec<_>) = ranked().map(|(id, _)| *id).filter(leads).partition(may_be_job);
    let taken: BTreeSet<_> = jobs.iter().map(|id| processes[id].rank).collect();
    others.into_iter().filter(|id| !taken.contains(&processes[id].rank)).chain(jobs).collect()
}

/// Goes on with `callers` from the frame at which a return probe has put the kernel's trampoline, which is in no file.
fn whole_stack(stack: Option<Arc<Stack>>, callers: Option<Arc<Stack>>) -> Option<Arc<Stack>> {
    let Some((inner, callers)) = stack.as_deref().filter(|it| it.cut == Some(Cut::UnknownCode)).zip(callers) else {
        return stack;
    };
    let frames = inner
        .frames
        .iter()
        .take_while(|frame| frame.module.is_some() || frame.offset == Some(UNKNOWN_PC))
        .chain(&callers.frames);
    Some(Arc::new(Stack::new(frames.cloned().collect(), callers.cut)))
}

/// The main threads of ranks come first, then those that run Python.
pub fn threads(recording: &Recording, stacks: &mut StackCache) -> Vec<Thread> {
    let processes = &recording.meta.processes;
    let leaders = leaders(recording, stacks);
    let mut rows = Vec::new();
    for (id, dumped) in &recording.tables.threads {
        let Some(process) = processes.get(id) else { continue };
        rows.extend(dumped.threads.iter().map(|thread| {
            let stack = whole_stack(stacks.of(recording, Some(thread.stack)), stacks.of(recording, thread.callers));
            Thread {
                process: *id,
                pid: process.pid,
                rank: process.rank,
                tid: thread.id,
                name: thread.name.clone(),
                state: thread.state.clone(),
                blocked_in: thread.system_call.clone(),
                holds_gil: thread.holds_gil,
                moved: (thread.has_moved() || thread.state != "running").then_some(thread.has_moved()),
                only_polled: thread.kept_its_frames
                    && thread.wakeups <= 1 + dumped.watched_ns / POLL_NS
                    && thread.state == "sleeping",
                children_changed: dumped.children_changed,
                cpu_ns: thread.cpu_ns,
                watched_ns: dumped.watched_ns,
                at_ns: dumped.at_ns,
                has_resumed: dumped.has_resumed,
                place: stack.as_ref().and_then(|stack| stack.place.clone()),
                stack_end: stack.as_ref().and_then(|stack| stack.cut),
                stack,
                leads_rank: thread.id == process.pid.0 && leaders.contains(id),
            }
        }));
    }
    rows.sort_by_cached_key(|row| Reverse((row.leads_rank, row.has_python(), row.tid == row.pid.0)));
    rows
}

/// Threads that have one stack and one state.
#[derive(Clone)]
pub struct ThreadGroup {
    pub first: Thread,
    pub count: usize,
    /// Such as `ranks 0, 2-63`.
    pub whose: String,
}

pub fn thread_groups(threads: &[Thread]) -> Vec<ThreadGroup> {
    let key = |it: &&Thread| {
        Some((it.stack.as_ref()?.lines_hash, it.state_text(), it.moved, it.leads_rank, it.tid == it.pid.0))
    };
    let groups = groups(threads, key).into_iter().map(|group| {
        let ranks: Option<BTreeSet<_>> =
            group.iter().map(|it| it.rank.filter(|_| it.leads_rank || it.tid != it.pid.0)).collect();
        let whose = ranks.map_or_else(|| listed("pid", group.iter().map(|it| it.pid.0)), |ranks| listed("rank", ranks));
        ThreadGroup { first: group[0].clone(), count: group.len(), whose }
    });
    groups.collect()
}

/// Such as `rank 1`, or `ranks 0, 2-63`.
pub fn listed(noun: &str, numbers: impl IntoIterator<Item = u32>) -> String {
    let numbers = Vec::from_iter(BTreeSet::from_iter(numbers));
    let ranges: Vec<_> = numbers.chunk_by(|one, next| one + 1 == *next).collect();
    let mut names: Vec<_> = ranges
        .iter()
        .take(MAX_RANGES)
        .map(|range| match range {
            [first, .., last] => format!("{first}-{last}"),
            _ => range[0].to_string(),
        })
        .collect();
    let more = ranges.iter().skip(MAX_RANGES).map(|range| range.len() as u64).sum();
    names.extend((more > 0).then(|| format!("and {} more", text::count(more))));
    format!("{noun}{} {}", if numbers.len() == 1 { "" } else { "s" }, names.join(", "))
}

/// Whether there was a moment at which every process was being watched, as there need not be if dumps were merged.
pub fn have_common_time(recording: &Recording) -> bool {
    let watches = recording.tables.threads.iter().map(|(id, dumped)| {
        let start_ns = dumped.at_ns.unwrap_or_else(|| recording.meta.start_ns_of(*id));
        (start_ns, start_ns.saturating_add(dumped.watched_ns))
    });
    let (from, until) = watches.fold((0, u64::MAX), |(from, until), it| (it.0.max(from), it.1.min(until)));
    from <= until
}

pub fn notes(recording: &Recording) -> Vec<String> {
    /// A capture can claim any size.
    const MAX_RANKS: u32 = 1 << 20;
    let dumped = &recording.tables.threads;
    let ranks: BTreeSet<_> = dumped.keys().filter_map(|id| recording.meta.processes.get(id)?.rank).collect();
    let size =
        dumped.values().filter_map(|it| it.world_size).max().filter(|_| recording.meta.combined.filters.is_empty());
    let missing: Vec<_> = (0..size.unwrap_or(0).min(MAX_RANKS)).filter(|rank| !ranks.contains(rank)).collect();
    let missing = (!missing.is_empty()).then(|| {
        format!(
            "The dump lacks {} of the job. They have exited, or run on another machine, or were not chosen.",
            listed("rank", missing)
        )
    });
    let has_moved =
        dumped.values().any(|it| !it.was_paused && it.threads.iter().any(|it| it.has_moved() && it.state == "running"));
    let torn = "Running threads were read while they moved, so the parts of such a stack can be of different moments. \
                dump --pause stops the process for a consistent picture.";
    let is_untraced = recording.meta.processes.values().any(|process| process.is_dumped);
    let unseen = is_untraced.then(|| "A dump sees no calls or allocations, so those are unknown.".into());
    // The processes of a job share their files, and so the notes on those.
    let mut seen = BTreeSet::new();
    let own = dumped.values().flat_map(|it| &it.notes).filter(|note| seen.insert(*note)).cloned();
    let apart = "The dumps were taken at different times, so the stacks of their ranks are not compared. Start them \
                 together, with a longer --duration.";
    let apart = (!ranks.is_empty() && !have_common_time(recording)).then(|| apart.into());
    own.chain(apart).chain(missing).chain(has_moved.then(|| torn.into())).chain(unseen).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_listed_in_ranges() {
        assert_eq!(listed("rank", [1]), "rank 1");
        assert_eq!(listed("rank", (2..64).chain([0, 0, u32::MAX])), "ranks 0, 2-63, 4294967295");
        assert!(listed("pid", (0..100).step_by(2)).ends_with("20, 22, and 38 more"));
    }
}
