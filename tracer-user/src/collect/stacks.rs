//! Finishes the stacks that the BPF programs could not unwind, installs the unwind rules that they lacked, and gives
//! every distinct stack an id.

use std::hash::{BuildHasher, RandomState};

use gputrace_ebpf::{
    record::{self, CHUNK_BYTES, Call, MAX_COPY_BYTES, StackChunk, StackHead},
    unwind::{End, MAX_FRAMES, Registers, Rule, StackMemory},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Notes, Sink,
    context::Context,
    event::Event,
    python::{Groups, Packages, Step, marker, weave},
    tracee::Tracee,
};
use crate::{
    symbols::{
        self, Cut, FileId, Frame, Location, LocationId, PYTHON_MODULE, Question, Stack, StackId,
        jit::{Descriptors, Generated},
    },
    target::{Process, ProcessId},
    text,
};

/// The most distinct stacks that are kept. At 30 frames each, these take about 200 MB.
const MAX_STACKS: usize = 500_000;
/// How many of those may be samples of threads: with all their frames, and in all.
const MAX_WHOLE_SAMPLES: usize = 100_000;
const MAX_SAMPLES: usize = 150_000;
/// The heap has far more stacks than the GPU does, so it may not take the last of them.
const MAX_WITH_HEAP: usize = 400_000;
/// How many stacks of the heap inside Python's imports are kept whole. Those of PyTorch and transformers would fill the table.
const MAX_IMPORT_STACKS: usize = 10_000;
/// The most distinct lines of Python that are kept. A program that generates code has no end of them.
const MAX_PYTHON_LINES: usize = 500_000;
/// The most distinct addresses in generated code that get names.
const MAX_GENERATED: usize = 500_000;

/// The most ids of the BPF programs that are remembered. Their own table fills long before, and they then send a new
/// stack with each call.
const MAX_SENT: usize = 1 << 20;

#[derive(Default)]
pub struct Stacks {
    /// The stacks that have been sent, by the id that the BPF programs gave them.
    sent: FxHashMap<u64, StackId>,
    /// The stacks that serve one call only: those unwound from a copy, and all once `sent` is full.
    once: FxHashMap<u64, StackId>,
    /// Every stack, by a keyed hash of its frames, so that only the recording holds the frames themselves.
    ids: FxHashMap<u64, StackId>,
    hasher: RandomState,
    /// The stacks that were cut or lost because the ring buffer was short of room.
    provisional: FxHashSet<StackId>,
    /// How many of the stacks are samples of threads.
    samples: usize,
    /// The whole stacks of the heap inside imports.
    imports: FxHashSet<StackId>,
    locations: FxHashMap<(Option<FileId>, u64), LocationId>,
    python_lines: FxHashMap<Frame, LocationId>,
    /// Locations in generated code. The key has a checksum of the function's symbol, since other code can come to lie
    /// at the address.
    generated: FxHashMap<(ProcessId, u64, u32), LocationId>,
    /// The locations of dumps, which come with their names.
    imported: FxHashMap<Location, LocationId>,
    descriptors: Descriptors,
    packages: Packages,
    /// The copies of stack memory that are still arriving, by thread.
    copies: FxHashMap<u32, StackCopy>,
}

#[derive(Default)]
struct StackCopy {
    /// In order of address. There is a hole where a page was missing.
    chunks: Vec<StackChunk>,
    /// The pairs of [`StackChunk::RETURNS`].
    returns: Vec<[u64; 2]>,
}

impl StackCopy {
    fn add(&mut self, chunk: StackChunk) {
        if chunk.header.flags & StackChunk::FIRST != 0 {
            self.chunks.clear();
            self.returns.clear();
        }
        if chunk.header.flags & StackChunk::RETURNS != 0 {
            self.returns = chunk.words.as_chunks().0.iter().copied().take(chunk.address as usize).collect();
        } else if self.chunks.len() < MAX_COPY_BYTES / CHUNK_BYTES
            && self.chunks.last().is_none_or(|last| last.address < chunk.address)
        {
            self.chunks.push(chunk);
        }
    }
}

impl StackMemory for StackCopy {
    fn word(&mut self, address: u64) -> Option<u64> {
        let chunk = self.chunks[..self.chunks.partition_point(|chunk| chunk.address <= address)].last()?;
        chunk.words.get((address - chunk.address) as usize / 8).copied().filter(|_| address.is_multiple_of(8))
    }

