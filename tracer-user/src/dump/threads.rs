//! Takes the last look at each thread of a process, and reads its whole stack.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use gputrace_ebpf::unwind::{End, Registers};
use rustc_hash::FxHashMap;

use super::{
    census,
    stacks::Stacks,
    target::Target,
    watch::{Look, MAX_THREADS, Watch},
};
use crate::{
    arch::{Arch, Native},
    collect::python::{Step, weave},
    symbols::{
        StackId,
        outside::Unwinder,
        python::{Code, threads::PythonThread},
    },
    target::{Peek, Sampler, ThreadRegisters},
    text::counted,
    topics::threads::saved::{Thread, Threads},
};

/// How long the running threads of a process get to be sampled.
const SAMPLE_TIMEOUT: Duration = Duration::from_millis(30);

/// What the threads were doing just before their stacks are read. A pause would hide that.
pub struct LastLook {
    looks: BTreeMap<u32, Look>,
    watch: Watch,
    watched_ns: u64,
}

impl LastLook {
    pub fn take(target: &mut Target, mut watch: Watch, watched: Duration) -> Self {
        let (pid, threads) = (target.process.pid(), target.process.thread_ids());
        if threads.len() > MAX_THREADS {
            target.notes.push(format!("PID {pid} has {} threads, of which {MAX_THREADS} are dumped.", threads.len()));
        }
        let looks = target.look(threads.into_iter().take(MAX_THREADS));
        watch.finish(&looks);
        Self { looks, watch, watched_ns: watched.as_nanos() as u64 }
    }

    /// `paused` has the registers of each thread, if the process has been stopped.
    pub fn read(
        mut self,
        target: &mut Target,
        paused: Option<BTreeMap<u32, Registers>>,
        stacks: &mut Stacks,
    ) -> Threads {
        let mut registers = match &paused {
            Some(paused) => paused.iter().map(|(id, it)| (*id, ThreadRegisters::new(*it, Vec::new()))).collect(),
            None => sample(target, self.looks.keys().copied()),
        };
        target.add_python(&mut self.looks);
        let is_named = |(id, look): (&u32, &Look)| *id != target.process.pid().0 && look.python.is_some();
        let mut names = if self.looks.iter().any(is_named) { census::thread_names(target) } else { BTreeMap::new() };
        let (pid, mut reader) =
            (target.process.pid(), Reader { target, stacks, code: FxHashMap::default(), searched: 0 });
        let (mut threads, mut unsampled) = (Vec::new(), 0);
        // A sleeper's native stack is read from live memory, so it comes before the mending, which can be slow.
        let natives: Vec<_> = self.looks.keys().map(|id| registers.remove(id).map(|it| reader.native(&it))).collect();
        if paused.is_none() {
            reader.target.mend_python(&mut self.looks);
        }
        for ((id, Look { status, python }), native) in self.looks.into_iter().zip(natives) {
            let first = self.watch.first.get(&id).map(|first| &first.status);
            unsampled += u64::from(native.is_none() && reader.target.memory.pagemap.is_some());
            threads.push(Thread {
                id,
                name: if id == pid.0 { "main".into() } else { names.remove(&status.own_id).unwrap_or(status.name) },
                state: status.state.into(),
                system_call: status.system_call,
                holds_gil: python.as_ref().and_then(|python| python.holds_gil),
                kept_its_frames: self.watch.still.contains(&id),
                wakeups: status.sleeps.saturating_sub(first.map_or(0, |first| first.sleeps)),
                cpu_ns: status.cpu_ns.saturating_sub(first.map_or(0, |first| first.cpu_ns)),
                stack: reader.stack(native, python),
                callers: None,
            });
        }
        let notes = [
            (unsampled, "could not be sampled while running, so their native frames are missing"),
            (
                reader.searched,
                if Native::HAS_LINK_REGISTER {
                    "needed a register that the kernel does not give, so their outer native frames come from a search of the stack"
                } else {
                    "needed a frame pointer that the kernel does not give, so their outer native frames come from a search of the stack"
                },
            ),
        ];
        for (number, what) in notes.into_iter().filter(|(number, _)| *number > 0) {
            target
                .notes
                .push(format!("In PID {pid}, {} {what}. dump --pause gives exact stacks.", counted(number, "thread")));
        }
        let world_size = target.process.variable("WORLD_SIZE").and_then(|size| size.to_str()?.parse().ok());
        Threads { watched_ns: self.watched_ns, was_paused: paused.is_some(), world_size, threads, ..Threads::default() }
    }
}

/// Asks for the names in the stacks of the threads that are asleep, so that their files are read during the watch.
pub fn prepare_names(target: &mut Target, stacks: &mut Stacks) {
    let process = target.process.clone();
    let asleep = process.thread_ids().into_iter().take(MAX_THREADS).filter_map(|id| process.registers_if_asleep(id));
    let mut reader = Reader { target, stacks, code: FxHashMap::default(), searched: 0 };
    for registers in asleep {
        for pc in reader.native(&registers).0 {
            reader.stacks.location(reader.target, Step::Native(pc));
        }
    }
}

/// Returns the registers of the threads that are asleep, and of those running ones that can be sampled.
fn sample(target: &Target, threads: impl Iterator<Item = u32>) -> BTreeMap<u32, ThreadRegisters> {
    let asleep = |id| target.process.registers_if_asleep(id);
    let begun: Vec<_> = threads.map(|id| (id, asleep(id).ok_or_else(|| Sampler::start(id)))).collect();
    let deadline = Instant::now() + SAMPLE_TIMEOUT;
    let finish = |id, sampler: Option<Sampler>| {
        sampler.and_then(|it| it.sample(deadline.saturating_duration_since(Instant::now()))).or_else(|| asleep(id))
    };
    begun
        .into_iter()
        .filter_map(|(id, begun)| Some((id, begun.map_or_else(|sampler| finish(id, sampler), Some)?)))
        .collect()
}

struct Reader<'a> {
    target: &'a mut Target,
    stacks: &'a mut Stacks,
    code: FxHashMap<u64, Option<Code>>,
    /// How many stacks have their outer frames from [`Unwinder::search`].
    searched: u64,
}

impl Reader<'_> {
    fn stack(&mut self, native: Option<(Vec<u64>, End)>, python: Option<PythonThread>) -> StackId {
        let (native, end) = native.unwrap_or((Vec::new(), End::Unreadable));
        let Target { space, memory, python: interpreter, .. } = &mut *self.target;
        let groups = interpreter.as_ref().zip(python).map(|(interpreter, thread)| {
            (interpreter.runtime().groups(memory, space, &thread, &mut self.code), thread.end)
        });
        let steps = weave(interpreter.as_ref(), &native, end, groups);
        self.stacks.add(self.target, steps, end)
    }

    fn native(&mut self, registers: &ThreadRegisters) -> (Vec<u64>, End) {
        let Target { space, memory, .. } = &mut *self.target;
        let top = registers.top();
        let mut unwinder = Unwinder { space, live: |address| memory.read(address), top, sampled: &registers.stack };
        let (mut frames, mut end) = unwinder.walk();
        if let Some(found) = registers.bp.is_none().then(|| unwinder.search(&mut frames, end)).flatten() {
            (end, self.searched) = (found, self.searched + 1);
        }
        (frames.iter().map(|frame| frame.pc).collect(), end)
    }
}
