//! Finds the in-flight calls: those that have been entered and have not returned, as when a thread hangs in a
//! synchronization.
//!
//! The BPF programs keep each thread's open call in a map. A call from before the attach is found by unwinding the
//! thread from outside.

use std::time::{Duration, Instant};

use gputrace_ebpf::{
    regions::Watch,
    unwind::{End, RETURN_ADDRESS_BYTES, Registers, is_trampoline, strip},
};
use rustc_hash::FxHashMap;

use super::{
    Sink,
    context::Context,
    event::{Event, Flight, ThreadId},
    now_ns,
    python::Groups,
    regions::MAIN_THREAD,
    stacks::Stacks,
};
use crate::{
    arch::{Arch, Native},
    probes::api::{self, Row},
    symbols::{
        StackId,
        outside::{UNKNOWN_PC, Unwinder},
        rule_at,
    },
    target::{Memory, ProcessId, Sampler, ThreadRegisters},
};

/// A call is reported once it is this old.
const MIN_AGE_NS: u64 = 10_000_000;
/// The most threads of a process that are searched for calls from before the attach.
const MAX_THREADS: usize = 1024;
/// How long the first poll waits for samples of the running threads. A later poll picks up those that come late.
const SAMPLE_TIMEOUT: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct InFlightCalls(FxHashMap<ProcessId, Threads>);

#[derive(Default)]
struct Threads {
    /// The threads that the BPF programs know, each with the start and the stack of the call in which it was last seen.
    known: FxHashMap<u32, (u64, Option<StackId>)>,
    early: Vec<EarlyCall>,
    /// Threads that were running at the attach, and have not been sampled yet.
    samplers: Vec<(u32, Sampler)>,
    has_searched: bool,
    /// With `--sampled`, when the latest search was asked for. The calls that it finds began before that.
    search_ns: Option<u64>,
    has_reported: bool,
}

/// A call from before the attach, whose return has no probe.
struct EarlyCall {
    flight: Flight,
    /// The frame of its caller.
    caller: Registers,
    /// Where its return address is, unless that is still in the link register.
    return_at: Option<u64>,
    /// A sample that will show whether its running thread is still inside it.
    sampler: Option<Sampler>,
}

impl InFlightCalls {
    pub fn thread_seen(&mut self, process: ProcessId, thread: u32) {
        self.0.entry(process).or_default().known.insert(thread, (0, None));
    }

    pub fn callers(&self, process: ProcessId) -> Vec<u32> {
        self.0.get(&process).into_iter().flat_map(|threads| threads.known.keys().copied()).collect()
    }

    pub fn search_again(&mut self, process: ProcessId, now_ns: u64) {
        if let Some(threads) = self.0.get_mut(&process).filter(|it| it.early.is_empty() && it.samplers.is_empty()) {
            (threads.has_searched, threads.search_ns) = (false, Some(now_ns));
        }
    }

    /// Reports the in-flight calls of one process.
    pub fn poll(&mut self, stacks: &mut Stacks, context: Context<impl Sink>) {
        let tracee = &context.tracee;
        if tracee.is_retired && !self.0.contains_key(&tracee.id) {
            return;
        }
        let Some(memory) = tracee.process.memory().filter(|_| !tracee.process.has_exited()) else {
            if self.0.remove(&tracee.id).is_some_and(|threads| threads.has_reported || !threads.known.is_empty()) {
                (context.sink)(Event::InFlight(tracee.id, None));
            }
            return;
        };
        let threads = self.0.entry(tracee.id).or_default();
        let mut inspector = Inspector { context, stacks, memory, search_ns: threads.search_ns };
        let is_first = !std::mem::replace(&mut threads.has_searched, true);
        if is_first {
            threads.search(&mut inspector);
        }
        threads.take_samples(&mut inspector, if is_first { SAMPLE_TIMEOUT } else { Duration::ZERO });
        let mut calls = Vec::new();
        threads.known.retain(|thread, last| {
            let Some(watch) = inspector.context.tracer.maps.threads.watch(*thread) else { return false };
            // A call that began at or above an early one's frame came after it.
            let is_later = threads.search_ns.is_none_or(|search_ns| watch.start_ns > search_ns);
            threads.early.retain(|early| {
                early.flight.thread.0 != watch.visible_id
                    || watch.sp + RETURN_ADDRESS_BYTES < early.caller.sp
                    || !is_later
            });
            if threads.early.iter().all(|early| early.flight.thread.0 != watch.visible_id) {
                calls.extend(inspector.flight(*thread, &watch, last));
            }
            true
        });
        threads.early.retain_mut(|early| inspector.is_still_open(early));
        calls.extend(threads.early.iter().map(|early| early.flight.clone()));
        threads.has_reported |= !calls.is_empty();
        let Context { tracee, sink, .. } = inspector.context;
        if threads.has_reported && !tracee.process.has_exited() {
            tracee.introduce(sink);
            sink(Event::InFlight(tracee.id, Some(calls)));
        }
    }
}