    fn real_return(&mut self, address: u64, sp: u64) -> u64 {
        self.returns.iter().find(|[entry_sp, _]| *entry_sp == sp).map_or(address, |[_, caller]| *caller)
    }
}

impl Stacks {
    pub fn chunk(&mut self, bytes: &[u8]) {
        let chunk: StackChunk = record::read(bytes);
        self.copies.entry(chunk.header.thread).or_default().add(chunk);
    }

    pub fn stack(&mut self, bytes: &[u8], context: &mut Context<impl Sink>) {
        let head: StackHead = record::read(bytes);
        let words = bytes.get(size_of::<StackHead>()..).unwrap_or_default().as_chunks().0;
        let mut frames: Vec<u64> = words.iter().map(|word| u64::from_ne_bytes(*word)).collect();
        context.tracee.reach_generation(head.generation);
        let mut end = End::from_code(head.end);
        if head.header.flags & StackHead::COPIED != 0 {
            let mut copy = self.copies.remove(&head.header.thread).unwrap_or_default();
            end = match finish(&mut self.descriptors, &head, &mut copy, &mut frames, context) {
                End::Unreadable if end == End::CopyBudget => end,
                finished => finished,
            };
        }
        let id = if head.header.flags & StackHead::HEAP == 0 {
            let steps = context.tracee.python.interleave(&head, &frames, end);
            self.of_steps(steps, end, context)
        } else {
            self.of_heap(&head, &frames, end, context)
        };
        if self.sent.len() < MAX_SENT && head.header.flags & StackHead::COPIED == 0 {
            self.sent.insert(head.id, id);
        } else {
            // What is left here belongs to calls that were lost.
            if self.once.len() >= MAX_SENT {
                self.once.clear();
            }
            self.once.insert(head.id, id);
        }
    }

    fn of_heap(&mut self, head: &StackHead, native: &[u64], end: End, context: &mut Context<impl Sink>) -> StackId {
        let python = &mut context.tracee.python;
        let is_importing = python.is_importing(head);
        if is_importing && self.abridges_imports() {
            let steps = python.abridge_import(head);
            return self.of_steps(steps, End::Complete, context);
        }
        let steps = python.interleave(head, native, end);
        let stack = Stack { locations: self.locate(steps, context), cut: cut_for(end) };
        let id = self.number_within(MAX_WITH_HEAP, stack, context.sink);
        self.imports.extend(is_importing.then_some(id));
        if is_importing && self.abridges_imports() {
            context.sink.note(format!(
                "Python's imports allocate from the heap with more than {} distinct stacks. Past that, what an import \
                 allocates is charged to the outermost `import` line.",
                text::count(MAX_IMPORT_STACKS as u64)
            ));
        }
        id
    }

    /// Whether the heap's stacks inside an import now begin at that import.
    pub fn abridges_imports(&self) -> bool {
        self.imports.len() >= MAX_IMPORT_STACKS
    }

    /// Returns the stack of a call, or `None` if the call records none.
    #[inline]
    pub fn of_call(&mut self, call: &Call, sink: &mut impl Sink) -> Option<StackId> {
        if call.stack == 0 && !call.has(Call::STACK_LOST) {
            return None;
        }
        Some(self.take_recorded(call.stack).unwrap_or_else(|| self.lost(sink)))
    }

    /// Returns the stack that stands for one whose record never came.
    pub fn lost(&mut self, sink: &mut impl Sink) -> StackId {
        self.number(Stack { locations: Vec::new(), cut: Some(Cut::Lost) }, sink)
    }

    /// Whether this stack must not stand for later calls with the same key of the heap helper. They may get more of their
    /// stack, or the key may be that of a whole import.
    pub fn is_provisional(&self, id: StackId) -> bool {
        self.provisional.contains(&id) || (self.abridges_imports() && self.imports.contains(&id))
    }

    /// Returns the stack that a record refers to, if the stack's own record has come. One that serves a single record is forgotten.
    #[inline]
    pub fn take_recorded(&mut self, id: u64) -> Option<StackId> {
        self.sent.get(&id).copied().or_else(|| self.once.remove(&id))
    }

    /// Returns the stack of a call that is still open, if the stack's record has come.
    pub fn recorded(&self, id: u64) -> Option<StackId> {
        self.sent.get(&id).or_else(|| self.once.get(&id)).copied()
    }

