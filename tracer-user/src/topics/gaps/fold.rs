//! Totals the explained gaps, and judges from the calls around each whether the GPU had work meanwhile.

use std::collections::VecDeque;

use gputrace_ebpf::pace::LEAST_GAP_NS;
use rustc_hash::FxHashSet;

use super::saved::{Blocked, Blocker, Doing, GapKey, GapTotals, Gaps, LongGap};
use crate::{
    collect::event::ThreadId,
    model::{Merge, SLOW_CALL_NS, SlowCall, collections::push_bounded},
    target::ProcessId,
};

/// Enough for the gaps of several seconds.
const MAX_SILENCES: usize = 2048;
const MAX_SUPPLIERS: usize = 1 << 14;

/// The time of one gap that went to one cause at one line. Its start is on the events' clock.
pub struct Explained {
    pub process: ProcessId,
    pub thread: u32,
    /// The thread whose call ended the gap, by the id that its calls have.
    pub caller: ThreadId,
    pub doing: Doing,
    pub start_ns: u64,
    pub ns: u64,
    /// The part of `ns` in which no thread of the process fed the GPU.
    pub silent_ns: u64,
    pub blocker: Option<Blocker>,
}

/// What is known of the GPU's queue during a silence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// The host had waited for the GPU just before.
    Empty,
    /// The host had to wait for the GPU afterwards, before it queued anything new.
    Busy,
    Unknown,
}

/// A time in which a process neither gave the GPU work nor waited for it.
pub struct Silence<T> {
    start_ns: u64,
    end_ns: u64,
    pub queue: Queue,
    /// What another topic keeps with it.
    pub attached: Option<T>,
}

/// The latest silences of one process.
pub struct Silences<T> {
    latest: VecDeque<Silence<T>>,
    /// When its latest call ended, or 0.
    fed_ns: u64,
    is_drained: bool,
    /// No work has been queued since the latest silence.
    is_open: bool,
}

impl<T> Default for Silences<T> {
    fn default() -> Self {
        Self { latest: VecDeque::new(), fed_ns: 0, is_drained: false, is_open: false }
    }
}

/// What a call does to the GPU's queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Fills,
    /// It may wait for what is queued, and leave some: a copy back to the host, or a wait for an event.
    MayWait,
    Drains,
}

impl<T> Silences<T> {
    /// Records a call that feeds the GPU or waits for it. Returns the silence that it ends, if any.
    #[inline]
    pub fn call(&mut self, start_ns: u64, end_ns: u64, effect: Effect) -> Option<&mut Silence<T>> {
        let ends_one = self.fed_ns != 0 && start_ns >= self.fed_ns + LEAST_GAP_NS;
        if ends_one {
            let queue = if self.is_drained { Queue::Empty } else { Queue::Unknown };
            let silence = Silence { start_ns: self.fed_ns, end_ns: start_ns, queue, attached: None };
            push_bounded(&mut self.latest, MAX_SILENCES, silence);
        }
        self.is_open = (self.is_open || ends_one) && effect != Effect::Fills;
        if self.is_open && end_ns.saturating_sub(start_ns) >= SLOW_CALL_NS {
            let unknown = self.latest.back_mut().filter(|silence| silence.queue == Queue::Unknown);
            unknown.into_iter().for_each(|silence| silence.queue = Queue::Busy);
        }
        self.is_drained = effect == Effect::Drains || (self.is_drained && effect == Effect::MayWait);
        self.fed_ns = self.fed_ns.max(end_ns);
        self.latest.back_mut().filter(|_| ends_one)
    }

    /// Whether later calls can say no more of a gap.
    pub fn has_settled(&self, gap: &Explained) -> bool {
        self.fed_ns >= gap.start_ns + gap.ns && !self.is_open
    }

    /// Returns the silence that has most of a gap.
    pub fn around(&mut self, gap: &Explained) -> Option<&mut Silence<T>> {
        let (first, end_ns) = (self.latest.partition_point(|it| it.end_ns <= gap.start_ns), gap.start_ns + gap.ns);
        let near = self.latest.range_mut(first..).take_while(|silence| silence.start_ns < end_ns);
        near.max_by_key(|silence| silence.end_ns.min(end_ns) - silence.start_ns.max(gap.start_ns))
    }
}

/// The threads of one process that give its GPU work, and do not only read results back.
#[derive(Default)]
pub struct Suppliers {
    threads: FxHashSet<ThreadId>,
    latest: Option<ThreadId>,
    /// When the first work was queued that is no copy.
    began_ns: Option<u64>,
}

