//! Reads what some threads of one process are doing, and remembers what spares it work the next time.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use gputrace_ebpf::{
    pace::LEAST_GAP_NS,
    unwind::{End, PAGE_BYTES, Registers, is_trampoline},
};
use rustc_hash::FxHashMap;

use super::{
    activity::{Activity, Look, RawStack, Wait},
    causes,
};
use crate::{
    arch::{Arch, Native},
    collect::{Subject, now_ns},
    dump::memory::LiveMemory,
    symbols::{
        Frame,
        outside::Unwinder,
        python::{
            Code,
            threads::{PythonThread, Runtime, state_of},
        },
    },
    target::{Blocked, Peek, Sampler, ThreadRegisters, ThreadStatus},
    topics::gaps::saved::Cause,
};

/// A thread that is ready to run, and does not for this long, has been preempted.
const SAMPLE_TIMEOUT: Duration = Duration::from_millis(1);
/// A thread that has waited for a processor for this part of the time that it ran is short of one.
const CONTENDED_PART: u64 = 3;
/// The pages of a sleeping thread's stack that are read before it is checked to be still asleep.
const STACK_PAGES: u64 = 4;
/// The most code objects, and the most threads, that are remembered.
const MAX_REMEMBERED: usize = 1 << 14;
/// With more sleepers than this, those that have ended are forgotten.
const MAX_SLEEPERS: usize = 512;

/// Gives the frame that called a thread's open CUDA call, which the call's return probe hides from an unwinder.
pub type Callers<'a> = &'a dyn Fn(u32) -> Option<Registers>;

pub struct Inspector {
    pub subject: Subject,
    /// It is opened at the first look.
    memory: Option<LiveMemory>,
    /// The address of the flag that a garbage collection is under way.
    collecting: Option<u64>,
    code: FxHashMap<u64, KnownCode>,
    /// The ids that threads know themselves by.
    own_ids: FxHashMap<u32, u32>,
    /// The threads that were asleep at their last look, each with its schedule then, which changes whenever it runs.
    sleepers: FxHashMap<u32, ([u64; 3], Arc<Activity>)>,
    /// How long each thread had run, and had waited for a processor, at the start of its last gap.
    scheduled: FxHashMap<u32, [u64; 3]>,
    /// Opening the machine's only perf event takes the kernel tens of milliseconds, so a spent one is kept for a while.
    spent_sampler: Option<(Instant, Sampler)>,
}

struct KnownCode {
    fingerprint: [u64; 4],
    code: Option<Code>,
    /// The frame at each position in the bytecode.
    frames: FxHashMap<u32, Option<Arc<Frame>>>,
}

enum State {
    Unchanged(Arc<Activity>),
    Asleep(Blocked, Option<[u64; 3]>),
    /// It has the thread's schedule from before the sample.
    Sampling(Option<Sampler>, Option<[u64; 3]>),
    Running(ThreadRegisters),
    /// It is ready to run. It has been preempted, or else nothing may sample it.
    Ready(Cause),
}

impl Inspector {
    pub fn new(subject: Subject) -> Self {
        let (code, own_ids, sleepers, scheduled) = Default::default();
        Self { subject, memory: None, collecting: None, code, own_ids, sleepers, scheduled, spent_sampler: None }
    }

    /// Takes a newer description of the process, which may have exec'd.
    pub fn update(&mut self, subject: Subject) {
        (self.subject, self.memory, self.collecting) = (subject, None, None);
    }

    /// Closes the perf event that has been kept for `longest`, and forgets threads that have ended.
    pub fn tidy(&mut self, longest: Duration) {
        self.spent_sampler.take_if(|(since, _)| since.elapsed() > longest);
        if self.sleepers.len() > MAX_SLEEPERS {
            let live = self.subject.process.thread_ids();
            self.sleepers.retain(|thread, _| live.contains(thread));
        }
    }