impl Threads {
    /// Looks for threads inside a call that began before the probes. Without return probes, such a call cannot be told
    /// from a later one.
    fn search(&mut self, inspector: &mut Inspector<impl Sink>) {
        let description = &inspector.context.tracee.description;
        if (description.from_start && self.search_ns.is_none())
            || description.entry_only
            || description.libraries.is_empty()
        {
            return;
        }
        for thread in inspector.context.tracee.process.thread_ids().into_iter().take(MAX_THREADS) {
            match inspector.context.tracee.process.registers_if_asleep(thread) {
                Some(registers) => self.early.extend(inspector.early(thread, &registers)),
                None => self.samplers.extend(Sampler::start(thread).map(|sampler| (thread, sampler))),
            }
        }
    }

    fn take_samples(&mut self, inspector: &mut Inspector<impl Sink>, timeout: Duration) {
        let deadline = Instant::now() + timeout;
        self.samplers.retain(|(thread, sampler)| {
            let sample = sampler.sample(deadline.saturating_duration_since(Instant::now()));
            let Some(registers) = sample.or_else(|| inspector.context.tracee.process.registers_if_asleep(*thread))
            else {
                return true;
            };
            self.early.extend(inspector.early(*thread, &registers));
            false
        });
    }
}

/// Looks at a process's threads from outside, while they run.
struct Inspector<'a, S> {
    context: Context<'a, S>,
    stacks: &'a mut Stacks,
    memory: Memory,
    search_ns: Option<u64>,
}