    /// Gives an id to a stack that was unwound in user space.
    pub fn of_frames(
        &mut self,
        frames: &[Registers],
        end: End,
        python: Option<Groups>,
        context: &mut Context<impl Sink>,
    ) -> StackId {
        let native: Vec<_> = frames.iter().map(|frame| frame.pc).collect();
        self.of_steps(weave(context.tracee.python.interpreter(), &native, end, python), end, context)
    }

    /// Gives an id to a sample of a thread. Samples of a running thread hardly repeat, so they have a limit of their own,
    /// and leave room for the stacks of allocations. Near it they keep only their Python frames.
    pub fn of_sample(&mut self, mut steps: Vec<Step<Frame>>, end: End, context: &mut Context<impl Sink>) -> StackId {
        let mut cut = cut_for(end);
        if self.samples >= MAX_WHOLE_SAMPLES {
            steps.retain(|step| matches!(step, Step::Python(_)) && self.samples < MAX_SAMPLES);
            cut = Some(Cut::TooManyStacks);
        }
        let (before, locations) = (self.ids.len(), self.locate(steps, context));
        let id = self.number(Stack { locations, cut }, context.sink);
        self.samples += self.ids.len() - before;
        id
    }

    /// Gives an id to a stack that a dump has read and named.
    pub fn import(&mut self, locations: Vec<Location>, cut: Option<Cut>, sink: &mut impl Sink) -> StackId {
        let locate = |location| {
            let next = self.next_location();
            *self.imported.entry(location).or_insert_with_key(|location| {
                sink(Event::Location(next, location.clone()));
                next
            })
        };
        let locations = locations.into_iter().map(locate).collect();
        self.number(Stack { locations, cut }, sink)
    }

    fn of_steps(&mut self, steps: Vec<Step<Frame>>, end: End, context: &mut Context<impl Sink>) -> StackId {
        let locations = self.locate(steps, context);
        self.number(Stack { locations, cut: cut_for(end) }, context.sink)
    }

    fn locate(&mut self, steps: Vec<Step<Frame>>, context: &mut Context<impl Sink>) -> Vec<LocationId> {
        let locate = |step| match step {
            Step::Native(pc) => self.location(pc, context),
            Step::Python(frame) => self.python_line(&context.tracee.process, frame, context.sink),
        };
        steps.into_iter().map(locate).collect()
    }

    fn number(&mut self, stack: Stack, sink: &mut impl Sink) -> StackId {
        self.number_within(MAX_STACKS, stack, sink)
    }

    fn number_within(&mut self, limit: usize, mut stack: Stack, sink: &mut impl Sink) -> StackId {
        if self.ids.len() >= limit && !self.ids.contains_key(&self.hasher.hash_one(&stack)) {
            stack = Stack { locations: Vec::new(), cut: Some(Cut::TooManyStacks) };
        }
        let next = StackId(self.ids.len() as u32);
        *self.ids.entry(self.hasher.hash_one(&stack)).or_insert_with(|| {
            self.provisional.extend(matches!(stack.cut, Some(Cut::CopyBudget | Cut::Lost)).then_some(next));
            // The clone drops the spare capacity of the buffer that the stack was built in.
            sink(Event::Stack(next, stack.clone()));
            next
        })
    }

    fn next_location(&self) -> LocationId {
        LocationId((self.locations.len() + self.python_lines.len() + self.generated.len() + self.imported.len()) as u32)
    }

    fn python_line(&mut self, process: &Process, mut frame: Frame, sink: &mut impl Sink) -> LocationId {
        if self.python_lines.len() >= MAX_PYTHON_LINES && !self.python_lines.contains_key(&frame) {
            frame = marker("[Python frame: the run has more distinct lines than gputrace keeps]");
        }
        let next = self.next_location();
        *self.python_lines.entry(frame).or_insert_with_key(|frame| {
            let package = frame.file.as_deref().and_then(|file| self.packages.of(process, file));
            let location =
                Location { module: Some(PYTHON_MODULE.into()), offset: 0, frames: vec![frame.clone()], package };
            sink(Event::Location(next, location));
            next
        })
    }

