//! Follows which CUDA device and context is current on each thread of a process.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::collect::event::ThreadId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Current {
    pub device: Option<u32>,
    /// A context made by `cuCtxCreate`, or one of unknown origin. `None` is the device's primary context.
    pub context: Option<u64>,
}

#[derive(Default)]
pub struct Devices {
    /// What a thread uses until it is seen to choose.
    initial: Current,
    /// Each thread's stack of contexts.
    threads: FxHashMap<ThreadId, Vec<Current>>,
    contexts: FxHashMap<u64, Current>,
    named: FxHashSet<u32>,
    /// The context that the runtime last made current inside a thread's open call, and when.
    set_inside: FxHashMap<ThreadId, (u64, u64)>,
}

/// CUDA sets no limit, but a program that only ever pushes must not grow gputrace.
const MAX_PUSHED: usize = 64;

impl Devices {
    /// A process that was already running may have chosen its devices unseen.
    pub fn new(from_start: bool) -> Self {
        Self { initial: Current { device: from_start.then_some(0), context: None }, ..Self::default() }
    }

    #[inline]
    pub fn current(&self, thread: ThreadId) -> Current {
        self.threads.get(&thread).and_then(|stack| stack.last()).map_or(self.initial, |current| self.resolve(*current))
    }

    /// Fills in what has been learnt of a context since it was made current. The runtime gets primary contexts through
    /// a private interface of the driver's, so it can use one before any traced call has returned its handle.
    #[inline]
    pub fn resolve(&self, current: Current) -> Current {
        match current {
            Current { device: None, context: Some(context) } => self.contexts.get(&context).copied().unwrap_or(current),
            _ => current,
        }
    }

    /// Returns whether a context of unknown origin is current, which shows a reference to it that was not traced.
    pub fn is_held_unseen(&self, context: u64) -> bool {
        self.threads.values().flatten().any(|it| *it == Current { device: None, context: Some(context) })
    }

    /// Records a `cuCtxSetCurrent` that was made inside another call.
    pub fn set_inside(&mut self, thread: ThreadId, context: u64, at_ns: u64) {
        self.set_inside.insert(thread, (context, at_ns));
    }

    /// Records the end of a runtime call that began at `start_ns`. A context that it left current is the primary one of
    /// the thread's device, so whichever of the two is known tells the other.
    #[inline]
    pub fn runtime_returned(&mut self, thread: ThreadId, start_ns: u64) {
        if self.set_inside.is_empty() {
            return;
        }
        let left = self.set_inside.remove(&thread).filter(|(context, at_ns)| *context != 0 && *at_ns >= start_ns);
        match (left, self.current(thread)) {
            (Some((context, _)), Current { device: Some(device), context: None })
                if !self.contexts.contains_key(&context) =>
            {
                self.new_context(context, device, true);
            }
            (Some((context, _)), Current { device: None, .. }) if self.contexts.contains_key(&context) => {
                self.set_context(thread, context);
            }
            _ => {}
        }
    }

    /// Returns whether the process has been seen to use more than one device.
    pub fn uses_several(&self) -> bool {
        self.named.len() > 1
    }

    pub fn set_device(&mut self, thread: ThreadId, device: u32) {
        self.named.insert(device);
        self.pop(thread);
        self.push(thread, Current { device: Some(device), context: None });
    }

    pub fn new_context(&mut self, context: u64, device: u32, primary: bool) {
        self.named.insert(device);
        self.contexts.insert(context, Current { device: Some(device), context: (!primary).then_some(context) });
    }

    /// Makes `context` an alias of the context `of`, if that one is known.
    pub fn alias_context(&mut self, context: u64, of: u64) {
        match self.contexts.get(&of).copied() {
            Some(known) => self.contexts.insert(context, known),
            None => self.contexts.remove(&context),
        };
    }

    pub fn destroy_context(&mut self, thread: ThreadId, context: u64) {
        if self.current(thread).context == Some(context) {
            self.pop(thread);
        }
        self.contexts.remove(&context);
    }

    /// Setting the null context pops the current one.
    pub fn set_context(&mut self, thread: ThreadId, context: u64) {
        self.pop(thread);
        if context != 0 {
            self.push_context(thread, context);
        }
    }

    pub fn push_context(&mut self, thread: ThreadId, context: u64) {
        let known = self.contexts.get(&context).copied();
        self.push(thread, known.unwrap_or(Current { device: None, context: Some(context) }));
    }

    fn push(&mut self, thread: ThreadId, current: Current) {
        let stack = self.threads.entry(thread).or_default();
        if stack.len() == MAX_PUSHED {
            stack.remove(0);
        }
        stack.push(current);
    }

    pub fn pop(&mut self, thread: ThreadId) {
        self.threads.get_mut(&thread).and_then(Vec::pop);
    }

    pub fn forget(&mut self, thread: ThreadId) {
        self.threads.remove(&thread);
        self.set_inside.remove(&thread);
    }
}