    /// Looks at some threads, and with `wants_holder` also at the one whose GIL they wait for. A thread that ends or
    /// wakes meanwhile is left out. The caller fills in what only it knows of a look. `fresh` are those of the
    /// threads whose gap has just begun.
    pub fn look(&mut self, threads: &[u32], fresh: &[u32], wants_holder: bool, callers: Callers) -> Vec<Look> {
        let Some(mut memory) =
            self.memory.take().or_else(|| LiveMemory::open_unlisted(self.subject.process.pid()).ok())
        else {
            return Vec::new();
        };
        let (mut looks, holder_ids) = self.look_with(&mut memory, threads, fresh, callers);
        if wants_holder
            && looks.iter().any(|look| look.activity.wait.cause == Cause::Gil)
            && let Some(thread) = self.thread_among(&holder_ids)
        {
            let holder = self.look_with(&mut memory, &[thread], &[], callers).0.pop().map(|look| look.activity);
            // By now it may have passed the GIL on, and be waiting for it.
            let holder = holder.filter(|holder| holder.wait.cause != Cause::Gil);
            let waiters = looks.iter_mut().filter(|look| look.activity.wait.cause == Cause::Gil);
            waiters.for_each(|look| look.holder.clone_from(&holder));
        }
        memory.refresh();
        self.memory = Some(memory);
        looks
    }

    /// Also returns the values that may be the own id of the GIL's holder.
    fn look_with(
        &mut self,
        memory: &mut LiveMemory,
        threads: &[u32],
        fresh: &[u32],
        callers: Callers,
    ) -> (Vec<Look>, Vec<u32>) {
        let states = self.sample(threads, fresh);
        let is_settled = |state: &State| matches!(state, State::Unchanged(it) if it.wait.cause != Cause::Gil);
        let runtime = self.subject.python.as_ref().map(|python| (python.runtime(), python.build.collecting));
        let runtime = runtime.filter(|_| !states.iter().all(|(_, state)| is_settled(state)));
        memory.refresh();
        let pythons = runtime.map(|(runtime, _)| runtime.threads(memory)).unwrap_or_default();
        let at_ns = now_ns();
        let is_collecting = runtime.is_some_and(|(runtime, published)| {
            self.collecting = self.collecting.or_else(|| runtime.collecting_flag(memory, published));
            self.collecting.and_then(|flag| memory.read(flag)) == Some(1u32)
        });
        // Unwinding takes long, so the sleepers are all copied and checked first.
        let copied: Vec<_> =
            states.into_iter().filter_map(|(id, it)| Some((id, self.copy(memory, id, &it)?, it))).collect();
        let looks = copied.into_iter().map(|(thread, status, state)| {
            let python = self.own_id(thread).and_then(|own_id| state_of(&pythons, own_id));
            let activity = self.activity(memory, thread, (state, status), python, callers);
            let runs_python = python.is_some_and(|it| it.holds_gil != Some(false) && !it.frames.is_empty());
            let cause = match activity.wait {
                Wait { cause: Cause::Gil, .. } if is_collecting => Cause::Gc,
                // Without a GIL, a collection parks the other threads as a lock would.
                Wait { cause: Cause::Cpu | Cause::Preempted | Cause::Lock, is_passive: false, .. }
                    if is_collecting && runs_python =>
                {
                    Cause::Gc
                }
                Wait { cause, .. } => cause,
            };
            Look { activity, cause, holder: None, at_ns, from_ns: at_ns, is_silent: false, fed_ns: 0 }
        });
        let looks = looks.collect();
        (looks, pythons.into_iter().find(|it| it.holds_gil == Some(true)).map(|it| it.ids).unwrap_or_default())
    }

