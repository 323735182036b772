//! Decides when to look at which threads, and keeps the cost of that within bounds.

use std::{
    collections::BTreeMap,
    sync::mpsc::{Receiver, RecvTimeoutError, Sender},
    time::Duration,
};

use gputrace_ebpf::{
    pace::{Gap, LEAST_GAP_NS},
    record::{Header, kind},
    regions::Watch,
    unwind::{RETURN_ADDRESS_BYTES, Registers},
};
use rustc_hash::FxHashMap;

use super::{
    activity::{Look, Message},
    allowance::Allowance,
    counters::Counters,
    inspector::Inspector,
};
use crate::{
    collect::{Subject, now_ns},
    probes::Pace,
    target::{Pid, ProcessId, clock::thread_cpu_ns},
    topics::gaps::saved::Cause,
};

const MS: u64 = 1_000_000;
/// The time between two samples of `--profile`.
const PROFILE_NS: u64 = 10 * MS;
/// The time between two readings of the processor's counters, and the longest sleep.
const CHORES_NS: u64 = 500 * MS;
/// A gap is looked at again after this part of its age, so that the time of each cause in it is right to a few percent.
const AGE_PARTS: u64 = 16;
const LONGEST_REST_NS: u64 = 50 * MS;
/// A gap that is older than this is looked at more rarely. Nobody is sought behind a wait for work once no thread has
/// worked for this long.
const IDLE_NS: u64 = 10_000 * MS;
const IDLE_REST_NS: u64 = 250 * MS;
/// How long wake-ups go on being reported after a wait that needed them.
const WAKES_LINGER_NS: u64 = 2000 * MS;
/// The most threads of one process that one look covers.
const MAX_THREADS: usize = 1024;

#[derive(Clone, Copy)]
pub struct Options {
    pub profiles: bool,
    pub counts_cycles: bool,
}

pub enum Command {
    Subjects(Vec<Subject>),
    Feeder(ProcessId, u32),
    PauseGaps(bool),
}

/// The threads of one process that feed its GPU.
#[derive(Default)]
struct Feeders {
    /// When each was last looked at, by its id in the initial PID namespace.
    looked_ns: BTreeMap<u32, u64>,
    /// When all the process's threads were last looked at.
    surveyed_ns: u64,
    /// When one of them was last found to have ended. The next to feed the GPU may then be any thread.
    ended_ns: Option<u64>,
    /// When the last survey was that saw a thread at work.
    worked_ns: u64,
}

pub struct Schedule {
    pace: Pace,
    options: Options,
    send: Sender<Message>,
    inspectors: FxHashMap<Pid, Inspector>,
    feeders: BTreeMap<ProcessId, (Option<Pid>, Feeders)>,
    counters: FxHashMap<Pid, Counters>,
    /// What may be spent on the feeders themselves, on the threads that they may be waiting for, and on `--profile`.
    for_feeders: Allowance,
    for_blockers: Allowance,
    for_profile: Allowance,
    wakes_until_ns: u64,
    profiled_ns: u64,
    chores_ns: u64,
    is_paused: bool,
}

/// Returns the time from one look at a gap to the next.
fn rest_ns(age_ns: u64) -> u64 {
    if age_ns > IDLE_NS { IDLE_REST_NS } else { (age_ns / AGE_PARTS).clamp(LEAST_GAP_NS, LONGEST_REST_NS) }
}

/// Returns when a gap that began at `start_ns` is to be looked at, if the last look was at `looked_ns`.
fn due_ns(start_ns: u64, looked_ns: u64) -> u64 {
    looked_ns.checked_sub(start_ns).map_or(start_ns + LEAST_GAP_NS, |age_ns| looked_ns + rest_ns(age_ns))
}

/// Has a look stand for the time since halfway to the one before, or else since the start of the gap.
fn reaching_back(look: Look, start_ns: u64, looked_ns: u64) -> Look {
    let from_ns = if looked_ns > start_ns { looked_ns.midpoint(look.at_ns) } else { start_ns };
    Look { from_ns: from_ns.max(look.at_ns.saturating_sub(IDLE_REST_NS)), ..look }
}

/// Returns when a process last fed its GPU, if that is long ago, and none of its `watches` is inside a call.
fn silent_since(pace: &Pace, process: ProcessId, watches: &[(u32, Watch)], now_ns: u64) -> Option<u64> {
    let fed_ns = watches.iter().map(|(_, it)| if it.start_ns == 0 { it.returned_ns } else { now_ns }).max();
    let is_old = |ns: &u64| ns + LEAST_GAP_NS <= now_ns;
    Some(fed_ns.unwrap_or(0)).filter(is_old).map(|ns| ns.max(pace.fed_ns(process))).filter(|ns| *ns != 0 && is_old(ns))
}

