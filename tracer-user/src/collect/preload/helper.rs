//! Turns the records of one process's helper into events, and teaches it what it needs to do without traps.

use std::{sync::LazyLock, thread::JoinHandle};

use gputrace_ebpf::{
    control::LostCalls,
    plan::helper::{KEY, THREAD, UNLOADS},
    record,
    unwind::Rule,
};
use rustc_hash::FxHashMap;

use super::memory::{FUNCTIONS, Memory, ONCE, Record, WALKS_PER_TIMING};
use crate::{
    collect::{
        Sink,
        event::{Action, Call, Event, Outcome, Queue, ThreadId},
        now_ns,
        python::Interpreter,
    },
    probes::api::{self, Kind, Row, libc::PRELOADED},
    symbols::StackId,
    target::ProcessId,
};

/// The most keys that are acknowledged, and the most threads that are remembered. Past that, a stack takes a trap each time.
const MAX_KEYS: usize = 1 << 20;
const MAX_THREADS: usize = 1 << 16;
/// How long one record that is not finished may hold up the others.
const CLOGGED_NS: u64 = 1_000_000_000;

static ROWS: LazyLock<Vec<&Row>> = LazyLock::new(|| {
    FUNCTIONS.iter().filter_map(|name| api::row_for_symbol(format!("{PRELOADED}{name}").as_bytes())).collect()
});

pub struct Helper {
    pub memory: Memory,
    /// Removes the probes that the helper has taken over from.
    pub detaching: Option<JoinHandle<()>>,
    stacks: FxHashMap<u64, Option<StackId>>,
    /// The threads, by the ids that they know themselves by.
    threads: FxHashMap<u32, Thread>,
    /// The helper's count of unloads and the process's generation, and how many rules have been shared for those.
    shared: ((u64, u32), usize),
    clogged_ns: Option<u64>,
}

/// The unwind rules that have been learnt in one generation of a process.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub in_order: &'a [(u64, Rule)],
    pub by_address: &'a FxHashMap<u64, Rule>,
}

#[derive(Clone, Copy)]
struct Thread {
    id: ThreadId,
    /// The key and the stack of its latest trap.
    latest: (u64, Option<StackId>),
}

impl Helper {
    pub fn new(memory: Memory, detaching: Option<JoinHandle<()>>) -> Self {
        let (stacks, threads, shared, clogged_ns) = Default::default();
        Self { memory, detaching, stacks, threads, shared, clogged_ns }
    }

    /// Takes the record of a trap, with the stack that the BPF programs have recorded for it. A stack that
    /// `is_provisional` serves only this call, so that the next call with its key traps again.
    pub fn trapped(&mut self, trap: &record::Call, stack: Option<StackId>, is_provisional: bool) {
        let [key, thread] = [KEY, THREAD].map(|slot| trap.value(slot).unwrap_or(0));
        if self.threads.len() == MAX_THREADS {
            self.threads.clear();
            self.memory.have_threads_introduced();
        }
        let id = ThreadId(trap.header.thread);
        let thread = self.threads.entry(thread as u32).or_insert(Thread { id, latest: (0, None) });
        *thread = Thread { id, latest: if key == 0 { thread.latest } else { (key, stack) } };
        if key != 0 && key & ONCE == 0 && !is_provisional && self.stacks.len() < MAX_KEYS {
            self.stacks.insert(key, stack);
            self.memory.acknowledge(key, trap.start_ns as usize);
        }
    }

    /// Shares the rules that have been learnt in a generation of the process, at the count of unloads that `trap` has.
    pub fn teach(&mut self, trap: &record::Call, generation: u32, known: Rules, python: Option<&Interpreter>) {
        let rules = known.in_order;
        let unloads = trap.value(UNLOADS).unwrap_or(0);
        // A thread may have been preempted between its count and its trap.
        if unloads < self.shared.0.0 {
            return;
        }
        let (space, count) = std::mem::replace(&mut self.shared, ((unloads, generation), rules.len()));
        let new = rules.get(if space == (unloads, generation) { count } else { 0 }..).unwrap_or_default();
        // Loading PyTorch alone fills most of the table, and pushes out rules that every later stack needs.
        let missed = self.memory.take_missed_pc().and_then(|pc| Some((pc, *known.by_address.get(&pc)?)));
        for (pc, rule) in new.iter().copied().chain(missed) {
            self.memory.share_rule(unloads, pc, rule, python.is_some_and(|it| it.evaluates_at(pc)));
        }
        if let Some(fields) = python.filter(|_| !new.is_empty()).and_then(python_fields) {
            self.memory.share_python(unloads, fields);
        }
    }

