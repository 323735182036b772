//! `gputrace dump`: reads what processes are doing from outside, with no probe, and makes a recording of that.

mod census;
pub mod memory;
pub mod nccl;
mod pause;
mod running;
mod stacks;
mod target;
mod threads;
mod watch;

use std::{
    collections::BTreeSet,
    mem,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

#[cfg(test)]
pub use self::{census::samples as census_samples, nccl::samples as nccl_samples};
use self::{
    nccl::Communicators,
    pause::paused_if,
    stacks::Stacks,
    target::{Files, Target},
    threads::LastLook,
    watch::Watch,
};
use crate::{
    model::{self, Delta, Interval, Meta, Note, Recording, Run, Tables},
    probes,
    target::{Pid, Process, ProcessId, find, hostname},
    topics::threads::saved::Threads,
};

/// How long threads are watched, unless the user says. Ranks get longer, since a finding can rest on their stillness.
const WATCH: Duration = Duration::from_millis(200);
const WATCH_OF_RANKS: Duration = Duration::from_secs(2);
/// How long the census of one process may take, unless the user says.
pub const CENSUS_TIMEOUT: Duration = Duration::from_secs(20);
/// How often Python frames are looked at in that time.
const GLANCES: u32 = 20;

pub struct Options {
    /// Whether threads and communicators are read.
    pub threads: bool,
    pub watch: Option<Duration>,
    pub pause: bool,
    pub children: bool,
    /// How long the census of one process may take. Without it, none is taken.
    pub census: Option<Duration>,
    /// Nobody asked for it, and it may share the job's limit on memory. So its census keeps to less.
    pub is_frugal: bool,
}

/// Each of the `chosen` comes with whether a failure to read it fails the dump.
pub fn take(chosen: Vec<(Arc<Process>, bool)>, options: &Options) -> Result<Recording> {
    let (started_unix_ns, began) = (jiff::Timestamp::now().as_nanosecond() as i64, Instant::now());
    let (mut targets, mut notes) = open(chosen, options.children)?;
    let pids: BTreeSet<_> = targets.iter().map(|target| target.process.pid()).collect();
    let processes = targets.iter().map(|target| (target.id, describe(&target.process, &pids))).collect();
    let (mut meta, mut tables) = (Meta { processes, ..Meta::default() }, Tables::default());
    let mut stacks = Stacks::start().context("cannot start a thread")?;
    if options.threads {
        let communicators = Communicators::first_look(&mut targets, began);
        let has_ranks = !communicators.is_empty() || meta.processes.values().any(|process| process.rank.is_some());
        // The processes of a job have the same files, except that a launcher has fewer.
        targets.iter_mut().take(2).for_each(|target| threads::prepare_names(target, &mut stacks));
        let children = children_of(&targets);
        let looks = watch(&mut targets, options.watch.unwrap_or(if has_ranks { WATCH_OF_RANKS } else { WATCH }));
        let children_changed = children_of(&targets).into_iter().zip(children).map(|(now, before)| now != before);
        targets.iter_mut().for_each(|target| target.memory.remap());
        tables.communicators = communicators.last_look(&mut targets);
        for ((target, look), children_changed) in targets.iter_mut().zip(looks).zip(children_changed) {
            let read = |target: &mut Target, registers| look.read(target, registers, &mut stacks);
            let threads = paused_if(options.pause, target, read);
            // The model leaves out a process without threads, so the notes of one stay with the whole dump.
            let notes = if threads.threads.is_empty() { Vec::new() } else { mem::take(&mut target.notes) };
            tables.threads.insert(target.id, Threads { children_changed, notes, ..threads });
        }
    }
    if let Some(timeout) = options.census {
        tables.census = census::take(&mut targets, options.pause, options.is_frugal, timeout);
    }

    let end_ns = began.elapsed().as_nanos() as u64;
    for Target { process, notes: own, .. } in &mut targets {
        notes.append(own);
        notes.extend(
            process
                .has_exited()
                .then(|| format!("PID {} exited during the dump, so its part may be partial.", process.pid())),
        );
    }
    notes.extend(stacks.finish(&mut tables));
    let mut seen = BTreeSet::new();
    meta.notes =
        notes.into_iter().filter(|it| seen.insert(it.clone())).map(|text| Note { text, missed_calls: false }).collect();
    meta.run = Run {
        started_unix_ns,
        is_dump: true,
        tracer_version: env!("CARGO_PKG_VERSION").into(),
        kernel_release: probes::kernel::release(),
        ending: Some("every process had been read".into()),
        ..Run::default()
    };
    let mut recording = Recording::default();
    recording.apply(Delta {
        meta: Some(meta),
        tables,
        intervals: vec![Interval { end_ns, ..Interval::default() }],
        ..Delta::default()
    });
    Ok(recording)
}

/// Opens the chosen processes, and with `children` their descendants. Returns notes on those that are left out.
fn open(mut wanted: Vec<(Arc<Process>, bool)>, children: bool) -> Result<(Vec<Target>, Vec<String>)> {
    let (mut family, mut notes) = (if children { find::with_parents() } else { Vec::new() }, Vec::new());
    let mut pids: Vec<_> = wanted.iter().map(|(process, _)| process.pid()).collect();
    family.retain(|(pid, _)| !pids.contains(pid));
    while let Some(parent) = pids.pop() {
        for (pid, _) in family.extract_if(.., |(_, of)| *of == parent) {
            pids.push(pid);
            match Process::open(pid) {
                Ok(child) => wanted.push((child.into(), false)),
                Err(error) => notes.push(format!("A child of PID {parent} is left out: {error:#}.")),
            }
        }
    }
    let (mut targets, mut files) = (Vec::new(), Files::default());
    for (process, is_required) in wanted {
        let id = u16::try_from(targets.len()).context("there are more than 65,535 processes. Choose fewer")?;
        match Target::open(ProcessId(id), process, &mut files) {
            Err(error) if !is_required => notes.push(format!("A process is left out: {error:#}.")),
            opened => targets.push(opened?),
        }
    }
    ensure!(
        !targets.is_empty(),
        "none of the processes that were found can be read. {}",
        notes.last().map_or("", String::as_str)
    );
    Ok((targets, notes))
}

fn describe(process: &Process, dumped: &BTreeSet<Pid>) -> model::Process {
    model::Process {
        pid: process.pid(),
        namespace_pid: process.namespace_pid(),
        parent: process.parent().filter(|parent| dumped.contains(parent)),
        rank: process.rank(),
        visible_devices: process.visible_devices(),
        hostname: Some(hostname()),
        command: process.command().unwrap_or_default(),
        is_dumped: true,
        ..model::Process::default()
    }
}

/// The children that each process has, and the CPU time of those that it had. A change shows work that no thread does.
fn children_of(targets: &[Target]) -> Vec<(BTreeSet<Pid>, i64)> {
    let family = find::with_parents();
    let children = |pid| family.iter().filter(|(_, parent)| *parent == pid).map(|(child, _)| *child).collect();
    targets.iter().map(|it| (children(it.process.pid()), it.process.reaped_ticks())).collect()
}

/// Watches all the processes side by side, for about `length`.
fn watch(targets: &mut [Target], length: Duration) -> Vec<LastLook> {
    let mut watches: Vec<_> = targets.iter_mut().map(Watch::start).collect();
    let began = Instant::now();
    for glance in 1..=GLANCES {
        thread::sleep((length / GLANCES * glance).saturating_sub(began.elapsed()));
        if began.elapsed() < length {
            watches.iter_mut().zip(&mut *targets).for_each(|(watch, target)| watch.glance(target));
        }
    }
    let watched = began.elapsed();
    targets.iter_mut().zip(watches).map(|(target, watch)| LastLook::take(target, watch, watched)).collect()
}