impl<S: Sink> Inspector<'_, S> {
    fn flight(&mut self, thread: u32, watch: &Watch, last: &mut (u64, Option<StackId>)) -> Option<Flight> {
        let seen_ns = now_ns();
        if watch.start_ns == 0 || seen_ns.saturating_sub(watch.start_ns) < MIN_AGE_NS {
            return None;
        }
        // After a `longjmp` the call stays in the map, but the kernel's return trampoline is soon gone from its frame.
        self.may_return_to_trampoline(watch).then_some(())?;
        // So does a call that returned after its window, and the trampoline may stay too. The kernel then has no record of it.
        if self.context.tracer.is_sampled && api::row(watch.row)?.is_frequent() {
            self.context.tracer.programs.caller_of(watch)?;
        }
        let running = self.context.tracee.process.is_running(watch.visible_id);
        let recorded = (last.0 == watch.start_ns).then_some(last.1).flatten().or(self.stacks.recorded(watch.stack));
        let caller = recorded.is_none().then(|| self.context.tracer.programs.caller_of(watch)).flatten();
        let walked =
            caller.map(|pc| self.walk(Registers::new(pc - 1, watch.sp + RETURN_ADDRESS_BYTES, watch.bp), &[], false));
        let python = walked.as_ref().and_then(|_| self.python_frames(watch.visible_id));
        // What was read is of this call only if it is still open.
        self.context.tracer.maps.threads.watch(thread).filter(|again| again == watch)?;
        let walked = walked.map(|(frames, end)| self.stacks.of_frames(&frames, end, python, &mut self.context));
        *last = (watch.start_ns, recorded.or(walked));
        let (thread, row) = (ThreadId(thread), api::row(watch.row)?);
        let visible_id = watch.visible_id;
        Some(Flight {
            thread,
            visible_id,
            row,
            start_ns: watch.start_ns,
            seen_ns,
            before_attach: None,
            running,
            stack: last.1,
        })
    }

    /// With a link register the trampoline has no fixed place. A sleeping thread has then left its call if its stack
    /// unwinds to the end, which the trampoline would prevent.
    fn may_return_to_trampoline(&mut self, watch: &Watch) -> bool {
        if !Native::HAS_LINK_REGISTER {
            return self.memory.word(watch.sp).is_some_and(is_trampoline);
        }
        self.context.tracee.process.registers_if_asleep(watch.visible_id).is_none_or(|registers| {
            let (frames, end) = self.walk(registers.top(), &[], true);
            registers.sp <= watch.sp && (end != End::Complete || frames.iter().any(|frame| frame.pc == UNKNOWN_PC))
        })
    }

    /// Whether a call's return address is still where it was.
    fn is_intact(&self, caller: Registers, return_at: Option<u64>) -> bool {
        return_at.is_none_or(|at| self.memory.word(at).map(strip) == Some(caller.pc + 1))
    }

    fn early(&mut self, thread: u32, registers: &ThreadRegisters) -> Option<EarlyCall> {
        let (row, own, frames, end) = self.call_around(registers)?;
        let module = self.context.tracee.space.find(own.pc)?;
        let slot = rule_at(&module.elf, own.pc.wrapping_sub(module.bias)).return_slot();
        let return_at = (slot != 0).then(|| frames[0].sp - slot);
        let process = self.context.tracee.process.clone();
        let name = if thread == process.pid().0 { Some(MAIN_THREAD.into()) } else { process.thread_name(thread) };
        // The Python frames are this call's only if the thread has not returned from it meanwhile.
        let python = self.python_frames(thread).filter(|_| self.is_intact(frames[0], return_at));
        let flight = Flight {
            thread: ThreadId(thread),
            visible_id: thread,
            row,
            start_ns: self.search_ns.unwrap_or(self.context.tracee.live_ns),
            seen_ns: now_ns(),
            before_attach: Some(name?),
            running: None,
            stack: Some(self.stacks.of_frames(&frames, end, python, &mut self.context)),
        };
        Some(EarlyCall { flight, caller: frames[0], return_at, sampler: None })
    }

    fn is_still_open(&mut self, early: &mut EarlyCall) -> bool {
        let (thread, process) = (early.flight.thread.0, self.context.tracee.process.clone());
        (early.flight.seen_ns, early.flight.running) = (now_ns(), process.is_running(thread));
        if early.flight.running.is_none() || !self.is_intact(early.caller, early.return_at) {
            return false;
        }
        let registers = process.registers_if_asleep(thread).or_else(|| early.sampler.as_ref()?.sample(Duration::ZERO));
        if registers.is_some() || early.sampler.is_none() {
            early.sampler = Sampler::start(thread).filter(|_| early.flight.running == Some(true));
        }
        // A return address can stay on the stack after its call has returned. The stack pointer is then above it, which
        // a sample shows.
        registers.is_none_or(|registers| match early.return_at {
            Some(_) => registers.sp < early.caller.sp,
            None => self.row_at(registers.pc).is_some_and(|row| row.id == early.flight.row.id),
        })
    }

    /// Finds the outermost CUDA function on a thread's stack. Returns it with its own frame, and those of its callers.
    fn call_around(&mut self, registers: &ThreadRegisters) -> Option<(&'static Row, Registers, Vec<Registers>, End)> {
        let top = registers.top();
        let (mut frames, end) = self.walk(top, &registers.stack, registers.bp.is_none());
        let (at, row) = frames.iter().enumerate().rev().find_map(|(at, frame)| Some((at, self.row_at(frame.pc)?)))?;
        let callers = frames.split_off(at + 1);
        // If the call returns to the kernel's trampoline, it was entered after the attach.
        callers.first().filter(|caller| !is_trampoline(caller.pc + 1))?;
        Some((row, frames[at], callers, end))
    }

    fn python_frames(&mut self, thread: u32) -> Option<Groups> {
        let tracee = &self.context.tracee;
        tracee.python.interpreter()?;
        tracee.python.read_from_outside(&mut self.memory, &tracee.space, tracee.process.thread_status(thread)?.own_id)
    }

    /// Unwinds from `top`. `may_guess` says that the frame pointer and the link register are unknown, so the stack is
    /// searched for the latter, and for the base of a frame of CUDA's that needs it.
    fn walk(&mut self, top: Registers, sampled: &[u8], may_guess: bool) -> (Vec<Registers>, End) {
        let (space, tracer) = (&self.context.tracee.space, &mut *self.context.tracer);
        let mut unwinder = Unwinder { space, live: |address| self.memory.word(address), top, sampled };
        let (mut frames, mut end) = unwinder.walk();
        if may_guess {
            end = unwinder.search_for_link(&mut frames, end).unwrap_or(end);
        }
        let pc = frames[frames.len() - 1].pc;
        let is_cuda_code = space.find(pc).filter(|_| may_guess && end == End::Unreadable).is_some_and(|module| {
            tracer.survey(&module.elf).cuda_code.as_ref().is_some_and(|code| module.in_memory(code).contains(&pc))
        });
        let is_found = is_cuda_code && unwinder.search_for_base(&mut frames, end);
        (frames, if is_found { End::Complete } else { end })
    }

    fn row_at(&mut self, pc: u64) -> Option<&'static Row> {
        let module = self.context.tracee.space.find(pc)?;
        let (plan, address) = (self.context.tracer.survey(&module.elf), pc.wrapping_sub(module.bias));
        plan.sites.iter().find(|site| address.wrapping_sub(site.address) < site.size).map(|site| site.row)
    }
}
