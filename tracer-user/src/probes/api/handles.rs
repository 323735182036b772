//! Works out which functions create and destroy handles, such as streams and events, and names each kind of handle.

use gputrace_ebpf::plan::slot::HANDLE;

use super::{
    GraphOp, HandleKind, HandleOp, KernelKind, Kind, Layer, Row, rows,
    slots::EVENT,
    table::{Function, Trait},
};

impl HandleKind {
    /// Writes a count with its noun, such as `300 libraries`.
    pub(crate) fn counted(self, count: u64) -> String {
        match self {
            Self::Library if count != 1 => format!("{} libraries", crate::text::count(count)),
            _ => crate::text::counted(count, self.noun()),
        }
    }

    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Stream => "stream",
            Self::Event => "event",
            Self::Module => "module",
            Self::Library => "library",
            Self::Graph => "graph",
            Self::GraphExec => "executable graph",
            Self::Queue => "command queue",
            Self::Program => "program",
            Self::Kernel => "kernel",
        }
    }

    /// The name of the function that destroys such a handle, from `layer` if that has one.
    pub(crate) fn destroyer(self, layer: Layer) -> &'static str {
        let destroys = |row: &&Row| row.handle.is_some_and(|it| (it.kind, it.op) == (self, HandleOp::Release));
        rows().iter().filter(destroys).min_by_key(|row| row.layer != layer).map_or("its destructor", |row| row.name)
    }
}

/// What a function does to a handle, and the slot that has the handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HandleUse {
    pub kind: HandleKind,
    pub op: HandleOp,
    pub slot: u8,
}

impl HandleUse {
    pub(super) fn of(Function { kind, arguments, traits, .. }: &Function, layer: Layer) -> Option<Self> {
        use HandleOp::*;

        let has = |slot| arguments.iter().any(|argument| argument.fetch.slot == slot);
        let (kind, op) = match *kind {
            Kind::Handle(kind, op) => (kind, op),
            Kind::LoadImage if traits.contains(&Trait::LoadsLibrary) => (HandleKind::Library, Create),
            Kind::LoadImage => (HandleKind::Module, Create),
            Kind::Graph(GraphOp::Create | GraphOp::EndCapture) => (HandleKind::Graph, Create),
            Kind::Graph(GraphOp::BeginCapture | GraphOp::Recapture) if has(HANDLE) => (HandleKind::Graph, CaptureInto),
            Kind::Graph(GraphOp::Destroy) => (HandleKind::Graph, Release),
            Kind::Graph(GraphOp::Instantiate) => (HandleKind::GraphExec, Create),
            Kind::Graph(GraphOp::DestroyExecutable) => (HandleKind::GraphExec, Release),
            Kind::OpenClKernel(KernelKind::Create | KernelKind::Clone) => (HandleKind::Kernel, Create),
            Kind::OpenClKernel(KernelKind::Retain) => (HandleKind::Kernel, Retain),
            Kind::OpenClKernel(KernelKind::Release) => (HandleKind::Kernel, Release),
            _ if layer == Layer::OpenCl && has(EVENT) => {
                return Some(Self { kind: HandleKind::Event, op: Create, slot: EVENT });
            }
            _ => return None,
        };
        Some(Self { kind, op, slot: HANDLE })
    }
}

#[cfg(test)]
mod tests {
    use super::{super::*, *};

    #[test]
    fn whatever_is_created_has_a_traced_function_that_destroys_it() {
        for row in rows() {
            let Some(HandleUse { kind, op, slot }) = row.handle else { continue };
            assert!(row.fetches(slot), "{} does not read its handle", row.symbol);
            let destroyer = row_for_symbol(kind.destroyer(row.layer).as_bytes()).filter(|it| it.layer == row.layer);
            let destroyer = destroyer.and_then(|it| it.handle);
            assert_eq!(destroyer.map(|it| (it.kind, it.op)), Some((kind, HandleOp::Release)), "{} {op:?}", row.symbol);
        }
    }

    #[test]
    fn no_launch_reads_a_stack_for_a_handle_and_no_launch_of_cudas_touches_one() {
        for row in rows().iter().filter(|row| matches!(row.kind, Kind::Launch | Kind::Graph(GraphOp::Launch))) {
            assert!(!row.creates_handle() && (row.handle.is_none() || row.layer == Layer::OpenCl), "{}", row.symbol);
        }
    }
}