impl Schedule {
    pub fn new(pace: Pace, options: Options, send: Sender<Message>) -> Self {
        let (inspectors, feeders, counters) = Default::default();
        let [for_feeders, for_blockers, for_profile] = [25, 5, 50].map(Allowance::new);
        let (wakes_until_ns, profiled_ns, chores_ns) = (0, now_ns(), 0);
        Self {
            pace,
            options,
            send,
            inspectors,
            feeders,
            counters,
            for_feeders,
            for_blockers,
            for_profile,
            wakes_until_ns,
            profiled_ns,
            chores_ns,
            is_paused: false,
        }
    }

    /// Works until the sender of the commands is dropped.
    pub fn run(mut self, commands: &Receiver<Command>) {
        loop {
            let next_ns = self.watch_gaps().min(self.profile()).min(self.do_chores());
            self.pace.report_wakes(now_ns() < self.wakes_until_ns);
            match commands.recv_timeout(Duration::from_nanos(next_ns.saturating_sub(now_ns()))) {
                Ok(first) => [first].into_iter().chain(commands.try_iter()).for_each(|command| self.obey(command)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return self.finish(),
            }
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Feeder(process, thread) => {
                _ = self.feeders.entry(process).or_default().1.looked_ns.insert(thread, 0)
            }
            Command::PauseGaps(is_paused) => self.is_paused = is_paused,
            Command::Subjects(subjects) => {
                let mut before = std::mem::take(&mut self.inspectors);
                for subject in subjects {
                    let pid = subject.process.pid();
                    let inspector = match before.remove(&pid).filter(|it| it.subject.owner == subject.owner) {
                        Some(mut known) => {
                            known.update(subject);
                            known
                        }
                        None => Inspector::new(subject),
                    };
                    self.inspectors.insert(pid, inspector);
                }
                self.chores_ns = 0;
            }
        }
        let rows: FxHashMap<_, _> =
            self.inspectors.iter().filter_map(|(pid, it)| Some((it.subject.row?, *pid))).collect();
        self.feeders.retain(|process, (pid, _)| {
            *pid = rows.get(process).copied();
            pid.is_some()
        });
    }

    /// Reads the state of a process's feeders, and forgets those that have ended.
    fn watches(pace: &Pace, feeders: &mut Feeders) -> Vec<(u32, Watch)> {
        let mut watches = Vec::new();
        feeders.looked_ns.retain(|thread, _| {
            let watch = pace.watch(*thread).filter(|watch| watch.feeds != 0);
            feeders.ended_ns = watch.map_or_else(|| Some(now_ns()), |_| feeders.ended_ns);
            watches.extend(watch.map(|watch| (*thread, watch)));
            watch.is_some()
        });
        watches
    }

    /// Looks at the gaps that are due, and returns when the next will be.
    fn watch_gaps(&mut self) -> u64 {
        if self.is_paused {
            return u64::MAX;
        }
        let mut all = std::mem::take(&mut self.feeders);
        let each =
            all.iter_mut().filter_map(|(process, (pid, feeders))| Some(self.watch_process(*process, (*pid)?, feeders)));
        let next_ns = each.min().unwrap_or(u64::MAX);
        self.feeders = all;
        next_ns
    }

    fn watch_process(&mut self, process: ProcessId, pid: Pid, feeders: &mut Feeders) -> u64 {
        let (now, before_ns) = (now_ns(), thread_cpu_ns());
        if !self.for_feeders.is_left(now) {
            return now + LEAST_GAP_NS;
        }
        let watches = Self::watches(&self.pace, feeders);
        let silent_ns = silent_since(&self.pace, process, &watches, now);
        let is_due =
            |(id, it): &&(u32, Watch)| it.start_ns == 0 && due_ns(it.returned_ns, feeders.looked_ns[id]) <= now;
        let due: Vec<_> = watches.iter().filter(is_due).collect();
        // These are the start of the gap behind which another thread is sought, and whether that may be a child's.
        let mut sought =
            silent_ns.filter(|_| feeders.ended_ns.is_some_and(|ns| ns + 6 * IDLE_NS > now)).map(|ns| (ns, false));
        if let Some(inspector) = self.inspectors.get_mut(&pid).filter(|_| !due.is_empty()) {
            let threads: Vec<_> = due.iter().map(|(_, watch)| watch.visible_id).collect();
            let fresh = due.iter().filter(|(id, watch)| feeders.looked_ns[id] <= watch.returned_ns);
            let fresh: Vec<_> = fresh.map(|(_, watch)| watch.visible_id).collect();
            for look in inspector.look(&threads, &fresh, self.for_blockers.is_left(now), &|_| None) {
                let Some((id, watch)) = due.iter().find(|(_, it)| it.visible_id == look.activity.thread) else {
                    continue;
                };
                let look = Look { is_silent: silent_ns.is_some(), fed_ns: watch.returned_ns, ..look };
                let is_idle =
                    look.activity.wait.is_passive && look.at_ns > watch.returned_ns.max(feeders.worked_ns) + IDLE_NS;
                if !is_idle && self.has_blocker(&look) {
                    sought = Some((watch.returned_ns, look.activity.wait.is_passive || sought.is_some_and(|it| it.1)));
                    self.wakes_until_ns = now + WAKES_LINGER_NS;
                }
                let _ = self.send.send(Message::Look(reaching_back(look, watch.returned_ns, feeders.looked_ns[id])));
            }
            due.iter().for_each(|(id, _)| _ = feeders.looked_ns.insert(*id, now));
        }
        self.pace.report_wakes(now < self.wakes_until_ns);
        self.for_feeders.charge(before_ns);
        if let Some((start_ns, with_children)) = sought.filter(|it| due_ns(it.0, feeders.surveyed_ns) <= now) {
            let surveyed_ns = std::mem::replace(&mut feeders.surveyed_ns, now);
            let others = Others { pid, watches: &watches, with_children, is_silent: silent_ns.is_some() };
            if self.survey(&others, |look| reaching_back(look, start_ns, surveyed_ns)) {
                feeders.worked_ns = now;
            }
        }
        let starts =
            watches.iter().map(|(id, it)| (if it.start_ns == 0 { it.returned_ns } else { now }, feeders.looked_ns[id]));
        let of_process = feeders.ended_ns.filter(|ns| ns + 6 * IDLE_NS > now);
        let of_process = of_process.map(|_| (silent_ns.unwrap_or(now), feeders.surveyed_ns));
        // A look at the very start of a gap does not count as one of it.
        let next = starts.chain(of_process).map(|(start_ns, looked_ns)| due_ns(start_ns + 1, looked_ns));
        next.min().unwrap_or(u64::MAX)
    }

    /// Whether a look is of a wait that another traced thread may end.
    fn has_blocker(&self, look: &Look) -> bool {
        let (wait, pid) = (look.activity.wait, look.activity.pid);
        let has_children = || self.inspectors.values().any(|it| it.subject.parent == Some(pid));
        match (look.cause, wait.is_passive) {
            (Cause::Lock, false) => wait.futex != 0,
            (_, true) => look.is_silent && !wait.is_pooled && (wait.futex != 0 || has_children()),
            _ => false,
        }
    }

    /// Looks at the threads that a feeder may be waiting for, or that may be the next to feed the GPU. Returns whether
    /// one of them is at work, as a child that sleeps may be too.
    fn survey(&mut self, others: &Others, reach_back: impl Fn(Look) -> Look) -> bool {
        let (now, before_ns, mut has_work) = (now_ns(), thread_cpu_ns(), false);
        if !self.for_blockers.is_left(now) {
            return false;
        }
        let is_near =
            |it: &Subject| it.process.pid() == others.pid || (others.with_children && it.parent == Some(others.pid));
        let feeder = |thread: u32| others.watches.iter().map(|(_, it)| it).find(|it| it.visible_id == thread);
        for inspector in self.inspectors.values_mut().filter(|it| is_near(&it.subject)) {
            let mut threads = inspector.subject.process.thread_ids();
            // A feeder that is in a gap has looks of its own.
            threads.retain(|id| feeder(*id).is_none_or(|it| it.start_ns != 0 || it.returned_ns + LEAST_GAP_NS > now));
            threads.truncate(MAX_THREADS);
            for look in inspector.look(&threads, &[], true, &|thread| caller(&self.pace, others.watches, thread)) {
                let fed_ns = feeder(look.activity.thread).map_or(0, |watch| watch.returned_ns);
                if look.cause == Cause::Lock && !look.activity.wait.is_passive {
                    self.wakes_until_ns = now + WAKES_LINGER_NS;
                }
                has_work |=
                    !look.activity.wait.is_passive && (look.cause != Cause::Sleep || look.activity.pid != others.pid);
                let _ = self.send.send(Message::Look(reach_back(Look { is_silent: others.is_silent, fed_ns, ..look })));
            }
        }
        self.for_blockers.charge(before_ns);
        has_work
    }

    /// Samples every thread for `--profile` if that is due, and returns when it will be next.
    fn profile(&mut self) -> u64 {
        let (now, before_ns) = (now_ns(), thread_cpu_ns());
        if !self.options.profiles {
            return u64::MAX;
        } else if now / PROFILE_NS > self.profiled_ns / PROFILE_NS && self.for_profile.is_left(now) {
            let from_ns = std::mem::replace(&mut self.profiled_ns, now);
            for inspector in self.inspectors.values_mut() {
                let Some(process) = inspector.subject.row else { continue };
                let watches =
                    self.feeders.get_mut(&process).map(|it| Self::watches(&self.pace, &mut it.1)).unwrap_or_default();
                let is_silent = silent_since(&self.pace, process, &watches, now).is_some();
                let mut threads = inspector.subject.process.thread_ids();
                threads.truncate(MAX_THREADS);
                for look in inspector.look(&threads, &[], false, &|thread| caller(&self.pace, &watches, thread)) {
                    let (wait, thread) = (look.activity.wait, look.activity.thread);
                    let has_paused = |it: &Watch| it.start_ns == 0 && it.returned_ns + LEAST_GAP_NS <= now;
                    let is_in_gap = !self.is_paused
                        && watches.iter().any(|(_, watch)| watch.visible_id == thread && has_paused(watch))
                        && (!wait.is_passive || (is_silent && !wait.is_pooled));
                    let _ = self.send.send(Message::Sample {
                        process,
                        look: Look { from_ns, at_ns: now, ..look },
                        is_in_gap,
                    });
                }
            }
            self.for_profile.charge(before_ns);
        }
        (now_ns() / PROFILE_NS + 1) * PROFILE_NS
    }

    /// Returns when they are due again.
    fn do_chores(&mut self) -> u64 {
        if now_ns() >= self.chores_ns {
            self.chores_ns = now_ns() + CHORES_NS;
            self.inspectors.values_mut().for_each(|inspector| inspector.tidy(Duration::from_nanos(IDLE_NS)));
            self.read_counters();
        }
        self.chores_ns
    }

    fn read_counters(&mut self) {
        self.counters.retain(|pid, _| self.inspectors.contains_key(pid));
        for (pid, Inspector { subject, .. }) in self.inspectors.iter().filter(|_| self.options.counts_cycles) {
            let Some(process) = subject.row else { continue };
            for (thread, [instructions, cycles]) in
                self.counters.entry(*pid).or_default().read(&subject.process.thread_ids())
            {
                let _ = self.send.send(Message::Counted { process, thread, instructions, cycles });
            }
        }
    }

    fn finish(mut self) {
        self.read_counters();
        let end_ns = now_ns();
        for (process, (_, feeders)) in self.feeders.iter_mut().filter(|_| !self.is_paused) {
            let watches = Self::watches(&self.pace, feeders);
            let fed_ns = silent_since(&self.pace, *process, &watches, end_ns).unwrap_or(end_ns);
            for (thread, Watch { start_ns, returned_ns, visible_id, .. }) in watches {
                if start_ns == 0 && returned_ns + LEAST_GAP_NS <= end_ns {
                    let header = Header { kind: kind::GAP, flags: 0, process: process.0, thread };
                    let gap = Gap { header, start_ns: returned_ns, end_ns, fed_ns, visible_id, padding: 0 };
                    let _ = self.send.send(Message::OpenGap(gap));
                }
            }
        }
    }
}

/// Which threads a survey covers.
struct Others<'a> {
    pid: Pid,
    watches: &'a [(u32, Watch)],
    with_children: bool,
    is_silent: bool,
}

/// Returns the frame that made a thread's open call, if that call has lasted since `watches` were read.
fn caller(pace: &Pace, watches: &[(u32, Watch)], thread: u32) -> Option<Registers> {
    let (id, watch) = watches.iter().find(|(_, watch)| watch.visible_id == thread && watch.start_ns != 0)?;
    let pc = pace.caller_of(watch).filter(|_| pace.watch(*id).is_some_and(|now| now.start_ns == watch.start_ns))?;
    Some(Registers::new(pc - 1, watch.sp + RETURN_ADDRESS_BYTES, watch.bp))
}