impl Suppliers {
    #[inline]
    pub fn queued(&mut self, thread: ThreadId, at_ns: u64, is_copy: bool) {
        self.began_ns = self.began_ns.or((!is_copy).then_some(at_ns));
        if self.latest.replace(thread) != Some(thread) {
            if self.threads.len() == MAX_SUPPLIERS {
                self.threads.clear();
            }
            self.threads.insert(thread);
        }
    }

    /// The GPU waits neither for a thread that saves a checkpoint, nor for a model that is still being loaded.
    pub fn could_starve(&self, gap: &Explained) -> bool {
        self.threads.contains(&gap.caller) && self.began_ns.is_some_and(|ns| ns <= gap.start_ns)
    }
}

impl Gaps {
    /// `thread` is the id that the totals are kept under.
    pub fn add(&mut self, gap: &Explained, thread: Option<u32>, queue: Queue) {
        let &Explained { process, doing, start_ns, ns, blocker, .. } = gap;
        let silent_ns = if queue == Queue::Busy { 0 } else { gap.silent_ns };
        let drained_ns = if queue == Queue::Empty { silent_ns } else { 0 };
        let blocked = |it: Blocker| (it.doing, Blocked { pid: it.pid, thread: it.thread, total_ns: ns });
        let blockers = blocker.map(blocked).into_iter().collect();
        let totals = GapTotals { count: 1, total_ns: ns, max_ns: ns, silent_ns, drained_ns, blockers };
        self.totals.entry(GapKey { process, thread, doing }).or_default().absorb(&totals);
        let span =
            SlowCall { thread: gap.thread, start_ns, duration_ns: ns, stack: doing.stack, gpus: Default::default() };
        self.longest.absorb(&[((process, doing.cause, doing.is_passive), LongGap { span, blocker })].into());
    }
}

#[cfg(test)]
mod tests {
    use super::{Effect::*, *};
    use crate::topics::gaps::saved::Cause;

    const MS: u64 = 1_000_000;

    fn any_gap() -> Explained {
        let doing = Doing { cause: Cause::Cpu, is_passive: false, stack: None };
        Explained {
            process: ProcessId(0),
            thread: 1,
            caller: ThreadId(1),
            doing,
            start_ns: 0,
            ns: 0,
            silent_ns: 0,
            blocker: None,
        }
    }

    #[test]
    fn loading_a_model_and_saving_one_starve_no_gpu() {
        let mut suppliers = Suppliers::default();
        for (id, ns, is_copy) in [(1, 10, true), (2, 20, false), (2, 40, false)] {
            suppliers.queued(ThreadId(id), ns, is_copy);
        }
        let starves = |id, start_ns| suppliers.could_starve(&Explained { caller: ThreadId(id), start_ns, ..any_gap() });
        assert_eq!([starves(1, 15), starves(1, 25), starves(2, 25), starves(3, 25)], [false, true, true, false]);
    }

    /// The queue during a silence from 20 to 50 ms. The calls come with their lengths in microseconds.
    fn queue(before: &[Effect], after: &[(Effect, u64)]) -> Option<Queue> {
        let mut silences = Silences::<()>::default();
        before.iter().for_each(|effect| _ = silences.call(19 * MS, 20 * MS, *effect));
        after.iter().for_each(|(effect, us)| _ = silences.call(50 * MS, 50 * MS + us * 1000, *effect));
        let (start_ns, ns) = (25 * MS, 20 * MS);
        let gap = Explained { start_ns, ns, ..any_gap() };
        silences.around(&gap).map(|silence| silence.queue)
    }

    #[test]
    fn only_a_wait_before_any_new_work_shows_that_the_gpu_was_busy() {
        assert_eq!(queue(&[Fills], &[(Drains, 5000)]), Some(Queue::Busy));
        assert_eq!(queue(&[Fills], &[(MayWait, 5), (Drains, 5000)]), Some(Queue::Busy));
        assert_eq!(queue(&[Fills], &[(Drains, 5)]), Some(Queue::Unknown));
        assert_eq!(queue(&[Fills], &[(Fills, 5), (Drains, 5000)]), Some(Queue::Unknown));
        assert_eq!(queue(&[Fills, Drains], &[(Drains, 5000)]), Some(Queue::Empty));
        assert_eq!(queue(&[Drains, Fills], &[(Fills, 5)]), Some(Queue::Unknown));
        assert_eq!(queue(&[Fills], &[]), None);
    }
}
