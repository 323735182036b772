//! Reads CPython's threads and their frames from a process's memory.

use bytemuck::Zeroable;
use gputrace_ebpf::{
    python::{self, FRAME_WORDS, Layout, MAX_FRAMES, ObjectHead, Part, field},
    unwind::End,
};
use rustc_hash::FxHashMap;

use super::Code;
use crate::{
    arch::{Arch, Native},
    symbols::{AddressSpace, Frame},
    target::Peek,
};

/// The most thread states and interpreters that are followed. Garbage can link them in a ring.
const MAX_STATES: usize = 8192;

/// Where a process has its interpreter.
#[derive(Clone, Copy)]
pub struct Runtime {
    pub layout: Layout,
    /// The address of `_PyRuntime`.
    pub address: u64,
    /// The address of `PyCode_Type`.
    pub code_type: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PythonThread {
    /// The address of its `PyThreadState`.
    pub state: u64,
    /// The values that may be its id in its own PID namespace, the likeliest first.
    pub ids: Vec<u32>,
    /// `None` in a build without the GIL.
    pub holds_gil: Option<bool>,
    /// Each with its own address, innermost first.
    pub frames: Vec<(u64, python::Frame)>,
    pub end: End,
}

/// Picks the state of the thread that knows itself by `own_id`.
///
/// A thread has a state in each interpreter that it has used, and one that is made for a new thread bears its maker's id
/// at first. The one that runs code is meant.
pub fn state_of(states: &[PythonThread], own_id: u32) -> Option<&PythonThread> {
    states.iter().filter(|state| state.ids.contains(&own_id)).min_by_key(|state| state.frames.is_empty())
}

impl Runtime {
    pub fn threads(&self, memory: &mut impl Peek) -> Vec<PythonThread> {
        self.states(memory).into_iter().filter_map(|state| self.thread(memory, state)).collect()
    }

    /// Returns the address of each thread's state, the newest first.
    pub fn states(&self, memory: &mut impl Peek) -> Vec<u64> {
        let (layout, mut states) = (&self.layout, Vec::new());
        let (mut interpreter, mut state) = (memory.field(self.address, layout.runtime_interpreters).unwrap_or(0), 0);
        for _ in 0..MAX_STATES {
            if state != 0 {
                states.push(state);
                state = memory.field(state, layout.thread_next).unwrap_or(0);
            } else if interpreter != 0 {
                state = memory.field(interpreter, layout.interpreter_threads).unwrap_or(0);
                interpreter = memory.field(interpreter, layout.interpreter_next).unwrap_or(0);
            }
        }
        states
    }

    pub fn thread(&self, memory: &mut impl Peek, state: u64) -> Option<PythonThread> {
        let layout = &self.layout;
        let pthread = memory.field(state, layout.thread_id)?;
        // From 3.11 `native_thread_id` follows, but some releases leave it stale after a fork.
        let native_id = (layout.minor >= 11).then_some(state.wrapping_add(u64::from(layout.thread_id) + 8));
        let places = Native::PTHREAD_ID_OFFSETS.map(|offset| pthread.wrapping_add(offset)).into_iter().chain(native_id);
        let ids = places.filter_map(|address| memory.read(address)).collect();
        let innermost = memory.field(state, layout.thread_frame)?;
        let innermost = if layout.has_cframe() { memory.field(innermost, layout.cframe_frame)? } else { innermost };
        let (frames, end) = self.frames(memory, innermost);
        Some(PythonThread { state, ids, holds_gil: self.holds_gil(memory, state), frames, end })
    }

    fn holds_gil(&self, memory: &mut impl Peek, state: u64) -> Option<bool> {
        /// The bit `active` of a thread state's `_status`.
        const ACTIVE: u64 = 1 << 4;
        /// The GIL has two mutexes, which are larger on arm64.
        const MUTEXES: u16 = 2 * size_of::<libc::pthread_mutex_t>() as u16;
        match self.layout.minor {
            _ if self.layout.header_extra != 0 => None,
            // These are the offsets of `gilstate.tstate_current` in `_PyRuntime`.
            9 | 10 => Some(memory.field(self.address, 488 + MUTEXES)? == state),
            11 => Some(memory.field(self.address, 496 + MUTEXES)? == state),
            12 => Some(memory.field(state, 24)? & ACTIVE != 0),
            _ => Some(memory.field(state, 32)? & ACTIVE != 0),
        }
    }

    /// Finds the main interpreter's flag that a collection is under way. `published` is its offset, if the build says.
    pub fn collecting_flag(&self, memory: &mut impl Peek, published: Option<u64>) -> Option<u64> {
        /// Before 3.13, `generation0` points to the three generations that lie just before it.
        const GENERATIONS_BYTES: u64 = 72;
        const GENERATION_0_TO_FLAG: u64 = 104;
        const SEARCHED_BYTES: u64 = 2048;
        let first = memory.field(self.address, self.layout.runtime_interpreters);
        let interpreters = std::iter::successors(first, |at| memory.field(*at, self.layout.interpreter_next));
        // New interpreters go to the front of the list.
        let main = interpreters.take(MAX_STATES).take_while(|at| *at != 0).last()?;
        if self.layout.minor >= 13 {
            return main.checked_add(published?);
        }
        let mut words = (GENERATIONS_BYTES..SEARCHED_BYTES).step_by(8).filter_map(|offset| main.checked_add(offset));
        words.find(|at| memory.read(*at) == Some(at - GENERATIONS_BYTES))?.checked_add(GENERATION_0_TO_FLAG)
    }