    /// Finds out which threads sleep, and interrupts each of the others once.
    fn sample(&mut self, threads: &[u32], fresh: &[u32]) -> Vec<(u32, State)> {
        let process = &self.subject.process;
        let begin = |&thread: &u32| {
            let times = process.schedule(thread);
            let earlier = times
                .filter(|_| fresh.contains(&thread))
                .and_then(|it| bounded(&mut self.scheduled).insert(thread, it));
            let state = match self.sleepers.get(&thread).filter(|(before, _)| Some(*before) == times) {
                Some((_, activity)) => State::Unchanged(activity.clone()),
                None => match (process.blocked(thread), earlier.zip(times)) {
                    (Some(blocked), _) => State::Asleep(blocked, times),
                    // On a shared processor each time slice of another makes a gap. To sample them all would cost much.
                    (None, Some((earlier, times))) if is_contended(earlier, times) => State::Ready(Cause::Preempted),
                    (None, _) => State::Sampling(Sampler::start(thread), times),
                },
            };
            (thread, state)
        };
        let mut states: Vec<_> = threads.iter().map(begin).collect();
        let deadline = Instant::now() + SAMPLE_TIMEOUT;
        for (thread, state) in &mut states {
            let State::Sampling(sampler, before) = state else { continue };
            let sampler = sampler.take();
            let sample = sampler.as_ref().and_then(|it| it.sample(deadline.saturating_duration_since(Instant::now())));
            // A thread that got its processor back just in time for the sample was not computing.
            let after = sample.as_ref().and_then(|_| process.schedule(*thread));
            let was_late = before.zip(after).is_some_and(|(before, after)| after[1] > before[1] + LEAST_GAP_NS / 2);
            let sample = sample.filter(|_| !was_late);
            let cause = if sampler.is_some() { Cause::Preempted } else { Cause::Cpu };
            let unsampled = || process.blocked(*thread).map_or(State::Ready(cause), |it| State::Asleep(it, None));
            *state = sample.map_or_else(unsampled, State::Running);
            self.spent_sampler = sampler.map(|it| (Instant::now(), it)).or(self.spent_sampler.take());
        }
        states
    }

    /// Brings a sleeper's stack into the cache, and reads its status. Returns `None` if the thread has woken or ended.
    fn copy(&self, memory: &mut LiveMemory, thread: u32, state: &State) -> Option<Option<ThreadStatus>> {
        let process = &self.subject.process;
        match state {
            State::Asleep(blocked, _) => {
                (0..STACK_PAGES).for_each(|page| _ = memory.read::<u8>(blocked.sp.wrapping_add(page * PAGE_BYTES)));
                let status = process.thread_status(thread).filter(|status| status.state != "running")?;
                (process.blocked(thread) == Some(*blocked)).then_some(Some(status))
            }
            State::Ready(_) => process.is_running(thread)?.then_some(None),
            _ => Some(None),
        }
    }

    fn activity(
        &mut self,
        memory: &mut LiveMemory,
        thread: u32,
        (state, status): (State, Option<ThreadStatus>),
        python: Option<&PythonThread>,
        callers: Callers,
    ) -> Arc<Activity> {
        let top = match &state {
            State::Unchanged(activity) => return activity.clone(),
            State::Asleep(Blocked { sp, pc, .. }, _) => Some((Registers::new(*pc, *sp, 0), &[][..])),
            State::Running(it) => Some((it.top(), &it.stack[..])),
            State::Sampling(..) | State::Ready(_) => None,
        };
        let interpreter = self.subject.python.clone();
        let python =
            interpreter.as_ref().zip(python).map(|(it, own)| (self.groups(memory, it.runtime(), own), own.end));
        let (native, end) = top.map(|(top, sampled)| self.unwind(memory, top, sampled, || callers(thread))).unzip();
        let stack = RawStack { native: native.unwrap_or_default(), end, python, interpreter };
        let wait = match (&state, status) {
            (State::Asleep(blocked, _), Some(status)) => causes::of_sleeper(&self.subject, &status, blocked, &stack),
            (State::Ready(cause), _) => Wait { cause: *cause, ..Wait::default() },
            _ => Wait { cause: Cause::Cpu, ..Wait::default() },
        };
        let Subject { process, owner, parent, row, .. } = &self.subject;
        let (line, imported) = (causes::line_of(&stack), OnceLock::new());
        let activity = Arc::new(Activity {
            pid: process.pid(),
            parent: *parent,
            row: *row,
            owner: *owner,
            thread,
            wait,
            line,
            stack,
            imported,
        });
        match state {
            State::Asleep(_, Some(times)) => _ = bounded(&mut self.sleepers).insert(thread, (times, activity.clone())),
            _ => _ = self.sleepers.remove(&thread),
        }
        activity
    }