    fn location(&mut self, pc: u64, context: &mut Context<impl Sink>) -> LocationId {
        if let Some(id) = context.tracee.addresses.locations.get(&pc) {
            return *id;
        }
        let module = context.module_at(pc);
        if module.is_none()
            && let Some(id) = self.generated_location(pc, context)
        {
            context.tracee.addresses.locations.insert(pc, id);
            return id;
        }
        let offset = pc.wrapping_sub(module.as_ref().map_or(0, |module| module.bias));
        let next = self.next_location();
        let id = *self.locations.entry((module.as_ref().map(|module| module.elf.id), offset)).or_insert_with(|| {
            let path = module.as_ref().map(|module| module.elf.path.clone());
            (context.sink)(Event::Location(next, Location { module: path, offset, ..Location::default() }));
            if let Some(module) = &module {
                context.symbolizer.ask(&context.tracee.process, module, Question::Location(next, offset));
            }
            next
        });
        context.tracee.addresses.locations.insert(pc, id);
        id
    }

    fn generated_location(&mut self, pc: u64, context: &mut Context<impl Sink>) -> Option<LocationId> {
        let code = (self.generated.len() < MAX_GENERATED)
            .then(|| generated_at(context.tracee, &mut self.descriptors, pc))??;
        let (key, next) = ((context.tracee.id, pc, code.symbol(pc).map_or(0, crc32fast::hash)), self.next_location());
        Some(*self.generated.entry(key).or_insert_with(|| {
            (context.sink)(Event::Location(next, Generated::unnamed(pc)));
            context.symbolizer.ask_for_generated(&context.tracee.process, next, code, pc);
            next
        }))
    }
}

/// Looks up an address that is in none of the process's files, among the code that a JIT compiler has registered.
fn generated_at(tracee: &mut Tracee, descriptors: &mut Descriptors, pc: u64) -> Option<Generated> {
    let own_pid = tracee.description.namespace_pid.unwrap_or(tracee.process.pid());
    tracee.addresses.jit.find(pc, (&tracee.process, own_pid), &tracee.space, descriptors)
}

/// Unwinds the rest of a stack from its copy, starting at the last of `frames`, for which the BPF program had no rule.
fn finish(
    descriptors: &mut Descriptors,
    head: &StackHead,
    copy: &mut StackCopy,
    frames: &mut Vec<u64>,
    context: &mut Context<impl Sink>,
) -> End {
    let mut frame = head.resume;
    loop {
        let known = context.tracee.addresses.rules.get(&frame.pc).copied();
        let rule = known.unwrap_or_else(|| match context.module_at(frame.pc) {
            Some(module) => symbols::rule_at(&module.elf, frame.pc.wrapping_sub(module.bias)),
            None => symbols::signal_rule(frame.pc, |at| context.tracee.process.memory()?.word(at))
                .or_else(|| Some(generated_at(context.tracee, descriptors, frame.pc)?.rule(frame.pc)))
                .unwrap_or(Rule::stop(End::UnknownCode)),
        });
        // A rule that was installed and still missed may have been pushed out of the table.
        if known.is_none() || frame == head.resume {
            context.tracee.addresses.rules.insert(frame.pc, rule);
            context.tracee.addresses.learnt.extend(known.is_none().then_some((frame.pc, rule)));
            context.tracer.maps.install_rule(context.tracee.id, head.generation, frame.pc, rule);
        }
        match rule.step(frame, copy) {
            Ok(_) if frames.len() == MAX_FRAMES => return End::DepthLimit,
            Ok(caller) => frame = caller,
            Err(end) => return end,
        }
        frames.push(frame.pc);
    }
}

pub fn cut_for(end: End) -> Option<Cut> {
    match end {
        End::Complete => None,
        End::DepthLimit => Some(Cut::DepthLimit),
        End::UnknownCode => Some(Cut::UnknownCode),
        End::NoUnwindInfo => Some(Cut::NoUnwindInfo),
        End::UnsupportedRule => Some(Cut::UnsupportedRule),
        End::Unreadable => Some(Cut::Unreadable),
        End::Miss | End::CopyBudget => Some(Cut::CopyBudget),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_shortage_of_room_makes_a_stack_provisional() {
        let (mut stacks, sink) = (Stacks::default(), &mut |_: Event| ());
        for (end, expected) in [(End::CopyBudget, true), (End::Complete, false), (End::NoUnwindInfo, false)] {
            let id = stacks.import(Vec::new(), cut_for(end), sink);
            assert_eq!(stacks.is_provisional(id), expected, "{end:?}");
        }
        let lost = stacks.lost(sink);
        assert!(stacks.is_provisional(lost));
    }
}