    /// Passes on the calls that ended before `until_ns`. `lost_stack` gives the stack for a key that is not known.
    pub fn drain<S: Sink>(
        &mut self,
        process: ProcessId,
        until_ns: u64,
        mut lost_stack: impl FnMut(&mut S) -> StackId,
        sink: &mut S,
    ) {
        let Self { memory, stacks: known, threads, .. } = self;
        let (rows, mut last): (&[_], Option<(u32, Thread)>) = (&ROWS, None);
        memory.drain(
            until_ns,
            |Record { thread, function, error, walk_ns, start_ns, end_ns, key, block, old, bytes }| {
                let Some(row) = rows.get(usize::from(function)).copied() else { return };
                // A thread that has met no probe has the same id everywhere, unless it is in a container.
                let find =
                    || threads.get(&thread).copied().unwrap_or(Thread { id: ThreadId(thread), latest: (0, None) });
                let own = last.insert(last.filter(|it| it.0 == thread).unwrap_or_else(|| (thread, find()))).1;
                let stack = match key {
                    0 => None,
                    _ if key == own.latest.0 => own.latest.1,
                    _ => known.get(&key).copied().unwrap_or_else(|| Some(lost_stack(sink))),
                };
                if walk_ns != 0 {
                    sink(Event::Walked(process, own.id, u64::from(walk_ns) * WALKS_PER_TIMING));
                }
                let (outcome, action) = match row.kind {
                    Kind::HeapFree => {
                        (Outcome::Unobserved, Action::Heap { freed: old, by: 1, allocated: None, bytes: None })
                    }
                    _ => (
                        Outcome::Returned { end_ns, status: error.into() },
                        Action::Heap { freed: old, by: 0, allocated: Some(block), bytes: Some(bytes) },
                    ),
                };
                let (thread, nested, stepped, queue) = (own.id, false, false, Queue::None);
                sink(Event::Call(Call {
                    process,
                    thread,
                    row,
                    start_ns,
                    outcome,
                    nested,
                    stepped,
                    stack,
                    action,
                    queue,
                }));
            },
        );
    }

    /// Reports the calls that the helper has dropped, and the records that were never finished.
    pub fn report_losses(&mut self, process: ProcessId, sink: &mut impl Sink) {
        self.clogged_ns = self.memory.is_clogged().then(|| self.clogged_ns.unwrap_or_else(now_ns));
        if self.clogged_ns.take_if(|ns| *ns + CLOGGED_NS < now_ns()).is_some() {
            self.memory.abandon_oldest();
        }
        if let count @ 1.. = self.memory.take_abandoned() {
            sink(Event::LostUnknown { count, until_ns: now_ns() });
        }
        let (counts, last_ns) = self.memory.take_lost();
        for (row, count) in ROWS.iter().copied().zip(counts).filter(|(_, count)| *count != 0) {
            let calls = LostCalls { count, last_ns: last_ns.min(now_ns()), ..LostCalls::default() };
            sink(Event::Lost { process, row, nested: false, calls });
        }
    }
}

/// Returns the fields of the helper's `struct python`, if the interpreter has the functions that it needs.
fn python_fields(Interpreter { module, build }: &Interpreter) -> Option<[u64; 10]> {
    let ([state, is_finalizing, main, destructor], layout) =
        (build.for_helper?.map(|it| it.wrapping_add(module.bias)), build.layout);
    Some([
        state,
        is_finalizing,
        main,
        build.runtime.wrapping_add(module.bias).wrapping_add(layout.runtime_interpreters.into()),
        destructor,
        layout.thread_frame.into(),
        if layout.has_cframe() { layout.cframe_frame.into() } else { u64::MAX },
        layout.frame_previous.into(),
        layout.frame_code.into(),
        layout.frame_position.into(),
    ])
}

#[cfg(test)]
mod tests {
    use super::{
        super::memory::tests::{finds_rule, is_acknowledged, memory},
        *,
    };

    #[test]
    fn a_rule_that_was_pushed_out_comes_back_once_it_is_missed() {
        let (mut helper, trap) = (Helper::new(memory(), None), bytemuck::Zeroable::zeroed());
        let in_order: Vec<_> = (1..300_000).map(|pc| (pc, Rule::stop(gputrace_ebpf::unwind::End::Complete))).collect();
        let rules = Rules { in_order: &in_order, by_address: &in_order.iter().copied().collect() };
        helper.teach(&trap, 0, rules, None);
        assert!(!finds_rule(&helper.memory, 1));
        helper.teach(&trap, 0, rules, None);
        assert!(finds_rule(&helper.memory, 1));
    }

    #[test]
    fn a_key_is_acknowledged_only_with_a_stack_that_will_not_get_better() {
        let mut helper = Helper::new(memory(), None);
        let mut trap = record::Call { present: 1 << KEY, ..bytemuck::Zeroable::zeroed() };
        trap.slots[usize::from(KEY)] = 77;
        helper.trapped(&trap, Some(StackId(1)), true);
        assert!(!is_acknowledged(&helper.memory, 77) && helper.stacks.is_empty());
        assert_eq!(helper.threads[&0].latest, (77, Some(StackId(1))));
        helper.trapped(&trap, Some(StackId(2)), false);
        assert!(is_acknowledged(&helper.memory, 77));
        assert_eq!(helper.stacks[&77], Some(StackId(2)));
    }
}