    /// Returns what tells the code object at an address from one that lay there earlier.
    pub fn fingerprint(&self, memory: &mut impl Peek, code: u64) -> Option<[u64; 4]> {
        let [name, file, lines] = Part::ALL.map(|part| memory.field(code, self.layout.part(part)));
        let first_line: u32 = memory.read(code.checked_add(self.layout.code_first_line.into())?)?;
        Some([name?, file?, lines?, first_line.into()])
    }

    fn frames(&self, memory: &mut impl Peek, mut address: u64) -> (Vec<(u64, python::Frame)>, End) {
        let (layout, mut frames, mut words) = (&self.layout, Vec::new(), [0; FRAME_WORDS]);
        while address != 0 {
            if frames.len() == MAX_FRAMES {
                return (frames, End::DepthLimit);
            }
            if memory.fill(address, &mut bytemuck::bytes_of_mut(&mut words)[..layout.frame_size() as usize]).is_none() {
                return (frames, End::Unreadable);
            }
            let (mut frame, previous) = (layout.frame(&words), field(&words, layout.frame_previous));
            // A generator that has just yielded has no caller either, but it has code.
            if previous == 0 && layout.has_base_frame() && frame.code == 0 {
                break;
            }
            let copy = field(&words, layout.frame_tlbc_index) as u32;
            if layout.code_tlbc != 0 && copy != 0 && frame.code != 0 {
                let Some(position) = self.in_first_copy(memory, frame, copy) else { return (frames, End::Unreadable) };
                frame.position = position;
            }
            frames.push((address, frame));
            address = previous;
        }
        (frames, End::Complete)
    }

    /// Moves a position in a thread's own copy of the bytecode to the first copy, which the line table describes.
    fn in_first_copy(&self, memory: &mut impl Peek, frame: python::Frame, copy: u32) -> Option<u32> {
        let copies = memory.field(frame.code, self.layout.code_tlbc)?;
        let start = memory.field(copies.wrapping_add(8 * u64::from(copy)), 8)?;
        let first = (frame.code as u32).wrapping_add(self.layout.code_size.into());
        Some(first.wrapping_add(frame.position.wrapping_sub(start as u32)))
    }

    /// Names a thread's frames, grouped by the call of the evaluator that runs them. `known` keeps the code objects
    /// that have been read.
    pub fn groups(
        &self,
        memory: &mut impl Peek,
        space: &AddressSpace,
        thread: &PythonThread,
        known: &mut FxHashMap<u64, Option<Code>>,
    ) -> Vec<Vec<Frame>> {
        let mut line = |frame: python::Frame| match known
            .entry(frame.code)
            .or_insert_with(|| self.code(memory, frame.code, |at| space.constant_at(at)))
        {
            Some(code) => code.frame_at(frame.position),
            None => Some(Frame { function: Some("[unreadable Python function]".into()), ..Frame::default() }),
        };
        let groups = thread.frames.split_inclusive(|(_, frame)| frame.entry != 0);
        groups
            .map(|group| group.iter().filter(|(_, it)| it.code != 0).filter_map(|(_, it)| line(*it)).collect())
            .collect()
    }

    /// Returns `None` unless a code object lies at the address. `built_in` gives the bytes of the interpreter's own file,
    /// whose objects can lie on pages that the process has never touched.
    pub fn code<'a>(
        &self,
        memory: &mut impl Peek,
        address: u64,
        built_in: impl Fn(u64) -> Option<&'a [u8]>,
    ) -> Option<Code> {
        let (layout, mut code) = (&self.layout, python::Code { address, ..Zeroable::zeroed() });
        let words = &mut bytemuck::bytes_of_mut(&mut code.words)[..layout.code_size.into()];
        if memory.fill(address, words).is_none() {
            words.copy_from_slice(built_in(address)?.get(..words.len())?);
        }
        if field(&code.words, layout.header_extra + 8) != self.code_type {
            return None;
        }
        let parts = Part::ALL.map(|part| {
            let address = field(&code.words, layout.part(part));
            let head: ObjectHead = memory.read(address.wrapping_add(layout.header_extra.into()))?;
            let length =
                layout.contents(part, &head)?.end.max(u64::from(layout.header_extra) + size_of::<ObjectHead>() as u64);
            let mut bytes = vec![0; length as usize];
            memory.fill(address, &mut bytes).map(|()| bytes)
        });
        Some(Code::read(layout, &code, |part, address| {
            parts[part as usize].as_deref().or(built_in(address)).unwrap_or_default()
        }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::symbols::python::layouts;

    /// Words from address 0 on.
    struct Garbage(Vec<u64>);

    impl Peek for Garbage {
        fn fill(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
            let all: &[u8] = bytemuck::cast_slice(&self.0);
            all.get(address as usize..)?.get(..bytes.len()).map(|found| bytes.copy_from_slice(found))
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, ..crate::seeded() })]

        #[test]
        fn garbage_full_of_rings_gives_a_bounded_answer(
            words in prop::collection::vec(prop_oneof![8 => (0..64u64).prop_map(|at| at * 8), 1 => any::<u64>()], 1024),
            layout in prop::sample::select(layouts().collect::<Vec<_>>()),
        ) {
            let mut memory = Garbage(words);
            let runtime = Runtime { layout, address: 8, code_type: memory.field(8, layout.header_extra + 8).unwrap() };
            let threads = runtime.threads(&mut memory);
            prop_assert!(threads.len() <= MAX_STATES && threads.iter().all(|thread| thread.frames.len() <= MAX_FRAMES));
            let code = runtime.code(&mut memory, 8, |_| None);
            prop_assert!(code.is_some());
            code.iter().for_each(|code| _ = code.frame_at(memory.0[0] as u32));
        }
    }
}
