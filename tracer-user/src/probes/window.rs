//! The probes on a process's frequent calls. Exact tracing keeps them, and `--sampled` has them only during windows.

use std::sync::{Arc, Mutex};

use aya::maps::{Array, MapData};
use gputrace_ebpf::control::{Cookie, Gate};

use super::{Links, Optional, returns::Revocable};
use crate::{mutex::lock, sys::bpf::Shared, target::ProcessId};

/// The links of one process's frequent calls, which any thread may take. They are `None` between windows.
#[derive(Clone)]
pub(crate) struct Window(Arc<Mutex<Option<Parts>>>);

/// Each set of links is paired with the optional work that it serves.
type Parts = Vec<(Option<Optional>, Revocable)>;

impl Window {
    pub(super) fn opened() -> Self {
        Self(Arc::new(Mutex::new(Some(Vec::new()))))
    }

    pub fn is_open(&self) -> bool {
        lock(&self.0).is_some()
    }

    pub(super) fn reopen(&self) {
        lock(&self.0).get_or_insert_default();
    }

    /// Adds the links that `attach` makes, unless the window is closed.
    pub(super) fn add<E>(
        &self,
        part: Option<Optional>,
        attach: impl FnOnce() -> Result<Revocable, E>,
    ) -> Result<(), E> {
        lock(&self.0).as_mut().map_or(Ok(()), |parts| attach().map(|links| parts.push((part, links))))
    }

    /// Takes the links that are `wanted`, and leaves the window as open or closed as it is.
    pub(super) fn take(&self, wanted: impl Fn(Option<Optional>) -> bool) -> Links {
        let mut parts = lock(&self.0);
        parts
            .iter_mut()
            .flat_map(|parts| parts.extract_if(.., |(part, _)| wanted(*part)))
            .map(|it| it.1.take())
            .collect()
    }

    pub fn close(&self) -> Links {
        lock(&self.0).take().into_iter().flatten().map(|(_, links)| links.take()).collect()
    }
}

/// Each process's [`Gate`], which any thread may change. If a change fails, the probes go on as they were.
#[derive(Clone)]
pub(crate) struct Gates(pub(super) Arc<Mutex<Array<MapData, Shared<Gate>>>>);

impl Gates {
    pub fn change(&self, process: ProcessId, change: impl FnOnce(&mut Gate)) {
        let mut gates = lock(&self.0);
        if let Ok(mut gate) = gates.get(&process.0.into(), 0) {
            change(&mut gate.0);
            let _ = gates.set(process.0.into(), gate, 0);
        }
    }

    pub fn detached_ns(&self, process: ProcessId) -> u64 {
        lock(&self.0).get(&process.0.into(), 0).map_or(0, |gate| gate.0.detached_ns)
    }

    /// Lets the probes on frequent calls record, or stops them.
    pub fn set_open(&self, process: ProcessId, is_open: bool) {
        self.change(process, |gate| gate.closed = if is_open { 0 } else { Cookie::FREQUENT });
    }

    /// Switches off the work that serves only gaps and hidden waits, which need every call, or switches it on again.
    pub fn set_sampled(&self, process: ProcessId, is_sampled: bool) {
        self.change(process, |gate| gate.masked = if is_sampled { Cookie::PACED | Cookie::WAIT_STACK } else { 0 });
    }
}