    fn unwind(
        &self,
        memory: &mut LiveMemory,
        top: Registers,
        sampled: &[u8],
        caller: impl Fn() -> Option<Registers>,
    ) -> (Vec<u64>, End) {
        let space = &self.subject.space;
        let mut unwinder = Unwinder { space, live: |address| memory.read(address), top, sampled };
        let (mut frames, mut end) = unwinder.walk();
        if sampled.is_empty() {
            end = unwinder.search(&mut frames, end).unwrap_or(end);
        }
        if let Some(at) =
            frames.iter().position(|it| is_trampoline(it.pc.wrapping_add(1)) && space.find(it.pc).is_none())
        {
            frames.truncate(at);
        }
        if let Some(top) = (end != End::Complete).then(caller).flatten() {
            // A leaf that has its return address in a register has its caller's stack pointer too.
            let first = frames.first().copied().filter(|first| first.sp == top.sp && Native::HAS_LINK_REGISTER);
            frames.retain(|frame| frame.sp < top.sp || Some(*frame) == first);
            let outer;
            (outer, end) = Unwinder { space, live: |address| memory.read(address), top, sampled: &[] }.walk();
            frames.extend(outer);
        }
        (frames.iter().map(|frame| frame.pc).collect(), end)
    }

    fn groups(&mut self, memory: &mut LiveMemory, runtime: Runtime, thread: &PythonThread) -> Vec<Vec<Arc<Frame>>> {
        let (space, known) = (&self.subject.space, bounded(&mut self.code));
        let mut named = |frame: gputrace_ebpf::python::Frame| {
            let fingerprint = runtime.fingerprint(memory, frame.code).unwrap_or_default();
            if known.get(&frame.code).is_none_or(|it| it.fingerprint != fingerprint) {
                let code = runtime.code(memory, frame.code, |address| space.constant_at(address));
                known.insert(frame.code, KnownCode { fingerprint, code, frames: FxHashMap::default() });
            }
            let KnownCode { code, frames, .. } = known.get_mut(&frame.code)?;
            let line = || code.as_ref()?.frame_at(frame.position).map(Arc::new);
            bounded(frames).entry(frame.position).or_insert_with(line).clone()
        };
        let groups = thread.frames.split_inclusive(|(_, frame)| frame.entry != 0);
        groups
            .map(|group| group.iter().filter(|(_, it)| it.code != 0).filter_map(|(_, it)| named(*it)).collect())
            .collect()
    }

    fn own_id(&mut self, thread: u32) -> Option<u32> {
        if self.subject.python.is_some() && !self.own_ids.contains_key(&thread) {
            bounded(&mut self.own_ids).insert(thread, self.subject.process.thread_status(thread)?.own_id);
        }
        self.own_ids.get(&thread).copied()
    }

    /// Finds the thread that knows itself by one of `own_ids`.
    fn thread_among(&mut self, own_ids: &[u32]) -> Option<u32> {
        let known = self.own_ids.iter().find(|(_, own_id)| own_ids.contains(own_id)).map(|(thread, _)| *thread);
        known.or_else(|| {
            let all = if own_ids.is_empty() { Vec::new() } else { self.subject.process.thread_ids() };
            all.into_iter().find(|thread| self.own_id(*thread).is_some_and(|own_id| own_ids.contains(&own_id)))
        })
    }
}

fn is_contended([ran_before, waited_before, _]: [u64; 3], [ran, waited, _]: [u64; 3]) -> bool {
    waited.saturating_sub(waited_before) > ran.saturating_sub(ran_before) / CONTENDED_PART
}

/// Empties a cache that is full.
fn bounded<K, V>(cache: &mut FxHashMap<K, V>) -> &mut FxHashMap<K, V> {
    if cache.len() >= MAX_REMEMBERED {
        cache.clear();
    }
    cache
}
