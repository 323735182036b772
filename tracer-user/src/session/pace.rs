//! Joins the profiler's looks with the gaps that the BPF programs report, and folds the results.

use std::sync::Arc;

use gputrace_ebpf::pace::Gap;

use super::Session;
use crate::{
    collect::{
        PaceRecord,
        event::{Event, Note, ThreadId},
        now_ns,
    },
    probes::Pace,
    profiler::{Activity, Explainer, Message, Options, Part, Profiler},
    symbols::StackId,
    target::ProcessId,
    topics::{
        gaps::{
            fold::Explained,
            saved::{Blocker, Cause, Doing},
        },
        profile::saved::SampleKey,
    },
};

#[derive(Default)]
pub struct Pacing {
    /// `--profile` was given.
    pub profiles: bool,
    profiler: Option<Profiler>,
    explainer: Explainer,
    /// The version of the list of processes that the profiler has.
    subjects: u64,
    /// The gaps that were open when the profiler stopped. One that the last records end is explained from those.
    open_gaps: Vec<Gap>,
    /// While frequent calls are sampled, the time between two calls is no gap.
    is_paused: bool,
    /// When the last such time ended.
    resumed_ns: u64,
}

impl Session {
    pub(super) fn start_profiler(&mut self) {
        let tracer = self.collector.tracer();
        let options = Options { profiles: self.pacing.profiles, counts_cycles: tracer.samples_page_faults };
        if options.counts_cycles {
            self.fold.expect_page_faults();
        }
        if tracer.traces_gaps() {
            self.fold.follow_pace(!self.pacing.is_paused);
        } else if !options.profiles && !options.counts_cycles {
            return;
        }
        match Profiler::start(Pace::of(tracer), options) {
            Ok(profiler) => self.pacing.profiler.insert(profiler).pause_gaps(self.pacing.is_paused),
            Err(error) => {
                let text = format!("No thread is sampled, so the causes of gaps are unknown: {error}.");
                self.note(Note { text, missed_calls: false });
            }
        }
    }

    pub(super) fn pause_gaps(&mut self, is_paused: bool) {
        if std::mem::replace(&mut self.pacing.is_paused, is_paused) != is_paused
            && self.collector.tracer().traces_gaps()
        {
            self.pacing.resumed_ns = now_ns();
            self.fold.follow_pace(!is_paused);
            self.pacing.profiler.iter().for_each(|profiler| profiler.pause_gaps(is_paused));
        }
    }

    /// Call it after each batch. The looks during a gap are taken before its record is sent, so they are all there.
    pub(super) fn follow_pace(&mut self) {
        let records = self.collector.take_pace_records();
        if let Some(profiler) = &self.pacing.profiler {
            self.collector.subjects(&mut self.pacing.subjects).into_iter().for_each(|all| profiler.follow(all));
            profiler.drain().into_iter().for_each(|message| self.take_message(message));
        }
        for record in records {
            match record {
                PaceRecord::Wake(wake) => self.pacing.explainer.wake(wake),
                PaceRecord::Gap(gap) if gap.header.flags & Gap::NEW_FEEDER != 0 => {
                    let (process, thread) = (ProcessId(gap.header.process), gap.header.thread);
                    self.pacing.profiler.iter().for_each(|profiler| profiler.add_feeder(process, thread));
                }
                PaceRecord::Gap(gap) if self.pacing.is_paused || gap.start_ns < self.pacing.resumed_ns => {}
                PaceRecord::Gap(gap) => {
                    self.pacing.open_gaps.retain(|it| (it.visible_id, it.start_ns) != (gap.visible_id, gap.start_ns));
                    self.explain(&gap);
                }
            }
        }
    }

    /// `complete_to_ns` is the time up to which all records have been read.
    pub(super) fn tidy_pace(&mut self, complete_to_ns: u64) {
        self.pacing.explainer.tidy(complete_to_ns);
    }

    pub(super) fn stop_profiler(&mut self) {
        let messages = self.pacing.profiler.take().map(Profiler::finish).unwrap_or_default();
        messages.into_iter().for_each(|message| self.take_message(message));
    }

    /// Call it after the last batch.
    pub(super) fn explain_open_gaps(&mut self) {
        std::mem::take(&mut self.pacing.open_gaps).iter().for_each(|gap| self.explain(gap));
    }

    fn take_message(&mut self, message: Message) {
        match message {
            Message::Look(look) => self.pacing.explainer.look(look),
            Message::OpenGap(gap) => {
                self.pacing.open_gaps.push(Gap { start_ns: gap.start_ns.max(self.pacing.resumed_ns), ..gap })
            }
            Message::Sample { process, look, is_in_gap } => {
                let (thread, stack) = (Some(look.activity.thread), self.import(&look.activity));
                let is_on_cpu = look.activity.wait.cause == Cause::Cpu;
                let key = SampleKey { process, thread, cause: look.cause, is_on_cpu, is_in_gap, stack };
                self.fold.profile_sample(key, look.from_ns..look.at_ns);
            }
            Message::Counted { process, thread, instructions, cycles } => {
                self.fold.count_cycles(process, thread, instructions, cycles)
            }
        }
    }

    fn explain(&mut self, gap: &Gap) {
        for Part { cause, activity, start_ns, ns, silent_ns, blocker } in self.pacing.explainer.explain(gap) {
            let mut doing = |cause, activity: Option<&Arc<Activity>>| {
                let is_passive = activity.is_some_and(|it| it.wait.is_passive);
                Doing { cause, is_passive, stack: activity.and_then(|it| self.import(it)) }
            };
            let blocker =
                blocker.map(|(cause, it)| Blocker { pid: it.pid, thread: it.thread, doing: doing(cause, Some(&it)) });
            let thread = activity.as_ref().map_or(gap.visible_id, |it| it.thread);
            let (process, doing) = (ProcessId(gap.header.process), doing(cause, activity.as_ref()));
            let caller = ThreadId(gap.header.thread);
            self.fold.gap(Explained { process, thread, caller, doing, start_ns, ns, silent_ns, blocker });
        }
    }

    fn import(&mut self, activity: &Activity) -> Option<StackId> {
        *activity.imported.get_or_init(|| {
            let (steps, end) = Some(activity.stack.steps()).filter(|(steps, _)| !steps.is_empty())?;
            self.collector.import_sample(activity.owner, steps, end, &mut |event: Event| self.fold.event(event))
        })
    }
}
