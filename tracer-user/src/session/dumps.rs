//! Takes dumps during a trace, on a thread of their own, and folds them into its recording.

mod schedule;

use std::{
    collections::BTreeMap,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use anyhow::Result;

use self::schedule::Schedule;
use super::Session;
use crate::{
    collect::{
        event::{Event, Note},
        now_ns,
    },
    dump::{self, Options},
    model::{Edit, Recording, Saved, Tables, edit::IdMap},
    progress::Progress,
    scan::Deadline,
    target::{Process, ProcessId},
};

/// How long the end of a run waits for dumps.
const LAST_WAIT: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reason {
    Key,
    Silence,
    Growth,
}

#[derive(Default)]
pub struct Dumps {
    /// Only the UI's key takes a dump.
    pub are_manual: bool,
    /// The key has been pressed, and its dump has not begun.
    pub is_wanted: bool,
    /// Likewise for a dump of the threads alone.
    pub are_threads_wanted: bool,
    schedule: Schedule,
    running: Option<Running>,
}

impl Dumps {
    /// Whether a dump has been asked for, and is not in the recording yet.
    pub fn is_awaited(&self) -> bool {
        self.is_wanted || self.are_threads_wanted || self.running.as_ref().is_some_and(|it| it.reason != Reason::Growth)
    }
}

struct Running {
    reason: Reason,
    /// On the events' clock.
    began_ns: u64,
    processes: Vec<(ProcessId, Arc<Process>)>,
    result: mpsc::Receiver<Result<Recording>>,
}

impl Session {
    /// Folds a dump that has finished, and starts one that is due. The collector must have been polled just before.
    pub(super) fn tend_dumps(&mut self) {
        self.collect_dump(Duration::ZERO);
        if self.dumps.running.is_some() {
            return;
        }
        let (run_ns, worked_ns) = (self.fold.run_ns(now_ns()), self.fold.worked_ns());
        if std::mem::take(&mut self.dumps.is_wanted) {
            self.dumps.schedule.dump_threads(run_ns);
            self.start_dump(Reason::Key, Some(dump::CENSUS_TIMEOUT));
        } else if std::mem::take(&mut self.dumps.are_threads_wanted) {
            self.start_dump(Reason::Silence, None);
        } else if self.dumps.are_manual {
        } else if self.dumps.schedule.is_silence_due(run_ns, worked_ns, !self.launched) {
            // The trace knows nothing of the memory of a job that was already silent when it began.
            let is_blind = self.dumps.schedule.dump_threads(run_ns) && worked_ns.is_none() && !self.launched;
            self.start_dump(Reason::Silence, is_blind.then_some(dump::CENSUS_TIMEOUT));
        } else if self.dumps.schedule.may_check_growth(run_ns) {
            self.start_dump(Reason::Growth, Some(dump::CENSUS_TIMEOUT));
        }
    }

    /// Waits a little for the dump that is running or was asked for, and then for a census of what has grown since.
    pub(super) fn finish_dumps(&mut self) {
        let (mut progress, deadline) = (None, Deadline::after(LAST_WAIT));
        let mut wait = |session: &mut Self| {
            progress =
                progress.take().or_else(|| session.dumps.running.as_ref().map(|_| Progress::start("finishing a dump")));
            session.collect_dump(deadline.left());
        };
        wait(self);
        if self.dumps.running.is_none() && std::mem::take(&mut self.dumps.is_wanted) {
            self.start_dump(Reason::Key, Some(deadline.left() / 2));
            wait(self);
        }
        if self.dumps.running.is_none() && !self.dumps.are_manual && deadline.left() > LAST_WAIT / 2 {
            self.start_dump(Reason::Growth, Some(deadline.left() * 2 / 3));
            wait(self);
        }
        if self.dumps.running.is_some() {
            self.note_on_dump("A dump had not finished when the run ended, and is left out.".into());
        }
        if self.launched && self.collector.processes().next().is_some_and(|(_, command)| command.has_succeeded()) {
            self.fold.job_succeeded();
        }
    }

    fn start_dump(&mut self, reason: Reason, census: Option<Duration>) {
        let threads = reason != Reason::Growth;
        if threads {
            self.collector.introduce_ranks(&mut |event: Event| self.fold.event(event));
        }
        let is_due = |id| threads || self.dumps.schedule.is_census_due(id, &self.fold.growing_tensors(id));
        let processes = self.collector.processes().filter(|(id, process)| !process.has_exited() && is_due(*id));
        let processes: Vec<_> = processes.map(|(id, process)| (id, process.clone())).collect();
        if processes.is_empty() {
            return;
        }
        let chosen = processes.iter().map(|(_, process)| (process.clone(), false)).collect();
        let children = threads && self.settings.probes.children;
        let (options, (send, result)) = (
            Options { threads, watch: None, pause: false, children, census, is_frugal: reason != Reason::Key },
            mpsc::channel(),
        );
        let began_ns = now_ns();
        match thread::Builder::new().name("dump".into()).spawn(move || drop(send.send(dump::take(chosen, &options)))) {
            Ok(_) => self.dumps.running = Some(Running { reason, began_ns, processes, result }),
            Err(error) => self.note_on_dump(format!("No dump could be taken: {error}.")),
        }
    }

    fn collect_dump(&mut self, timeout: Duration) {
        let Some(running) = self.dumps.running.take() else { return };
        let result = running.result.recv_timeout(timeout);
        if let Err(mpsc::RecvTimeoutError::Timeout) = result {
            return self.dumps.running = Some(running);
        }
        let ended_ns = now_ns();
        match result.map_err(anyhow::Error::from).flatten() {
            // What was read of processes that have all exited meanwhile is their teardown. An earlier dump says more.
            _ if running.processes.iter().all(|(_, process)| process.has_exited()) => {}
            Ok(dump) => self.fold_dump(dump, &running),
            Err(error) => self.note_on_dump(format!("No dump could be taken: {error:#}.")),
        }
        self.dumps.schedule.rest_after_census(self.fold.run_ns(ended_ns), ended_ns - running.began_ns);
    }

    fn fold_dump(&mut self, dump: Recording, Running { reason, began_ns, processes, .. }: &Running) {
        let Recording {
            meta,
            tables: Tables { locations, stacks, mut threads, mut communicators, mut census, .. },
            ..
        } = dump;
        let own = meta.processes.iter().filter_map(|(id, process)| Some((*id, self.fold.listed_process(process.pid)?)));
        let ids = IdMap { processes: own.collect(), time_offset_ns: self.fold.run_ns(*began_ns), ..IdMap::default() };
        // A child that the trace does not list, such as a compiler, still shows that its rank is working.
        let unlisted = threads.iter().filter(|(id, dumped)| !ids.processes.contains_key(id) && dumped.is_working());
        let working: Vec<_> = unlisted.map(|(id, _)| meta.processes[id].rank).collect();
        for (id, dumped) in &mut threads {
            dumped.children_changed |= working.contains(&meta.processes[id].rank);
        }
        let edit = &mut Edit::Remap(&ids);
        _ = (threads.edit(edit), communicators.edit(edit), census.edit(edit));

        let mut imported = BTreeMap::new();
        for thread in threads.values_mut().flat_map(|dumped| &mut dumped.threads) {
            let stack = &stacks[&thread.stack];
            thread.stack = *imported.entry(thread.stack).or_insert_with(|| {
                let named = stack.locations.iter().map(|id| locations[id].clone()).collect();
                self.collector.import_stack(named, stack.cut, &mut |event: Event| self.fold.event(event))
            });
        }
        // Notes go with the threads, so that they are withdrawn or replaced with those.
        match threads.values_mut().next() {
            Some(first) => first.notes.extend(meta.notes.into_iter().map(|note| note.text)),
            None => meta.notes.into_iter().for_each(|note| self.note(note)),
        }
        if *reason != Reason::Growth {
            self.fold.add_threads(threads, communicators, *began_ns, *reason == Reason::Key);
        }
        for (id, census) in census {
            if !processes.iter().any(|(other, process)| *other == id && process.has_exited()) {
                self.dumps.schedule.explain(id, self.fold.add_census(id, census, *began_ns));
            }
        }
    }

    fn note_on_dump(&mut self, text: String) {
        self.note(Note { text, missed_calls: false });
    }
}
